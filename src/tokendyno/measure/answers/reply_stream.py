"""A response that keeps its text and log-probabilities, in whichever form the engine sends them."""

import json
import math
from collections.abc import Iterator
from typing import Any

from tokendyno.common.secrets import scrub
from tokendyno.common.text import encodable
from tokendyno.data.answers import Reply
from tokendyno.measure.load.stream import KeptStream

_LEAST_LOGPROB = -99.0  # stands for minus infinity and for NaN, which JSON cannot hold

Step = tuple[str, float, dict[str, float]]  # a token, its log-probability, and the likeliest tokens


class ReplyStream(KeptStream):
    __slots__ = ()

    def reply(self, prompt: str, expected: str = "") -> Reply | None:
        """None if the request failed."""
        if self.error or not (self.ending or self.done):
            return None
        text = encodable("".join(self.texts))
        reply = Reply(prompt=scrub(prompt), text=scrub(text), expected=expected)
        if reply.text != text:  # its tokens would spell the secret
            return reply
        events = (data.decode(errors="replace") for data in self.events if data.lstrip().startswith(b"{"))
        try:
            steps = [step for event in events for step in _steps(json.loads(event))]
        except (ValueError, TypeError, LookupError, AttributeError):  # a form that we do not know
            return reply
        # Speculating llama.cpp scores no drafted token: it calls each certain, and lists no others.
        if not steps or any(logprob == 0 and not others for _, logprob, others in steps):
            return reply
        tokens, logprobs, likeliest = zip(*steps, strict=True)
        return reply.replace(tokens=tokens, logprobs=logprobs, likeliest=likeliest)


def _steps(event: Any) -> Iterator[Step]:
    if token := event.get("token"):  # TGI
        others = event.get("top_tokens") or ()
        yield _step(token["text"], token["logprob"], [(one["text"], one["logprob"]) for one in others])
        return
    given = event["choices"][0].get("logprobs") if event.get("choices") else None
    if given and "content" in given:  # chat, and llama.cpp's completions
        for token in given["content"] or ():
            others = token.get("top_logprobs") or ()
            yield _step(token["token"], token["logprob"], [(one["token"], one["logprob"]) for one in others])
    elif given:
        likeliest = given.get("top_logprobs") or [None] * len(given["tokens"])
        for text, logprob, others in zip(given["tokens"], given["token_logprobs"], likeliest, strict=True):
            yield _step(text, logprob, list((others or {}).items()))


def _step(token: str, logprob: float | None, others: list[tuple[str, float | None]]) -> Step:
    # Reversed: of two tokens with one text, the likelier counts.
    likeliest = {encodable(text): _finite(value) for text, value in reversed(others)}
    return encodable(token), _finite(logprob), likeliest


def _finite(logprob: float | None) -> float:
    if logprob is None or not math.isfinite(logprob):
        return _LEAST_LOGPROB
    return round(min(max(logprob, _LEAST_LOGPROB), 0), 3)
