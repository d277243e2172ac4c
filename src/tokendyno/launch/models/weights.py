"""Fetches a model before the start-up clock runs, and pins it to one revision."""

import glob
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from tokendyno.common.errors import DynoError, InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.text import MIB
from tokendyno.data.records import ModelInfo
from tokendyno.data.specs import Target
from tokendyno.engines import ENGINES
from tokendyno.engines.gguf import all_parts
from tokendyno.launch.models.description import QUANTIZATION_FILES, describe
from tokendyno.launch.models.tensors import Tensor, count_tensors

_WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".bin")  # in the order in which engines prefer them
_ONLY_COPIES = ("consolidated*.safetensors", "*.bin")  # tried in turn where a repository has no other
_CONFIGS = {"config.json", "params.json"}  # the latter in Mistral's format
_PART = re.compile(r"-\d{5}-of-(\d{5})\.")  # of a split file
WRONG_MODEL_PATH = "correct the target's `model`; a relative path starts at the matrix's folder"
DOWNLOADED = "/DOWNLOADED-FILE"  # stands for a path that only the download will tell


class Weights(NamedTuple):
    """A model, pinned: every start of a run gets the same files."""

    model: str  # what the engine is told: a Hub id or a path
    revision: str | None = None  # the Hub commit
    identity: str | None = None  # changes when the weights do
    info: ModelInfo = ModelInfo()
    from_hub: bool = False
    pickled: bool = False  # some engines convert such weights, and write the result beside them


class Snapshot(NamedTuple):
    """One commit of a model in a Hub cache, which may be on another host."""

    folder: Path  # named after the commit
    names: list[str]  # of all that is in it


Download = Callable[[str, str | None, Sequence[str]], Snapshot]  # of a model, a revision and file patterns


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).resolve()  # as the client resolves the paths that it returns


def fetch_weights(target: Target, patterns: Sequence[str], progress: Progress) -> Weights:
    """`patterns` are the files that the engine will load; with none, the model is only a served name."""
    if Path(target.model).is_absolute():
        return _local(Path(target.model) / (target.model_file or ""), required=must_be_on_host(target))
    if not patterns:
        return Weights(target.model, target.revision, target.revision)
    with _reporting(target.model, progress):
        weights, folder, names = hub_weights(target, patterns, _snapshot)
    files = [folder / name for name in names]
    return weights._replace(info=describe(folder / (target.model_file or ""), files))


def hub_weights(
    target: Target, patterns: Sequence[str], download: Download
) -> tuple[Weights, Path, list[str]]:
    """Not yet described. With its folder, and the names of the weight files in that."""
    folder, names = download(target.model, target.revision, patterns)
    for only_copy in _ONLY_COPIES if "*.safetensors" in patterns else ():
        if _weight_names(names, patterns):
            break
        patterns = [*patterns, only_copy]
        folder, names = download(target.model, folder.name, patterns)
    if target.dummy_weights and "*.json" in patterns and _CONFIGS.isdisjoint(names):
        raise hub_unreachable(target.model, "config.json is missing")
    model = target.model
    if target.model_file:
        if str(Path(target.model_file)) not in names:
            raise InputError(f"{target.model} has no file {target.model_file}", "correct `model_file`")
        model = str(folder / target.model_file)
    loaded = _weight_names(names, patterns)
    pickled = any(name.endswith(".bin") for name in loaded)
    return Weights(model, folder.name, folder.name, from_hub=True, pickled=pickled), folder, loaded


def fetch_other_model(model: str, patterns: Sequence[str], progress: Progress) -> None:
    """One that the engine's arguments name. It stays at the Hub's newest revision."""
    if not Path(model).exists():
        with _reporting(model, progress):
            _snapshot(model, None, patterns)


