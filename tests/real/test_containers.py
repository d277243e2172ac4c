"""Real llama.cpp in real containers, from the image of docker/llamacpp-cpu.Dockerfile."""

import os
import signal
import socket
import threading
from contextlib import suppress

import psutil
import pytest
from docker.errors import DockerException

from tests.support import real
from tests.support.nvml import StandInGpus
from tests.support.project import wait_for
from tests.support.real_runs import CHAT, WORKLOADS, assert_measured
from tokendyno.data.evidence import Device
from tokendyno.data.launch import Command, Launch, Mount
from tokendyno.data.specs import Hardware
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.runtimes import find_leftovers, owner
from tokendyno.launch.runtimes.container import ContainerServer

pytestmark = pytest.mark.real


@pytest.fixture
def boxed(llamacpp_image, gguf_model, tokenizer_path):
    return {
        "engine": "llamacpp",
        "image": llamacpp_image,
        "model": str(gguf_model("Q8_0", layers=2)),
        "tokenizer": str(tokenizer_path),
        "args": ["--threads", "1"],
        "hardware": "cpu",
        "workloads": ["chat"],
    }


@pytest.fixture
def ours(docker_client, dyno_project):
    """This test's containers, told from others on the same daemon by a variable."""
    mark = f"TEST_FOLDER={dyno_project.folder}"

    def containers():
        found = docker_client.containers.list(all=True, ignore_removed=True)
        return [one for one in found if mark in (one.attrs["Config"]["Env"] or ())]

    containers.env = {"TEST_FOLDER": str(dyno_project.folder)}
    return containers


def test_two_quantizations_pass_the_shipped_tests(dyno_project, boxed, gguf_model, ours, docker_client):
    by_default = docker_client.containers.run(
        boxed["image"], "-c 'ulimit -n'", entrypoint="sh", network_mode="none", remove=True
    )
    real.need(int(by_default) == 1024, "this daemon's containers get more open files than Docker 29's")
    quantizations = [{"name": name, "model": str(gguf_model(name, layers=2))} for name in ("Q8_0", "Q4_0")]
    target = boxed | {"quantization": quantizations, "workloads": ["chat", "burst"], "env": ours.env}
    dyno_project.write(
        {"smol": target | {"exclude": [{"quantization": "Q4_0", "workload": "burst"}]}}, WORKLOADS
    )
    assert "1 passed, 6 skipped" in dyno_project.pytest("-m", "cpu")
    assert "sha256:" in assert_measured(dyno_project, "smol/q8_0/cpu")["build"]["digest"]
    assert dyno_project.cases["smol/q4_0/cpu/chat"]["metrics"]["output_tokens_per_s"] > 0
    assert ours() == []


def test_less_cpu_time_is_confirmed_against_the_baselines_own_container(dyno_project, boxed):
    project = dyno_project
    workloads = {"chat": CHAT | {"prompts": 4}}
    project.write({"smol": boxed | {"metrics": "output_tokens_per_s"}}, workloads)
    project.tokendyno("run", "--accept")
    project.write({"smol": boxed | {"metrics": "output_tokens_per_s", "limits": {"cpus": 0.15}}}, workloads)
    output = project.tokendyno("run", expect=1)
    assert project.outcomes == {"smol/cpu/chat": "regressed"}
    assert "interleaved" in output
    assert "0.15" in output


def test_containers_are_frozen_in_turn_and_a_killed_harness_leaves_neither(dyno_project, boxed, ours):
    project, slower = dyno_project, ["--samplers", "typ_p;temperature", "--typical", "0.9"]
    target = boxed | {
        "args": [*boxed["args"], *slower],
        "reference": {"args": boxed["args"]},
        "env": ours.env,
    }
    keys = {"side_by_side": True, "metrics": "output_tokens_per_s", "tolerance": "10%", "max_rounds": 2}
    project.write({"smol": target | keys}, {"chat": CHAT | {"prompts": 4}})
    project.tokendyno("run", "--against=reference", expect=1)
    assert "side by side" in project.cases["smol/cpu/chat"]["verdicts"][0]["method"]

    def frozen():
        with suppress(DockerException):
            # Docker gives None for a container that is just starting or ending.
            tables = [one.top(ps_args="-o pid,stat")["Processes"] or [] for one in ours()]
            return any(state.startswith("T") for table in tables for _, state in table)

    with project.begin("tokendyno", "run", "--against=reference") as harness:
        wait_for(frozen, seconds=120)
        harness.kill()
        wait_for(lambda: not ours(), seconds=15)


