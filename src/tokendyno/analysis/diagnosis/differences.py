"""What differs between two starts: the first place to look after a regression."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tokendyno.data.evidence import Facts
from tokendyno.data.launch import Build, Mount, Site
from tokendyno.data.measurement_key import Difference
from tokendyno.data.records import PROGRAM, Provenance
from tokendyno.data.redaction import redacted
from tokendyno.data.settings import by_option, changed, written_settings
from tokendyno.data.specs import Target
from tokendyno.engines import ENGINES

# Packages that run kernels or touch every token come before the hundreds that do not.
_HOT_PACKAGES = (
    "torch", "triton", "flash", "xformers", "nccl", "cublas", "cudnn", "cutlass", "kernel", "deep", "habana",
    "rocm", "aiter", "transformers", "tokenizers",
)  # fmt: skip
_CAPACITY_NOISE = 0.02  # engines size the cache from the memory that is free at start-up
_MOST_WARNINGS = 5
_NOT_LOGGED = "(not logged)"


def differences(before: Provenance, after: Provenance) -> tuple[Difference, ...]:
    """The likeliest causes first. What only one of the starts could tell is unknown, not different."""
    before, after = redacted(before), redacted(after)  # an earlier release hid less
    old, new = before.facts, after.facts
    return (
        *_known_and_changed("build", before.build.label, after.build.label),
        *_as_written(before, after),
        *_following_the_workloads(before.target, after.target),
        *(_observed(old, new) if old != Facts() and new != Facts() else ()),
        *_known_and_changed("model revision", before.model_revision, after.model_revision),
        *_known_and_changed("device", before.device, after.device),
        *_known_and_changed("driver", before.driver, after.driver),
        *_packages(old.packages, new.packages),
    )


def _known_and_changed(what: str, before: str | None, after: str | None) -> Iterable[Difference]:
    return changed({what: before}, {what: after}) if before and after else ()


def _mounts(before: Provenance, after: Provenance) -> Iterator[Difference]:
    """The same content at another path, as in another checkout, is no difference."""
    old, new = (
        {mount.input_name: mount.host for mount in map(Mount.written_as, one.target.mounts)}
        for one in (before, after)
    )
    for change in changed(old, new):
        content = before.inputs.get(change.what)
        if not content or content != after.inputs.get(change.what):
            yield change


def changes_under_test(before: Provenance, after: Provenance) -> list[Difference]:
    """Those that somebody made, as opposed to what follows from the runner or the workloads."""
    before, after = redacted(before), redacted(after)
    return [
        *_known_and_changed("build", before.build.label, after.build.label),
        *_known_and_changed("engine version", before.facts.version, after.facts.version),
        *_known_and_changed("engine commit", before.facts.commit, after.facts.commit),
        *_as_written(before, after),
    ]


def _as_written(before: Provenance, after: Provenance) -> Iterator[Difference]:
    same_program = before.inputs.get(PROGRAM, "") == after.inputs.get(PROGRAM)
    old, new = (written_settings(one.target, same_program=same_program) for one in (before, after))
    yield from changed(old, new)
    yield from _mounts(before, after)
    for name, value in after.inputs.items():
        yield from _known_and_changed(f"fingerprint of {name}", before.inputs.get(name), value)


def _following_the_workloads(before: Target, after: Target) -> Iterator[Difference]:
    """A launch is sized for all of a target's workloads, so adding one can change it for the others."""
    engine = ENGINES.get(after.engine)
    if engine is None or after.url or before.demand == after.demand:
        return
    version = engine.version_of(after, Build())
    site = Site(port=0, container=after.in_container, version=version, model=after.model, hub_cache="")
    old, new = (engine.command(after.replace(demand=one.demand), site) for one in (before, after))
    arguments = changed(by_option(old.argv), by_option(new.argv))
    for change in (*arguments, *changed(old.env, new.env, "variable ")):
        yield change.replace(what=f"{change.what} (sized for the target's workloads)")


def _observed(before: Facts, after: Facts) -> Iterator[Difference]:
    yield from _known_and_changed("engine version", before.version, after.version)
    yield from _known_and_changed("engine commit", before.commit, after.commit)
    for change in changed(before.choices, after.choices):  # a build may stop logging what it still does
        yield change.replace(before=change.before or _NOT_LOGGED, after=change.after or _NOT_LOGGED)
    old, new = before.kv_capacity_tokens, after.kv_capacity_tokens
    if old and new and abs(new / old - 1) > _CAPACITY_NOISE:
        yield Difference(what="KV capacity", before=f"{old:,} tokens", after=f"{new:,} tokens")
    slow = [line for kind, line in after.slow_paths.items() if kind not in before.slow_paths]
    yield from (Difference(what="new slow path", after=line) for line in slow)
    yield from _new_warnings(before.warnings, after.warnings, shown=slow)


def _new_warnings(before: Sequence[str], after: Sequence[str], shown: Sequence[str]) -> Iterator[Difference]:
    known = set(before)
    unseen = (line for line in after if line not in known)
    new = [line for line in unseen if not any(line in one or one in line for one in shown)]
    yield from (Difference(what="new warning", after=line) for line in new[:_MOST_WARNINGS])
    if len(new) > _MOST_WARNINGS:
        yield Difference(what="further new warnings", after=str(len(new) - _MOST_WARNINGS))


def _packages(before: Mapping[str, str], after: Mapping[str, str]) -> list[Difference]:
    found = changed(before, after, "package ") if before and after else ()
    return sorted(found, key=lambda one: (not any(hot in one.what for hot in _HOT_PACKAGES), one.what))


def baseline_caveats(old: Provenance, provenance: Provenance) -> tuple[str, ...]:
    """What may move the numbers, though the baseline still applies."""
    notes = []
    if old.host and provenance.host and old.host != provenance.host:
        notes.append(f"the baseline was measured on host {old.host}, this run on {provenance.host}")
    if old.driver and provenance.driver and old.driver != provenance.driver:
        notes.append(f"the driver changed from {old.driver} to {provenance.driver}")
    if (old.model_revision is None) != (provenance.model_revision is None):
        side = "the baseline" if provenance.model_revision else "this run"
        notes.append(f"the model revision of {side} is unknown, so the weights may differ")
    return tuple(notes)