def second_copies(patterns: Sequence[str]) -> list[str]:
    """Llama, gpt-oss and Mistral repositories also hold the weights in their makers' own formats."""
    wanted = "*.safetensors" in patterns and _ONLY_COPIES[0] not in patterns
    return ["original/*", "metal/*", "consolidated*"] if wanted else []


def looks_whole(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """With no Hub to ask, its client may return whatever is cached, be that only a tokenizer."""
    if not any(pattern == "*" or pattern.endswith(_WEIGHT_SUFFIXES) for pattern in patterns):
        return "config.json" in names or "config.json" not in patterns  # a tokenizer needs none
    weights = _weight_names(names, [*patterns, *_ONLY_COPIES] if "*.safetensors" in patterns else patterns)
    parts = [int(part[1]) for part in map(_PART.search, weights) if part]
    lacks_config = "*.json" in patterns and _CONFIGS.isdisjoint(names)
    return bool(weights) and len(parts) >= max(parts, default=0) and not lacks_config


def must_be_on_host(target: Target) -> bool:
    """A path given to `openai` is only a name, and one under `mounts` or in a Pod is the container's."""
    elsewhere = target.mounts or target.engine == "openai" or target.in_cluster
    return Path(target.model).is_absolute() and not elsewhere


def unfetched(target: Target) -> Weights:
    """The model as the matrix names it, for a command that is only shown."""
    if Path(target.model).is_absolute():
        return Weights(str(Path(target.model) / (target.model_file or "")), identity="local")
    model = DOWNLOADED if target.model_file else target.model
    return Weights(model, target.revision, from_hub=bool(ENGINES[target.engine].weight_patterns(target)))


def model_info(model: str, revision: str | None = None) -> ModelInfo:
    """The config of a Hub model, a folder or a config.json, without the weights."""
    path = Path(model)
    if not path.exists() and model.startswith((".", "/", "~")):
        raise InputError(f"there is no file or folder {model}")
    if path.exists():
        info = describe(path, [] if path.suffix == ".json" else _local_files(path))
    else:
        info = describe(_snapshot(model, revision, ["config.json", *QUANTIZATION_FILES]).folder, [])
    if not info.config:
        raise InputError(f"{model} has no readable config.json")
    return info


def with_hub_tensors(model: str, info: ModelInfo, revision: str | None = None) -> ModelInfo:
    """Downloads the headers of its safetensors files, and none of the weights."""
    from huggingface_hub import errors, get_safetensors_metadata

    try:
        files = get_safetensors_metadata(model, revision=revision).files_metadata.values()
    except errors.NotASafetensorsRepoError:
        return info
    except Exception as error:  # the Hub client raises its HTTP library's errors too
        raise hub_fault(model, error) from error
    tensors = [Tensor(name, one.shape, one.dtype) for file in files for name, one in file.tensors.items()]
    return info.replace(tensors=count_tensors(tensors, info.config))


def _local(path: Path, *, required: bool) -> Weights:
    if not path.exists():
        if required:
            raise InputError(f"the model {path} does not exist", WRONG_MODEL_PATH)
        return Weights(str(path))
    # Stored baselines hold a fingerprint of exactly these files.
    named = [path] if path.is_file() else _weight_files(path, ["*"], skip=("consolidated",))
    return Weights(str(path), identity=_fingerprint(named), info=describe(path, _local_files(path)))


def _local_files(path: Path) -> list[Path]:
    """With every part of a split GGUF file."""
    if path.is_dir():
        return _weight_files(path, ["*.safetensors", "*.gguf", "*.bin"])
    return sorted(path.parent.glob(all_parts(glob.escape(path.name))))


def _fingerprint(files: Sequence[Path]) -> str | None:
    """Sizes and both ends only: hashing 400 GB would cost more than the run."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(file.read(MIB))
            digest.update(b"%d" % file.seek(max(0, path.stat().st_size - MIB)))
            digest.update(file.read())
    return f"local-{digest.hexdigest()[:16]}" if files else None


def names_in(folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in sorted(folder.rglob("*"))]


def _weight_files(folder: Path, patterns: Sequence[str], skip: tuple[str, ...] = ()) -> list[Path]:
    return [folder / name for name in _weight_names(names_in(folder), patterns, skip)]


def _weight_names(names: Sequence[str], patterns: Sequence[str], skip: tuple[str, ...] = ()) -> list[str]:
    wanted = [
        name
        for name in names
        if any(fnmatch(name, pattern) for pattern in patterns)
        and not any(fnmatch(name, copy) for copy in second_copies(patterns))
        and not Path(name).name.startswith(("training_args", *skip))  # not weights
    ]
    by_format = ([name for name in wanted if Path(name).suffix == suffix] for suffix in _WEIGHT_SUFFIXES)
    return next((files for files in by_format if files), [])


def _snapshot(model: str, revision: str | None, patterns: Sequence[str]) -> Snapshot:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    wanted: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": second_copies(patterns)}

    def fetch(*, cached: bool) -> Snapshot:
        folder = Path(snapshot_download(model, revision=revision, local_files_only=cached, **wanted))
        names = names_in(folder)
        if not looks_whole(names, patterns):
            # The repository may hold no more. This raises where only the Hub could tell, and does not.
            files = snapshot_download(model, revision=folder.name, dry_run=True, **wanted)
            if missing := [file.filename for file in files if file.will_download]:
                raise FileNotFoundError(f"{missing[0]} was not downloaded")
        return Snapshot(folder, names)

    disable_progress_bars()
    try:
        return fetch(cached=False)
    except Exception as error:  # the Hub client raises its HTTP library's errors too
        if getattr(error, "errno", None) is None:
            with suppress(Exception):
                return fetch(cached=True)  # rate limits and outages need not stop cached weights
        raise hub_fault(model, error) from error


def hub_fault(model: str, error: BaseException) -> DynoError:
    from huggingface_hub import errors, get_token

    while isinstance(error, errors.DryRunError) and error.__cause__:
        error = error.__cause__
    reason = (str(error).strip() or repr(error)).splitlines()[0]
    problem = f"cannot fetch {model}: {reason}"
    if isinstance(error, errors.GatedRepoError):
        terms = f"accept its terms at https://huggingface.co/{model}"
        if get_token():
            problem = f"{model} is gated, and the Hub token has no access to it"
            return RunnerError(problem, f"{terms}, or renew it")
        return RunnerError(f"{model} is gated, and no Hub token is set", f"{terms} and set HF_TOKEN")
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"the Hub has no such revision of {model}", "correct the target's `revision`")
    if isinstance(error, errors.HFValidationError) or "/" not in model:
        return InputError(problem, "`model` is a Hub id such as org/name, or the path of local weights")
    if isinstance(error, errors.RepositoryNotFoundError):
        remedy = "correct the name, or set HF_TOKEN if it is private"
        return RunnerError(f"the Hub has no model {model}", remedy)
    if isinstance(error, OSError) and error.errno:
        return RunnerError(problem, f"check free space and permissions under {hub_cache()}")
    return hub_unreachable(model, reason)


def hub_unreachable(model: str, reason: str) -> RunnerError:
    problem = f"{model} is not in the cache, or only in part, and the Hub does not give it (hub_unreachable)"
    remedy = "check that the Hub can be reached, and that HF_HUB_OFFLINE is not set"
    return RunnerError(f"{problem}: {reason}", remedy)


@contextmanager
def _reporting(model: str, progress: Progress) -> Iterator[None]:
    blobs = hub_cache() / f"models--{model.replace('/', '--')}" / "blobs"
    done = threading.Event()

    def report() -> None:
        while not done.wait(1):
            with suppress(OSError), os.scandir(blobs) as files:
                size = sum(file.stat().st_size for file in files)
                progress.advance(f"fetching {model}", f"{size / 1e6:,.0f} MB")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        done.set()
        reporter.join()
