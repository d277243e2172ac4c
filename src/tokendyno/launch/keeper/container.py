"""An engine as a Docker container, inside its keeper."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from docker.errors import APIError, NotFound

from tokendyno.common.errors import RunnerError
from tokendyno.common.signals import status_of_container
from tokendyno.launch.docker_daemon import connect, docker_faults

CACHE_LABEL = "tokendyno.cache-of"


class Container:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def start(self) -> int:
        # Not `run`: it would pull silently, and leave the container behind if it could not start.
        with docker_faults(f"start a container of {self._options['image']}"):
            client = connect()
            for volume in self._options.get("volumes", ()):
                if not volume.startswith("/"):  # labelled, so that `clean` drops it once its image is gone
                    labels = {CACHE_LABEL: self._options["image"]}
                    client.volumes.create(volume.partition(":")[0], labels=labels)
            self._container = client.containers.create(**self._options)
            self._container.start()
            self._container.reload()
        return int(self._container.attrs["State"]["Pid"])

    def output(self) -> Iterator[bytes]:
        with suppress(RunnerError), docker_faults("read the log"):  # `wait` reports a lost daemon
            yield from self._container.logs(stream=True, follow=True)

    def wait(self) -> dict[str, Any]:
        with docker_faults("watch the engine's container"):
            exit_code = self._container.wait()["StatusCode"]
            time.sleep(0.3)  # a daemon that shuts down stops its containers first: that is no crash
            self._container.reload()
        status = status_of_container(exit_code)
        return {"status": status, "out_of_memory": self._container.attrs["State"]["OOMKilled"]}

    def remove(self, grace_s: int) -> None:
        """By name, since a `create` that timed out may still have taken effect."""
        name = self._options["name"]
        with docker_faults(f"remove the container {name}"), suppress(NotFound):
            api = connect().api
            with suppress(APIError):  # a slow GPU teardown can fail the stop, and force still works
                api.stop(name, timeout=grace_s)
            api.remove_container(name, force=True, v=True)
