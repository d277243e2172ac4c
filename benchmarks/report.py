"""How the report's time and size grow, on made-up results: `python benchmarks/report.py`.

Every case has a record of 256 requests with 128 tokens each, and 150 samples of each gauge. One case in
twenty regressed and one in fifty crashed. Each night has all metrics and a new commit. A quarter of the
targets have a step in their history. The page is opened in the Chromium on PATH.
"""

import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from playwright.sync_api import sync_playwright

from tests.report import made_up
from tokendyno.data.verdicts import Outcome

CASES, NIGHTS = 300, 365
MOST_SECONDS, MOST_MB = 30, 10
MOST_SECONDS_TO_OPEN = 2
STORIES = (*made_up.STEPS, "shaky", *["steady"] * 12)


def prepare(folder: Path, cases: int, nights: int) -> None:
    results = []
    for number in range(cases):
        outcome = Outcome.CRASHED if number % 50 == 1 else Outcome.PASS if number % 20 else Outcome.REGRESSED
        case_id = f"{STORIES[number // 6 % len(STORIES)]}-{number // 6}/fp8/h100/workload-{number % 6}"
        results.append(made_up.result(folder, case_id, outcome, seed=number, requests=256, tokens=128))
    made_up.run(folder, results)
    made_up.write_history(folder / "history", results, nights)


def seconds_to_open(page: Path) -> tuple[float, float]:
    """Until the loaded page is painted, and then until a first case has its charts. Medians of five."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for _ in range(5):
            tab = browser.new_page()
            began = time.perf_counter()
            tab.goto(page.as_uri())
            tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            painted = time.perf_counter()
            tab.evaluate("document.querySelector('#trends a').click()")
            tab.wait_for_selector("[data-drawn]")
            times.append((painted - began, time.perf_counter() - painted))
            tab.close()
    opening, charts = map(statistics.median, zip(*times, strict=True))
    return opening, charts


def measure(cases: int, nights: int) -> tuple[float, float, float, float]:
    """Wall seconds, CPU seconds and megabytes of the whole command, and the seconds to open its page."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(folder, cases, nights)
        command = [sys.executable, "-m", "tokendyno", "report", ".", "--history=history", "--html=page.html"]
        began, cpu_before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr)
        wall, cpu = (
            time.perf_counter() - began,
            sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before,
        )
        size = (folder / "page.html").stat().st_size / 1e6
        history = sum(file.stat().st_size for file in (folder / "history").rglob("*.json")) / 1e6
        opening, charts = seconds_to_open(folder / "page.html")
    made = f"{cases:5} {nights:6} {wall:7.1f} {cpu:6.1f} {size:8.2f} {history:11.1f}"
    print(f"{made} {opening:8.2f} {charts:15.2f}", flush=True)
    return wall, cpu, size, opening


def main() -> int:
    print("cases nights  wall s  CPU s  page MB  history MB  opens s  first charts s")
    halves = {"cases": measure(CASES // 2, NIGHTS), "nights": measure(CASES, NIGHTS // 2)}
    wall, cpu, size, opening = measure(CASES, NIGHTS)
    for doubled, (_, half_cpu, half_size, _) in halves.items():
        print(
            f"twice the {doubled}: {cpu / half_cpu:.2f} times the CPU, {size / half_size:.2f} times the size"
        )
    linear = all(cpu < 2.4 * half[1] and size < 2 * half[2] for half in halves.values())
    met = linear and wall < MOST_SECONDS and size < MOST_MB and opening < MOST_SECONDS_TO_OPEN
    limits = f"made in under {MOST_SECONDS} s and {MOST_MB} MB, opens in under {MOST_SECONDS_TO_OPEN} s"
    print(f"{limits}, and linear: {'yes' if met else 'NO'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
