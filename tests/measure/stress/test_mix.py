"""What the stress load writes, with no server."""

import pytest

from tokendyno.engines.bodies import IGNORE_EOS, openai_dialect
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.stress.episodes import SHAPES, Mix
from tokendyno.measure.stress.features import FEATURES
from tokendyno.measure.stress.requests import TextWriter
from tokendyno.measure.stress.sizing import Size

SMALL = Size(1024, True, 8192, 2048, 64, reading=8192, writing=128, writing_in_a_batch=1024)


@pytest.fixture(scope="module")
def tokenizer(tokenizer_path):
    return open_tokenizer(str(tokenizer_path))


def mix_of(tokenizer, seed=1, size=SMALL, features=tuple(FEATURES), step_s=6):
    dialects = (openai_dialect(api, "m", IGNORE_EOS) for api in ("completions", "chat"))
    return Mix(TextWriter(tokenizer, *dialects, ignored=()), size, features, seed, step_s)


def calls_of(mix, episodes=12):
    return [call for number in range(episodes) for call in mix.episode(number).calls]


def prompt_of(call):
    return call.body.get("prompt") or call.body["messages"][0]["content"]


def test_an_episode_follows_from_the_seed_and_its_number_alone(tokenizer):
    in_order = mix_of(tokenizer)
    calls_of(in_order, 5)
    assert in_order.episode(5) == mix_of(tokenizer).episode(5) != mix_of(tokenizer, seed=2).episode(5)


@pytest.mark.parametrize("longest", [64, 1024])
def test_every_request_fits_and_some_end_exactly_at_the_limit(tokenizer, longest):
    totals = []
    for call in calls_of(mix_of(tokenizer, size=SMALL._replace(longest=longest))):
        tokens = len(tokenizer.encode(prompt_of(call)))
        assert tokens == call.input_tokens or "other_scripts" in call.features
        totals.append(tokens + call.body["max_tokens"])
    assert max(totals) == longest


def test_it_has_every_feature_and_none_that_was_left_out(tokenizer):
    taken = [name for name in FEATURES if name != "n"]
    calls = calls_of(mix_of(tokenizer, features=taken), 20)
    assert {name for call in calls for name in call.features} == {*taken, *SHAPES}
    assert not any("n" in call.body for call in calls)


def test_cancellations_come_at_every_stage(tokenizer):
    readers = [call.reader for call in calls_of(mix_of(tokenizer), 20) if call.reader]
    assert any(reader.unsent_bytes for reader in readers)
    assert any(reader.cancel_s and reader.cancel_s < 0.03 for reader in readers)
    assert any(reader.cancel_s and reader.cancel_s > 0.3 for reader in readers)
    assert any(reader.cancel_tokens > 1 for reader in readers)


def test_three_minutes_overfill_a_cache_of_the_size_of_a_gpus(tokenizer):
    size = Size(8192, True, 900_000, 2048, 1024, reading=32768, writing=128, writing_in_a_batch=4096)
    flood = mix_of(tokenizer, size=size, step_s=9).episode(1)
    assert flood.streams == len(flood.calls)
    assert sum(call.input_tokens for call in flood.calls) > 1.2 * size.cache
    rounded = size._replace(reading=16384, best_reading=30_000)
    assert len(mix_of(tokenizer, size=rounded, step_s=9).episode(1).calls) == len(flood.calls)
