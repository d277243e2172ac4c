"""What the public fixtures hand to a test."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NoReturn

import pytest

from tokendyno.common.console import printable
from tokendyno.common.errors import DynoError, InputError, own_faults
from tokendyno.data.catalog import METRICS, format_value, metric_named
from tokendyno.data.evidence import Crash
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome
from tokendyno.jobs.run.prepare import HardwareAbsent
from tokendyno.jobs.run.screening import Screening
from tokendyno.measure.start import Start
from tokendyno.report.overview import words
from tokendyno.report.text import block, case_rows, describe, describe_comparison

IN_SUMMARY = "tokendyno_in_summary"
DESCRIBED_IN = pytest.StashKey[dict[str, str]]()  # by case id, the failed test that tells all of it

_KEEPS_RESULTS = ("benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_compare")


def _fail(message: str) -> NoReturn:
    """For what the summary holds anyway, as opposed to a failure of the user's own test."""
    __tracebackhide__ = True
    failure = pytest.fail.Exception(printable(message), pytrace=False)
    vars(failure)[IN_SUMMARY] = True
    raise failure from None


@contextmanager
def as_outcomes() -> Iterator[None]:
    try:
        with own_faults(HardwareAbsent):
            yield
    except HardwareAbsent as absent:
        raise pytest.skip.Exception(str(absent), _use_item_location=True) from None
    except DynoError as error:
        _fail(str(error))


def _conclude(outcome: Outcome, message: str, *, strict: bool, brief: str, excuse: str) -> None:
    __tracebackhide__ = True
    if outcome.red or (outcome.undecided and strict):
        if excuse:
            pytest.xfail(printable(excuse))
        _fail(message)
    if outcome.undecided or outcome is Outcome.SKIPPED:
        pytest.skip(printable(brief or message))


def check_survived(screening: Screening) -> None:
    with as_outcomes():
        crash = screening.look()
    if crash:
        _fail(_crash_text("crashed during this test", crash))


def _crash_text(what: str, crash: Crash) -> str:
    return "\n  ".join([f"the engine {what} ({crash.kind}): {crash.line}", *crash.log_tail])


class RunningEngine:
    """Looked up at each use, since a verdict or a crash may have replaced the engine meanwhile."""

    def __init__(self, screening: Screening) -> None:
        self._screening = screening
        self._live()

    def _live(self) -> Start:
        with as_outcomes():
            self._last = live = self._screening.engine()
        if crash := live.failure:
            pytest.fail(printable(_crash_text("did not start", crash)), pytrace=False)
        return live

    @property
    def url(self) -> str:
        """Such as http://127.0.0.1:23456, without /v1."""
        return self._live().client.url

    @property
    def model(self) -> str:
        """The name to send in requests."""
        return self._live().client.served_name()

    @property
    def log(self) -> str:
        """All that the engine has printed so far; empty for a `url` target."""
        log = self._last.server.log
        return log.read_text(errors="replace") if log else ""


