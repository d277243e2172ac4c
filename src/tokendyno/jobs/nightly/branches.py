"""The history's branch and others of `origin`, worked on in a scratch clone, never in the checkout."""

import base64
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tokendyno.common.errors import RunnerError
from tokendyno.common.git import git
from tokendyno.common.secrets import remember
from tokendyno.data.store.history import append_night
from tokendyno.data.verdicts import Summary
from tokendyno.jobs.nightly import job

_BOT = {
    "user.name": "github-actions[bot]",
    "user.email": "41898282+github-actions[bot]@users.noreply.github.com",
    "commit.gpgsign": "false",
}


class Clone:
    def __init__(self, folder: Path, origin: str) -> None:
        self.folder = folder
        self._origin = origin

    def commit(self, message: str) -> bool:
        """False if nothing has changed."""
        _git(self.folder, "add", "--all", "--force")
        if not _git(self.folder, "status", "--porcelain"):
            return False
        _git(self.folder, "commit", "--quiet", f"--message={message}")
        return True

    def push(self, branch: str, *, force: bool = False) -> None:
        source = "+HEAD" if force else "HEAD"
        _git(self.folder, "push", "--quiet", "--", self._origin, f"{source}:refs/heads/{branch}")


@contextmanager
def clone(branch: str) -> Iterator[Clone]:
    """The branch's tip; an empty folder if there is no such branch yet."""
    origin = _origin()
    with tempfile.TemporaryDirectory(prefix="tokendyno-branch-") as name:
        folder, ref = Path(name), f"refs/heads/{branch}"
        _git(folder, "init", "--quiet")
        if _git(folder, "ls-remote", "--", origin, ref):
            _git(folder, "fetch", "--quiet", "--depth=1", "--", origin, ref)
            _git(folder, "checkout", "--quiet", "FETCH_HEAD")
        yield Clone(folder, origin)


def _origin() -> str:
    origin = _git(Path.cwd(), "remote", "get-url", "origin")
    return str(Path(origin).absolute()) if Path(origin).is_dir() else origin


def usable_name(branch: str) -> str:
    """Git keeps branches like files, so a branch `a` leaves no room for `a/b`. Then that becomes `a-b`."""
    folder, instead = branch.partition("/")[0], branch.replace("/", "-")
    # In an empty folder, since the checkout's settings may hold credentials of their own.
    with tempfile.TemporaryDirectory(prefix="tokendyno-branch-") as empty:
        listed = _git(Path(empty), "ls-remote", "--", _origin(), f"refs/heads/{folder}*")
    names = [line.partition("refs/heads/")[2] for line in listed.splitlines()]
    if instead in names and branch not in names:  # it stays in use after the obstacle has gone
        return instead
    for name in names:
        if name == folder or name.startswith(f"{branch}/"):
            job.warn(f"git allows no branch {branch} beside the branch {name}, so {instead} takes its place")
            return instead
    return branch


def top_folder() -> Path:
    """Of the checkout."""
    return Path(_git(Path.cwd(), "rev-parse", "--show-toplevel"))


def in_repository(path: Path) -> Path | None:
    """Where a path of the checkout lies in a clone; None if it is outside."""
    top = top_folder()
    return path.resolve().relative_to(top) if path.resolve().is_relative_to(top) else None


def _environment() -> dict[str, str]:
    """The token travels in the environment: not on a command line, and never in a file."""
    settings = dict(_BOT)
    token = os.environ.get("GITHUB_TOKEN")
    if token and (server := os.environ.get("GITHUB_SERVER_URL")):
        credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        remember(credentials)
        settings[f"http.{server}/.extraheader"] = f"Authorization: Basic {credentials}"
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def _git(folder: Path, *arguments: str) -> str:
    done = git("-C", folder, *arguments, env=_environment())
    if done.returncode:
        remedy = "the job needs `contents: write`, and no branch rule may cover tokendyno/*"
        if arguments[0] != "push":
            remedy = "run this in a git checkout whose `origin` can be reached"
        raise RunnerError(f"`git {arguments[0]}` failed: {done.stderr.strip()[-1000:]}", remedy)
    return done.stdout.strip()


BRANCH = "tokendyno/history"
_PUSHES = 3


@contextmanager
def history_folder() -> Iterator[Path | None]:
    """None, with a warning, if it cannot be had: no night should be lost for want of the earlier ones."""
    with ExitStack() as stack:
        folder = None
        try:
            folder = stack.enter_context(clone(usable_name(BRANCH))).folder
        except RunnerError as error:
            job.warn(f"going on without the history: {error.problem}")
        yield folder


def record_night(summary: Summary, also: Callable[[Path], None] | None = None) -> None:
    """`also` makes further changes in the history's folder."""

    def change(folder: Path) -> None:
        append_night(folder, summary)
        if also:
            also(folder)

    change_history(f"Add the night of {summary.started_at:%Y-%m-%d}", change)


def change_history(message: str, change: Callable[[Path], None]) -> None:
    for attempt in range(1, _PUSHES + 1):
        try:
            name = usable_name(BRANCH)
            with clone(name) as branch:
                change(branch.folder)
                if branch.commit(message):
                    branch.push(name)
            return
        except RunnerError:  # another run may have pushed first
            if attempt == _PUSHES:
                raise
