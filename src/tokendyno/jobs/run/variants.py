"""Which two builds a run sets against each other: the candidate, and the reference that confirms a change."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.common.errors import DynoError, InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secrets import remember
from tokendyno.data.launch import Build, Mount
from tokendyno.data.options import RunOptions
from tokendyno.data.records import PROGRAM, Arm, Provenance
from tokendyno.data.redaction import redacted
from tokendyno.data.roles import Role, fields_with
from tokendyno.data.specs import Hardware, Reference, Target
from tokendyno.jobs.run.stored_secrets import with_secrets_of
from tokendyno.launch.builds.recipes import uses_checkout
from tokendyno.launch.builds.resolve import prepare, prepare_revision, restore
from tokendyno.launch.inputs import fingerprint, inputs_of
from tokendyno.launch.runtimes import runtime_of
from tokendyno.matrix.secrets import target_secrets


class Variant(NamedTuple):
    """A target with its build resolved, ready to start."""

    target: Target
    build: Build


class Side(NamedTuple):
    """What one engine of a start is."""

    variant: Variant
    arm: Arm = "candidate"
    name: str = ""  # for progress; by default the arm


# Called only once a start is needed, since it may pull or build.
PrepareVariant = Callable[[], Variant]


def check_overrides(targets: Sequence[Target], options: RunOptions) -> None:
    if options.image and options.commit:
        raise InputError("an image and a commit cannot both be the build under test")
    if options.accept and options.against:
        raise InputError("a run against another build uses no baselines, so it cannot accept any")
    if options.replace and not options.accept:
        remedy = "add --accept (under pytest, --dyno-accept)"
        raise InputError("baselines are replaced only when accepting", remedy)
    if options.reason and not options.accept:
        raise InputError("a reason is kept only when accepting", "add --accept (under pytest, --dyno-accept)")
    narrow = "narrow the run to the targets in question with --case (under pytest, --dyno-case)"
    if options.image and len({target.engine for target in targets}) > 1:
        raise InputError("one image cannot stand in for targets of different engines", narrow)
    for target in targets:
        if options.image and not runtime_of(target).launches:
            raise InputError(f"{target.id} is a running server, so it cannot take an image", narrow)
        if options.commit and not target.build:
            raise InputError(f"{target.id} has no `build` recipe with which to build a commit", narrow)
        if options.against:
            named_reference(target, options.against)


def named_reference(target: Target, against: str | None) -> Reference | None:
    if against in (None, "reference"):
        if against and not target.reference:
            raise InputError(f"{target.id} has no `reference`", "add one, or name an image or a revision")
        return target.reference
    assert against
    if target.build and ":" not in against:  # git allows no colon in a revision's name
        return Reference(revision=against)
    if not target.image:
        problem = f"{target.id} has neither an image nor a `build` recipe, so '{against}' cannot be started"
        raise InputError(problem, "give the target a `reference`, and run against `reference`")
    return Reference(image=against)


def with_image(target: Target, image: str) -> Target:
    return target.replace(image=image, track=None, engine_version=None)


def candidate(target: Target, options: RunOptions, pinned: Build | None, progress: Progress) -> Variant:
    if options.commit:
        return Variant(target, prepare_revision(target, options.commit, progress))
    if options.image:
        target, pinned = with_image(target, options.image), None
    return Variant(target, prepare(target, progress, pinned))


def from_reference(tested: Variant, reference: Reference, progress: Progress) -> Variant:
    changes = reference.model_dump(exclude_none=True, exclude={"image", "revision"})
    target = tested.target.replace(**changes)
    if reference.url:
        target = target.replace(start=None, stop=None)
    if reference.revision:
        return Variant(target, prepare_revision(target, reference.revision, progress))
    if reference.image:
        target = with_image(target, reference.image)
        return Variant(target, prepare(target, progress))
    return Variant(target, Build() if reference.url else tested.build)


def by_reference(
    cases: Sequence[ScreenedCase], tested: Variant, against: str | None, progress: Progress
) -> list[tuple[list[ScreenedCase], PrepareVariant | None]]:
    """Baselines of one target may stem from different builds; each is confirmed against its own."""
    named = named_reference(tested.target, against)
    any_old = next((one.baseline.provenance for one in cases if one.baseline), None)
    if named and (against or not any_old):
        return [(list(cases), cache(partial(from_reference, tested, named, progress)))]
    groups: dict[str, tuple[list[ScreenedCase], PrepareVariant | None]] = {}
    for one in cases:
        old = one.baseline.provenance if one.baseline else any_old
        key, prepare_old = "", None
        if old and (named or can_start_again(old, tested)):
            key = old.model_dump_json(include={"target", "build", "inputs"})
            prepare_old = cache(partial(_for_baseline, tested, old, named, progress))
        groups.setdefault(key, ([], prepare_old))[0].append(one)
    return list(groups.values())


def _for_baseline(tested: Variant, old: Provenance, named: Reference | None, progress: Progress) -> Variant:
    """A named build only stands in. Were it slower than the baseline's, the runner would get the blame."""
    if named is None:
        return from_baseline(tested, old, progress)
    if can_start_again(old, tested):
        with suppress(DynoError):
            return from_baseline(tested, old, progress)
    if named.url:
        return from_reference(tested, named, progress)
    now = tested.target
    if not (named.image or named.revision or named.command) and old.build.label != tested.build.label:
        raise RunnerError(f"the `reference` names no build, and the baseline's was {old.build.label}")
    given = named.model_dump(exclude_none=True, include={"command", "args", "env"})
    unneeded = {name: type(value)() for name, value in given.items()}  # nor are the secrets in them
    as_then = _as_then(now, old.replace(target=old.target.replace(**unneeded)), progress)
    as_then = as_then.replace(image=now.image, track=now.track, url=now.url)
    variant = from_reference(tested._replace(target=as_then), named, progress)
    today = inputs_of(now)
    shared = {name: value for name, value in inputs_of(variant.target).items() if value == today.get(name)}
    _check_inputs(old, shared)  # where the reference names a file of its own, that is meant to differ
    return variant


