"""The reference runs as the baseline did, or not at all: what it inherited would pass for the runner's."""

import shutil
from pathlib import Path

import pytest

from tests.support import factories as make
from tests.support.nights import Nights
from tests.support.simulated_engine import Faults
from tokendyno.analysis.diagnosis.differences import differences
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.data.specs import Kubernetes
from tokendyno.jobs.run import variants
from tokendyno.launch.inputs import inputs_of


@pytest.fixture
def nights(tmp_path, monkeypatch):
    return Nights(tmp_path, monkeypatch, tracked=True)


def shown(result):
    return [one.what for one in result.differences]


@pytest.mark.parametrize(
    ("keys", "outcome"), [({}, "pass"), ({"side_by_side": False}, "environment_shifted")]
)
def test_a_slow_runner_is_still_told_from_slow_code(nights, monkeypatch, keys, outcome):
    nights.target |= keys
    monkeypatch.setenv("THREADS", "8")
    nights.target["env"] = {"OMP_NUM_THREADS": "${THREADS}"}
    nights.run("--accept")
    nights.runner_pace = 2
    assert (nights.run(), nights.result.outcome) == (0, outcome)
    assert "runner" in nights.result.reason + "".join(nights.result.caveats)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("what", ["${THREADS}", "file tuning.json"])
def test_a_changed_input_is_named_and_never_blamed_on_the_runner(nights, monkeypatch, what, named):
    tuning = Path("tuning.json").absolute()
    tuning.write_text("{}")
    monkeypatch.setenv("THREADS", "8")
    nights.target |= {"env": {"OMP_NUM_THREADS": "${THREADS}"}, "args": [f"--config={tuning}"]}
    nights.target |= {"reference": {"revision": nights.head}} if named else {}
    nights.run("--accept")
    if what == "${THREADS}":
        monkeypatch.setenv("THREADS", "1")
    else:
        tuning.write_text('{"slow": true}')
    nights.runner_pace = 2  # as the change would make every build
    assert (nights.run(), nights.result.outcome) == (1, "regressed")
    assert shown(nights.result) == [f"fingerprint of {what}"]
    assert any(f"it would get today's {what}" in caveat for caveat in nights.result.caveats)

    nights.runner_pace = 1  # the change was harmless after all
    assert nights.run("--accept") == 0
    nights.runner_pace = 2
    assert (nights.run(), nights.result.outcome) == (0, "pass")
    assert any("the runner is slower" in caveat for caveat in nights.result.caveats)


@pytest.mark.parametrize("tracked", [True, False])
def test_a_named_reference_does_not_inherit_a_new_argument(tmp_path, monkeypatch, tracked):
    nights = Nights(tmp_path, monkeypatch, tracked=tracked)
    named = {"revision": nights.head} if tracked else {"command": nights.target["command"]}
    nights.target["reference"] = named
    nights.run("--accept")
    nights.target["args"] = ["--slow"]
    assert (nights.run(), nights.result.outcome) == (1, "regressed")
    assert "argument --slow" in shown(nights.result)
    assert any(sample.arm == "reference" for sample in nights.result.samples)


def test_a_named_reference_that_is_slower_than_the_baseline_clears_nothing(nights):
    nights.target["reference"] = {"revision": nights.commit(Faults(pace=2))}
    nights.run("--accept")
    nights.install(Faults(pace=2))
    assert (nights.run(), nights.result.outcome) == (1, "regressed")


def ran(target):
    return make.provenance(target=target, inputs=inputs_of(target), build=Build(digest="sha256:old"))


@pytest.fixture
def reference_of(monkeypatch):
    monkeypatch.setattr(variants, "restore", lambda target, build, progress: build)
    return lambda old, now: variants.from_baseline(variants.Variant(now, Build()), old, Progress()).target


