"""Whether two results measured the same thing. The gate, the history and `compare` all ask here."""

import hashlib
import json
from typing import Any, NamedTuple

from pydantic import JsonValue

from tokendyno.data.base import Spec
from tokendyno.data.catalog import DEFINITIONS_VERSION
from tokendyno.data.records import Provenance
from tokendyno.data.redaction import hidden_address, redacted
from tokendyno.data.roles import Role, fields_with
from tokendyno.data.specs import Target
from tokendyno.data.workload import Workload

_NOT_THE_WORK = set(fields_with(Workload, Role.NOT_THE_WORK))
_SETTINGS = set(fields_with(Target, Role.SETTING))


class Difference(Spec):
    what: str
    before: str | None = None
    after: str | None = None

    def __str__(self) -> str:
        return f"{self.what} {self.before or '(none)'} -> {self.after or '(none)'}"


class MeasurementKey(NamedTuple):
    """The build, its arguments and its limits are what is under test, so they never count."""

    provenance: Provenance
    workload: Workload
    prompt_file_sha256: str | None
    definitions: int = DEFINITIONS_VERSION

    def _requests(self) -> Any:
        """Without secrets: a baseline does not hold them, and a new key is not a new workload."""
        workload = self.workload.replace(replay=self.workload.replay and "a file")
        if workload.stress:  # its features and its fixed answers are the same with any of these
            workload = workload.replace(seed=None, duration_s=None, concurrency=None)
        return _without_unused_keys(redacted(workload))

    def _parts(self) -> dict[str, JsonValue]:
        requests = self._requests().model_dump(mode="json", exclude=_NOT_THE_WORK)
        return {
            "device": self.provenance.device,
            "device count": self.provenance.target.devices,
            "model": hidden_address(self.provenance.target.model),
            "model file": self.provenance.target.model_file,
            "model revision": self.provenance.model_revision,
            **{f"workload {key}": value for key, value in requests.items()},
            "prompt file's SHA-256": self.prompt_file_sha256,
            "metric definitions": self.definitions,
        }

    def differences(self, later: "MeasurementKey") -> tuple[Difference, ...]:
        """What makes `later` another measurement. Empty if nothing does."""
        before, after = self._parts(), later._parts()
        names = list(before | after)
        if None in (before["model revision"], after["model revision"]):
            names.remove("model revision")  # unknown is not different
        elif before["model revision"] == after["model revision"]:
            names.remove("model")  # the same weights, though another checkout keeps them at another path
        pairs = ((name, before.get(name), after.get(name)) for name in names)
        changed = ((name, old, new) for name, old, new in pairs if old != new)
        return tuple(
            Difference(what=name, before=_shown(old), after=_shown(new)) for name, old, new in changed
        )

    def digest(self) -> str:
        """Histories store it, so the same measurement must give the same digest in every release."""
        provenance, target = self.provenance, self.provenance.target
        weights = [provenance.model_revision or hidden_address(target.model), target.model_file]
        workload = self._requests().model_dump_json(exclude=_NOT_THE_WORK, exclude_defaults=True)
        work = [self.prompt_file_sha256, workload, self.definitions]
        parts = [provenance.device, target.devices, *weights, *work]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]


def settings_digest(provenance: Provenance) -> str:
    """Of what is under test besides the build. Secrets play no part."""
    settings = redacted(provenance).target.model_dump_json(include=_SETTINGS, exclude_defaults=True)
    return hashlib.sha256(settings.encode()).hexdigest()[:8]


def _without_unused_keys(value: Any) -> Any:
    """A key that a later release added counts only where it is switched on."""
    if isinstance(value, tuple):
        return tuple(map(_without_unused_keys, value))
    if not isinstance(value, Spec):
        return value
    used = {key: inner for key, inner in value if inner or key in type(value).model_fields}
    return value.model_validate({key: _without_unused_keys(inner) for key, inner in used.items()})


def _shown(value: JsonValue) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
