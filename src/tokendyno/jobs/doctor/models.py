"""Whether the models and tokenizers can be had, without downloading any weights."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from tokendyno.common.errors import DynoError, RunnerError
from tokendyno.common.folders import nearest_existing
from tokendyno.data.specs import Target
from tokendyno.engines import ENGINES
from tokendyno.jobs.doctor.check import Check, failed, size_text
from tokendyno.jobs.doctor.host import free_bytes
from tokendyno.launch.models.weights import (
    WRONG_MODEL_PATH,
    hub_cache,
    hub_fault,
    looks_whole,
    must_be_on_host,
    names_in,
    second_copies,
)
from tokendyno.measure.load.tokenizer import open_tokenizer


def checks(targets: Sequence[Target]) -> Iterator[Check]:
    disable_progress_bars()
    downloads: dict[tuple[str, str | None, str], int] = {}
    refused = set()
    launched = [one for one in targets if one.on_this_host]
    on_host = [one for one in launched if must_be_on_host(one) or not Path(one.model).is_absolute()]
    wanted = [(one.model, one.revision, ENGINES[one.engine].weight_patterns(one)) for one in on_host]
    for one in (one for one in launched if not Path(one.model).is_absolute()):
        wanted += [(model, None, files) for model, files in ENGINES[one.engine].other_models(one).items()]
    for model, revision, patterns in dict.fromkeys(wanted):
        if not (patterns or Path(model).is_absolute()) or "{checkout}" in model or model in refused:
            continue
        try:
            files = _to_download(model, revision, patterns)
        except DynoError as error:
            refused.add(model)
            yield failed("model", error)
            continue
        downloads |= {(model, revision, name): size for name, size in files.items()}
        state = f"{size_text(sum(files.values()))} to download" if files else "on this runner"
        yield Check("ok", "model", f"{model}: {state}")
    if downloads:
        yield from _room(sum(downloads.values()))
    tokenizers = [(one.tokenizer or one.model, None if one.tokenizer else one.revision) for one in targets]
    for name, revision in dict.fromkeys(tokenizers):
        if name not in refused and "{checkout}" not in name:
            try:
                open_tokenizer(name, revision)
            except DynoError as error:
                yield failed("tokenizer", error)


def _to_download(model: str, revision: str | None, patterns: Sequence[str]) -> dict[str, int]:
    if Path(model).is_absolute():
        if not Path(model).exists():
            raise RunnerError(f"the model {model} does not exist", WRONG_MODEL_PATH)
        return {}
    wanted: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": second_copies(patterns)}
    try:
        files = snapshot_download(model, revision=revision, dry_run=True, **wanted)
    except Exception as error:  # the Hub client raises its HTTP library's errors too
        with suppress(Exception):  # as in a run, cached weights need neither the Hub nor a token
            folder = Path(snapshot_download(model, revision=revision, local_files_only=True, **wanted))
            if looks_whole(names_in(folder), patterns):
                return {}
        raise hub_fault(model, error) from error
    return {file.filename: file.file_size or 0 for file in files if file.will_download}


def _room(needed: int) -> Iterator[Check]:
    cache, move = hub_cache(), "or set HF_HOME to another place"
    if not os.access(nearest_existing(cache), os.W_OK):
        text = f"the models cannot be written to {cache}"
        yield Check("problem", "disk", text, f"make it writable, {move}")
    elif needed > (free := free_bytes(cache)):
        text = f"the models need {size_text(needed)}, and {cache} has {size_text(free)} free"
        yield Check("problem", "disk", text, f"free some space, {move}")
