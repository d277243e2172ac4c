"""Shows that `tokendyno explain` reads a log of any size in bounded memory and linear time.

    python benchmarks/large_log.py [--megabytes 2048]

Each log is written to a temporary folder at an eighth of the size and at the full size. Its last line is
the root cause, so nothing can be skipped. Times are CPU seconds of the command, start-up taken out, and
are set against a Python loop that only iterates over the same file's lines.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MIB = 1 << 20
CAUSE = "RuntimeError: CUDA error: an illegal memory access was encountered\n"
PREFIX = "(APIServer pid=7) INFO 12-25 04:10:52 [loggers.py:335]"
SHAPES = {
    "serving": (
        'INFO:     127.0.0.1:{n} - "POST /v1/completions HTTP/1.1" 200 OK\n' * 8
        + f"{PREFIX} Avg prompt throughput: {{n}}.5 tokens/s, Avg generation throughput: 19.3 tokens/s\n"
    ),
    "coloured": "\x1b[2m2026-01-01T00:00:00.{n}Z\x1b[0m \x1b[32m INFO\x1b[0m generate_stream{{"
    '\x1b[3mqueue_time\x1b[0m\x1b[2m=\x1b[0m"{n}.0µs"}}: text_generation_router::server: Success\n',
    "warnings": "WARNING 12-25 04:10:52 [scheduler.py:1141] Sequence group {n} is preempted by SWAP mode\n",
    "deaths": "ERROR 12-25 04:10:52 [async_llm.py:416] EngineDeadError: request {n} failed, see above\n",
    "one line": "token{n} ",
}
ONLY_READ = "import sys\nfor _ in open(sys.argv[1], errors='replace'): pass"


def write_log(path: Path, shape: str, megabytes: float) -> None:
    block = "".join(shape.format(n=number) for number in range(2000)).encode()
    with path.open("wb") as file:
        for _ in range(int(megabytes * MIB / len(block))):
            file.write(block)
        file.write(CAUSE.encode())


def cost(*argv: object) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    child = subprocess.Popen([sys.executable, *map(str, argv)], stdout=subprocess.DEVNULL)
    usage = os.wait4(child.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def explain(log: Path, shape: str, megabytes: float) -> tuple[float, float]:
    write_log(log, shape, megabytes)
    result = log.with_suffix(".json")
    seconds, memory = cost("-m", "tokendyno", "explain", log, "--json", result)
    assert json.loads(result.read_text())["crash"]["kind"] == "illegal_memory_access"
    result.unlink()
    return seconds, memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=2048)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    args = parser.parse_args()
    print("log       seconds    MB/s  peak MB  time x8  memory x8  against reading")
    held = True
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "engine.log"
        for name in args.shape or SHAPES:
            sizes = (0, args.megabytes / 8, args.megabytes)
            (start, _), (small, small_memory), (full, memory) = (explain(log, SHAPES[name], n) for n in sizes)
            seconds, growth = full - start, (full - start) / (small - start)
            # Plain reading would hold the one endless line in memory.
            reading = "-" if name == "one line" else f"{seconds / cost('-c', ONLY_READ, log)[0]:.1f}x"
            print(
                f"{name:<9} {seconds:7.1f} {args.megabytes / seconds:7.0f} {memory:8.0f} {growth:7.1f}x"
                f" {memory / small_memory:9.2f}x {reading:>16}",
                flush=True,
            )
            held &= growth < 12 and memory < 1.2 * small_memory
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
