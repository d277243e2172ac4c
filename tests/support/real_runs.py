"""The loads that real engines are tested under, and what every such run must show."""

import time

import psutil

from tests.support.project import wait_for

CHAT = {"prompts": 8, "input_tokens": 16, "output_tokens": 16, "concurrency": 4}
BURST = {"prompts": 1024, "input_tokens": 8, "output_tokens": 4, "stability": True}
WORKLOADS = {"chat": CHAT, "burst": BURST}


def assert_measured(project, target):
    chat, burst = project.cases[f"{target}/chat"], project.cases[f"{target}/burst"]
    assert (chat["outcome"], burst["outcome"]) == ("no_baseline", "pass")
    assert all(chat["metrics"][name] > 0 for name in ("output_tokens_per_s", "ttft_ms.p50", "tpot_ms.p50"))
    assert burst["samples"][0]["completed"] == 1024
    assert chat["samples"][0]["start"] == burst["samples"][0]["start"]
    assert not {"prompt_length_mismatch", "short_outputs"} & {one["kind"] for one in chat["findings"]}
    return chat["provenance"]


def signal_under_load(project, harness, process_name, finished_workload, send):
    """Waits for the burst that follows a workload. Returns the engine's processes."""

    def loaded():
        assert harness.poll() is None, harness.stdout.read()
        done = any(project.folder.glob(f"results/starts/*/{finished_workload}.json"))
        return done and len(psutil.Process(harness.pid).net_connections()) > 1000

    wait_for(loaded, seconds=800)
    time.sleep(3)
    engine = psutil.Process(harness.pid).children(recursive=True)
    send(next(process for process in engine if process_name in process.name()))
    return engine
