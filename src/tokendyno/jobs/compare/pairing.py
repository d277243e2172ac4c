"""Finds, for the runs of one side, those of the other side that measured the same thing."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.jobs.compare.likeness import changes, obstacles
from tokendyno.jobs.compare.reading import ToolRun

# Ratios of mean lengths, beyond which they are steps of a sweep. Fixed lengths repeat almost exactly.
# Drawn ones move with the seed, by between the other two ratios: the fewer the requests, the further.
_SAME_LENGTH, _SEED_LENGTH, _NEXT_LENGTH = 1.02, 1.1, 1.2
_REQUEST_SPREAD = 1.5  # of one request's length in a chat dataset, relative to the mean


class Match(NamedTuple):
    """Each side holds repeats of one run, or nothing if it has no such run."""

    name: str
    before: list[ToolRun]
    after: list[ToolRun]


def matches_of(before: Sequence[ToolRun], after: Sequence[ToolRun]) -> list[Match]:
    by_case = all(run.case for run in [*before, *after])
    old, new = _groups(before, by_case), _groups(after, by_case)
    if len(old) == len(new) == 1:
        name = " -> ".join(dict.fromkeys([*old, *new]))
        matches = [Match(name, list(before), list(after))]
    else:
        matches = [Match(name, old.get(name, []), new.get(name, [])) for name in old | new]
    if not by_case:
        matches = [part for match in matches for part in _split(match)]
    for match in matches:
        _check_repeats(match.before)
        _check_repeats(match.after)
    return matches


def _groups(runs: Sequence[ToolRun], by_case: bool) -> dict[str, list[ToolRun]]:
    groups = defaultdict(list)
    for run in runs:
        groups[(run.case if by_case else run.load) or "runs"].append(run)
    return groups


def _split(match: Match) -> list[Match]:
    """One load may hold a sweep. Whatever varies within a side becomes part of the name."""
    traits = _traits(match)
    old, new = traits[: len(match.before)], traits[len(match.before) :]
    swept = dict.fromkeys([*_varying(match.before, old), *_varying(match.after, new)])

    def name_of(own: dict[str, str]) -> str:
        return ", ".join([match.name, *(own[trait] for trait in swept if trait in own)])

    parts = {name: Match(name, [], []) for name in map(name_of, traits)}
    for run, own in zip(match.before, old, strict=True):
        parts[name_of(own)].before.append(run)
    for run, own in zip(match.after, new, strict=True):
        parts[name_of(own)].after.append(run)
    return list(parts.values())


def _traits(match: Match) -> list[dict[str, str]]:
    """For each run, words for what a sweep may vary. Runs that are alike in a trait get the same words."""
    inputs = _typical_lengths(match, lambda run: run.input_tokens)
    outputs = _typical_lengths(match, lambda run: run.output_tokens)
    traits = []
    for run, tokens_in, tokens_out in zip([*match.before, *match.after], inputs, outputs, strict=True):
        own = {name: f"{name} {value}" for name, value in run.settings.items()}
        if tokens_in:
            own["input length"] = f"{tokens_in:.0f} tokens in"
        if tokens_out:
            own["output length"] = f"{tokens_out:.0f} tokens out"
        if run.devices:
            own["device count"] = f"device count {run.devices}"
        traits.append(own)
    return traits


def _typical_lengths(match: Match, length_of: Callable[[ToolRun], float | None]) -> list[float | None]:
    """For each run, the length of its step. Two steps that are nearest to each other take the first's."""
    old, new = _steps(match.before, length_of), _steps(match.after, length_of)
    taken = {}
    for step in new.values():
        nearest = _nearest(step, old.values())
        taken[step] = nearest if _nearest(nearest, new.values()) == step else step
    new = {length: taken[step] for length, step in new.items()}
    return [
        length and steps.get(length, _nearest(length, [*old.values(), *new.values()]))
        for runs, steps in ((match.before, old), (match.after, new))
        for length in map(length_of, runs)
    ]


def _steps(runs: Sequence[ToolRun], length_of: Callable[[ToolRun], float | None]) -> dict[float, float]:
    """From the length of each whole run to the median of those that repeat it."""
    whole = [(length, run.completed) for run in runs if (length := length_of(run)) and not run.why_broken]
    if not whole:
        return {}
    lengths, requests = zip(*sorted(whole), strict=True)
    by_seed = 1 + _REQUEST_SPREAD / math.sqrt(min(requests))
    gap = _SAME_LENGTH if all(map(_is_fixed, lengths)) else min(max(by_seed, _SEED_LENGTH), _NEXT_LENGTH)
    bands = [[lengths[0]]]
    for shorter, longer in pairwise(lengths):
        if longer / shorter > gap:
            bands.append([])
        bands[-1].append(longer)
    return {length: median(band) for band in bands for length in band}


def _is_fixed(mean: float) -> bool:
    """A mean of drawn lengths is hardly ever whole, or a token or two from a round number."""
    return mean == round(mean) or any(abs(mean - unit * round(mean / unit)) <= 2 for unit in (500, 512))


def _nearest(length: float, others: Iterable[float]) -> float:
    """The length itself, if no other is near."""
    ratios = {other: max(other / length, length / other) for other in others}
    near = [other for other, ratio in ratios.items() if ratio <= _NEXT_LENGTH]
    return min(near, key=lambda other: ratios[other], default=length)


def _varying(runs: Sequence[ToolRun], traits: Sequence[dict[str, str]]) -> Iterator[str]:
    """Broken runs have no say: their lengths are those of the requests that happened to succeed."""
    first: dict[str, str] = {}
    for run, own in zip(runs, traits, strict=True):
        for trait, words in own.items():
            if not run.why_broken and first.setdefault(trait, words) != words:
                yield trait


def _check_repeats(runs: Sequence[ToolRun]) -> None:
    """Pooling unlike runs would pass their difference off as noise."""
    whole = [run for run in runs if not run.why_broken]
    for run in whole[1:]:
        first = whole[0]
        unlike = [*obstacles(first, run), *changes(first, run, "case", "tool", "model")]
        if unlike:
            what, one, other = unlike[0].what, unlike[0].before, unlike[0].after
            problem = f"one side's runs differ in {what}: {one} in {first.file}, {other} in {run.file}"
            repeats_only = "keep only repeats of one run in a folder"
            raise InputError(problem, "choose a case with --case" if what == "case" else repeats_only)
