"""States that the tests' cluster cannot be brought into at will."""

import math
import time
from types import SimpleNamespace

import pytest

from tokendyno.common.errors import RunnerError
from tokendyno.launch.keeper import job as keeper
from tokendyno.launch.kubernetes import heartbeat, pod_states
from tokendyno.launch.kubernetes.manifests import RANK_ANNOTATION, REQUIRED
from tokendyno.launch.kubernetes.nodes import HOSTNAME
from tokendyno.launch.runtimes import owner


def pod(rank=0, status=None, **ended):
    containers = [{"name": "engine", "state": {"terminated": ended} if ended else {"running": {}}}]
    return {
        "metadata": {"name": f"pod-{rank}", "annotations": {RANK_ANNOTATION: str(rank)}},
        "spec": {"nodeName": f"node-{rank}"},
        "status": {"containerStatuses": containers} | (status or {}),
    }


@pytest.mark.parametrize(
    ("zero", "one", "first"),
    [((1, "05"), (1, "04"), 1), ((1, "04"), (137, "05"), 0), ((1, "04"), (139, "04"), 1)],
)
def test_the_first_rank_to_end(zero, one, first):
    pods = [
        pod(rank, exitCode=code, finishedAt=f"2026-01-01T00:00:{second}Z")
        for rank, (code, second) in enumerate((zero, one))
    ]
    assert pod_states.first_ending([*pods, pod(2)], "engine")["rank"] == first


@pytest.mark.parametrize(("minute", "soon"), [("00", True), ("10", False)])
def test_a_rank_that_ran_for_long_may_have_given_up_on_another(minute, soon):
    ended = pod(startedAt="2026-01-01T00:00:00Z", finishedAt=f"2026-01-01T00:{minute}:09Z")
    assert pod_states.ended_soon(ended, "engine") == soon


def test_a_child_that_was_killed_for_memory_counts_at_status_0():
    ending = pod_states.first_ending([pod(exitCode=0, reason="OOMKilled", finishedAt="")], "engine")
    assert ending == {"status": 0, "out_of_memory": True, "rank": 0}


@pytest.mark.parametrize(
    ("ended", "told"),
    [
        (
            pod(status={"phase": "Failed", "reason": "Evicted", "message": "low on memory"}, exitCode=137),
            "low on memory",
        ),
        (pod(status={"phase": "Failed", "reason": "UnexpectedAdmissionError"}), "UnexpectedAdmissionError"),
        (pod(status={"phase": "Failed"}, exitCode=255, reason="Unknown"), "lost by its node"),
    ],
)
def test_a_node_that_ends_a_pod_is_no_crash(ended, told):
    with pytest.raises(RunnerError, match=told):
        pod_states.check_undisturbed(ended, "engine")


@pytest.mark.parametrize(
    ("failure", "status"), [("FailedMount", "ContainerCreating"), ("Failed", "ImagePullBackOff")]
)
def test_a_long_pull_is_not_cut_short_by_an_earlier_failure(failure, status):
    waiting = pod(
        status={"containerStatuses": [{"name": "engine", "state": {"waiting": {"reason": status}}}]}
    )
    failed = {"reason": failure, "type": "Warning", "message": "timed out", "lastTimestamp": "2"}
    pulls = [{"reason": "Pulling", "type": "Normal", "lastTimestamp": second} for second in "23"]
    before, after = (pod_states.wait_of_pod(waiting, "engine", [pull, failed]) for pull in pulls)
    assert before.patience_s < after.patience_s == math.inf


def await_start(monkeypatch, steps):
    """Each step is some seconds, the container's waiting reason, and the latest event's. Then it runs."""
    seconds, now = [step[1:] for step in steps for _ in range(step[0])], [0]
    monkeypatch.setattr(keeper, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def look():
        now[0] += 1
        if now[0] >= len(seconds):
            return [pod()]
        waiting = {"name": "engine", "state": {"waiting": {"reason": seconds[now[0]][0]}}}
        return [pod(status={"containerStatuses": [waiting]})]

    def events(_):
        about = {"fieldPath": "spec.containers{engine}"}
        return [{"reason": seconds[now[0]][1], "type": "Normal", "involvedObject": about}]

    manifest = {"metadata": {"name": "job"}, "spec": {"completions": 1}}
    job = keeper.Job({"settings": {}, "manifests": [manifest], "container": "engine", "mark": ""}, dict)
    job._look, job._events = look, events
    return job._await_start()


@pytest.mark.parametrize("last", [(40, "ImagePullBackOff", "Pulled"), (1, "ImagePullBackOff", "Failed")])
def test_a_slow_pull_that_succeeds_on_its_second_try_is_waited_for(monkeypatch, last):
    steps = [(15, "ErrImagePull", "Failed"), (300, "ImagePullBackOff", "Pulling"), last]
    assert await_start(monkeypatch, steps) == [pod()]


def test_a_pull_that_keeps_failing_is_given_up(monkeypatch):
    steps = [(15, "ErrImagePull", "Failed"), (5, "ImagePullBackOff", "Pulling")] * 10
    with pytest.raises(RunnerError, match="after 41 s, the image cannot be pulled"):
        await_start(monkeypatch, steps)


@pytest.mark.parametrize(
    ("taint", "kept_to", "waits"),
    [
        ("node.kubernetes.io/disk-pressure", "tainted", True),
        ("node.kubernetes.io/not-ready", None, True),
        ("node.kubernetes.io/disk-pressure", "another", False),
        ("dedicated", "tainted", False),
    ],
)
def test_only_a_passing_taint_on_a_node_that_the_pod_may_use_is_waited_out(taint, kept_to, waits):
    message = "preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling."
    pending = pod(status={"conditions": [{"type": "PodScheduled", "message": message}]}) | {"spec": {}}
    if kept_to:
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [kept_to]}]}
        pending["spec"]["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    node = {"metadata": {"name": "n", "labels": {HOSTNAME: "tainted"}}, "spec": {"taints": [{"key": taint}]}}
    wait = pod_states.wait_for_node(pending, lambda: [node])
    assert (wait.patience_s > 300, f"n has the taint {taint}" in str(wait)) == (waits, waits)


def test_time_in_a_queue_does_not_lengthen_the_deadline(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    beat, deadlines = heartbeat.Heartbeat("mark"), []
    for now[0], status in ((3000, {}), (3600, {"startTime": "a"}), (3700, {"startTime": "a"})):
        deadlines.append(beat.patch({"status": status})["spec"]["activeDeadlineSeconds"])
    assert deadlines == [60, 60, 160]


def test_a_job_of_another_host_is_abandoned_only_once_it_is_silent(monkeypatch):
    jobs = [heartbeat.Heartbeat(mark).patch({}) for mark in ("another-boot:1:name", owner.own_mark())]
    by_hand = {"metadata": {}}
    assert not any(map(heartbeat.is_abandoned, [*jobs, by_hand]))
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    assert [heartbeat.is_abandoned(job) for job in (jobs[0], by_hand)] == [True, False]
