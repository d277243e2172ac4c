from functools import cache

import pytest
import yaml

from tokendyno import cli
from tokendyno.jobs.doctor import host, peaks
from tokendyno.measure.profilers import perf

# Trying perf takes a second, and ends the same way every time.
perf_once = cache(perf._perf)


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys, tokenizer_path):
    """Runs the command in an empty project, with no Docker; gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-docker.sock")
    monkeypatch.setenv("TOKENDYNO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(peaks, "processors_are_busy", lambda: True)
    monkeypatch.setattr(perf, "_perf", perf_once)
    monkeypatch.setattr(host, "find_leftovers", list)

    def run(*arguments, prompts=8, **targets):
        if targets:
            usual = {"engine": "openai", "model": "m", "tokenizer": str(tokenizer_path), "hardware": "cpu"}
            started = {"command": ["true", "{port}"]}
            matrix = {
                "hardware": {
                    "cpu": {"accelerator": "cpu"},
                    "h100": {"accelerator": "nvidia", "device": "H100"},
                    "cdi": {"accelerator": "nvidia", "cdi": True},
                },
                "workloads": {"chat": {"prompts": prompts, "input_tokens": 8, "output_tokens": 8}},
                "targets": {
                    name: usual | ({} if "engine" in keys else started) | keys | {"workloads": ["chat"]}
                    for name, keys in targets.items()
                },
            }
            (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(matrix))
            arguments = ("--matrix", "matrix.yaml", *arguments)
        status = cli.main(["doctor", *arguments])
        return status, "".join(capsys.readouterr())

    return run
