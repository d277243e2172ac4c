"""The guides' commands run, and print what the guides show.

The starter's `smol` would take a quarter of an hour, so a scripted server has its name and its flag here.
"""

import io
import os
import re
import shlex
import shutil
import subprocess

import psutil
import pytest
import yaml

from tests.support import real, stressed
from tests.support.github_fixtures import git
from tests.support.ports import free_port
from tests.support.project import QUICK, wait_for

__all__ = ["git"]
pytestmark = pytest.mark.slow
GUIDES = real.ROOT / "docs/guides"
FLAG = "--continuous-batching"


def blocks(guide, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (GUIDES / f"{guide}.md").read_text())


def commands_of(guide):
    return re.findall(r"(?m)^\$ tokendyno (.*)$", "".join(blocks(guide, "console")))


def run_guide(project, guide, *replacements):
    """Gives all that its commands printed."""
    commands = commands_of(guide)
    assert commands
    for old, new in replacements:
        commands = [command.replace(old, new) for command in commands]
    return "".join(project.tokendyno(*shlex.split(command)) for command in commands)


def write_smol(project, *args, **sections):
    target = project.scripted(workloads="tiny-chat", metrics="ttft_ms.p50", max_rounds=1, side_by_side=False)
    server = shlex.join(word for word in target["command"] if "port" not in word or "support" in word)
    script = project.folder / "smol.sh"
    script.write_text(f'[ "$2" = {FLAG} ] && ms=40 || ms=400\nexec {server} --port=$1 --ttft-ms=$ms')
    target |= {"command": ["sh", str(script), "{port}"], "args": list(args)}
    project.write({"smol": target}, {"tiny-chat": {"prompts": 4, "lengths": "8/4"}}, **sections)


def test_every_guide_has_a_test():
    assert {f"test_{path.stem.replace('-', '_')}" for path in GUIDES.glob("*.md")} <= globals().keys()


def test_try_a_flag(dyno_project):
    write_smol(dyno_project, FLAG)
    assert re.search(r"WINNER  smol/cpu/tiny-chat\n  best +current", run_guide(dyno_project, "try-a-flag"))


def test_read_a_red_night(dyno_project):
    write_smol(dyno_project, FLAG)
    dyno_project.tokendyno("run", "--accept")
    write_smol(dyno_project)
    dyno_project.tokendyno("run", expect=1)
    output = run_guide(dyno_project, "read-a-red-night")
    shown = "".join(blocks("read-a-red-night", "console")).splitlines()
    same = [
        line for line in shown if line.startswith(("REGRESSED", "  differs", "  repro", "  next", "wrote"))
    ]
    assert [line for line in same if line not in output] == []
    (known,) = blocks("read-a-red-night", "yaml")
    write_smol(dyno_project, **yaml.safe_load(re.sub(r"until: \d{4}", "until: 2999", known)))
    assert "1 regressed (1 known)" in dyno_project.tokendyno("run")


def test_gate_a_pull_request(dyno_project, git):
    output = run_guide(dyno_project, "gate-a-pull-request")
    assert "wrote .github/workflows/pull-request.yml" in output
    workflow = (dyno_project.folder / ".github/workflows/pull-request.yml").read_text()
    assert all(name in workflow for name in ("'perf'", "name: performance", "TOKENDYNO_PULL_REQUEST_CASES"))
    (keys,) = blocks("gate-a-pull-request", "yaml")
    target = {"engine": "vllm", "model": "org/m", "hardware": "cpu", "workloads": "chat"}
    dyno_project.write({"own": target | yaml.safe_load(keys)}, {"chat": {"prompts": 4, "lengths": "8/4"}})
    git(dyno_project.folder, "init", "-q")
    for subject in ("The base", "The change"):
        git(dyno_project.folder, "commit", "-q", "--allow-empty", "-m", subject)
    plan = dyno_project.tokendyno("nightly", "plan", "--pull-request", "--case=*/chat")
    assert re.search(r"own/cpu: \w+ against \w+", plan)


@pytest.mark.real
def test_set_up_the_nightly(dyno_project):
    shutil.rmtree(dyno_project.folder / "perf_tests")
    dyno_project.tokendyno("init", "--workflows", "--hardware", "h100")
    (matrix,) = blocks("set-up-the-nightly", "yaml")
    (dyno_project.folder / "own.yaml").write_text(matrix)
    assert "llama-8b/h100/chat" in dyno_project.tokendyno("list", "--matrix=own.yaml")
    shutil.rmtree(dyno_project.folder / "perf_tests")
    dyno_project.tokendyno("init")
    dyno_project.env["TOKENDYNO_CACHE"] = str(dyno_project.folder / "cache")
    output = run_guide(dyno_project, "set-up-the-nightly")
    assert ("Ready" in output, "cost: expected" in output) == (True, True)


