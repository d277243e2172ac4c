"""Numbers from the engine's own page, gated by name."""

import pytest

pytestmark = pytest.mark.slow
RETRIES, RUNNING = 'lower:toy:retries_total{cause="cache"}', "higher:toy:running"
LOAD = {"prompts": 12, "input_tokens": 8, "output_tokens": 20, "concurrency": 4}


def run(project, *options, server=(), expect=0, **keys):
    target = project.served_by("limited_engine", *server, baseline_starts=1, max_rounds=1, **keys)
    project.write({"a": target}, {"chat": LOAD})
    project.output = project.tokendyno("run", *options, expect=expect)
    return project.cases["a/cpu/chat"]


def test_a_counter_a_gauge_and_a_histogram_are_read_over_the_load_alone(dyno_project):
    expected = {RETRIES: 24, "lower:toy:retries_total": 36, RUNNING: 4, "lower:toy:wait_seconds": 0.25}
    expected["lower:toy:unused_total"] = 0
    case = run(dyno_project, "--accept", server=["--retries=2"], metrics=list(expected))
    assert {name: case["metrics"][name] for name in expected} == pytest.approx(expected, rel=0.3)
    assert run(dyno_project, "--strict", server=["--retries=2"], metrics=list(expected))["outcome"] == "pass"


def test_a_counter_that_leaves_zero_is_regressed_and_trended(dyno_project):
    run(dyno_project, "--accept", "--history", "history", metrics=[RETRIES])
    case = run(dyno_project, "--history", "history", server=["--retries=1"], metrics=[RETRIES], expect=1)
    assert case["outcome"] == "regressed"
    assert 'toy:retries_total{cause="cache"} 0 -> 12' in dyno_project.output
    dyno_project.tokendyno("report", "results", "--history", "history", "--html", "page.html")
    page = (dyno_project.folder / "page.html").read_text()
    assert "Trend over 2 runs" in page
    assert "<figcaption>toy:retries_total{cause=&#34;cache&#34;}" in page
    assert "REGRESSED" in dyno_project.pytest(expect=1)


def test_a_ceiling_of_zero_is_held(dyno_project):
    limited = {"metrics": [], "at_most": {RETRIES: 0}}
    assert run(dyno_project, **limited)["outcome"] == "pass"
    assert run(dyno_project, server=["--retries=1"], expect=1, **limited)["outcome"] == "failed"


@pytest.mark.parametrize(
    ("metric", "why"),
    [
        ("lower:toy:retries", "the page does not list it, but has toy:retries_total"),
        ('lower:toy:retries_total{cause="x"}', "no value for it with those labels"),
        ("lower:toy:offset", "it is -3"),
    ],
)
def test_one_that_cannot_be_read_is_never_green(dyno_project, metric, why):
    metrics = ["output_tokens_per_s", metric]
    assert run(dyno_project, "--accept", "--strict", metrics=metrics, expect=3)["outcome"] == "inconclusive"
    assert why in dyno_project.output
