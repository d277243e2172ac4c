"""All that a bundle may hold of a result and its records. A field that is not listed here stays out."""

import re
from typing import Any, get_args

from pydantic import BaseModel

from tokendyno.data.catalog import COST
from tokendyno.data.measurement_key import Difference
from tokendyno.data.records import Provenance
from tokendyno.data.roles import Role, fields_with
from tokendyno.data.specs import Policy, Recipe, Target
from tokendyno.data.workload import Workload

# A name stands for a plain value or a table of them. An object, or a list of objects, lists its own fields.
Fields = dict[str, "Fields | None"]

LEFT_OUT = "..."
_SHELL_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"])*"""


def _fields(names: str, **objects: Fields) -> Fields:
    return {**dict.fromkeys(names.split()), **objects}


def _shared(kind: type[BaseModel]) -> Fields:
    """The matrix's own fields say whether they are. What lies within one is shared with it."""
    return {name: _within(kind.model_fields[name].annotation) for name in fields_with(kind, Role.SHARED)}


def _within(annotation: Any) -> Fields | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {name: _within(field.annotation) for name, field in annotation.model_fields.items()}
    return next(filter(None, map(_within, get_args(annotation))), None)


_CRASH = _fields("kind line runner_fault finished requests after_s log_tail")
_FINDING = _fields("kind message advice disturbs fails")
WORKLOAD, TARGET, RECIPE, POLICY = _shared(Workload), _shared(Target), _shared(Recipe), _shared(Policy)
_PROVENANCE = _fields(
    "device driver model_revision",
    target=TARGET,
    build=_fields("image digest commit version"),
    facts=_fields("version commit choices kv_capacity_tokens slow_paths warnings packages"),
)
VERDICT = _fields(
    "id outcome reason starts metrics",
    crash=_CRASH,
    findings=_FINDING,
    verdicts=_fields("metric outcome baseline value change interval tolerance starts method detectable"),
    limits=_fields("metric kind limit outcome value interval starts"),
    differences=_fields("what before after"),
)
RESULT = VERDICT | _fields(
    "prompt_file_sha256",
    case=_fields("", workload=WORKLOAD),
    provenance=_PROVENANCE,
    samples=_fields("at arm values completed failed error", crash=_CRASH, findings=_FINDING),
    baseline=_fields("", starts=_fields("at values"), provenance=_PROVENANCE),
)
RECORD = _fields(
    "",
    start=_fields("at arm startup_s interconnect", provenance=_PROVENANCE, model=_fields("weight_bytes")),
    offline=_fields("requests input_tokens output_tokens seconds"),
    crash=_CRASH,
    evidence=_fields(
        "counters queue_ms",
        server=_fields("at gauges"),
        usage=_fields("at cores memory_bytes"),
        threads=_fields("process thread cores idle_cores"),
        devices=_fields(
            "at device utilization memory_bytes power_w energy_j clock_mhz max_clock_mhz throttled_by "
            "ecc_errors xids"
        ),
    ),
)


def listed(model: BaseModel, fields: Fields, *, defaults: bool = True) -> Any:
    return _without_costs(_picked(model.model_dump(mode="json", exclude_defaults=not defaults), fields))


def _picked(content: Any, fields: Fields | None) -> Any:
    if fields and isinstance(content, list):
        return [_picked(item, fields) for item in content]
    if fields and isinstance(content, dict):
        return {name: _picked(content[name], inner) for name, inner in fields.items() if name in content}
    return content


def _without_costs(content: Any) -> Any:
    """Beside the throughput, a cost would tell what the user pays for a device."""
    if isinstance(content, list):
        kept = (item for item in content if not (isinstance(item, dict) and item.get("metric") == COST))
        return [_without_costs(item) for item in kept]
    if isinstance(content, dict):
        return {name: _without_costs(inner) for name, inner in content.items() if name != COST}
    return content


def shared_difference(difference: Difference) -> Difference:
    """That a variable, the server's address or its Pod changed, but not its value."""
    if difference.what not in ("url", "Pod") and not difference.what.startswith("variable "):
        return difference
    return difference.replace(before=difference.before and LEFT_OUT, after=difference.after and LEFT_OUT)


def shared_launch(provenance: Provenance) -> str:
    """The command, with the target's own variables by name only."""
    launch = provenance.launch
    for name in provenance.target.env:
        launch = re.sub(rf"(?<!\S)({re.escape(name)}=){_SHELL_WORD}", rf"\1{LEFT_OUT}", launch, count=1)
    return launch
