"""`publish`, `answer` and `propose`, from made-up nights to the stand-in and a real git remote."""

import itertools
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import factories as make
from tests.support.github import WEBHOOK
from tokendyno.cli import main
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Crash
from tokendyno.data.known import FaultState, FaultSummary, Known
from tokendyno.data.launch import Build
from tokendyno.data.nights import Plan, Shard
from tokendyno.data.specs import Comparison, Recipe
from tokendyno.data.store.baselines import read_baseline
from tokendyno.data.store.files import write_model
from tokendyno.data.store.history import read_history
from tokendyno.data.store.results import write_summary
from tokendyno.data.verdicts import (
    CaseResult,
    ComparisonResult,
    Finding,
    MetricVerdict,
    Outcome,
    Summary,
)
from tokendyno.jobs.nightly import branches, issues, webhook
from tokendyno.jobs.run.accepting import store_baseline

RATE = "output_tokens_per_s"


def result(name, outcome, commit=None, rate=100.0, **fields):
    target = make.target(id=name, build=Recipe(repo="engine"))
    verdict = MetricVerdict(metric=RATE, outcome=outcome, value=rate, tolerance=0.05)
    return CaseResult(
        id=f"{name}/chat",
        outcome=outcome,
        case=make.case(target=target),
        provenance=make.provenance(target=target, build=Build(commit=commit)),
        metrics={RATE: rate},
        verdicts=[verdict] if outcome == "regressed" else [],
        samples=[make.sample({RATE: rate})],
        **fields,
    )


@pytest.fixture
def night(project, tmp_path, monkeypatch):
    """Runs a step on a night's results, and gives the bisects that it ordered."""
    days = itertools.count(1)

    def night(*cases, day=None, step="publish", status=0, **fields):
        day = day or next(days)
        write_summary(
            tmp_path / "results", Summary(started_at=make.NOON + timedelta(day), cases=cases, **fields)
        )
        (output := tmp_path / "output").write_text("")
        monkeypatch.setenv("GITHUB_OUTPUT", str(output))
        monkeypatch.setenv("GITHUB_RUN_ID", str(day))
        assert main(["nightly", *step.split(), str(tmp_path / "results")]) == status
        return json.loads(output.read_text().removeprefix("bisects=") or "[]")

    return night


def test_a_crash_with_no_good_build_is_shrunk_once_and_only_if_the_workflow_asks(night, github, tmp_path):
    names = [f"t{number}" for number in range(5)]
    shard = Shard(name="cpu-1", hardware="cpu", runs_on=["cpu"], cases=[f"{name}/chat" for name in names])
    write_model(tmp_path / "plan.json", Plan(shards=[shard]))
    crashes = [Crash(kind="hang", line="", requests=count) for count in (None, 9, 9, 9, 9)]
    crashed = [result(name, "crashed", crash=crash) for name, crash in zip(names, crashes, strict=True)]
    assert night(*crashed) == []
    publish = f"publish --shrink-minutes=30 --plan={tmp_path}/plan.json"
    orders = night(*crashed, step=publish)
    assert [(one["case"], one["good"], one["shard"]) for one in orders] == [
        (f"{name}/chat", "", "cpu-1") for name in names[1:4]
    ]
    assert [one["case"] for one in night(*crashed, step=publish)] == ["t4/chat"]
    assert night(*crashed, step=publish) == []
    assert main(["nightly", "answer", str(tmp_path), f"--orders={json.dumps(orders[:1])}"]) == 0
    assert "Shrinking ended without an answer" in github.issues[1]["comments"][-1]


def stored_outcomes():
    with branches.history_folder() as folder:
        return [point.outcome for point in read_history(folder)["a/chat"]]


