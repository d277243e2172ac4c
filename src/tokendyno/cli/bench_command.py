"""`tokendyno bench`: one load against a running server."""

import argparse
import json
import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from tokendyno.common.console import ConsoleProgress, printable
from tokendyno.common.errors import Exit, InputError
from tokendyno.common.signals import interruptible
from tokendyno.data.base import TYPED
from tokendyno.data.gateways import checked_headers, checked_route
from tokendyno.data.store.files import write_model
from tokendyno.data.workload import AUTO, Api, Workload
from tokendyno.engines import ENGINES

# Each is the workload key of the same name, and is checked as in a matrix.
_PLAIN_KEYS = {
    "prompts": ("N", "how many requests to send"),
    "input_tokens": ("I", "the length of a prompt, or a range such as 64-256"),
    "output_tokens": ("O", "the length of an answer, or a range"),
    "batch": ("N", "the inputs of each request, with --api embeddings or rerank"),
    "images": ("N", "generated images in each request"),
    "image_size": ("PIXELS", "such as 512, the default, or 1024x768"),
    "concurrency": ("C", "the most requests open at a time (default: all); 1,8,32 is a sweep, auto a search"),
    "rate": ("R", "requests a second; 1,2,4 is a sweep, auto a search"),
    "arrivals": ("KIND", "constant, poisson (default) or gamma"),
    "burstiness": ("SHAPE", "of gamma arrivals; below 1 is burstier than Poisson"),
    "duration_s": ("S", "a soak: keep sending for this long"),
    "prompt_file": ("FILE", "JSON Lines or ShareGPT"),
    "shared_prefix_tokens": ("N", "how much of every prompt is the same on purpose"),
    "turns": ("N", "make each of --prompts a conversation of N requests"),
    "think_s": ("S", "the pause between an answer and the next turn"),
    "replay": ("FILE", "send recorded traffic as written, at its own times"),
    "replay_speed": ("TIMES", "replay it so much faster"),
    "replay_from_s": ("S", "begin this long after its first line"),
    "replay_until_s": ("S", "end this long after its first line"),
    "replay_time_unit": ("UNIT", "of its timestamps: s, ms, us or ns (default: its format's own)"),
    "seed": ("N", "for lengths and arrival times"),
}
_NESTED_KEYS = {
    "goodput": {
        "ttft_ms": "the highest TTFT of a good request",
        "tpot_ms": "the highest TPOT of a good request",
        "e2e_ms": "the longest that a good request takes in all",
        "share": "of a load's requests that must be good (default: 0.9)",
    },
    "sweep": {"up_to": "the heaviest load that a search may send (default: 4096)"},
    "deadlines": {
        "first_token_s": "fail a request that has no token after this long",
        "progress_s": "stop when no stream has had a token for this long (default: 120)",
        "total_s": "stop a load after this long (default: 3600)",
    },
}


def _option(*keys: object) -> str:
    return "--" + "-".join(str(key) for key in keys if key != "deadlines").replace("_", "-")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the server").add_argument
    add("--url", required=True, help="such as http://127.0.0.1:8000")
    add("--model", required=True, help="the name under which it is served")
    add("--tokenizer", help="a Hub id, folder or tokenizer.json (default: the model)")
    add("--engine", type=str.lower, choices=ENGINES, help="default: what the server's own pages show")
    add("--api", type=str.lower, choices=get_args(Api), help="default: the engine's best")
    add("--api-key-env", metavar="NAME", help="the environment variable that holds the API key")
    add("--header", metavar="NAME:VALUE", action="append", default=[], help="for every request; repeat it")
    add("--route", metavar="PATH", help="where a gateway takes requests (default: /v1/[chat/]completions)")
    add(
        "--price-per-hour",
        metavar="PRICE",
        type=float,
        help="of the whole server, for the cost of its tokens",
    )
    add = parser.add_argument_group("the load").add_argument
    for key, (metavar, summary) in _PLAIN_KEYS.items():
        add(_option(key), metavar=metavar, help=summary)
    add("--sampling", metavar="JSON", action="append", help='such as {"temperature": 1}; repeat it to mix')
    add("--warm-up", metavar="N", type=int, default=0, help="unmeasured requests to send first (default: 0)")
    for group, keys in _NESTED_KEYS.items():
        for key, summary in keys.items():
            add(_option(group, key), dest=key, metavar=key.rpartition("_")[2].upper(), help=summary)
    parser.add_argument("--json", metavar="FILE", type=Path, help="write the result, also when requests fail")


