import random
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import factories as make
from tokendyno.analysis.gate.distant_comparisons import judge_distant
from tokendyno.cli import main
from tokendyno.common.errors import Exit
from tokendyno.data.launch import Build
from tokendyno.data.nights import Plan, Shard
from tokendyno.data.specs import Comparison, Matrix
from tokendyno.data.store.files import read_model
from tokendyno.data.store.history import read_history
from tokendyno.data.store.results import read_summary, write_summary
from tokendyno.data.verdicts import CaseResult, Outcome, Summary
from tokendyno.jobs.nightly.merging import merge

SAMPLES = Path(__file__).parents[2] / "promises/samples"
CLAIM = Comparison(name="faster", case="a/chat", against="b/chat")
MATRIX = Matrix(
    path=Path("matrix.yaml"),
    hardware={},
    cases=[make.case(target=make.target(id=name)) for name in "ab"],
    comparisons=[CLAIM],
)
PLAN = Plan(shards=[Shard(name=name, hardware=name, runs_on=[name], cases=[f"{name}/chat"]) for name in "ab"])


def ran(name, rate=100.0, outcome=Outcome.PASS, **fields):
    result = CaseResult(
        id=f"{name}/chat", outcome=outcome, samples=[make.sample({"output_tokens_per_s": rate})], **fields
    )
    return Summary(started_at=make.NOON, finished=True, cases=[result])


@pytest.mark.parametrize(
    ("rate", "outcome", "status"),
    [(300, "pass", Exit.FINE), (85, "inconclusive", Exit.FINE), (50, "failed", Exit.RED)],
)
def test_shards_become_one_folder_and_claims_across_them_are_judged(tmp_path, rate, outcome, status):
    for name, summary in (("a", ran("a", rate)), ("b", ran("b"))):
        write_summary(tmp_path / name, summary)
        (tmp_path / name / "starts" / name).mkdir(parents=True)
    merged = merge(MATRIX, PLAN, tmp_path, tmp_path / "all")
    assert merged == read_summary(tmp_path / "all")
    assert (merged.finished, merged.exit_status(), merged.comparisons[0].outcome) == (
        True,
        status,
        outcome,
    )
    assert sorted(path.name for path in (tmp_path / "all/starts").iterdir()) == ["a", "b"]


def night_of(day, *rates, outcome=Outcome.PASS, baseline=False):
    """The results of a and b. A baseline's starts lie within 1% of the night's."""
    cases = []
    for case, rate in zip(MATRIX.cases, rates, strict=True):
        starts = [{CLAIM.metric: rate * share} for share in (0.99, 0.995, 1, 1.005, 1.01)]
        fields = {"case": case, "provenance": make.provenance(), "metrics": {CLAIM.metric: rate}}
        fields["baseline"] = make.baseline(*starts) if baseline else None
        cases += ran(case.target.id, rate, outcome, **fields).cases
    return Summary(started_at=make.NOON + timedelta(days=day), finished=True, cases=cases)


def merged_night(folder, night, earlier=()):
    for name, result in zip("ab", night.cases, strict=True):
        write_summary(folder / name, night.replace(cases=[result]))
    return merge(MATRIX, PLAN, folder, folder / "all", read_history(None, including=earlier))


@pytest.mark.parametrize(
    ("rate", "outcome", "expected"),
    [(85, "pass", "failed"), (96, "pass", "inconclusive"), (50, "environment_shifted", "inconclusive")],
)
def test_baselines_tell_a_shortfall_from_noise_in_one_night(tmp_path, rate, outcome, expected):
    merged = merged_night(tmp_path, night_of(0, rate, 100, outcome=outcome, baseline=True))
    assert merged.comparisons[0].outcome == expected
    assert [case.outcome for case in merged.cases] == ["failed" if expected == "failed" else outcome, outcome]


def test_a_small_shortfall_fails_once_several_nights_have_shown_it(tmp_path):
    nights, outcomes = [], []
    for day, rate in enumerate([92, 91.5, 92.5, 92, 92, 101, 92]):
        merged = merged_night(tmp_path, night_of(day, rate, 100), nights)
        nights.append(merged)
        assert merged_night(tmp_path, night_of(day, rate, 100), nights) == merged  # the job is run again
        outcomes.append(merged.comparisons[0].outcome)
    assert outcomes == [*["inconclusive"] * 3, "failed", "failed", "pass", "inconclusive"]


