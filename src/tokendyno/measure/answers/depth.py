"""The deep checks: whole answers, words from the far end of a prompt, and both through the prefix cache."""

import hashlib
import json
import re
from collections.abc import Sequence
from time import perf_counter

from tokendyno.data.answers import Answers, Replies, Reply
from tokendyno.data.launch import Dialect
from tokendyno.data.timings import GivenAnswer, Timings
from tokendyno.data.workload import Sampling
from tokendyno.measure.answers.follower import Follower
from tokendyno.measure.answers.questions import Question, far_questions, long_questions
from tokendyno.measure.answers.reply_stream import ReplyStream
from tokendyno.measure.caller import Caller, Exchange
from tokendyno.measure.load.kept_answers import answers_in
from tokendyno.measure.traffic.greedy import LIKELIEST, continued, is_greedy, limit_of
from tokendyno.measure.traffic.prompts import Prompt, call_for
from tokendyno.measure.traffic.script import Call

_OWN_REQUESTS, _MOST_TOKENS = 4, 512


def seconds_to_follow(loads: Sequence[Timings]) -> float:
    """A fifth of what a timed load took, within limits. The first answer is followed in any case."""
    seconds = sum(float(load.chunk_times.max(initial=0)) for load in loads)
    return min(max(seconds / 5, 2), 20)


class Depth:
    """Adds to the `answers` that the short questions gave, which also show whether there are any to check."""

    def __init__(self, caller: Caller, dialect: Dialect, answers: Answers, *, private: bool = False) -> None:
        self._caller, self._dialect, self._private = caller, dialect, private
        self._scored = any(reply.logprobs for reply in answers.alone)
        self._given_idle: list[GivenAnswer] = []
        self.answers = answers

    def ask_long(self, output_tokens: int) -> None:
        """Before a load. They are followed after it, in case it has ruined the engine."""
        questions = long_questions(output_tokens)
        exchanges = self._send(questions)
        for one in filter(lambda one: one.served, exchanges):
            self._given_idle += answers_in("a long answer", one.call.path, one.call.body, one.stream)
        self.answers = self.answers.replace(long=_replies(questions, exchanges))

    def ask_far(self) -> None:
        """For words from the far end of a prompt, and then again through the prefix cache."""
        far, again = list[Reply](), list[Reply]()
        for question in far_questions(self._caller.client.tokenizer, self.answers.input_tokens):
            far += _replies([question], self._send([question]))
            again += _replies([question], self._send([question]))  # at once, before it can be evicted
        self.answers = self.answers.replace(far=far, far_again=again)

    def ask_own(self, calls: Sequence[Call]) -> None:
        """The first greedy ones of a workload's `calls`, which are the same in every run."""
        greedy = [call for call in calls if is_greedy(call.body)][:_OWN_REQUESTS]
        asked = []
        for call in greedy:
            tokens = min(limit_of(call.body) or _MOST_TOKENS, _MOST_TOKENS)
            body = continued(call.body, "", tokens, scored=self._scored)
            asked.append(call._replace(body=body, output_tokens=tokens))
        replies = []
        for one in self._caller.send(asked, _OWN_REQUESTS):
            assert isinstance(one.stream, ReplyStream)
            asking = json.dumps([one.call.body.get(name) for name in ("messages", "prompt", "inputs")])
            key = hashlib.sha256(asking.encode()).digest()
            if reply := one.stream.reply(f"request {_hashed(key, -1, '').strip()}"):
                replies.append(_hidden(reply, key) if self._private else reply)
        self.answers = self.answers.replace(long=replies, is_hashed=self._private)

    def follow(self, given: Sequence[GivenAnswer], seconds: float, odd: Sequence[GivenAnswer] = ()) -> None:
        """Half of the time goes to the places at which answers are `odd`."""
        salted = self._dialect.takes_salt
        follower = Follower(self._caller, scored=self._scored, private=self._private, salted=salted)
        until = perf_counter() + seconds
        followed = follower.follow_all(odd, seconds / 2)
        followed += follower.follow_all([*self._given_idle, *given], max(until - perf_counter(), seconds / 2))
        self.answers = self.answers.replace(followed=followed)

    def _send(self, questions: Sequence[Question]) -> list[Exchange]:
        sampling = Sampling(logprobs=LIKELIEST if self._scored else None)
        prompts = (Prompt(question.prompt, 0, question.output_tokens) for question in questions)
        return self._caller.send([call_for(prompt, sampling, self._dialect) for prompt in prompts])


def _replies(questions: Sequence[Question], exchanges: Sequence[Exchange]) -> Replies:
    replies = []
    for question, exchange in zip(questions, exchanges, strict=True):
        assert isinstance(exchange.stream, ReplyStream)
        replies.append(exchange.stream.reply(question.name, question.expected))
    return tuple(filter(None, replies))


def _hidden(reply: Reply, key: bytes) -> Reply:
    """It can still be compared with another answer to the same prompt, and only who has that can read it."""
    if not reply.is_scored:
        words = re.findall(r"\w+|\S", reply.text)
        return Reply(prompt=reply.prompt, text="".join(_hashed(key, *word) for word in enumerate(words)))
    tokens = [_hashed(key, *token) for token in enumerate(reply.tokens)]
    likeliest = [
        {_hashed(key, at, token): logprob for token, logprob in others.items()}
        for at, others in enumerate(reply.likeliest)
    ]
    return reply.replace(text="".join(tokens), tokens=tokens, likeliest=likeliest)


def _hashed(key: bytes, place: int, text: str) -> str:
    """With its place, so that no count of equal hashes tells a word."""
    return " " + hashlib.blake2b(f"{place} {text}".encode(), key=key, digest_size=4).hexdigest()
