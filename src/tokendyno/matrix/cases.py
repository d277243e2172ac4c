"""Multiplies out the targets' axes, and pairs each target with its workloads."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.data.catalog import OF_A_SEARCH
from tokendyno.data.redaction import hidden_address
from tokendyno.data.specs import Case, Hardware, Policy
from tokendyno.data.workload import Workload
from tokendyno.matrix.convert import policy_of
from tokendyno.matrix.layout import POLICY_KEYS
from tokendyno.matrix.nodes import LONGEST_NAME, Allowance, Names, Node, Place
from tokendyno.matrix.shapes import safe_name
from tokendyno.matrix.targets import LAUNCH_KEYS, target_of
from tokendyno.matrix.workloads import Family, demand_of

Point = Mapping[str, set[str]]  # for each axis, the spellings of a case's value


class _Variant(NamedTuple):
    """A target with its quantization and hardware chosen. Only these two can change its other axes."""

    name: str
    quantization: str  # as in the id
    hardware: Hardware
    own: Node  # what the target says
    settings: Node  # with the defaults beneath


class _Use(NamedTuple):
    family: str
    name: str
    workload: Workload
    policy: Policy


class Expansion:
    def __init__(
        self, defaults: Node, hardware: dict[str, Hardware], workloads: dict[str, Family], folder: Path
    ) -> None:
        self._defaults = defaults
        self._hardware = hardware
        self._workloads = workloads
        self._folder = folder
        self._hardware_names = Names("hardware", hardware)
        self._workload_names = Names("workload", workloads)
        self._allowance = Allowance()
        self._exclusions = Exclusions()
        self._ids: set[str] = set()

    def cases(self, targets: dict[str, Node]) -> tuple[Case, ...]:
        # All variants first: they are cheap, and charge the allowance before any case is built.
        variants = [variant for name, node in targets.items() for variant in self._variants(name, node)]
        cases = tuple(case for variant in variants for case in self._cases(variant))
        self._exclusions.check_names()
        return cases

    def _variants(self, name: str, target: Node) -> Iterator[_Variant]:
        plain = target.holding({"name": target.holding("none")})._replace(size=1)
        for quantization in target.over(self._defaults).listed("quantization") or [plain]:
            label = _required(quantization, "name")
            method = quantization.get("quantization") or label
            entries = quantization.entries | {"quantization": method.holding(method.text.lower())}
            own = quantization.holding(entries).over(target)._replace(key_place=target.key_place)
            written = own.over(self._defaults).table("overrides")
            overrides = {self._hardware_names.find(key, one.key_place): one for key, one in written.items()}
            for chosen in _required(own.over(self._defaults), "hardware").items:
                hardware = self._hardware[self._hardware_names.of(chosen)]
                placed = overrides[hardware.name].over(own) if hardware.name in overrides else own
                placed = placed._replace(key_place=target.key_place)
                settings = placed.over(self._defaults)
                if settings.get("url"):  # defaults on how to start engines do not concern a running one
                    kept = [key for key in settings.entries if key not in LAUNCH_KEYS or placed.get(key)]
                    settings = settings.only(kept)
                self._charge(settings)
                yield _Variant(name, safe_name(label.text.lower(), label.place), hardware, placed, settings)

    def _charge(self, settings: Node) -> None:
        targets = len(_required(settings, "model").items) * max(1, len(settings.listed("devices")))
        uses = _required(settings, "workloads").items
        each = sum(len(self._workloads[self._family(use)].members) for use in uses)
        copied = len(settings.table("overrides"))
        axes = ("model", "devices", "overrides")
        copied += sum(entry.size for key, entry in settings.entries.items() if key not in axes)
        rules = sum(rule.size for rule in settings.listed("exclude"))
        self._allowance.spend(settings, targets * each, targets * (copied + each * rules))

    def _family(self, use: Node) -> str:
        return self._workload_names.of(_required(use, "name"))

    def _uses(self, variant: _Variant) -> list[_Use]:
        uses: dict[str, _Use] = {}
        # A stress load can kill a server, so one that we do not start has to ask for it by name.
        is_spared = variant.settings.get("url") and not (
            variant.settings.get("start") or variant.own.get("workloads")
        )
        for use in variant.settings.listed("workloads"):
            name = self._family(use)
            family = self._workloads[name]
            layers = variant.own.only(POLICY_KEYS).over(family.policy.over(self._defaults.only(POLICY_KEYS)))
            policy = policy_of(use.over(layers))
            for member, workload in family.members.items():
                if workload.stress and is_spared:
                    continue
                if member in uses:
                    raise use.error(f"the workload '{name}' is listed twice")
                named = use.over(layers).get("metrics") and not workload.stress
                metrics = policy.metrics if named else workload.usual_metrics
                uses[member] = _Use(name, member, workload, policy.replace(metrics=metrics))
                own = use.over(family.policy)  # a target's or the defaults' limits are for its timed cases
                if workload.stability and (limit := own.get("at_least") or own.get("at_most")):
                    problem = "a stability workload is judged on survival alone"
                    raise limit.key_place.error(problem, "put limits on a timed workload")
        if not uses:
            problem = (
                "a running server gets no stress load from `defaults`, and this one has no other workload"
            )
            raise variant.settings.key_place.error(problem, "give the target `workloads` of its own")
        # A stability workload may leave the engine dead, so nothing comes after it.
        return sorted(uses.values(), key=lambda use: (use.workload.stability, use.workload.stress))

    def _cases(self, variant: _Variant) -> Iterator[Case]:
        settings, uses = variant.settings, self._uses(variant)
        models = settings.listed("model")
        counts = settings.listed("devices") or [settings.get("nodes") or settings.holding("1")]
        for (model, label), count in itertools.product(zip(models, _labels(models), strict=True), counts):
            point = {
                "model": {model.text, label} - {""},
                "quantization": {variant.quantization},
                "hardware": {variant.hardware.name},
                "devices": {count.text},
            }
            rules = settings.listed("exclude")
            points = [(use, point | {"workload": {use.family, use.name}}) for use in uses]
            kept = [use for use, where in points if not self._exclusions.cover(rules, where)]
            if not kept:
                continue
            target = target_of(
                settings.holding(settings.entries | {"model": model, "devices": count}),
                self._folder,
                id="",
                name=variant.name,
                hardware=variant.hardware,
                demand=demand_of([use.workload for use in kept]),
            )
            target = target.replace(id=self._new_id(variant, label, target.devices))
            for use in kept:
                case = Case(target=target, workload_name=use.name, workload=use.workload, policy=use.policy)
                _check_metrics(case, settings)
                yield case

    def _new_id(self, variant: _Variant, model: str, devices: int) -> str:
        quantization = "" if variant.quantization == "none" else variant.quantization
        place = variant.hardware.name + (f"x{devices}" if devices != 1 else "")
        target_id = "/".join(part for part in (variant.name, model, quantization, place) if part)
        if target_id.casefold() in self._ids:
            problem = f"two targets would have the id '{target_id}', and so share a baseline"
            remedy = "remove the value that an axis repeats, or give one a different name"
            raise variant.settings.key_place.error(problem, remedy)
        self._ids.add(target_id.casefold())
        return target_id


def _check_metrics(case: Case, settings: Node) -> None:
    """Not a sweep's metrics: `defaults` may name them for the cases that have one."""
    if case.workload.stability:
        return
    try:
        for metric in case.policy.judged:
            if metric not in OF_A_SEARCH:
                case.check_has(metric)
    except InputError as error:
        raise settings.key_place.error(error.problem, error.remedy) from None


