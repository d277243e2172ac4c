"""Baselines: `<device>/<target>/<workload>.json`, made to be committed and reviewed in a diff."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tokendyno.common.errors import InputError
from tokendyno.data.redaction import redacted
from tokendyno.data.specs import Case
from tokendyno.data.store.files import locked_folder, read_model, write_bytes
from tokendyno.data.verdicts import Baseline

_LONGEST_NAME = 200  # file systems allow 255 bytes
_A_LINE_AN_ITEM = {1: ("starts",), 2: ("alone", "padded", "long", "pictures")}  # by depth


def _file_name(name: str) -> str:
    """One harmless path component. Different names stay different, and ordinary ones as they are."""
    safe = re.sub(r"^\.", "%2E", quote(name, safe="+=@,", errors="replace")) or "%"
    if len(safe) > _LONGEST_NAME:
        return f"{safe[: _LONGEST_NAME - 17]}-{hashlib.sha256(safe.encode()).hexdigest()[:16]}"
    return safe


def _below_device(case: Case) -> Path:
    return Path(*map(_file_name, case.target.id.split("/")), f"{_file_name(case.workload_name)}.json")


def baseline_path(folder: Path, case: Case, device: str) -> Path:
    words = re.findall(r"[a-z0-9]+(?:\.[0-9]+)*", re.sub(r"\((r|tm)\)", " ", device.lower()))
    return folder / _file_name("-".join(words) or "unknown") / _below_device(case)


def _read(path: Path, case: Case) -> Baseline | None:
    try:
        path.lstat()
    except FileNotFoundError:
        return None
    except OSError:
        pass  # unreadable is not absent, and reading says why
    return read_model(path, Baseline, "baseline").at_price(case.target.hardware.price_per_hour)


def read_baseline(folder: Path, case: Case, device: str) -> Baseline | None:
    """Failing one for this device, another device's: "incomparable" explains more than "no baseline"."""
    if own := _read(baseline_path(folder, case, device), case):
        return own
    for other in sorted(folder.glob("*/")):
        with suppress(InputError):
            if found := _read(other / _below_device(case), case):
                return found
    return None


def update_baseline(
    folder: Path, case: Case, device: str, change: Callable[[Baseline | None], Baseline]
) -> Path:
    """Reads, changes and writes under a lock, so that neither of two writers undoes the other."""
    path = baseline_path(folder, case, device)
    with locked_folder(path.parent):
        for leftover in path.parent.glob(f".{'[0-9a-f]' * 32}.tmp"):  # of a writer that was killed
            leftover.unlink()
        baseline = redacted(change(_read(path, case)))
        write_bytes(path, _layout(baseline).encode())
    return path


def _layout(baseline: Baseline) -> str:
    """One line a start and one an answer, so that a diff shows a night or a changed answer as one line."""
    content = baseline.model_dump(mode="json", exclude_none=True)
    answers = content.get("answers", {})
    for key in answers.keys() & set(_A_LINE_AN_ITEM[2]):
        answers[key] = [
            {name: value for name, value in reply.items() if value or name == "text"}
            for reply in answers[key]
        ]
    return _indented(content, 0) + "\n"


def _indented(value: Any, depth: int, key: str = "") -> str:
    margin = "\n" + " " * depth
    if value and key in _A_LINE_AN_ITEM.get(depth, ()):
        return "[" + ",".join(f"{margin} {json.dumps(item)}" for item in value) + f"{margin}]"
    if depth == 0 or (depth, key) == (1, "answers"):
        rows = (
            f"{margin} {json.dumps(name)}: {_indented(one, depth + 1, name)}" for name, one in value.items()
        )
        return "{" + ",".join(rows) + f"{margin}}}"
    return json.dumps(value, indent=1).replace("\n", margin)