class Verdict:
    def __init__(self, result: CaseResult, request: pytest.FixtureRequest, *, strict: bool) -> None:
        self.result, self._request, self._strict = result, request, strict

    @property
    def outcome(self) -> Outcome:
        return self.result.outcome

    def check(self, *metrics: str) -> None:
        """Fails, skips or passes the test by these metrics' verdicts, or with none by the whole case's."""
        __tracebackhide__ = True
        try:
            metrics = tuple(map(metric_named, metrics))
        except InputError as error:
            raise ValueError(str(error)) from None
        outcomes = [one.outcome for one in self.result.verdicts if one.metric in metrics]
        self._settle(metrics, outcomes if metrics else [self.outcome])

    def check_limits(self) -> None:
        """The same for the case's floors and ceilings."""
        __tracebackhide__ = True
        limits = self.result.limits
        self._settle([one.metric for one in limits], [one.outcome for one in limits])

    def _settle(self, metrics: Sequence[str], outcomes: Sequence[Outcome]) -> None:
        __tracebackhide__ = True
        result = self.result
        parts = {one.outcome for one in result.verdicts} | {one.outcome for one in result.limits}
        # A crash, a failed request or a changed workload belongs to no one metric, and so to all.
        whole = result.outcome not in parts and result.outcome.rank <= Outcome.NO_BASELINE.rank
        outcomes = [*outcomes, result.outcome] if whole else outcomes
        outcome = min(outcomes, key=lambda one: one.rank, default=Outcome.SKIPPED)
        record_values(self._request, result, outcome, metrics)
        values = (f"{METRICS[one].label} {format_value(one, result.metrics.get(one))}" for one in metrics)
        measured = ", ".join(values)
        if outcome is Outcome.SKIPPED:
            not_gated = f"{result.id}: not gated: {measured}"
            brief = result.reason if result.outcome is Outcome.SKIPPED else not_gated
        else:
            brief = f"{result.id}: {words(outcome)}: {measured or result.reason}"
            brief += f"; next: {result.next_steps[0]}" if result.next_steps else ""
        known = result.known if result.excused else None
        excuse = f"{result.id}: {words(outcome)}, known until {known.until}: {known.why}" if known else ""
        try:
            _conclude(outcome, self._message(metrics), strict=self._strict, brief=brief, excuse=excuse)
        except pytest.fail.Exception:
            if not excuse:
                self._described.setdefault(result.id, self._request.node.name)
            raise

    @property
    def _described(self) -> dict[str, str]:
        return self._request.config.stash.setdefault(DESCRIBED_IN, {})

    def _message(self, metrics: Sequence[str]) -> str:
        """Only the first of a case's tests to fail gives all the evidence."""
        result = self.result
        if result.id not in self._described:
            return describe(result)
        headings = ("why", "crash", *(METRICS[one].label for one in metrics))
        rows = [row for row in case_rows(result) if row[0] in headings]
        return block(result.outcome, result.id, [*rows, ("see", self._described[result.id])])


class ComparisonVerdict:
    def __init__(self, result: ComparisonResult, request: pytest.FixtureRequest, *, strict: bool) -> None:
        self.result, self._request, self._strict = result, request, strict

    def check(self) -> None:
        __tracebackhide__ = True
        result = self.result
        self._request.node.user_properties += [("outcome", result.outcome.value), ("times", result.times)]
        brief = result.reason if result.outcome is Outcome.SKIPPED else ""
        excuse = f"{result.comparison.case} is known" if result.excused else ""
        _conclude(
            result.outcome, describe_comparison(result), strict=self._strict, brief=brief, excuse=excuse
        )


def record_values(
    request: pytest.FixtureRequest, result: CaseResult, outcome: Outcome, metrics: Sequence[str]
) -> None:
    names = metrics or result.metrics
    values = {name: one for name in names if (one := result.metrics.get(name)) is not None}
    request.node.user_properties += [("case", result.id), ("outcome", outcome.value), *values.items()]
    # Unasked, pytest-benchmark would only print a second table, in which every value is a time.
    if len(metrics) == 1 and any(request.config.getoption(option, None) for option in _KEEPS_RESULTS):
        _replay(request, result, metrics[0])


def _seconds(metric: str, value: float) -> float | None:
    """pytest-benchmark knows only durations, so a rate becomes seconds per token or request."""
    if metric.endswith("_per_s"):
        return 1 / value
    return {"ms": value / 1e3, "s": value}.get(METRICS[metric].unit)


def _replay(request: pytest.FixtureRequest, result: CaseResult, metric: str) -> None:
    """One round a start, timed by a clock that replays what was measured."""
    whole = (one for one in result.candidate_samples if one.counts_alone and not one.broken)
    values = (one.values.get(metric) for one in whole)
    rounds = [seconds for value in values if value and (seconds := _seconds(metric, value))]
    if not rounds or request.node.get_closest_marker("benchmark") or "benchmark" in request.fixturenames:
        return
    readings = chain.from_iterable((0.0, seconds) for seconds in rounds)
    request.applymarker(pytest.mark.benchmark(group=metric, timer=lambda: next(readings)))
    benchmark = request.getfixturevalue("benchmark")
    benchmark.extra_info.update(case=result.id, metric=metric, value=result.metrics.get(metric))
    benchmark.pedantic(lambda: None, rounds=len(rounds))
