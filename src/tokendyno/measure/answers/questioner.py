"""Puts the questions to one start: alone first, and then among requests of a workload's shape."""

import math
import os
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from tokendyno.common.progress import Progress
from tokendyno.data.answers import Answers, Replies
from tokendyno.data.launch import Dialect
from tokendyno.data.specs import Case
from tokendyno.data.timings import Timings
from tokendyno.data.workload import POOLING, Deadlines, Sampling, Workload, longest
from tokendyno.engines import ENGINES
from tokendyno.engines.options import has_dummy_weights
from tokendyno.measure.answers import vectors
from tokendyno.measure.answers.questions import (
    EXTENDED_TOKENS,
    THINKING_TOKENS,
    Question,
    copy_questions,
    fixed_questions,
    picture_questions,
)
from tokendyno.measure.answers.reply_stream import ReplyStream
from tokendyno.measure.client import EngineClient
from tokendyno.measure.load.endpoint import Request
from tokendyno.measure.load.pooled import PooledStream
from tokendyno.measure.load.send import run_untimed
from tokendyno.measure.traffic.greedy import LIKELIEST
from tokendyno.measure.traffic.prompts import Prompt, call_for
from tokendyno.measure.warm_up import of_the_same_kind

_LABEL = "checking the answers"
_FIRST = 3  # questions that show whether the server always answers alike, or never twice the same
_FILLER_TOKENS = 32  # long enough to be still decoding beside the questions
_MOST_READ = 64  # of the results of a batch


class RequestStyle(NamedTuple):
    """How one set of questions is put, alone and under load alike."""

    dialect: Dialect
    sampling: Sampling
    extended: bool = False


class Asked(NamedTuple):
    question: Question
    request: Request
    extended: bool
    place: int = 0  # among the inputs of its request


class LoadedQuestions(NamedTuple):
    """Questions whose requests are to go among those of a load."""

    answers: Answers  # so far
    fixed: list[Asked]
    padded: list[Asked]
    unpadded: list[Asked]  # sent later, and only if a padded one is missed
    pictures: Sequence[Asked] = ()

    @property
    def requests(self) -> list[Request]:
        return list(dict.fromkeys(one.request for one in (*self.padded, *self.fixed, *self.pictures)))


