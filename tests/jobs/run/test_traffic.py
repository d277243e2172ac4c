"""Conversations, replays and gateways through whole runs of the scripted server."""

import json

import pytest

from tests.support.histories import History

pytestmark = pytest.mark.slow
TALK = {"prompts": 2, "turns": 3, "input_tokens": 8, "output_tokens": 2, "shared_prefix_tokens": 40}
POINTS = {"default": "100%", "cached_share": "5%", "valid_share": "5%"}


def test_a_cache_that_breaks_is_red_by_default_though_no_time_moves(dyno_project):
    project = dyno_project

    def write(share):
        target = project.scripted(f"--cached-history={share}", tolerance=POINTS, max_rounds=2)
        project.write({"a": target}, {"chat": TALK})

    write(1)
    project.pytest("--dyno-accept")
    write(0.98)
    project.pytest()
    assert project.outcomes == {"a/cpu/chat": "pass"}
    write(0)
    output = project.pytest(expect=1)
    case = project.cases["a/cpu/chat"]
    assert (case["outcome"], case["findings"][0]["kind"]) == ("regressed", "cache_share_fell")
    assert "86.2% -> 0.0%   -86.2 points" in output
    project.tokendyno("report", "results", "--html", "page.html")
    project.tokendyno("bundle", "results")


def test_the_cached_share_is_bisected(dyno_project, tmp_path):
    history = History(tmp_path / "the engine")
    good = history.commit(options="--cached-history=1\n")
    history.commit()
    culprit = history.commit(options="--cached-history=0\n")
    history.commit()
    dyno_project.write({"a": dyno_project.scripted("@{checkout}/options")}, {"chat": TALK})
    ends = [f"--repo={history.folder}", f"--good={good}", "--bad=main"]
    output = dyno_project.tokendyno("bisect", *ends, "--metric=cached_share", "--json=answer.json")
    assert json.loads((dyno_project.folder / "answer.json").read_text())["culprit"] == culprit
    assert "-86.2 points" in output


def test_a_replays_baseline_follows_the_files_content_and_a_bad_file_costs_no_start(dyno_project):
    project = dyno_project
    line = json.dumps({"messages": [{"role": "user", "content": "Name a river."}], "max_tokens": 4}) + "\n"

    def write(name, text):
        (project.folder / "perf_tests" / name).write_text(text)
        project.write({"a": project.scripted(tolerance="100%", max_rounds=2)}, {"chat": {"replay": name}})

    write("day.jsonl", line * 4)
    project.tokendyno("run", "--accept")
    write("moved.jsonl", line * 4)
    assert "from moved.jsonl" in project.tokendyno("list")
    project.tokendyno("run", "--strict")
    assert "cached share was not measured" in project.cases["a/cpu/chat"]["caveats"]
    write("moved.jsonl", line * 5)
    project.tokendyno("run")
    assert project.outcomes == {"a/cpu/chat": "incomparable"}
    write("moved.jsonl", line + "{")
    assert "moved.jsonl:2: not JSON" in project.tokendyno("run", expect=2)
    assert not project.starts


def test_a_gateways_headers_reach_it_and_no_stored_file(dyno_project):
    project = dyno_project
    project.env["LOGIN"] = "planted-login"
    headers = {"Authorization": "Bearer ${LOGIN}", "Cookie": "session=planted-cookie"}
    refusals = ["--reject=max_tokens", "--reject=prompt"]
    target = project.scripted(
        "--api-key=planted-login", *refusals, headers=headers, route="/llm?key=planted-query"
    )
    project.write({"a": target})
    output = project.tokendyno("run", "--accept")
    assert project.outcomes == {"a/cpu/chat": "accepted"}
    stored = [*project.folder.glob("results/**/*.*"), *project.folder.glob("baselines/**/*.json")]
    assert not [path for path in stored if b"planted" in path.read_bytes()]
    assert "planted" not in output + project.tokendyno("list")
