"""The history folder: one file a night, never rewritten, so that a git branch holds it without conflicts."""

import hashlib
import itertools
import json
import os
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from pydantic import AwareDatetime, model_validator

from tokendyno.common.console import ConsoleProgress
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.data.base import Stored
from tokendyno.data.bisection import Answer
from tokendyno.data.known import FaultState
from tokendyno.data.launch import Build
from tokendyno.data.measurement_key import MeasurementKey, settings_digest
from tokendyno.data.nights import RECENT_NIGHTS, SHORT_SHA, Accepted, History, Point, Settled
from tokendyno.data.redaction import redacted
from tokendyno.data.settings import settings_to_keep
from tokendyno.data.store.files import read_model, write_bytes, write_model
from tokendyno.data.verdicts import CaseResult, Outcome, Summary

_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d{6}Z)(?:\.(\d+))?\.json")
Warn = Callable[[str], None]
_File = TypeVar("_File", bound=Stored)
_NOTHING: dict[str, Any] = {}  # shared by most points of a long history
_BISECTS = "bisects"
_NEW_BASELINE = timedelta(days=60)  # for so long the nights repeat its reason; a review may take weeks
_MOST_NAMED = 5  # of the files that cannot be read


class Night(Stored):
    """Names and builds are listed once, as they would otherwise be most of the file."""

    at: AwareDatetime
    metrics: tuple[str, ...]
    builds: tuple[Build, ...]
    # By case id: outcome, position in `builds`, set-up, seconds, and a value for each of `metrics`.
    cases: dict[str, tuple[Outcome, int, str, float, tuple[float | None, ...]]]
    settled: dict[str, dict[str, Settled]] = {}  # by case id and metric
    troubles: dict[str, FaultState] = {}  # by case id
    unsound: tuple[str, ...] = ()  # the cases in which a start broke, or all were disturbed
    settings: dict[str, dict[str, str]] = {}  # by target id
    subjects: dict[str, dict[str, str]] = {}  # by a build's commit, then as in a result
    accepted: dict[str, Accepted] = {}  # by case id

    @model_validator(mode="after")
    def _rows_fit(self) -> Self:
        for case, (_, build, _, _, values) in self.cases.items():
            if not 0 <= build < len(self.builds) or len(values) != len(self.metrics):
                raise ValueError(f"the row of {case} does not match `builds` and `metrics`")
        return self


def append_night(folder: Path, summary: Summary) -> None:
    """Adds a run. The same run again adds nothing; a corrected one gets a file that overrides the first."""
    night = _night(summary)
    text = _one_line_a_case(redacted(night))
    stamp = _stamp(night.at)
    for number in itertools.count(1):
        name = f"{stamp}.{number}.json" if number > 1 else f"{stamp}.json"
        path = folder / str(night.at.year) / name
        if not path.exists() and _create(path, text):
            return
        with suppress(InputError):  # a damaged file is overridden too
            if read_model(path, Night, "history file") == Night.model_validate_json(text):
                return


