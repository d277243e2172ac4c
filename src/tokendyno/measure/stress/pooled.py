"""The stress load of an engine that embeds or ranks: its requests, and the check of their results."""

import math
from collections.abc import Collection, Sequence
from random import Random

from tokenizers import Tokenizer

from tokendyno.data.answers import Answers, Reply
from tokendyno.data.launch import Dialect
from tokendyno.data.workload import Sampling
from tokendyno.measure.answers.vectors import PASSAGES, QUERY, is_unsorted, reply_in
from tokendyno.measure.caller import Caller, Exchange
from tokendyno.measure.load.kept_answers import Reservoir
from tokendyno.measure.load.pooled import PooledStream
from tokendyno.measure.stress.features import OTHER_SCRIPTS
from tokendyno.measure.stress.requests import RequestWriter, Shape
from tokendyno.measure.traffic.prompts import Prompt, call_for
from tokendyno.measure.traffic.script import Call, inputs_in
from tokendyno.measure.traffic.words import added_by_the_server

_LEAST_LARGE_BATCH, _LARGEST_BATCH = 40, 256
_OWN_FEATURES = {"embeddings": ("base64", "bare_text"), "rerank": ("top_n",)}
_ASKED_AGAIN = 16  # of the main inputs


class PooledWriter(RequestWriter):
    """A request has one main input of its shape's whole length.

    The time that the mix grants for an answer goes to a batch of short texts, whose results are known.
    """

    def __init__(self, tokenizer: Tokenizer, dialect: Dialect) -> None:
        super().__init__(tokenizer, dialect)
        self.features = ("batch", "other_scripts", *_OWN_FEATURES[dialect.api])
        query = self._writer.count(QUERY) if dialect.api == "rerank" else 0
        self._beside_the_text = added_by_the_server(tokenizer, dialect.api) + query

    def added_to(self, features: Collection[str]) -> int:
        return self.added.get("", 0)

    def call(self, random: Random, shape: Shape, wanted: Collection[str] = ()) -> Call:
        features = tuple("large_batch" if name == "long_answer" else name for name in wanted)
        length = shape.input_tokens + shape.output_tokens - self.added_to(features)
        tokens = max(1, length - self._beside_the_text)
        shared = min(shape.shared_tokens, tokens) if shape.stem else 0
        main = self._writer.write(tokens, shape.stem.first(shared) if shape.stem else "", shared)
        if "other_scripts" in features:
            foreign = random.choice(OTHER_SCRIPTS)
            main = foreign if self._writer.count(foreign) <= tokens else foreign[0]
        most = min(2 * shape.output_tokens, _LARGEST_BATCH - 1)
        if "large_batch" in features and random.random() < 0.2:  # also where the engine is slow
            most = max(most, _LEAST_LARGE_BATCH)
        others = most - random.randint(0, 1) if {"batch", "large_batch"} & set(features) else 0
        inputs = random.choices(PASSAGES, k=others)
        inputs.insert(random.randint(0, others), main)
        prompt = Prompt(QUERY, self._writer.count(main) + self._beside_the_text, 0, tuple(inputs))
        call = call_for(prompt, Sampling(), self.plain)
        if "base64" in features:
            call.body["encoding_format"] = "base64"
        if "bare_text" in features and not others:
            call.body["input"] = main
        if "top_n" in features:
            call.body["top_n"] = random.randint(1, len(inputs))
        return call._replace(reader=shape.reader, features=features)


class PooledResults:
    """Holds the results of a load to those that the same texts get by themselves."""

    def __init__(self, caller: Caller, dialect: Dialect, answers: Answers) -> None:
        self._caller, self._dialect, self._answers = caller, dialect, answers
        self._alone = {reply.prompt: reply for reply in answers.alone}
        self._farthest: dict[str, tuple[float, Reply]] = {}  # of each passage
        self._main = Reservoir[tuple[str, Reply]](_ASKED_AGAIN)  # the other texts

    def read(self, exchanges: Sequence[Exchange], streams: int) -> None:
        unsorted = self._answers.unsorted
        for one in exchanges:
            stream, inputs = one.stream, inputs_in(one.call.body)
            assert isinstance(stream, PooledStream)
            streams, unsorted = max(streams, len(inputs)), unsorted or is_unsorted(stream)
            for place in stream.vectors:
                self._take(stream, place, inputs[place], one.line)
        self._answers = self._answers.replace(streams=max(self._answers.streams, streams), unsorted=unsorted)

    def _take(self, stream: PooledStream, place: int, text: str, line: int) -> None:
        alone = self._alone.get(text)
        reply = reply_in(stream, place, text if alone else f"input {place + 1} of line {line}")
        assert reply
        if not alone:
            self._main.offer((text, reply))
        elif (distance := math.dist(alone.vector, reply.vector)) >= self._farthest.get(text, (0,))[0]:
            self._farthest[text] = distance, reply

    def ask_again(self, seconds: float) -> None:
        """The sample of main inputs, each by itself, for as long as there is time."""
        main = self._main.answers
        calls = [call_for(Prompt(QUERY, 0, 0, (text,)), Sampling(), self._dialect) for text, _ in main]
        spread, singles = self._answers.alone[0].spread, []
        for exchange, (_, reply) in zip(self._caller.send(calls, seconds=seconds), main, strict=False):
            assert isinstance(exchange.stream, PooledStream)
            singles.append(reply_in(exchange.stream, 0, reply.prompt, spread))
        self._answers = self._answers.replace(unpadded=tuple(filter(None, singles)))

    @property
    def answers(self) -> Answers:
        kept = (*self._farthest.values(), *self._main.answers)
        return self._answers.replace(loaded=[reply for _, reply in kept])