def test_an_issue_follows_its_case_and_only_good_news_closes_it(night, github):
    night(result("a", "regressed"), result("b", "error"), result("c", "pass"))
    (issue,) = github.issues
    issue["title"] = "Renamed by a person"
    for outcome in ("regressed", "error"):
        night(result("a", outcome))
    assert (issue["title"], issue["comments"]) == ("Renamed by a person", [])
    for outcome in ("crashed", "inconclusive"):
        night(result("a", outcome))
    assert (issue["title"], issue["state"]) == ("Inconclusive: a/chat", "open")
    for outcome in ("improved", "pass"):  # a crash may strike only some starts
        night(result("a", outcome))
        assert issue["state"] == "open"
    assert "Good for 2 of the 3 nights" in issue["body"]
    night(result("a", "pass"))
    assert [comment.split(" in ")[0] for comment in issue["comments"]] == [
        "Now crashed",
        "Now inconclusive",
        "Recovered",
    ]
    assert (len(github.issues), issue["state"]) == (1, "closed")


@pytest.mark.parametrize(("confirmed", "state"), [(True, "closed"), (False, "open")])
def test_a_regression_is_over_at_once_only_if_confirming_starts_ruled_it_out(night, github, confirmed, state):
    night(result("a", "regressed"))
    verdict = MetricVerdict(metric=RATE, outcome="pass", value=100, tolerance=0.05, confirmed=confirmed)
    night(result("a", "pass").replace(verdicts=[verdict]))
    assert [issue["state"] for issue in github.issues] == [state]


def test_undecided_gets_an_issue_after_three_nights_running(night, github):
    for day, outcome in (
        (1, "inconclusive"),
        (2, "pass"),
        (3, "no_baseline"),
        (4, "inconclusive"),
        (4.1, "inconclusive"),
    ):
        night(result("a", outcome), day=day)
    assert github.issues == []
    night(result("a", "environment_shifted"), day=5)
    assert [issue["title"] for issue in github.issues] == ["Environment shifted: a/chat"]
    night(result("a", "pass"), day=6)
    assert github.issues[0]["state"] == "closed"


def test_a_gain_is_proposed_for_the_baseline_unless_that_has_been_replaced(night, github, git, project):
    old = result("a", "accepted")
    store_baseline(old, project / "baselines", Progress(), replace=False)
    git(project, "add", "baselines")
    git(project, "commit", "-q", "-m", "Accept")
    git(project, "push", "-q", "origin", "main")
    stored = read_baseline(project / "baselines", old.case, old.provenance.device)
    faster = result("a", "improved").replace(samples=[make.sample({RATE: 120}, start="faster")])
    older = stored.replace(starts=[stored.starts[0].replace(id="older")])
    night(faster.replace(baseline=older), step="propose --only-missing")
    assert not github.pulls
    night(faster.replace(baseline=stored), step="propose --only-missing")
    (pull,) = github.pulls
    assert (pull["title"], "120" in pull["body"]) == ("Keep the gains", True)


def test_a_failed_comparison_is_told_on_its_cases_issue(night, github):
    claim = Comparison(name="marlin-is-faster", case="a/chat", against="b/chat")
    night(result("a", "failed"), comparisons=[ComparisonResult(comparison=claim, outcome=Outcome.FAILED)])
    (issue,) = github.issues
    assert "marlin-is-faster" in issue["body"]


def of_target(workload, outcome, **fields):
    return result("a", outcome, **fields).replace(id=f"a/{workload}")


def test_cases_that_broke_together_share_an_issue_until_each_has_recovered(night, github):
    night(of_target("chat", "regressed"), of_target("long", "crashed"), of_target("late", "pass"))
    night(of_target("chat", "pass"), of_target("long", "crashed"), of_target("late", "regressed"))
    shared, later = github.issues
    assert (shared["title"], later["title"]) == ("Crashed: 2 cases of a", "Regressed: a/late")
    assert ("a/chat" in shared["body"], "a/long" in shared["body"], shared["comments"]) == (True, True, [])
    for _ in range(2):
        night(of_target("chat", "pass"))
    assert (shared["title"], shared["state"], len(shared["comments"])) == ("Crashed: a/long", "open", 1)
    night(of_target("chat", "regressed"), of_target("long", "pass"))
    assert github.issues[2]["title"] == "Regressed: a/chat"
    for _ in range(2):
        night(of_target("long", "pass"))
    assert shared["state"] == "closed"


