"""What a run will cost before it is made: from earlier nights, from the baselines, or by a guess."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.judge import needs_baseline
from tokendyno.data.nights import History
from tokendyno.data.specs import Case, Comparison
from tokendyno.data.verdicts import Baseline
from tokendyno.data.workload import Workload, mean_length
from tokendyno.measure.traffic.recording import UNKNOWN_TOKENS, RecordingSize, size_of_recording

_RECENT_NIGHTS = 7  # their median, as a night that confirmed a regression took far longer than usual
# Guesses, for an 8B model on a GPU or a tiny one on a CPU.
_START_S = {"gpu": 300, "cpu": 60}
_MOST_TOKENS_PER_S = {"gpu": 3000, "cpu": 75}
_STREAM_TOKENS_PER_S = 50
_PROMPT_TOKENS_PER_TOKEN = 10  # that are read in the time in which one is written
_IMAGE_TOKENS = 512
_STREAMS_AT_THE_LIMIT, _LOADS_OF_A_SEARCH = {"gpu": 128, "cpu": 4}, 8
_AROUND_A_LOAD_S = 10  # the warm-up and the questions


class TargetCost(NamedTuple):
    """Of one target, in seconds."""

    expected: float  # if nothing has changed
    worst: float  # if a doubt takes the whole budget
    devices: int  # 0 on a CPU
    guessed: tuple[str, ...]  # the parts for which nothing has been measured
    in_pairs: float = 0  # the part of the worst in which a second engine may take as many devices


def recent_seconds(case: Case, history: History) -> float | None:
    """The case's share of its target's time, start-up included."""
    seconds = [point.seconds for point in history.get(case.id, ()) if point.seconds and point.metrics]
    return statistics.median(seconds[-_RECENT_NIGHTS:]) if seconds else None


def cost_of(
    cases: Sequence[Case],
    baselines: Mapping[str, Baseline],
    history: History,
    comparisons: Sequence[Comparison],
    *,
    accept: bool,
) -> TargetCost:
    """`cases` are those of one target, and `baselines` are by case id."""
    target, policies = cases[0].target, [case.policy for case in cases]
    kind = "cpu" if target.hardware.accelerator == "cpu" else "gpu"
    launches = bool(target.start or not target.url)
    startups = [value for one in baselines.values() for value in one.values_of("startup_s")]
    start_s = statistics.median(startups) if startups else _START_S[kind] * launches
    guessed = ["start-up"] if launches and not startups else []
    loads_s = {}
    for case in cases:
        measured = _measured_s(case, baselines.get(case.id))
        loads_s[case.id] = _guessed_s(case.workload, kind) if measured is None else measured
        guessed += [case.workload_name] if measured is None else []
    start_s += max(policy.linger_s for policy in policies)
    screen_s = start_s + sum(loads_s.values())
    nights = [recent_seconds(case, history) for case in cases]
    if None not in nights:
        screen_s, guessed = sum(filter(None, nights)), []

    judged = [case for case in cases if case.policy.judged and not case.workload.stability]
    again_s = min(screen_s, start_s + sum(loads_s[case.id] for case in judged))
    devices = target.devices if kind == "gpu" else 0
    if accept:
        starts = max((case.policy.baseline_starts for case in cases if needs_baseline(case)), default=1)
        expected = screen_s + (starts - 1) * again_s
        return TargetCost(
            expected, expected + _further_rounds_s(judged, loads_s) * starts, devices, tuple(guessed)
        )
    claims = sum(claim.case in loads_s for claim in comparisons)
    doubts_s = (bool(judged) + claims) * _budget_s(cases, again_s)
    worst_s = screen_s + _further_rounds_s(judged, loads_s) + doubts_s
    may_pair = target.on_this_host and any(case.policy.allows_pairs for case in judged)
    return TargetCost(screen_s, worst_s, devices, tuple(guessed), doubts_s if may_pair else 0)


def _budget_s(cases: Sequence[Case], start_s: float) -> float:
    """A large loss is granted its starts whatever the budget."""
    minutes = max(case.policy.confirm_minutes for case in cases)
    rounds = max(case.policy.max_rounds for case in cases)
    starts = max(case.policy.confirm_starts for case in cases)
    return max(rules.MOST_GRANTED * start_s, min(60 * minutes, starts * rounds * start_s))


def _further_rounds_s(cases: Sequence[Case], loads_s: Mapping[str, float]) -> float:
    """In one start. The gate keeps them to a share of the budget."""
    share = 1 / (2 * rules.FEWEST_EACH + 2)
    return sum(
        min((case.policy.max_rounds - 1) * loads_s[case.id], 60 * case.policy.confirm_minutes * share)
        for case in cases
    )


def _measured_s(case: Case, baseline: Baseline | None) -> float | None:
    workload = case.workload
    if (
        baseline
        and baseline.workload.replace(replay=workload.replay, prompt_file=workload.prompt_file) == workload
    ):
        if seconds := [start.seconds for start in baseline.starts if start.seconds]:
            return statistics.median(seconds)
        requests = _size(workload).requests
        if requests and not workload.sweep and (rates := baseline.values_of("requests_per_s")):
            return requests / statistics.median(rates) + _AROUND_A_LOAD_S
    return _steps(workload) * workload.duration_s + _AROUND_A_LOAD_S if workload.duration_s else None


def _guessed_s(workload: Workload, kind: str) -> float:
    if workload.searches:
        streams = _STREAMS_AT_THE_LIMIT[kind]
        one = workload.replace(
            sweep=None, concurrency=streams, prompts=max(3 * streams, workload.prompts or 0)
        )
        return _LOADS_OF_A_SEARCH * _guessed_s(one, kind)
    size = _size(workload)
    tokens = size.output_tokens + size.input_tokens / _PROMPT_TOKENS_PER_TOKEN
    streams = min(size.lines, workload.concurrency or size.lines)
    busy_s = tokens / min(streams * _STREAM_TOKENS_PER_S, _MOST_TOKENS_PER_S[kind])
    busy_s += workload.think_s * (size.requests - size.lines) / streams
    recorded_s = (size.span_s or 0) / (workload.replay_speed or 1)
    rates = (
        workload.sweep.steps
        if workload.sweep and workload.sweep.rate
        else (workload.rate,) * _steps(workload)
    )
    return sum(max(busy_s, size.lines / rate if rate else recorded_s) for rate in rates) + _AROUND_A_LOAD_S


def _size(workload: Workload) -> RecordingSize:
    """Of one step. A generated conversation counts as a line."""
    if workload.replay:
        return size_of_recording(workload)
    lines = workload.prompts or 0
    requests = lines * (workload.turns or 1)
    inputs, outputs = (
        round(requests * (mean_length(one) or UNKNOWN_TOKENS))
        for one in (workload.input_tokens, workload.output_tokens)
    )
    inputs = inputs * (workload.batch or 1) + requests * (workload.images or 0) * _IMAGE_TOKENS
    return RecordingSize(lines, requests, inputs, 0 if workload.pools else outputs, None)


def _steps(workload: Workload) -> int:
    return len(workload.sweep.steps) if workload.sweep else 1
