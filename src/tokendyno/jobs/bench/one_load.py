"""Sends the load and wraps it in a record, so that it is judged exactly as a start of the matrix is."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from tokendyno.analysis.shares import own_counters
from tokendyno.common import web
from tokendyno.common.errors import RunnerError
from tokendyno.common.folders import cache_folder
from tokendyno.common.progress import Progress
from tokendyno.common.web import Headers, server_root
from tokendyno.data.evidence import Evidence
from tokendyno.data.launch import Build
from tokendyno.data.records import Provenance, Record, StartInfo
from tokendyno.data.specs import Case, Hardware, Target
from tokendyno.data.store.files import write_bytes
from tokendyno.data.workload import Workload
from tokendyno.engines import ENGINES
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Deployment, Server
from tokendyno.measure.client import EngineClient, headers_of
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.monitor.server_metrics import ServerWatch
from tokendyno.measure.start import Start
from tokendyno.measure.traffic.recording import open_recording
from tokendyno.measure.warm_up import warm_up_for
from tokendyno.measure.watch import Watch

_OWNERS = ("vllm", "sglang", "llamacpp")  # as /v1/models names them, and as `ENGINES` does
_UNKNOWN = Hardware(name="unknown", accelerator="unknown")  # so that no finding rests on a guess about it


class BenchServer(NamedTuple):
    url: str
    model: str
    tokenizer: str | None = None
    engine: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    route: str | None = None
    price_per_hour: float | None = None


def send(
    server: BenchServer, workload: Workload, warm_up: int, progress: Progress, abort: Callable[[], bool]
) -> Record:
    url = server_root(server.url)
    access = {"api_key_env": server.api_key_env, "headers": server.headers, "route": server.route}
    target = Target(id="bench", name="bench", engine="openai", model=server.model, url=url, hardware=_UNKNOWN)
    target = target.replace(hardware=_UNKNOWN.replace(price_per_hour=server.price_per_hour), **access)
    headers = headers_of(target)
    tokenizer = open_tokenizer(server.tokenizer or server.model)
    target = target.replace(engine=server.engine or identify(url, headers))
    engine = ENGINES[target.engine]
    engine.check(target, [workload])
    site = runtime_of(target).site(Deployment(target, Build(), Weights(server.model)))
    client = EngineClient(url, target, site, tokenizer, headers, abort, probes=False)
    client.cache_used = _was_replayed(url, workload, tokenizer)
    if warm_up:
        client.send(_warm_up(workload, warm_up), progress, "warming up")
    provenance = Provenance(target=target, device=_UNKNOWN.name)
    info = StartInfo(id="bench", at=datetime.now(UTC), provenance=provenance)
    handle = Server(url)
    start = Start(info, handle, client, Watch(handle), progress)
    case = Case(target=target, workload_name="load", workload=workload)
    page = ServerWatch(url, headers, engine.counters, {})
    page.read(first=True, last=False)
    record = start.send(Record(case=case, start=start.info))
    page.read(first=False, last=True)
    counters = own_counters(record.replace(evidence=Evidence(counters=page.growth())))
    return record.replace(evidence=Evidence(counters=counters))


def _warm_up(workload: Workload, requests: int) -> Workload:
    if workload.replay or workload.searches:
        return warm_up_for(workload, 0).replace(prompts=requests, concurrency=workload.concurrency)
    plain = dict.fromkeys(("rate", "sweep", "duration_s")) | {"turns": workload.turns and 1}
    return workload.replace(prompts=requests, concurrency=workload.most_streams, **plain)


def _was_replayed(url: str, workload: Workload, tokenizer: Tokenizer) -> bool:
    """Whether an earlier `bench` sent this file's text there, so that the server may still have it cached."""
    if not (workload.replay and open_recording(workload, tokenizer).apis):
        return False
    name = hashlib.sha256(f"{url} {workload.replay.resolve()}".encode(errors="replace")).hexdigest()
    note = cache_folder("replayed") / name
    was_replayed = note.exists()
    with suppress(RunnerError):  # a read-only home must not stop a load
        write_bytes(note, b"")
    return was_replayed


def identify(url: str, headers: Headers | None) -> str:
    """Which engine a server is, from its GET pages. A trial generation would be one request too many."""
    models = _page(f"{url}/v1/models", headers).get("data")
    model = _mapping(models[0]) if isinstance(models, list) and models else {}
    if model.get("owned_by") in _OWNERS:
        return str(model["owned_by"])
    if _mapping(model.get("status")).get("value") in ("loaded", "unloaded"):
        return "transformers"
    return "tgi" if "max_concurrent_requests" in _page(f"{url}/info", headers) else "openai"


def _page(url: str, headers: Headers | None) -> dict[str, Any]:
    reply = web.get(url, headers)
    try:
        return _mapping(json.loads(reply.text)) if reply and reply.status == 200 else {}
    except (ValueError, RecursionError):
        return {}


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