def test_mounts_are_the_baselines_wherever_their_content_still_lies(tmp_path, reference_of):
    for name, content in {"old/fast.json": "1", "new/fast.json": "1", "new/slow.json": "2"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    then, moved, slow = (
        make.target(image="engine", mounts=[f"{tmp_path / name}:/conf.json"])
        for name in ("old/fast.json", "new/fast.json", "new/slow.json")
    )
    old, added = ran(then), slow.replace(mounts=[*slow.mounts, f"{tmp_path}/new:/plugins"])
    assert reference_of(old, added).mounts == then.mounts
    assert {one.what for one in differences(old, ran(added))} >= {"mount /conf.json", "mount /plugins"}

    (tmp_path / "old/fast.json").write_text("3")
    with pytest.raises(RunnerError, match=r"today's mount /conf\.json"):
        reference_of(old, then)

    shutil.rmtree(tmp_path / "old")  # as in another checkout
    assert (reference_of(old, moved).mounts, differences(old, ran(moved))) == (moved.mounts, ())
    with pytest.raises(RunnerError, match="is not on this runner"):
        reference_of(old, slow)


def test_the_pod_is_the_baselines_in_todays_namespace(reference_of):
    then, now = (
        make.target(
            image="engine", hardware=make.H100.replace(kubernetes=Kubernetes(namespace=name, pod=pod))
        )
        for name, pod in (("old", {}), ("new", {"spec": {"runtimeClassName": "slow"}}))
    )
    assert reference_of(ran(then), now).hardware.kubernetes == Kubernetes(namespace="new", pod={})


@pytest.mark.parametrize("edited", ["up.sh", "values.yaml", "compose.yaml", "chart/templates.txt"])
def test_what_a_start_script_uses_counts_too(tmp_path, reference_of, edited):
    (tmp_path / "chart").mkdir()
    files = {"up.sh": 'helm install -f "$(dirname "$0")/values.yaml" ./chart >log.json\ndocker compose up'}
    for name in (
        "up.sh",
        "values.yaml",
        "compose.yaml",
        "chart/Chart.yaml",
        "chart/templates.txt",
        "log.json",
    ):
        (tmp_path / name).write_text(files.get(name, ""))
    target = make.target(url="http://h", start="sh up.sh {image}", stop="true", scripts_folder=str(tmp_path))
    old = ran(target)
    (tmp_path / "log.json").write_text("what it writes is no input")
    assert reference_of(old, target) == target
    (tmp_path / edited).write_text(files.get(edited, "") + "\n# slower")
    with pytest.raises(RunnerError, match=f"today's file {edited.partition('/')[0]}"):
        reference_of(old, target)


def test_a_projects_own_script_is_an_input_and_what_it_writes_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()
    for name in ("bin/up", "stats.json", "trace.json"):
        Path(name).touch(0o755 if name == "bin/up" else 0o644)
    start = ["bin/up", "--stats-out=stats.json", "--trace-file", "trace.json"]
    assert list(inputs_of(make.target(url="http://h", start=start, scripts_folder="."))) == ["file up"]


def test_the_same_program_in_another_checkout_is_no_difference(tmp_path):
    programs = [tmp_path / checkout / "serve" for checkout in "ab"]
    for program in programs:
        program.parent.mkdir()
        program.touch(0o755)
    assert differences(*(ran(make.target(command=[str(one), "{port}"])) for one in programs)) == ()


def test_nothing_of_a_secret_is_kept_and_a_new_key_is_no_change(tmp_path, monkeypatch):
    env = {"VLLM_API_KEY": "${A}", "B": "${HF_TOKEN}", "C": "${C}"}
    target = make.target(image="engine", env=env, args=["--api-key", "${D}"], mounts=[f"{tmp_path}:/conf"])
    found = []
    for key in ("first-made-up-key", "second-made-up-key"):
        for name in ("A", "HF_TOKEN", "D"):
            monkeypatch.setenv(name, key)
        monkeypatch.setenv("C", f"https://user:{key}@host/path")
        (tmp_path / ".env").write_text(f"API_TOKEN={key}")
        found.append(inputs_of(target))
    assert (found[0], sorted(found[0])) == (found[1], ["${C}", "mount /conf"])
