"""Outputs here are composed around each tool's wording."""

import subprocess

import pytest

from tests.support.histories import History
from tokendyno.common.errors import BuildError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.launch.builds import repository
from tokendyno.launch.builds.runner_faults import fault_in

PIP_RETRY = (
    "WARNING: Retrying (Retry(total={}, connect=None)) after connection broken by 'NewConnectionError("
    "'Failed to establish a new connection: [Errno -3] Temporary failure in name resolution')': /simple/x/"
)
PIP_NOT_FOUND = "ERROR: No matching distribution found for x"
APT_WARNING = (
    "W: Failed to fetch http://mirror.example/InRelease  Temporary failure resolving 'mirror.example'"
)
CURL = "curl: (6) Could not resolve host: files.example"
DISK = "a.cu:9:1: fatal error: error writing to /tmp/cc1.s: No space left on device"
COMPILER = "csrc/ops.cpp:12:5: error: 'scale' was not declared in this scope"
FAULTS = {
    "start Docker": [
        "Cannot connect to the Docker daemon at unix:///run/d.sock. Is the docker daemon running?",
        "ERROR: failed to connect to the docker API at unix:///run/d.sock; check if the path is correct",
        "permission denied while trying to connect to the docker API at unix:///run/d.sock",
    ],
    "network": [
        "error: Request failed after 3 retries\n  Caused by: dns error: failed to lookup address information",
        "  ├─▶ error sending request for url (https://index.example/x)\n  ╰─▶ operation timed out",
        'go: x@v1: Get "https://proxy.example/x": dial tcp: lookup proxy.example: no such host',
        'failed to do request: Head "https://registry.example/v2/": net/http: TLS handshake timeout',
        f"{PIP_RETRY.format(1)}\n{PIP_RETRY.format(0)}\n{PIP_NOT_FOUND}",
        f"{APT_WARNING}\nReading package lists...\nE: Unable to locate package gcc",
        "fatal: unable to access 'https://git.example/x/': Could not resolve host: git.example",
        f"{CURL}\nWarning: Problem : timeout. Will retry in 1 seconds. 1 retries left.\n{CURL}",
        "npm error request failed, reason: getaddrinfo EAI_AGAIN registry.example",
        "urllib.error.HTTPError: HTTP Error 503: Service Unavailable",
    ],
    "disk space": [DISK, f"{DISK}\n[8/9] Building b.o\n{COMPILER}", "write /x: disk quota exceeded"],
    "docker login": [
        "pull access denied for org/base, repository does not exist or may require 'docker login'",
        "ERROR: failed to solve: org/base:1: pull access denied, repository does not exist",
        "failed to resolve source metadata for registry.example/base:1: unexpected status: 403 Forbidden",
        'Head "https://registry.example/v2/base/manifests/1": no basic auth credentials',
        "ERROR: failed to authorize: failed to fetch oauth token: unexpected status: 401 Unauthorized",
    ],
    "rate limit": [
        "toomanyrequests: try later",
        "unexpected status from HEAD request: 429 Too Many Requests",
    ],
}
THE_REVISIONS = [
    "pull access denied for biulder, repository does not exist or may require 'docker login'",
    "failed to resolve source metadata for docker.io/library/biulder:latest: pull access denied",
    "ERROR: failed to solve: org/base:2: not found",
    "ERROR: failed to solve: csrc/a.cu: permission denied: unknown",
    COMPILER,
    PIP_NOT_FOUND,
    f"{PIP_RETRY.format(4)}\n{COMPILER}",
    f"{PIP_RETRY.format(4)}\n{PIP_NOT_FOUND}",
    f"{PIP_RETRY.format(0)}\nCMake Error at CMakeLists.txt:3 (add_library): Cannot find source file",
    f"{PIP_RETRY.format(0)}\nSuccessfully installed y-1\n{PIP_NOT_FOUND}",
    f"{APT_WARNING}\nmake: *** No rule to make target 'all'",
    f"{CURL}\nWarning: Problem : timeout. Will retry in 1 seconds. 1 retries left.\nmake: *** Error 1",
    f"{CURL}\n{COMPILER}",
    f'{CURL}\na.cu(7): error: identifier "scale" is undefined',
    "Caused by: dns error\nResolved 9 packages in 2s\nModuleNotFoundError: No module named 'x'",
    f"ccache: warning: No space left on device\n{COMPILER}",
    f'{COMPILER}\n   12 |     fail("No space left on device", scale);',
]


def under_buildkit(output, command="make"):
    """As step 7, beside a step that goes well, and above a long excerpt of the Dockerfile."""
    lines = [f"#7 [build 2/3] RUN {command}"]
    for line in output.splitlines():
        lines += [f"#7 1.25 {line}", "#8 1.30 Successfully installed z-1"]
    failure = f'process "/bin/sh -c {command}" did not complete successfully: exit code: 1'
    lines += [f"#7 ERROR: {failure}", "#8 CANCELED", "------", f" > [build 2/3] RUN {command}:", "------"]
    lines += [f"  {number} | >>>     {command} \\" for number in range(10, 50)]
    return "\n".join([*lines, f"ERROR: failed to build: failed to solve: {failure}"])


@pytest.mark.parametrize("wrap", [str, under_buildkit])
@pytest.mark.parametrize(("remedy", "output"), [(remedy, one) for remedy in FAULTS for one in FAULTS[remedy]])
def test_the_runners_fault_is_named_with_its_remedy(remedy, output, wrap):
    fault = fault_in(wrap(output))
    assert remedy in fault.remedy
    assert fault.line in wrap(output)


@pytest.mark.parametrize("wrap", [str, under_buildkit])
@pytest.mark.parametrize("output", THE_REVISIONS)
def test_trouble_that_the_build_got_past_leaves_the_blame_with_the_revision(output, wrap):
    assert fault_in(wrap(output)) is None


def test_a_step_that_succeeded_is_not_blamed():
    assert fault_in(f"#5 0.1 {CURL}\n#5 0.2 {DISK}\n#5 DONE 0.3s\n{under_buildkit('Error 1')}") is None


def test_the_dockerfiles_own_words_are_no_fault():
    assert fault_in(under_buildkit(COMPILER, "make || echo maybe no space left on device")) is None


@pytest.mark.parametrize(("said", "raised"), [(CURL, RunnerError), ("fatal: not our ref", BuildError)])
def test_submodules_out_of_reach_are_the_runners_fault(tmp_path, monkeypatch, said, raised):
    history = History(tmp_path / "engine")
    commit = history.commit(**{".gitmodules": ""})
    real_git = repository.git

    def git(*arguments):
        if "submodule" in arguments:
            return subprocess.CompletedProcess(arguments, 1, "", said)
        return real_git(*arguments)

    monkeypatch.setattr(repository, "git", git)
    with pytest.raises(raised, match="submodules") as caught:
        repository.Repository(str(history.folder), Progress()).check_out(commit, tmp_path / "tree")
    assert type(caught.value) is raised
