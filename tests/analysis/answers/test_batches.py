"""Answers that depend on their neighbours are held to what the baseline showed in a batch."""

import pytest

from tests.analysis.diagnosis.made_records import batched, made
from tests.support import factories
from tests.support.made_answers import answers, replies
from tokendyno.analysis.answers.known import joined, known_from
from tokendyno.analysis.gate.case_trial import CaseTrial, ScreenedCase
from tokendyno.analysis.gate.judgement import judgement_of
from tokendyno.analysis.gate.output import output_in
from tokendyno.analysis.sample import assess
from tokendyno.data.answers import KnownAnswers
from tokendyno.data.records import ModelInfo

DENSE = {"model_type": "llama", "torch_dtype": "bfloat16"}
FP8 = DENSE | {"quantization_config": {"quant_method": "fp8"}}
EXPERTS = DENSE | {"num_local_experts": 8}


def moved(distance):
    return answers(loaded=replies(moved=distance))


def findings(now, config=FP8, known=None):
    """What the gate says of the answers of one start."""
    record = made(batched(16, 8, ttft_s=0.05, tpot_s=0.01), answers=now)
    sample = assess(record.replace(start=record.start.replace(model=ModelInfo(config=config))))
    if sample.fault:
        return [sample.fault]
    values = {metric: value for metric, value in sample.values.items() if value}
    baseline = known and factories.baseline(*[values] * 5, answers=known)
    expected = baseline and output_in(baseline, None)
    judged = judgement_of(CaseTrial(ScreenedCase(record.case, sample, baseline, expected=expected)))
    own = [finding for finding in judged.findings if finding.kind.endswith("_answers")]
    assert judged.outcome.red == any(finding.fails for finding in own)
    return own


@pytest.mark.parametrize("config", [FP8, EXPERTS, {}])
def test_a_model_that_may_depend_on_its_neighbours_fails_by_itself_only_for_a_gross_fault(config):
    assert not findings(moved(0.3), config)
    assert findings(moved(0.8), config)[0].fails
    assert findings(answers(loaded=replies(2, parts_at=5, odds=-9)), config)[0].fails


def test_a_dense_model_gets_no_such_room():
    assert findings(moved(0.3), DENSE)[0].fails


def test_the_distance_that_the_baseline_showed_is_usual():
    assert not findings(moved(0.35), known=known_from([moved(0.3)]))


def test_a_distance_that_the_baseline_did_not_show_fails():
    (finding,) = findings(moved(0.3), known=known_from([moved(0.02)]))
    assert finding.fails
    assert "moved by 0.30, and in the baseline by 0.02" in finding.message


@pytest.mark.parametrize("config", [DENSE, FP8])
def test_a_small_change_warns_once(config):
    (finding,) = findings(moved(0.15), config, known_from([moved(0)]))
    assert finding.kind == "changed_answers"


def test_neither_one_broken_start_nor_a_later_accept_widens_the_limit():
    known = known_from([moved(0.5), moved(0.02), moved(0.02)])
    known = joined(known, known_from([moved(0.19)]))
    assert findings(moved(0.3), known=known)[0].fails


def test_a_baseline_that_stored_no_distance_keeps_the_limit_that_it_passed():
    stored = KnownAnswers.model_validate(known_from([moved(0.1)]).model_dump(exclude={"batch_noise"}))
    assert findings(moved(0.3), known=stored)[0].fails


def test_a_baseline_of_one_stream_learns_the_distance_from_its_first_batch():
    known = known_from([answers(streams=1, loaded=())])
    assert not findings(moved(0.3), known=known)
    assert findings(moved(0.3), known=joined(known, known_from([moved(0.02)])))[0].fails
