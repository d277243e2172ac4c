"""A real Kubernetes of two nodes (.ci/kube.sh), set up with the files that `tokendyno init` writes.

Its network is private, so the harness is run inside it. Images are empty, and mount this host's programs.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import yaml

from tests.support import real
from tests.support.project import wait_for
from tests.support.registry import Registry

NAMESPACE = "perf"
GATEWAY = "10.200.0.1"  # the API server's address, and the harness's
REPOSITORY = f"{GATEWAY}:5000/engine"
IMAGE = f"{REPOSITORY}:empty"
OWNED = "jobs,pods,secrets,services,networkpolicies"
_SCRIPT = real.ROOT / ".ci/kube.sh"
SYSTEM = ["/usr", "/bin", "/lib", "/lib64"]
PYTHON = sorted({*SYSTEM, sys.prefix, sys.base_prefix, str(real.ROOT)})  # what this interpreter needs


class Cluster:
    def __enter__(self):
        tools = os.environ.get("TOKENDYNO_TEST_KUBERNETES")
        real.need(tools, "no Kubernetes: run `.ci/kube.sh install`, and set TOKENDYNO_TEST_KUBERNETES")
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))  # for sockets
            self._env = os.environ | {"KUBE_TOOLS": tools, "KUBE_DIR": str(self.folder / "k"), "NODES": "2"}
            stack.callback(self._script, "down")
            self._script("up")
            (self._init,) = psutil.Process(int((self.folder / "k/pid").read_text())).children()
            self.inside = ["nsenter", "-t", str(self._init.pid), "-n"]
            self._kubectl = [
                *self.inside,
                f"{tools}/conda/bin/kubectl",
                f"--kubeconfig={self.folder}/k/kubeconfig",
            ]
            self.registry = stack.enter_context(Registry(self.folder))
            stack.enter_context(self._serving_images())
            self.registry.publish("empty", env=["PATH=/usr/bin:/bin"])
            self._grant_role()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _script(self, *arguments):
        subprocess.run([_SCRIPT, *arguments], env=self._env, check=True)

    @contextmanager
    def _serving_images(self):
        """A second registry on the first one's storage, where the nodes can reach it."""
        config = json.loads((self.folder / "config.yml").read_text()) | {"http": {"addr": f"{GATEWAY}:5000"}}
        (self.folder / "inside.yml").write_text(json.dumps(config))
        command = [*self.inside, real.program("docker-registry"), "serve", self.folder / "inside.yml"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                yield
            finally:
                server.kill()

    def _grant_role(self):
        init = [sys.executable, "-m", "tokendyno", "init", self.folder, f"--kubernetes={NAMESPACE}"]
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
        self.shipped = self.folder / "perf_tests/kubernetes"
        self.kubectl("apply", "-f", self.shipped / "role.yaml", namespace=None)
        self.set_pod_security("privileged", "privileged")  # the images need this host's programs
        self.kubeconfig = self.kubeconfig_of("tokendyno", f"{NAMESPACE}-runners")
        wait_for(lambda: self.get("serviceaccounts"))  # Pods are refused until the default one exists

    def set_pod_security(self, enforce, warn):
        labels = [f"pod-security.kubernetes.io/{mode}" for mode in (f"enforce={enforce}", f"warn={warn}")]
        self.kubectl("label", "namespace", NAMESPACE, *labels, "--overwrite")

    def kubeconfig_of(self, account, namespace):
        token = self.kubectl("create", "token", account, "--duration=6h", namespace=namespace).strip()
        config = yaml.safe_load((self.folder / "k/kubeconfig").read_text())
        config["users"][0]["user"] = {"token": token}
        path = self.folder / f"kubeconfig-{account}"
        path.write_text(yaml.safe_dump(config))
        return path

    def kubectl(self, *arguments, text=None, namespace=NAMESPACE):
        """As the administrator."""
        command = [*self._kubectl, *([f"--namespace={namespace}"] if namespace else []), *map(str, arguments)]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout

    def get(self, kinds, *options):
        return json.loads(self.kubectl("get", kinds, "--output=json", *options))["items"]

    def create(self, kind, name, spec, version="v1", namespace=NAMESPACE, **more):
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec} | more
        self.kubectl("create", "-f", "-", text=json.dumps(manifest), namespace=namespace)

    def ours(self, kinds=OWNED):
        return self.get(kinds, "--selector=app.kubernetes.io/managed-by=tokendyno")

    def running(self):
        """Our Pods that run, by rank."""
        pods = [pod for pod in self.ours("pods") if pod["status"]["phase"] == "Running"]
        return sorted(pods, key=lambda pod: pod["metadata"]["name"])

    def give_gpus(self, node, count, product):
        """For the scheduler only: no device appears."""
        patch = json.dumps({"status": {"capacity": {"nvidia.com/gpu": str(count)}}})
        self.kubectl("patch", "node", node, "--subresource=status", f"--patch={patch}")
        self.kubectl("label", "node", node, f"nvidia.com/gpu.product={product}", "--overwrite")

        def allocatable():
            (found,) = self.get("nodes", f"--field-selector=metadata.name={node}")
            return found["status"]["allocatable"].get("nvidia.com/gpu") == str(count)

        wait_for(allocatable)

    def processes(self, name=None):
        found = self._init.children(recursive=True)
        return [process for process in found if name in (None, _or_nothing(process.name))]

    def processes_of(self, pod):
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        return [
            one
            for one in self.processes()
            if container in _or_nothing(Path(f"/proc/{one.pid}/cgroup").read_text)
        ]

    def adopt(self, project):
        """The project's commands then run in the cluster's network, under the Role, and without Docker."""
        project.wrapper = self.inside
        project.env |= {"KUBECONFIG": str(self.kubeconfig), "DOCKER_HOST": "unix:///none"}
        project.env["TOKENDYNO_CACHE"] = str(project.folder / "cache")
        return project


def _or_nothing(read):
    """A process may end at any moment."""
    try:
        return read()
    except (OSError, psutil.Error):
        return ""


def hardware(pod=None, **settings):
    """Entries for a matrix. `pod` is the spec of `kubernetes.pod`."""
    kubernetes = {"namespace": NAMESPACE, **settings} | ({"pod": {"spec": pod}} if pod else {})
    return {
        "cpu": {"accelerator": "cpu", "kubernetes": kubernetes},
        "h100": {"accelerator": "nvidia", "device": "H100", "kubernetes": kubernetes},
    }


def scripted(tokenizer, *options, **keys):
    """A target that is the scripted server in a Pod."""
    server = [
        sys.executable,
        str(real.ROOT / "tests/support/scripted_engine.py"),
        "--host={host}",
        "--port={port}",
    ]
    target = {"engine": "openai", "command": [*server, *map(str, options)], "image": IMAGE, "mounts": PYTHON}
    return (
        target | {"model": "m", "tokenizer": str(tokenizer), "hardware": "cpu", "workloads": ["chat"]} | keys
    )