class Questioner:
    """What is asked alone is asked once a start. Nothing is judged here."""

    def __init__(self, client: EngineClient, progress: Progress) -> None:
        self._client, self._progress = client, progress
        self._alone: dict[object, tuple[Answers, RequestStyle]] = {}  # by request form and the user's prompts
        self._pictures: dict[tuple[int, int], tuple[Replies, Replies]] = {}  # by size
        self.last_error = ""
        self.stalled = False  # no token came in time
        self.logprobs_failed = False  # the start's first questions asked for them, and none was answered
        self._by_text, self._logprobs_crash = False, ""

    def ask_by_text(self, logprobs_crash: str = "") -> None:
        self._by_text, self._logprobs_crash = True, logprobs_crash

    def alone(self, case: Case, deadlines: Deadlines) -> Answers:
        """Call it before any load: after one that ruined it, an engine would only seem to be unsteady."""
        return self._once_alone(case, deadlines)[0]

    def _once_alone(self, case: Case, deadlines: Deadlines) -> tuple[Answers, RequestStyle]:
        workload, ignored = case.workload, ENGINES[case.target.engine].ignored_sampling
        gives_none = self._by_text or workload.pools or "logprobs" in ignored
        # Such fields as `dimensions` shape a vector. All of a ranking is wanted.
        extra = {name: one for name, one in workload.sampling[0].extra.items() if name != "top_n"}
        sampling = Sampling(logprobs=None if gives_none else LIKELIEST, extra=extra if workload.pools else {})
        style = RequestStyle(self._client.dialect_for(workload), sampling)
        if has_dummy_weights(case.target):
            return Answers(unasked="the weights are dummies"), style
        own = case.policy.answer_prompts
        key = (style.dialect.form, own, repr(sampling.extra))
        if key not in self._alone:
            self._progress.advance(_LABEL, "one at a time")
            questions = vectors.passage_questions(own) if workload.pools else fixed_questions(own)
            answers, style = self._ask_alone(questions, style, deadlines)
            self._alone[key] = answers.replace(own_prompts=own, logprobs_crash=self._logprobs_crash), style
        answers, style = self._alone[key]
        return (
            self._with_pictures(answers, workload, style, deadlines) if workload.images else answers
        ), style

    def _with_pictures(
        self, answers: Answers, workload: Workload, style: RequestStyle, deadlines: Deadlines
    ) -> Answers:
        size = workload.image_pixels
        if size not in self._pictures:
            self._progress.advance(_LABEL, "about pictures")
            questions = picture_questions(size)
            asked = self._ask(questions, style._replace(extended=False), deadlines)
            replies = _replies(asked)
            self._pictures[size] = replies, ()
            cut = _replies([one for one in asked if one.request.stream.ending == "length"])
            if replies and (not any(one.names_it for one in replies) or not all(one.names_it for one in cut)):
                longer = self._ask(questions, style._replace(extended=True), deadlines)
                self._pictures[size] = _replies(longer), replies
        pictures, at_first = self._pictures[size]
        if not pictures:
            return answers.replace(broke_on=answers.broke_on or f"every picture: {self.last_error}")
        return answers.replace(pictures=pictures, pictures_at_first=at_first)

    def _ask_alone(
        self, questions: list[Question], style: RequestStyle, deadlines: Deadlines
    ) -> tuple[Answers, RequestStyle]:
        first, rest = questions[:_FIRST], questions[_FIRST:]
        opening = self._ask(first, style, deadlines)
        if not _replies(opening) and style.sampling.logprobs:  # perhaps that field was refused
            self.logprobs_failed = not self._alone
            style = style._replace(sampling=Sampling())
            opening = self._ask(first, style, deadlines)
        if len(set(_texts(opening))) < len(_texts(opening)):
            style = style._replace(extended=True)
            opening = self._ask(first, style, deadlines)
        texts = _texts(opening)
        if not texts:
            unasked = f"the questions failed: {self.last_error}"
            return Answers(unasked=unasked, broke_on=_broke_on(opening, "alone")), style
        if len(texts) == _FIRST and len(set(texts)) == 1:
            rest = []
        repeated = self._ask(first, style, deadlines)
        if _texts(repeated) != texts:
            repeated += self._ask(rest, style, deadlines)
        alone = opening + self._ask(rest, style, deadlines)
        broke_on = _broke_on(alone, "alone")
        replies = vectors.with_spread(_replies(alone)) if style.dialect.api in POOLING else _replies(alone)
        return Answers(alone=replies, repeated=_replies(repeated), broke_on=broke_on), style

    def under_load(
        self, case: Case, streams: int, input_tokens: int, deadlines: Deadlines
    ) -> LoadedQuestions:
        alone, style = self._once_alone(case, deadlines)
        answers = alone.replace(streams=streams, input_tokens=input_tokens)
        pictures = []
        if alone.pictures and streams > 1:
            marked = picture_questions(case.workload.image_pixels, os.urandom(8))
            pictures = self._prepared(marked, style._replace(extended=alone.pictures[0].extended))
        if not alone.are_worth_asking:
            return LoadedQuestions(answers, [], [], [], pictures)
        if case.workload.pools:
            return self._in_batches(answers, style, case.workload.batch or 1)
        fixed = fixed_questions(alone.own_prompts) if streams > 1 else []
        lists = copy_questions(self._client.tokenizer, case.workload_name, input_tokens)
        # Behind a chat template a model talks about a list, so these go the plainest way that there is.
        plain = style._replace(dialect=self._client.working or style.dialect)
        return LoadedQuestions(
            answers,
            fixed=self._prepared(fixed, style),
            padded=self._prepared([padded for padded, _ in lists], plain),
            unpadded=self._prepared([bare for _, bare in lists], plain),
            pictures=pictures,
        )

    def _in_batches(self, answers: Answers, style: RequestStyle, batch: int) -> LoadedQuestions:
        """Short and long texts together fill requests of the workload's size, so that some need padding."""
        long = vectors.long_passages(self._client.tokenizer, style.dialect.api, answers.input_tokens)
        short = vectors.passage_questions(answers.own_prompts)
        texts = [*long[:2], *short, *long[2:]] if answers.streams * batch > 1 else []
        endless, fixed = cycle(texts), []
        for _ in range(math.ceil(len(texts) / batch)):
            asked = self._batched(list(islice(endless, batch)), style)
            fixed += asked[:: -math.ceil(batch / _MOST_READ)]
        answers = answers.replace(streams=answers.streams * batch)
        return LoadedQuestions(answers, fixed, padded=self._prepared(long, style), unpadded=[])

    def after_load(self, case: Case, loads: Sequence[Timings], deadlines: Deadlines) -> Answers:
        """Sends one more wave of the load's width and length, so that the timed one stays undisturbed."""
        streams = max(map(_width, loads))
        tokens = max(int(load.asked_input.max()) for load in loads)
        if case.workload.pools:  # of one input
            tokens = longest(case.workload.input_tokens) or tokens // (case.workload.batch or 1)
        questions = self.under_load(case, streams, tokens, deadlines)
        fillers = streams - len(questions.requests)
        if questions.requests and fillers > 0 and not self.stalled:
            wave = _fillers(case.workload, loads[0], fillers, streams, deadlines)
            self._note(*self._client.send(wave, self._progress, _LABEL, questions.requests))
        else:
            self._send(questions.requests, streams, deadlines)
        return self.collect(questions, deadlines)

    def at_length(self, case: Case, input_tokens: int, deadlines: Deadlines) -> Answers:
        """The word lists behind padding, with no load beside them."""
        questions = self.under_load(case, 1, input_tokens, deadlines)
        self._send(questions.requests, 1, deadlines)
        return self.collect(questions, deadlines)

    def collect(self, questions: LoadedQuestions, deadlines: Deadlines) -> Answers:
        """Once their requests have been sent."""
        self._note_errors(questions.requests)
        answers = questions.answers
        padded = _replies(questions.padded, answers.alone[0].spread if answers.alone else 0)
        if not all(reply.is_right for reply in padded):
            self._send([one.request for one in questions.unpadded], 1, deadlines)
            answers = answers.replace(unpadded=_replies(questions.unpadded))
        broke_on = answers.broke_on or _broke_on(questions.fixed, f"at {answers.streams:,} streams")
        streams = [one.stream for one in questions.requests if isinstance(one.stream, PooledStream)]
        return answers.replace(
            loaded=_replies(questions.fixed),
            padded=padded,
            pictures_loaded=_replies(questions.pictures),
            unsorted=any(map(vectors.is_unsorted, streams)),
            broke_on=broke_on,
        )

    def _ask(self, questions: Sequence[Question], style: RequestStyle, deadlines: Deadlines) -> list[Asked]:
        asked = self._prepared(questions, style)
        self._send([one.request for one in asked], 1, deadlines)
        return asked

    def _prepared(self, questions: Sequence[Question], style: RequestStyle) -> list[Asked]:
        if style.dialect.api in POOLING:
            return [one for question in questions for one in self._batched([question], style)]
        endpoint, asked = self._client.endpoint(style.dialect), []
        for question in questions:
            images, more = ((question.image,), THINKING_TOKENS) if question.image else ((), EXTENDED_TOKENS)
            prompt = Prompt(
                question.prompt, 0, more if style.extended else question.output_tokens, images=images
            )
            call = call_for(prompt, style.sampling, style.dialect)
            if images:  # what follows the end of such an answer is of no use
                call.body.pop("ignore_eos", None)
            request = endpoint.request(call)
            request.stream = ReplyStream()
            asked.append(Asked(question, request, style.extended))
        return asked

    def _batched(self, questions: Sequence[Question], style: RequestStyle) -> list[Asked]:
        """All in one request."""
        inputs = tuple(question.prompt for question in questions)
        call = call_for(Prompt(vectors.QUERY, 0, 0, inputs), style.sampling, style.dialect)
        request = self._client.endpoint(style.dialect).request(call)
        request.stream = PooledStream(call.body, reads_all=True)
        return [Asked(question, request, False, place) for place, question in enumerate(questions)]

    def _send(self, requests: Sequence[Request], streams: int, deadlines: Deadlines) -> None:
        if requests and not self.stalled:
            assert self._client.working
            server = self._client.endpoint(self._client.working)  # each request holds its own path
            self._note(run_untimed(server, requests, streams, deadlines, self._client.abort))
            self._note_errors(requests)

    def _note(self, load: Timings) -> None:
        self.stalled |= load.info.stopped == "no_progress"

    def _note_errors(self, requests: Sequence[Request]) -> None:
        for request in requests:
            self.last_error = request.stream.error or self.last_error


