"""Turns a recording into requests. They share what the recording shares, and nothing with an earlier load."""

import hashlib
import uuid
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from itertools import count, cycle
from typing import Any

from tokenizers import Tokenizer

from tokendyno.data.launch import Dialect
from tokendyno.data.workload import Sampling, Workload, longest
from tokendyno.engines.bodies import IGNORE_EOS, NO_PENALTIES, PATHS, WHOLE_VOCABULARY
from tokendyno.measure.traffic.prompts import FRESH_TOKENS, Prompt, call_for
from tokendyno.measure.traffic.recorded import RecordedConversation, RecordedRequest, TraceRow
from tokendyno.measure.traffic.recording import open_recording
from tokendyno.measure.traffic.script import Body, Call, Calls, Script, output_limit, single
from tokendyno.measure.traffic.words import Blocks, added_by_the_server

_UNRECORDED_ANSWER_TOKENS = 1024  # the limit under which MT-Bench's own answers are made
_SAMPLING_FIELDS = ("temperature", "repeat_penalty", *NO_PENALTIES, *WHOLE_VOCABULARY)


class Replay:
    """One load. `cache_used` says whether the server may have seen the recording's text before."""

    def __init__(
        self,
        workload: Workload,
        tokenizer: Tokenizer,
        dialect: Dialect,
        seed: str | None,
        *,
        cache_used: bool,
    ) -> None:
        self.recording = open_recording(workload, tokenizer)
        self._workload, self._tokenizer, self._dialect = workload, tokenizer, dialect
        self._seed = seed or uuid.uuid4().hex
        self._special = added_by_the_server(tokenizer, dialect.api)
        self._most_output = longest(workload.output_tokens)
        self._own_fields = dialect.body("", 1, Sampling())
        self._cache_used, self._abandoned, self._lap = cache_used, False, 0

    @property
    def notes(self) -> tuple[str, ...]:
        openings = f"{FRESH_TOKENS} new words open each text, since the server may have cached it before"
        changed = self._needs_openings and (self._cache_used or self._workload.duration_s)
        return (*self.recording.notes, *([openings] if changed else []))

    @property
    def _needs_openings(self) -> bool:
        """To be kept apart from an earlier load or lap."""
        return self.recording.may_change and not self._dialect.takes_salt

    def laps(self) -> Iterator[Script]:
        """Endless. A lap shares no more with the one before than two loads do."""
        for number in count():
            lap = copy(self)
            lap._blocks, lap._lap = self._blocks, number  # new blocks would take too long to write
            yield from lap

    def __iter__(self) -> Iterator[Script]:
        for number, (content, sampling) in enumerate(zip(self.recording, cycle(self._workload.sampling))):
            if isinstance(content, TraceRow):
                yield single(self._of_trace(content, number, sampling))
            elif isinstance(content, RecordedRequest):
                yield single(self._as_written(content, sampling))
            else:
                yield Script(len(content.answers), self._of_conversation(content, sampling))

    def abandon(self) -> None:
        """The rest will only be counted, so it needs no text."""
        self._abandoned = True

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(self._tokenizer, self._seed)

    def _text(self, name: object, tokens: int) -> str:
        return self._blocks.text((self._lap, name), tokens)

    def _of_trace(self, row: TraceRow, number: int, sampling: Sampling) -> Call:
        tokens = max(row.input_tokens, self._special + 1)
        pieces = []
        for at, begin in enumerate(range(0, 0 if self._abandoned else tokens, row.block_tokens)):
            name = row.blocks[at] if at < len(row.blocks) else (number, at)
            size = min(begin + row.block_tokens, tokens) - max(begin, self._special)  # the server adds those
            pieces.append(self._text(name, size))
        prompt = Prompt("".join(pieces)[1:], tokens, row.output_tokens)
        call = call_for(prompt, sampling, self._dialect)
        return call._replace(body=self._with_extra(call.body, sampling))

    def _as_written(self, request: RecordedRequest, sampling: Sampling) -> Call:
        forced = IGNORE_EOS if request.to_its_limit and "ignore_eos" in self._own_fields else {}
        body = self._with_extra({**forced, **request.body}, sampling)
        body["stream"] = not (request.as_is and body.get("stream") is False)
        if body["stream"] and (usage := self._own_fields.get("stream_options")):
            given = body.get("stream_options")
            body["stream_options"] = (given if isinstance(given, dict) else {}) | usage
        if self._most_output and not output_limit(body, 0):
            body[self._dialect.limit_field] = self._most_output
        path = self._dialect.path if request.api == self._dialect.api else PATHS[request.api]
        body = body if request.as_is and self._needs_openings else self._kept_apart(body)
        return Call(path, body, request.input_tokens, output_limit(body, 0), request.reader)

    def _of_conversation(self, conversation: RecordedConversation, sampling: Sampling) -> Calls:
        messages: list[Body] = []
        tokens, answers = 0, conversation.answers
        for at, (role, text, size) in enumerate(conversation.messages):
            if at in answers:
                answer = yield self._turn(messages, tokens, None if text is None else size, sampling)
                if text is None:
                    text, size = answer, len(self._tokenizer.encode(answer, add_special_tokens=False))
            messages.append({"role": role, "content": text})
            tokens += size

    def _turn(self, messages: list[Body], tokens: int, recorded: int | None, sampling: Sampling) -> Call:
        """An answer is as long as the `recorded` one. Where there is none, the model ends it."""
        if recorded is None:
            limit = {self._dialect.limit_field: self._most_output or _UNRECORDED_ANSWER_TOKENS}
            own = self._dialect.body("", 1, sampling)
            settings = {name: own[name] for name in _SAMPLING_FIELDS if name in own}
            body = {"messages": messages, **settings, **limit}
            return self._as_written(RecordedRequest("chat", body, tokens), sampling)
        output = max(1, min(recorded, self._most_output or recorded))
        call = call_for(Prompt("", tokens, output), sampling, self._dialect)
        body = self._with_extra(call.body | {"messages": messages}, sampling)
        return call._replace(body=self._kept_apart(body))

    def _with_extra(self, body: Body, sampling: Sampling) -> Body:
        """A null there takes a field out. A request that names no model gets the served one."""
        body = body | sampling.extra
        for name, value in sampling.extra.items():
            if value is None:
                del body[name]
        if "model" in self._own_fields and not body.get("model"):
            body["model"] = self._own_fields["model"]
        return body

    def _kept_apart(self, body: Body) -> Body:
        if self._dialect.takes_salt:  # the recording's own salts still keep its users apart
            salt = f"{body.get('cache_salt') or ''} {self._seed} {self._lap}"
            # As a hash, since vLLM refuses a long salt, or one with a slash.
            return body | {"cache_salt": hashlib.sha256(salt.encode(errors="replace")).hexdigest()}
        if not (self._needs_openings and (self._cache_used or self._lap)):
            return body
        if not body.get("messages"):
            return body | {"prompt": self._behind_new_words(body["prompt"])}
        first, *rest = body["messages"]
        return body | {"messages": [first | {"content": self._behind_new_words(first.get("content"))}, *rest]}

    def _behind_new_words(self, content: Any) -> Any:
        """The words follow from the text's first one, so texts that began differently still do."""
        if isinstance(content, str):
            first_word = content[:32].partition(" ")[0]
            return f"{self._text(first_word, FRESH_TOKENS)[1:]}\n{content}"
        if not (isinstance(content, list) and content) or isinstance(content[0], int | list):
            return content  # token ids
        if isinstance(content[0], str):
            return list(map(self._behind_new_words, content))
        first, *rest = content
        if isinstance(first, dict) and isinstance(first.get("text"), str):
            return [first | {"text": self._behind_new_words(first["text"])}, *rest]
        return [{"type": "text", "text": self._behind_new_words("")}, *content]  # before an image
