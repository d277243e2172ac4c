"""Docker images: from a name to a digest, and keeping a baseline's image on the runner."""

import hashlib
import queue
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from docker import DockerClient
from docker.errors import APIError, ImageNotFound
from docker.models.images import Image

from tokendyno.common.errors import BuildError, InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.launch.docker_daemon import REFUSED, connect, docker_faults

COMMIT_LABEL = "org.opencontainers.image.revision"
_KEPT = "tokendyno-baseline"
_SILENCE_S = 900  # the SDK sets no limit on a pull
_NAME = re.compile(
    r"(?P<repository>\w[\w.:/-]*?)(:(?P<tag>\w[\w.-]*))?(@(?P<digest>\w+:[0-9a-f]+))?", re.ASCII
)
_SHA = re.compile(r"[0-9a-f]{7,40}")
_SHA_IN_TAG = re.compile(r"(?<![0-9a-f])[0-9a-f]{40}(?![0-9a-f])|(?<=^sha-)[0-9a-f]{7,}")
_VERSION_IN_TAG = re.compile(r"v?(\d+\.\d+(\.\d+)?((rc|\.post)\d+)?)")
_ABSENT = re.compile(r"manifest unknown|name unknown|not found|no matching manifest|does not exist", re.I)
_NO_SUCH_REPOSITORY = re.compile(r"denied|insufficient_scope|does not exist", re.I)


def _parts(name: str) -> re.Match[str]:
    if parts := _NAME.fullmatch(name):
        return parts
    remedy = "write it as REPOSITORY:TAG or REPOSITORY@sha256:DIGEST"
    raise InputError(f"'{name}' is not an image name", remedy)


def repository_of(name: str) -> str:
    return _parts(name)["repository"]


@contextmanager
def _docker(doing: str) -> Iterator[DockerClient]:
    with closing(connect()) as client, docker_faults(doing):
        yield client


@contextmanager
def _registry(doing: str, name: str) -> Iterator[DockerClient]:
    """Tells an image that does not exist, which a bisect skips, from a registry that fails or refuses."""
    with _docker(f"{doing} {name}") as client:
        try:
            yield client
        except APIError as error:
            text = str(error.explanation)
            absent = _is_unpublished(name, text) if REFUSED.search(text) else _ABSENT.search(text)
            if not absent:
                raise
            remedy = "check the name and tag; a private image needs `docker login`"
            raise BuildError(f"cannot {doing} {name}: {text}", remedy) from error


def _is_unpublished(name: str, refusal: str) -> bool:
    """A bare name is one of Docker Hub's official images, which are all public, or else a local one.

    Under any other name, the same refusal may come from a lost login.
    """
    return "/" not in repository_of(name) and bool(_NO_SUCH_REPOSITORY.search(refusal))


def _present(reference: str) -> Image | None:
    _parts(reference)
    with _docker(f"look for the image {reference}") as client, suppress(ImageNotFound):
        return client.images.get(reference)
    return None


def named(name: str, digest: str | None = None) -> Build:
    """What the name alone tells."""
    tag = _parts(name)["tag"] or ""
    commit, version = _SHA_IN_TAG.search(tag), _VERSION_IN_TAG.match(tag)
    sha, release = commit[0] if commit else None, version[1] if version else None
    return Build(image=name, digest=digest, commit=sha, version=release)


def find(name: str, digest: str | None = None) -> Build | None:
    """The image as it is on this runner; with a digest, exactly that one."""
    image = _present(digest or name)
    if image is None:
        return None
    ours = (one for one in _registry_digests(image) if _same_repository(one, name))
    build = named(name, digest or next(ours, image.id))
    # The version label is left alone: images inherit Ubuntu's.
    labelled = (image.labels.get(label, "") for label in ("ai.vllm.build.commit", COMMIT_LABEL))
    return build.replace(commit=build.commit or next(filter(_SHA.fullmatch, labelled), None))


def _registry_digests(image: Image) -> list[str]:
    """None for an image that was built here, though Docker 29 and Podman list one for it too."""
    origin = image.attrs.get("Identity") or {}  # from Docker 29.2
    if origin.get("Build") and not origin.get("Pull"):
        return []
    return [one for one in image.attrs.get("RepoDigests") or () if not one.startswith("localhost/")]


