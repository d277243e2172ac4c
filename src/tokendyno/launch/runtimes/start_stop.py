"""A server at a `url` that the target's own `start` and `stop` commands bring up and take down."""

import fcntl
import socket
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secret_places import HIDDEN
from tokendyno.common.web import server_root
from tokendyno.data.evidence import Crash
from tokendyno.data.launch import Build, Launch
from tokendyno.data.redaction import hidden_arguments, hidden_variable
from tokendyno.data.scripts import Values, argv_of, check_told, filled, placeholders, told_to_start
from tokendyno.data.specs import Script, Target
from tokendyno.data.store.files import write_bytes
from tokendyno.data.workload import Workload
from tokendyno.engines import ENGINES
from tokendyno.engines.logs.crashes import classify
from tokendyno.engines.logs.lines import read_lines
from tokendyno.launch.builds.recipes import with_checkout
from tokendyno.launch.own_deployment import OwnDeployment, note_of
from tokendyno.launch.runtimes import owner
from tokendyno.launch.runtimes.base import Deployment, Leftover, Server
from tokendyno.launch.runtimes.kept_server import KeptServer
from tokendyno.launch.runtimes.launches import environment, shell_line
from tokendyno.launch.runtimes.remote import RemoteRuntime

_SOURCES = {
    "image": "give the target an `image` of its own: one at a `url` takes none from `defaults`",
    "revision": "give the target `build: {repo: ...}`",
}


class StartStopServer(KeptServer):
    def __init__(
        self, start: Launch, own: OwnDeployment, noted: OwnDeployment, log: Path, lock: IO[str]
    ) -> None:
        super().__init__(own.url, log)
        self._start, self._own, self._noted = start, own, noted
        self._locks, self._removal_limit_s = (lock.fileno(),), 2 * own.limit_s + self._removal_limit_s

    def _order(self) -> dict[str, Any]:
        # Only `start` is marked: `clean` must not end a `stop` that has outlived the harness.
        start = {"start": self._start.argv, "mark": {owner.VARIABLE: owner.own_mark()}}
        return {"scripts": start | {"deployment": self._own.model_dump()}}

    def _remove(self) -> None:
        _take_down(self._own)

    def check_start_up(self, failure: Crash | None) -> None:
        """A full queue or a refused chart looks just like an engine that died without a word."""
        if not failure or classify(read_lines(self.log)):
            _write_note(self._noted.replace(pending=False))
            return
        ending = self.ending()
        what = f"`start` {ending}" if ending else failure.line
        last_line = "".join(deque(filter(str.strip, read_lines(self.log)), 1))[:300]
        problem = f"{what}, and its output names no crash" + (f"; it ends: {last_line}" if last_line else "")
        raise RunnerError(problem, f"read {self.log}; have `start` print the engine's log too")


class StartStopRuntime(RemoteRuntime):
    launches = True

    def takes(self, target: Target, build: Build) -> bool:
        return bool(target.start)

    @contextmanager
    def start(
        self, deployment: Deployment, log: Path, progress: Progress, offline: Workload | None = None
    ) -> Iterator[Server]:
        target, build = deployment.target, deployment.build
        check_told(target)
        values = _values(target, build)
        for name in sorted((told_to_start(target) | placeholders(target.stop)) - values.keys()):
            raise InputError(f"{target.id} has nothing to fill {{{name}}} with", _SOURCES[name])
        start, stop = (_launch(target, script, values) for script in (target.start, target.stop))
        url = server_root(str(target.url))
        own = OwnDeployment(
            url=url,
            ready_paths=ENGINES[target.engine].ready_paths_of(target),
            stop=stop.argv,
            env=environment(start),
            folder=target.scripts_folder,
            limit_s=target.startup_timeout_s,
            host=socket.gethostname(),
        )
        with _turn_at(url, progress) as lock:
            _check_vacant(own, progress)
            noted = _without_secrets(own, stop)
            _write_note(noted)
            server = StartStopServer(start, own, noted, log, lock)
            server.devices, server.command_line = self.devices(target), shell_line(start)
            with server:
                yield server

    def shown(self, target: Target, offline: Workload | None = None) -> str:
        values = _values(target, Build())
        start, stop = (shell_line(_launch(target, script, values)) for script in (target.start, target.stop))
        return f"{target.url}\nstart: {start}\nstop: {stop}"

    def check(self, target: Target) -> None:
        environment(_launch(target, target.start, _values(target, Build())))

    def leftovers(self) -> Iterator[Leftover]:
        for note in sorted(note_of("").parent.glob("*.json")):
            with suppress(BlockingIOError, FileNotFoundError), _lock(note) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                noted = OwnDeployment.model_validate_json(note.read_bytes())
                if noted.host in (None, socket.gethostname()):  # another host's lock may not show here
                    yield Leftover(f"the deployment at {noted.url}", partial(_stop_leftover, noted.url))