def can_start_again(old: Provenance, tested: Variant) -> bool:
    """A local command, or a folder mounted as it is today, cannot be assumed to still be the old build."""
    if old.target.start or tested.target.start:
        return _is_told_another_build(old, tested)
    built = old.build.checkout or (old.build.commit and old.target.build)
    return bool(built or (old.build.digest and not uses_checkout(old.target)))


def _is_told_another_build(old: Provenance, tested: Variant) -> bool:
    """`start` runs today's scripts. Told the same build twice, it would blame their loss on the runner."""
    then, now = old.build, tested.build
    if old.target.start != redacted(tested.target).start:
        return False
    if uses_checkout(old.target) and not (then.checkout or (then.commit and old.target.build)):
        return False
    if then.identity:
        return then.identity != now.identity
    return then.image not in (None, now.image)  # the same tag means whatever it names today


def from_baseline(tested: Variant, old: Provenance, progress: Progress) -> Variant:
    """The old build, as it ran then. It raises rather than take on a change that is under test."""
    target = _as_then(tested.target, old, progress)
    _check_inputs(old, inputs_of(target))
    build = restore(target, old.build, progress)
    if not build:
        raise RunnerError(f"the baseline's build, {old.build.label}, is no longer to be had")
    return Variant(target, build)


def _as_then(now: Target, old: Provenance, progress: Progress) -> Target:
    """The recorded settings. Secrets were not stored, and paths and addresses belong to this runner."""
    if now.start and old.target.start != redacted(now).start:
        raise RunnerError("`start` has changed since the baseline")
    then = with_secrets_of(now, old.target, progress)
    of_today = fields_with(Target, Role.TODAY) + (fields_with(Target, Role.DEPLOYMENT) if now.start else [])
    target = then.replace(
        **{name: getattr(now, name) for name in of_today},
        hardware=_with_pod_of(then.hardware, now.hardware),
        mounts=[_mount_as_then(text, now, old) for text in then.mounts],
        command=_command_as_then(then, now),
    )
    for value in target_secrets(target, os.environ):  # it may take a `${NAME}` that today's matrix does not
        remember(value)
    return target


def _check_inputs(old: Provenance, inputs: Mapping[str, str]) -> None:
    """A build brings its own program. That of the host only starts it, and belongs to the runner."""
    changed = [
        name for name, value in inputs.items() if name != PROGRAM and old.inputs.get(name, value) != value
    ]
    if changed:
        raise RunnerError(f"it would get today's {' and '.join(changed)}, which the baseline did not have")


def _with_pod_of(then: Hardware, now: Hardware) -> Hardware:
    if then.kubernetes and now.kubernetes:
        return now.replace(kubernetes=now.kubernetes.replace(pod=then.kubernetes.pod))
    return now


def _is_gone(path: str, now: Target) -> bool:
    """Relative paths were stored as those of the checkout that measured the baseline, on whichever runner."""
    return now.on_this_host and path.startswith("/") and not Path(path).exists()


def _command_as_then(then: Target, now: Target) -> tuple[str, ...]:
    if then.command and now.command and not then.in_container and _is_gone(then.command[0], now):
        return (now.command[0], *then.command[1:])
    return then.command


def _mount_as_then(text: str, now: Target, old: Provenance) -> str:
    """Today's stands in where it is the same thing at another path."""
    then = Mount.written_as(text)
    today_text = {Mount.written_as(one).input_name: one for one in now.mounts}.get(then.input_name, text)
    today, content = Mount.written_as(today_text), old.inputs.get(then.input_name)
    if content and fingerprint(Path(today.host)) == content:
        return today_text
    if not _is_gone(then.host, now):
        return text
    if content or today == then or Path(today.host).name != Path(then.host).name:
        raise RunnerError(f"the baseline's mount {then.host} is not on this runner")
    return today_text
