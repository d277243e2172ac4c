"""Applies a matrix's `known` to a run's results, with what the history and earlier runs remember."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from tokendyno.analysis.gate.case_state import CaseState, state_after
from tokendyno.analysis.gate.fault_summary import Claim
from tokendyno.analysis.gate.known_faults import with_known
from tokendyno.data.known import KnownEntry
from tokendyno.data.nights import PastNight
from tokendyno.data.options import RunOptions
from tokendyno.data.specs import Comparison
from tokendyno.data.store.runs import earlier_runs
from tokendyno.data.verdicts import CaseResult, Outcome

_WELL_FOR_RUNS = 100  # after so many, no earlier fault is looked for


class KnownCases:
    def __init__(
        self, entries: Mapping[str, KnownEntry], nights: Mapping[str, Sequence[PastNight]], results: Path
    ) -> None:
        """Both mappings are by case id."""
        self._entries, self._today = entries, datetime.now(UTC).date()
        seen = {name: list(nights.get(name, ())) for name in entries}
        for name, night in _back_to_the_last_faults(results, entries):
            seen[name].append(night)
        self._past = {name: state_after(sorted(own, key=lambda one: one.at)) for name, own in seen.items()}

    def could_excuse(self, case_id: str) -> bool:
        return case_id in self._entries and self._today <= self._entries[case_id].until

    def applied(self, result: CaseResult, claims: Sequence[Claim], options: RunOptions) -> CaseResult:
        """A case fails with its `claims`: the history, the issues and the webhook all go by its outcome."""
        if claims and not result.outcome.red:
            result = _failed_by(claims[0].compared.comparison, result)
        entry, past = self._entries.get(result.id), self._past.get(result.id, CaseState())
        return with_known(result, entry, past, self._today, claims, another_build=options.tries_another_build)


def _failed_by(claim: Comparison, result: CaseResult) -> CaseResult:
    reason = f"the comparison {claim.name} failed"
    step = f"find what holds it back against {claim.against}, or correct the claim under `comparisons`"
    return result.replace(outcome=Outcome.FAILED, reason=reason, next_steps=(step,), known=None)


def _back_to_the_last_faults(results: Path, cases: Collection[str]) -> Iterator[tuple[str, PastNight]]:
    """Runs of other cases do not count, however many there are."""
    left, runs = dict.fromkeys(cases, _WELL_FOR_RUNS), earlier_runs(results)
    while any(left.values()) and (run := next(runs, None)):
        _, summary = run
        for one in summary.cases:
            if left.get(one.id):
                at = summary.started_at.astimezone(UTC)
                yield one.id, PastNight(at=at, outcome=one.outcome, setup="", trouble=one.trouble)
                left[one.id] = 0 if one.trouble else left[one.id] - one.outcome.good
