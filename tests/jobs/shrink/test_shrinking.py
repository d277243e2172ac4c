"""`tokendyno shrink` from a red run to its files, on scripted servers."""

import json
import zipfile

import pytest

from tests.support import stressed
from tests.support.nvml import StandInGpus

pytestmark = pytest.mark.slow
PRIVATE = "Zanzibar quokka marzipan obsidian"


@pytest.fixture
def project(dyno_project, tmp_path):
    dyno_project.env["TOKENDYNO_CACHE"] = str(tmp_path / "cache")
    return dyno_project


def red(project, *options, workload, **keys):
    target = project.faulty(*options, **{"answers": False, "workloads": ["load"]} | keys)
    project.write({"t": target}, {"load": workload | {"stability": True}})
    return project.tokendyno("run", expect=1)


def shrunk(project, *options, expect=0):
    output = project.tokendyno("shrink", "results", "--json=small.json", *options, expect=expect)
    return json.loads((project.folder / "small.json").read_text()), output


def private_replay(project, count, odd):
    """The line of each key of `odd` has those fields too."""
    lines = (
        {"prompt": f"{PRIVATE} {number} " * 9, "max_tokens": 6, "user": "quokka"} | odd.get(number, {})
        for number in range(count)
    )
    (project.folder / "perf_tests/own.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return {"replay": "own.jsonl", "concurrency": 16}


def shared_text(project):
    project.tokendyno("bundle", "results")
    with zipfile.ZipFile(project.folder / "bundle.zip") as bundle:
        assert "shrunk/report.md" in bundle.namelist()
        packed = [bundle.read(name) for name in bundle.namelist()]
    return b"".join(
        [*packed, *(path.read_bytes() for path in project.folder.glob("results/shrunk/*/*"))]
    ).decode()


def test_a_burst_that_needs_300_streams_is_said_to_need_about_300(project):
    burst = {"prompts": 1024, "input_tokens": 16, "output_tokens": 4}
    output = red(project, "--die-above=299", "--ttft-ms=700", workload=burst)
    assert "tokendyno shrink results --case t/cpu/load" in output
    small, output = shrunk(project)
    assert 300 <= small["requests"] <= 330, output
    assert f"about {small['requests']} of" in output
    assert small["streams"] >= 300


def test_a_crash_among_10_000_private_lines_gives_a_case_with_none_of_their_text(project):
    workload = private_replay(project, 10_000, {9_000: {"stop": ["quokka"], "seed": 5}})
    red(project, "--die-on-field=seed", "--ttft-ms=10", "--itl-ms=1", workload=workload, args=["--weights=x"])
    small, output = shrunk(project)
    assert (small["requests"], small["needs"].count("seed"), small["args"]) == (2, 1, []), output
    assert (small["private"], {"stop", "user"} & set(small["needs"])) == (False, set())
    assert not any(word in shared_text(project) + output for word in PRIVATE.split())
    command = project.faulty("--ttft-ms=100")["command"]
    assert stressed.script_on([*command, "--die-on-field=seed"], project.folder / small["script"])
    assert not stressed.script_on(command, project.folder / small["script"])

    as_a_test = {"replay": f"../{small['replay']}"}
    assert "illegal_memory_access" in red(project, "--die-on-field=seed", "--ttft-ms=100", workload=as_a_test)
    project.write({"t": project.faulty(workloads=["load"])}, {"load": as_a_test | {"stability": True}})
    project.tokendyno("run")


def test_text_that_the_fault_needs_is_said_to_be_private_and_kept_apart(project):
    quoting = f"--crash-line=CUDA error: an illegal memory access at {PRIVATE}"
    (project.folder / "flags").write_text(f"--die-on=41\n{quoting}\n")
    red(
        project,
        f"@{project.folder}/flags",
        workload=private_replay(project, 60, {41: {"prompt": f"{PRIVATE} 41"}}),
    )
    small, output = shrunk(project)
    assert (small["requests"], small["private"], "Do not share" in output) == (1, True, True), output
    assert PRIVATE in (project.folder / small["script"]).read_text()
    shared = "".join(path.read_text() for path in project.folder.glob("results/shrunk/*/*"))
    assert ("illegal_memory_access" in shared, "quokka" in shared) == (True, False)


def test_it_keeps_to_its_minutes_and_goes_on_where_it_was(project):
    red(project, "--die-above=20", "--ttft-ms=200", workload={"prompts": 64, "lengths": "8/2"})
    small, output = shrunk(project, "--max-minutes=0.001", expect=3)
    assert (small["outcome"], small["script"], project.starts) == ("out_of_budget", None, []), output
    while not small["requests"]:
        small, output = shrunk(project, "--max-minutes=0.1", expect=3)
    assert (small["outcome"], 21 <= small["requests"] <= 32) == ("out_of_budget", True), output
    assert (project.folder / small["replay"]).exists()
    before = small["starts"]
    small, output = shrunk(project)
    assert (small["requests"] <= 22, len(project.starts)) == (True, small["starts"] - before), output
    assert (shrunk(project)[0], project.starts) == (small, [])


def test_another_crash_is_not_taken_for_it(project):
    (project.folder / "flags").write_text("--die-above=3\n--ttft-ms=100\n")
    red(project, f"@{project.folder}/flags", workload={"prompts": 8, "lengths": "8/2"})
    (project.folder / "flags").write_text("--die-above=1\n--crash-line=CUDA out of memory\n")
    small, output = shrunk(project, expect=3)
    assert (small["outcome"], small["requests"], small["replay"]) == ("does_not_reproduce", 0, None)
    assert "another fault came instead: device_out_of_memory" in output


def test_an_engine_that_no_longer_starts_is_the_runners_fault(project):
    (project.folder / "flags").write_text("--die-above=1\n--ttft-ms=100\n")
    red(project, f"@{project.folder}/flags", workload={"prompts": 8, "lengths": "8/2"})
    (project.folder / "flags").write_text("--exit-at-startup\n")
    assert "see that the engine starts" in project.tokendyno("shrink", "results", expect=4)


def test_a_devices_fault_gets_a_core_dump(project, tmp_path):
    project.env = {"TOKENDYNO_CACHE": project.env["TOKENDYNO_CACHE"]} | StandInGpus(tmp_path, 1).env
    red(project, "--die-above=1", "--ttft-ms=100", workload={"prompts": 4, "lengths": "8/2"}, hardware="h100")
    small, output = shrunk(project)
    assert (small["requests"], small["kernel"]) == (2, "_Z9my_kernelPi"), output
    report = (project.folder / small["report"]).read_text()
    assert ("_Z9my_kernelPi" in report, "COREDUMP" in report) == (True, False)


def test_what_cannot_be_shrunk_is_refused_before_any_start(project):
    def refusal(*options):
        output = project.tokendyno("shrink", "results", *options, expect=2)
        assert not project.starts
        return output

    red(project, "--exit-at-startup", workload={"prompts": 4, "lengths": "8/2"})
    assert "broke before its load began" in refusal()
    assert "no fault has the words 'nothing'" in refusal("--fault=nothing")
    red(project, "--die-on=3", workload=private_replay(project, 5, {}))
    private_replay(project, 5, {0: {"prompt": "Another"}})
    assert "own.jsonl has changed since that run" in refusal()
    project.write({"t": project.scripted()})
    project.tokendyno("run")
    assert "its outcome is no_baseline" in refusal()
