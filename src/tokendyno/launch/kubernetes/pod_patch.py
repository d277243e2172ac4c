"""Adds the user's `kubernetes.pod` to a Pod of ours."""

from collections.abc import Iterator
from typing import Any

from tokendyno.launch.kubernetes import Object

ENGINE, FETCH = "engine", "fetch"  # our containers' names


def patched(pod: Object, patch: Object) -> Object:
    """The engine's container, and any sidecar, stay out of the Pod that fetches weights."""
    (ours,) = pod["spec"]["containers"]
    merged: Object = _merged(pod, patch)
    fetches, containers = ours["name"] == FETCH, merged["spec"]["containers"]
    merged["spec"]["containers"] = [one for one in containers if (one.get("name") == FETCH) == fetches]
    return merged


def mounted_paths(patch: Object) -> list[str]:
    """Where the user's own volumes appear in the engine's container."""
    containers = (patch.get("spec") or {}).get("containers") or ()
    mounts = (mount for one in containers if one["name"] == ENGINE for mount in one.get("volumeMounts") or ())
    return [str(mount.get("mountPath")) for mount in mounts]


def _merged(ours: Any, theirs: Any) -> Any:
    """Mappings merge, and null removes a key. Lists add up, but items with the same name merge."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        both = ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
        return {key: value for key, value in both.items() if value is not None}
    if isinstance(ours, list) and isinstance(theirs, list):
        merged = list(ours)
        places = {_identity(item): at for at, item in enumerate(ours) if _identity(item)}
        for item in theirs:
            at = places.get(_identity(item))
            if at is None:
                merged.append(item)
            else:
                merged[at] = _merged(merged[at], item)
        return merged
    return theirs


def _identity(item: Any) -> str | None:
    """One volume can be mounted in several places, so a mount goes by its path."""
    name = item.get("mountPath") or item.get("name") if isinstance(item, dict) else None
    return name and str(name)


def dropped(sent: Any, stored: Any, path: str = "") -> Iterator[str]:
    """The paths of the keys that the API server did not keep. It takes a misspelt one without complaint."""
    if isinstance(sent, list) and isinstance(stored, list):
        for one, kept in zip(sent, stored, strict=False):
            yield from dropped(one, kept, path)
    elif isinstance(sent, dict) and isinstance(stored, dict):
        for key, value in sent.items():
            if key in stored:
                yield from dropped(value, stored[key], f"{path}{key}.")
            elif value:  # it leaves out what is empty or false
                yield path + key
