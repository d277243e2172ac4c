"""The plugin's state in a run with perf tests: the matrix, the order of tests and the closing table."""

import os
import re
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tokendyno.common.console import ConsoleProgress, printable
from tokendyno.common.errors import DynoError, Exit, InputError
from tokendyno.common.signals import interruptible
from tokendyno.data.options import RUN_ARGUMENTS, RunOptions
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import FailedTest, Outcome, Summary
from tokendyno.jobs.run.next_steps import Commands
from tokendyno.jobs.run.resuming import with_resumed
from tokendyno.jobs.run.run import Run
from tokendyno.jobs.run.selection import choose_cases, comparisons_among, open_matrix
from tokendyno.plugin.views import DESCRIBED_IN, IN_SUMMARY
from tokendyno.report.overview import worth_describing
from tokendyno.report.run_text import case_blocks
from tokendyno.report.text import table

MEASURED = {"dyno_measurement", "dyno_verdict"}
_LONGEST_MESSAGE = 2000
_PARAMETERS = ("dyno_case", "_dyno_comparison")


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except DynoError as error:
        raise pytest.UsageError(printable(str(error))) from None


def _parameter(item: pytest.Item, name: str) -> object:
    return getattr(item, "callspec", None) and item.callspec.params.get(name)  # type: ignore[attr-defined]


class _UncapturedProgress(ConsoleProgress):
    """Writes past pytest's capture, on a line of its own."""

    def __init__(self, config: pytest.Config) -> None:
        capture = config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            stream = os.fdopen(os.dup(1), "w", errors="replace")
        config.add_cleanup(stream.close)
        super().__init__(stream)
        self.in_mid_line = False

    def _write(self, text: str) -> None:
        if self.in_mid_line:
            self._stream.write("\n")
        self.in_mid_line = False
        super()._write(text)


