"""Reads one side of a comparison: a file, or a folder of them."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tokendyno.common.errors import InputError
from tokendyno.common.progress import Progress
from tokendyno.common.text import MIB, read_text
from tokendyno.data.store.finished_starts import RESUME
from tokendyno.data.store.results import RUNS, SUMMARY
from tokendyno.jobs.compare import aiperf, guidellm, llama_bench, own, serving_benches
from tokendyno.jobs.compare.reading import Document, ToolRun

# Each gives no runs for a document that is not its tool's.
READERS = (
    own.read,
    serving_benches.read_sglang,
    serving_benches.read_vllm,
    guidellm.read,
    aiperf.read,
    llama_bench.read,
)
LARGEST_FILE = 256 * MIB
TOOLS = "tokendyno, vllm bench serve, SGLang's bench_serving, guidellm, aiperf or llama-bench"
_BLANK = re.compile(r"\s*")


def read_side(path: Path, progress: Progress) -> list[ToolRun]:
    runs: list[ToolRun] = []
    others = []
    for file in _files(path) if path.is_dir() else [path]:
        entries = [_runs_in(document) for document in _documents(file)]
        runs += [run for entry in entries for run in entry]
        if not any(entries):
            others.append(str(file))
        elif not all(entries):
            others.insert(0, f"{entries.count([])} of the {len(entries)} entries in {file}")
    if not runs:
        remedy = "name a JSON or JSONL result file, or a folder of them"
        raise InputError(f"{path}: holds no results of {TOOLS}", remedy)
    if others:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        progress.note(f"left out, as not results: {others[0]}{more}")
    return runs


def _runs_in(document: Document) -> list[ToolRun]:
    return next(filter(None, (read(document) for read in READERS)), [])


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=_unreadable):
        if SUMMARY in names:  # it has all that its records come to, and earlier runs are no repeats of it
            folders[:] = set(folders) - {"starts", RUNS, RESUME}
        if aiperf.PHASE_MANIFEST in names and aiperf.PHASES in folders:
            folders.remove(aiperf.PHASES)  # parts of the one run, and warm-ups that are no part of it
        # aiperf's own .jsonl files hold single requests, and may be far too large to read.
        endings = (".json",) if aiperf.EXPORT in names else (".json", ".jsonl")
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        visible = (name for name in sorted(names) if not name.startswith("."))
        yield from (Path(parent, name) for name in visible if name.lower().endswith(endings))


def _unreadable(error: OSError) -> None:
    raise InputError(f"cannot read the folder {error.filename}: {error.strerror}")


def _documents(file: Path) -> Iterator[Document]:
    """A file may hold several results: in an array, or one after another as `--append-result` leaves them."""
    text = read_text(file, "result file", LARGEST_FILE)
    decoder, position = json.JSONDecoder(), 0
    while (blank := _BLANK.match(text, position)) and blank.end() < len(text):
        try:
            content, position = decoder.raw_decode(text, blank.end())
        except json.JSONDecodeError as error:
            raise InputError(f"{file}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{file}: not valid JSON: {error}") from error
        for item in content if isinstance(content, list) else [content]:
            if isinstance(item, dict):
                yield Document(item, str(file))
