"""What sampling costs. Needs `cc` and two idle cores. From the repository's root:

    python -m benchmarks.sampler

The load is that of load.py, with and without the sampler in turn. The sampler shares the client's one core,
and watches as much as a large server shows: vLLM's metrics page, 8 processes of 200 threads, and 8 GPUs
(through nvidia-ml-py, over the tests' stand-in library). Exits 1 if a target is missed.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from benchmarks.load import (
    BUSY,
    CLIENT_CORE,
    MODEL,
    SERVER_CORE,
    TOKENS,
    TTFT_MS,
    metronome,
    on_core,
    truth,
)
from benchmarks.targets import at_most, report
from tests.support import factories
from tests.support.nvml import StandInGpus
from tokendyno.analysis.diagnosis.findings.reading import client_limited
from tokendyno.analysis.metrics import load_values
from tokendyno.data.launch import Site
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.measure.load.send import run_workload
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.monitor.sampler import Sampler

PAGE = Path(__file__).parents[1] / "tests/captures/vllm-0.32.0-metrics.txt"
WATCHED = """
import http.server, os, sys, threading, time
os.nice(19)  # it shares the timing server's core, and must not delay it
root = os.getpid()
for _ in range(3):
    os.fork()
for _ in range(199):
    threading.Thread(target=time.sleep, args=(1e6,)).start()
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + open(sys.argv[1], "rb").read())
if os.getpid() == root:
    server = http.server.HTTPServer(("127.0.0.1", 0), Page)
    print(server.server_port, flush=True)
    server.serve_forever()
"""
COLUMNS = ("TTFT error, ms", "TPOT error, %", "Short of ideal, %", "`client_limited`")


@contextmanager
def watched():
    command = [sys.executable, "-c", WATCHED, PAGE]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, process_group=0, preexec_fn=on_core(SERVER_CORE)
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}", process.pid
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def one_load(url, tokenizer):
    site = Site(port=0, container=False, model="metronome", hub_cache="")
    dialect = ENGINES["openai"].dialects(factories.target(url=url), site, "completions")[0]
    shape = {
        "prompts": BUSY.requests,
        "concurrency": BUSY.streams,
        "input_tokens": TOKENS,
        "output_tokens": TOKENS,
    }
    truth(url)
    [load] = run_workload(url, dialect, factories.workload(**shape), tokenizer)
    real, values = truth(url), load_values(load)
    assert load.ok.all()
    ideal = BUSY.streams * TOKENS / ((TTFT_MS + (TOKENS - 1) * BUSY.itl_ms) / 1e3)
    return (
        values["ttft_ms.mean"] - real["mean_ttft_ms"],
        100 * (values["tpot_ms.mean"] / real["mean_itl_ms"] - 1),
        100 * (1 - values["output_tokens_per_s"] / ideal),
        bool(client_limited(factories.record(loads=(load,)))),
    )


def sampled_load(url, tokenizer, sampler):
    """The load's figures, the seconds that the sampler added, and the share of a core that it used."""
    others = set(psutil.Process().children())
    began = time.monotonic()
    with sampler:
        sampler.begin()  # at once; a run's warm-up comes first, and hides the rest of the child's start
        [child] = set(psutil.Process().children()) - others
        cpu_s, load_began = sum(child.cpu_times()[:2]), time.monotonic()
        figures = one_load(url, tokenizer)
        load_s, cpu_s = time.monotonic() - load_began, sum(child.cpu_times()[:2]) - cpu_s
        evidence = sampler.end()
    assert evidence.counters
    assert evidence.server
    assert evidence.usage
    assert len({sample.device for sample in evidence.devices}) == 8
    return figures, time.monotonic() - began - load_s, cpu_s / load_s


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    tokenizer = open_tokenizer(MODEL)
    plain, sampled = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as patch,
        metronome() as url,
        watched() as (page_url, pid),
    ):
        StandInGpus(Path(folder), 8).load(patch)
        # Compiled once, as in an installation, whatever this shell says.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("PYTHONPYCACHEPREFIX", folder)
        subprocess.run([sys.executable, "-c", "import tokendyno.measure.monitor.sampler_child"], check=True)
        os.sched_setaffinity(0, {CLIENT_CORE})
        for _ in range(runs):
            time.sleep(0.4)  # as the sampler's start does, so that both loads begin after a pause
            plain.append(one_load(url, tokenizer))
            sampler = Sampler(page_url, "vllm", "nvidia", ACCELERATORS["nvidia"].detect(), pid)
            sampled.append(sampled_load(url, tokenizer, sampler))
    figures, added_s, cores = zip(*sampled, strict=True)
    print(f"| | {' | '.join(COLUMNS)} |\n{'|---' * 5}|")
    for name, some in (("without", plain), ("with sampling", figures)):
        *spans, limited = zip(*some, strict=True)
        ttft, tpot, short = map(statistics.median, spans)
        cells = (f"{statistics.median(one):.2f} ({min(one):.2f} to {max(one):.2f})" for one in spans)
        print(f"| {name} | {' | '.join(cells)} | {sum(limited)} of {runs} |")
    print(f"The sampler used {statistics.median(cores):.1%} of a core.")
    targets = [
        ("TPOT error, %", abs(tpot), 1),
        ("throughput short of ideal, %", short, 4),
        ("TTFT error added, ms", ttft - statistics.median(run[0] for run in plain), 1),
        ("seconds added to a start", statistics.median(added_s), 0.5),
    ]
    return report([at_most(*target) for target in targets])


if __name__ == "__main__":
    sys.exit(main())
