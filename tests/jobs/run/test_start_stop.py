"""Targets that their own `start` and `stop` bring up. The server behind them is the scripted one."""

import json
import shlex
import signal
import subprocess

import psutil
import pytest

from tests.support.histories import History
from tests.support.ports import free_port
from tests.support.project import is_running, wait_for
from tokendyno.common import web

pytestmark = pytest.mark.slow
TTFT = "ttft_ms.p50"
FAST, SLOW = "--ttft-ms=200", "--ttft-ms=800"  # long enough that a bisect skips no revision on a busy machine


class Site:
    """A user's scripts. An "image" is a file of the server's options, named by the tag."""

    def __init__(self, project):
        self.project, self.port, self.folder = project, free_port(), project.folder / "perf_tests"
        self.url = f"http://127.0.0.1:{self.port}"
        project.env |= {"TOKENDYNO_CACHE": str(project.folder / "cache"), "DOCKER_HOST": "unix:///none"}
        self._target = project.scripted()
        self.argv = [word.replace("{port}", str(self.port)) for word in self._target.pop("command")]
        self.serve = shlex.join(self.argv)
        self.detached = f"echo start {{image}} >>calls; {self.serve} @{{image}} & echo $! >pid"
        self.stop = "echo stop >>calls; kill $(cat pid) 2>/dev/null; true"
        self.image("engine:1")

    def image(self, name, *options):
        (self.folder / name).write_text("".join(f"{option}\n" for option in options))

    def write(self, **keys):
        own = {"url": self.url, "image": "engine:1", "start": self.detached, "stop": self.stop}
        self.project.write({"own": self._target | own | {"max_rounds": 2} | keys})

    @property
    def calls(self):
        calls = self.folder / "calls"
        return calls.read_text().splitlines() if calls.exists() else []

    @property
    def case(self):
        return self.project.cases["own/cpu/chat"]


@pytest.fixture
def site(dyno_project):
    return Site(dyno_project)


def test_it_is_gated_against_the_baselines_image_and_bisected_without_docker(site):
    project = site.project
    site.image("engine:1", FAST)
    site.image("engine:2", FAST, "--say=the second")
    site.image("engine:3", SLOW)
    site.image("engine:4", SLOW)
    site.write(metrics=TTFT)
    project.pytest("--dyno-accept")
    assert site.calls == ["start engine:1", "stop"] * site.case["starts"]
    assert len(set(project.starts)) == site.case["starts"] >= 3
    site.write(image="engine:2", metrics=TTFT)
    project.pytest()
    assert site.case["outcome"] == "pass"
    assert "the second" in (project.folder / "results" / site.case["log"]).read_text()

    site.write(image="engine:4", metrics=TTFT)
    earlier = len(site.calls)
    output = project.tokendyno("run", expect=1)
    assert site.case["outcome"] == "regressed"
    assert {sample["arm"] for sample in site.case["samples"]} == {"candidate", "reference"}
    assert "start engine:1" in site.calls[earlier:]
    assert "--revisions engine:1 engine:4" in output
    project.tokendyno("bisect", "--from=results", "--revisions=1,2,3,4", "--json=answer.json")
    assert json.loads((project.folder / "answer.json").read_text())["culprit"] == "3"
    assert site.calls[1::2] == ["stop"] * len(site.calls[::2])


@pytest.mark.parametrize("told", ["revision", "checkout"])
def test_commits_are_bisected(site, tmp_path, told):
    history = History(tmp_path / "the engine")
    good = history.commit(options=FAST)
    history.commit()
    culprit = history.commit(options=SLOW)
    history.commit()
    fetch = {
        "revision": f"git -C {shlex.quote(str(history.folder))} show {{revision}}:options",
        "checkout": "cat {checkout}/options",
    }
    start = f"{fetch[told]} >options; echo $$ >pid; exec {site.serve} @options"
    site.write(image=None, start=start, metrics=TTFT)
    ends = [f"--repo={history.folder}", f"--good={good}", "--bad=main"]
    site.project.tokendyno("bisect", *ends, "--json=answer.json")
    assert json.loads((site.project.folder / "answer.json").read_text())["culprit"] == culprit


def test_a_loss_in_the_scripts_own_files_is_not_blamed_on_the_runner(site):
    site.write()
    site.project.tokendyno("run", "--accept")
    site.image("engine:1", "--itl-ms=120")
    site.project.tokendyno("run", expect=1)
    assert site.case["outcome"] == "regressed"


