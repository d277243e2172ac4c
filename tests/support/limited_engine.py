"""The scripted server with a capacity that is known, and a `/metrics` page. It is not an engine."""

import asyncio
import time
from collections import Counter
from copy import copy

import scripted_engine
from scripted_engine import reply

PAGE = """\
# TYPE toy:running gauge
toy:running {running}
# TYPE toy:retries_total counter
toy:retries_total{{cause="cache"}} {retries}
toy:retries_total{{cause="other"}} {requests}
# TYPE toy:wait_seconds histogram
toy:wait_seconds_sum {waited_s}
toy:wait_seconds_count {requests}
# TYPE toy:unused_total counter
# TYPE toy:offset gauge
toy:offset -3
"""
counts = Counter()


def make_parser():
    parser = scripted_engine.make_parser()
    add = parser.add_argument
    add("--slots", type=int, default=1 << 20, help="further requests wait for one")
    add("--itl-ms-each", type=float, default=0, help="what each open request adds to the time of a token")
    add("--most-open", type=int, default=1 << 20, help="further requests are turned away")
    add("--status", type=int, default=503, help="with which they are")
    add("--retries", type=int, default=0, help="to count on the page for each request")
    return parser


async def generate(options, writer, body, number):
    if counts["running"] >= options.most_open:
        return await reply(writer, options.status, {"error": {"message": "scripted overload"}})
    came = time.monotonic()
    counts["running"] += 1
    try:
        async with slots:
            counts.update(requests=1, retries=options.retries, waited_s=time.monotonic() - came + 0.25)
            own = copy(options)
            own.itl_ms += options.itl_ms_each * min(counts["running"], options.slots)
            return await scripted_engine.generate(own, writer, body, number)
    finally:
        counts["running"] -= 1


if __name__ == "__main__":
    options = make_parser().parse_args()
    slots = asyncio.Semaphore(options.slots)
    scripted_engine.main(options, generate, lambda: PAGE.format_map(counts))
