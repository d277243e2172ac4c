"""A matrix of a bundle's one case, so that its reader needs nothing of the user's project."""

import shlex
from collections.abc import Iterator
from typing import Any

import yaml

from tokendyno.common.secret_places import HIDDEN
from tokendyno.data.catalog import COST
from tokendyno.data.launch import Build
from tokendyno.data.records import Provenance
from tokendyno.data.specs import Case, Policy, Target
from tokendyno.data.verdicts import CaseResult
from tokendyno.report import bundle_fields
from tokendyno.report.bundle_fields import listed
from tokendyno.report.markdown import escape, fenced

_YOUR_SERVER = "http://127.0.0.1:8000"
_YOUR_CLONE = "./engine"
_BEFORE = "_BEFORE"  # ends the name of a variable that holds the reference's value


def matrix_for(result: CaseResult, reference: Provenance | None) -> str:
    """Empty for a case that never ran. It has the build's recipe, and no variable's value."""
    case, ran = result.case, result.provenance
    if not (case and ran):
        return ""
    target = case.target
    hardware = {"accelerator": target.hardware.accelerator, "device": target.hardware.device}
    workload = listed(case.workload, bundle_fields.WORKLOAD, defaults=False)
    files = {"prompt_file": case.workload.prompt_file, "replay": case.workload.replay}
    workload |= {key: file.name for key, file in files.items() if file}
    metrics = [metric for metric in case.policy.metrics if metric != COST]  # the price stays private
    keys = _target(target, ran) | _judging(case.policy)
    keys["reference"] = _reference(ran, reference) if reference else None
    keys |= {"hardware": target.hardware.name, "workloads": case.workload_name}
    matrix = {
        "hardware": {target.hardware.name: _given(hardware)},
        "workloads": {case.workload_name: workload},
        "targets": {target.name: _given(keys) | {"metrics": metrics}},
    }
    return yaml.safe_dump(matrix, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)


def reproduction(result: CaseResult, reference: Provenance | None) -> list[str]:
    """Paragraphs of Markdown."""
    case, ran = result.case, result.provenance
    if not (case and ran):
        return []
    command = ["tokendyno", "run", "--matrix", "matrix.yaml"]
    if ran.build.commit and _is_built(case.target, ran.build):
        command += ["--commit", ran.build.commit]
    if reference and _reference(ran, reference):
        command += ["--against", "reference"]
    steps = ["In this folder:", fenced(shlex.join(command))]
    needs = [f"- {escape(need)}" for need in _needs(case, matrix_for(result, reference))]
    return [*steps, "First:", "\n".join(needs)] if needs else steps


def _needs(case: Case, matrix: str) -> Iterator[str]:
    target = case.target
    if target.url:
        yield f"Start the server at {_YOUR_SERVER}."
    if target.nodes > 1:
        yield f"Add `nodes: {target.nodes}` and your cluster to matrix.yaml."
    if _YOUR_CLONE in matrix:
        yield f"Clone the engine into {_YOUR_CLONE}."
    if target.env and not target.url:
        yield f"Export {', '.join(target.env)}. A bundle holds no variable's value."
    if before := [f"{name}{_BEFORE}" for name in target.env if f"${{{name}{_BEFORE}}}" in matrix]:
        yield f"Export {', '.join(before)} with what the good build had."
    if HIDDEN in matrix:
        yield f"Fill in or take out each {HIDDEN} in matrix.yaml."
    if case.workload.file:
        yield f"Put {case.workload.file.name} beside it. A bundle holds no prompt."


def _target(target: Target, ran: Provenance) -> dict[str, Any]:
    keys: dict[str, Any] = listed(target, bundle_fields.TARGET, defaults=False)
    keys["require"] = target.require
    keys["revision"] = target.revision or _hub_commit(ran)
    if target.url:
        return keys | {"url": _YOUR_SERVER}
    keys |= _launch(target, ran.build)
    if target.in_container:
        keys |= {"mounts": list(target.mounts), "docker_args": list(target.docker_args)}
    if target.build and _is_built(target, ran.build):
        recipe = listed(target.build, bundle_fields.RECIPE, defaults=False)
        keys["build"] = recipe | {"repo": _YOUR_CLONE}  # its address may be private
    return keys


def _launch(target: Target, build: Build) -> dict[str, Any]:
    """What a reference may have of its own."""
    return {
        "image": _pullable(build) or (None if _is_built(target, build) else build.image) or target.image,
        "command": list(target.command),
        "args": list(target.args),
        "env": {name: f"${{{name}}}" for name in target.env},
    }


def _reference(ran: Provenance, old: Provenance) -> dict[str, Any]:
    """Where it differs from the candidate. Empty if nothing that can be shared does."""
    if ran.target.url:
        return {}
    now, then = _launch(ran.target, ran.build), _launch(old.target, old.build)
    for name, value in old.target.env.items():
        if ran.target.env.get(name, value) != value:
            then["env"][name] = f"${{{name}{_BEFORE}}}"
    differs = {key: value for key, value in then.items() if value != now[key] and value is not None}
    if _is_built(ran.target, ran.build) and old.build.commit not in (None, ran.build.commit):
        differs.pop("image", None)
        differs["revision"] = old.build.commit
    return differs


def _pullable(build: Build) -> str | None:
    """The exact image, unless its digest is only this machine's."""
    return build.digest if build.digest and "@" in build.digest else None


def _is_built(target: Target, build: Build) -> bool:
    return bool(target.build and build.commit and (build.checkout or not _pullable(build)))


def _hub_commit(ran: Provenance) -> str | None:
    is_local = ran.target.model.startswith("/") or ran.target.url
    return None if is_local else ran.model_revision


def _judging(policy: Policy) -> dict[str, Any]:
    keys: dict[str, Any] = listed(policy, bundle_fields.POLICY, defaults=False)
    shares = {"default": policy.tolerance, **policy.tolerances}
    written = {metric: f"{100 * share:g}%" for metric, share in shares.items() if share}
    return keys | ({"tolerance": written} if written else {})


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value not in (None, [], {})}