def _same_repository(one: str, other: str) -> bool:
    short = {repository_of(name).removeprefix("docker.io/").removeprefix("library/") for name in (one, other)}
    return len(short) == 1


def latest_digest(name: str) -> str:
    """Where a tag points now: in its registry, unless the image was made on this runner."""
    here = _present(name)
    if here and not _registry_digests(here):
        return str(here.id)
    try:
        with _registry("look up", name) as client:
            return f"{repository_of(name)}@{client.images.get_registry_data(name).id}"
    except RunnerError as error:
        if here and _is_unpublished(name, error.problem):  # or else the image here may be a stale one
            return str(here.id)
        raise


def pull(name: str, digest: str | None, progress: Progress) -> Build:
    reference = digest or name
    if reference.startswith("sha256:"):
        raise BuildError(f"the image {name} ({reference[:19]}) was made on a runner and is not on this one")
    progress.note(f"pulling {reference}")
    parts, layers = _parts(reference), {}
    with _registry("pull", reference) as client:
        for event in _pull_events(client, parts["repository"], parts["digest"] or parts["tag"] or "latest"):
            if "error" in event:
                raise APIError(event["error"], explanation=event["error"])
            if event.get("status") == "Downloading":
                layers[event["id"]] = event["progressDetail"].get("current", 0)
            progress.advance("pulling", f"{sum(layers.values()) / 1e6:,.0f} MB")
    if build := find(name, digest):
        return build
    raise RunnerError(f"the pull of {reference} ended early", "try again; then run `tokendyno doctor`")


def _pull_events(client: DockerClient, repository: str, tag: str) -> Iterator[dict[str, Any]]:
    events: queue.SimpleQueue[dict[str, Any] | Exception | None] = queue.SimpleQueue()

    def read() -> None:
        try:
            for event in client.api.pull(repository, tag, stream=True, decode=True):
                events.put(event)
        except APIError as error:
            events.put(error)
        except Exception as error:  # a broken stream surfaces as any of urllib3's errors
            events.put(ConnectionError(error))
        events.put(None)

    threading.Thread(target=read, daemon=True).start()
    try:
        while (event := events.get(timeout=_SILENCE_S)) is not None:
            if isinstance(event, Exception):
                raise event
            yield event
    except queue.Empty:
        problem = f"the pull of {repository} has made no progress for {_SILENCE_S // 60} minutes"
        raise RunnerError(problem, "check this runner's connection to the registry") from None


def size_of(reference: str) -> int:
    image = _present(reference)
    if image is None:
        return 0
    # With containerd's image store, only the listing counts the unpacked layers in every Docker 29.
    with _docker("list the images") as client:
        listed = [one["Size"] for one in client.api.images() if one["Id"] == image.id]
    return int(max(image.attrs.get("Size", 0), *listed, 0))


def forget(reference: str) -> None:
    """Drops one name. Docker deletes the image when no other name and no container needs it."""
    with _docker(f"remove the image {reference}") as client, suppress(APIError):
        client.images.remove(reference)


def keep(digest: str, key: str) -> None:
    """Names the image after the baseline and the digest, and drops the baseline's older names."""
    repository = f"{_KEPT}/{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    tag = digest.rpartition(":")[2]
    with _docker(f"keep the image {digest}") as client:
        with suppress(ImageNotFound):
            client.images.get(digest).tag(repository, tag)
        names = [name for image in client.images.list(repository) for name in image.tags]
    newest = f"{repository}:{tag}"
    if newest in names:
        for name in names:
            if name.startswith(f"{repository}:") and name != newest:
                forget(name)


def find_kept(digest: str) -> str | None:
    """The id of a kept image. Its own digest is forgotten once no tag of its repository is left."""
    with _docker("look for the baseline's image") as client:
        found = client.images.list(filters={"reference": f"{_KEPT}/*:{digest.rpartition(':')[2]}"})
    return found[0].id if found else None
