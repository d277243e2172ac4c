"""A git history that is only ever read: a local repository in place, a remote one through a mirror."""

import hashlib
import os
import re
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from tokendyno.common.errors import BuildError, DynoError, InputError, RunnerError
from tokendyno.common.folders import cache_folder
from tokendyno.common.git import REMOTE, git
from tokendyno.common.progress import Progress
from tokendyno.common.secrets import scrub
from tokendyno.data.nights import SHORT_SHA
from tokendyno.data.store.files import exclusive
from tokendyno.launch.builds.runner_faults import fault_in

_FULL_SHA = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_KEPT_SUBJECTS = 12  # every night's file holds them, and a longer list explains no step
_LONGEST_SUBJECT = 120
_CHECK_ACCESS = "check the repository's address, and that `git ls-remote` works on this runner"


class Commit(NamedTuple):
    sha: str
    parents: tuple[str, ...]
    author: str
    subject: str


def _output(doing: str, *arguments: str | Path, remedy: str = "") -> str:
    done = git(*arguments)
    if done.returncode:
        raise RunnerError(f"cannot {doing}: {done.stderr.strip()[-500:]}", remedy)
    return done.stdout


def is_remote(address: str) -> bool:
    return bool(REMOTE.match(address)) and not os.path.isdir(address)  # noqa: PTH112


def branch_tip(address: str, branch: str) -> str:
    """Where a branch points now. Nothing is downloaded."""
    if not is_remote(address):
        return Repository(address, Progress()).resolve(branch)
    name = branch if branch == "HEAD" else f"refs/heads/{branch}"
    listing = _output(f"reach {address}", "ls-remote", "--", address, name, remedy=_CHECK_ACCESS)
    if not listing:
        raise InputError(f"{address} has no branch '{branch}'", "correct `track` in the matrix")
    return listing.split()[0]


def clean_head(work_tree: str) -> str | None:
    """The commit that a work tree holds, unless it has been edited since."""
    status = git("--no-optional-locks", "-C", work_tree, "status", "--porcelain", "--untracked-files=no")
    return None if status.returncode or status.stdout else Repository(work_tree, Progress()).find("HEAD")


@cache
def last_subjects(address: str, commit: str) -> dict[str, str]:
    """By short SHA, newest first. Empty unless the commit is at hand: nothing is fetched for them."""
    try:
        commits = Repository(address, Progress()).up_to(commit, _KEPT_SUBJECTS)
    except DynoError:
        return {}
    # Scrubbed first, since a secret that is cut short is no longer recognized.
    return {one.sha[:SHORT_SHA]: scrub(one.subject)[:_LONGEST_SUBJECT] for one in commits}


