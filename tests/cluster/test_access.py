"""What a Pod may do in the namespace as it is shipped, and how the harness logs in."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import IMAGE, PYTHON, hardware

pytestmark = [pytest.mark.real, pytest.mark.waiting, pytest.mark.xdist_group("access")]
VLLM = {"engine": "vllm", "image": IMAGE, "model": "org/m", "hardware": "cpu", "workloads": "chat"}


@pytest.fixture
def as_shipped(cluster):
    cluster.kubectl("apply", "-f", cluster.shipped / "role.yaml", namespace=None)
    yield
    cluster.set_pod_security("privileged", "privileged")


@pytest.fixture
def python_by_claims(cluster):
    """A Pod's spec that gets this host's Python through volumes which the administrator has made."""
    paths = {f"python-{at}": path for at, path in enumerate(PYTHON)}
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadOnlyMany"]}
    for name, path in paths.items():
        cluster.create("PersistentVolume", name, modes | {"capacity": size, "hostPath": {"path": path}})
        cluster.create(
            "PersistentVolumeClaim", name, modes | {"resources": {"requests": size}, "volumeName": name}
        )
    cluster.kubectl("wait", "pvc", *paths, "--for=jsonpath={.status.phase}=Bound")
    mounts = [{"name": name, "mountPath": path, "readOnly": True} for name, path in paths.items()]
    yield {
        "containers": [{"name": "engine", "volumeMounts": mounts}],
        "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in paths],
    }
    cluster.kubectl("delete", "pvc,pv", *paths, "--wait=false")


def test_an_engine_is_admitted_and_measured(project, scripted, as_shipped, python_by_claims):
    project.write({"a": scripted(mounts=[], hardware="h100")}, hardware=hardware(python_by_claims))
    assert "Security" not in project.tokendyno("doctor")
    project.tokendyno("run")
    assert project.cases["a/h100/chat"]["metrics"]["output_tokens_per_s"] > 0


def test_ranks_and_the_job_that_fetches_weights_are_admitted(project, cluster, as_shipped):
    project.write({"a": VLLM | {"nodes": 2}}, hardware=hardware(wait_minutes=0.1))
    manifests = project.tokendyno("list").partition("\n")[2].partition("\n  - a/cpux2/chat")[0]
    cluster.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f", "-", text=manifests)
    # Only the scheduler says this, and it sees only Pods that were admitted.
    assert '"tokendyno-weights" not found' in project.tokendyno("run", expect=4)


def test_a_mount_of_the_node_is_refused_and_doctor_says_so_first(project, scripted, as_shipped, tmp_path):
    project.write({"a": scripted(mounts=[f"{tmp_path}:/host"])}, hardware=hardware())
    for command in ("doctor", "run"):
        output = project.tokendyno(command, expect=4)
        assert 'PodSecurity "baseline:latest": hostPath volumes' in output
        assert "by claims in `kubernetes.pod`" in output
    assert "listening" not in project.logs


@pytest.mark.parametrize(
    ("enforce", "warn", "expect", "told"),
    [
        ("privileged", "privileged", 0, "not known to enforce Pod Security"),
        ("baseline", "restricted", 0, 'the cluster says: would violate PodSecurity "restricted'),
        ("restricted", "restricted", 4, 'would violate PodSecurity "restricted'),
    ],
)
def test_doctor_stops_only_for_the_enforced_level(
    project, cluster, scripted, as_shipped, enforce, warn, expect, told
):
    cluster.set_pod_security(enforce, warn)
    project.write({"a": scripted(mounts=[])}, hardware=hardware())
    assert told in project.tokendyno("doctor", expect=expect)


@pytest.mark.parametrize("gives", ["token", "certificate"])
def test_two_kubeconfigs_and_a_v1_plugin(project, cluster, scripted, tmp_path, gives):
    config, keys = yaml.safe_load(Path(cluster.kubeconfig).read_text()), cluster.folder / "k/pki"
    (user,) = config.pop("users")
    status = user["user"]
    if gives == "certificate":
        status = {
            "clientCertificateData": (keys / "admin.crt").read_text(),
            "clientKeyData": (keys / "admin.key").read_text(),
        }
    version = "client.authentication.k8s.io/v1"
    (tmp_path / "credential").write_text(json.dumps({"apiVersion": version, "status": status}))
    user["user"] = {"exec": {"apiVersion": version, "command": "cat", "args": [str(tmp_path / "credential")]}}
    (tmp_path / "a").write_text(yaml.safe_dump(config))
    (tmp_path / "b").write_text(yaml.safe_dump({"users": [user]}))
    project.env["KUBECONFIG"] = f"{tmp_path}/a:{tmp_path}/b"
    project.write({"a": scripted()}, hardware=hardware())
    assert "on 2 nodes" in project.tokendyno("doctor")
