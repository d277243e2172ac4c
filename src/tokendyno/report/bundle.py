"""One case as a zip file for an upstream bug report: what maintainers ask for first, without secrets."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from tokendyno import __version__
from tokendyno.common.errors import InputError, suggest
from tokendyno.common.secrets import scrub
from tokendyno.common.text import MIB, read_text
from tokendyno.data.catalog import METRICS, format_value
from tokendyno.data.records import Provenance, Record
from tokendyno.data.redaction import redacted
from tokendyno.data.shrinking import REPLAY, REPORT, SCRIPT, SHRUNK, Shrunk, folder_for
from tokendyno.data.specs import Case
from tokendyno.data.store.files import LARGEST_FILE, read_model, write_bytes
from tokendyno.data.store.results import folder_of, inside, read_record
from tokendyno.data.verdicts import CaseResult, Outcome, Sample, Summary
from tokendyno.data.workload import Workload
from tokendyno.engines.logs.lines import read_lines
from tokendyno.matrix.secrets import hide_secrets_of
from tokendyno.report import bundle_fields
from tokendyno.report.bundle_fields import listed, shared_difference, shared_launch
from tokendyno.report.bundle_matrix import matrix_for, reproduction
from tokendyno.report.markdown import case_markdown, escape, fenced
from tokendyno.report.overview import shown_values

_LOG_END_BYTES = 4 * MIB  # of a longer log, the start-up and the end are kept


def chosen_case(summary: Summary, case_id: str | None) -> CaseResult:
    """The one named, or else the only case that ran, or the only red one."""
    if case_id is not None:
        return summary.case_named(case_id)
    ran = [result for result in summary.cases if result.outcome is not Outcome.SKIPPED]
    candidates = [result for result in ran if result.outcome.red] or ran
    if not candidates:
        raise InputError("no case of this run was started, so there is nothing to report")
    if len(candidates) > 1:
        ids = (result.id for result in candidates)
        raise InputError(f"this run has {len(candidates)} cases to report", f"add --case; {suggest('', ids)}")
    return candidates[0]


def write_bundle(path: Path, results: Path, result: CaseResult) -> list[str]:
    """Returns the names of the files in it."""
    folder = folder_of(results)
    records = [read_record(folder, sample.record) for sample in _telling_samples(result) if sample.record]
    hide_secrets_of(_cases_in(result, records))  # results of an earlier release may still hold some
    records = [redacted(record) for record in records]
    result = redacted(result.replace(differences=[shared_difference(one) for one in result.differences]))
    files = {"README.md": "\n\n".join(_issue(result, records))}
    files["matrix.yaml"] = matrix_for(result, _reference_of(result, records))
    files["result.json"] = json.dumps(listed(result, bundle_fields.RESULT), indent=1)
    for record in records:
        files[f"{record.start.arm}/record.json"] = json.dumps(listed(record, bundle_fields.RECORD), indent=1)
        files[f"{record.start.arm}/requests.jsonl"] = "".join(_requests(record))
    logs = {"candidate": result.log}
    logs |= {record.start.arm: record.start.log for record in records if record.start.log}
    for arm, log in logs.items():
        if log and inside(folder, log).is_file():
            files[f"{arm}/engine.log"] = scrub("\n".join(_log_ends(inside(folder, log)))) + "\n"
    files |= _small_case(folder_for(folder, result.id), result)
    files = {name: text for name, text in files.items() if text}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text.encode(errors="replace"))
        for name, trace in _traces(folder, result):
            archive.write(trace, name, zipfile.ZIP_STORED)  # packed, and its secrets hidden, when it was kept
        names = archive.namelist()
    write_bytes(path, buffer.getvalue())
    return names


def _small_case(folder: Path, result: CaseResult) -> dict[str, str]:
    """One with the user's own text never lies among the results."""
    if not (folder / SHRUNK).is_file():
        return {}
    if read_model(folder / SHRUNK, Shrunk, "small case").start not in {one.start for one in result.samples}:
        return {}
    paths = filter(Path.is_file, (inside(folder, name) for name in (REPORT, SCRIPT, REPLAY)))
    return {f"shrunk/{path.name}": scrub(read_text(path, "small case", LARGEST_FILE)) for path in paths}


def _traces(folder: Path, result: CaseResult) -> Iterator[tuple[str, Path]]:
    for profile in result.profiles:
        for arm, trace in zip(("candidate", "reference"), reversed(profile.traces), strict=False):
            if inside(folder, trace).is_file():
                yield f"{arm}/{Path(trace).name}", inside(folder, trace)


def _cases_in(result: CaseResult, records: list[Record]) -> list[Case]:
    cases = [record.case for record in records]
    if result.case:
        cases.append(result.case)
    if result.case and result.baseline:
        then = result.baseline
        cases.append(result.case.replace(target=then.provenance.target, workload=then.workload))
    return cases


