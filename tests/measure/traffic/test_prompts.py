import json
from itertools import islice

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tests.support import factories
from tokendyno.common.errors import InputError
from tokendyno.data.workload import Range
from tokendyno.measure.load.schedule import due_times
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.traffic.prompt_file import read_entries
from tokendyno.measure.traffic.prompts import Prompts
from tokendyno.measure.traffic.words import WORDS


def draw(tokenizer, api="completions", **fields):
    workload = factories.workload(**fields)
    return list(islice(Prompts(workload, tokenizer, api), workload.prompts))


def test_the_same_seed_gives_two_builds_the_same_words(tokenizer_path):
    tokenizer = open_tokenizer(str(tokenizer_path), None)

    def texts(seed):
        return [prompt.text for prompt in islice(Prompts(factories.workload(), tokenizer, "chat", seed), 4)]

    assert texts("round 1") == texts("round 1")
    assert not set(texts("round 1")) & set(texts("round 2"))
    assert texts(None) != texts(None)


def llama_like(vocabulary):
    """Merges over the whole text, and a start token. With a small vocabulary few words are one token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=vocabulary, special_tokens=["<s>"], show_progress=False)
    tokenizer.train_from_iterator(WORDS, trainer)
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


@pytest.fixture(params=["real", 30, 150, 3000])
def any_tokenizer(request, tokenizer):
    return tokenizer if request.param == "real" else llama_like(request.param)


@pytest.mark.parametrize("shared", [0, 9])
@pytest.mark.parametrize("api", ["completions", "chat"])
def test_lengths_are_exact_as_the_server_counts(any_tokenizer, api, shared):
    prompts = draw(
        any_tokenizer, api, prompts=40, input_tokens=Range(min=14, max=200), shared_prefix_tokens=shared
    )
    for prompt in prompts:
        assert len(any_tokenizer.encode(prompt.text, add_special_tokens=api != "chat")) == prompt.input_tokens
        assert 14 <= prompt.input_tokens <= 200


def test_the_same_work_every_time_with_other_openings(tokenizer):
    fields = {"prompts": 200, "input_tokens": Range(min=8, max=40), "output_tokens": Range(min=1, max=9)}
    one, two, reseeded = (draw(tokenizer, seed=seed, **fields) for seed in (0, 0, 1))
    assert [prompt[1:] for prompt in one] == [prompt[1:] for prompt in two] != [p[1:] for p in reseeded]
    assert [prompt[1:3] for prompt in one[:3]] == [
        (13, 1),
        (28, 5),
        (32, 7),
    ]  # a change here changes the work behind baselines
    assert len({prompt.text.split()[0] for prompt in one}) == 200
    assert len({tuple(prompt.text.split()[:4]) for prompt in one + two}) == 400
    assert {word for prompt in one for word in prompt.text.split()} <= set(WORDS)


def test_a_shared_prefix_is_exact_and_new_in_each_load(tokenizer):
    prompts = Prompts(factories.workload(input_tokens=32, shared_prefix_tokens=20), tokenizer, "completions")
    one, two = ([tokenizer.encode(prompt.text).ids for prompt in islice(prompts, 10)] for _ in range(2))
    assert (len({tuple(ids[:20]) for ids in one}), len({ids[20] for ids in one})) == (1, 10)
    assert one[0][:4] != two[0][:4]


@pytest.mark.parametrize(
    ("fields", "spread"),
    [({"arrivals": "constant"}, 0), ({}, 1), ({"arrivals": "gamma", "burstiness": 0.25}, 2)],
)
def test_arrivals(fields, spread):
    workload = factories.workload(prompts=1000, rate=200, **fields)
    times = list(due_times(workload))
    assert times == list(due_times(workload))
    assert (len(times), times[0], times[-1]) == (1000, 0, pytest.approx(4.995))
    assert np.diff(times).std() * 200 == pytest.approx(spread, abs=0.25)
    soak = list(due_times(factories.workload(prompts=None, duration_s=50, rate=200, **fields)))
    assert (len(soak), max(soak) < 50) == (pytest.approx(10_000, rel=0.05), True)


def test_a_tokenizer_saved_with_truncation_still_counts_in_full(tmp_path):
    saved = llama_like(3000)
    saved.enable_truncation(4)
    saved.save(str(tmp_path / "tokenizer.json"))
    assert len(open_tokenizer(str(tmp_path)).encode("the " * 9 + "the")) == 11


@pytest.mark.parametrize("name", ["{folder}", "{folder}/absent/model", "not a name"])
def test_a_missing_tokenizer_says_what_to_give(tmp_path, name):
    with pytest.raises(InputError, match="--tokenizer"):
        open_tokenizer(name.format(folder=tmp_path))


CLEAN = '{"prompt": "Grüß dich", "output_tokens": 5}\n{"prompt": "two", "output_tokens": 7}\n'
ENTRIES = [json.loads(line) for line in CLEAN.splitlines()]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.rstrip().encode(),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace("prompt", "Prompt").replace("5", '"5"').replace("7", "7.0").encode(),
        CLEAN.replace("prompt", "text").replace("output_tokens", "max_tokens").encode(),
        CLEAN.replace('"two"', '["two"]').encode(),
        CLEAN.replace('"prompt"', '"input": "", "text"').encode(),
        CLEAN.replace(
            '"prompt": "two"', '"messages": [{"role": "user", "content": [{"text": "two"}]}]'
        ).encode(),
        json.dumps(ENTRIES, indent=2).encode(),
        b"".join(json.dumps(entry, indent=2).encode("utf-8-sig") for entry in ENTRIES),
    ],
)
def test_prompt_files_as_people_save_them(tmp_path, content):
    path = tmp_path / "my prompts.jsonl"
    path.write_bytes(content)
    assert [entry[1:3] for entry in read_entries(path, 10)] == [("Grüß dich", 5), ("two", 7)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no prompt"),
        (CLEAN + '{"prompt": "a" "b"}\n', ":3: not JSON"),
        (CLEAN + "\nTell me a story\n", ":4: not JSON"),
        ('[{"prompt": "a"},\n', ":2: not JSON"),
        (CLEAN + '{"question": "a"}', ":3: the entry has no `prompt`"),
        ('{"prompt": [1, 2]}', ":1: a prompt must be one text"),
        ('{"prompt": ["a", "b"]}', ":1: a prompt must be one text"),
        ('{"prompt": "a", "Prompt": "b"}', ":1: a key appears twice"),
        ('{"prompt": "a", "prompt": "b"}', ":1: a key appears twice"),
        ('{"prompt": "a", "output_tokens": 0}', ":1: the output length"),
        ('{"prompt": "a", "output_tokens": true}', ":1: the output length"),
        ('["a", "b"]\n["c", "d"]', ":2: expected an object"),
        ("7", ":1: expected an object"),
        ("[" * 100_000, "too deep|not JSON"),
        ('{"prompt": "' + "a" * (18 << 20), "limit of 16 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_prompt_file_names_the_place(tmp_path, content, message):
    (tmp_path / "p.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        read_entries(tmp_path / "p.jsonl", 10)


def test_entries_may_straddle_blocks_and_the_rest_is_not_read(tmp_path):
    entries = [{"prompt": f"{number} " + "é" * 100_000} for number in range(30)]
    (tmp_path / "p.json").write_text(json.dumps(entries, indent=1)[:-1] + "damage")
    found = read_entries(tmp_path / "p.json", 30)
    assert [entry.prompt for entry in found] == [entry["prompt"] for entry in entries]
    assert found[-1].place.endswith(":89")


@pytest.fixture
def sharegpt(tmp_path):
    talks = [
        [("human", "What is the sea made of?"), ("gpt", "Water and salt"), ("human", "Why?")],
        [],
        [("human", "Anyone there?")],
        [("gpt", "...continued"), ("human", "Go on " * 50), ("gpt", "Yes")],
    ]
    entries = [{"conversations": [{"from": who, "value": what} for who, what in talk]} for talk in talks]
    (tmp_path / "sharegpt.json").write_text(json.dumps(entries))
    return tmp_path / "sharegpt.json"


def test_sharegpt_gives_the_first_exchange_behind_fresh_words(tokenizer, sharegpt):
    prompts = draw(tokenizer, prompts=3, prompt_file=sharegpt, input_tokens=None, output_tokens=None)
    assert [prompt.text.split("\n")[1][:5] for prompt in prompts] == ["What ", "Go on", "What "]
    assert [prompt.output_tokens for prompt in prompts] == [3, 1, 3]
    assert [prompt.input_tokens for prompt in prompts] == [len(tokenizer.encode(p.text)) for p in prompts]
    assert prompts[0].text.split()[0] != prompts[2].text.split()[0]


def test_a_workload_caps_the_lengths_of_a_file(tokenizer, sharegpt):
    prompts = draw(tokenizer, prompts=2, prompt_file=sharegpt, input_tokens=20, output_tokens=6)
    assert [(len(tokenizer.encode(p.text)), p.output_tokens) for p in prompts] == [(12, 6), (20, 6)]


def test_a_prompt_needs_an_output_length_from_somewhere(tokenizer, tmp_path):
    (tmp_path / "p.jsonl").write_text('"Hello"')
    with pytest.raises(InputError, match=":1: this prompt has no `output_tokens`"):
        draw(tokenizer, prompt_file=tmp_path / "p.jsonl", output_tokens=None)
