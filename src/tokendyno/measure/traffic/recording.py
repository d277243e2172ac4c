"""The part of a recording that a workload replays: checked, counted and put in order before any clock runs.

It waits in a temporary file, so a long recording takes only a few bytes of memory a line.
"""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.text import encodable
from tokendyno.data.timings import Times
from tokendyno.data.workload import Api, Workload, longest
from tokendyno.measure.traffic.file_rows import Tally
from tokendyno.measure.traffic.formats import Line, read_recording_lines
from tokendyno.measure.traffic.recorded import Content, RecordedConversation, RecordedRequest, TraceRow
from tokendyno.measure.traffic.script import LIMIT_FIELDS, Body, as_count, output_limit

_KEPT_OPEN = 8  # recordings; every round and start of a case sends the same one
_CHARACTERS_PER_TOKEN = 4
UNKNOWN_TOKENS = 256  # a guess at a length that nothing states


class Selection:
    """The lines that the workload asks for, within its limits. What it leaves out of them is noted."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.not_sent, self.remarks = Tally(), Tally(heading="")
        self.apis: set[Api] = set()  # that its text needs
        self.timed = self.stalls = self.may_change = False  # the last: some text is not to be sent `as_is`

    def __iter__(self) -> Iterator[tuple[float, Content]]:
        workload, content = self._workload, None
        for at_s, content in islice(self._in_window(), workload.prompts):
            yield at_s, content
        if content is None:
            within = " in that window" if workload.replay_from_s or workload.replay_until_s else ""
            problem = f"{workload.replay} has nothing to send{within}"
            raise InputError(": ".join([problem, *self.not_sent.notes]))
        if workload.api and self.apis - {workload.api}:
            needs = " and ".join(sorted(self.apis))
            problem = f"{workload.replay} is recorded for {needs}, not {workload.api}"
            raise InputError(problem, "take `api` out")

    def _in_window(self) -> Iterator[tuple[float, Content]]:
        workload = self._workload
        assert workload.replay
        begin, end = workload.replay_from_s or -np.inf, workload.replay_until_s or np.inf
        first = None
        for line in read_recording_lines(workload.replay, workload.replay_time_unit):
            first = first or self._checked_first(line)
            if (line.at_s is None) != (first.at_s is None):
                problem = f"{line.place}: only one of this line and the first has a `timestamp`"
                raise InputError(problem, "give every line one, or none")
            at_s = (line.at_s or 0) - (first.at_s or 0)
            if begin <= at_s < end:
                content = line.content and self._within_limits(line, line.content)
                self.not_sent.add(line.not_sent)
                self.remarks.add(line.remarks)
                if content:
                    yield at_s, content

    def _checked_first(self, line: Line) -> Line:
        workload = self._workload
        self.timed = line.at_s is not None
        if not self.timed and (workload.replay_speed or workload.replay_from_s or workload.replay_until_s):
            problem = f"{line.place}: the recording has no `timestamp`, so it has no speed or window"
            raise InputError(problem, "cut it with `prompts`, and pace it with `concurrency` or `rate`")
        return line

    def _within_limits(self, line: Line, content: Content) -> Content:
        workload, cut = self._workload, line.not_sent
        most_input, most_output = longest(workload.input_tokens), longest(workload.output_tokens)
        if isinstance(content, TraceRow):
            if not (content.output_tokens or most_output):
                line.remarks[
                    f"without an output length or `output_tokens`, {UNKNOWN_TOKENS} are asked for"
                ] += 1
            if not content.output_tokens:
                content = content._replace(output_tokens=most_output or UNKNOWN_TOKENS)
            if most_input and content.input_tokens > most_input:
                cut[f"a prompt's end beyond {most_input:,} tokens"] += 1
                content = content._replace(input_tokens=most_input)
            if most_output and content.output_tokens > most_output:
                cut[f"an output length above {most_output:,} tokens"] += 1
                content = content._replace(output_tokens=most_output)
            return content
        if most_input:
            raise InputError(f"{line.place}: recorded text is sent whole", "take `input_tokens` out")
        self.may_change |= not (isinstance(content, RecordedRequest) and content.as_is)
        if isinstance(content, RecordedRequest):
            self.apis.add(content.api)
            self.stalls |= bool(content.reader and content.reader.stall_s)
            for field in LIMIT_FIELDS:
                given = content.body.get(field)
                if most_output and given is not None and not 0 < as_count(given) <= most_output:
                    cut[f"an output length above {most_output:,} tokens"] += 1
                    content.body[field] = most_output
            return content
        self.apis.add("chat")
        answers = content.answers
        if workload.turns and len(answers) > workload.turns:
            cut[f"a turn after the first {workload.turns}"] += len(answers) - workload.turns
            return RecordedConversation(content.messages[: answers[workload.turns - 1] + 1])
        return content


class Recording:
    """Iterating gives its contents in the order of their `times`, which count from the earliest."""

    def __init__(self, workload: Workload, tokenizer: Tokenizer) -> None:
        def count(text: str) -> int:
            return len(tokenizer.encode(encodable(text), add_special_tokens=False))

        selection, times, self._ends = Selection(workload), array("d"), array("q", [0])
        self.requests = 0
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115, as it lives as long as this object
            weakref.finalize(self, self._file.close)
            for at_s, content in selection:
                content = _counted(content, count, longest(workload.output_tokens), selection.not_sent)
                self._ends.append(self._ends[-1] + self._file.write(pickle.dumps(content)))
                self.requests += len(content.answers) if isinstance(content, RecordedConversation) else 1
                times.append(at_s)
            self._file.flush()
        except OSError as error:
            problem = f"cannot keep a copy of {workload.replay}: {error.strerror}"
            raise RunnerError(problem, "free disk space, or set TMPDIR") from error
        self._order = np.argsort(times, kind="stable")  # a log has each request where it ended
        self.times: Times | None = np.asarray(times)[self._order] - min(times) if selection.timed else None
        self.notes, self.apis = selection.not_sent.notes + selection.remarks.notes, selection.apis
        self.stalls, self.may_change = selection.stalls, selection.may_change

    @property
    def api(self) -> Api | None:
        """None for a trace, which any API can carry."""
        return min(self.apis, default=None)  # chat, where there are both

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Content]:
        for at in self._order:
            begin, end = self._ends[at], self._ends[at + 1]
            yield pickle.loads(os.pread(self._file.fileno(), end - begin, begin))


def check_recording(workload: Workload) -> None:
    """Raises what a replay would, but needs no engine and no tokenizer."""
    for _ in Selection(workload):
        pass


class RecordingSize(NamedTuple):
    """Of the part that a workload replays. Its tokens are estimates, since no tokenizer is at hand."""

    lines: int
    requests: int
    input_tokens: int
    output_tokens: int
    span_s: float | None  # from the earliest line to the latest, as recorded; None without times


@lru_cache(maxsize=_KEPT_OPEN)
def _size(selection: str) -> RecordingSize:
    def count(text: str) -> int:
        return len(text) // _CHARACTERS_PER_TOKEN + 1

    workload = Workload.model_validate_json(selection)
    chosen, most_output = Selection(workload), longest(workload.output_tokens)
    unknown_tokens = most_output or UNKNOWN_TOKENS
    lines = requests = inputs = outputs = 0
    earliest, latest = np.inf, -np.inf
    for at_s, content in chosen:
        lines, earliest, latest = lines + 1, min(earliest, at_s), max(latest, at_s)
        content = _counted(content, count, most_output, chosen.not_sent)
        if isinstance(content, RecordedConversation):
            said = [one.tokens if one.text is not None else unknown_tokens for one in content.messages]
            requests += len(content.answers)
            inputs += sum(sum(said[:at]) for at in content.answers)
            outputs += sum(min(said[at], most_output or said[at]) for at in content.answers)
            continue
        requests, inputs = requests + 1, inputs + content.input_tokens
        if isinstance(content, TraceRow):
            outputs += content.output_tokens
        else:
            outputs += output_limit(content.body, unknown_tokens)
    return RecordingSize(lines, requests, inputs, outputs, latest - earliest if chosen.timed else None)


def size_of_recording(workload: Workload) -> RecordingSize:
    return _size(_selecting_keys(workload))


def open_recording(workload: Workload, tokenizer: Tokenizer) -> Recording:
    return _opened(_selecting_keys(workload), tokenizer)


def _selecting_keys(workload: Workload) -> str:
    keys = {"replay", "replay_speed", "replay_from_s", "replay_until_s", "replay_time_unit"}
    keys |= {"prompts", "turns", "input_tokens", "output_tokens", "api"}
    return workload.model_dump_json(include=keys)


@lru_cache(maxsize=_KEPT_OPEN)
def _opened(workload: str, tokenizer: Tokenizer) -> Recording:
    return Recording(Workload.model_validate_json(workload), tokenizer)


def _counted(content: Content, count: Callable[[str], int], most_output: int, not_sent: Tally) -> Content:
    def note_cut(lengths: list[int]) -> None:
        if most_output and (longer := sum(length > most_output for length in lengths)):
            not_sent.add({f"an output length above {most_output:,} tokens": longer})

    if isinstance(content, RecordedRequest):
        if content.answer:
            length = max(1, count(content.answer))
            note_cut([length])
            content.body["max_tokens"] = min(length, most_output or length)
        return content._replace(input_tokens=_prompt_tokens(content.body, count), answer="")
    if isinstance(content, TraceRow):
        return content
    messages = tuple(one._replace(tokens=count(one.text or "")) for one in content.messages)
    note_cut([messages[at].tokens for at in content.answers])
    return RecordedConversation(messages)


def _prompt_tokens(body: Body, count: Callable[[str], int]) -> int:
    """Of its plain text. Tools, images and a template come on top, and only the server can count those."""

    def tokens(value: Any) -> int:
        if isinstance(value, list):
            return sum(map(tokens, value))
        if isinstance(value, dict):
            return tokens(value.get("content") or value.get("text"))
        return count(value) if isinstance(value, str) else int(isinstance(value, int))  # a token's id

    return tokens(body.get("messages") or body["prompt"])