class DynoSession:
    def __init__(self, config: pytest.Config, project: Path) -> None:
        if hasattr(config, "workerinput") or getattr(config.option, "dist", "no") != "no":
            raise pytest.UsageError("perf tests cannot run under xdist: engines would compete. Pass -n0.")
        given = {name: config.getoption(f"dyno_{name}") for name in RUN_ARGUMENTS}
        given["results"] = (given["results"] or project / RunOptions.results).absolute()
        self._config = config
        self._why_empty: InputError | None = None
        with _as_usage_error():
            self.options = with_resumed(RunOptions.given(given))
            if not self.options.resume:
                self.options = replace(
                    self.options,
                    matrix=(given["matrix"] or project / RunOptions.matrix).absolute(),
                    baselines=(given["baselines"] or project / RunOptions.baselines).absolute(),
                )
            self._matrix = open_matrix(self.options.matrix)
            self.cases = {case.id: case for case in choose_cases(self._matrix, self.options)}
        self.comparisons = {one.name: one for one in comparisons_among(self._matrix, self._marked())}
        for name, hardware in self._matrix.hardware.items():
            device = hardware.device or hardware.accelerator
            config.addinivalue_line("markers", f"{name}: tokendyno cases on {device}")
        self._run: Run | None = None
        self._held = ExitStack()
        self._progress = _UncapturedProgress(config)

    def _marked(self) -> Iterable[Case]:
        """pytest applies -m itself. Where it names hardware alone, we know beforehand what will be left."""
        marker, known = self._config.option.markexpr, self._config.getini("markers")
        others = {re.split(r"[:(]", line)[0].strip() for line in known} - set(self._matrix.hardware)
        if not others & set(re.findall(r"[^\s()]+", marker)):
            try:
                return choose_cases(self._matrix, replace(self.options, marker=marker))
            except InputError as error:
                self._why_empty = error
        return self.cases.values()

    @property
    def run(self) -> Run:
        assert self._run
        return self._run

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        # A matrix with no comparison, say, needs no "empty parameter set" skip.
        def has_values(item: pytest.Item) -> bool:
            return all(isinstance(_parameter(item, name) or "", str) for name in _PARAMETERS)

        items[:] = filter(has_values, items)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Groups tests by target after every other plugin has had its say, as --ff and shufflers have."""
        places: dict[str, int] = {}
        wanted: set[str] = set()

        def place(item: pytest.Item) -> tuple[float, bool, bool]:
            if name := _parameter(item, "_dyno_comparison"):
                wanted.update((self.comparisons[str(name)].case, self.comparisons[str(name)].against))
                return (float("inf"), False, False)
            name = _parameter(item, "dyno_case")
            if not name:
                return (-1, False, False)
            case, fixtures = self.cases[str(name)], set(getattr(item, "fixturenames", ()))
            if MEASURED & fixtures:
                wanted.add(case.id)
            # A verdict may restart the engine, so tests that talk to it come first.
            at = places.setdefault(case.target.id, len(places))
            return (at, "dyno_engine" not in fixtures, case.workload.stability)

        session.items.sort(key=place)
        if self._why_empty and not self._config.option.keyword:
            with _as_usage_error():
                raise self._why_empty
        if (places or wanted) and not self._config.option.collectonly:
            self._begin(wanted, set(places))

    def _commands(self) -> Commands:
        options = replace(self.options, marker=self._config.option.markexpr)
        return Commands(options, tuple(argument.partition("::")[0] for argument in self._config.args))

    def _begin(self, wanted: set[str], targets: set[str]) -> None:
        commands = self._commands()
        cases = [case for case in self.cases.values() if case.id in wanted]
        served = [case.target for case in self.cases.values() if case.target.id in targets]
        with _as_usage_error():
            self._held.enter_context(interruptible())
            run = Run(self._matrix, cases, commands.options, self._progress, commands, served)
            self._run = self._held.enter_context(run)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._progress.in_mid_line = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        is_ours = any(_parameter(item, name) for name in _PARAMETERS)
        is_ours |= item.path.is_relative_to(self.options.matrix.parent)
        if self._run and report.failed and is_ours and not hasattr(error, IN_SUMMARY):
            message = call.excinfo.exconly(tryshort=True) if call.excinfo else str(report.longrepr)
            self._run.failed_tests.append(
                FailedTest(id=printable(item.nodeid), message=printable(message)[:_LONGEST_MESSAGE])
            )
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        try:
            with suppress(KeyboardInterrupt), self._held:
                if session.exitstatus == pytest.ExitCode.INTERRUPTED:
                    raise KeyboardInterrupt  # pytest has swallowed the real one, and teardown must hurry
        except DynoError as error:
            self._progress.note(str(error))
            session.exitstatus = error.exit_status
        if not self._run:
            return
        status, failed = self._run.exit_status(), session.exitstatus == pytest.ExitCode.TESTS_FAILED
        passed = session.exitstatus == pytest.ExitCode.OK
        if status is Exit.RUNNER_FAULT and (failed or passed):
            session.exitstatus = Exit.RUNNER_FAULT
        elif passed and _fails_anyway(self._run.summary(), self.options.is_strict):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        yield
        if self._run and (summary := self._run.summary()).cases:
            # Most red cases have been described by their failing tests.
            commands = self._commands()
            told = self._config.stash.get(DESCRIBED_IN, {})
            untold = [one for one in summary.cases if worth_describing(one) and one.id not in told]
            blocks = [
                *case_blocks([commands.for_the_terminal(one, summary) for one in untold]),
                table(summary, shutil.get_terminal_size((120, 24)).columns),
                *commands.after_run(summary),
            ]
            terminalreporter.section("tokendyno")
            terminalreporter.write_line(printable("\n\n".join(blocks)))


def _fails_anyway(summary: Summary, strict: bool) -> bool:
    """What is red whichever tests were selected. A metric that no selected test checks is not."""
    broken = any(
        one.crash or any(sample.broken for sample in one.candidate_samples)
        for one in summary.cases
        if not one.excused
    )
    return broken or (strict and {one.outcome for one in summary.cases} == {Outcome.SKIPPED})
