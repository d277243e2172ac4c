"""Multiplies out a workload's axes, and works out what workloads ask of an engine."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tokendyno.data.specs import Demand
from tokendyno.data.workload import AUTO, Range, Workload, longest
from tokendyno.matrix import paths
from tokendyno.matrix.convert import build, policy_of
from tokendyno.matrix.layout import POLICY_KEYS, WORKLOAD_AXES
from tokendyno.matrix.nodes import Allowance, Node, echo

_Axis = list[dict[str, Node]]
_TEMPLATE_TOKENS = 16  # that a chat template puts around one earlier exchange
_OPEN_IN_A_REPLAY = 1024  # a guess: the file may be on another machine, and it depends on the engine
_OPEN_AT_ANY_RATE = 4096
_OPEN_UNDER_STRESS = 8


class Family(NamedTuple):
    """One entry of `workloads`: a workload for each point of its axes."""

    members: dict[str, Workload]
    policy: Node


def read_workloads(section: dict[str, Node], folder: Path) -> dict[str, Family]:
    allowance = Allowance()
    axes = {name: _axes(node) for name, node in section.items()}
    for name, node in section.items():
        count = math.prod(map(len, axes[name]))
        fixed = sum(entry.size for key, entry in node.entries.items() if key not in WORKLOAD_AXES)
        allowance.spend(node, count, count * fixed)
    taken: set[str] = set()
    return {name: _family(name, node, axes[name], folder, taken) for name, node in section.items()}


def _axes(node: Node) -> list[_Axis]:
    axes = [[{key: item} for item in node.listed(key)] for key in WORKLOAD_AXES if node.get(key)]
    for key in ("concurrency", "rate"):
        if auto := next((item for item in node.listed(key) if item.text.lower() == AUTO), None):
            raise auto.error(f"`{key}` takes numbers", f"to search for it, write `sweep: {{{key}: auto}}`")
    if lengths := node.get("lengths"):
        if node.get("input_tokens") or node.get("output_tokens"):
            raise lengths.key_place.error("give `lengths`, or `input_tokens` and `output_tokens`, not both")
        axes.append([_pair(item) for item in lengths.items])
    return axes


def _pair(node: Node) -> dict[str, Node]:
    match = re.fullmatch(r"(\d+) */ *(\d+)", node.text)
    if not match:
        raise node.error(f"{echo(node.text)} is not a pair of lengths", "write INPUT/OUTPUT, like 128/512")
    return {"input_tokens": node.holding(match[1]), "output_tokens": node.holding(match[2])}


def _family(name: str, node: Node, axes: list[_Axis], folder: Path, taken: set[str]) -> Family:
    policy_of(node)  # so that a mistake shows even while no target uses this workload
    fixed = node.only(Workload.model_fields).entries
    for key, what in (("prompt_file", "prompt file"), ("replay", "recording")):
        if file := node.get(key):
            fixed[key] = file.holding(paths.request_file(folder, file, what))
    varied = {key for axis in axes if len(axis) > 1 for key in axis[0]}
    members = {}
    for point in itertools.product(*axes):
        chosen = {key: value for step in point for key, value in step.items()}
        workload = build(Workload, node.holding(fixed | chosen))
        named = [(key, short) for key, short in WORKLOAD_AXES.items() if key in varied]
        member = name + "".join(f"-{short}{_label(getattr(workload, key))}" for key, short in named)
        if member.casefold() in taken:
            raise node.key_place.error(f"two workloads would be named '{member}'", "remove or rename one")
        taken.add(member.casefold())
        members[member] = workload
    return Family(members, node.only(POLICY_KEYS))


def _label(value: float | Range) -> str:
    return f"{value.min}to{value.max}" if isinstance(value, Range) else str(value).removesuffix(".0")


def demand_of(workloads: Sequence[Workload]) -> Demand:
    pooling = workloads[0].api if all(one.pools for one in workloads) else None
    # A stress load fits itself to the engine, so adding one changes no launch.
    workloads = [one for one in workloads if not one.stress]
    if not workloads:
        return Demand(open_requests=_OPEN_UNDER_STRESS, pooling=pooling)
    most_open = _most_open(workloads)
    timed = _most_open([one for one in workloads if not one.stability])
    demand = Demand(
        open_requests=most_open,
        timed_requests=timed if timed < most_open else 0,
        cache_counts=any(one.shares_prefixes for one in workloads),
        pooling=pooling,
    )
    if any(map(_hides_lengths, workloads)):
        return demand
    return demand.replace(
        input_tokens=max(map(_longest_prompt, workloads)),
        total_tokens=max(_longest_prompt(one) + longest(one.output_tokens) for one in workloads),
    )


def _most_open(workloads: Sequence[Workload]) -> int:
    return max((_open_requests(one) * _most_choices(one) for one in workloads), default=0)


def _hides_lengths(workload: Workload) -> bool:
    if workload.replay:
        return not (workload.input_tokens and workload.output_tokens)
    return bool(workload.prompt_file or workload.images)


def _longest_prompt(workload: Workload) -> int:
    message = longest(workload.input_tokens)
    if workload.replay or not workload.turns:
        return message
    exchange = message + longest(workload.output_tokens) + _TEMPLATE_TOKENS
    return workload.shared_prefix_tokens + (workload.turns - 1) * exchange + message


def _most_choices(workload: Workload) -> int:
    """An engine serves each choice or input as it would a request, and llama.cpp needs a slot for it."""
    asked = (sampling.extra.get(name) for sampling in workload.sampling for name in ("n", "n_cmpl"))
    return max(
        (count for count in asked if isinstance(count, int) and count > 0), default=workload.batch or 1
    )


def _open_requests(workload: Workload) -> int:
    """At a fixed rate nothing holds requests back, so all of them may be open if the engine falls behind."""
    streams, sweep = workload.most_streams, workload.sweep
    if sweep and workload.searches:  # so that no limit of the launch passes for the engine's capacity
        return int(sweep.heaviest) if sweep.concurrency else _OPEN_AT_ANY_RATE
    if workload.replay:
        once = None if workload.duration_s else workload.prompts
        return min(count for count in (streams or _OPEN_IN_A_REPLAY, once) if count)
    if not workload.duration_s:
        return min(count for count in (streams, workload.prompts) if count)
    rate = sweep.heaviest if sweep and sweep.rate else workload.rate or 0
    return streams or max(1, math.ceil(min(rate * workload.duration_s, 1e9)))
