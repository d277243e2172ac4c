"""The commands that a verdict offers as its next step, in the words of the front end in use."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokendyno.analysis.gate.accept import IF_INTENDED
from tokendyno.common.secret_places import HIDDEN
from tokendyno.data.measurement_key import Difference
from tokendyno.data.options import RunOptions
from tokendyno.data.records import Provenance
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import CaseResult, Outcome, Summary


def shown_path(path: Path) -> str:
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)


def located(result: CaseResult, results: Path) -> CaseResult:
    """For printing: the paths of the log and the traces as they open from the current folder."""
    profiles = [
        one.replace(traces=[shown_path(results / trace) for trace in one.traces]) for one in result.profiles
    ]
    result = result.replace(profiles=profiles) if profiles else result
    return result.replace(log=shown_path(results / result.log)) if result.log else result


def _undoing(change: Difference) -> str | None:
    """The option of `tokendyno ab` that takes a changed argument or variable back."""
    kind, _, name = change.what.partition(" ")
    if kind not in ("argument", "variable") or HIDDEN in (change.before or ""):
        return None
    if change.before is None:
        return f"--without={name}"
    if kind == "variable":
        return f"--env={name}={change.before}"
    return f"--args={name}" if change.before == "set" else f"--args={name} {change.before}"


@dataclass(frozen=True)
class Commands:
    options: RunOptions
    pytest_paths: tuple[str, ...] | None = None  # None under `tokendyno run`

    def _given(self, *names: str, prefix: str = "--") -> list[str]:
        words = []
        for name in names:
            value, default = getattr(self.options, name), getattr(RunOptions, name)
            shown = shown_path(value) if isinstance(value, Path) else value
            if shown and shown != str(default):
                words.append(f"{prefix}{name}={shown}")
        return words

    def _front_end(self) -> tuple[list[str], str]:
        """The program, and the prefix of its options."""
        if self.pytest_paths is None:
            return ["tokendyno", "run"], "--"
        return ["pytest", *self.pytest_paths], "--dyno-"

    def resume(self) -> str:
        program, prefix = self._front_end()
        command = shlex.join([*program, *self._given("results", prefix=prefix), f"{prefix}resume"])
        return f"go on, and repeat no finished start: {command}"

    def run(self, case_id: str, *flags: str) -> str:
        return self._run_of([case_id], *flags)

    def _run_of(self, cases: Sequence[str] | None, *flags: str) -> str:
        """With no `cases`, of those that this run chose."""
        program, prefix = self._front_end()
        given = self._given("matrix", "baselines", "image", "commit", "against", prefix=prefix)
        if cases is None:
            given += ["-m", self.options.marker] if self.options.marker else []
            given += [f"{prefix}tag={tag}" for tag in self.options.tag]
            cases = self.options.case
        named = [f"{prefix}case={case}" for case in cases]
        return shlex.join([*program, *given, *named, *(prefix + flag for flag in flags)])

    def first_baselines(self, cases: Sequence[str] | None = None) -> str:
        return f"next: measure the baselines: {self._run_of(cases, 'accept')}"

    def for_the_terminal(self, result: CaseResult, summary: Summary) -> CaseResult:
        """Without the step that `after_run` gives for all cases at once."""
        given = self.run(result.id, "accept") if result.outcome is Outcome.NO_BASELINE else None
        steps = [step for step in result.next_steps if step != given or not summary.finished]
        return located(result, self.options.results).replace(next_steps=steps)

    def after_run(self, summary: Summary) -> list[str]:
        """The way from a first run to a judged one."""
        if not summary.finished:
            return []
        missing = [one.id for one in summary.cases if one.outcome is Outcome.NO_BASELINE]
        if missing and not self.options.against:
            has_others = self.options.plan or any(one.baseline for one in summary.cases)
            return [self.first_baselines(missing if has_others else None)]
        if any(one.outcome is Outcome.ACCEPTED for one in summary.cases):
            baselines, results = shown_path(self.options.baselines), shown_path(self.options.results)
            return [f"next: commit {baselines}/ but not {results}/, and judge a run: {self._run_of(None)}"]
        return []

    def accept(self, case_id: str) -> str:
        results = shown_path(self.options.results)
        return shlex.join(["tokendyno", "accept", results, *self._given("baselines"), "--case", case_id])

    def bisect(self, case_id: str, *more: str) -> str:
        program = ["tools/bisect.py"] if os.access("tools/bisect.py", os.X_OK) else ["tokendyno", "bisect"]
        return shlex.join([*program, "--from", shown_path(self.options.results), "--case", case_id, *more])

    def shrink(self, case_id: str) -> str:
        command = shlex.join(["tokendyno", "shrink", shown_path(self.options.results), "--case", case_id])
        return f"find the few requests that cause it: {command}"

    def searches(
        self,
        case: Case,
        old: Provenance | None,
        new: Provenance,
        changes: Sequence[Difference],
        *,
        output_changed: bool,
    ) -> tuple[str, ...]:
        """The commands that can find the cause. `old` is the build that was good, if one is known."""
        steps = []
        undone = [option for change in changes if (option := _undoing(change))]
        if undone and output_changed:  # `ab` would take today's output for the right one
            steps.append(f"put each changed setting back in the matrix, and run: {self.run(case.id)}")
        elif undone:
            command = shlex.join(["tokendyno", "ab", *self._given("matrix"), "--case", case.id, *undone])
            steps.append(f"try each changed setting as it was: {command}")
        if old and old.build.is_surely(new.build):
            return tuple(steps)
        if case.target.build and case.target.build.repo:
            steps.append(self.bisect(case.id))
        elif old and old.build.image and new.build.image and old.build.image != new.build.image:
            command = self.bisect(case.id, "--revisions", old.build.image, new.build.image)
            steps.append(f"list the images between these two, and run: {command}")
        elif not undone:
            command = self.bisect(case.id, "--repo", "PATH", "--good", "REV", "--bad", "REV")
            steps.append(f"to search the engine's history, fill in: {command}")
        return tuple(steps)

    def after_wrong_output(self, case: str, searches: Sequence[str], *, changed: bool) -> tuple[str, ...]:
        """Only a change can be accepted, not an engine that is wrong by itself."""
        steps = list(searches)
        if changed and not self.options.against:
            steps.append(f"{IF_INTENDED}: {self.run(case, 'accept', 'replace')}")
        return tuple(steps)

    def after(self, case: str, outcome: Outcome, searches: tuple[str, ...]) -> tuple[str, ...]:
        has_baselines = not self.options.against
        # Added to the old starts, a new level would only look like noise.
        flags = ("accept",) if outcome is Outcome.NO_BASELINE else ("accept", "replace")
        accept = self.run(case, *flags)
        match outcome:
            case Outcome.REGRESSED if has_baselines:
                return (*searches, f"{IF_INTENDED}: {accept}")
            case Outcome.REGRESSED | Outcome.CRASHED:
                return searches
            case Outcome.NO_BASELINE | Outcome.INCOMPARABLE | Outcome.IMPROVED if has_baselines:
                return (accept,)
            case Outcome.ENVIRONMENT_SHIFTED:
                return ("tokendyno doctor", f"if the runner has changed for good: {accept}")
            case Outcome.FAILED:
                page = ["tokendyno", "report", shown_path(self.options.results), "--html", "report.html"]
                return (f"see the requests and the queue: {shlex.join(page)}",)
            case Outcome.INCONCLUSIVE:
                return (self.run(case, "accept") if self.options.accept else self.run(case),)
        return ()
