"""The rules for deep answers, leaks and a stress load's errors, on made-up records."""

import json
import random

import pytest

from tests.support import factories
from tests.support.made_answers import answers, lists
from tests.support.real import ROOT
from tokendyno.analysis.answers.deep import judge_deep
from tokendyno.analysis.answers.own import judge_own
from tokendyno.analysis.sample import assess
from tokendyno.data.aftermath import Aftermath, Growth
from tokendyno.data.answers import Answers, Followed, Parting
from tokendyno.data.stress import RequestError, Stress, gist_of
from tokendyno.data.workload import Workload
from tokendyno.engines.limits import told_cache, told_context


def near_tie(at, gap=0.02):
    return Parting(at=at, gap=gap, listed=True)


def miss(at, gap=2.0, **fields):
    return Parting(at=at, gap=gap, **fields)


def is_wrong(*partings):
    """Each argument is those of one answer. Ten more have none."""
    followed = [
        Followed(name=f"line {number}", tokens=200, checked=200, partings=own)
        for number, own in enumerate([*partings, *[()] * 10])
    ]
    return bool(judge_deep(answers(followed=followed)).finding)


@pytest.mark.parametrize(
    "partings",
    [
        [[miss(at) for at in (100, 104, 110, 120)]],
        [[miss(100, symbols=True)]],
        [[miss(7, gap=9)]],
        [[miss(7, gap=3.5)], [miss(90, gap=3.5)]],
        [[miss(7)], [miss(30)], [miss(90)]],
        [[Parting(at=at) for at in range(100, 110)]],
        [[Parting(at=100)]] * 25,
    ],
)
def test_what_no_rounding_explains(partings):
    assert is_wrong(*partings)


def test_symbols_after_a_near_tie_are_not_wrong():
    assert not is_wrong(*[[near_tie(7).replace(symbols=True)]] * 3)


def test_anothers_words_are_wrong_even_where_no_answer_can_be_judged():
    assert judge_own(Answers(unasked="the questions failed", foreign=["line 2 has line 1's"])).finding.fails


def test_a_noisy_engine_is_not_wrong():
    """As under FP8 with experts: log-probabilities move by 0.3, and now and then by five times that."""
    draw = random.Random(0)

    def partings():
        gaps = ((at, draw.expovariate(1 / (1.5 if draw.random() < 0.02 else 0.3))) for at in range(200))
        return [near_tie(at, gap) for at, gap in gaps if draw.random() < 0.05]

    assert sum(is_wrong(*(partings() for _ in range(15))) for _ in range(200)) == 0


def test_near_ties_of_an_engine_without_log_probabilities_are_not_wrong():
    draw = random.Random(0)
    runs = (
        [[Parting(at=at) for at in range(200) if draw.random() < 0.05] for _ in range(15)] for _ in range(200)
    )
    assert not any(is_wrong(*run) for run in runs)


def test_lists_that_are_lost_through_the_cache_are_wrong_and_those_never_copied_are_unchecked():
    assert "prefix cache" in judge_deep(answers(far=lists(), far_again=lists(copied=False))).finding.message
    forgotten = judge_deep(answers(far=lists(copied=False), far_again=lists(copied=False)))
    assert (forgotten.finding, "not checked" in forgotten.unchecked) == (None, True)


def kinds_of(**fields):
    case = factories.case(workload=Workload(stress=True))
    record = factories.record(case=case, **{"stress": Stress(seed=1, served=50, preemptions=3)} | fields)
    return {finding.kind: finding.fails for finding in assess(record).findings}


def growing(amount, resource="host memory"):
    readings = [(requests, int(1e9 + amount(requests))) for requests in range(0, 1000, 10)]
    return Aftermath(repeated=1000, growths=[Growth(resource=resource, owner="process x", readings=readings)])


@pytest.mark.parametrize(
    ("amount", "resource"),
    [
        (lambda requests: 50_000 * requests, "host memory"),
        (lambda requests: 50_000 * requests + 20_000 * (requests % 200), "host memory"),
        (lambda requests: 20e6 * (requests // 50), "device memory"),
        (lambda requests: requests // 10, "threads"),
    ],
)
def test_a_leak(amount, resource):
    assert kinds_of(aftermath=growing(amount, resource)) == {"memory_leak": True}


@pytest.mark.parametrize(
    "amount",
    [
        lambda requests: 500_000 * min(requests, 400),
        lambda requests: 3e6 * (requests // 240),
        lambda requests: 10_000 * requests + 17e6 * (requests % 70 > 30),
        lambda requests: 2000 * requests,
    ],
    ids=["a cache that fills", "a heap that settles", "a garbage collector", "too little"],
)
def test_what_is_no_leak(amount):
    assert not any(kinds_of(aftermath=growing(amount)).values())


def test_a_slower_engine_fails_unless_something_else_explains_it():
    slower = Aftermath(repeated=100, before_ms=100, after_ms=300)
    assert kinds_of(aftermath=slower) == {"left_slower": True}
    assert kinds_of(aftermath=slower.replace(slower_excuse="others")) == {"left_slower": False}
    assert kinds_of(aftermath=slower.replace(after_ms=130)) == {}


def test_an_engine_cannot_pass_by_shedding_everything():
    shed = RequestError(kind="shed", message="HTTP 503", count=5000, first_s=1)
    assert kinds_of(stress=Stress(seed=1, served=50, preemptions=1, errors=[shed]))["nothing_served"]


def test_a_cache_that_never_filled_is_said():
    assert kinds_of(stress=Stress(seed=1, served=50, cache_share=0.4)) == {"cache_not_filled": False}
    assert kinds_of(stress=Stress(seed=1, served=50)) == {"cache_not_filled": False}


def test_errors_are_told_apart_by_their_words():
    assert gist_of("HTTP 500: slot 3 of cmpl-9f2a failed") == gist_of(
        "error event: slot 12 of cmpl-77 failed"
    )
    assert len({gist_of(message) for message in ("HTTP 500", "HTTP 502", "HTTP 500: no slot")}) == 3


def test_engines_tell_their_limits():
    metrics = (ROOT / "tests/captures/vllm-0.32.0-metrics.txt").read_text()
    vllm = {"/metrics": metrics, "/v1/models": json.dumps({"data": [{"max_model_len": 2048}]})}
    llamacpp = {"/props": json.dumps({"total_slots": 4, "default_generation_settings": {"n_ctx": 512}})}
    assert (told_context(vllm), told_cache(vllm)) == (2048, 186_368)
    assert (told_context(llamacpp), told_cache(llamacpp)) == (512, 2048)
    assert (told_context({"/v1/models": "[", "/props": "{}"}), told_cache({})) == (None, None)
