"""Judges the cases of one target: one start screens, and only what is in doubt earns more."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.budget import Budget
from tokendyno.analysis.gate.case_trial import CaseTrial
from tokendyno.analysis.gate.judgement import Judgement, ScreenedCase
from tokendyno.analysis.gate.rounds import learning_rounds, most_rounds
from tokendyno.analysis.gate.samples import usable
from tokendyno.analysis.gate.trial import Pair, RoundsWanted, Starter, start_for, take_turns
from tokendyno.common.errors import RunnerError
from tokendyno.common.formatting import counted
from tokendyno.data.records import Arm
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Outcome, Sample


class Order(NamedTuple):
    """What a start is to measure."""

    case: Case
    rounds: RoundsWanted

    def without_questions(self) -> "Order":
        """For builds whose answers are known by now. The questions can take longer than all the rounds."""
        return self._replace(case=self.case.replace(policy=self.case.policy.replace(answers=False)))


Restart = Callable[[Arm, Sequence[Order]], Mapping[str, Sample]]  # one fresh start; samples by case id
RestartPair = Callable[[Sequence[Order]], Mapping[str, Pair]]  # one of each build, side by side


def _no_pairs(_: object) -> Mapping[str, Pair]:
    raise RunnerError("only one engine can be started at a time")


def needs_baseline(case: Case) -> bool:
    return bool(case.policy.metrics) and not case.workload.stability


def one_round(_: Sequence[Sample]) -> int:
    return 1


def rounds_of_a_baseline(case: Case) -> RoundsWanted:
    """Enough for the baseline to show how much of the noise is in a round."""
    if not needs_baseline(case):
        return one_round
    return lambda live: min(most_rounds(case, live[0].cost), learning_rounds(live[0].cost))


def rounds_of_the_screen(case: ScreenedCase, *, reference: bool, pull_request: bool) -> RoundsWanted:
    """Given the first round. One that raises a doubt is repeated before anything is restarted."""
    trial = CaseTrial(case, reference=reference, pull_request=pull_request)
    return trial.rounds_wanted if trial.rounds_could_clear() else one_round


def judge(
    cases: Sequence[ScreenedCase],
    restart: Restart,
    budget: Budget,
    *,
    reference: bool,
    pull_request: bool = False,
    restart_pair: RestartPair = _no_pairs,
    alpha: float = rules.ALPHA,
) -> dict[str, Judgement]:
    trials = [CaseTrial(case, reference=reference, pull_request=pull_request, alpha=alpha) for case in cases]

    def order(trial: CaseTrial) -> Order:
        return Order(trial.case, trial.rounds_wanted)

    def pair_order(trial: CaseTrial) -> Order:
        return order(trial).without_questions() if trial.answers_compared else order(trial)

    starter = Starter[CaseTrial](
        one=lambda arm, asking: restart(arm, [order(trial) for trial in asking]),
        pair=lambda asking: restart_pair([pair_order(trial) for trial in asking]),
    )
    take_turns(trials, starter, budget)
    return {trial.name: trial.judgement() for trial in trials}


def collect(cases: Sequence[ScreenedCase], restart: Restart, wanted: int) -> dict[str, Judgement]:
    """Gathers `wanted` starts for new baselines. Old speeds play no part; limits and `held_to` do."""
    trials = [CaseTrial(case._replace(baseline=None)) for case in cases]

    def wants_start(trial: CaseTrial) -> bool:
        short = needs_baseline(trial.case) and len(usable(trial.samples)) < wanted
        return bool(trial.need("candidate")) or (trial.live and short)

    def start(arm: Arm, asking: Sequence[CaseTrial]) -> Mapping[str, Sample]:
        return restart(arm, [Order(trial.case, rounds_of_a_baseline(trial.case)) for trial in asking])

    while waiting := list(filter(wants_start, trials)):
        start_for(waiting, "candidate", Starter(start, _no_pairs))
    return {trial.name: _as_baseline(trial, wanted) for trial in trials}


def judge_as_it_stands(
    case: ScreenedCase, later: Sequence[Sample | Pair], why: str, *, pull_request: bool, alpha: float
) -> Judgement:
    """From the starts that were made, when there can be no more."""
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
    return trial.judgement()


def _as_baseline(trial: CaseTrial, wanted: int) -> Judgement:
    judgement, good = trial.judgement(), len(usable(trial.samples))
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