def _create(path: Path, text: str) -> bool:
    """False if another process took the name first. A lock file would end up on the history's branch."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        write_bytes(draft, text.encode())
        os.link(draft, path)  # as whole as a rename, but it never replaces
    except FileExistsError:
        return False
    except OSError as error:
        remedy = "keep the history on a file system with free space and hard links"
        raise RunnerError(f"cannot write {path}: {error.strerror}", remedy) from error
    finally:
        with suppress(OSError):
            draft.unlink()
    return True


def read_history(
    folder: Path | None,
    including: Sequence[Summary] = (),
    warn: Warn | None = None,
    metrics: Collection[str] | None = None,
) -> History:
    """The stored nights, plus runs that may not have been appended. A missing folder is an empty history.

    A file that cannot be read costs only its own night, and is named to `warn` or on the terminal. Naming
    the `metrics` that are wanted saves most of the memory.
    """
    return _history(_read_each(Night, folder, _files(folder), warn), including, metrics)


def read_recent(
    folder: Path | None, cases: Collection[str], warn: Warn | None = None, *, without: datetime | None = None
) -> History:
    """At least the recent nights of these cases and the last fault of each, however long the history is.

    `without` is the time of a run that is resumed, which must not be its own evidence.
    """
    nights, faultless, chosen = Counter[str](), set(cases), []
    own = without and _stamp(without)
    for stamp, same_second in itertools.groupby(
        reversed(_files(folder)), lambda path: path.name.partition(".")[0]
    ):
        files = list(same_second)
        if stamp == own or (glance := _glance_at(files)) is None:  # neither counts towards what is needed
            chosen += files
        else:
            short = [case for case in cases if nights[case] < RECENT_NIGHTS and case in glance.cases]
            chosen += files if short or faultless & glance.troubles.keys() else []
            nights.update(short)
            faultless -= glance.troubles.keys()
    others = (night for night in _read_each(Night, folder, chosen[::-1], warn) if night.at != without)
    return _history(others, (), None)


def append_bisect(folder: Path, answer: Answer) -> None:
    """Keeps an answer beside the nights, without its bulk. The same one again adds nothing."""
    case = hashlib.sha256(answer.case.encode()).hexdigest()[:SHORT_SHA]
    culprit = re.sub(r"\W", "-", str(answer.culprit))[-40:]
    short = answer.replace(levels=(), profiles=(), differences=(), next_steps=(), folder="")
    write_model(folder / _BISECTS / f"{case}-{culprit}.json", short)


def read_bisects(folder: Path | None) -> list[Answer]:
    files = sorted(folder.glob(f"{_BISECTS}/*.json")) if folder else []
    return [redacted(answer) for answer in _read_each(Answer, folder, files, None)]


def _stamp(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H%M%SZ}"


class _Glance(msgspec.Struct):
    """Which cases a night's file speaks of, without the cost of reading what it says."""

    cases: dict[str, msgspec.Raw]
    troubles: dict[str, msgspec.Raw] = {}


def _glance_at(files: Sequence[Path]) -> _Glance | None:
    """`files` come newest first. None where only reading them in full can tell, and can name the damage."""
    try:
        whole, *overridden = (msgspec.json.decode(path.read_bytes(), type=_Glance) for path in files)
    except (OSError, msgspec.DecodeError, RecursionError, UnicodeError):
        return None
    for one in overridden:
        whole.troubles |= {case: raw for case, raw in one.troubles.items() if case not in whole.cases}
        whole.cases |= one.cases
    return whole


def _history(
    nights: Iterable[Night], including: Sequence[Summary], metrics: Collection[str] | None
) -> History:
    by_time: dict[str, dict[datetime, Point]] = defaultdict(dict)
    for night in nights:
        for case, point in _points(night, metrics):
            by_time[case][point.at] = point
    for summary in including:
        for case, point in _points(_night(summary), metrics):
            # A shard may be stored already, under the time of the whole night.
            others = {at: old for at, old in by_time[case].items() if not _same_run(old, point)}
            by_time[case] = {**others, point.at: point}
    return {case: [points[at] for at in sorted(points)] for case, points in by_time.items()}


def _files(folder: Path | None) -> list[Path]:
    """Oldest first, and a correction after the file that it overrides."""
    if folder and folder.is_file():
        raise InputError(f"{folder} is a file, and a history is a folder")
    files = folder.glob("[0-9]*/*.json") if folder else ()
    named = sorted((m[1], int(m[2] or 1), path) for path in files if (m := _NAME.fullmatch(path.name)))
    return [path for *_, path in named]


def _read_each(
    kind: type[_File], folder: Path | None, files: Sequence[Path], warn: Warn | None
) -> Iterator[_File]:
    errors, what = [], "night" if kind is Night else "bisect"
    for path in files:
        try:
            yield read_model(path, kind, "history file")
        except InputError as error:
            errors.append(error)
    if not errors:
        return
    warn = warn or ConsoleProgress().note
    for unread in errors[:_MOST_NAMED]:
        problem = unread.problem.replace(f"{folder}/", "")  # the folder may be a scratch clone
        warn(f"going on without one {what} of the history: {problem}; {unread.remedy or 'delete the file'}")
    if len(errors) > _MOST_NAMED:
        warn(f"in all, {len(errors)} files of the history cannot be read")


def _same_run(one: Point, other: Point) -> bool:
    """By what every release has stored."""
    same = ("outcome", "metrics", "build", "seconds", "setup")
    near = abs(one.at - other.at) < timedelta(hours=20)
    return near and all(getattr(one, name) == getattr(other, name) for name in same)


