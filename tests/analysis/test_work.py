import numpy as np
import pytest

from tokendyno.analysis.gate.rules import ALPHA
from tokendyno.analysis.work import check_rounds, check_work, pooled, shortfall
from tokendyno.data.answers import Work

BEFORE = Work(
    form=["completions", "ignore_eos"],
    requests=64,
    asked_input_tokens=120,
    input_tokens=128,
    token_length=4,
    output_tokens=100,
    output_share=1,
    cached_share=0,
    degenerate_share=0.1,
)


def work_of(lengths):
    shares = np.array(lengths) / 100
    return Work(
        requests=len(shares),
        output_tokens=np.mean(lengths),
        output_share=shares.mean(),
        output_share_sd=shares.std(),
    )


@pytest.mark.parametrize(
    ("harmless", "less"),
    [
        ({"output_share": 0.96}, {"output_share": 0.94}),
        ({"input_tokens": 122}, {"input_tokens": 121}),
        ({"token_length": 2.1}, {"token_length": 1.9}),
        # A faster soak meets other prompts. The server adds a template, or counts with another tokenizer.
        ({"asked_input_tokens": 60, "input_tokens": 68}, {"asked_input_tokens": 60, "input_tokens": 58}),
        ({"asked_input_tokens": 60, "input_tokens": 64}, {"asked_input_tokens": 240, "input_tokens": 100}),
        ({"cached_share": 0.09}, {"cached_share": 0.11}),
        ({"degenerate_share": 0.5}, {"degenerate_share": 0.7}),
        ({"form": ["completions", "ignore_eos", "stream_options"]}, {"form": ["completions"]}),
        ({"input_tokens": None, "cached_share": None}, {"form": ["chat", "ignore_eos"]}),
    ],
)
def test_where_less_work_begins(harmless, less):
    assert shortfall(BEFORE, BEFORE.replace(**harmless)) is None
    assert shortfall(BEFORE, BEFORE.replace(**less)).chance < 1e-3


@pytest.mark.parametrize("requests", [4, 16, 64])
def test_a_model_that_stops_when_it_likes_is_not_failed_by_chance(requests):
    draw = np.random.default_rng(1)

    def load():
        return work_of(np.where(draw.random(requests) < 0.3, draw.integers(1, 100, requests), 100))

    found = [check_work(pooled([load() for _ in range(5)]), [[load()]], ALPHA) for _ in range(300)]
    assert sum(map(bool, found)) > 10, "chance does make some loads shorter"
    assert sum(bool(one and one.suspect) for one in found) <= 1
    assert not any(one and one.sure for one in found)


@pytest.mark.parametrize(
    ("later", "sure"),
    [({"input_tokens": 118}, False), ({"cached_share": 0.5}, False), ({"input_tokens": 64}, True)],
)
def test_rounds_may_differ_in_their_prompts_and_cache_but_not_be_cut(later, sure):
    found = check_rounds([[BEFORE, BEFORE.replace(**later)]], ALPHA)
    assert bool(found and found.sure) is sure


def test_a_sign_that_needs_no_confirming_goes_before_one_that_does():
    before = BEFORE.replace(degenerate_share=0, token_length_sd=0.5)
    found = check_work(
        before, [[before.replace(degenerate_share=1, token_length=1, token_length_sd=0)]], ALPHA
    )
    assert (found.sure, found.shortfall.kind) == (True, "wrong_answers")


def test_pooled_starts_are_as_one_load():
    one, other = [100, 40, 70], [10, 100, 100, 100, 55]
    whole = work_of(one + other).model_dump(exclude={"form"})
    assert pooled([work_of(one), work_of(other)]).model_dump(exclude={"form"}) == pytest.approx(
        whole, abs=1e-3
    )


@pytest.mark.parametrize("requests", [8, 24, 200])
def test_symbols_are_named_as_such_though_they_also_make_tokens_short(requests):
    before = BEFORE.replace(requests=8, token_length=5.8, token_length_sd=0.1, degenerate_share=0)
    after = before.replace(requests=requests, token_length=1, token_length_sd=0, degenerate_share=1)
    found = shortfall(before, after)
    assert (found.kind, found.beyond_doubt) == ("wrong_answers", True)
    assert "all symbols or a loop rose from 0% to 100%" in found.message
