"""A scripted server that tells a picture's colour and shape from its pixels. It is not an engine."""

import asyncio
import base64
import io
import random
import zlib

import numpy as np
import scripted_engine
from PIL import Image
from scripted_engine import send

FAULTS = (
    "none",
    "thinks",
    "reads_only",
    "ignores",
    "nonsense",
    "bangs",
    "swaps_colours",
    "when_busy",
    "breaks",
)
COLOURS = {(255, 0, 0): "red", (0, 0, 255): "blue", (0, 128, 0): "green", (255, 255, 0): "yellow"}
SHAPES = {0.42: "circle", 0.37: "square", 0.24: "triangle", 0.21: "star"}  # by the share that they cover
state = {"open": 0}


def about(url, question, fault):
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    centre = tuple(pixels[len(pixels) // 2, pixels.shape[1] // 2].tolist())
    colour = COLOURS.get(centre[::-1] if fault == "swaps_colours" else centre, "cyan")
    covered = (pixels == centre).all(axis=2).sum() / min(pixels.shape[:2]) ** 2
    seen = colour if "color" in question else SHAPES[min(SHAPES, key=lambda share: abs(share - covered))]
    return {
        "thinks": [colour, *["hmm"] * 40, seen],
        "reads_only": [f"page{zlib.crc32(bytes(centre))}"],
        "ignores": ["red"],
        "nonsense": [f"zq{random.randrange(10**6)}"],
        "bangs": ["!" * random.randint(1, 99)],
        "when_busy": ["white" if state["open"] > 1 else seen],
    }.get(fault, [seen])


async def generate(options, writer, body, number):
    content = body.get("messages", [{}])[0].get("content")
    if not isinstance(content, list):
        return await scripted_engine.generate(options, writer, body, number)
    question, url = content[0]["text"], content[-1]["image_url"]["url"]
    print(
        "picture",
        zlib.crc32(url.encode()),
        len(content) - 1,
        "of the load" * ("jpeg" in url[:20]),
        flush=True,
    )
    if options.fault == "breaks" and "png" in url[:20]:
        return await scripted_engine.reply(writer, 500, {"error": "cannot decode it"})
    state["open"] += 1
    await asyncio.sleep(0.05)
    words = (about(url, question, options.fault) if "png" in url[:20] else list("abcdefgh"))[
        : body["max_tokens"]
    ]
    state["open"] -= 1
    writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
    for word in words:
        send(writer, {"choices": [{"delta": {"content": f" {word}"}}]})
        await asyncio.sleep(0.001)
    ending = "length" if len(words) == body["max_tokens"] else "stop"
    usage = {"prompt_tokens": len(question.split()) + 300, "completion_tokens": len(words)}
    send(writer, {"choices": [{"delta": {}, "finish_reason": ending}], "usage": usage})
    writer.write(b"0\r\n\r\n")
    return await writer.drain()


if __name__ == "__main__":
    parser = scripted_engine.make_parser()
    parser.add_argument("--fault", choices=FAULTS, default="none")
    parser.set_defaults(ttft_ms=2, itl_ms=1)
    scripted_engine.main(parser.parse_args(), generate)