def test_arguments_and_variables_reach_start_as_they_are(site):
    start = ["sh", "-c", 'echo "told $IMAGE"; echo $$ >pid; exec "$@"', "sh", *site.argv, "{args}"]
    site.write(start=start, env={"IMAGE": "{image}"}, args=["--say", "it's a; b"], metrics=[])
    site.project.tokendyno("run")
    assert "told engine:1\nit's a; b\n" in site.project.logs
    listed = site.project.tokendyno("list")
    assert "IMAGE=engine:1" in listed
    assert "stop: cd " in listed


@pytest.mark.parametrize("phase", ["--crash-after=6", "--exit-at-startup"])
def test_a_crash_that_the_output_names_is_the_engines(site, phase):
    line = "RuntimeError: CUDA error: an illegal memory access was encountered"
    site.image("engine:1", phase, *([f"--say={line}"] if "startup" in phase else []))
    site.write(start=f"echo $$ >pid; exec {site.serve} @{{image}}")
    site.project.tokendyno("run", expect=1)
    assert (site.case["outcome"], site.case["crash"]["kind"]) == ("crashed", "illegal_memory_access")
    assert site.calls == ["stop"]


@pytest.mark.parametrize("reason", ["PREEMPTION", "TIME LIMIT", "NODE FAILURE"])
def test_a_job_that_slurm_ends_under_load_is_no_crash(site, reason):
    line = f"slurmstepd: error: *** STEP 7.0 ON gpu07 CANCELLED AT 2026-01-02T03:04:05 DUE TO {reason} ***"
    site.image("engine:1", "--crash-after=6", f"--crash-line={line}")
    site.write(start=f"echo $$ >pid; exec {site.serve} @{{image}}")
    assert reason in site.project.tokendyno("run", expect=4)
    assert site.case["outcome"] == "error"


def test_a_detached_server_that_dies_without_a_word_has_crashed(site):
    site.image("engine:1", "--crash-after=6", "--crash-line=")
    site.write()
    site.project.tokendyno("run", expect=1)
    assert site.case["crash"]["kind"] == "engine_death"


@pytest.mark.parametrize(
    ("start", "told"),
    [
        ("echo sbatch: invalid partition for {image}; exit 1", "it ends: sbatch: invalid partition"),
        ("echo {image} is queued", "no answer at"),
        (["./no-such-script", "{image}"], "cannot run `start`"),
    ],
)
def test_a_start_that_fails_for_no_reason_of_the_engines_is_an_error(site, start, told):
    site.write(start=start, startup_timeout_s=2)
    assert told in site.project.tokendyno("run", expect=4)
    assert site.case["outcome"] == "error"
    assert site.calls == (["stop"] if isinstance(start, str) else [])
    assert "deployment at" not in site.project.tokendyno("clean", "--dry-run")


def test_a_server_that_was_there_before_is_neither_measured_nor_stopped(site):
    site.write()
    with subprocess.Popen(site.argv) as stranger:
        try:
            wait_for(lambda: web.get(f"{site.url}/health"))
            assert "already answers" in site.project.tokendyno("run", expect=4)
        finally:
            stranger.kill()
    assert site.calls == []


def test_a_stop_that_leaves_the_server_up_ends_the_run(site):
    """The server is this test's child, as a cluster's would be out of the keeper's reach."""
    site.write(start="echo start {image} >>calls", stop="true", startup_timeout_s=8, metrics="tpot_ms.p50")
    with site.project.begin("tokendyno", "run", "--accept") as harness:
        wait_for(lambda: site.calls)
        with subprocess.Popen(site.argv) as server:
            try:
                output = harness.communicate(timeout=120)[0]
            finally:
                server.kill()
    assert "`stop` succeeded, but the server still answers" in output
    assert site.case["outcome"] != "accepted"
    assert site.calls == ["start engine:1"]


@pytest.mark.parametrize(
    ("options", "expect"), [([], 0), (["--startup-s=600"], 4)], ids=["came up", "queued"]
)
def test_a_failed_stop_bars_the_address_only_while_its_server_could_still_come_up(site, options, expect):
    site.image("engine:1", *options)
    site.write(stop="echo failing stop >>calls; false", startup_timeout_s=8, metrics=[])
    site.project.tokendyno("run", expect=expect)
    site.image("engine:2")
    site.write(image="engine:2", metrics=[])
    site.project.tokendyno("run", expect=expect)
    assert site.calls[1:3] == ["failing stop"] * 2
    assert ("start engine:2" in site.calls) == (expect == 0)


