"""Sends the load and wraps it in a record, so that it is judged exactly as a start of the matrix is."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tokendyno.common import web
from tokendyno.common.progress import Progress
from tokendyno.common.web import server_root
from tokendyno.data.launch import Build
from tokendyno.data.records import Provenance, Record, StartInfo
from tokendyno.data.specs import Case, Hardware, Target, Workload
from tokendyno.engines import ENGINES
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Deployment, Server
from tokendyno.measure.client import EngineClient
from tokendyno.measure.load.endpoint import checked_key
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.start import Start
from tokendyno.measure.watch import Watch

_OWNERS = ("vllm", "sglang", "llamacpp")  # as /v1/models names them, and as `ENGINES` does
_UNKNOWN = Hardware(name="unknown", accelerator="unknown")  # so that no finding rests on a guess about it


class BenchServer(NamedTuple):
    url: str
    model: str
    tokenizer: str | None = None
    engine: str | None = None
    api_key: str | None = None


def send(
    server: BenchServer, workload: Workload, warm_up: int, progress: Progress, abort: Callable[[], bool]
) -> Record:
    url, api_key = server_root(server.url), checked_key(server.api_key)
    tokenizer = open_tokenizer(server.tokenizer or server.model)
    engine = server.engine or identify(url, api_key)
    target = Target(id="bench", name="bench", engine=engine, model=server.model, url=url, hardware=_UNKNOWN)
    ENGINES[engine].check(target, [workload])
    site = runtime_of(target).site(Deployment(target, Build(), Weights(server.model)))
    client = EngineClient(url, target, site, tokenizer, api_key, abort, probes=False)
    if warm_up:
        widest = max(workload.sweep.concurrency, default=None) if workload.sweep else None
        plain = dict.fromkeys(("rate", "sweep", "duration_s")) | {
            "concurrency": widest or workload.concurrency
        }
        client.send(workload.replace(prompts=warm_up, **plain), progress, "warming up")
    provenance = Provenance(target=target, device=_UNKNOWN.name)
    info = StartInfo(id="bench", at=datetime.now(UTC), provenance=provenance)
    handle = Server(url)
    start = Start(info, handle, client, Watch(handle), progress)
    case = Case(target=target, workload_name="load", workload=workload)
    return start.send(Record(case=case, start=start.info))


def identify(url: str, api_key: str | None) -> str:
    """Which engine a server is, from its GET pages. A trial generation would be one request too many."""
    models = _page(f"{url}/v1/models", api_key).get("data")
    model = _mapping(models[0]) if isinstance(models, list) and models else {}
    if model.get("owned_by") in _OWNERS:
        return str(model["owned_by"])
    if _mapping(model.get("status")).get("value") in ("loaded", "unloaded"):
        return "transformers"
    return "tgi" if "max_concurrent_requests" in _page(f"{url}/info", api_key) else "openai"


def _page(url: str, api_key: str | None) -> dict[str, Any]:
    reply = web.get(url, api_key)
    try:
        return _mapping(json.loads(reply.text)) if reply and reply.status == 200 else {}
    except (ValueError, RecursionError):
        return {}


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
