"""The routes."""

import json
import os
from pathlib import Path

from answer import Answer
from request import MAX_MODEL_LEN, Request
from sequence import Sequence

COUNTERS = [
    "num_preemptions",
    "prompt_tokens",
    "generation_tokens",
    "request_success",
    "prefix_cache_queries",
    "prefix_cache_hits",
]


def error_body(status, message):
    kind = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError"}[status]
    return {"error": {"message": message, "type": kind, "param": None, "code": status}}


def process_gauges():
    statm = Path("/proc/self/statm")
    if not statm.exists():
        return []
    resident = int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    files = len(list(Path("/proc/self/fd").iterdir()))
    return [f"process_resident_memory_bytes {resident}", f"process_open_fds {files}"]


async def outputs_of(request):
    unfinished = len(request.sequences)
    while unfinished:
        output = await request.outputs.get()
        if isinstance(output, RuntimeError):
            raise output
        if output.finish_reason:
            unfinished -= 1
        yield output


class Api:
    def __init__(self, scheduler, vocabulary, model_name):
        self.scheduler = scheduler
        self.vocabulary = vocabulary
        self.model_name = model_name

    async def handle(self, connection, method, path, body):
        match method, path:
            case "GET", "/health":
                await connection.reply(200, "")
            case "GET", "/metrics":
                await connection.reply(200, self.metrics())
            case "GET", "/v1/models":
                model = {"id": self.model_name, "object": "model", "max_model_len": MAX_MODEL_LEN}
                await connection.reply(200, {"object": "list", "data": [model]})
            case "POST", "/v1/completions":
                await self.complete(connection, body, chat=False)
            case "POST", "/v1/chat/completions":
                await self.complete(connection, body, chat=True)
            case _:
                await connection.reply(404, error_body(404, "Not Found"))

    def metrics(self):
        scheduler = self.scheduler
        values = [
            ("gauge", "num_requests_running", len(scheduler.running)),
            ("gauge", "num_requests_waiting", len(scheduler.waiting)),
            ("gauge", "kv_cache_usage_perc", scheduler.cache.usage),
        ]
        values += [("counter", f"{name}_total", scheduler.totals[name]) for name in COUNTERS]
        lines = process_gauges()
        for kind, name, value in values:
            lines.append(f"# TYPE vllm:{name} {kind}")
            lines.append(f'vllm:{name}{{engine="0",model_name="{self.model_name}"}} {float(value)}')
        return "\n".join(lines) + "\n"

    async def complete(self, connection, body, chat):
        try:
            request = Request(json.loads(body), chat, self.vocabulary)
            choices = len(request.prompts) * request.n
            request.sequences = [Sequence(request, index, self.vocabulary) for index in range(choices)]
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            await connection.reply(400, error_body(400, str(error)))
            return
        answer = Answer(request, self.vocabulary, self.model_name)
        respond = self.stream if request.stream else self.collect
        self.scheduler.add(request)
        try:
            await respond(connection, request, answer)
        finally:
            self.scheduler.abort(request)
            request.sequences = []  # Breaks the cycle, so that memory comes back at once.

    async def collect(self, connection, request, answer):
        outputs = [[] for _ in request.sequences]
        try:
            async for output in outputs_of(request):
                outputs[output.index].append(output)
        except RuntimeError as error:
            await connection.reply(500, error_body(500, str(error)))
            return
        await connection.reply(200, answer.whole([answer.choice(each) for each in outputs]))

    async def stream(self, connection, request, answer):
        connection.begin_stream()
        opened = set()
        try:
            async for output in outputs_of(request):
                request.writing = True
                if request.chat and output.index not in opened:
                    opened.add(output.index)
                    await connection.send(answer.chunk(answer.opening(output.index)))
                await connection.send(answer.chunk(answer.choice([output])))
                request.writing = False
            if request.include_usage:
                await connection.send(answer.whole([]))
        except RuntimeError as error:
            await connection.send(error_body(500, str(error)))
        await connection.end_stream()
