"""A start is a context manager of its own, on whichever runtime takes its target."""

import shlex
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import factories
from tests.support.nvml import StandInGpus, uuid_of
from tests.support.ports import free_port
from tests.support.project import CHAT, is_running
from tokendyno.cli import main
from tokendyno.common.errors import InputError
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Crash, Device
from tokendyno.data.launch import Build
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes import RUNTIMES
from tokendyno.launch.runtimes.base import Deployment, Runtime, Server
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.start import start_engine
from tokendyno.measure.start_info import PendingStart
from tokendyno.measure.warm_up import wide_warm_up_for
from tokendyno.measure.watch import Watch


@pytest.fixture
def start(scripted_command, tokenizer_path, tmp_path):
    def begin(arm, hardware):
        target = factories.target(command=[*scripted_command, "--itl-ms=2"], hardware=hardware)
        pending = PendingStart(Deployment(target, Build(), Weights("m")), arm, tmp_path)
        return start_engine(pending, open_tokenizer(str(tokenizer_path)), Progress())

    return begin


def completed(start):
    record = start.measure(factories.case(target=start.client.target, workload=factories.workload(**CHAT)))
    assert (record.crash, record.start) == (None, start.info)
    return record.loads[0].ok.sum()


@pytest.mark.parametrize("hardware", [factories.CPU, factories.H100], ids=["cpu", "stand-in GPUs"])
def test_two_starts_are_alive_at_once_and_end_in_any_order(start, hardware, tmp_path, monkeypatch):
    StandInGpus(tmp_path, count=2).load(monkeypatch)
    with ExitStack() as first:
        candidate = first.enter_context(start("candidate", hardware))
        with start("reference", hardware) as reference:
            assert [completed(one) for one in (candidate, reference, candidate)] == [4, 4, 4]
            assert candidate.server.url != reference.server.url
            assert candidate.info.log != reference.info.log
            if hardware is factories.H100:
                leased = [one.server.devices[0].id for one in (candidate, reference)]
                assert leased == [uuid_of(0), uuid_of(1)]
            first.close()
            assert not is_running(candidate.server.pid)
            assert completed(reference) == 4
    assert not is_running(reference.server.pid)


class Elsewhere(Runtime):
    """All that a new runtime has to write. This one stands for a scheduler with devices of its own."""

    def takes(self, target, build):
        return "elsewhere" in target.env

    def devices(self, target):
        return (Device(id="0", name="Far Device"),)

    @contextmanager
    def start(self, deployment, log, progress, offline=None):
        port = free_port()
        with subprocess.Popen([word.format(port=port) for word in deployment.target.command]) as engine:
            try:
                yield Server(f"http://127.0.0.1:{port}", self.devices(deployment.target))
            finally:
                engine.terminate()

    def shown(self, target, offline=None):
        return "submit elsewhere"


def test_a_new_runtime_is_one_class_and_one_table_line(dyno_project, monkeypatch, capsys):
    project = dyno_project
    project.write({"a": project.scripted(env={"elsewhere": "1"}, baseline_starts=2)})
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr("tokendyno.launch.runtimes.RUNTIMES", [Elsewhere(), *RUNTIMES])

    assert main(["list"]) == 0
    assert "submit elsewhere" in capsys.readouterr().out
    assert main(["run", "--accept"]) == 0
    assert (project.folder / "baselines/far-device/a/cpu/chat.json").is_file()
    assert len(project.starts) == project.cases["a/cpu/chat"]["starts"] >= 2  # a disturbed one is repeated
    assert not any(map(is_running, project.starts))


def test_an_offline_benchmark_at_a_url_is_refused_at_once(tmp_path):
    target = factories.target(engine="vllm", url="http://127.0.0.1:1")
    case = factories.case(target=target, workload=factories.workload(offline=True))
    with pytest.raises(InputError, match="cannot run at a `url`"):
        EngineSlot(tmp_path, Progress()).measure(case, Build(), "reference")


@pytest.mark.parametrize(("when", "seen"), [("--say", False), ("--say-under-load", True)])
def test_a_compile_is_reported_for_the_load_that_it_delayed(dyno_project, when, seen):
    line = "WARNING Triton kernel JIT compilation during inference: k. This causes a latency spike"
    as_vllm = dyno_project.scripted(when, line, engine="vllm")
    # The scripted server takes none of vLLM's own arguments, so a shell drops them.
    command = ["sh", "-c", shlex.join(["exec", *as_vllm["command"]]).replace("'{port}'", "{port}")]
    dyno_project.write({"a": as_vllm | {"command": [*command, "sh"], "model": str(dyno_project.folder)}})
    dyno_project.tokendyno("run")
    findings = dyno_project.cases["a/cpu/chat"]["findings"]
    assert any("compiled under load" in one["message"] for one in findings) == seen


@pytest.mark.parametrize(
    ("keys", "streams"),
    [({"concurrency": 64}, None), ({"concurrency": 256}, 256), ({}, 1000), ({"rate": 5}, None)],
)
def test_the_warm_up_reaches_the_loads_own_batch_size(keys, streams):
    wide = wide_warm_up_for(factories.workload(prompts=1000, **keys), startup_s=1)
    assert (wide and wide.prompts) == streams


def test_what_nanobind_lists_at_exit_does_not_push_the_cause_out_of_the_logs_end(tmp_path):
    server, cause = Server("http://127.0.0.1:1"), "RuntimeError: sizes differ"
    listed = [f' - leaked function "f{number}"' for number in range(20)]
    server.log = tmp_path / "engine.log"
    server.log.write_text("\n".join([cause, "nanobind: leaked 20 functions!", *listed, ""]))
    assert Watch(server).with_log_tail(Crash(kind="engine_death", line=cause)).log_tail == (cause,)
