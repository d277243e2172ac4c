"""Applies a matrix's `known` to a run's results, with what the history and earlier runs remember."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from tokendyno.analysis.gate.known_faults import with_known
from tokendyno.data.known import KnownEntry, Trouble
from tokendyno.data.nights import PastNight
from tokendyno.data.options import RunOptions
from tokendyno.data.store.runs import earlier_runs
from tokendyno.data.verdicts import CaseResult, Outcome

_EARLIER_RUNS = 100


class KnownCases:
    def __init__(
        self, entries: Mapping[str, KnownEntry], nights: Mapping[str, Sequence[PastNight]], results: Path
    ) -> None:
        """Both mappings are by case id."""
        self._entries, self._today = entries, datetime.now(UTC).date()
        seen = [
            (night.at, name, night.outcome, night.trouble)
            for name in entries
            for night in nights.get(name, ())
        ]
        for _, summary in islice(earlier_runs(results), _EARLIER_RUNS if entries else 0):
            seen += [(summary.started_at, one.id, one.outcome, one.trouble) for one in summary.cases]
        self._past: dict[str, list[Trouble | None]] = defaultdict(list)
        for _, name, outcome, trouble in sorted(seen, key=lambda one: one[0].timestamp()):
            if trouble or outcome.good:
                self._past[name].append(trouble)

    def applied(self, result: CaseResult, options: RunOptions) -> CaseResult:
        # Set against another build, a known loss is in both. What shows then is a new one.
        is_new = options.against and result.outcome in (Outcome.REGRESSED, Outcome.PASS, Outcome.INCONCLUSIVE)
        entry = None if is_new else self._entries.get(result.id)
        noted = with_known(result, entry, self._past[result.id], self._today)
        return noted.replace(trouble=None) if options.tries_another_build else noted
