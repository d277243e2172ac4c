"""Plays a workflow file on this machine: its own `run` commands, conditions, matrices and outputs.

Each job gets a fresh clone, and artifacts are folders. Installing is skipped: the tests' environment is used.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from filelock import FileLock

from tests.support.github import REPOSITORY, TOKEN
from tests.support.real import CLEAN_LOCK

_EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}")
_PART = re.compile(r"'[^']*'|[A-Za-z_][\w.*-]*\(?|\]\.\w+|&&|\|\||!(?!=)")
_STATUS = re.compile(r"(always|cancelled)\(")


def evaluate(expression, context):
    """The part of GitHub's expression language that our workflows use."""

    def look_up(path):
        value = context
        for key in path.split("."):
            if isinstance(value, list):
                value = value if key == "*" else [item[key] for item in value]
            else:
                value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    def python(part):
        word = part[0]
        if word[0] == "'" or word[-1] == "(":
            return word
        if word[0] == "]":
            return f"][{word[2:]!r}]"
        return {"&&": " and ", "||": " or ", "!": " not "}.get(word, f"look_up({word!r})")

    functions = {"always": lambda: True, "cancelled": lambda: False, "startsWith": str.startswith}
    functions["contains"] = lambda values, value: value in values
    return eval(
        _PART.sub(python, expression).strip(), {**functions, "fromJSON": json.loads, "look_up": look_up}
    )


def _filled(text, context):
    def shown(match):
        value = evaluate(match[1], context)
        return value if isinstance(value, str) else json.dumps(value)

    return _EXPRESSION.sub(shown, str(text))


def _should_run(item, context, all_well):
    condition = _EXPRESSION.sub(r"\1", item.get("if", "always()"))
    guarded = "if" in item and _STATUS.search(condition)
    return (all_well or guarded) and evaluate(condition, context)


@dataclass
class Played:
    artifacts: Path
    results: dict = field(default_factory=dict)  # by job name
    log: str = ""
    summary: str = ""


