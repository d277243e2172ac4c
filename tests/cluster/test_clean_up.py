"""However the harness ends, nothing of its own stays in the cluster, and another's engine is not touched."""

import signal
import sys

import psutil
import pytest
import yaml

from tests.support.cluster import IMAGE, NAMESPACE, PYTHON, hardware
from tests.support.project import CHAT, Project, wait_for

pytestmark = [pytest.mark.real, pytest.mark.waiting, pytest.mark.xdist_group("clean_up")]
ENDLESS = {"chat": CHAT | {"output_tokens": 100_000}}


def of_target(cluster, name):
    return [one for one in cluster.ours() if one["metadata"]["name"].startswith(f"tokendyno-{name}-")]


@pytest.fixture
def bystander(project, cluster, scripted, tmp_path, scripted_command, tokenizer_path):
    """A second harness, which has to live through the test."""
    other = cluster.adopt(Project(tmp_path / "other", scripted_command, tokenizer_path))
    other.write({"other": scripted("--itl-ms=500")}, ENDLESS, hardware=hardware())
    with other.begin("tokendyno", "run") as harness:
        try:
            (pod,) = wait_for(cluster.running)
            yield
            assert harness.poll() is None, harness.stdout.read()
            assert [one["metadata"]["uid"] for one in cluster.running()] == [pod["metadata"]["uid"]]
        finally:
            harness.terminate()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing(project, cluster, scripted, bystander, number):
    project.write(
        {"doomed": scripted(env={"HF_TOKEN": "hf_planted0123456789"})}, ENDLESS, hardware=hardware()
    )
    with project.begin("tokendyno", "run") as harness:
        wait_for(lambda: "listening" in project.logs)
        assert {one["kind"] for one in of_target(cluster, "doomed")} == {
            "Job",
            "Pod",
            "Secret",
            "NetworkPolicy",
        }
        harness.send_signal(number)
    wait_for(lambda: not of_target(cluster, "doomed"), seconds=50)  # sooner than any deadline


def test_clean_removes_the_job_of_a_dead_harness_at_once(project, cluster, scripted, bystander):
    project.write({"doomed": scripted()}, ENDLESS, hardware=hardware())
    with project.begin("tokendyno", "run") as harness:
        wait_for(lambda: "listening" in project.logs)
        harness.send_signal(signal.SIGSTOP)  # or it would notice that its keeper is gone
        for child in psutil.Process(harness.pid).children():
            child.kill()
        harness.kill()
    output = project.tokendyno("clean")
    assert f"removed the Job {NAMESPACE}/tokendyno-doomed-" in output
    assert "tokendyno-other-" not in output
    wait_for(lambda: not of_target(cluster, "doomed"), seconds=30)


def test_a_runners_pod_that_is_killed_leaves_nothing_after_two_minutes(project, cluster, scripted, bystander):
    """The harness runs in the shipped runner's Pod, on its service account. Its keeper dies with it."""
    project.write(
        {"doomed": scripted(env={"HF_TOKEN": "hf_planted0123456789"})}, ENDLESS, hardware=hardware()
    )
    template = yaml.safe_load((cluster.shipped / "runners.yaml").read_text())["template"]
    tokenizer = project.scripted()["tokenizer"]
    paths = [*PYTHON, str(project.folder), tokenizer]
    container = {
        "name": "runner",
        "image": IMAGE,
        "command": [sys.executable, "-m", "tokendyno", "run"],
        "workingDir": str(project.folder),
        "volumeMounts": [{"name": f"v{at}", "mountPath": path} for at, path in enumerate(paths)],
    }
    volumes = [{"name": f"v{at}", "hostPath": {"path": path}} for at, path in enumerate(paths)]
    spec = template["spec"] | {"containers": [container], "volumes": volumes, "restartPolicy": "Never"}
    metadata, runners = template["metadata"] | {"name": "runner"}, f"{NAMESPACE}-runners"
    cluster.create("Pod", "runner", spec, namespace=runners, metadata=metadata)
    try:
        wait_for(lambda: "listening" in project.logs)
        (policy,) = (one for one in of_target(cluster, "doomed") if one["kind"] == "NetworkPolicy")
        assert policy["spec"]["ingress"][0]["from"][-1] == {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": runners}},
            "podSelector": {"matchLabels": metadata["labels"]},
        }
        (runner,) = cluster.get("pods", f"--namespace={runners}")
        first = min(cluster.processes_of(runner), key=psutil.Process.create_time)
        first.kill()  # and the kernel kills all others of its container
        assert of_target(cluster, "doomed")
        wait_for(lambda: not of_target(cluster, "doomed"), seconds=120)
    finally:
        cluster.kubectl("delete", "pod", "runner", "--now", namespace=runners)