def test_a_shared_issue_fits_and_gets_one_bisect(night, github):
    night(*(of_target(f"w{number}", "pass", commit="c1") for number in range(40)))
    (order,) = night(
        *(of_target(f"w{n}", "regressed", commit="c2", rate=50, reason="é" * 9000) for n in range(40))
    )
    (issue,) = github.issues
    assert (order["issues"], len(issue["comments"]), "a/w39" in issue["body"]) == ([1], 1, True)


def test_an_issue_that_the_first_release_opened_is_still_followed(night, github):
    mark = '<!-- tokendyno {"subject":"a/chat","outcome":"regressed","bisected":"","bisected_in":""} -->'
    issue = github.add(title="Regressed: a/chat", body=mark, labels=["tokendyno"])
    night(result("a", "crashed"))
    assert (len(github.issues), issue["title"]) == (1, "Crashed: a/chat")


def known(excused):
    trouble = FaultState(seen=FaultSummary(severity=0), excused=excused)
    return {
        "known": Known(until="2030-01-01", why="upstream", excused=excused, note="its note"),
        "trouble": trouble,
    }


def test_a_known_fault_opens_no_issue_until_it_is_red_again(night, github):
    night(result("a", "regressed", **known(excused=True)))
    assert github.issues == []
    night(result("a", "regressed", **known(excused=False)))
    assert "its note" in github.issues[0]["body"]


def test_the_webhook_hears_only_of_changes(night, github, monkeypatch):
    monkeypatch.setenv("TOKENDYNO_WEBHOOK", github.url + WEBHOOK)
    nights = [
        ("pass", {}, None),
        ("inconclusive", {}, None),
        ("regressed", {}, "regressed"),
        ("inconclusive", {}, None),
        ("regressed", {}, None),
        ("regressed", known(excused=True), None),
        ("regressed", known(excused=False), "regressed: `its note`"),
        ("error", {"reason": "no daemon"}, "error: `no daemon`"),
        ("error", {}, None),
        ("pass", {}, "passes again"),
    ]
    for day, (outcome, fields, news) in enumerate(nights, 1):
        github.messages.clear()
        for _ in range(2):  # the job is run again
            night(result("a", outcome, **fields), result("b", "pass"), day=day)
        assert [f"`a/chat` {news}" in message for message in github.messages] == [True] * bool(news), day


def test_a_busy_webhook_is_told_again(night, github, monkeypatch):
    monkeypatch.setenv("TOKENDYNO_WEBHOOK", github.url + WEBHOOK)
    monkeypatch.setattr("time.sleep", lambda _: None)
    github.webhook_busy = 2
    night(result("a", "crashed"))
    assert len(github.messages) == 1