class Player:
    def __init__(self, folder, github, env, self_hosted=()):
        """`self_hosted` goes before each command of a job that is not on one of GitHub's own runners."""
        self._folder, self._github, self._env, self._self_hosted = folder, github, env, self_hosted
        self._run_ids = itertools.count(1)
        self.secrets = {}

    def play(self, path, lost=(), event=None, **inputs):
        """`lost` names jobs that no runner takes. `event` is that of a pull request or a merge queue."""
        workflow, run_id = yaml.safe_load(path.read_text()), str(next(self._run_ids))
        declared = (
            workflow[True].get("workflow_dispatch", {}).get("inputs", {})
        )  # YAML 1.1 reads `on` as true
        inputs = {name: one.get("default", "") for name, one in declared.items()} | inputs
        github = {"token": TOKEN, "event_name": "schedule", "run_id": run_id}
        if event:
            github |= {"event_name": "pull_request", "event": event, "repository": REPOSITORY}
            if group := event.get("merge_group"):
                github |= {"event_name": "merge_group", "ref": group["head_ref"]}
                github["head_sha"] = group["head_sha"]
            else:
                github["ref"] = f"refs/pull/{event['pull_request']['number']}/merge"
                github["head_sha"] = event["pull_request"]["head"]["sha"]
        github["workflow_ref"] = f"{REPOSITORY}/.github/workflows/{path.name}@{github.get('ref')}"
        context = {"github": github, "inputs": inputs, "needs": {}, "secrets": self.secrets}
        played = Played(self._folder / f"run-{run_id}" / "artifacts")
        played.artifacts.mkdir(parents=True)
        for job_id, job in workflow["jobs"].items():
            needs = job.get("needs", [])
            results = [
                context["needs"][name]["result"] for name in ([needs] if isinstance(needs, str) else needs)
            ]
            outcome = context["needs"][job_id] = {"result": "skipped", "outputs": {}}
            if not _should_run(job, context, set(results) <= {"success"}):
                continue
            outcome["result"] = "success"
            ((axis, values),) = job.get("strategy", {"matrix": {"": "[0]"}})["matrix"].items()
            for value in json.loads(_filled(values, context)):
                own = context | {"matrix": {axis: value}, "steps": {}}
                name = _filled(job["name"], own)
                own["runs_on"] = _filled(job["runs-on"], own)
                assert own["runs_on"]
                passed = name not in lost and self._job(job, played.artifacts.parent / name, own, played)
                played.results[name] = "success" if passed else "failure"
                if not passed:
                    outcome["result"] = "failure"
                outcome["outputs"] |= {
                    key: _filled(text, own) for key, text in job.get("outputs", {}).items()
                }
        conclusions = {job["name"]: context["needs"][key]["result"] for key, job in workflow["jobs"].items()}
        self._github.add_run(path.name, github.get("head_sha"), conclusions)
        return played

    def play_action(self, path, workspace, **inputs):
        action, played = yaml.safe_load(path.read_text()), Played(self._folder / "temp")
        played.artifacts.mkdir()
        (played.artifacts / "tokendyno").symlink_to(sys.prefix)  # where its Install step would put it
        inputs = {name: one.get("default", "") for name, one in action["inputs"].items()} | inputs
        job = action["runs"] | {"permissions": {}, "env": {"RUNNER_TEMP": played.artifacts}}
        context = {"github": {"run_id": "1"}, "inputs": inputs, "steps": {}}
        played.results["action"] = "success" if self._job(job, workspace, context, played) else "failure"
        return played

    def _job(self, job, workspace, context, played):
        all_well = True
        self._github.permissions = job["permissions"]
        context["env"] = {key: _filled(value, context) for key, value in job.get("env", {}).items()}
        for step in job["steps"]:
            state = context["steps"][step.get("id")] = {"outcome": "skipped"}
            if _should_run(step, context, all_well) and step.get("name") != "Install":
                act = self._run if "run" in step else self._use
                state["outcome"] = "success" if act(step, context, workspace, played) else "failure"
                all_well &= state["outcome"] == "success" or step.get("continue-on-error", False)
        return all_well

    def _run(self, step, context, workspace, played):
        assert "${{" not in step["run"]
        output, summary = (workspace.parent / f"{workspace.name}.{kind}" for kind in ("output", "summary"))
        workspace.mkdir(exist_ok=True)
        for file in (output, summary):
            file.write_text("")
        env = {key: value for key, value in os.environ.items() if not key.startswith(("GITHUB_", "PYTEST_"))}
        env |= self._github.variables | self._env | context["env"]
        env |= {key: _filled(value, context) for key, value in step.get("env", {}).items()}
        env |= {
            "GITHUB_OUTPUT": output,
            "GITHUB_STEP_SUMMARY": summary,
            "GITHUB_RUN_ID": context["github"]["run_id"],
            "GITHUB_WORKFLOW_REF": context["github"].get("workflow_ref", ""),
        }
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        wrapper = () if context.get("runs_on") == "ubuntu-latest" else self._self_hosted
        with FileLock(CLEAN_LOCK) if "tokendyno clean" in step["run"] else nullcontext():
            done = subprocess.run(
                [*wrapper, "bash", "-e", "-c", step["run"]],
                cwd=workspace,
                env=env,
                capture_output=True,
                text=True,
                timeout=600,
            )
        played.log += (
            f"\n[{workspace.name}] $ {step['run']}\n{done.stdout}{done.stderr}[exit {done.returncode}]\n"
        )
        played.summary += summary.read_text()
        outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
        context["steps"][step.get("id")]["outputs"] = outputs
        return done.returncode == 0

    def _use(self, step, context, workspace, played):
        given = {key: _filled(value, context) for key, value in step["with"].items()}
        match step["uses"].partition("@")[0]:
            case "actions/checkout":
                depth = [] if given.get("fetch-depth") == "0" else [f"--depth={given.get('fetch-depth', 1)}"]
                subprocess.run(
                    ["git", "clone", "-q", *depth, self._github.origin.as_uri(), workspace], check=True
                )
                if ref := context["github"].get("ref"):
                    subprocess.run(["git", "fetch", "-q", *depth, "origin", ref], cwd=workspace, check=True)
                    subprocess.run(["git", "checkout", "-q", "FETCH_HEAD"], cwd=workspace, check=True)
            case "actions/upload-artifact":
                _upload(
                    [workspace / line for line in given["path"].split()], played.artifacts / given["name"]
                )
            case "actions/download-artifact":
                assert "name" in given or given["merge-multiple"] == "True"
                found = list(played.artifacts.glob(given.get("name") or given["pattern"]))
                for artifact in found:
                    shutil.copytree(artifact, workspace / given.get("path", ""), dirs_exist_ok=True)
                return bool(found) or "pattern" in given
            case other:
                assert other == "astral-sh/setup-uv"
        return True


def _upload(paths, artifact):
    """An artifact's root is the folder that was named, or the one that holds the files."""
    for path in filter(Path.exists, paths):
        artifact.mkdir(exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, artifact, dirs_exist_ok=True)
        else:
            shutil.copy(path, artifact)
