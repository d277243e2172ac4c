"""The results folder: `summary.json`, and under `starts/` each start's log and records."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from tokendyno.common.errors import InputError
from tokendyno.data.records import Record
from tokendyno.data.redaction import redacted
from tokendyno.data.store.files import read_model, write_bytes, write_model
from tokendyno.data.timings import OPTIONAL_ARRAYS, LoadInfo, Timings
from tokendyno.data.verdicts import Summary

SUMMARY = "summary.json"
RUNS = "runs"
_ARRAYS = [field.name for field in fields(Timings) if field.name not in ("info", "answers")]


def inside(folder: Path, relative: str) -> Path:
    """A path that a stored file names. Results travel between machines, so it is not trusted."""
    path = folder / relative
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"'{relative}' leads outside {folder}")
    return path


def folder_of(results: Path) -> Path:
    """Users name a run by its folder or by its summary."""
    if not results.is_file():
        return results
    is_earlier_run = results.parent.name == RUNS and (results.parent.parent / "starts").is_dir()
    return results.parent.parent if is_earlier_run else results.parent


def write_summary(results: Path, summary: Summary) -> None:
    write_model(results / SUMMARY, summary)


def read_summary(results: Path) -> Summary:
    return read_model(results if results.is_file() else results / SUMMARY, Summary, "summary")


def write_record(results: Path, record: Record) -> None:
    path = inside(results, record.path)
    if record.loads:
        arrays = {}
        for step, load in enumerate(record.loads):
            arrays[f"{step}.info"] = np.frombuffer(redacted(load.info).model_dump_json().encode(), np.uint8)
            arrays.update({f"{step}.{name}": getattr(load, name) for name in _ARRAYS})
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        write_bytes(path.with_suffix(".npz"), buffer.getvalue())
    if record.sent:
        write_bytes(inside(results, record.sent_path), record.sent)
    write_model(path, record)  # last, so that a record on disk is always whole


def _array(arrays: Mapping[str, Any], step: int, name: str) -> Any:
    if name in OPTIONAL_ARRAYS and f"{step}.{name}" not in arrays:
        each = OPTIONAL_ARRAYS[name]
        return np.empty(0, np.int64) if each is None else np.full(len(arrays[f"{step}.ok"]), each)
    return arrays[f"{step}.{name}"]


def read_record(results: Path, relative: str) -> Record:
    path = inside(folder_of(results), relative)
    record = read_model(path, Record, "record")
    timings = path.with_suffix(".npz")
    if not timings.exists():
        return record
    try:
        with np.load(timings) as arrays:
            loads = []
            for step in range(sum(name.endswith(".info") for name in arrays)):
                info = LoadInfo.model_validate_json(arrays[f"{step}.info"].tobytes())
                loads.append(Timings(info, **{name: _array(arrays, step, name) for name in _ARRAYS}))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{timings}: the request timings are damaged: {error}") from error
    return record.replace(loads=loads)
