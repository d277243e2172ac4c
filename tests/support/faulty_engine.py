"""A scripted server whose answers depend on the prompt, with the faults that broken engines have.

It is not an engine. Its "model" copies what followed the last two words before, or else hashes the prompt.
"""

import asyncio
import json
import os
import random
import signal
import sys
import time
import zlib
from argparse import Namespace
from string import ascii_lowercase

import scripted_engine as base

WORDS = [
    f" {first}{last}"
    for first in ("ba", "ko", "mi", "su", "te", "wa")
    for last in ("ler", "pin", "dom", "ra", "sit")
]
QUESTION_TOKENS, WARM_UP_TOKENS = 4, 8  # by which it knows those requests
FAULT = "RuntimeError: CUDA error: an illegal memory access was encountered"


def make_parser():
    parser = base.make_parser()
    parser.set_defaults(ttft_ms=5, itl_ms=2)
    add = parser.add_argument
    add("--logprobs", action="store_true", help="give them when asked")
    add("--text", choices=["right", "bangs", "letters", "loop", "sampled", "flat"], default="right")
    add("--no-copying", action="store_true")
    add("--weights", default="", help="other weights give other answers")
    add("--rounding", type=float, default=0, help="moves log-probabilities this far, and flips near ties")
    add("--wrong-above", type=int, help="write letters while more streams than this are open")
    add("--stays-wrong", action="store_true", help="and ever after")
    add("--wrong-beyond", type=int, help="write letters after prompts of more words than this")
    add("--wrong-about", help="write letters after prompts with this word")
    add("--wrong-in-chat", action="store_true", help="write letters on that route alone")
    add("--opening", type=int, default=0, help="begin every answer with this many line breaks")
    add("--questions-break", choices=["always", "in-company"], help="answer 500 to the fixed questions")
    add("--empty-share", type=float, default=0)
    add("--stop-after", type=int, help="tokens")
    add("--cut-prompts", type=int, help="to this many words")
    add("--cached-share", type=float, default=0)
    add("--usage", choices=["true", "summed", "triple", "huge", "fifth", "asked"], default="true")
    add("--ignore-limit", action="store_true")
    add("--hold", type=int, default=1, help="release this many events at a time")
    add("--speculate", type=int, default=1, help="after the first token, make this many a step")
    add("--completions-status", type=int)
    add("--fail-first", type=int, default=0, help="answer 500 to this many requests of the warm-up")
    add("--line-at", type=int, help="log --crash-line at this request, and go on")
    add("--line-when-idle", type=float, help="log it this many seconds after the last request")
    add("--line-at-stop", action="store_true", help="log it on SIGTERM")
    add("--die-on", help="a word in the prompt")
    add("--die-above", type=int, help="with more streams open than this")
    add("--die-on-field", help="of a request, while another stream is open")
    add("--die-on-logprobs", action="store_true")
    add("--echo", help="log this as an answer")
    add("--flood-mb", type=int, default=0, help="log this much at the second request")
    add("--slow-every", type=int, help="delay every Nth first token by a second")
    return parser


class State:
    streams = failed = 0
    ruined = False
    idle_timer = None


def next_token(options, words, position):
    """The token, its log-probability, and the runner-up."""
    long = options.wrong_beyond and len(words) - position > options.wrong_beyond
    crowded = options.wrong_above and State.streams > options.wrong_above
    State.ruined |= bool(crowded and options.stays_wrong)
    if options.text == "letters" or long or crowded or State.ruined or options.wrong_about in words:
        return " " + "".join(random.choices(ascii_lowercase, k=3)), -3.5, " zz"
    if options.text in ("bangs", "loop"):
        return "!" if options.text == "bangs" else WORDS[position % 3], -0.01, " zz"
    if options.text in ("sampled", "flat"):
        return random.choice(WORDS), -1.0 if options.text == "sampled" else -9.0, " zz"
    earlier = [at for at in range(len(words) - 2) if words[at : at + 2] == words[-2:]]
    if earlier and not options.no_copying and earlier[-1] + 2 < len(words) - position:
        return f" {words[earlier[-1] + 2]}", -0.05, " zz"
    draw = random.Random(zlib.crc32(" ".join([options.weights, *words]).encode()))
    best, second = draw.sample(WORDS, 2)
    if draw.random() < 0.05:  # a near tie
        return (second, -0.8, best) if options.rounding else (best, -0.8, second)
    return best, -0.3 - options.rounding, None


