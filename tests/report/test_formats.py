import json
from datetime import timedelta

import pytest
from markdown_it import MarkdownIt

from tests.report import made_up
from tests.support import factories as make
from tokendyno.cli import main
from tokendyno.common import secrets
from tokendyno.data.specs import Comparison
from tokendyno.data.store.history import append_night, read_history
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome, Summary
from tokendyno.report import exports, overview
from tokendyno.report.annotations import annotations
from tokendyno.report.markdown import COMMENT_BYTES, case_markdown, escape, fenced, summary_markdown
from tokendyno.report.runs import read_runs

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = [
    "<script>alert(1)</script><img src=x onerror=alert(1)>",
    "[link](x) ![image](x) <x@y.z> &amp; **bold** _it_ ~~gone~~ `code` a|b \\| $x$",
    "# heading",
    "- item",
    "1. item",
    "> quote",
    "---",
    "a\n```\n# out\n````\n<b>",
]


def summary(*cases, **fields):
    return Summary(**{"started_at": make.NOON, "finished": True, "cases": cases, **fields})


def kinds(markdown):
    return [token.type for block in MARKDOWN.parse(markdown) for token in (block, *(block.children or ()))]


@pytest.mark.parametrize("text", MARKUP)
def test_markup_stays_text(text):
    (only,) = MARKDOWN.parse(escape(text))[1].children
    assert (only.type, only.content) == ("text", " ".join(text.split()))
    (block,) = MARKDOWN.parse(fenced(text))
    assert (block.type, block.content) == ("fence", f"{text}\n")
    plain, marked = (
        summary(CaseResult(id=name, outcome=Outcome.FAILED, reason=name)) for name in ("x", text)
    )
    assert kinds(summary_markdown(marked)) == kinds(summary_markdown(plain))


def test_text_notifies_nobody_and_links_nowhere():
    text = escape("@team #12 https://example.com www.example.com")
    assert not any(live in text for live in ("@team", "#12", "https://", "www."))


def test_the_summary_puts_the_worst_first_and_names_a_recent_step(tmp_path):
    outcomes = [Outcome.PASS, Outcome.NO_BASELINE, Outcome.REGRESSED]
    results = [made_up.result(tmp_path, f"lost/gpu/{outcome}", outcome) for outcome in outcomes]
    history = made_up.write_history(tmp_path / "history", results[:1], 40)
    claim = ComparisonResult(
        comparison=Comparison(name="faster", case="a", against="b"), outcome=Outcome.FAILED
    )
    run = made_up.run(tmp_path, results, comparisons=[claim], finished=False)
    text = summary_markdown(run, read_runs([tmp_path], history))
    assert text.startswith("## tokendyno: 1 regressed, 1 failed, 1 without a baseline, 1 passed\n")
    order = [
        "did not finish",
        "REGRESSED",
        "FAILED  faster",
        "NO_BASELINE",
        "month ago? No",
        made_up.CULPRIT,
        "Steps since",
        "| ✓ pass",
    ]
    assert sorted(order, key=text.index) == order


def test_markdown_fits_githubs_limits_and_says_what_was_cut():
    cases = [CaseResult(id=f"t/{n}", outcome=Outcome.FAILED, reason="🐢" * 20_000) for n in range(40)]
    text = summary_markdown(summary(*cases))
    assert 0.9 * 2**20 < len(text.encode()) <= 2**20
    assert "left out" in MARKDOWN.parse(text)[-2].content  # outside any code block
    assert len(case_markdown(cases[0]).encode()) < COMMENT_BYTES


def test_a_log_line_cannot_issue_a_workflow_command():
    line = "x\n::add-mask::y\r::stop-commands::z\n  ::error::w ##[error]v 100%0A"
    run = summary(CaseResult(id=f"a,b::{line}", outcome=Outcome.CRASHED, reason=line))
    (command,) = annotations(run).splitlines()
    properties, _, message = command.removeprefix("::error ").partition("::")
    assert not {",", ":"} & set(properties)
    assert "100%250A" in message
    for text in (command, summary_markdown(run)):
        assert "##[" not in text
    assert not any(row.lstrip().startswith("::") for row in summary_markdown(run).splitlines())