def _values(target: Target, build: Build) -> Values:
    known = {
        "image": build.digest or build.image or target.image,
        "revision": build.commit or build.version,
        "checkout": with_checkout("{checkout}", target, build),
    }
    values = {name: [value] for name, value in known.items() if value}
    return values | {"args": [filled(word, values) for word in target.args]}


def _launch(target: Target, script: Script | None, values: Values) -> Launch:
    assert script
    env = {name: filled(value, values) for name, value in target.env.items()}
    return Launch(argv=argv_of(script, values), env=env, cwd=target.scripts_folder)


def _without_secrets(own: OwnDeployment, stop: Launch) -> OwnDeployment:
    """For the disk. A variable's `${NAME}` is filled in again by whoever finds it there."""
    env = {name: hidden_variable(name, value) for name, value in stop.env.items()}
    plain = {name: value for name, value in env.items() if HIDDEN not in value}
    return own.replace(stop=hidden_arguments(own.stop), env=plain)


def _lock(note: Path) -> IO[str]:
    note.parent.mkdir(parents=True, exist_ok=True)
    return note.with_suffix(".lock").open("a")


@contextmanager
def _turn_at(url: str, progress: Progress) -> Iterator[IO[str]]:
    """An address serves one deployment at a time. The lock lasts while any process has its file open."""
    with _lock(note_of(url)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.note(f"  waiting for another tokendyno, which is using {url}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock


def _write_note(noted: OwnDeployment) -> None:
    write_bytes(note_of(noted.url), noted.model_dump_json().encode())


def _read_note(url: str) -> OwnDeployment:
    noted = OwnDeployment.model_validate_json(note_of(url).read_bytes())
    return noted.replace(env=environment(Launch(argv=noted.stop, env=noted.env)))


def _check_vacant(own: OwnDeployment, progress: Progress) -> None:
    """A server that is there already, or on its way, would be measured in place of the build under test."""
    if note_of(own.url).exists():
        progress.note("  running `stop` first, as the last deployment may still be there")
        last = _read_note(own.url)
        try:
            _take_down(own if last.stop == hidden_arguments(own.stop) else last)  # a note has no secrets
        except RunnerError as error:
            if last.pending:  # or else it may fail just because there is nothing left to stop
                raise RunnerError(error.problem, f"{error.remedy}; then run `tokendyno clean`") from error
    if own.is_taken():  # perhaps not ours, so it is not stopped
        problem = f"a server already answers at {own.url}, before `start` has run"
        raise RunnerError(problem, "take it down, be it only a gateway, or give the target another `url`")


def _take_down(own: OwnDeployment) -> None:
    own.run_stop(subprocess.DEVNULL)  # without a keeper there is no log, and `clean` knows no secret to hide
    own.await_gone()


def _stop_leftover(url: str) -> None:
    """It is tried once. Much later, the same `stop` could hit somebody else's deployment."""
    with _turn_at(url, Progress()), suppress(FileNotFoundError):
        last = _read_note(url)
        note_of(url).unlink()
        _take_down(last)