@pytest.mark.parametrize(("share", "least", "most"), [(1, 0, 0), (0.85, 90, 100)])
def test_on_noisy_runners_a_true_claim_stays_green_and_a_false_one_red(share, least, most):
    noise, nights, failed = random.Random(1), [], 0
    for day in range(100):
        night = night_of(day, *(level * noise.lognormvariate(0, 0.03) for level in (100 * share, 100)))
        earlier = read_history(None, including=nights[-10:])
        failed += judge_distant(CLAIM, MATRIX.cases[0], *night.cases, earlier).outcome is Outcome.FAILED
        nights.append(night)
    assert least <= failed <= most


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no runner labelled [b]"),
        ("{", "cannot be read"),
        (Summary(started_at=make.NOON).model_dump_json(), "ended before"),
        (ran("b", outcome=Outcome.SKIPPED, reason="needs 8 x H100").model_dump_json(), "needs 8 x H100"),
    ],
    ids=["missing", "damaged", "cut short", "skipped"],
)
def test_a_planned_case_that_was_not_measured_is_red(tmp_path, content, reason):
    write_summary(tmp_path / "a", ran("a"))
    if content:
        (tmp_path / "b").mkdir()
        (tmp_path / "b/summary.json").write_text(content)
    merged = merge(MATRIX, PLAN, tmp_path, tmp_path / "all")
    assert [case.outcome for case in merged.cases] == [Outcome.PASS, Outcome.ERROR]
    assert reason in merged.cases[1].reason
    assert merged.exit_status() is Exit.RUNNER_FAULT
    assert merged.comparisons[0].outcome is not Outcome.PASS


def merged_with(folder, plan, second):
    for name, summary in (("a", ran("a", 300)), ("b", second)):
        write_summary(folder / name, summary)
        (folder / name / "starts" / name).mkdir(parents=True)
    return merge(MATRIX, plan, folder, folder / "all")


def started_after(hours):
    return ran("b").replace(started_at=make.NOON + timedelta(hours=hours))


@pytest.mark.parametrize(
    ("made_at", "hours", "reason"),
    [
        (
            make.NOON,
            -24,
            "2025-12-31 12:00 UTC by its runner's clock, before the plan was made at 2026-01-01",
        ),
        (make.NOON, -2, "before the plan was made"),
        (make.NOON, 72, "over 48 hours after the plan"),
        (None, -24, "and the latest shard at 2026-01-01 12:00 UTC"),
    ],
)
def test_nothing_is_taken_from_a_shard_of_another_night(tmp_path, made_at, hours, reason):
    merged = merged_with(tmp_path, PLAN.replace(made_at=made_at), started_after(hours))
    assert [case.outcome for case in merged.cases] == [Outcome.PASS, Outcome.ERROR]
    assert reason in merged.cases[1].reason
    assert "run all jobs again" in merged.cases[1].next_steps[0]
    assert (merged.started_at, merged.finished) == (make.NOON, False)
    assert merged.comparisons[0].outcome is not Outcome.PASS
    assert [path.name for path in (tmp_path / "all/starts").iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("made_at", "hours"), [(make.NOON, -0.1), (make.NOON, 14), (make.NOON, 30), (None, 14)]
)
def test_a_job_that_is_run_again_later_or_has_a_slow_clock_is_merged(tmp_path, made_at, hours):
    merged = merged_with(tmp_path, PLAN.replace(made_at=made_at), started_after(hours))
    assert (merged.finished, merged.exit_status()) == (True, Exit.FINE)


@pytest.mark.parametrize(
    ("planned", "build", "reason"),
    [
        (Build(commit="new"), Build(commit="old"), "b ran old, and the plan has new"),
        (Build(commit="new"), Build(), "b ran local, and the plan has new"),
        (Build(digest="i@2"), Build(digest="i@1", commit="c"), "b ran i@1, and the plan has i@2"),
        (Build(commit="new"), Build(commit="new", digest="built here", checkout="/tree"), ""),
        (Build(digest="i@2"), Build(digest="i@2", commit="from its label"), ""),
    ],
)
def test_a_shard_must_have_run_the_planned_build(tmp_path, planned, build, reason):
    second = ran("b", provenance=make.provenance(target=make.target(id="b"), build=build))
    case = merged_with(tmp_path, PLAN.replace(builds={"b": planned}), second).cases[1]
    assert case.outcome is (Outcome.ERROR if reason else Outcome.PASS)
    assert case.reason.endswith(reason)


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_plan_and_summary_still_merge(tmp_path, version):
    (tmp_path / "cpu-1").mkdir()
    shutil.copy(SAMPLES / f"summary-{version}.json", tmp_path / "cpu-1/summary.json")
    plan = read_model(SAMPLES / f"plan-{version}.json", Plan, "plan")
    (case,) = merge(MATRIX, plan, tmp_path, tmp_path / "all").cases
    assert case == read_summary(tmp_path / "cpu-1").case_named(case.id)


def test_a_new_plan_turns_away_the_shards_that_lie_about(project, capsys):
    Path("matrix.yaml").write_text(
        "hardware: {cpu: {accelerator: cpu}}\n"
        "workloads: {chat: {prompts: 2, lengths: 8/1}}\n"
        "targets: {t: {engine: vllm, model: m, hardware: cpu, workloads: chat}}\n"
    )
    assert main(["nightly", "plan", "--matrix=matrix.yaml"]) == Exit.FINE
    for age, status in ((timedelta(days=1), Exit.RUNNER_FAULT), (timedelta(), Exit.FINE)):
        write_summary(Path("shards/cpu-1"), ran("t/cpu").replace(started_at=datetime.now(UTC) - age))
        assert main(["nightly", "merge", "shards", "--matrix=matrix.yaml"]) == status
    assert "results of another night" in capsys.readouterr().out