class Repository:
    def __init__(self, address: str, progress: Progress) -> None:
        self._progress = progress
        self._remote = is_remote(address)
        self._fetched = False
        if self._remote:
            self.address = address
            self._folder = cache_folder("mirrors", hashlib.sha256(address.encode()).hexdigest()[:16])
            return
        self._folder = Path(address).expanduser().resolve()
        self.address = str(self._folder)
        found = git("-C", self._folder, "rev-parse", "--git-dir")
        if found.returncode:
            problem = f"{address} is not a git repository: {found.stderr.strip()}"
            raise InputError(problem, "give the folder of a clone, or a URL")

    def find(self, revision: str) -> str | None:
        """The full name of a commit that is at hand."""
        name = f"{revision}^{{commit}}"
        found = git("-C", self._folder, "rev-parse", "--quiet", "--verify", "--end-of-options", name)
        return found.stdout.strip() if _FULL_SHA.fullmatch(found.stdout.strip()) else None

    def resolve(self, revision: str) -> str:
        """The full name of a commit. A mirror is brought up to date first, unless the name cannot move."""
        if self._remote and not (_FULL_SHA.fullmatch(revision) and self.find(revision)):
            self._fetch(revision)
        if sha := self.find(revision):
            return sha
        if origin := self._origin:
            # A name such as HEAD~5 starts from this clone's HEAD, not from the origin's.
            start = re.split("[~^]", revision)[0]
            return origin.resolve((self.find(start) or start) + revision.removeprefix(start))
        remedy = "check the name; a shallow clone needs `git fetch --unshallow`"
        raise InputError(f"{self.address} has no commit '{revision}'", remedy)

    def between(self, good: str, bad: str) -> list[Commit]:
        """Along first parents, oldest first: the commits that `bad` has and `good` lacks."""
        linked = not git("-C", self._folder, "merge-base", "--is-ancestor", good, bad).returncode
        if not linked and self._origin:
            return self._origin.between(self._origin.resolve(good), self._origin.resolve(bad))
        return self._log("--first-parent", "--reverse", bad, f"^{good}")

    def up_to(self, revision: str, count: int) -> list[Commit]:
        """Along first parents, newest first."""
        sha = self.find(revision)
        return self._log("--first-parent", f"-{count}", sha) if sha else []

    def commit(self, sha: str) -> Commit:
        return self._holder(sha)._log("-1", sha)[0]

    def version(self, sha: str) -> str | None:
        """The latest release before a commit, as `0.31.0`, or `0.31.0+12` twelve commits later."""
        folder = self._holder(sha)._folder
        described = git("-C", folder, "describe", "--tags", "--long", "--match=v[0-9]*.*", sha).stdout
        parts = re.fullmatch(r"v(.+)-(\d+)-g\w+\n", described)
        if not parts:
            return None
        return parts[1] if parts[2] == "0" else f"{parts[1]}+{parts[2]}"

    def check_out(self, sha: str, tree: Path) -> None:
        """A clone of its own: `git worktree` would write to the source, and cannot go into an image."""
        if (holder := self._holder(sha)) is not self:
            holder.check_out(sha, tree)
            return
        doing = f"check out {sha[:10]} of {self.address}"
        source = _output(doing, "-C", self._folder, "rev-parse", "--git-common-dir").rstrip("\n")
        clone = ("clone", "--quiet", "--no-checkout", "--origin=origin")
        _output(doing, *clone, "--", self._folder / source, tree)
        if git("-C", tree, "cat-file", "-e", sha).returncode:  # a shallow source passes on only its branches
            _output(doing, "-C", tree, "fetch", "--quiet", "--update-shallow", "origin", sha)
        _output(doing, "-C", tree, "checkout", "--quiet", "--detach", sha)
        if (tree / ".gitmodules").exists():
            self._add_submodules(tree)

    @cached_property
    def _origin(self) -> "Repository | None":
        """Where a shallow clone came from. It is read for the commits that the clone lacks."""
        if self._remote or git("-C", self._folder, "rev-parse", "--is-shallow-repository").stdout != "true\n":
            return None
        address = git("-C", self._folder, "config", "remote.origin.url").stdout.strip()
        return Repository(address, self._progress) if address else None

    def _holder(self, sha: str) -> "Repository":
        return self if self.find(sha) else self._origin or self

    def _add_submodules(self, tree: Path) -> None:
        # Relative addresses start from where the repository really lives.
        upstream = git("-C", self._folder, "config", "remote.origin.url").stdout.strip() or self.address
        git("-C", tree, "remote", "set-url", "--", "origin", upstream)
        done = git("-C", tree, "submodule", "update", "--quiet", "--init", "--recursive")
        git("-C", tree, "remote", "remove", "origin")  # its address may hold a password
        if not done.returncode:
            return
        if fault := fault_in(done.stderr):
            raise RunnerError(f"this runner cannot fetch the submodules: {fault.line}", fault.remedy)
        raise BuildError(f"cannot fetch the submodules: {done.stderr.strip()[-500:]}")

    def _log(self, *selection: str) -> list[Commit]:
        log = ("log", "-z", "--no-show-signature", "--format=%H%n%P%n%an%n%s")
        text = _output(f"read the history of {self.address}", "-C", self._folder, *log, *selection, "--")
        entries = (entry.split("\n", 3) for entry in text.split("\0") if entry)
        return [Commit(sha, tuple(parents.split()), *rest) for sha, parents, *rest in entries]

    def _fetch(self, revision: str) -> None:
        fetch = ("-C", str(self._folder), "fetch", "--quiet", "--prune", "--", self.address)
        with exclusive(self._folder.with_suffix(".lock"), self._progress):
            if not self._fetched:
                self._progress.note(f"fetching {self.address}")
                _output("make a mirror", "init", "--quiet", "--bare", self._folder)
                git("-C", self._folder, "symbolic-ref", "HEAD", "refs/default")
                wanted = ("+HEAD:refs/default", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
                _output(f"fetch {self.address}", *fetch, *wanted, remedy=_CHECK_ACCESS)
                self._fetched = True
            if _FULL_SHA.fullmatch(revision) and not self.find(revision):  # on no branch: a pull request's
                git(*fetch, f"{revision}:refs/wanted/{revision}")
