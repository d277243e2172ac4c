"""Lists every public name, one a line. `python -m tests.promises.surface` prints them."""

import argparse
import importlib
import json
from importlib.resources import files

from tokendyno import plugin
from tokendyno.cli import COMMANDS
from tokendyno.common.errors import Exit
from tokendyno.data.catalog import METRICS
from tokendyno.data.options import RUN_ARGUMENTS
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome, Sample
from tokendyno.engines import ENGINES
from tokendyno.engines.logs.signatures import KINDS
from tokendyno.plugin.views import ComparisonVerdict, RunningEngine, Verdict

# What baselines and verdicts are made of; docs/api.md says so.
INTERNAL = {
    "against",
    "stress",
    "unchecked",
    "answers",
    "work",
    "rounds",
    "round_work",
    "cost",
    "busy_cores",
    "idle_share",
    "starved_share",
    "profiles",
    "trouble",
    "subjects",
}


def options_of(parser, command):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from options_of(inner, f"{command} {name}")
        else:
            yield from (f"{command} {option}" for option in action.option_strings if option != "-h")


def matrix_keys(schema, place="matrix"):
    if isinstance(schema, dict):
        yield from (f"matrix key {place}.{key}" for key in schema.get("properties", ()))
        for name, inner in schema.get("$defs", {}).items():
            yield from matrix_keys(inner, name)


def public_names():
    for name in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"tokendyno.cli.{name}_command").configure(parser)
        yield from options_of(parser, f"tokendyno {name}")
    yield from (f"pytest --dyno-{name}" for name in RUN_ARGUMENTS)
    yield from (f"fixture {name}" for name in vars(plugin) if name.startswith("dyno_"))
    views = {"dyno_engine": RunningEngine, "dyno_verdict": Verdict, "dyno_comparison": ComparisonVerdict}
    for fixture, view in views.items():
        yield from (f"fixture {fixture}.{name}" for name in vars(view) if not name.startswith("_"))
    results = {
        "dyno_measurement": Sample,
        "dyno_verdict.result": CaseResult,
        "dyno_comparison.result": ComparisonResult,
    }
    for fixture, model in results.items():
        yield from (f"fixture {fixture}.{name}" for name in model.model_fields.keys() - INTERNAL)
    yield from matrix_keys(json.loads((files("tokendyno") / "templates/matrix.schema.json").read_text()))
    yield from (f"engine {name}" for name in ENGINES)
    yield from (f"metric {name}" for name in METRICS)
    yield from (f"outcome {outcome}" for outcome in Outcome)
    yield from (f"crash {kind}" for kind in KINDS)
    yield from (f"exit {status.value} {status.name}" for status in Exit)


if __name__ == "__main__":
    print(*sorted(public_names()), sep="\n")