def test_test_a_running_server(dyno_project, scripted_command, tokenizer_path):
    port = str(free_port())
    address = ("127.0.0.1:8123", f"127.0.0.1:{port} --tokenizer {shlex.quote(str(tokenizer_path))}")
    with subprocess.Popen([word.replace("{port}", port) for word in scripted_command]) as server:
        try:
            wait_for(lambda: psutil.Process(server.pid).net_connections())
            output = run_guide(dyno_project, "test-a-running-server", address)
        finally:
            server.kill()
    assert ("concurrency 4: 16 completed, 0 failed" in output, " in, 256 out" in output) == (True, True)


@pytest.mark.real
def test_upgrade_an_engine(dyno_project, docker_client, llamacpp_image, gguf_model):
    """On real llama.cpp. The old image is the new one, made to work through a batch token by token."""
    ours = ("llamacpp-cpu:", "tokendyno-test-guide:")
    matrix = yaml.safe_load(blocks("upgrade-an-engine", "yaml")[0].replace(*ours))
    matrix["defaults"] = QUICK | {"metrics": "ttft_ms.p50", "max_rounds": 1, "args": ["--threads", "1"]}
    (dyno_project.folder / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))
    shutil.copy(gguf_model("Q8_0", layers=2), dyno_project.folder / "perf_tests/smollm2-q8_0.gguf")
    docker_client.images.get(llamacpp_image).tag(ours[1] + "b9222")
    slower = io.BytesIO(f"FROM {llamacpp_image}\nENV LLAMA_ARG_UBATCH=1".encode())
    docker_client.images.build(fileobj=slower, tag=ours[1] + "b5649", rm=True)
    output = run_guide(dyno_project, "upgrade-an-engine", ours)
    assert "IMPROVED  llama/cpu/chat" in output
    assert re.search(r"differs +build \S+b5649 \w+ -> \S+b9222", output)


@pytest.fixture
def with_llamacpp(dyno_project):
    dyno_project.env["PATH"] = f"{real.llamacpp_bin()}:{os.environ['PATH']}"
    return dyno_project


def test_find_the_capacity(dyno_project):
    """A scripted server has the slots here, and a request takes about a second."""
    matrix = yaml.safe_load(blocks("find-the-capacity", "yaml")[0])
    server = dyno_project.served_by("limited_engine", "--ttft-ms=20", "--itl-ms=30")
    matrix["targets"]["smol"] |= server | {"workloads": "capacity", "args": "--slots 1"}
    matrix["defaults"] = QUICK | {"tolerance": "30%", "max_rounds": 1}
    (dyno_project.folder / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))
    output = run_guide(dyno_project, "find-the-capacity", ("--parallel", "--slots"))
    assert re.search(r"WINNER  smol/cpu/capacity\n  best +--slots 8", output)
    assert "cost/1M tokens" in output


@pytest.mark.real
def test_hunt_a_crash(with_llamacpp):
    folder = with_llamacpp.folder / "perf_tests"
    (folder / "matrix.yaml").write_text(blocks("hunt-a-crash", "yaml")[0])
    for name in ("tiny.gguf", "tokenizer.json"):
        shutil.copy(stressed.tiny_model().with_name(name), folder)
    run, shrink = map(shlex.split, commands_of("hunt-a-crash"))
    output = with_llamacpp.tokendyno(*run, expect=1)
    assert ("Invalid input batch" in output, shlex.join(shrink) in output) == (True, True)
    assert "SHRUNK  tiny/cpu/stress" in with_llamacpp.tokendyno(*shrink)


@pytest.mark.real
def test_gate_an_embedding_model(with_llamacpp):
    project, matrix = with_llamacpp, with_llamacpp.folder / "perf_tests/matrix.yaml"
    shutil.rmtree(matrix.parent)
    shutil.copy(real.gguf_embedder("F16"), project.folder / "minilm.gguf")
    init, accept, run = map(shlex.split, commands_of("gate-an-embedding-model"))
    project.tokendyno(*init)
    # The host's speed is not the question here.
    matrix.write_text(matrix.read_text().replace("tolerance: 30%", "tolerance: 900%"))
    assert "accepted  minilm/cpu/tiny-embeddings" in project.tokendyno(*accept)
    assert "1 passed" in project.tokendyno(*run)
    matrix.write_text(matrix.read_text().replace("args: [", "args: [--pooling, cls, "))
    output = project.tokendyno(*run, expect=1)
    shown = blocks("gate-an-embedding-model", "text")[0].splitlines()
    assert [line for line in shown if line.partition(" (16 ")[0] not in output] == []
    assert ("put each changed setting back" in output, "tokendyno ab" in output) == (True, False)
    project.tokendyno(*accept, "--replace")
    assert "1 passed" in project.tokendyno(*run)
