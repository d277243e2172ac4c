"""What each request asks. Lengths follow the workload's seed; the opening words are new every time."""

from collections.abc import Iterator
from itertools import cycle, islice
from random import Random
from typing import NamedTuple

from tokenizers import Tokenizer

from tokendyno.common.errors import InputError
from tokendyno.data.launch import Dialect
from tokendyno.data.workload import POOLING, Api, Range, Sampling, Workload, longest, shortest
from tokendyno.measure.traffic.file_rows import Tally
from tokendyno.measure.traffic.images import noise_image
from tokendyno.measure.traffic.prompt_file import read_entries
from tokendyno.measure.traffic.script import Call, output_limit, with_inputs
from tokendyno.measure.traffic.words import Writer, added_by_the_server

FRESH_TOKENS = 4  # before a user's prompt: about 10^12 different openings
_SOAK_ENTRIES = 10_000
_QUERY_TOKENS = 16


class Prompt(NamedTuple):
    text: str
    input_tokens: int
    output_tokens: int
    inputs: tuple[str, ...] = ()  # to embed in its place, or to rank with it as the query
    images: tuple[str, ...] = ()  # as data URLs


def call_for(prompt: Prompt, sampling: Sampling, dialect: Dialect) -> Call:
    body = dialect.body(prompt.text, prompt.output_tokens, sampling)
    if dialect.api in POOLING:
        return Call(dialect.path, with_inputs(body, prompt.inputs or [prompt.text]), prompt.input_tokens, 0)
    if prompt.images:  # behind the text, so that a shared prefix stays one
        images = [{"type": "image_url", "image_url": {"url": url}} for url in prompt.images]
        body["messages"] = [{"role": "user", "content": [{"type": "text", "text": prompt.text}, *images]}]
    return Call(dialect.path, body, prompt.input_tokens, output_limit(sampling.extra, prompt.output_tokens))


class Prompts:
    """Endless. Every iteration has the same lengths and shares no prefix with the one before."""

    def __init__(self, workload: Workload, tokenizer: Tokenizer, api: Api, seed: str | None = None) -> None:
        self._workload, self._api = workload, api
        self._writer = Writer(tokenizer, seed)
        self._query_tokens = query_tokens(shortest(workload.input_tokens)) if api == "rerank" else 0
        self._special = added_by_the_server(tokenizer, api) + self._query_tokens  # in a length, besides text
        self._not_sent = Tally()
        self._from_file = self._read_file()
        self.notes = self._not_sent.notes

    def __iter__(self) -> Iterator[Prompt]:
        workload, texts = self._workload, self._texts()
        for prompt in texts:
            if self._api in POOLING:
                batch = [prompt, *islice(texts, (workload.batch or 1) - 1)]
                tokens, inputs = sum(one.input_tokens for one in batch), tuple(one.text for one in batch)
                yield Prompt(self._writer.write(self._query_tokens), tokens, 0, inputs)
            elif workload.images:
                images = (
                    noise_image(workload.image_pixels, self._writer.random) for _ in range(workload.images)
                )
                yield prompt._replace(images=tuple(images))
            else:
                yield prompt

    def _texts(self) -> Iterator[Prompt]:
        workload = self._workload
        inputs = lengths(workload.input_tokens, f"input {workload.seed}")
        outputs = lengths(workload.output_tokens, f"output {workload.seed}")
        shared = max(0, workload.shared_prefix_tokens - self._special)
        prefix = self._writer.write(shared)
        for text, tokens, own_output, *_ in cycle(self._from_file):
            opening = self._writer.write(shared + FRESH_TOKENS, prefix, shared)
            yield Prompt(opening + text, self._opening_tokens + tokens, next(outputs) or own_output)
        for length in inputs:
            tokens = max(1, length - self._special)
            yield Prompt(self._writer.write(tokens, prefix, shared), tokens + self._special, next(outputs))

    @property
    def _opening_tokens(self) -> int:
        return max(self._workload.shared_prefix_tokens, self._special) + FRESH_TOKENS

    def _read_file(self) -> list[Prompt]:
        workload, writer = self._workload, self._writer
        if workload.prompt_file is None:
            return []
        room = longest(workload.input_tokens) - self._opening_tokens
        if workload.input_tokens and room < 1:
            problem = f"`input_tokens` leaves no room for the prompts of {workload.prompt_file}"
            raise InputError(problem, f"raise it above {self._opening_tokens}, or leave it out")
        prompts = []
        is_counted = workload.prompts and not workload.searches
        wanted = (workload.prompts or 0) * (workload.batch or 1) if is_counted else _SOAK_ENTRIES
        for entry in read_entries(workload.prompt_file, wanted, self._not_sent):
            # Counted behind a word, as it will be sent: tokenizers treat the start of a text differently.
            text = f"the\n{entry.prompt}"
            lead = writer.count("the")
            if workload.input_tokens and (kept := writer.cut(text, room + lead)) != text:
                self._not_sent.add({"a prompt's end beyond `input_tokens`": 1})
                text = kept
            output = longest(workload.output_tokens) or entry.output_tokens or writer.count(entry.answer)
            if not (output or self._api in POOLING):
                raise InputError(
                    f"{entry.place}: this prompt has no `output_tokens` and no answer to take a length from",
                    "add one, or give the workload `output_tokens`",
                )
            prompts.append(Prompt(text.removeprefix("the"), writer.count(text) - lead, output))
        return prompts


def query_tokens(input_tokens: int) -> int:
    """Of the tokens that a reranker reads for each document, those of the query."""
    return min(_QUERY_TOKENS, max(1, input_tokens // 4)) if input_tokens else _QUERY_TOKENS


def lengths(length: int | Range | None, seed: str) -> Iterator[int]:
    # Only `random()` is promised to give the same series in every Python, and baselines outlive upgrades.
    draw = Random(seed).random
    low, high = (length.min, length.max) if isinstance(length, Range) else (length or 0, length or 0)
    while True:
        yield low + int(draw() * (high - low + 1))
