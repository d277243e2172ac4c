"""What engines and accelerators hand to a runtime and to the load generator."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import JsonValue

from tokendyno.data.base import Spec
from tokendyno.data.specs import Limits
from tokendyno.data.workload import Api, Sampling

LOOPBACK = "127.0.0.1"


class Build(Spec):
    """The code under test, resolved once per run."""

    image: str | None = None  # as the user named it
    digest: str | None = None  # starts exactly this image again: `name@sha256:...`, or a local image id
    commit: str | None = None
    version: str | None = None  # from a tag, a label or a release name
    checkout: Path | None = None  # fills `{checkout}`

    @property
    def identity(self) -> str:
        """The same only for the same code. Empty where nothing tells, as for a local program."""
        return self.commit or self.digest or ""

    def is_surely(self, other: "Build") -> bool:
        return bool(self.identity) and self.identity == other.identity

    @property
    def label(self) -> str:
        digest = self.digest and self.digest.rpartition(":")[2][:12]
        parts = (self.image or self.version, self.commit[:10] if self.commit else digest)
        return " ".join(part for part in parts if part) or "local"


class Site(Spec):
    """What is known only at launch. Paths are those that the engine sees."""

    host: str = LOOPBACK  # to bind to
    interface: str = "lo"  # on which the ranks of one engine meet
    rank: str = "0"  # of this node, where an engine spans several
    leader: str = LOOPBACK  # the address of rank 0
    port: int
    container: bool
    version: str | None = None  # of the engine; None means the newest
    model: str  # a Hub id, or the path of a local folder or of the GGUF file
    revision: str | None = None
    hub_cache: str  # the folder that holds `models--*`
    cache: str = ""  # a folder of the host for what a local engine keeps between starts
    checkpoint: dict[str, JsonValue] = {}  # the model's config.json, once it is fetched


class Command(Spec):
    """An engine's part of a launch."""

    argv: tuple[str, ...]  # in a container, what follows the entrypoint
    entrypoint: tuple[str, ...] | None = None  # None keeps the image's own
    # Values may hold `${NAME}`; a variable that is only an unset `${NAME}` is left out.
    env: dict[str, str] = {}
    compile_caches: tuple[str, ...] = ()  # container folders worth keeping per image


class Grant(Spec):
    """An accelerator's part of a launch: what gives the engine its devices."""

    env: dict[str, str] = {}
    gpus: tuple[str, ...] = ()
    cdi_devices: tuple[str, ...] = ()
    device_files: tuple[str, ...] = ()
    runtime: str | None = None
    cap_add: tuple[str, ...] = ()
    group_add: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()


class Mount(Spec):
    host: str  # a path, or the name of a Docker volume
    inside: str
    writable: bool = False

    @classmethod
    def written_as(cls, text: str) -> Self:
        """From an entry of a target's `mounts`."""
        host, _, inside = text.removesuffix(":rw").partition(":")
        return cls(host=host, inside=inside or host, writable=text.endswith(":rw"))

    @property
    def input_name(self) -> str:
        """The same in every checkout."""
        return f"mount {Path(self.host).name if self.inside == self.host else self.inside}"


class Launch(Spec):
    """All that a runtime needs to start a program on this host."""

    port: int = 0
    argv: tuple[str, ...]
    env: dict[str, str] = {}
    image: str | None = None
    entrypoint: tuple[str, ...] | None = None
    grant: Grant = Grant()
    mounts: tuple[Mount, ...] = ()
    limits: Limits = Limits()
    open_files: int | None = None
    docker_args: tuple[str, ...] = ()
    cwd: Path | None = None


class OfflineCommand(Spec):
    """An engine's own batch benchmark. Its result is read from what it prints."""

    command: Command
    beside_server: bool = False  # runs inside the live engine's container instead of loading its own model
    quit_after: str | None = None  # needs a terminal, and a `q` once its screen matches this pattern


@dataclass(frozen=True)
class Dialect:
    """How to ask one server for a stream: `body(prompt, output_tokens, sampling)` is posted to `path`."""

    api: Api
    path: str
    body: Callable[[str, int, Sampling], dict[str, Any]]
    optional_fields: tuple[str, ...] = ()  # those that it sends, of the fields that a server may refuse
    keep_alive: bool = True  # whether a connection can carry another request after a stream
    limit_field: str = "max_tokens"
    takes_salt: bool = False  # whether `cache_salt` keeps a request apart from all that have another

    @property
    def form(self) -> tuple[str, ...]:
        return (self.api, self.limit_field, *self.optional_fields)