def test_a_runner_that_cannot_make_a_request_keeps_the_message(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TOKENDYNO_WEBHOOK", "http://127.0.0.1:1/hook")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    outbox = webhook.Outbox(tmp_path)
    outbox.send("news", datetime.now(UTC))
    outbox.store(tmp_path)
    assert "FileNotFoundError" in capsys.readouterr().out
    assert len(list(tmp_path.glob("unsent/*"))) == 1


@pytest.mark.parametrize("fault", [{"webhook_busy": 99}, {"webhook_known": False}], ids=["down", "unknown"])
def test_news_that_the_webhook_did_not_take_goes_out_on_a_later_night(
    night, github, monkeypatch, capsys, fault
):
    monkeypatch.setenv("TOKENDYNO_WEBHOOK", github.url + WEBHOOK)
    monkeypatch.setattr("time.sleep", lambda _: None)
    vars(github).update(fault)
    night(result("a", "crashed"), result("b", "regressed"))
    night(result("a", "crashed"), result("b", "pass"))
    output = capsys.readouterr().out
    assert ("told the webhook" in output, "the next night sends it again" in output) == (False, True)
    github.webhook_busy, github.webhook_known = 0, True
    for _ in range(2):
        night(result("a", "crashed"), result("b", "pass"))
    first, second = github.messages
    assert (first.startswith("Delayed, from 2026-01-02"), "`a/chat` crashed" in first) == (True, True)
    assert "`b/chat` passes again" in second


def test_a_damaged_night_of_the_history_is_named_and_stops_nothing(night, project, capsys):
    night(result("a", "regressed"))
    night(result("a", "pass"))
    with branches.clone(branches.BRANCH) as work:
        (work.folder / "2026/2026-01-02T120000Z.json").write_text('{"format": 2, "at"')
        work.commit("Damage")
        work.push(branches.BRANCH)
    (project / "matrix.yaml").write_text(
        "hardware: {cpu: {accelerator: cpu}}\n"
        "workloads: {chat: {prompts: 2, lengths: 8/1}}\n"
        "targets: {t: {engine: vllm, model: m, hardware: cpu, workloads: chat}}\n"
    )
    for step, status in ((["plan"], 0), (["merge", "lost-shards"], 4)):
        assert main(["nightly", *step, "--matrix=matrix.yaml"]) == status
        named = "::warning::going on without one night of the history: 2026/2026-01-02T120000Z.json"
        assert named in capsys.readouterr().out
    night(result("a", "crashed"))
    assert stored_outcomes() == ["pass", "crashed"]
    night(result("a", "regressed"), day=1)  # its job is run again
    assert stored_outcomes() == ["regressed", "pass", "crashed"]


@pytest.mark.parametrize("obstacle", ["tokendyno", "tokendyno/history/old"])
def test_a_branch_in_the_way_is_named_and_costs_no_night(night, github, git, project, capsys, obstacle):
    git(project, "push", "-q", "origin", f"main:refs/heads/{obstacle}")
    night(result("a", "pass"))
    assert f"beside the branch {obstacle}, so tokendyno-history takes" in capsys.readouterr().out
    night(result("a", "no_baseline"), step="propose --only-missing")
    assert len(github.pulls) == 1
    git(project, "push", "-q", "origin", f":{obstacle}")
    night(result("a", "crashed"))
    assert stored_outcomes() == ["pass", "crashed"]


def test_an_engines_text_stays_text_in_the_message(night, github, monkeypatch):
    monkeypatch.setenv("TOKENDYNO_WEBHOOK", github.url + WEBHOOK)
    line = "<!channel> `@here\n<https://example.com|fix> & *more*"
    night(result("a", "crashed", crash=Crash(kind="engine_death", line=line)))
    (message,) = github.messages
    quoted = (
        "engine_death: &lt;!channel&gt; '@\N{WORD JOINER}here &lt;https://example.com|fix&gt; &amp; *more*"
    )
    assert f"• `a/chat` crashed: `{quoted}` http" in message


@pytest.mark.parametrize(
    "address", ["{}/planted-but-wrong", "planted without a scheme", "{}/planted wrong", "{}/page?planted"]
)
def test_a_webhook_that_fails_costs_nothing_and_is_not_named(night, github, monkeypatch, capsys, address):
    monkeypatch.setenv("TOKENDYNO_WEBHOOK", address.format(github.url))
    night(result("a", "crashed"))
    output = capsys.readouterr().out
    assert ("::warning::" in output, "planted" in output, stored_outcomes()) == (True, False, ["crashed"])


def test_a_flood_of_issues_is_spread_over_nights_with_the_worst_first(night, github, monkeypatch):
    monkeypatch.setattr(issues, "MOST_NEW_ISSUES", 3)
    cases = [*(result(name, "failed") for name in "abcd"), result("e", "crashed")]
    night(*cases)
    assert [issue["title"] for issue in github.issues] == [
        "Crashed: e/chat",
        "Failed: a/chat",
        "Failed: b/chat",
    ]
    night(*cases)
    assert len(github.issues) == 5


def test_one_bisect_for_a_range_on_its_cheapest_case(night, github, tmp_path):
    def cases(outcome, commit, rate):
        return [
            result(name, outcome, commit, rate, seconds=seconds) for name, seconds in (("a", 90), ("b", 20))
        ]

    night(*cases("pass", "c1", 100), result("late", "pass", "c1"), day=1)
    (order,) = night(*cases("regressed", "c2", 50), day=2)
    assert (order["case"], order["good"], order["bad"], order["issues"]) == ("b/chat", "c1", "c2", [1, 2])
    assert night(*cases("regressed", "c2", 50), day=2) == [order]  # the same job, run again
    assert night(*cases("regressed", "c3", 50), result("late", "crashed", "c2"), day=3) == []
    assert "c1..c2 was bisected for #" in github.issues[2]["comments"][0]

    assert main(["nightly", "answer", str(tmp_path / "lost"), f"--orders={json.dumps([order])}"]) == 0
    for issue in github.issues[:2]:
        announcement, answer = issue["comments"]
        assert "at most 120 minutes" in announcement
        assert "tokendyno bisect --case b/chat --good c1 --bad c2" in answer


def test_after_a_slow_slide_the_good_end_is_a_night_that_was_clearly_better(night):
    night(result("a", "pass", "c1", 100))
    night(result("a", "pass", "c2", 96))
    (order,) = night(result("a", "regressed", "c3", 94))
    assert order["good"] == "c1"


def test_an_unchanged_build_is_not_bisected(night):
    night(result("a", "pass", "c1"))
    assert night(result("a", "regressed", "c1", 50)) == []


def test_the_history_is_kept_when_github_refuses_the_issues(night, github):
    github.permissions = {}
    night(result("a", "crashed"), status=4)
    assert stored_outcomes() == ["crashed"]


def test_a_night_that_another_run_pushed_first_is_not_lost(night, monkeypatch):
    append = branches.append_night

    def overtaken(folder, summary):
        monkeypatch.setattr(branches, "append_night", append)
        branches.record_night(Summary(started_at=make.NOON, cases=[result("a", "improved")]))
        append(folder, summary)

    monkeypatch.setattr(branches, "append_night", overtaken)
    night(result("a", "pass"))
    assert stored_outcomes() == ["improved", "pass"]


def test_missing_baselines_are_one_pull_request_until_it_is_merged(night, github, git, project):
    step = "propose --only-missing"
    night(result("a", "no_baseline"), result("b", "regressed"), step=step)
    night(result("a", "no_baseline"), result("c", "no_baseline"), step=step)
    (pull,) = github.pulls
    changed = git(github.origin, "diff", "--name-only", "main", pull["head"]).split()
    assert changed == ["baselines/test-cpu/a/chat.json", "baselines/test-cpu/c/chat.json"]
    assert "c/chat: new baseline" in pull["body"]
    assert git(project, "status", "--porcelain") == ""

    git(github.origin, "update-ref", "refs/heads/main", pull["head"])
    pull["state"] = "closed"
    night(result("a", "no_baseline", rate=50), step=step)  # from a run that began before the merge
    assert len(github.pulls) == 1


def test_a_slower_baseline_is_proposed_only_when_replacing(night, github, git):
    night(result("a", "accepted"), step="propose")
    git(github.origin, "update-ref", "refs/heads/main", github.pulls[0]["head"])
    github.pulls[0]["state"] = "closed"
    slower = result("a", "failed", "new", findings=[Finding(kind="not_accepted", message="")])
    slower = slower.replace(samples=[make.sample({RATE: 50}, start="later")])
    night(slower, step="propose")
    assert len(github.pulls) == 1
    night(slower, step="propose --replace")
    assert "100 -> 50" in github.pulls[1]["body"]


@pytest.mark.parametrize("step", ["publish results", "propose results", "answer bisects --orders=[]"])
def test_outside_a_workflow_a_step_says_so(github, monkeypatch, capsys, step):
    monkeypatch.delenv("GITHUB_API_URL")
    assert main(["nightly", *step.split()]) == 2
    assert "GITHUB_API_URL is not set" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "ordered"), [("wrong_answers", 1), ("less_work", 1), ("warm_up_failed", 0)])
def test_wrong_answers_are_bisected(night, kind, ordered):
    night(result("a", "pass", commit="a" * 40))
    sample = make.sample(findings=[Finding(kind=kind, message="it broke", fails=True)])
    assert len(night(result("a", "failed", commit="b" * 40).replace(samples=[sample]))) == ordered
