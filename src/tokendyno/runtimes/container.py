"""An engine as a Docker container, inside its keeper."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from docker.errors import NotFound

from tokendyno.data.errors import RunnerError
from tokendyno.runtimes.daemon import connect, docker_faults


class Container:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._created = False

    def start(self) -> int:
        # Not `run`: it would pull silently, and leave the container behind if it could not start.
        with docker_faults(f"start a container of {self._options['image']}"):
            self._container = connect().containers.create(**self._options)
            self._created = True
            self._container.start()
            self._container.reload()
        return int(self._container.attrs["State"]["Pid"])

    def output(self) -> Iterator[bytes]:
        with suppress(RunnerError), docker_faults("read the log"):  # `wait` reports a lost daemon
            yield from self._container.logs(stream=True, follow=True)

    def wait(self) -> dict[str, Any]:
        with docker_faults("watch the engine's container"):
            status = self._container.wait()["StatusCode"]
            time.sleep(0.3)  # a daemon that shuts down stops its containers first: that is no crash
            self._container.reload()
        status = 128 - status if status > 128 else status  # a signal, as subprocess writes it
        return {"status": status, "out_of_memory": self._container.attrs["State"]["OOMKilled"]}

    def remove(self, grace_s: int) -> None:
        if self._created:
            with docker_faults("remove the engine's container"), suppress(NotFound):
                self._container.stop(timeout=grace_s)
                self._container.remove(force=True, v=True)
