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

from tests.support import real
from tests.support.ports import free_port
from tests.support.project import QUICK, wait_for

pytestmark = pytest.mark.slow
GUIDES = real.ROOT / "docs/guides"
FLAG = "--continuous-batching"


def blocks(guide, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (GUIDES / f"{guide}.md").read_text())


def run_guide(project, guide, *replacements):
    """Gives all that its commands printed."""
    commands = re.findall(r"(?m)^\$ tokendyno (.*)$", "".join(blocks(guide, "console")))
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


def test_gate_a_pull_request(dyno_project):
    output = run_guide(dyno_project, "gate-a-pull-request")
    assert "wrote .github/workflows/pull-request.yml" in output
    workflow = (dyno_project.folder / ".github/workflows/pull-request.yml").read_text()
    assert all(name in workflow for name in ("'perf'", "name: performance", "TOKENDYNO_PULL_REQUEST_CASES"))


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


def write_own(project, guide, **defaults):
    """The guide's matrix, with the tests' own llama-server."""
    matrix = yaml.safe_load(blocks(guide, "yaml")[0]) | {"defaults": QUICK | defaults}
    (project.folder / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))


@pytest.fixture
def with_llamacpp(dyno_project):
    dyno_project.env["PATH"] = f"{real.llamacpp_bin()}:{os.environ['PATH']}"
    return dyno_project
