"""Rounds: how many a start should make, and the one sample that they come to."""

import math
import statistics
from collections.abc import Sequence
from itertools import compress

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.metric import MetricJudge
from tokendyno.analysis.gate.noise import FEWEST_DF, Reading, between_rounds, between_starts, readings_of
from tokendyno.analysis.gate.samples import usable, with_findings
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.gate.trial import Trial
from tokendyno.analysis.work import pooled
from tokendyno.data.catalog import HIGHEST_GOOD_LOAD, is_share
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Cost, Finding, Sample, Values

_LEARNING_ROUNDS = 3  # that show the noise of a round, where nothing else does
_STARTS_OF_A_VERDICT = 1 + 2 * rules.FEWEST_EACH
_SURE = 9  # standard errors in a margin, which tell a loss just beyond it from one well inside
_OF_THE_CLIENT = ("client_limited", "client_lag", "client_suspended")  # they say only why times were left out
_LEAST_LUCK = 1 / 9  # of a round's variance: a few starts cannot show that there is none


def most_rounds(case: Case, cost: Cost) -> int:
    """Rounds must leave the budget room for the starts of a verdict, and a few more."""
    workload, policy = case.workload, case.policy
    if workload.offline or workload.stability or not cost.round_s:
        return 1
    room_s = 60 * policy.confirm_minutes / (_STARTS_OF_A_VERDICT + 1) - cost.start_s
    cheap_s = cost.start_s / 10  # which a tight budget hardly feels
    return max(1, min(policy.max_rounds, int(max(room_s, cheap_s) / cost.round_s)))


def clearing_rounds(case: Case, cost: Cost) -> int:
    """The most that a first start makes to be rid of a doubt. They may cost as much as another start."""
    return min(most_rounds(case, cost), _rounds_worth_a_start(cost))


def learning_rounds(cost: Cost) -> int:
    """The further ones may cost as much as the start did."""
    return min(_LEARNING_ROUNDS, _rounds_worth_a_start(cost))


def _rounds_worth_a_start(cost: Cost) -> int:
    """The first round, and as many more as cost no more than a start."""
    return 1 + int(cost.start_s / cost.round_s) if cost.round_s else 1


def best_rounds(groups: Sequence[Sequence[Reading]], margin: float, cost: Cost, most: int, sides: int) -> int:
    """The number that would confirm a loss of the margin in the fewest minutes.

    `groups` are all the starts that tell of the noise. A reading stands for one side, or for both of a pair.
    """
    rounds = between_rounds(groups)
    if rounds.df < FEWEST_DF - 1:
        return min(most, learning_rounds(cost))
    counts = [len(reading.rounds) for group in groups if len(group) > 1 for reading in group]
    explained = rounds.value * statistics.fmean(1 / count for count in counts or [1])
    luck = max(between_starts(groups).value - explained, _LEAST_LUCK * rounds.value)

    def seconds(count: int) -> float:
        variance = luck + rounds.value / count
        starts = (2 / sides) ** 2 * variance * (_SURE / max(margin, 1e-3)) ** 2
        return max(starts, _STARTS_OF_A_VERDICT) * (cost.start_s + count * cost.round_s)

    return min(range(1, most + 1), key=seconds)


def rounds_for(trial: Trial, live: Sequence[Sample], case: Case, judge: MetricJudge) -> int:
    """For one metric of a live start, or of a live pair."""
    metric, cost = judge.metric, live[-1].cost
    cost = cost.replace(round_s=trial.sharing * cost.round_s)  # the other cases will want as many
    current = readings_of(live, metric)
    if len(current) < len(live):
        return 1
    if len(live) == 1:
        earlier = [sample for sample in trial.samples if sample.start != live[0].start]
        sides = [readings_of(usable(earlier, arm), metric) for arm in ("reference", "candidate")]
        groups: list[Sequence[Reading]] = [*judge.memory.noise.groups, *sides, current]
    else:
        pairs = (readings_of(pair, metric) for pair in trial.pairs)
        differences = [pair[1].less(pair[0]) for pair in pairs if len(pair) == len(live)]
        groups = [differences, [current[1].less(current[0])]]
    margin = scale_of(metric).margin(judge.tolerance, current[0].mean)
    return best_rounds(groups, margin, cost, most_rounds(case, cost), len(live))


def as_samples(engines: Sequence[Sequence[Sample]], metrics: Sequence[str], cost: Cost) -> list[Sample]:
    """One sample for each engine's rounds, which they made together.

    A round that broke breaks its start. The times of one that was disturbed are left out for all engines,
    unless most rounds were. The findings and the work of every round count.
    """
    calm = [not any(one.disturbed for one in together) for together in zip(*engines, strict=True)]
    timed = calm if 2 * sum(calm) > len(calm) else [True] * len(calm)
    return [_of_rounds(own, timed, metrics).replace(answers=own[0].answers, cost=cost) for own in engines]


def _of_rounds(rounds: Sequence[Sample], timed: Sequence[bool], metrics: Sequence[str]) -> Sample:
    if len(rounds) == 1:
        return rounds[0]
    broken = next((one for one in rounds if one.broken), None)
    sample = broken or _averaged(list(compress(rounds, timed)), metrics)
    seen: dict[str, Sequence[Finding]] = {}
    for number, (one, counts) in enumerate(zip(rounds, timed, strict=True), 1):
        if counts:
            seen[f"round {number}"] = one.findings
        else:
            place = f"round {number}, whose times are left out"
            findings = (finding for finding in one.findings if finding.kind not in _OF_THE_CLIENT)
            seen[place] = [finding.replace(disturbs=False) for finding in findings]
    works = [one.work for one in rounds if one.work]
    return sample.replace(findings=with_findings(sample.findings, seen), work=pooled(works), round_work=works)


def _averaged(rounds: Sequence[Sample], metrics: Sequence[str]) -> Sample:
    values = _means([one.values for one in rounds])
    judged = [metric for metric in metrics if values.get(metric) is not None]
    busy = [one.busy_cores for one in rounds if one.busy_cores]
    idle = [one.idle_share for one in rounds if one.idle_share is not None]
    return rounds[0].replace(
        idle_share=statistics.fmean(idle) if idle else None,
        busy_cores=statistics.fmean(busy) if busy else None,
        starved_share=statistics.fmean(one.starved_share for one in rounds),
        values=values,
        rounds=[{metric: one.values[metric] for metric in judged} for one in rounds],
    )


def _means(rounds: Sequence[Values]) -> Values:
    """Geometric, as the gate works in logarithms. A value that some round lacks is absent."""
    means: Values = {}
    for metric in rounds[0]:
        known = [value for values in rounds if (value := values.get(metric)) is not None]
        if len(known) < len(rounds):
            means[metric] = None
        elif metric == HIGHEST_GOOD_LOAD:
            means[metric] = statistics.median_low(known)
        elif is_share(metric) or min(known) <= 0 or min(known) == max(known):
            means[metric] = statistics.mean(known)
        else:
            means[metric] = math.exp(statistics.fmean(map(math.log, known)))
    return means
