"""Splits a night into shards of about equal length, and fixes the builds that all of them will test."""

import heapq
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.formatting import counted
from tokendyno.data.launch import Build
from tokendyno.data.nights import History, Plan, Shard
from tokendyno.data.specs import Case, Comparison, Hardware, Target
from tokendyno.engines import ENGINES
from tokendyno.jobs.nightly import job
from tokendyno.jobs.run.costs import recent_seconds
from tokendyno.launch.builds.recipes import uses_checkout
from tokendyno.launch.builds.resolve import pin

MOST_JOBS = 256  # GitHub's limit for one matrix
_UNKNOWN_CASE_S = 300


def runner_labels(hardware: Hardware) -> tuple[str, ...]:
    return hardware.runs_on or ("self-hosted", hardware.name)


def extras_for(cases: Sequence[Case]) -> str:
    """For the engines that are started from the job's own environment, or in a cluster."""
    targets = [case.target for case in cases]
    local = [one for one in targets if not (one.in_container or one.url or one.command)]
    extras = {ENGINES[one.engine].extra for one in local if one.engine in ENGINES}
    extras |= {"kubernetes" for one in targets if one.in_cluster}
    return ",".join(sorted(extras - {""}))


def measured_seconds(cases: Sequence[Case], history: History) -> dict[str, float]:
    """By case id, for the cases that ran on recent nights."""
    return {case.id: seconds for case in cases if (seconds := recent_seconds(case, history))}


def expected_seconds(cases: Sequence[Case], history: History) -> dict[str, float]:
    """By case id. A case that has never run is taken for a typical one."""
    known = measured_seconds(cases, history)
    typical = statistics.median(known.values()) if known else _UNKNOWN_CASE_S
    return {case.id: known.get(case.id, typical + (case.workload.duration_s or 0)) for case in cases}


def shards_of(
    cases: Sequence[Case], comparisons: Sequence[Comparison], seconds: Mapping[str, float], shard_s: float
) -> tuple[Shard, ...]:
    by_hardware: dict[str, list[list[Case]]] = defaultdict(list)
    for group in _inseparable(cases, comparisons):
        by_hardware[group[0].target.hardware.name].append(group)
    if len(by_hardware) > MOST_JOBS:
        problem = f"GitHub runs at most {MOST_JOBS} jobs, and each kind of hardware needs one"
        raise InputError(problem, "use -m")
    # Rounding up adds less than one shard for each kind of hardware.
    shard_s = max(shard_s, 1e-3, sum(seconds.values()) / (MOST_JOBS - len(by_hardware) + 0.5))
    lengths = {
        name: [sum(seconds[case.id] for case in group) for group in groups]
        for name, groups in by_hardware.items()
    }
    counts = {name: min(len(own), math.ceil(sum(own) / shard_s)) for name, own in lengths.items()}
    shards = []
    for name, groups in by_hardware.items():
        hardware, spare = groups[0][0].target.hardware, MOST_JOBS - sum(counts.values())
        # No runner stays idle while another has several targets to get through.
        counts[name] = max(counts[name], min(len(groups), hardware.runners, counts[name] + spare))
        labels = runner_labels(hardware)
        for number, members in enumerate(_balanced(lengths[name], counts[name]), 1):
            own = [case for member in sorted(members) for case in groups[member]]
            ids, extras = tuple(case.id for case in own), extras_for(own)
            shards.append(
                Shard(name=f"{name}-{number}", hardware=name, runs_on=labels, cases=ids, extras=extras)
            )
    return tuple(shards)


def _inseparable(cases: Sequence[Case], comparisons: Sequence[Comparison]) -> list[list[Case]]:
    """A target's cases share one start, and the two sides of a comparison must take turns on one runner."""
    targets = {case.id: case.target for case in cases}
    leaders = {target.id: target.id for target in targets.values()}

    def leader(target_id: str) -> str:
        while leaders[target_id] != target_id:
            leaders[target_id] = leaders[leaders[target_id]]
            target_id = leaders[target_id]
        return target_id

    for comparison in comparisons:
        one, other = targets.get(comparison.case), targets.get(comparison.against)
        if one and other and one.hardware == other.hardware:
            leaders[leader(one.id)] = leader(other.id)
    groups: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        groups[leader(case.target.id)].append(case)
    return list(groups.values())


def _balanced(lengths: Sequence[float], count: int) -> list[list[int]]:
    """Positions in `lengths`, for each shard: the longest first, each to the shard with the least so far."""
    members: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, shard) for shard in range(count)]
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        load, shard = loads[0]
        members[shard].append(position)
        heapq.heapreplace(loads, (load + lengths[position], shard))
    return members


def pinned_builds(cases: Sequence[Case]) -> dict[str, Build]:
    """By target id. Targets that follow the same tag or branch get one answer, as it may move meanwhile."""
    answers: dict[tuple[object, ...], Build] = {}
    builds = {}
    for target in {case.target.id: case.target for case in cases}.values():
        source = _source(target)
        if source not in answers:
            try:
                answers[source] = pin(target)
            except RunnerError as error:  # a private registry may be open to the runners only
                job.warn(f"{target.name}: each shard will look for its build by itself: {error.problem}")
                answers[source] = Build()
        if answers[source].digest or answers[source].commit:
            builds[target.id] = answers[source]
    return builds


def describe_plan(plan: Plan, measured_s: Mapping[str, float]) -> str:
    lines = [_describe_shard(shard, measured_s) for shard in plan.shards]
    lines += [f"{target}: {build.label}" for target, build in plan.builds.items()]
    if pull := plan.pull_request:
        lines += [f"{target}: {pull.head[:10]} against {pull.base[:10]}" for target in pull.targets]
        if not pull.targets:
            lines.append("no target is built from this repository, so all are held to their baselines")
    return "\n".join(lines)


def _describe_shard(shard: Shard, measured_s: Mapping[str, float]) -> str:
    """A typical case's time serves to balance the shards, but is too rough to be shown."""
    parts = [counted(len(shard.cases), "case")]
    if all(case in measured_s for case in shard.cases):
        minutes = sum(measured_s[case] for case in shard.cases) / 60
        parts.append(f"about {math.ceil(minutes)} min")
    return f"{shard.name}: {', '.join(parts)}, on [{', '.join(shard.runs_on)}]"


def _source(target: Target) -> tuple[object, ...]:
    repo = target.build.repo if target.build else None
    return (target.track, repo) if target.track else (target.name, target.image, repo, uses_checkout(target))