def test_further_docker_options_and_a_writable_mount(dyno_project, boxed, tmp_path):
    look = "{ ulimit -n; ulimit -c; df --output=size -m /dev/shm; pwd; touch /kept/x; } >/out/seen 2>&1"
    keys = {
        "command": ["bash", "-c", f'{look}; exec llama-server "$@"', "bash"],
        "docker_args": "--shm-size 96m --ulimit nofile=3000 --ulimit=core=0 -w /tmp",
        "mounts": [f"{tmp_path}:/out:rw", f"{tmp_path}:/kept"],
    }
    dyno_project.write({"smol": boxed | keys})
    dyno_project.tokendyno("run")
    seen = (tmp_path / "seen").read_text()
    assert seen.split()[:5] == ["3000", "0", "1M-blocks", "96", "/tmp"]
    assert "Read-only file system" in seen


def test_a_container_over_its_memory_limit_is_host_out_of_memory(dyno_project, boxed, gguf_model):
    target = boxed | {"model": str(gguf_model("Q8_0")), "args": ["--no-mmap"], "limits": {"memory": "60m"}}
    dyno_project.write({"smol": target})
    dyno_project.tokendyno("run", expect=1)
    assert dyno_project.cases["smol/cpu/chat"]["crash"]["kind"] == "host_out_of_memory"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_container(dyno_project, boxed, ours, number):
    dyno_project.write({"smol": boxed | {"env": ours.env}}, {"chat": CHAT | {"prompts": 10_000}})
    with dyno_project.begin("tokendyno", "run") as harness:
        wait_for(ours)
        if number != signal.SIGINT:  # that one strikes during start-up
            wait_for(lambda: dyno_project.logs.count("launch_slot_") > 10)
        harness.send_signal(number)
        wait_for(lambda: not ours(), seconds=10)


def test_a_killed_keeper_leaves_no_container(dyno_project, boxed, ours):
    dyno_project.write({"smol": boxed | {"env": ours.env}}, {"chat": CHAT | {"prompts": 10_000}})
    with dyno_project.begin("tokendyno", "run") as harness:
        wait_for(lambda: dyno_project.logs.count("launch_slot_") > 10)
        children = psutil.Process(harness.pid).children()
        next(child for child in children if "tokendyno.launch.keeper" in child.cmdline()).kill()
        output = harness.communicate(timeout=120)[0]
    assert dyno_project.outcomes == {"smol/cpu/chat": "error"}, output
    assert ours() == []


def test_a_gpu_that_docker_cannot_grant_is_a_runner_fault_and_leaves_nothing(
    dyno_project, boxed, ours, tmp_path
):
    dyno_project.env |= StandInGpus(tmp_path).env
    dyno_project.write({"smol": boxed | {"hardware": "h100", "env": ours.env}})
    assert "NVIDIA Container Toolkit" in dyno_project.pytest("-m", "h100", expect=4)
    assert dyno_project.outcomes == {"smol/h100/chat": "error"}
    assert ours() == []


