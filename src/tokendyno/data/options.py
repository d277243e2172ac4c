"""What a user asks of a run, in one table for both front ends: `--NAME`, or `--dyno-NAME` under pytest.

Every pytest run of the environment imports this, so it uses the standard library only.
"""

import fnmatch
from argparse import ArgumentTypeError
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokendyno.common.errors import InputError, suggest

DEFAULT_MATRIX = Path("perf_tests/matrix.yaml")
DEFAULT_BASELINES = Path("baselines")
DEFAULT_RESULTS = Path("results")


@dataclass(frozen=True)
class RunOptions:
    matrix: Path = DEFAULT_MATRIX
    baselines: Path = DEFAULT_BASELINES
    results: Path = DEFAULT_RESULTS
    marker: str = ""
    case: tuple[str, ...] = ()
    tag: tuple[str, ...] = ()
    accept: bool = False
    replace: bool = False
    reason: str | None = None
    strict: bool = False
    image: str | None = None
    commit: str | None = None
    against: str | None = None
    plan: Path | None = None
    shard: str | None = None
    history: Path | None = None
    profile: bool = False
    resume: bool = False
    seed: str | None = None

    @property
    def tries_another_build(self) -> bool:
        """What it shows must not be held against the targets' own on later nights."""
        return bool(self.against or self.image or self.commit)

    @property
    def is_strict(self) -> bool:
        """Whoever asks about one build must not read "undecided" as yes."""
        return self.strict or self.tries_another_build

    @classmethod
    def given(cls, values: dict[str, Any]) -> "RunOptions":
        """From parsed arguments, in which None means not given."""
        lists: dict[str, Any] = {name: tuple(one) for name, one in values.items() if isinstance(one, list)}
        return cls(**{name: value for name, value in (values | lists).items() if value is not None})


def _text(value: str) -> str:
    """Taken for "not given", an empty value would test another thing than was meant, and pass."""
    if not value.strip():
        raise ArgumentTypeError("it is empty; is the variable that should fill it unset?")
    return value


def _seed(value: str) -> str:
    if not (value.isascii() and value.isdigit() and len(value) < 19):
        raise ArgumentTypeError(f"'{value}' is no seed; give the whole number that a verdict shows")
    return value


def _path(value: str) -> Path:
    return Path(_text(value))


# As argparse takes them.
RUN_ARGUMENTS: dict[str, dict[str, Any]] = {
    "matrix": {"type": _path, "metavar": "FILE", "help": f"default: {DEFAULT_MATRIX}"},
    "baselines": {"type": _path, "metavar": "DIR", "help": f"default: {DEFAULT_BASELINES}"},
    "results": {
        "type": _path,
        "metavar": "DIR",
        "help": f"for the summary and records; default: {DEFAULT_RESULTS}",
    },
    "case": {
        "action": "append",
        "metavar": "ID",
        "help": "only these cases: an id, its beginning, or a glob",
    },
    "tag": {"action": "append", "metavar": "TAG", "help": "also run the targets that have this tag"},
    "accept": {"action": "store_true", "help": "measure several starts and add them to the baselines"},
    "replace": {"action": "store_true", "help": "when accepting, drop the baselines' earlier starts"},
    "reason": {
        "type": _text,
        "metavar": "TEXT",
        "help": "when accepting, why; the page shows it at the step",
    },
    "strict": {
        "action": "store_true",
        "help": "fail on undecided outcomes, such as a missing baseline; always on for another build",
    },
    "profile": {"action": "store_true", "help": "profile both builds of a case that has regressed"},
    "resume": {"action": "store_true", "help": "go on with the run in the results folder"},
    "seed": {"type": _seed, "metavar": "N", "help": "of the stress loads; default: a new one in each run"},
    "image": {"type": _text, "metavar": "IMAGE", "help": "test this image instead of the targets' own"},
    "commit": {
        "type": _text,
        "metavar": "REV",
        "help": "test this revision, built by the targets' `build` recipe",
    },
    "against": {
        "type": _text,
        "metavar": "BUILD",
        "help": "judge against another build instead of baselines: an image, a revision, or `reference`",
    },
    "history": {
        "type": _path,
        "metavar": "DIR",
        "help": "judge with what earlier runs in this folder showed, and add this run to it",
    },
    "plan": {"type": _path, "metavar": "FILE", "help": "a plan from `tokendyno nightly plan`"},
    "shard": {"type": _text, "metavar": "NAME", "help": "the part of the plan to run"},
}


def matching_ids(ids: Iterable[str], patterns: Iterable[str], remedy: str = "") -> set[str]:
    """What `--case` means everywhere: a whole id, its first parts, or a glob over either, in any case."""
    by_prefix: dict[str, list[str]] = defaultdict(list)
    whole = {case_id.casefold(): case_id for case_id in ids}
    for folded, case_id in whole.items():
        parts = folded.split("/")
        for length in range(1, len(parts) + 1):
            by_prefix["/".join(parts[:length])].append(case_id)
    named: set[str] = set()
    for pattern in patterns:
        text = pattern.strip().rstrip("/").casefold()
        prefixes = [text] if text in by_prefix else fnmatch.filter(by_prefix, text)
        if not prefixes:
            raise InputError(f"no case matches '{pattern}'; {suggest(pattern, by_prefix)}", remedy)
        below = (one for prefix in prefixes for one in by_prefix[prefix])
        named.update([whole[text]] if text in whole else below)
    return named


def one_id(ids: Iterable[str], pattern: str) -> str:
    named = matching_ids(ids, [pattern])
    if len(named) > 1:
        raise InputError(f"'{pattern}' matches {len(named)} cases, and one is needed", suggest("", named))
    return named.pop()
