import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.real import ROOT, need
from tests.support.workflows import evaluate

TEMPLATES = sorted((ROOT / "src/tokendyno/templates/workflows").iterdir())
WORKFLOWS = sorted((ROOT / ".github/workflows").iterdir())


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.name)
def test_we_run_the_workflows_that_users_get(template):
    assert (ROOT / ".github/workflows" / template.name).read_text() == template.read_text()


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.name)
def test_a_gpu_runner_sees_no_token_that_writes_and_only_one_workflow_sees_pull_requests(template):
    workflow = yaml.safe_load(template.read_text())
    allowed = (
        {"pull_request", "merge_group"}
        if template.stem == "pull-request"
        else {"schedule", "workflow_dispatch"}
    )
    assert set(workflow[True]) <= allowed  # YAML 1.1 reads `on` as true
    on_gpus = [job for job in workflow["jobs"].values() if job["runs-on"] != "ubuntu-latest"]
    assert {tuple(job["permissions"].items()) for job in on_gpus} == {(("contents", "read"),)}


@pytest.mark.parametrize("path", [*WORKFLOWS, ROOT / "action.yml"], ids=lambda path: path.name)
def test_actions_are_pinned_and_nothing_is_pasted_into_a_shell(path):
    content = yaml.safe_load(path.read_text())
    for job in content["jobs"].values() if "jobs" in content else [content["runs"]]:
        for step in job["steps"]:
            assert "${{" not in step["run"] if "run" in step else re.search("@[0-9a-f]{40}$", step["uses"])


@pytest.mark.parametrize(
    "command",
    [["actionlint", *WORKFLOWS], ["zizmor", "--offline", "--persona=pedantic", *WORKFLOWS, "action.yml"]],
    ids=lambda command: command[0],
)
def test_linters(command):
    need(shutil.which(command[0]), f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("action", "label", "ends_the_run_before"),
    [
        ("synchronize", "", True),
        ("labeled", "perf", True),
        ("labeled", "docs", False),
        ("reopened", "", False),
    ],
)
def test_only_new_code_or_a_new_request_ends_a_measurement(action, label, ends_the_run_before):
    workflow = yaml.safe_load((ROOT / ".github/workflows/pull-request.yml").read_text())
    context = {"github": {"event": {"action": action, "label": {"name": label}}}}
    assert action in workflow[True]["pull_request"]["types"]
    assert "event" not in workflow["concurrency"]["group"]  # or another label would not wait for the verdict
    assert evaluate(workflow["concurrency"]["cancel-in-progress"][3:-2], context) == ends_the_run_before
