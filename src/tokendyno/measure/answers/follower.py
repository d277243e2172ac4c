"""Follows an answer to its last token on the idle engine.

Two long answers part at some near tie, and after that cannot be compared. So the engine is given the answer
up to a place, and asked for the next piece. That also sets its decoding against its reading of a prompt,
which shows a fault that comes late in every answer, under load or not.
"""

import re
import uuid
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from time import perf_counter

from tokenizers import Tokenizer

from tokendyno.common.secrets import scrub
from tokendyno.common.text import common_length
from tokendyno.data.answers import Followed, Parting, Reply
from tokendyno.data.timings import GivenAnswer
from tokendyno.measure.answers.questions import PROMPTS
from tokendyno.measure.answers.reply_stream import ReplyStream
from tokendyno.measure.caller import Caller
from tokendyno.measure.traffic.greedy import continued, limit_of, prompt_of, with_prompt
from tokendyno.measure.traffic.script import Call

_PIECE, _PIECE_IN_DOUBT = 48, 4  # tokens
_AROUND_AN_ODD_PLACE = 4
_MOST_PARTINGS = 12
_PAST_THE_END = 4  # tokens, which show whether an answer ended too soon
_TRIAL_TOKENS, _TRIAL_PLACES = 20, 3
_SHOWN = 60  # characters
_SPECIAL = re.compile(r"(<.*>|\[[A-Z_/]+\])?")  # a token that leaves no text
_WORD = re.compile(r"[^\W_]")


class _Text:
    """An answer, with the places at which it can be cut."""

    def __init__(self, answer: GivenAnswer, tokenizer: Tokenizer) -> None:
        self.text = "".join(answer.chunks)
        before = (prompt_of(answer.body) or "")[-32:]
        offsets = tokenizer.encode(before + self.text, add_special_tokens=False).offsets
        borders = {end - len(before) for _, end in offsets} | (set() if before else {0})
        self._ends = [end - len(before) for _, end in offsets if end > len(before)]
        # Further on, the engine would read the text as other tokens than those that it wrote.
        written = accumulate(map(len, answer.chunks), initial=0)
        self.true_until = next((at for at in written if at not in borders), len(self.text) + 1) - 1
        unseen = {answer.tokens - count for count in (len(answer.chunks), len(self._ends))}
        self.is_whole = bool(unseen & {0, int(answer.stopped)})  # no token without text is missing from it
        self.tokens = answer.tokens or len(self._ends)
        # White space at the end of a prompt is read otherwise, or stripped by a template.
        self.cuts = sorted({end for end in self._ends[:-1] if not self.text[end - 1].isspace()})

    def place(self, at: int) -> int:
        """In tokens."""
        return bisect_right(self._ends, at)


