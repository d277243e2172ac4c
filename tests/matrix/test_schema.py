"""The editors' schema comes from the reader's layout and the manual's tables. Run this file to rewrite it."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from tokendyno.data.catalog import METRICS
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.matrix import load_matrix, shapes
from tokendyno.matrix.layout import layout

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "src/tokendyno/templates/matrix.schema.json"
MANUAL = (ROOT / "docs/matrix.md").read_text()
EXAMPLE = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
PLAIN = ["string", "number", "boolean"]
SELF_EXPLAINING = {"range", "exclusion"}
ENGINE_METRIC = "^(higher|lower):"


def meanings():
    found = {}
    for part in MANUAL.split("\n### ")[1:]:
        for key, meaning in re.findall(r"^\| `([\w.]+)` .*\| (.+) \|$", part, re.MULTILINE):
            found[key if "." in key else f"{part.split()[0].lower()}.{key}"] = meaning
    return found


def meaning_of(owner, key, known):
    if owner in SELF_EXPLAINING or key == "name":
        return {}
    table = {"recipe": "build", "use": "target", "override": "target", "quantization": "target"}.get(
        owner, owner
    )
    return {"description": known.get(f"{table}.{key}") or known[f"judging.{key}"]}


def describe(shape, definitions, known):
    def of(inner):
        return describe(inner, definitions, known)

    match shape:
        case shapes.Keys():
            keys = {key: of(inner) | meaning_of(shape.name, key, known) for key, inner in shape.keys.items()}
            definitions[shape.name] = {
                "type": ["object", "null"],
                "additionalProperties": False,
                "properties": keys,
            }
            whole = {"$ref": f"#/$defs/{shape.name}"}
            return {"anyOf": [of(shape.keys[shape.shorthand]), whole]} if shape.shorthand else whole
        case shapes.ByMetric():
            keys = dict.fromkeys(filter(None, (shape.shorthand, *METRICS)), of(shape.value))
            definitions[shape.name] = {
                "type": ["object", "null"],
                "additionalProperties": False,
                "patternProperties": {ENGINE_METRIC: of(shape.value)},
                "properties": keys,
            }
            whole = {"$ref": f"#/$defs/{shape.name}"}
            return {"anyOf": [of(shape.value), whole]} if shape.shorthand else whole
        case shapes.MetricName():
            return {"anyOf": [{"enum": sorted(METRICS)}, {"type": "string", "pattern": ENGINE_METRIC}]}
        case shapes.Many():
            return {"anyOf": [of(shape.item), {"type": "array", "items": of(shape.item)}]}
        case shapes.Section(inner) | shapes.Table(inner):
            return {"type": ["object", "null"], "additionalProperties": of(inner)}
        case shapes.OrWord():
            return {"anyOf": [{"enum": [shape.word]}, of(shape.shape)]}
        case shapes.Script():
            return of(shapes.Words())
        case shapes.Either():
            return {"anyOf": [of(shape.plain), of(shape.mapping)]}
        case shapes.Choice():
            return {"enum": sorted(shape.names.by_folded.values())}
        case shapes.Words():
            return {"type": ["string", "array", "null"], "items": {"type": PLAIN}}
        case shapes.Fraction():
            highest = "maximum" if shape.may_be_all else "exclusiveMaximum"
            return {"type": ["number", "string"], "minimum": 0, highest: 1}
        case shapes.Number():
            return {"type": ["integer" if shape.whole else "number", "string", "null"]}
        case shapes.Flag():
            return {"type": ["boolean", "null"]}
        case shapes.Text():
            return {"type": [*PLAIN, "null"]}
    return {}


def schema_text():
    definitions = {}
    describe(layout(ENGINES, ACCELERATORS), definitions, meanings())
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "tokendyno matrix"}
    schema = head | definitions.pop("matrix") | {"patternProperties": {"^x-": {}}, "$defs": definitions}
    return lines_of(schema) + "\n"


def lines_of(value, indent="", spread=True):
    """One key of the matrix a line, which keeps the file short and its diffs readable."""
    if not (spread and value and isinstance(value, dict)):
        return json.dumps(value)
    of_keys = all(isinstance(inner, dict) and "properties" not in inner for inner in value.values())
    lines = [
        f'{indent} "{key}": {lines_of(inner, indent + " ", not of_keys)}' for key, inner in value.items()
    ]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def test_the_schema_is_current_and_every_key_is_in_the_manual():
    assert SCHEMA.read_text() == schema_text(), f"run: python {Path(__file__).relative_to(ROOT)}"


@pytest.mark.parametrize(
    "text", [EXAMPLE, (ROOT / "perf_tests/matrix.yaml").read_text()], ids=["manual", "ours"]
)
def test_the_schema_accepts_real_matrices(text):
    jsonschema.validate(yaml.safe_load(text), json.loads(SCHEMA.read_text()))


@pytest.mark.parametrize(
    ("right", "wrong"), [("concurrency", "concurency"), ("vllm\n", "vlm\n"), ("8%", "8")]
)
def test_the_schema_marks_mistakes(right, wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(EXAMPLE.replace(right, wrong)), json.loads(SCHEMA.read_text()))


def test_the_manuals_example_loads(tmp_path):
    (tmp_path / "matrix.yaml").write_text(EXAMPLE)
    assert len(load_matrix(tmp_path / "matrix.yaml", ENGINES, ACCELERATORS).cases) == 20


if __name__ == "__main__":
    SCHEMA.write_text(schema_text())
