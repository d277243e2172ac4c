"""The search for capacity and the cost of tokens, on a scripted server whose capacity is known."""

import json
import zipfile

import pytest

pytestmark = pytest.mark.slow
# A request takes 0.5 s, so one that waits for a slot is far beyond the limit on any host.
SERVER = ("--ttft-ms=20", "--itl-ms=160")
SEARCH = {
    "input_tokens": 8,
    "output_tokens": 4,
    "sweep": {"concurrency": "auto"},
    "goodput": {"ttft_ms": 300},
}


def write(project, *server, price=3.6, keys=None, **workload):
    target = project.served_by("limited_engine", *SERVER, *server, workloads=["search"], **keys or {})
    hardware = {"cpu": {"accelerator": "cpu", "price_per_hour": price}}
    defaults = {"baseline_starts": 1, "max_rounds": 1, "tolerance": "20%"}
    project.write({"a": target}, {"search": SEARCH | workload}, hardware=hardware, defaults=defaults)


def run(project, *options, expect=0):
    project.output = project.tokendyno("run", *options, expect=expect)
    return project.cases["a/cpu/search"]


def kinds(case):
    return {finding["kind"] for finding in case["findings"]}


def test_capacity_is_found_priced_and_gated(dyno_project):
    write(dyno_project, "--slots=4")
    values = run(dyno_project, "--accept")["metrics"]
    assert values["highest_good_load"] == 4
    assert values["good_tokens_per_s"] == pytest.approx(32, rel=0.25)
    assert values["cost_per_million_tokens"] == pytest.approx(1000 / values["good_tokens_per_s"])
    assert values["ttft_ms.p50"] < 300
    assert "cost/1M tokens" in dyno_project.output
    write(dyno_project, "--slots=1")
    case = run(dyno_project, expect=1)
    assert (case["outcome"], case["verdicts"][0]["value"]) == ("regressed", 1)
    dyno_project.tokendyno("report", "results", "--html", "page.html")


def test_shedding_under_overload_is_the_limit_and_breaking_is_a_fault(dyno_project):
    write(dyno_project, "--most-open=5")
    case = run(dyno_project)
    assert (case["outcome"], case["metrics"]["highest_good_load"]) == ("no_baseline", 5)
    write(dyno_project, "--most-open=5", "--status=500")
    case = run(dyno_project, expect=1)
    assert (case["outcome"], case["metrics"]["highest_good_load"]) == ("failed", None)


def test_shedding_far_below_the_capacity_is_a_fault(dyno_project):
    write(dyno_project, "--fail-every=17", sweep={"concurrency": "auto", "up_to": 16})
    assert "which is within the capacity" in run(dyno_project, expect=1)["reason"]


def test_a_limit_on_tpot_alone_ends_once_requests_only_queue(dyno_project):
    write(dyno_project, "--slots=4", "--itl-ms=50", goodput={"tpot_ms": 900})
    case = run(dyno_project)
    assert case["metrics"]["highest_good_load"] <= 64
    assert "add `goodput.ttft_ms`" in dyno_project.output


def test_a_limit_that_is_never_reached_or_never_met_is_said(dyno_project):
    write(dyno_project, sweep={"concurrency": "auto", "up_to": 10})
    case = run(dyno_project)
    assert (case["metrics"]["highest_good_load"], "limit_not_reached" in kinds(case)) == (10, True)
    write(dyno_project, sweep={"concurrency": [2, 4]}, prompts=4)
    assert "limit_not_reached" in kinds(run(dyno_project))
    write(dyno_project, goodput={"ttft_ms": 5})
    case = run(dyno_project, "--accept", "--strict", expect=3)
    assert (case["outcome"], "no_good_load" in kinds(case)) == ("inconclusive", True)
    assert (case["metrics"]["highest_good_load"], case["metrics"]["cost_per_million_tokens"]) == (0, None)
    assert not list(dyno_project.folder.glob("baselines/**/*.json"))


def test_a_rate_at_which_the_queue_grows_is_not_good_though_no_limit_shows_it(dyno_project):
    write(dyno_project, "--slots=8", "--itl-ms=60", sweep={"rate": "auto"}, goodput={"tpot_ms": 900})
    assert run(dyno_project)["metrics"]["highest_good_load"] == pytest.approx(40, rel=0.25)


def test_ab_ranks_by_capacity_and_gives_each_cost(dyno_project):
    write(dyno_project, "--slots=1", sweep={"concurrency": "auto", "up_to": 4})
    output = dyno_project.tokendyno("ab", "--args=--slots=3", "--json", "ab.json")
    ranking = json.loads((dyno_project.folder / "ab.json").read_text())
    assert (ranking["best"], ranking["variants"][0]["value"]) == ("--slots=3", 3)
    costs = [one["metrics"]["cost_per_million_tokens"] for one in (ranking["current"], *ranking["variants"])]
    assert costs[0] == pytest.approx(3 * costs[1], rel=0.3)
    assert "cost/1M tokens" in output


def test_a_new_price_is_no_regression_and_stays_out_of_a_bundle(dyno_project):
    plain = {"sweep": None, "goodput": None, "prompts": 4, "keys": {"metrics": ["cost_per_million_tokens"]}}
    write(dyno_project, **plain)
    run(dyno_project, "--accept")
    write(dyno_project, price=36.0, **plain)
    assert run(dyno_project, "--strict")["outcome"] == "pass"
    compared = dyno_project.tokendyno(
        "compare", "baselines", "results", "--metric=cost_per_million_tokens", expect=3
    )
    assert "price_per_hour 3.6 -> 36" in compared
    write(dyno_project, "--slots=1", price=0.36, **plain)
    assert run(dyno_project, expect=1)["outcome"] == "regressed"
    dyno_project.tokendyno("bundle", "results", "--zip", "bundle.zip")
    with zipfile.ZipFile(dyno_project.folder / "bundle.zip") as bundle:
        texts = [bundle.read(name).decode() for name in bundle.namelist()]
    assert not any(
        "per_million" in text or "1M tokens" in text or "a million" in text or "price_per" in text
        for text in texts
    )
