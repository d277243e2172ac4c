"""The connection to Docker, and its failures as runner faults."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from docker import DockerClient
from docker.errors import APIError, DockerException

from tokendyno.common.errors import RunnerError

_NO_DAEMON = (
    "start Docker, add this user to the `docker` group or set DOCKER_HOST; then run `tokendyno doctor`"
)
# A registry's answer to a missing or expired login. Most say the same of a repository that does not exist.
REFUSED = re.compile(
    r"pull access denied|(?:^|: )(?:denied|unauthorized)\b|resource is denied|insufficient_scope"
    r"|401 unauthorized|403 forbidden|no basic auth credentials|authentication required",
    re.IGNORECASE,
)
LOG_IN = "renew this runner's `docker login`, and check the repository's name"
_MAKE_CDI_SPEC = "generate a CDI spec: `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
_INSTALL_RUNTIME = "install the accelerator's container runtime and register it with Docker"
_REMEDIES = {  # by pattern
    "could not select device driver": "install the NVIDIA Container Toolkit and restart Docker",
    "failed to discover gpu vendor": f"install the NVIDIA Container Toolkit, and {_MAKE_CDI_SPEC}",
    "unresolvable cdi|cdi device injection failed": _MAKE_CDI_SPEC,
    "unsatisfied condition: cuda": "update the NVIDIA driver, or use an image built for an older CUDA",
    "unknown or invalid runtime|unknown runtime": _INSTALL_RUNTIME,
    "no space left": "free disk space under Docker's data root",
    "toomanyrequests|too many requests|rate limit": "log in to the registry with `docker login`",
    "error setting rlimit": "raise LimitNOFILE in Docker's systemd unit, or lower --ulimit in `docker_args`",
    "dial tcp": "check this runner's network",
    "executable file not found": "check the target's `command` against what the image holds",
}


@contextmanager
def docker_faults(doing: str) -> Iterator[None]:
    """Turns the SDK's errors into a RunnerError that reads "cannot <doing>: ..."."""
    try:
        yield
    except APIError as error:
        text = str(error.explanation or error)
        remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, text.lower())), None)
        remedy = remedy or (LOG_IN if REFUSED.search(text) else "run `tokendyno doctor`")
        raise RunnerError(f"cannot {doing}: {text}", remedy) from error
    except (DockerException, OSError) as error:  # the SDK's connection errors are OSErrors
        problem = f"cannot {doing}: the Docker daemon does not answer ({error})"
        raise RunnerError(problem, _NO_DAEMON) from error


def connect(timeout_s: int = 60) -> DockerClient:
    with docker_faults("reach Docker"):
        return DockerClient.from_env(timeout=timeout_s)