def main(args: argparse.Namespace) -> int:
    from tokendyno.jobs.bench.one_load import BenchServer, send
    from tokendyno.jobs.bench.result import describe, result_of

    workload, progress = _workload(args), ConsoleProgress()
    # Its value is not shown: people pass the key itself by mistake.
    if args.api_key_env and not os.environ.get(args.api_key_env):
        raise InputError("--api-key-env must name an environment variable that is set")
    if args.warm_up < 0:
        raise InputError("--warm-up cannot be negative")
    if args.price_per_hour is not None and not 0 < args.price_per_hour < math.inf:
        raise InputError("--price-per-hour must be above 0")
    if args.json and args.json.is_dir():
        raise InputError(f"--json must name a file, and {args.json} is a folder")
    server = BenchServer(args.url, args.model, args.tokenizer, args.engine, args.api_key_env, *_gateway(args))
    server = server._replace(price_per_hour=args.price_per_hour)
    with _interruption() as interrupted:
        record = send(server, workload, args.warm_up, progress, interrupted.is_set)
        result = result_of(record)
    progress.clear()
    try:
        if args.json:
            write_model(args.json, result)
    finally:  # a full disk does not lose the figures
        print(printable(describe(result, record)))
    if interrupted.is_set():
        raise KeyboardInterrupt
    return Exit.RED if result.any_failed else Exit.FINE


def _gateway(args: argparse.Namespace) -> tuple[dict[str, str], str | None]:
    """The headers and the route. No complaint quotes them, since they may hold a key."""
    headers = {}
    for text in args.header:
        pair = re.fullmatch(r"([^:=]+)[:=](.*)", text, re.DOTALL)
        if not pair or pair[1].strip() in headers:
            raise InputError("write each --header once, like 'X-Tenant: blue'")
        headers[pair[1].strip()] = pair[2].strip()
    try:
        return checked_headers(headers), args.route and checked_route(args.route)
    except ValueError as error:
        raise InputError(str(error)) from None


def _workload(args: argparse.Namespace) -> Workload:
    def given(keys: Any) -> dict[str, Any]:
        return {key: value for key in keys if (value := getattr(args, key)) is not None}

    fields = given([*_PLAIN_KEYS, "api"])
    fields |= {group: nested for group, keys in _NESTED_KEYS.items() if (nested := given(keys))}
    for key in ("input_tokens", "output_tokens"):
        low, dash, high = fields.get(key, "").partition("-")
        if low and dash:
            fields[key] = {"min": low, "max": high}
    for key in ("concurrency", "rate"):
        if fields.get(key, "").strip().lower() == AUTO:
            fields.setdefault("sweep", {})[key] = fields.pop(key).strip().lower()
        elif "," in fields.get(key, ""):
            fields.setdefault("sweep", {})[key] = fields.pop(key).split(",")
    try:
        if args.sampling:
            fields["sampling"] = [json.loads(text) for text in args.sampling]
        return Workload.model_validate(fields, extra="forbid", context=TYPED)
    except ValidationError as error:
        raise InputError(_explain(error), "see `tokendyno bench --help`") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"--sampling is not JSON: {error}") from error


def _explain(error: ValidationError) -> str:
    # A length may be a number or a range, and only the complaint about what was meant helps.
    problem = next((one for one in error.errors() if not isinstance(one["input"], dict)), error.errors()[-1])
    keys = list(problem["loc"])
    keys = keys[1:] if keys[:1] == ["sweep"] and keys[1:2] != ["up_to"] else keys
    message = problem["msg"].removeprefix("Value error, ")
    for key in _PLAIN_KEYS:
        message = message.replace(f"`{key}`", _option(key))
    message = re.sub(r"`(goodput)\.(\w+)`", lambda named: _option(*named.groups()), message)
    message = message.replace("`api`", "--api").replace("`up_to`", "--sweep-up-to")
    if not keys:
        return message
    field = f" `{keys[-1]}`" if keys[0] == "sampling" and isinstance(keys[-1], str) and keys[1:] else ""
    return f"{_option(*keys[: 2 if keys[0] in _NESTED_KEYS else 1])}{field}: {message}"


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """The first signal ends the load in good order, so that its result is written. A second one is obeyed."""
    interrupted = threading.Event()

    def note(_number: int, _frame: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    with interruptible(note):
        yield interrupted
