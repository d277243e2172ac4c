"""Broken engines, often faster for it. One night accepts healthy ones, and the next breaks them."""

import json
import shutil

import pytest

from tests.support.project import Project

pytestmark = pytest.mark.slow
LOAD = {"prompts": 8, "input_tokens": 40, "output_tokens": 16, "concurrency": 8}
SLOW = ["--itl-ms", 4]
# Each target's options on the second night, and the finding that must fail it.
BROKEN = {
    "bangs": (["--text", "bangs"], "wrong_answers"),
    "letters": (["--text", "letters"], "wrong_answers"),
    "loop": (["--text", "loop"], "wrong_answers"),
    "other-weights": (["--weights", "x", "--logprobs"], "wrong_answers"),
    "long-prompts": (["--wrong-beyond", 30, "--no-copying"], "wrong_answers"),
    "own-prompt": (["--wrong-about", "tariffs"], "wrong_answers"),
    "stops-early": (["--stop-after", 4], "less_work"),
    "stops-early-and-hides-it": (["--stop-after", 4, "--usage", "asked"], "less_work"),
    "cuts-prompts": (["--cut-prompts", 20], "less_work"),
    "cached": (["--cached-share", 0.9], "less_work"),
    "refuses-a-field": (["--reject", "ignore_eos"], "less_work"),
    "chat-only": (["--completions-status", 404], "less_work"),
}
HARMLESS = {
    "unchanged": [],
    "rounding": ["--rounding", 0.04, "--logprobs"],
    "rounding-by-text": ["--rounding", 0.04],
    "speculative": ["--speculate", 4, "--itl-ms", 16],
}
KEYS = {"baseline_starts": 1, "answer_prompts": ["What are tariffs for?"], "metrics": ["output_tokens_per_s"]}


def write(project, options_by_name):
    targets = {name: project.faulty(*options, **KEYS) for name, options in options_by_name.items()}
    project.write(targets, {"chat": LOAD}, defaults={"confirm_starts": 0, "tolerance": "90%"})


def kinds(case):
    return [finding["kind"] for finding in case["findings"] if finding["fails"]]


@pytest.fixture(scope="module")
def night(tmp_path_factory, scripted_command, tokenizer_path):
    project = Project(tmp_path_factory.mktemp("night") / "project", scripted_command, tokenizer_path)
    write(project, {"healthy": [*SLOW, "--logprobs"], "long-prompts": [*SLOW, "--no-copying"]})
    project.tokendyno("run", "--accept")
    (baselines,) = project.folder.glob("baselines/*")
    for name in BROKEN.keys() - {"long-prompts"} | HARMLESS.keys():
        shutil.copytree(baselines / "healthy", baselines / name)
    write(project, {name: options for name, (options, _) in BROKEN.items()} | HARMLESS)
    project.output = project.tokendyno("run", expect=1)
    project.second = project.cases
    return project


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_engine_fails_after_one_start(night, name):
    case = night.second[f"{name}/cpu/chat"]
    assert (case["outcome"], case["starts"], kinds(case)) == ("failed", 1, [BROKEN[name][1]])
    assert not case["verdicts"], "its speed means nothing"
    # Only arguments changed. `ab` helps only if it can see the fault without the baseline.
    first, last = case["next_steps"][0], case["next_steps"][-1]
    assert ("put each changed setting back" if "--replace" in last else "tokendyno ab") in first


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_change_is_checked_and_not_red(night, name):
    case = night.second[f"{name}/cpu/chat"]
    assert case["outcome"] in ("pass", "improved", "inconclusive")
    assert "against the baseline" in case["answers_checked"]
    assert case["metrics"]["tpot_ms.p50"]
    assert not {"changed_answers", "buffered_stream"} & {finding["kind"] for finding in case["findings"]}


def test_the_failure_shows_a_prompt_and_both_answers(night):
    block = next(one for one in night.output.split("\n\n") if one.startswith("FAILED  loop/"))
    rows = [line.split()[0] for line in block.splitlines()]
    assert rows[1:5] == ["why", "prompt", "before", "now"]
    assert "' baler bapin badom baler" in block


def test_accepting_is_offered_for_a_change_and_not_for_nonsense(night):
    assert "is intended: tokendyno run --case=other-weights/cpu/chat --accept --replace" in night.output
    for name in ("bangs", "letters", "loop"):
        assert "--accept" not in " ".join(night.second[f"{name}/cpu/chat"]["next_steps"])


