import os
import sys

import pytest

from tests.support.nvml import DRIVER, GIB, StandInGpus
from tokendyno.cli import main
from tokendyno.data.launch import Grant
from tokendyno.jobs.doctor import host
from tokendyno.jobs.doctor.containers import image_folder, what_is_lacking
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.lease import lock_path, try_lock
from tokendyno.launch.runtimes import container
from tokendyno.launch.runtimes.base import Leftover

ON_H100 = {"hardware": "h100"}


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    return lambda count=1, **fields: StandInGpus(tmp_path, count, **fields).load(monkeypatch)


def test_with_no_matrix_nothing_is_a_problem(doctor, gpus, monkeypatch):
    gpus().set(DRIVER, error="!18")
    monkeypatch.setattr(host, "find_leftovers", lambda: [Leftover("container left-1", None)])
    status, said = doctor()
    assert status == 0
    for text in [
        "version mismatch",
        "fix: reboot",
        "does not answer",
        "left-1",
        "tokendyno clean",
        "no target",
    ]:
        assert text in said


@pytest.mark.parametrize("arguments", [("--matrix", "perf_tests/matrix.yaml"), ("-m", "h100")])
def test_a_matrix_that_was_asked_for_must_exist(doctor, arguments):
    status, said = doctor(*arguments)
    assert status == 2
    assert "no matrix at" in said


def test_a_ready_runner(doctor, gpus):
    gpus(8)
    status, said = doctor("-m", "h100", big=ON_H100 | {"devices": 8})
    assert status == 0
    assert "8 x NVIDIA H100 80GB HBM3, 85.5 GB, driver 580.95.05" in said
    assert "3350 GB/s and 989 TFLOPS (published)" in said
    assert "PROBLEM" not in said


def test_absent_hardware_stops_only_when_it_is_named_or_all(doctor, gpus):
    gpus(name="Tesla T4")
    targets = {"here": {}, "elsewhere": ON_H100 | {"image": "needs/docker:1"}}
    assert doctor(**targets)[0] == 0
    assert doctor("-m", "cpu or h100", **targets)[0] == 4
    assert doctor(elsewhere=ON_H100)[0] == 4


def test_a_broken_driver_stops_only_its_own_targets(doctor, gpus):
    gpus().set(DRIVER, error="!9")
    assert doctor("-m", "cpu", a={}, b=ON_H100)[0] == 0
    assert doctor(a={}, b=ON_H100)[0] == 4


def test_a_busy_device_stops_only_the_targets_that_cannot_avoid_it(doctor, gpus):
    gpus(2).set(0, job_pid=4242, job_bytes=70 * GIB, reasons=0x40, uncorrected=3)
    status, said = doctor(one=ON_H100)
    assert status == 0
    for text in ["process 4242 holds 70.0 GiB", "hardware_thermal", "3 uncorrected"]:
        assert text in said
    status, said = doctor(one=ON_H100, two=ON_H100 | {"devices": 2})
    assert status == 4
    assert "this stops two/h100x2\n" in said


def test_another_runs_engine_is_no_problem(doctor, gpus):
    gpus(used_bytes=70 * GIB)
    with try_lock(lock_path("nvidia", ACCELERATORS["nvidia"].detect()[0])):
        status, said = doctor(one=ON_H100)
    assert status == 0
    assert "another tokendyno run holds 1 of the 1" in said


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"image": "some/image:1"}, "start Docker"),
        ({"command": ["no-such-program", "{port}"]}, "`no-such-program`, which is missing"),
        ({"env": {"A": "x${TOKENDYNO_TEST_UNSET}"}}, "${TOKENDYNO_TEST_UNSET}, which is not set"),
        ({"api_key_env": "TOKENDYNO_TEST_UNSET"}, "needs an API key"),
        ({"engine": "vllm", "command": ["true"], "model": "/no/such/model"}, "does not exist"),
        ({"tokenizer": sys.executable}, "cannot read the tokenizer"),
    ],
)
def test_what_stops_a_target_comes_with_its_fix(doctor, target, expected):
    status, said = doctor(t=target)
    assert status == 4
    assert expected in said
    assert "fix: " in said.partition("PROBLEM")[2].split("\n")[1]
    assert doctor(fine={}, t=target | {"tags": ["rare"]})[0] == 0
    assert doctor("--tag", "rare", fine={}, t=target | {"tags": ["rare"]})[0] == 4