def test_undecided_is_a_warning_and_what_github_would_drop_is_counted():
    cases = [CaseResult(id=f"t/{n}", outcome=Outcome.REGRESSED) for n in range(25)]
    cases += [CaseResult(id="u", outcome=Outcome.INCONCLUSIVE), CaseResult(id="p", outcome=Outcome.PASS)]
    lines = annotations(summary(*cases)).splitlines()
    assert [line.split()[0] for line in lines] == ["::error"] * 10 + ["::warning"]
    assert "and 16 more" in lines[9]


def test_exports_hold_gated_values_and_no_crash(tmp_path):
    slow = made_up.result(tmp_path, "t/gpu/chat", Outcome.REGRESSED)
    run = summary(slow, made_up.result(tmp_path, "u/gpu/chat", Outcome.CRASHED))
    rates = [sample.values[made_up.RATE] for sample in slow.samples if sample.arm == "candidate"]
    ((name, measures),) = json.loads(exports.bencher(run)).items()
    assert (name, list(measures)) == ("t/gpu/chat", ["output-tokens-per-s", "ttft-ms-p50", "tpot-ms-p50"])
    assert measures["output-tokens-per-s"] == {
        "value": rates[0],
        "lower_value": min(rates),
        "upper_value": max(rates),
    }
    assert [
        (entry["name"], entry["unit"], entry["value"]) for entry in json.loads(exports.action_benchmark(run))
    ] == [
        ("t/gpu/chat: time per output token", "ms", 1000 / rates[0]),
        ("t/gpu/chat: TTFT p50", "ms", slow.metrics["ttft_ms.p50"]),
        ("t/gpu/chat: TPOT p50", "ms", slow.metrics["tpot_ms.p50"]),
    ]


def test_shards_are_merged_and_older_runs_become_the_trend(tmp_path):
    days = {"old": -1, "one": 0, "two": 0, "future": 1}
    for name, day in days.items():
        case = CaseResult(
            id="t/b" if name == "two" else "t/a", outcome=Outcome.PASS, reason=name, seconds=day + 2
        )
        run = made_up.run(tmp_path / name, [case], started_at=make.NOON + timedelta(days=day))
    append_night(tmp_path / "history", run)
    runs = read_runs(
        [tmp_path / "one/summary.json", tmp_path / "two", tmp_path / "old"], tmp_path / "history"
    )
    assert [result.reason for result in runs.summary.cases] == ["one", "two"]
    assert (runs.summary.started_at, runs.folders["t/a"]) == (make.NOON, tmp_path / "one")
    assert [point.seconds for point in runs.history["t/a"]] == [1, 2]


def test_the_command_writes_every_format_without_a_secret(tmp_path, capsys, monkeypatch):
    results, history = tmp_path / "my results", tmp_path / "history"
    made_up.run(results, [made_up.result(results, "t/gpu/chat", Outcome.CRASHED, log="key planted<&>secret")])
    monkeypatch.setattr(secrets, "_known", {"planted<&>secret"})
    names = ("html", "markdown", "bencher", "action-benchmark")
    options = [f"--{name}={tmp_path / name}" for name in names]
    (tmp_path / "action-benchmark").write_text("an earlier run's")
    assert main(["report", str(results), *options, "--annotations", f"--history={history}", "--append"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("::error title=crashed")
    assert not any(
        "planted" in text for text in (printed, *((tmp_path / name).read_text() for name in names[:3]))
    )
    assert not (tmp_path / "action-benchmark").exists()  # nothing was measured, and that action refuses `[]`
    assert list(read_history(history)) == ["t/gpu/chat"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--append"], "needs a history"),
        (["--history=absent"], "no history at"),
        ([], "cannot read the summary"),
    ],
)
def test_bad_options_are_explained(tmp_path, capsys, options, message):
    assert main(["report", str(tmp_path), *options]) == 2
    assert message in capsys.readouterr().err


def test_a_remark_names_the_green_cases_that_it_is_about():
    cases = [CaseResult(id=name, outcome=Outcome.PASS, caveats=["not checked"]) for name in "abcdefg"]
    remarks = [overview.remarks(Summary(started_at=make.NOON, cases=cases[:count])) for count in (2, 7)]
    assert remarks == [["a, b: not checked"], ["a, b, c, d, e and 2 more: not checked"]]