def _replies(asked: Sequence[Asked], spread: float = 0) -> Replies:
    replies = []
    for question, request, extended, place in asked:
        if isinstance(request.stream, ReplyStream):
            reply = request.stream.reply(question.name, question.expected)
        else:
            assert isinstance(request.stream, PooledStream)
            reply = vectors.reply_in(request.stream, place, question.name, spread)
        if reply:
            replies.append(reply.replace(extended=extended))
    return tuple(replies)


def _texts(asked: Sequence[Asked]) -> list[object]:
    return [reply.vector or reply.text for reply in _replies(asked)]


def _broke_on(asked: Sequence[Asked], where: str) -> str:
    """Empty unless it broke on half of them: llama.cpp fails an answer that ends within a character."""
    streams = [one.request.stream for one in asked]
    errors = [stream.error for stream in streams if stream.error and stream.error_kind.broke]
    if not errors or 2 * len(errors) < len(asked):
        return ""
    return f"{len(errors)} of {len(asked)} questions {where}: {errors[0]}"


def _width(load: Timings) -> int:
    """How many requests were open at once. At a rate, Little's law gives the mean."""
    conversations = int((load.turn == 0).sum())
    width = min(load.info.concurrency or conversations, conversations)
    seconds = np.nan_to_num(load.last - load.sent).mean()
    return max(1, min(width, math.ceil(load.info.rate * seconds))) if load.info.rate else width


def _fillers(workload: Workload, load: Timings, count: int, streams: int, deadlines: Deadlines) -> Workload:
    return of_the_same_kind(
        workload,
        prompts=count,
        input_tokens=max(1, int(load.asked_input.mean()) // (workload.batch or 1)),
        output_tokens=min(_FILLER_TOKENS, int(load.asked_output.min()) or _FILLER_TOKENS),
        concurrency=streams,
        deadlines=deadlines,
    )