def _points(night: Night, wanted: Collection[str] | None) -> Iterator[tuple[str, Point]]:
    columns = [(name, at) for at, name in enumerate(night.metrics) if wanted is None or name in wanted]
    unsound = set(night.unsound)
    for case, (outcome, position, setup, seconds, values) in night.cases.items():
        build = night.builds[position]
        point = Point(
            at=night.at,
            outcome=outcome,
            metrics={name: value for name, at in columns if (value := values[at]) is not None},
            build=build,
            seconds=seconds,
            setup=setup,
            settled=night.settled.get(case, _NOTHING),
            trouble=night.troubles.get(case),
            sound=case not in unsound,
            settings=night.settings.get(_target_of(case), _NOTHING),
            subjects=night.subjects.get(build.commit or "", _NOTHING),
            accepted=night.accepted.get(case),
        )
        yield case, point


def _target_of(case: str) -> str:
    return case.rpartition("/")[0]


def _night(summary: Summary) -> Night:
    names = sorted({name for result in summary.cases for name, v in result.metrics.items() if v is not None})
    builds: dict[Build, int] = {}
    rows = {}
    for result in summary.cases:
        # A work tree's path means nothing on another day.
        build = result.provenance.build.replace(checkout=None) if result.provenance else Build()
        values = tuple(value and float(f"{value:.5g}") for value in map(result.metrics.get, names))
        position = builds.setdefault(build, len(builds))
        rows[result.id] = (result.outcome, position, _setup(result), round(result.seconds, 1), values)
    at = summary.started_at.astimezone(UTC)
    ran = [(result, result.provenance) for result in summary.cases if result.provenance]
    by_target = {_target_of(result.id): provenance for result, provenance in ran}
    return Night(
        at=at,
        metrics=tuple(names),
        builds=tuple(builds),
        cases=rows,
        settled={result.id: found for result in summary.cases if (found := _settled(result))},
        troubles={result.id: result.trouble for result in summary.cases if result.trouble},
        unsound=tuple(result.id for result in summary.cases if _is_unsound(result)),
        settings={target: settings_to_keep(provenance) for target, provenance in by_target.items()},
        subjects={str(one.build.commit): result.subjects for result, one in ran if result.subjects},
        accepted={result.id: why for result in summary.cases if (why := _accepted(result, at))},
    )


def _is_unsound(result: CaseResult) -> bool:
    own = result.candidate_samples
    return any(sample.broken for sample in own) or (bool(own) and all(sample.disturbed for sample in own))


def _accepted(result: CaseResult, at: datetime) -> Accepted | None:
    if not (result.baseline and result.baseline.reason):
        return None
    measured = result.baseline.level_starts[0].at.astimezone(UTC)
    is_new = at - measured < _NEW_BASELINE
    return Accepted(on=measured.date(), reason=result.baseline.reason) if is_new else None


def _settled(result: CaseResult) -> dict[str, Settled]:
    """A gain counts only if nothing paid for it. What noise left undecided is evidence for later nights."""
    if not (result.baseline and result.case and result.provenance):
        return {}
    kept = [Outcome.REGRESSED, Outcome.PASS]
    if result.outcome is Outcome.IMPROVED:
        kept.append(Outcome.IMPROVED)
    return {
        one.metric: Settled(
            anchor=result.baseline.anchor,
            settings=settings_digest(result.provenance),
            tolerance=result.case.policy.tolerance_of(one.metric),
            outcome=one.outcome,
            change=one.change,
            interval=one.interval,
            nights=one.nights,
            proved=one.proved,
        )
        for one in result.verdicts
        if (one.confirmed and one.outcome in kept) or (one.outcome is Outcome.INCONCLUSIVE and one.starts > 1)
        if one.change is not None and one.interval
    }


def _setup(result: CaseResult) -> str:
    if not (result.case and result.provenance):
        return ""
    return MeasurementKey(result.provenance, result.case.workload, result.prompt_file_sha256).digest()


def _one_line_a_case(night: Night) -> str:
    content = night.model_dump(mode="json", exclude_defaults=True)
    rows = [f"{json.dumps(case)}:{_compact(row)}" for case, row in content.pop("cases").items()]
    head = [f"{json.dumps(key)}:{_compact(value)}" for key, value in content.items()]
    return "{" + ",\n".join(head) + ',\n"cases":{\n' + ",\n".join(rows) + "\n}}\n"


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
