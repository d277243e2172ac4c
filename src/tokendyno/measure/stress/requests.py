"""Writes the requests of a stress load: each from a length, a set of features and a seed."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from itertools import cycle, islice
from random import Random
from typing import NamedTuple

from tokenizers import Tokenizer

from tokendyno.data.launch import Dialect
from tokendyno.data.workload import Sampling
from tokendyno.measure.answers.questions import list_task
from tokendyno.measure.stress.features import EXCLUDES, FEATURES, Draft
from tokendyno.measure.traffic.script import Call, Reader, choices_in
from tokendyno.measure.traffic.words import WORDS, Writer

LIST_WORDS, _QUOTED = 6, 6
_TOOLS_VARY_BY = 24  # tokens


class Stem:
    """A text with whose beginning many prompts open."""

    def __init__(self, text: str, tokenizer: Tokenizer) -> None:
        self._text = text
        self._ends = [0, *(end for _, end in tokenizer.encode(text, add_special_tokens=False).offsets)]

    def first(self, tokens: int) -> str:
        return self._text[: self._ends[min(tokens, len(self._ends) - 1)]]


class Shape(NamedTuple):
    input_tokens: int  # as the server will count them
    output_tokens: int
    stem: Stem | None = None
    shared_tokens: int = 0  # of the input, from the stem
    reader: Reader | None = None


class _Prompt(NamedTuple):
    text: str
    expected: tuple[str, ...] = ()
    words: tuple[str, ...] = ()


class RequestWriter(ABC):
    features: Collection[str]  # that an engine may lack

    def __init__(self, tokenizer: Tokenizer, plain: Dialect) -> None:
        self._tokenizer, self.plain = tokenizer, plain
        self._writer = Writer(tokenizer)
        self.added: dict[str, int] = {}  # to a prompt by the server, by feature; "" is for a plain request

    def begin(self, seed: str) -> None:
        """From here on, the words follow from the seed."""
        self._writer.reseed(seed)

    def stem(self, tokens: int) -> Stem:
        return Stem(self._writer.write(tokens), self._tokenizer)

    def added_to(self, features: Collection[str]) -> int:
        """Tools differ in length from those that were measured."""
        added = max(self.added.get(name, 0) for name in ("", *features))
        has_tools = {"tools", "required_tool"} & set(features) and added > self.added.get("chat", 0)
        return added + _TOOLS_VARY_BY if has_tools else added

    @abstractmethod
    def call(self, random: Random, shape: Shape, wanted: Collection[str] = ()) -> Call: ...


class TextWriter(RequestWriter):
    """For an engine that generates."""

    features = FEATURES

    def __init__(self, tokenizer: Tokenizer, plain: Dialect, chat: Dialect, ignored: Collection[str]) -> None:
        """`ignored` are the settings of `Sampling` that the engine has no use for."""
        super().__init__(tokenizer, plain)
        self._chat, self._ignored = chat, ignored

    def call(self, random: Random, shape: Shape, wanted: Collection[str] = ()) -> Call:
        excluded = {other for name in wanted for other in EXCLUDES.get(name, ())}
        features = tuple(name for name in wanted if name not in excluded)
        draft = Draft(random, tuple(random.sample(WORDS, LIST_WORDS)))
        for name in FEATURES:
            if name in features:
                FEATURES[name](draft)
        tokens = max(1, shape.input_tokens - self.added_to(features))
        prompt = self._prompt(draft, shape, tokens)
        dialect = self._chat if draft.chat else self.plain
        settings = {name: value for name, value in draft.sampling.items() if name not in self._ignored}
        body = dialect.body(prompt.text, shape.output_tokens, Sampling(**settings, extra=draft.fields))
        if draft.chat:  # past the end of its turn, a grammar or a parser may rightly fail
            body.pop("ignore_eos", None)
        if not draft.streamed:
            body.pop("stream_options", None)
            body["stream"] = False
        output_tokens = shape.output_tokens * choices_in(body)
        expected = () if dialect.api == "chat" else prompt.expected  # there a model talks about the task
        return Call(dialect.path, body, tokens, output_tokens, shape.reader, features, prompt.words, expected)

    def _prompt(self, draft: Draft, shape: Shape, tokens: int) -> _Prompt:
        """Of exactly so many tokens. Most end in a task whose answer is known."""
        writer, shared = self._writer, min(shape.shared_tokens - self.added.get("", 0), tokens)
        opening, shared = (shape.stem.first(shared), shared) if shape.stem and shared > 0 else ("", 0)
        task = draft.random.choice(("list", "list", "quote", "quote", "quote", ""))
        tail = "\n".join(filter(None, (draft.foreign_text, list_task(draft.words) * (task == "list"))))
        room = tokens - (writer.count(f"the\n{tail}") - 1 if tail else 0)
        if tail and room > shared:
            text = f"{writer.write(room, opening, shared)}\n{tail}"
            if task != "list":
                return _Prompt(text)
            return _Prompt(text, tuple(islice(cycle(draft.words), 2, 2 + shape.output_tokens)), draft.words)
        if draft.foreign_text and not opening:
            cut = writer.cut(draft.foreign_text, tokens)
            if writer.count(cut) <= tokens:  # a character may take several
                return _Prompt(cut)
        room = tokens - _QUOTED - 1
        if task and room >= max(shared, 2 * _QUOTED):
            text = writer.write(room, opening, shared)
            if quoting := self._quoting(draft.random, text, shared, shape.output_tokens):
                return quoting
        return _Prompt(writer.write(tokens, opening, shared))

    def _quoting(self, random: Random, text: str, shared: int, output_tokens: int) -> _Prompt | None:
        """It begins a passage of the text again, so that the answer needs that part of the cache."""
        words = text.split()
        last = max(0, len(words) - 2 * _QUOTED)
        at = min(last, random.choice((0, random.randint(0, last), max(0, shared - random.randint(0, 12)))))
        quote = " ".join(words[at : at + _QUOTED])
        if self._writer.count(f"the\n{quote}") != _QUOTED + 2:  # some words take several tokens
            return None
        return _Prompt(f"{text}\n{quote}", tuple(words[at + _QUOTED :][:output_tokens]))
