"""Chooses the cases of a run by hardware, id and tag."""

import re
from collections.abc import Collection, Sequence

from tokendyno.common.errors import InputError, suggest
from tokendyno.data.options import matching_ids
from tokendyno.data.specs import Case, Matrix


def select(
    matrix: Matrix, *, marker: str = "", cases: Sequence[str] = (), tags: Sequence[str] = ()
) -> tuple[Case, ...]:
    """In the matrix's order. A tagged target runs only if its tag is asked for or a pattern names it."""
    hardware = matching_hardware(matrix.hardware, marker)
    asked = _known_tags(matrix, tags)
    chosen = _named(matrix, cases) if cases else [case for case in matrix.cases if _wanted(case, asked)]
    if selected := tuple(case for case in chosen if case.target.hardware.name in hardware):
        return selected
    if not cases and (held := [case for case in matrix.cases if case.target.hardware.name in hardware]):
        names = ", ".join(sorted({tag for case in held for tag in case.target.tags}))
        raise InputError("no case is selected: every target left has a tag", f"ask for one of: {names}")
    used = ", ".join(dict.fromkeys(case.target.hardware.name for case in chosen or matrix.cases))
    raise InputError(f"no case is selected: none runs on '{marker}'", f"these cases run on: {used}")


def matching_hardware(names: Collection[str], marker: str) -> set[str]:
    """The hardware that a marker expression such as `h100 or a100` is true of."""
    if not marker.strip():
        return set(names)
    # Private to pytest, but a copy could disagree with `pytest -m`, and both front ends must choose alike.
    from _pytest.mark.expression import Expression

    try:
        expression = Expression.compile(marker)
    except Exception as error:  # its type differs between versions of pytest
        problem = f"cannot read the hardware expression '{marker}'"
        raise InputError(problem, "write it like `h100 or a100`, or `not cpu`") from error
    known = {name.casefold() for name in names} | {"and", "or", "not"}
    for word in re.findall(r"[^\s()]+", marker):
        if word.casefold() not in known:
            raise InputError(f"unknown hardware '{word}'; {suggest(word, names)}")

    def holds_for(name: str) -> bool:
        def is_it(word: str, /, **_: object) -> bool:
            return word.casefold() == name.casefold()

        return expression.evaluate(is_it)

    return set(filter(holds_for, names))


def _known_tags(matrix: Matrix, tags: Sequence[str]) -> set[str]:
    known = {tag.casefold() for case in matrix.cases for tag in case.target.tags}
    for tag in tags:
        if tag.casefold() not in known:
            raise InputError(f"unknown tag '{tag}'; {suggest(tag, known)}")
    return {tag.casefold() for tag in tags}


def _wanted(case: Case, tags: set[str]) -> bool:
    return not case.target.tags or any(tag.casefold() in tags for tag in case.target.tags)


def _named(matrix: Matrix, patterns: Sequence[str]) -> list[Case]:
    named = matching_ids((case.id for case in matrix.cases), patterns, "`tokendyno list` shows every id")
    return [case for case in matrix.cases if case.id in named]
