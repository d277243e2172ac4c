"""How near the search for capacity comes, and in how many loads.

python -m benchmarks.capacity           scripted servers whose capacity is known
python -m benchmarks.capacity --real    one `ab` of four settings on llama.cpp
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import targets
from tests.support import real
from tests.support.ports import free_port
from tests.support.project import Project, wait_for
from tokendyno.common import web

CAPACITIES = (3, 10, 30, 100, 300, 1000, 3000)


def servers():
    """Each with its name, capacity, options and the search's options. A request has two tokens."""
    for streams in CAPACITIES:
        seconds = 1 if streams < 1000 else 3  # so that one core can keep the server's own times
        ms = 1000 * seconds
        # Every request that waits is late, and 1 in 100 may be.
        limit = ["--concurrency=auto", f"--goodput-ttft-ms={0.7 * ms}", "--goodput-share=0.99"]
        yield "slots", streams, [f"--itl-ms={ms}", f"--slots={streams}"], limit
        slope = [f"--itl-ms={ms / 4}", f"--itl-ms-each={0.75 * ms / (streams + 0.5)}"]
        yield "slower with each", streams, slope, ["--concurrency=auto", f"--goodput-tpot-ms={ms}"]
    for rate in (10, 100, 1000):
        limit = ["--rate=auto", "--arrivals=constant", "--goodput-ttft-ms=2000"]
        yield "requests/s", rate, ["--itl-ms=260", f"--slots={round(0.3 * rate)}"], limit


def search(options, limit, folder):
    port, result = free_port(), folder / "result.json"
    command = [sys.executable, real.ROOT / "tests/support/limited_engine.py", f"--port={port}", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            wait_for(lambda: web.get(f"{url}/health", {}))
            bench = ["bench", f"--url={url}", "--model=m", f"--tokenizer={real.MODEL}", f"--json={result}"]
            lengths = ["--input-tokens=8", "--output-tokens=2"]
            subprocess.run([sys.executable, "-m", "tokendyno", *bench, *lengths, *limit], capture_output=True)
        finally:
            server.kill()
    return json.loads(result.read_text())


def on_scripted_servers(folder):
    errors, loads = [], []
    print(f"{'server':<18}{'capacity':>9}{'found':>8}{'loads':>7}{'seconds':>9}  findings")
    for name, capacity, options, limit in servers():
        began = time.monotonic()
        result = search(options, limit, folder)
        found, findings = result["highest_good_load"] or 0, [one["kind"] for one in result["findings"]]
        errors.append(abs(found / capacity - 1))
        loads.append(len(result["steps"]))
        row = f"{name:<18}{capacity:>9}{found:>8g}{loads[-1]:>7}{time.monotonic() - began:>9.0f}"
        print(f"{row}  {', '.join(findings)}", flush=True)
    return [targets.at_most("worst error", max(errors), 0.1), targets.at_most("most loads", max(loads), 12)]


def on_llamacpp(folder):
    project = Project(folder / "project", None, None)
    project.defaults = {}
    target = {
        "engine": "llamacpp",
        "command": [str(real.llamacpp_bin() / "llama-server")],
        "model": str(real.gguf_model()),
        "tokenizer": real.MODEL,
        "args": "--parallel 1",
        "hardware": "cpu",
        "workloads": ["capacity"],
    }
    load = {"input_tokens": 8, "output_tokens": 32, "sweep": {"concurrency": "auto"}}
    load["goodput"] = {"ttft_ms": 600, "tpot_ms": 100}
    hardware = {"cpu": {"accelerator": "cpu", "price_per_hour": 0.1}}
    project.write({"smol": target}, {"capacity": load}, hardware=hardware)
    variants = ["--args=--parallel 2", "--args=--parallel 4", "--args=--parallel 8"]
    began = time.monotonic()
    print(project.tokendyno("ab", *variants, "--json", "ab.json"), f"{time.monotonic() - began:.0f} s")
    ranking = json.loads((project.folder / "ab.json").read_text())
    return [(f"one setting carries most: {ranking['best']}", bool(ranking["best"]))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--real", action="store_true")
    measure = on_llamacpp if parser.parse_args().real else on_scripted_servers
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(targets.report(measure(Path(scratch))))