def test_only_accept_with_replace_takes_a_change_and_never_nonsense(night, tmp_path):
    baselines = shutil.copytree(night.folder / "baselines", tmp_path / "baselines")
    stored = {path: path.read_text() for path in baselines.rglob("*.json")}
    chosen = ["--baselines", baselines, *("--case", "other-weights"), *("--case", "stops-early")]
    refusals = night.tokendyno("accept", "results", *chosen, expect=1)
    assert refusals.count("not accepted") == refusals.count("next: if the change is intended") == 2
    chosen += ["--results", tmp_path / "results"]
    night.tokendyno("run", "--accept", *chosen, expect=1)
    assert {path: path.read_text() for path in stored} == stored
    nonsense = ["--case", "bangs", "--case", "letters"]
    output = night.tokendyno("run", "--accept", "--replace", *chosen, *nonsense, expect=1)
    assert "whose answers can be checked: now the server disagrees with itself" in output
    changed = {path.parts[-3] for path, text in stored.items() if path.read_text() != text}
    assert changed == {"other-weights", "stops-early"}
    night.tokendyno("run", *chosen)


def test_another_night_adds_one_line_and_an_answer_is_one_line(night, tmp_path):
    baselines = shutil.copytree(night.folder / "baselines", tmp_path / "baselines")
    (path,) = baselines.glob("*/long-prompts/cpu/chat.json")
    before = path.read_text()
    project = Project(tmp_path / "again", night._command, night._tokenizer)
    project._starts = night._starts  # it is part of the stored command
    write(project, {"long-prompts": [*SLOW, "--no-copying"]})
    project.tokendyno("run", "--accept", "--baselines", baselines)
    old, new = ({line.rstrip(",") for line in text.splitlines()} for text in (before, path.read_text()))
    assert (len(new - old), old - new) == (1, set())
    answers = json.loads(before)["answers"]
    assert sum('"prompt": ' in line for line in old) == len(answers["alone"]) + len(answers["padded"]) == 21


def test_an_older_baseline_leaves_changes_unchecked_but_knows_its_length(night, tmp_path):
    baselines = shutil.copytree(night.folder / "baselines", tmp_path / "baselines")
    for path in baselines.rglob("*.json"):
        content = json.loads(path.read_text())
        del content["answers"], content["work"]
        path.write_text(json.dumps(content | {"format": 1}))
    chosen = ["--case", "other-weights", "--case", "stops-early", "--baselines", baselines]
    output = night.tokendyno("run", *chosen, "--results", tmp_path, expect=1)
    stops_early, other_weights = sorted(
        json.loads((tmp_path / "summary.json").read_text())["cases"],
        key=lambda case: case["id"],
        reverse=True,
    )
    assert kinds(stops_early) == ["less_work"]
    assert other_weights["outcome"] != "failed"
    assert "changes in the answers were not checked: the baseline holds none" in output


def test_a_pull_request_is_held_to_its_base(dyno_project):
    project = dyno_project
    base = {"command": project.faulty()["command"]}
    targets = {"changed": project.faulty("--weights", "x"), "short": project.faulty("--stop-after", 4)}
    project.write(targets, {"chat": LOAD}, defaults={"reference": base})
    assert project.tokendyno("run", "--against", "reference", expect=1).count("the reference build") == 2
    assert [kinds(case) for case in project.cases.values()] == [["wrong_answers"], ["less_work"]]
    samples = [sample for case in project.cases.values() for sample in case["samples"]]
    disturbed = [one for one in samples if any(finding["disturbs"] for finding in one["findings"])]
    assert len(project.starts) <= 4 + 2 * len(disturbed)  # only a busy machine may cost more


def test_the_route_that_is_measured_is_the_one_that_is_asked(dyno_project):
    project = dyno_project
    base = {"command": project.faulty()["command"]}
    targets = {"a": project.faulty("--wrong-in-chat", reference=base)}
    project.write(targets, {"chat": LOAD | {"api": "chat"}})
    project.tokendyno("run", "--against", "reference", expect=1)
    assert kinds(project.cases["a/cpu/chat"]) == ["wrong_answers"]


def test_with_the_answers_off_the_work_is_still_compared(dyno_project):
    project = dyno_project
    base = {"command": project.faulty()["command"]}
    project.write({"a": project.faulty("--text", "bangs", reference=base, answers=False)}, {"chat": LOAD})
    assert "all symbols or a loop rose from 0% to 100%" in project.tokendyno(
        "run", "--against", "reference", expect=1
    )
