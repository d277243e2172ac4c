"""What one start says of one metric, by the baseline and by what earlier nights confirmed."""

from typing import NamedTuple

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.estimate import Estimate
from tokendyno.analysis.gate.memory import Confirmed, Memory
from tokendyno.analysis.gate.pooling import clearest_run, pooled
from tokendyno.analysis.gate.rules import Need
from tokendyno.data.verdicts import Outcome


class Screened(NamedTuple):
    outcome: Outcome = Outcome.INCONCLUSIVE
    need: Need = Need.REQUIRED
    as_before: Confirmed | None = None  # the earlier verdict that it shows again
    rounds_could_clear: bool = False  # so that no further start would be needed


def screened(
    estimate: Estimate, margin: float, memory: Memory, *, can_refer: bool, can_pair: bool
) -> Screened:
    """`estimate` sets the start against the baseline."""
    last, suspected = memory.last, _is_suspected(memory, margin)
    if last and _stands(last, estimate, margin) and (last.outcome.red or not suspected):
        return Screened(last.outcome, Need.NONE, as_before=last)
    if suspected:  # a recovery needs proof too
        return Screened()
    if not estimate.standard_error:
        outcome = rules.rule_exact(estimate, margin).outcome
        may_be_the_runner = can_refer and outcome is not Outcome.PASS
        return Screened() if may_be_the_runner else Screened(outcome, Need.NONE)
    ruling, hoped = (
        rules.rule_screen(one, margin, noise_known=memory.noise.is_measured, can_pair=can_pair)
        for one in (estimate, rules.after_more_rounds(estimate))
    )
    return Screened(*ruling, rounds_could_clear=not hoped.need)


def _stands(last: Confirmed, screen: Estimate, margin: float) -> bool:
    """Whether the screen shows a confirmed change again, and on the same side of the tolerance."""
    then = last.estimate.loss
    same_side = rules.rule_exact(screen, margin).outcome is last.outcome
    if not (last.same_settings and same_side and rules.still_shows(screen, then)):
        return False
    if last.outcome is Outcome.PASS:  # a small loss, which must not have grown
        as_then = screen.loss <= then + screen.half_width(rules.SCREEN_MISSES)
        return last.proved and as_then and rules.screen_can_tell(screen, margin / 2)
    # A new build may have undone it, and then only the runner's noise would look like it.
    sure = rules.screen_can_tell(screen, abs(then) / 2) or abs(screen.loss) > screen.half_width()
    return abs(then) > margin and (last.same_build or sure)


def _is_suspected(memory: Memory, margin: float) -> bool:
    """Whether earlier nights speak of a loss, which one good start cannot then dismiss."""
    if memory.last and memory.last.outcome.red and memory.last.estimate.loss > margin:
        return True
    if not (memory.evidence and memory.evidence[-1].outcome.undecided):
        return False
    earlier = [one.estimate for one in memory.evidence]
    run = pooled(earlier[-clearest_run(earlier, rules.SURELY_ABOVE * margin) :])
    return run.loss > max(margin, run.half_width(rules.SCREEN_MISSES))