def test_a_daemon_lost_in_mid_run_is_a_runner_fault(
    dyno_project, boxed, ours, docker_client, tmp_path_factory
):
    """The harness reaches the daemon through a relay, which is cut."""
    daemon = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
    relay = Relay(tmp_path_factory.mktemp("r") / "sock", daemon)
    dyno_project.env["DOCKER_HOST"] = f"unix://{relay.path}"
    target = boxed | {"env": ours.env, "workloads": ["chat", "long"], "metrics": []}
    dyno_project.write({"smol": target}, {"chat": CHAT, "long": CHAT | {"prompts": 10_000}})
    with dyno_project.begin("tokendyno", "run") as harness:
        wait_for(lambda: any(dyno_project.folder.glob("results/starts/*/chat.json")))
        relay.cut()
        output = harness.communicate(timeout=120)[0]
    assert harness.returncode == 4, output
    assert dyno_project.outcomes == {"smol/cpu/chat": "pass", "smol/cpu/long": "error"}
    assert "the Docker daemon does not answer" in output
    del dyno_project.env["DOCKER_HOST"]
    assert "removed container" in dyno_project.tokendyno("clean")
    assert ours() == []


def test_a_container_with_gaudis_run_options_starts(docker_client, llamacpp_image, tmp_path):
    real.need("habana" in docker_client.info()["Runtimes"], "this Docker daemon has no runtime called habana")
    hardware = Hardware(name="gaudi2", accelerator="gaudi")
    grant = ACCELERATORS["gaudi"].grant((Device(id="0", name="HL-225"),), hardware, True)
    launch = Launch(image=llamacpp_image, entrypoint=("env",), argv=(), grant=grant)
    with ContainerServer(launch, tmp_path / "log") as server:
        assert server.ending(wait_s=60).status == 0
        options = docker_client.containers.get(server.name).attrs["HostConfig"]
    assert (options["Runtime"], options["IpcMode"]) == ("habana", "host")
    assert "SYS_NICE" in options["CapAdd"][0].upper()
    assert "HABANA_VISIBLE_DEVICES=0" in (tmp_path / "log").read_text()


@pytest.mark.usefixtures("alone_in_cleaning")
def test_a_container_of_another_boot_is_a_leftover_only_once_it_has_ended(docker_client, llamacpp_image):
    labels = {owner.LABEL: "another-boot:1:name"}
    container = docker_client.containers.run(
        llamacpp_image, ["600"], entrypoint="sleep", labels=labels, network_mode="host", detach=True
    )
    try:
        assert not any(container.name in leftover.description for leftover in find_leftovers())
        container.stop(timeout=0)
        assert any(container.name in leftover.description for leftover in find_leftovers())
    finally:
        container.remove(force=True)


def test_a_kernel_cache_outlives_its_container_but_not_its_image(docker_client, llamacpp_image, tmp_path):
    name = f"tokendyno-kernels-test-{os.getpid()}"
    image = docker_client.images.get(llamacpp_image)
    image.tag(name)
    mounts = (Mount(host=name, inside="/cache", writable=True),)
    for argv in (("touch", "/cache/kernel"), ("test", "-e", "/cache/kernel")):
        with ContainerServer(
            Launch(image=name, entrypoint=("env",), argv=argv, mounts=mounts), tmp_path / "log"
        ) as server:
            assert server.ending(wait_s=60).status == 0
    assert not any(name in leftover.description for leftover in find_leftovers())
    docker_client.images.remove(name)
    next(leftover for leftover in find_leftovers() if name in leftover.description).remove()
    assert docker_client.volumes.list(filters={"name": name}) == []


def test_a_full_screen_program_gets_a_terminal_and_its_quit_key(docker_client, llamacpp_image, tmp_path):
    script = 'test -t 0 && printf "\\033[1mruns 10/10\\033[0m\\n" && read -rn1 key && echo "table after $key"'
    with ContainerServer(
        Launch(image=llamacpp_image, entrypoint=("sleep",), argv=("600",)), tmp_path / "log"
    ) as server:
        assert "table after q" in server.run_in_terminal(Command(argv=("bash", "-c", script)), "10/10", 60)
        assert server.run_in_terminal(Command(argv=("sleep", "600")), "10/10", 0.5) is None


class Relay:
    def __init__(self, path, destination):
        self.path, self._destination = path, destination
        self._sockets = [socket.socket(socket.AF_UNIX)]
        self._sockets[0].bind(str(path))
        self._sockets[0].listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self._sockets[0].accept()[0], socket.socket(socket.AF_UNIX)]
                ends[1].connect(self._destination)
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.path.unlink()
        for one in self._sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()