def test_an_image_that_is_named_runs_though_start_is_also_told_a_revision(site, tmp_path):
    history = History(tmp_path / "engine")
    history.commit()
    site.image("engine:v2.0")
    recipe = {"repo": str(history.folder), "image": "engine:{short}"}
    site.write(start=f"echo {{revision}}; {site.detached}", build=recipe, metrics=[])
    site.project.tokendyno("run", "--image=engine:v2.0")
    assert site.calls == ["start engine:v2.0", "stop"]


@pytest.mark.usefixtures("alone_in_cleaning")
def test_clean_tries_a_failed_stop_once_more_and_no_secret_waits_for_it(site):
    key = "planted-key-0123456789"
    site.project.env["KEY"] = key
    env = {"TOLD": "${KEY}", "HF_TOKEN": "hf_planted0123456789"}
    site.write(stop='echo "stop $TOLD" >>calls; echo "$TOLD"; false', env=env, metrics=[])
    assert "may still be running: its `stop` exited with status 1" in site.project.tokendyno("run")
    kept = [*site.project.folder.glob("cache/**/*.json"), *site.project.folder.glob("results/**/*.*")]
    assert not [path for path in kept if b"planted" in path.read_bytes()]
    assert key not in site.project.tokendyno("clean", expect=4)
    assert site.calls[1:] == [f"stop {key}"] * 2
    assert "deployment at" not in site.project.tokendyno("clean", "--dry-run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_stop_runs_after_any_signal_and_after_start_has_ended(site, number):
    stop = "kill -0 $(cat pid) && echo too early >>calls; echo stop >>calls"
    site.write(start="echo $$ >pid; echo start {image} >>calls; sleep 600", stop=stop)
    with site.project.begin("tokendyno", "run") as harness:
        wait_for(lambda: site.calls)
        everything = [process.pid for process in psutil.Process(harness.pid).children(recursive=True)]
        harness.send_signal(number)
        harness.communicate(timeout=60)
    wait_for(lambda: not any(map(is_running, everything)))
    assert site.calls == ["start engine:1", "stop"]


def test_stop_runs_though_start_cannot_be_killed(site):
    """As under sudo. Here the keeper's signals are refused, since root could kill anything."""
    refuse = "import psutil\npsutil.Process.terminate = psutil.Process.kill = lambda process: None\n"
    (site.folder / "sitecustomize.py").write_text(refuse)
    site.project.env["PYTHONPATH"] = str(site.folder)
    start = "echo $$ >pid; echo start {image} >>calls; exec sleep 600"
    site.write(start=start, startup_timeout_s=2)
    site.project.tokendyno("run", expect=4)
    assert site.calls == ["start engine:1", "stop"]
    assert not is_running(int((site.folder / "pid").read_text()))


@pytest.mark.usefixtures("alone_in_cleaning")
def test_clean_stops_what_a_killed_keeper_left_but_not_while_a_harness_uses_it(site):
    site.image("engine:1", "--startup-s=600")
    site.write()
    with site.project.begin("tokendyno", "run") as harness:
        wait_for(lambda: site.calls and (site.folder / "pid").exists())
        assert "deployment at" not in site.project.tokendyno("clean", "--dry-run")
        harness.send_signal(signal.SIGSTOP)  # or it would notice that its keeper is gone
        for keeper in psutil.Process(harness.pid).children():
            keeper.kill()
        harness.kill()
    assert f"removed the deployment at {site.url}" in site.project.tokendyno("clean")
    assert site.calls == ["start engine:1", "stop"]


def test_two_harnesses_take_turns_at_one_address(site):
    site.write(metrics=[])
    with site.project.begin("tokendyno", "run", "--results=other") as other:
        site.project.tokendyno("run")
        assert other.wait(120) == 0
    assert site.calls == ["start engine:1", "stop"] * 2


@pytest.mark.parametrize(
    ("keys", "options", "told"),
    [
        ({"start": "./up"}, [], "is never told its `image`"),
        ({"args": ["--fast"]}, [], "is never told its `args`"),
        ({"start": "./up", "image": None}, ["--image=engine:2"], "is never told its `image`"),
        ({"image": None}, [], "nothing to fill {image}"),
        ({"stop": None}, [], "`start` needs `stop`"),
        ({"url": None}, [], "`start` needs `url`"),
        ({"limits": {"cpus": 1}}, [], "`limits` contradicts `start`"),
    ],
)
def test_what_would_not_reach_start_is_refused(site, keys, options, told):
    site.write(**keys)
    assert told in site.project.tokendyno("run", *options, expect=2)
    assert site.calls == []