def _required(node: Node, key: str) -> Node:
    if entry := node.get(key):
        return entry
    raise node.key_place.error(f"`{key}` is missing")


def _labels(models: list[Node]) -> list[str]:
    """What stands for each model in an id: nothing for a lone one, else its last name if that is unique."""
    if len(models) == 1:
        return [""]
    addresses = (hidden_address(model.text) for model in models)
    plain = (re.sub(r"[^\w.+/-]+|\.\.+", "-", address, flags=re.ASCII) for address in addresses)
    parts = [text.strip("/").split("/") for text in plain]
    uses = Counter(words[-1].casefold() for words in parts)
    names = ["-".join(words[-1:] if uses[words[-1].casefold()] == 1 else words) for words in parts]
    short = [name[-LONGEST_NAME:].lstrip("_.+-") for name in names]
    return [safe_name(name, model.place) for name, model in zip(short, models, strict=True)]


class Exclusions:
    """Leaves out the combinations that `exclude` names."""

    def __init__(self) -> None:
        self._values: dict[str, set[str]] = defaultdict(set)
        self._rules: dict[Place, Node] = {}

    def cover(self, rules: Sequence[Node], point: Point) -> bool:
        if not rules:
            return False
        self._rules.update((rule.place, rule) for rule in rules)
        for axis, spellings in point.items():
            self._values[axis] |= spellings
        return any(_matches(rule, point) for rule in rules)

    def check_names(self) -> None:
        """A mistyped value would exclude nothing. Rules may be shared, so this waits for all targets."""
        names = {axis: Names(f"{axis} value in `exclude`", values) for axis, values in self._values.items()}
        for rule in self._rules.values():
            if not rule.entries or any(values.null for values in rule.entries.values()):
                raise rule.error("an exclusion needs values, like {hardware: a100, quantization: fp8}")
            for axis, values in rule.entries.items():
                for value in values.items:
                    names[axis].of(value)


def _matches(rule: Node, point: Point) -> bool:
    return all(
        any(value.text.casefold() == name.casefold() for value in rule.listed(axis) for name in point[axis])
        for axis in rule.entries
    )
