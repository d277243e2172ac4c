"""A matrix file, read with positions and expanded to cases."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from tokendyno.common.errors import InputError
from tokendyno.data.catalog import engine_metric
from tokendyno.data.known import KnownEntry
from tokendyno.data.options import matching_ids
from tokendyno.data.specs import Case, Comparison, Hardware, Matrix
from tokendyno.matrix.cases import Expansion
from tokendyno.matrix.convert import build
from tokendyno.matrix.document import read_document
from tokendyno.matrix.layout import layout
from tokendyno.matrix.nodes import Names, Node
from tokendyno.matrix.pods import check_pod
from tokendyno.matrix.secrets import hide_secrets_of
from tokendyno.matrix.workloads import read_workloads

# pytest or a common plugin acts on these markers, or `-m` reads them as words of its own.
_RESERVED_MARKERS = {
    "skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "tryfirst", "trylast",
    "benchmark", "timeout", "flaky", "xdist_group", "asyncio", "anyio",
    "and", "or", "not", "true", "false", "none",
}  # fmt: skip


def load_matrix(path: Path, engines: Collection[str], accelerators: Collection[str]) -> Matrix:
    document = read_document(path)
    if isinstance(document.value, dict):  # `x-` keys only hold anchors
        document = document.only([key for key in document.value if not key.lower().startswith("x-")])
    root = layout(engines, accelerators).tidy(document, "the matrix")
    folder = path.absolute().parent
    hardware = {name: _hardware(name, node) for name, node in root.table("hardware").items()}
    workloads = read_workloads(root.table("workloads"), folder)
    defaults = root.get("defaults") or root.holding({})
    cases = Expansion(defaults, hardware, workloads, folder).cases(root.table("targets"))
    if not cases:
        remedy = "add a target under `targets`, or exclude less"
        raise root.entries.get("targets", root).key_place.error("the matrix has no cases", remedy)
    hide_secrets_of(cases)
    by_id = {case.id: case for case in cases}
    ids, claims = Names("case", by_id), root.table("comparisons")
    comparisons = tuple(_comparison(name, node, ids, by_id) for name, node in claims.items())
    known = _known(root.listed("known"), list(by_id))
    return Matrix(path=path, hardware=hardware, cases=cases, comparisons=comparisons, known=known)


def _known(nodes: list[Node], ids: list[str]) -> dict[str, KnownEntry]:
    """By case id. Of several entries for one case, the one that lasts longest counts."""
    found: dict[str, KnownEntry] = {}
    for node in nodes:
        if (until := node.get("until")) and not re.fullmatch(r"\d{4}-\d\d-\d\d", until.text):
            raise until.error("`until` is not a date", "write it like 2030-01-31")
        entry = build(KnownEntry, node)
        try:
            named = matching_ids(ids, [entry.case])
        except InputError as error:
            raise node.entries["case"].error(error.problem) from None
        found |= {name: entry for name in named if entry.until >= found.get(name, entry).until}
    return found


def _hardware(name: str, node: Node) -> Hardware:
    if name.lower() in _RESERVED_MARKERS:
        problem = f"hardware names become pytest markers, and '{name}' is reserved there"
        raise node.key_place.error(problem, "choose another name")
    if cluster := node.get("kubernetes"):
        check_pod(cluster.get("pod"))
    return build(Hardware, node, name=name)


def _comparison(name: str, node: Node, ids: Names, cases: Mapping[str, Case]) -> Comparison:
    sides = {key: ids.of(side) for key in ("case", "against") if (side := node.get(key))}
    comparison = build(Comparison, node, name=name, **sides)
    if comparison.case == comparison.against:
        raise node.entries["against"].error("a case cannot be compared against itself")
    for case in (cases[comparison.case], cases[comparison.against]):
        try:
            case.check_has(comparison.metric)
        except InputError as error:
            raise node.key_place.error(error.problem, error.remedy) from None
        if engine_metric(comparison.metric) and comparison.metric not in case.policy.judged:
            raise node.entries["metric"].error(
                f"{case.id} does not read this metric", "add it to its `metrics`"
            )
    return comparison
