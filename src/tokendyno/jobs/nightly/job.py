"""What a step may ask of the GitHub Actions job around it, and hand back."""

import json
import os
from pathlib import Path

from pydantic import JsonValue

from tokendyno.common.console import printable
from tokendyno.common.errors import InputError
from tokendyno.common.secrets import scrub
from tokendyno.report.annotations import escaped


def variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    remedy = "this step runs in a workflow; `tokendyno init --workflows` writes them"
    raise InputError(f"{name} is not set", remedy)


def run_url() -> str:
    return f"{_repository_url()}/actions/runs/{variable('GITHUB_RUN_ID')}"


def issue_url(number: int) -> str:
    return f"{_repository_url()}/issues/{number}"


def _repository_url() -> str:
    return f"{variable('GITHUB_SERVER_URL')}/{variable('GITHUB_REPOSITORY')}"


def set_output(name: str, value: JsonValue) -> None:
    """As JSON, which is one line whatever it holds."""
    _append("GITHUB_OUTPUT", f"{name}={json.dumps(value)}\n")


def add_to_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(f"::warning::{escaped(text)}", flush=True)


def _append(name: str, text: str) -> None:
    if path := os.environ.get(name):
        with Path(path).open("a", encoding="utf-8", errors="replace") as file:
            file.write(scrub(text))