def _telling_samples(result: CaseResult) -> Iterable[Sample]:
    """One start of each build: the last that broke, or else the last."""
    ordered = sorted(result.samples, key=lambda sample: sample.broken)
    return {sample.arm: sample for sample in ordered}.values()


def _reference_of(result: CaseResult, records: list[Record]) -> Provenance | None:
    started = (record.start.provenance for record in records if record.start.arm == "reference")
    return next(started, result.baseline.provenance if result.baseline else None)


def _issue(result: CaseResult, records: list[Record]) -> Iterator[str]:
    yield f"# {escape(result.id)}: {result.outcome.value}"
    verdict = CaseResult.model_validate(listed(result, bundle_fields.VERDICT))
    profiles = [one.replace(traces=[Path(trace).name for trace in one.traces]) for one in result.profiles]
    yield case_markdown(verdict.replace(profiles=profiles)).rstrip()
    provenances = {record.start.arm: record.start.provenance for record in records}
    if provenance := provenances.get("candidate", result.provenance):
        interconnect = next((record.start.interconnect for record in records), None)
        yield from ("## Environment", environment(provenance, interconnect))
        if provenance.launch:
            yield from ("## Launch", fenced(shared_launch(provenance)))
    reference = provenances.get("reference")
    if reference and reference.launch:
        yield f"## Launch of the reference build, {escape(reference.build.label)}"
        yield fenced(shared_launch(reference))
    if result.case:
        yield from ("## Workload", _aligned(_workload(result.case.workload)))
    if steps := reproduction(result, _reference_of(result, records)):
        yield from ("## Reproduce", *steps)
    values = shown_values(verdict)
    if known := [name for name in values if values[name] is not None and name in METRICS]:
        yield f"## Results (starts: {result.starts})"
        yield _aligned({METRICS[name].label: format_value(name, values[name]) for name in known})
    yield f"Measured by tokendyno {__version__}. `record.json` has the packages and the device samples.\n"


def environment(provenance: Provenance, interconnect: str | None = None) -> str:
    target, facts = provenance.target, provenance.facts
    rows = {
        "engine": f"{target.engine} {facts.version or provenance.build.version or ''}",
        "image": provenance.build.image,
        "digest": provenance.build.digest,
        "commit": provenance.build.commit or facts.commit,
        "model": target.model,
        "model revision": provenance.model_revision,
        "quantization": None if target.quantization == "none" else target.quantization,
        "devices": f"{target.devices} x {provenance.device}",
        "interconnect": interconnect,
        "driver": provenance.driver,
        "KV capacity": f"{facts.kv_capacity_tokens:,} tokens" if facts.kv_capacity_tokens else None,
        **facts.choices,
        **{name: facts.packages.get(name) for name in ("torch", "triton", "transformers")},
    }
    return _aligned(rows)


def _workload(workload: Workload) -> dict[str, str | None]:
    """What differs from the defaults, and always the temperature, on which engines disagree."""
    settings = listed(workload, bundle_fields.WORKLOAD, defaults=False)
    changed = zip(workload.sampling, settings.get("sampling", [{}]), strict=True)
    settings["sampling"] = [{"temperature": one.temperature, **rest} for one, rest in changed]
    rows: dict[str, str | None] = {name: json.dumps(value) for name, value in settings.items()}
    files = {"prompt_file": workload.prompt_file, "replay": workload.replay}
    return rows | {key: file.name for key, file in files.items() if file}


def _aligned(rows: dict[str, str | None]) -> str:
    width = max(map(len, rows))
    return fenced("\n".join(f"{name:<{width}}  {value}" for name, value in rows.items() if value))


def _requests(record: Record) -> Iterator[str]:
    """Times are seconds from the start of the load; what was not seen is left out."""
    for step, load in enumerate(record.loads):
        names = ("sent", "first", "last", "input_tokens", "output_tokens")
        columns = {name: getattr(load, name).tolist() for name in names}
        for index, ok in enumerate(load.ok.tolist()):
            seen = {name: round(column[index], 6) for name, column in columns.items() if column[index] >= 0}
            error = {"error": scrub(load.info.errors[index])} if index in load.info.errors else {}
            yield json.dumps({"step": step, "ok": ok, **seen, **error}) + "\n"


def _log_ends(log: Path) -> Iterable[str]:
    size = log.stat().st_size
    if size <= 2 * _LOG_END_BYTES:
        return read_lines(log)
    head, room = [], _LOG_END_BYTES
    for line in read_lines(log):
        room -= len(line) + 1
        if room < 0:
            break
        head.append(line)
    # The first line is cut, perhaps through a secret, which would then not be recognized.
    tail = islice(read_lines(log, size - _LOG_END_BYTES), 1, None)
    return chain(head, [f"[about {size - 2 * _LOG_END_BYTES:,} bytes are left out]"], tail)
