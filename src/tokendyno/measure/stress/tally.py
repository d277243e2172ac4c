"""Counts what came of a stress load's requests, and sorts their errors."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from time import perf_counter

from tokendyno.data.stress import ErrorClass, OpenRequest, RequestError, Stress, gist_of
from tokendyno.engines.limits import refuses
from tokendyno.measure.caller import Caller, Exchange
from tokendyno.measure.stress.features import SHAPES
from tokendyno.measure.traffic.script import choices_in, inputs_in
from tokendyno.measure.traffic.validity import why_invalid

_MOST_ERRORS = 50  # distinct ones. Further ones are counted as one
_SLACK_TOKENS = 4  # llama.cpp finishes a character


class Tally:
    def __init__(self, caller: Caller, seed: int, zero: float) -> None:
        self._caller, self.seed, self._zero = caller, seed, zero
        self._errors: dict[tuple[ErrorClass, str], RequestError] = {}
        self._served = self._cancelled = self.longest_prompt = self._longest_answer = self._most_streams = 0
        self._counted: set[int] = set()  # lines
        self._refused_alone: dict[str, bool] = {}  # by gist
        self.longest = 0  # a request that may be so long can end early
        self.most_tokens_held = 0

    def count(self, exchanges: Sequence[Exchange], streams: int = 1) -> None:
        """Each only once."""
        exchanges = [one for one in exchanges if one.line not in self._counted]
        for one in filter(_may_be_refused, exchanges):
            self._ask_alone(one)
        self._count(exchanges, streams)

    def _count(self, exchanges: Sequence[Exchange], streams: int) -> None:
        self._counted |= {one.line for one in exchanges}
        self._most_streams = max(self._most_streams, min(streams, len(exchanges)))
        self.most_tokens_held = max(self.most_tokens_held, _most_tokens_held(exchanges))
        for one in exchanges:
            stream = one.stream
            if stream.error:
                self._add(self._class_of(one), one, stream.error)
            elif stream.cancelled:
                self._cancelled += 1
            elif why := next(self._breaches(one), None):
                self.add_fault(one, why)
            else:
                self._served += 1
                self.longest_prompt = max(self.longest_prompt, _input_tokens(one))
                self._longest_answer = max(self._longest_answer, one.output_tokens // len(stream.choices))

    def _ask_alone(self, refused: Exchange) -> None:
        """An engine may take two features, but not at once. What it refuses only under load is a fault."""
        gist = gist_of(refused.stream.error or "")
        if gist not in self._refused_alone and len(self._refused_alone) < _MOST_ERRORS:
            again = self._caller.ask(refused.call._replace(reader=None), on_trial=True).stream.error
            self._refused_alone[gist] = gist_of(again or "") == gist

    def _class_of(self, failed: Exchange) -> ErrorClass:
        if failed.shed:
            return "shed"
        is_refused = _may_be_refused(failed) and self._refused_alone.get(gist_of(failed.stream.error or ""))
        return "refused" if is_refused else "fault"

    def _breaches(self, exchange: Exchange) -> Iterator[str]:
        """Ways in which an answer that ended properly is not what was asked for."""
        call, stream = exchange.call, exchange.stream
        choices, tokens = choices_in(call.body), stream.output_tokens
        if "n" in call.features and len(stream.choices) != choices:
            yield f"{len(stream.choices)} choices came, where {choices} were asked for"
        if tokens > call.output_tokens + _SLACK_TOKENS * choices:
            yield f"an answer has {tokens:,} tokens, where {call.output_tokens:,} were asked for"
        has_room = _input_tokens(exchange) + call.output_tokens < 0.9 * self.longest
        if (
            has_room
            and choices == 1
            and stream.ending == "length"
            and 0 < tokens < call.output_tokens / 2 - 2
        ):
            yield f"an answer ended for its length after {tokens:,} of {call.output_tokens:,} tokens"
        if why := _why_invalid(exchange):
            yield why

    def add_fault(self, exchange: Exchange, message: str) -> None:
        self._add("fault", exchange, message)

    def _add(self, kind: ErrorClass, exchange: Exchange, message: str) -> None:
        key, features = (kind, gist_of(message)), exchange.call.features
        if key not in self._errors and len(self._errors) >= _MOST_ERRORS:
            key, message = (kind, ""), f"further errors, such as {message}"
        if earlier := self._errors.get(key):
            shared = [name for name in earlier.features if name in features]
            self._errors[key] = earlier.replace(count=earlier.count + 1, features=shared)
        else:
            first_s = round(exchange.ended - self._zero, 1)
            shows = bool(exchange.stream.error) or message == _why_invalid(exchange)
            self._errors[key] = RequestError(
                kind=kind, message=message, first_s=first_s, features=features, shows_in_a_replay=shows
            )

    def count_the_last(self) -> list[OpenRequest]:
        """Once the engine has died or hung. Gives those that were open; later failures only follow."""
        latest = self._caller.latest
        heard = [one.stream.times[-1] for one in latest if one.stream.times]
        last_sign = max(heard, default=0)
        failed = [one.ended for one in latest if one.stream.error and one.ended >= last_sign]
        moment = min(failed, default=perf_counter())
        earlier = [one for one in latest if one.sent < moment]
        uncounted = [one for one in (*self._caller.broken, *earlier) if one.line not in self._counted]
        self._count([one for one in uncounted if not _was_given_up(one)], 1)
        return [
            OpenRequest(
                line=one.line,
                sent_s=round(one.sent - self._zero, 3),
                input_tokens=one.call.input_tokens,
                output_tokens=len(one.stream.times),
                features=one.call.features,
            )
            for one in earlier
            if one.ended >= moment and not one.served
        ]

    def result(self) -> Stress:
        return Stress(
            seed=self.seed,
            served=self._served,
            cancelled=self._cancelled,
            errors=sorted(self._errors.values(), key=lambda error: error.count),
            longest_prompt=self.longest_prompt,
            longest_answer=self._longest_answer,
            most_streams=self._most_streams,
            seconds=round(perf_counter() - self._zero, 1),
        )


def _why_invalid(exchange: Exchange) -> str | None:
    call = exchange.call
    return why_invalid(call.body, exchange.stream.events) if "schema" in call.features else None


def _may_be_refused(exchange: Exchange) -> bool:
    """A plain request that fits never is."""
    error, features = exchange.stream.error, exchange.call.features
    asks_much = any(name == "context_limit" or name not in SHAPES for name in features)
    return bool(error and asks_much and refuses(error, exchange.stream.error_kind))


def _was_given_up(exchange: Exchange) -> bool:
    """By us, which tells nothing that the crash does not."""
    return bool(exchange.stream.error and exchange.stream.error_kind.kind == "stopped")


def _input_tokens(exchange: Exchange) -> int:
    """Of its longest prompt."""
    counted = exchange.stream.input_tokens if len(inputs_in(exchange.call.body)) < 2 else 0
    return counted if counted > 0 and choices_in(exchange.call.body) == 1 else exchange.call.input_tokens


def _most_tokens_held(exchanges: Sequence[Exchange]) -> int:
    """By the requests that were getting tokens at the same time. A shared prefix is left out."""
    changes = []
    for one in exchanges:
        if len(one.stream.times) > 1 and not {"shared_prefix", "stall"} & set(one.call.features):
            tokens = _input_tokens(one) + len(one.stream.times)
            changes += [(one.stream.times[0], tokens), (one.stream.times[-1], -tokens)]
    return max(accumulate(change for _, change in sorted(changes)), default=0)