def test_a_program_without_its_extra(doctor, tmp_path, monkeypatch):
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')  # sees no packages
    (tmp_path / "transformers").write_text(f"#!{tmp_path}/python\n")
    for name in ("python", "transformers"):
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    status, said = doctor(t={"engine": "transformers", "model": str(tmp_path)})
    assert status == 4
    assert "needs torch, fastapi" in said
    assert "pip install 'tokendyno[cpu]" in said


@pytest.mark.parametrize(
    ("limits", "status", "text"), [((1024, 1024), 4, "ulimit -Hn"), ((1024, 9000), 0, "up to 9,000")]
)
def test_open_files(doctor, monkeypatch, limits, status, text):
    monkeypatch.setattr(host.resource, "getrlimit", lambda _: limits)
    result = doctor(prompts=1024, t={})
    assert result[0] == status
    assert text in result[1]


@pytest.mark.parametrize(("free", "status"), [(1e6, 4), (2e9, 0)])
def test_disk_space(doctor, monkeypatch, free, status):
    monkeypatch.setattr(host, "free_bytes", lambda _: free)
    result = doctor(t={})
    assert result[0] == status
    assert "free some space" in result[1]


@pytest.mark.parametrize(
    ("grant", "enough", "problem"),
    [
        (Grant(runtime="habana"), {"Runtimes": {"habana": {}}}, "no `habana` runtime"),
        (Grant(cdi_devices=("nvidia.com/gpu=0",)), {"CDISpecDirs": ["/etc/cdi"]}, "CDI"),
    ],
)
def test_what_the_daemons_description_shows(grant, enough, problem):
    assert problem in what_is_lacking({"Runtimes": {"runc": {}}, "CDISpecDirs": None}, grant)[0]
    assert what_is_lacking(enough, grant) is None


@pytest.mark.real
def test_a_container_is_tried_with_the_device(docker_client, llamacpp_image, request, monkeypatch, gpus):
    address = os.environ.get("DOCKER_HOST", "")
    doctor = request.getfixturevalue("doctor")
    monkeypatch.setenv("DOCKER_HOST", address)
    gpus()  # no daemon has these
    status, said = doctor(t=ON_H100 | {"image": llamacpp_image})
    assert status == 4
    assert f"cannot start a container of {llamacpp_image}" in said
    monkeypatch.setattr(ACCELERATORS["nvidia"], "grant", lambda *_: Grant(cap_add=("SYS_NICE",)))
    status, said = doctor(t=ON_H100 | {"image": llamacpp_image})
    assert status == 4  # as under Podman, which starts the container and ignores the request
    assert "starts, but without a device of 'h100'" in said
    monkeypatch.setattr(
        ACCELERATORS["nvidia"], "grant", lambda *_: Grant(device_files=("/dev/null:/dev/nvidia0",))
    )
    status, said = doctor(t=ON_H100 | {"image": llamacpp_image})
    assert status == 0
    assert "starts with a device of 'h100'" in said
    status, said = doctor(t={"image": llamacpp_image})
    assert "starts on this host's network" in said
    options = container.container_options
    monkeypatch.setattr(
        container, "container_options", lambda launch: options(launch) | {"network_mode": "none"}
    )
    status, said = doctor(t={"image": llamacpp_image})
    assert status == 4  # as under rootless Docker
    assert "do not share this host's loopback" in said
    left = docker_client.containers.list(all=True, ignore_removed=True)
    assert not [one for one in left if one.attrs["Config"]["Entrypoint"] == ["sh"]]


def test_images_are_looked_for_where_docker_29_keeps_them():
    info = {"DockerRootDir": "/big/docker", "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
    assert str(image_folder(info)) == "/var/lib/containerd"
    assert str(image_folder(info | {"DriverStatus": []})) == "/big/docker"


def test_one_model_that_cannot_be_had_does_not_end_its_shard(doctor, tmp_path):
    targets = {"good": {}, "bad": {"engine": "llamacpp", "command": ["true"], "model": "/no/such.gguf"}}
    assert doctor(**targets)[0] == 4
    assert main(["nightly", "plan", "--matrix", "matrix.yaml"]) == 0
    status, said = doctor("--plan=plan.json", "--shard=cpu-1", **targets)
    assert (status, "/no/such.gguf does not exist" in said) == (0, True)
