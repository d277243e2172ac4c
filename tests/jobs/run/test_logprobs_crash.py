"""An engine that dies when asked for log-probabilities is started again and asked by text."""

import json

import pytest

from tests.support import factories
from tokendyno.engines import ENGINES

CASE = "a/cpu/chat"


def run(project, engine, *options, expect=0):
    target = project.faulty("--logprobs", *engine, baseline_starts=2, tolerance="2000%")
    project.write({"a": target})
    project.tokendyno("run", *options, expect=expect)
    case = project.cases[CASE]
    return case, [finding["kind"] for finding in case["findings"]]


@pytest.mark.slow
def test_it_is_measured_reported_and_still_checked(dyno_project):
    case, kinds = run(dyno_project, ["--die-on-logprobs"], "--accept")
    assert (case["outcome"], kinds[0]) == ("accepted", "logprobs_crash")
    assert len(dyno_project.starts) == case["starts"] + 1, "only one start is lost"
    assert "by text" in case["answers_checked"]

    case, kinds = run(dyno_project, ["--die-on-logprobs"])
    assert (case["outcome"], kinds[0]) == ("pass", "logprobs_crash")
    case, _ = run(dyno_project, ["--die-on-logprobs", "--weights", "other"], expect=1)
    assert "are not those of the baseline" in case["reason"]


@pytest.mark.slow
def test_it_is_red_if_the_baseline_survived_them(dyno_project):
    run(dyno_project, [], "--accept")
    for options in ([], ["--accept"]):
        case, _ = run(dyno_project, ["--die-on-logprobs"], *options, expect=1)
        assert "unlike the baseline, the engine died when asked for log-probabilities" in case["reason"]


@pytest.mark.parametrize(("word", "starts"), [("grandmother", 2), ("astronauts", 1)])
@pytest.mark.slow
def test_a_death_that_has_another_cause_is_a_crash(dyno_project, word, starts):
    case, _ = run(dyno_project, ["--die-on", word], expect=1)
    assert (case["outcome"], len(dyno_project.starts)) == ("crashed", starts)


@pytest.mark.slow
def test_a_reference_that_dies_in_a_pair_is_still_compared_with(dyno_project):
    keys = {"reference": {"args": ["--die-on-logprobs"]}, "side_by_side": True, "tolerance": "2000%"}
    work = ["--ttft-ms", 0, "--itl-ms", 0, "--logprobs"]
    dyno_project.write({"a": dyno_project.faulty(*work, metrics="output_tokens_per_s", **keys)})
    assert "died when asked for log-probabilities" in dyno_project.tokendyno("run", "--against=reference")
    case = dyno_project.cases[CASE]
    assert case["outcome"] == "pass"
    assert "against the reference build" in case["answers_checked"]
    assert any(sample["side_by_side"] for sample in case["samples"])


def is_spared(engine, log="", page=None, **keys):
    facts = ENGINES[engine].facts([log], {"/server_info": json.dumps(page)})
    ran = factories.provenance(target=factories.target(engine=engine, **keys), facts=facts)
    return ENGINES[engine].dies_of_logprobs(ran)


@pytest.mark.parametrize(
    ("engine", "keys"),
    [
        ("trtllm", {"log": "speculative_config=MTPDecodingConfig(max_draft_len=2) max_batch_size=8"}),
        ("sglang", {"args": ["--speculative-algorithm", "EAGLE3"], "engine_version": "0.5.9"}),
        ("sglang", {"page": {"version": "0.5.9", "speculative_algorithm": "EAGLE"}}),
    ],
)
def test_an_engine_that_is_known_to_die_is_asked_by_text_at_once(engine, keys):
    assert is_spared(engine, **keys)


@pytest.mark.parametrize(
    ("engine", "keys"),
    [
        ("trtllm", {"log": "speculative_config=None max_batch_size=8"}),
        ("sglang", {"page": {"version": "1.0.1", "speculative_algorithm": "EAGLE"}}),
        ("sglang", {"page": {"version": "0.5.9", "speculative_algorithm": None}}),
    ],
)
def test_any_other_is_asked_for_log_probabilities(engine, keys):
    assert not is_spared(engine, **keys)