class Follower:
    def __init__(self, caller: Caller, *, scored: bool, private: bool, salted: bool) -> None:
        """It asks for log-probabilities if `scored`, keeps no `private` text, and skips a `salted` cache."""
        self._caller, self._scored, self._private, self._salted = caller, scored, private, salted
        self._goes_on: dict[str, bool] = {}  # by path, like the next
        self._unscored: set[str] = set()

    def follow_all(self, answers: Iterable[GivenAnswer], seconds: float) -> tuple[Followed, ...]:
        """As many as there is time for."""
        followed, until = [], perf_counter() + seconds
        for answer in answers:
            if self._salted:  # the load may have left something wrong there
                answer = answer._replace(body=answer.body | {"cache_salt": uuid.uuid4().hex})
            followed.append(self._follow(answer, until + seconds))
            if perf_counter() > until:
                break
        return tuple(one for one in followed if one.checked or one.partings)

    def _follow(self, answer: GivenAnswer, until: float) -> Followed:
        given = _Text(answer, self._caller.client.tokenizer)
        text, cuts = given.text, given.cuts if given.is_whole and self._can_go_on(answer) else []
        last = min(given.tokens + _PAST_THE_END * answer.stopped, limit_of(answer.body) or given.tokens)
        partings: dict[Parting, dict[str, str]] = {}
        at: int | None = 0
        checked, size, trusted = 0, _PIECE, given.true_until
        if answer.odd_at is not None:
            at = max((cut for cut in cuts if cut < min(answer.odd_at, trusted + 1)), default=0)
            last = min(last, given.place(answer.odd_at) + _AROUND_AN_ODD_PLACE)
        while at is not None and len(partings) < _MOST_PARTINGS and perf_counter() < until:
            place = given.place(at)
            ends = (given.place(cut) for cut in cuts if at < cut <= trusted)
            if place >= last + (at == 0):
                break
            end = min(next((end for end in ends if end >= place + size), last), last)
            reply, is_cut_off = self._ask(answer, text[:at], max(1, end - place))
            if not reply:
                break
            rest, said = text[at:], reply.text.rstrip("\ufffd")
            same = common_length(rest, said)
            reached = at + same
            checked += given.place(reached) - place
            if same == len(rest) and not (answer.stopped and len(said.split()) > len(rest.split()) + 1):
                break
            if same == len(said) and is_cut_off:
                size = min(2 * size, _PIECE)
                at = max((cut for cut in cuts if at < cut <= min(reached, trusted)), default=None)
                continue
            parting = _parting(given.place(reached), reply, rest, same)
            partings[parting] = self._example(text[:reached], rest[same:], said[same:])
            if not parting.is_a_near_tie:  # garbage is seldom made of the tokens that a text is read as
                size, trusted, last = (
                    _PIECE_IN_DOUBT,
                    len(text),
                    max(last, min(parting.at + 32, given.tokens)),
                )
            at = next((cut for cut in cuts if reached < cut <= trusted), None)
        gravest = next((one for one in partings if not one.is_a_near_tie), None)
        return Followed(
            name=answer.name,
            tokens=given.place(len(text)),
            checked=checked + sum(one.at < given.place(len(text)) for one in partings),
            in_part=answer.odd_at is not None,
            partings=tuple(partings),
            example=partings[gravest] if gravest else {},
        )

    def _example(self, before: str, given: str, idle: str) -> dict[str, str]:
        if self._private:
            return {}
        texts = {"after": scrub(before)[-_SHOWN:], "it wrote": scrub(given)[:_SHOWN], "when idle": idle}
        return texts if before else {name: text for name, text in texts.items() if name != "after"}

    def _can_go_on(self, like: GivenAnswer) -> bool:
        """Whether it takes up its own answers where they were cut. Random weights do not, nor every chat."""
        if like.path not in self._goes_on:
            agreed = []
            for prompt in PROMPTS[:2]:
                agreed += self._agrees_with_itself(like._replace(body=with_prompt(like.body, prompt)))
            self._goes_on[like.path] = len(agreed) >= _TRIAL_PLACES and agreed.count(False) <= 1
        return self._goes_on[like.path]

    def _agrees_with_itself(self, trial: GivenAnswer) -> list[bool]:
        reply, _ = self._ask(trial, "", _TRIAL_TOKENS, on_trial=True)
        if not reply:
            return []
        given, agreed = _Text(trial._replace(chunks=(reply.text,)), self._caller.client.tokenizer), []
        for cut in given.cuts[-2:0:-4][:_TRIAL_PLACES]:
            again, _ = self._ask(trial, given.text[:cut], 2, on_trial=True)
            agreed.append(bool(again and again.text and given.text[cut:].startswith(again.text)))
        return agreed

    def _ask(
        self, answer: GivenAnswer, begun: str, tokens: int, *, on_trial: bool = False
    ) -> tuple[Reply | None, bool]:
        """The reply, and whether the limit ended it."""
        scored = self._scored and answer.path not in self._unscored
        body = continued(answer.body, begun, tokens, scored=scored)
        stream = self._caller.ask(Call(answer.path, body, 0, tokens), on_trial=on_trial).stream
        assert isinstance(stream, ReplyStream)
        if scored and stream.error and stream.error_kind.of_the_form and not begun:
            self._unscored.add(answer.path)
            return self._ask(answer, begun, tokens, on_trial=on_trial)
        return stream.reply(""), stream.ending == "length" or stream.output_tokens >= tokens


def _parting(place: int, reply: Reply, rest: str, same: int) -> Parting:
    """`rest` is what the answer has in the place of the reply, and the first `same` characters are alike."""
    symbols = len(rest[same:].strip()) >= 8 and not _WORD.search(rest, same + 1)
    parting = Parting(at=place, symbols=symbols and bool(_WORD.search(reply.text, same)))
    begins = list(accumulate(map(len, reply.tokens), initial=0))
    at = bisect_right(begins, same) - 1
    if not (at < len(reply.tokens) and "".join(reply.tokens).startswith(reply.text) and reply.likeliest[at]):
        return parting
    if reply.logprobs[at] < max(reply.likeliest[at].values()):  # something else than likelihood chose it
        return parting
    gaps = _gaps(reply, at, rest[begins[at] :], 0)
    if at:  # the two may have chosen otherwise a token earlier, and only begun alike
        gaps += _gaps(reply, at - 1, rest[begins[at - 1] :], same - begins[at - 1])
    if gaps:
        return parting.replace(gap=round(min(gaps), 2), listed=True)
    return parting.replace(gap=round(reply.logprobs[at] - min(reply.likeliest[at].values()), 2))


def _gaps(reply: Reply, at: int, rest: str, beyond: int) -> list[float]:
    """To each other likely token with which `rest` can have begun."""

    def fits(token: str) -> bool:
        begins = rest.startswith(token) or (rest and token.startswith(rest))
        return bool((begins and len(token) > beyond) or (not beyond and _SPECIAL.fullmatch(token)))

    others = (item for item in reply.likeliest[at].items() if item[0] != reply.tokens[at])
    return [reply.logprobs[at] - logprob for token, logprob in others if fits(token)]
