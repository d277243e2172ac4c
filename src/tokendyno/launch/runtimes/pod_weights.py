"""Has a Job fetch a model into the cluster's weights claim, before any device is taken."""

import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from tokendyno.common.errors import DynoError, RunnerError
from tokendyno.common.formatting import duration
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Launch, Mount
from tokendyno.data.records import ModelInfo
from tokendyno.data.specs import Hardware, Target
from tokendyno.engines import ENGINES
from tokendyno.launch.kubernetes.manifests import WEIGHTS, JobPlan, job_name
from tokendyno.launch.kubernetes.nodes import matching_nodes, resource_of
from tokendyno.launch.kubernetes.pod_patch import FETCH
from tokendyno.launch.models.weights import (
    Snapshot,
    Weights,
    hub_unreachable,
    hub_weights,
    looks_whole,
    model_info,
    second_copies,
    with_hub_tensors,
)
from tokendyno.launch.runtimes.job_server import JobServer
from tokendyno.launch.runtimes.launches import environment

_ENV = {
    "HF_HUB_CACHE": WEIGHTS,
    "HF_HOME": "/tmp/huggingface",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_TOKEN": "${HF_TOKEN}",
    "HF_ENDPOINT": "${HF_ENDPOINT}",
}
# An image that has the client, such as vLLM's, needs no package index.
_RUN = """python3 -c 'import huggingface_hub' 2>/dev/null || {{
  export PYTHONPATH=/tmp/client
  python3 -m pip install --quiet --target /tmp/client huggingface_hub=={version}
}} && exec python3 -c "$0" "$1"
"""


def fetch_into_claim(target: Target, progress: Progress) -> Weights:
    engine = ENGINES[target.engine]
    sizes: dict[str, int] = {}

    def download(model: str, revision: str | None, patterns: Sequence[str]) -> Snapshot:
        told = _run(_plan(target.hardware, model, revision, patterns), model, progress)
        names = list(told["sizes"])
        if told["doubt"] and not looks_whole(names, patterns):
            raise hub_unreachable(model, told["doubt"][:600])
        sizes.update(told["sizes"])
        return Snapshot(Path(told["fetched"]), names)

    weights, _, names = hub_weights(target, engine.weight_patterns(target), download)
    size = sum(sizes[name] for name in names)
    for model, patterns in engine.other_models(target).items():
        download(model, None, patterns)
    info = ModelInfo()
    with suppress(DynoError):  # it only serves the roofline
        info = model_info(target.model, weights.revision)
        info = with_hub_tensors(target.model, info, weights.revision) if names else info
    return weights._replace(info=info.replace(weight_bytes=size or None))


def _plan(hardware: Hardware, model: str, revision: str | None, patterns: Sequence[str]) -> JobPlan:
    """On a node of the engine's kind, which is sure to reach the claim, but with none of its devices."""
    settings, resource = hardware.kubernetes, resource_of(hardware)
    assert settings
    wanted = {"repo_id": model, "revision": revision, "allow_patterns": patterns}
    wanted["ignore_patterns"] = second_copies(patterns)
    script = (files("tokendyno.launch.kubernetes") / "fetch_script.py").read_text()
    launch = Launch(
        image=settings.fetch_image,
        entrypoint=("sh", "-c", _RUN.format(version=version("huggingface_hub"))),
        argv=(script, json.dumps(wanted)),
        env=_ENV,
        mounts=(Mount(host=settings.weights_claim, inside=WEIGHTS, writable=True),),
    )
    return JobPlan(
        job_name("fetch"),
        settings,
        launch,
        environment(launch),
        FETCH,
        devices={resource: 0} if resource else {},
        selector=matching_nodes(hardware)[0].selector,
    )


def _run(plan: JobPlan, model: str, progress: Progress) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, JobServer(plan, Path(folder, "log")) as job:
        job.await_running(progress)
        began = time.monotonic()
        while not (ending := job.ending(wait_s=1)):
            progress.advance(f"fetching {model} into the cluster", duration(time.monotonic() - began))
        text = job.log.read_text()
    for line in text.splitlines() if not ending.status else ():
        if line.startswith('{"fetched"'):
            return dict(json.loads(line))
    last_line = text.strip().rpartition("\n")[2][:600]
    remedy = "check the model's name, HF_TOKEN, and that `kubernetes.fetch_image` reaches the Hub"
    raise RunnerError(f"the Job that fetches {model} {ending}: {last_line}", remedy)
