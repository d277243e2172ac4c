"""torch's own profiler, which vLLM and SGLang switch on and off over HTTP. It sees kernels and operators."""

import re
from http import HTTPStatus
from pathlib import Path

from tokendyno.common import web
from tokendyno.common.errors import RunnerError
from tokendyno.data.launch import Build
from tokendyno.data.specs import Target
from tokendyno.data.store.traces import keep_trace
from tokendyno.engines import ENGINES
from tokendyno.launch.runtimes.scratch import Scratch
from tokendyno.measure.profilers.base import Profiler, last_words
from tokendyno.measure.profilers.waves import Waves
from tokendyno.measure.start import Start

_WAVES = 3  # the fewest in which an operator of the prefill is called often enough to be judged
_WRITING_LIMIT_S = 600
_FIRST_RANK = re.compile(r"(rank|TP)-?0\b")


class TorchProfiler(Profiler):
    def prepared(self, target: Target, build: Build, scratch: Scratch) -> Target:
        engine = ENGINES[target.engine]
        return engine.with_torch_profiler(target, engine.version_of(target, build), str(scratch.shared))

    def record(self, start: Start, waves: Waves, scratch: Scratch, trace: Path) -> None:
        earlier, engine = set(_traces(scratch)), ENGINES[start.client.target.engine]
        _post(start, "/start_profile", engine.torch_profile_request(str(scratch.shared)))
        waves.send("torch's profiler", count=_WAVES)
        _post(start, "/stop_profile", {})
        written = [path for path in _traces(scratch) if path not in earlier]
        if not written:
            raise RunnerError("the engine wrote no trace")
        # There is a file a rank, and the ranks do the same work.
        first = next((path for path in written if _FIRST_RANK.search(path.name)), written[0])
        with scratch.file(first) as original:
            keep_trace(original, trace)


def _traces(scratch: Scratch) -> list[Path]:
    return sorted(path for path in scratch.shared.glob("*.trace.json*") if "async_llm" not in path.name)


def _post(start: Start, route: str, content: object) -> None:
    target, url, headers = start.client.target, start.server.url + route, start.client.headers
    key = ENGINES[target.engine].admin_key(target)
    as_admin = {"Authorization": f"Bearer {key}"} if key else {}
    reply = web.post(url, content, {**headers, **as_admin}, _WRITING_LIMIT_S)
    if key and reply and reply.status == HTTPStatus.UNAUTHORIZED:  # an older version takes the usual key
        reply = web.post(url, content, headers, _WRITING_LIMIT_S)
    if reply is None or reply.status != HTTPStatus.OK:
        answer = f"was answered with {reply.status}: {last_words(reply.text)}" if reply else "got no answer"
        raise RunnerError(f"{route} {answer}")
