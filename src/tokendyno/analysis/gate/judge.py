"""The gate's planners. One start has screened a target's cases, and only what is in doubt earns more."""

from collections.abc import Iterator, Mapping, Sequence

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.case_trial import CaseTrial, ScreenedCase
from tokendyno.analysis.gate.company import crash_in_company
from tokendyno.analysis.gate.judgement import Judgement, judgement_of
from tokendyno.analysis.gate.rounds import learning_rounds, most_rounds
from tokendyno.analysis.gate.samples import usable
from tokendyno.analysis.gate.trial import Pair, take_turns
from tokendyno.analysis.planner import Budget, Event, Measure, Order, Planner, RoundsWanted, one_round
from tokendyno.common.formatting import counted
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Outcome, Sample

Judgements = dict[str, Judgement]  # by case id


def needs_baseline(case: Case) -> bool:
    return bool(case.policy.metrics) and not case.workload.stability


def keeps_a_baseline(case: Case) -> bool:
    """A stress load needs none, but is held to the features and the answers of one that it has."""
    return needs_baseline(case) or case.workload.stress


def rounds_of_a_baseline(case: Case) -> RoundsWanted:
    """Enough for the baseline to show how much of the noise is in a round."""
    if not needs_baseline(case):
        return one_round
    return lambda live: min(most_rounds(case, live[0].cost), learning_rounds(live[0].cost))


def rounds_of_the_screen(case: ScreenedCase, *, reference: bool, pull_request: bool) -> RoundsWanted:
    """A round that raises a doubt is repeated before anything is restarted, until the doubt is gone."""

    def wanted(live: Sequence[Sample]) -> int:
        trial = CaseTrial(case._replace(screen=live[0]), reference=reference, pull_request=pull_request)
        return trial.rounds_of_the_screen(live)

    return wanted


def judge(
    cases: Sequence[ScreenedCase],
    budget: Budget,
    *,
    reference: bool,
    pull_request: bool = False,
    alpha: float = rules.ALPHA,
) -> Planner[Judgements]:
    """Its sides are the two arms."""
    trials = [CaseTrial(case, reference=reference, pull_request=pull_request, alpha=alpha) for case in cases]
    yield from take_turns(trials, budget)
    judgements = {trial.name: judgement_of(trial) for trial in trials}
    if pull_request:
        known = [one.case for one in cases if one.known and not one.unmet]
        judgements |= yield from _with_the_reference(known, judgements)
    return judgements


def _with_the_reference(known: Sequence[Case], judgements: Mapping[str, Judgement]) -> Planner[Judgements]:
    """A pull request's known fault is excused only if the reference has it too, which takes a start."""
    orders = [Order(case) for case in known if _lacks_the_reference(judgements[case.id])]
    if not orders:
        return {}
    event = yield Measure(("reference",), orders)
    return {
        name: judgements[name]._replace(samples=(*judgements[name].samples, *samples))
        for name, samples in event.samples.items()
    }


def _lacks_the_reference(judgement: Judgement) -> bool:
    """Only a lone start can be held to a floor or ceiling."""
    missed = any(limit.outcome.at_fault for limit in judgement.limits)
    theirs = [
        one for one in judgement.samples if one.arm == "reference" and not (missed and one.side_by_side)
    ]
    return judgement.outcome.at_fault and not theirs


def collect(cases: Sequence[ScreenedCase], wanted: int) -> Planner[Judgements]:
    """Gathers `wanted` starts for new baselines. Old speeds play no part; limits and `expected` do."""
    trials = [CaseTrial(case._replace(baseline=None)) for case in cases]

    def wants_start(trial: CaseTrial) -> bool:
        short = needs_baseline(trial.case) and len(usable(trial.samples)) < wanted
        return bool(trial.need("candidate")) or (trial.live and short)

    while asking := list(filter(wants_start, trials)):
        orders = [Order(trial.case, rounds_of_a_baseline(trial.case)) for trial in asking]
        event = yield Measure(("candidate",), orders)
        for trial in asking:
            trial.take("candidate", event)
    return {trial.name: _as_baseline(trial, wanted) for trial in trials}


def _as_baseline(trial: CaseTrial, wanted: int) -> Judgement:
    judgement, good = judgement_of(trial), len(usable(trial.samples))
    if trial.case.workload.stress and judgement.outcome is Outcome.PASS:
        return judgement._replace(outcome=Outcome.ACCEPTED)
    if judgement.outcome is not Outcome.NO_BASELINE:
        return judgement
    if good < wanted:
        reason = f"{counted(good, 'good start')} of the {wanted} that a baseline needs; {trial.stopped}"
        return judgement._replace(outcome=Outcome.INCONCLUSIVE, reason=reason)
    verdicts = tuple(
        verdict.replace(outcome=Outcome.ACCEPTED) if verdict.outcome is Outcome.NO_BASELINE else verdict
        for verdict in judgement.verdicts
    )
    return judgement._replace(outcome=Outcome.ACCEPTED, reason="", verdicts=verdicts)


def judge_as_it_stands(
    case: ScreenedCase, events: Sequence[Event], why: str, *, pull_request: bool, alpha: float
) -> Judgement:
    """From all that a run has measured, when there can be no further start. `why` says why not."""
    later = list(starts_of(case.case, events))
    reference = pull_request or any(isinstance(one, Pair) or one.arm == "reference" for one in later)
    trial = CaseTrial(case, reference=reference, pull_request=pull_request, alpha=alpha)
    for one in later:
        if trial.ended:
            break
        if isinstance(one, Pair):
            trial.add_pair(one)
        else:
            trial.add(one.arm, one)
    trial.stopped = why
    return judgement_of(trial)


def starts_of(case: Case, events: Sequence[Event]) -> Iterator[Sample | Pair]:
    """The gate's, and those of comparisons. Beside another case, only a start that broke says anything."""
    for event in events:
        for name, samples in event.samples.items():
            if name == case.id and len(samples) == 1:
                yield samples[0]
            elif name == case.id and event.sides == Pair._fields:
                yield Pair(*samples)
            elif case.id in event.sides and not crash_in_company(samples):
                own = samples[event.sides.index(case.id)]
                if own.broken:
                    yield own