def event_of(options, body, step, finish):
    token, logprob, runner_up = step
    choice = {"delta": {"content": token}} if "messages" in body else {"text": token}
    if options.logprobs and body.get("logprobs"):
        likeliest = {token: logprob, runner_up or " zz": logprob - (0.02 if runner_up else 5)}
        choice["logprobs"] = {"tokens": [token], "token_logprobs": [logprob], "top_logprobs": [likeliest]}
    return {"choices": [{"index": 0, **choice, "finish_reason": finish}]}


def die(options):
    if os.environ.get("CUDA_ENABLE_COREDUMP_ON_EXCEPTION"):  # in the words that vLLM's blog quotes
        print(
            "[01:02:03.4] coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_ILLEGAL_ADDRESS (14)"
        )
        print("[01:02:03.6] coredump:   #0\t0x7f00\t_Z9my_kernelPi")
    print(options.crash_line, flush=True)
    os._exit(1)


def log_faults(options, words, number):
    if options.echo:
        print(f"INFO Generated response cmpl-{number}: output: {options.echo!r}", flush=True)
    if number == 2:
        for _ in range(options.flood_mb * 1024):
            print("INFO " + "step " * 203)
    if number == options.line_at:
        print(options.crash_line, flush=True)
    crashes = options.crash_after is not None and number > options.crash_after
    if crashes or options.die_on in words or State.streams >= (options.die_above or float("inf")):
        die(options)
    if options.line_when_idle:
        if State.idle_timer:
            State.idle_timer.cancel()
        later = asyncio.get_running_loop().call_later
        State.idle_timer = later(options.line_when_idle, lambda: print(options.crash_line, flush=True))


async def stream(options, writer, body, words, number):
    """Returns how many tokens it made."""
    asked = body["max_tokens"]
    count = 5 * asked if options.ignore_limit else min(asked, options.stop_after or asked)
    if (number * 0.618) % 1 < options.empty_share:
        base.send(writer, {"choices": [{"index": 0, "text": "", "finish_reason": "stop"}]})
        return 0
    slow = options.slow_every and number % options.slow_every == 0
    await asyncio.sleep(options.ttft_ms / 1e3 + bool(slow))
    held = []
    for position in range(count):
        if position and (position - 1) % options.speculate == 0:
            await asyncio.sleep(options.itl_ms / 1e3)
        step, last = next_token(options, words, position), position == count - 1
        if position < options.opening:
            step = "\n", -0.001, " zz"
        words = [*words, step[0].strip()]
        held.append(event_of(options, body, step, ("length" if count == asked else "stop") if last else None))
        if last or len(held) == options.hold:
            writer.write(b"".join(map(framed, held)))
            held.clear()
    return count


def framed(event):
    data = b"data: %s\n\n" % json.dumps(event).encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


async def generate(options, writer, body, number):
    words = (body["messages"][-1]["content"] if "messages" in body else body["prompt"]).split()
    log_faults(options, words, number)
    if options.die_on_field in body and State.streams:
        die(options)
    if options.die_on_logprobs and body.get("logprobs"):
        print("AssertionError: return_log_probs not implemented for speculative decoding", flush=True)
        os._exit(1)
    if options.completions_status and "prompt" in body:
        return await base.reply(writer, options.completions_status, {"error": "scripted"})
    if body["max_tokens"] == WARM_UP_TOKENS and State.failed < options.fail_first:
        State.failed += 1
        return await base.reply(writer, 500, {"error": "not yet compiled"})
    in_company = options.questions_break == "in-company" and State.streams
    if body["max_tokens"] == QUESTION_TOKENS and (in_company or options.questions_break == "always"):
        return await base.reply(writer, 500, {"error": "nan in log-probabilities"})
    if options.wrong_in_chat and "messages" in body:
        options = Namespace(**vars(options) | {"text": "letters"})
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    State.streams += 1
    try:
        made = await stream(options, writer, body, words, number)
    finally:
        State.streams -= 1
    told = {
        "true": made,
        "summed": made * (made + 1) // 2,
        "triple": 3 * made,
        "huge": 2 * 10**9,
        "fifth": made // 5,
        "asked": body["max_tokens"],
    }
    usage = {
        "prompt_tokens": len(words[: options.cut_prompts]),
        "completion_tokens": told[options.usage],
        "prompt_tokens_details": {"cached_tokens": int(options.cached_share * len(words))},
    }
    base.send(writer, {"choices": [], "usage": usage})
    base.send(writer, b"[DONE]")
    writer.write(b"0\r\n\r\n")
    return await writer.drain()


def last_words(*_):
    print(FAULT, flush=True)
    time.sleep(0.1)
    sys.exit(0)


if __name__ == "__main__":
    chosen = make_parser().parse_args()
    if chosen.line_at_stop:
        signal.signal(signal.SIGTERM, last_words)
    base.main(chosen, generate)
