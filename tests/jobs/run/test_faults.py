"""Crashes are named, runner faults are never a verdict on the code, and nothing measured is lost."""

from pathlib import Path

import pytest

from tests.support.nights import Nights
from tests.support.project import BURST, CHAT, wait_for
from tokendyno.data.store.results import read_record

pytestmark = pytest.mark.slow


def test_a_crash_keeps_its_record_and_the_next_case_gets_a_fresh_engine(dyno_project):
    project = dyno_project
    long = BURST | {"prompts": 40, "concurrency": 4}
    project.write({"a": project.scripted("--crash-after", 21, workloads=["long", "short"])},
                  {"long": long, "short": BURST | {"prompts": 4}})  # fmt: skip
    output = project.tokendyno("run", expect=1)
    assert project.outcomes == {"a/cpu/long": "crashed", "a/cpu/short": "pass"}
    assert len(project.starts) == 2
    case = project.cases["a/cpu/long"]
    assert case["crash"]["kind"] == "illegal_memory_access"
    assert 16 <= case["crash"]["finished"] <= 20
    assert f"{case['crash']['finished']} of 40 requests finished" in output
    record = read_record(project.folder / "results", case["samples"][0]["record"])
    assert record.loads[0].ok.sum() == case["crash"]["finished"]
    assert "illegal memory access" in (project.folder / "results" / case["log"]).read_text()


def test_a_hang_is_found_by_lack_of_tokens(dyno_project):
    project = dyno_project
    burst = BURST | {"deadlines": {"progress_s": 2}}
    project.write({"a": project.scripted("--hang-after", 5, workloads=["burst"])}, {"burst": burst})
    project.tokendyno("run", expect=1)
    assert project.cases["a/cpu/burst"]["crash"]["kind"] == "hang"


def test_a_failed_start_is_tried_once_and_shows_the_end_of_the_log(dyno_project):
    project = dyno_project
    dying = project.scripted("--say", "no such flag", "--exit-at-startup", workloads=["chat", "burst"])
    project.write({"a": dying})
    output = project.pytest("--dyno-accept", expect=1)
    assert len(project.starts) == 1
    assert set(project.outcomes.values()) == {"crashed"}
    assert "exited with status 3" in output
    assert "no such flag" in output
    assert not (project.folder / "baselines").exists()


def test_runner_faults_are_errors_with_a_remedy_and_spare_other_targets(dyno_project):
    project = dyno_project
    gated = "OSError: You are trying to access a gated repo."
    project.env["DOCKER_HOST"] = f"unix://{project.folder.parent}/no.sock"
    project.write(
        {
            "gated": project.scripted("--say", gated, "--exit-at-startup"),
            "missing": project.scripted(command=["no-such-program", "{port}"]),
            "boxed": project.scripted(image="some/image:1"),
            "fine": project.scripted(metrics=[]),
        }
    )
    project.tokendyno("run", expect=4)
    assert list(project.outcomes.values()) == ["error", "error", "error", "pass"]
    steps = [" ".join(case["next_steps"]) for case in project.cases.values()]
    assert "HF_TOKEN" in steps[0]
    assert "`command`" in steps[1]
    assert "start Docker" in steps[2]


@pytest.fixture
def nights(tmp_path, monkeypatch):
    return Nights(tmp_path, monkeypatch, tracked=False)


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 1, "ca', "is damaged"), ('{"format": 99}', "upgrade tokendyno")]
)
def test_an_unreadable_baseline_costs_no_start(nights, capsys, content, message):
    nights.run("--accept")
    launches = nights.launches
    next(Path("baselines").rglob("chat.json")).write_text(content)
    assert (nights.run(), nights.launches) == (2, launches)
    assert message in capsys.readouterr().out


def test_a_missing_local_model_is_bad_input_and_no_crash(dyno_project):
    dyno_project.write({"a": dyno_project.scripted(engine="llamacpp", command="true", model="/no/such.gguf")})
    assert "/no/such.gguf does not exist" in dyno_project.tokendyno("run", expect=2)
    assert "/no/such.gguf does not exist" in dyno_project.tokendyno("doctor", expect=4)


def test_a_damaged_prompt_file_costs_no_start(nights):
    Path("p.jsonl").write_text('{"prompt": "fine"}\n{"prompt": oops}\n')
    nights.matrix["workloads"]["chat"] = {"prompts": 2, "output_tokens": 4, "prompt_file": "../p.jsonl"}
    assert (nights.run(), nights.launches) == (2, 0)
    assert "p.jsonl:2" in nights.result.reason


def test_baselines_that_cannot_be_written_cost_no_start(nights):
    Path("baselines").write_text("a file is in the way")
    assert (nights.run("--accept"), nights.launches) == (4, 0)
    assert "not a writable folder" in nights.result.reason


def test_starts_that_could_not_be_stored_are_accepted_later(dyno_project):
    project = dyno_project
    project.write({"a": project.scripted("--say", "loading", "--startup-s", 1, baseline_starts=1)})
    with project.begin("tokendyno", "run", "--accept") as harness:
        wait_for(lambda: project.logs)
        (project.folder / "baselines").write_text("a file is in the way")
        assert "tokendyno accept results --case a/cpu/chat" in harness.communicate(timeout=120)[0]
    assert harness.returncode == 4
    (project.folder / "baselines").unlink()
    assert "new baseline of 1 start" in project.tokendyno("accept", "results", "--case", "a/cpu/chat")


def test_a_secret_appears_in_no_file_or_output(dyno_project):
    project = dyno_project
    from_runner, in_matrix, in_argument = "planted-on-runner-1", 'planted"in-matrix-2', "planted-as-option-3"
    project.env |= {"HF_TOKEN": from_runner, "KEY": in_argument}
    leaks = ["--say", "$HF_TOKEN and $SERVICE_TOKEN", "--say", in_argument, "--api-key", in_argument]
    target = project.scripted(*leaks, env={"SERVICE_TOKEN": in_matrix}, api_key_env="KEY", baseline_starts=1)
    project.write({"a": target}, {"chat": CHAT})
    output = project.pytest("--dyno-accept", "--junitxml=out.xml", "--benchmark-json=out.json")
    output += project.tokendyno("list") + project.tokendyno("report", "results", "--html", "out.html")
    assert "[secret] and [secret]" in project.logs
    assert "planted" not in output
    for path in project.folder.rglob("*"):
        if path.is_file() and path.name != "matrix.yaml":
            assert b"planted" not in path.read_bytes(), path
