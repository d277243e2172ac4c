"""How much work a load made the engine do, and whether that is less than before. Less work looks faster."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokendyno.analysis.diagnosis.findings.other_work import cached_shares
from tokendyno.analysis.gate.estimate import t_tail
from tokendyno.common.formatting import number, percent
from tokendyno.data.answers import Work
from tokendyno.data.delivery import is_miscounted, read_to_the_end
from tokendyno.data.records import Record
from tokendyno.data.timings import Timings
from tokendyno.data.verdicts import Sample
from tokendyno.data.workload import longest
from tokendyno.engines.options import has_dummy_weights

_LEAST_SHORTFALL = 0.05  # of a length. Builds differ by this much on whether they honour `ignore_eos`
_LEAST_CUT_IN_A_PART = 0.25  # of one round's or start's prompts, whose count varies with another tokenizer
_SLACK_TOKENS = 2  # a start token, which engines count or not
_LEAST_TEXT_LOST = 0.5  # how much text a token holds also depends on what the model writes about
_MORE_CACHED = 0.1  # of the prompt tokens: so many more from the cache is less work
_MORE_GARBLED = 0.5  # of the answers, likewise
# Prompts are new in every round, so lengths and loops vary by chance. These are chances of a shortfall.
_SUSPECT = 1e-3  # it earns another start
_SEEN_AGAIN = 0.05  # other starts confirm it
_BEYOND_DOUBT = 1e-8  # it needs no confirming, if the earlier work never came near it
_OUT_OF_REACH = 10  # standard deviations of one request
_WITHOUT_A_LIMIT = 1024  # tokens. Any fixed length would do, since shares are only compared
_FEWEST_REQUESTS = 4  # that can show their own spread
_GARBLED = {
    "degenerate_share": "are blank, all symbols or a loop",
    "stuck_share": "fall into a loop or into symbols",
    "stuck_alike_share": "fall into one and the same loop",  # a model's own loops depend on the prompt
}
_MEANS = (
    "asked_input_tokens", "input_tokens", "output_tokens", "output_share", "token_length", "cached_share",
    *_GARBLED,
)  # fmt: skip


class Shortfall(NamedTuple):
    kind: str
    message: str
    chance: float = 0  # that an unchanged engine shows one as large
    varies: bool = False  # the earlier work varied enough for one start to be so unlucky

    @property
    def beyond_doubt(self) -> bool:
        return self.chance < _BEYOND_DOUBT and not self.varies


class WorkCheck(NamedTuple):
    """What all the starts so far show. With no flag set, chance explains the shortfall."""

    shortfall: Shortfall
    sure: bool = False
    suspect: bool = False  # chance hardly explains it, but no other start has confirmed it
    untested: bool = False  # there are too few new requests to tell


Starts = Sequence[Sequence[Work]]  # the work of each round of each start


class _Mean(NamedTuple):
    value: float
    sd: float
    requests: int


def work_of(record: Record) -> Work | None:
    if stress := record.stress:
        return Work(
            requests=max(1, stress.served),
            output_tokens=0,
            output_share=0,
            features=stress.features,
            longest_prompt=stress.longest_prompt,
            context_tokens=stress.context_tokens,
        )
    if record.offline and record.offline.requests:
        tokens = record.offline.output_tokens / record.offline.requests
        share = tokens / longest(record.case.workload.output_tokens)
        return Work(requests=record.offline.requests, output_tokens=tokens, output_share=share)
    if any(map(is_miscounted, record.loads)):
        return None
    work = pooled([_work_in(load) for load in record.loads if read_to_the_end(load).any()])
    if not work:
        return None
    cached = cached_shares(record)
    work = work.replace(cached_share=cached and max(0, cached.found - cached.expected))
    if has_dummy_weights(record.case.target):  # their text is another in every build
        return work.replace(**dict.fromkeys(_GARBLED), token_length=None, token_length_sd=0)
    return work


def _work_in(load: Timings) -> Work:
    served = read_to_the_end(load)
    given, inputs, asked = load.output_tokens[served], load.input_tokens[served], load.asked_output[served]
    shares = given / np.where(asked > 0, asked, _WITHOUT_A_LIMIT)
    return Work(
        form=(load.info.api, *load.info.optional_fields),
        requests=len(given),
        asked_input_tokens=load.asked_input[served].mean(),
        input_tokens=inputs.mean() if inputs.min() > 0 else None,
        output_tokens=given.mean(),
        output_share=shares.mean(),
        output_share_sd=shares.std(),
        token_length=load.info.token_length,
        token_length_sd=load.info.token_length_sd,
        degenerate_share=(load.info.degenerate + load.info.looping) / len(given),
        stuck_share=load.info.stuck and load.info.stuck / len(given),
        stuck_alike_share=load.info.stuck_alike and load.info.stuck_alike / len(given),
    )


def pooled(parts: Sequence[Work]) -> Work | None:
    """Several loads or starts of one case as one load, rounded for a baseline."""
    if not parts:
        return None
    weights = [work.requests for work in parts]

    def mean(name: str) -> float | None:
        values = [getattr(work, name) for work in parts]
        return None if None in values else round(float(np.average(values, weights=weights)), 4)

    def deviation(name: str) -> float:
        centre = mean(name)
        if centre is None:
            return 0
        squares = [getattr(work, f"{name}_sd") ** 2 + (getattr(work, name) - centre) ** 2 for work in parts]
        return round(math.sqrt(np.average(squares, weights=weights)), 3)

    return parts[0].replace(
        form=[field for field in parts[0].form if all(field in work.form for work in parts)],
        requests=sum(weights),
        output_share_sd=deviation("output_share"),
        token_length_sd=deviation("token_length"),
        **{name: mean(name) for name in _MEANS},
    )


def filled_in(old: Work | None, new: Work | None) -> Work | None:
    """The old work stays. Only a share or a feature that it lacks is taken from the new."""
    if not (old and new):
        return old or new
    if old.features is not None:
        return old.replace(features=tuple(dict.fromkeys((*old.features, *(new.features or ())))))
    return old.replace(**{name: getattr(new, name) for name in _GARBLED if getattr(old, name) is None})


def works_of(samples: Sequence[Sample]) -> Starts:
    return [sample.round_work or (sample.work,) for sample in samples if sample.work]


def check_work(before: Work, starts: Starts, alpha: float, *, whole: bool = True) -> WorkCheck | None:
    """None if there is no shortfall. One that could be bad luck must show in two starts, at `alpha`."""
    found = _clearest(before, starts, whole)
    if not found:
        return None
    if found.beyond_doubt:
        return WorkCheck(found, sure=True)
    requests = sum(work.requests for rounds in starts for work in rounds)
    if requests < _FEWEST_REQUESTS <= before.requests:
        return WorkCheck(found, untested=True)
    if found.chance >= _SUSPECT:
        return WorkCheck(found)
    if len(starts) == 1:
        return WorkCheck(found, suspect=True)
    without_one = [_clearest(before, [*starts[:at], *starts[at + 1 :]], whole) for at in range(len(starts))]
    if found.chance < alpha and all(one and one.chance < _SEEN_AGAIN for one in without_one):
        return WorkCheck(found, sure=True)
    return WorkCheck(found, suspect=all(without_one))


def check_rounds(starts: Starts, alpha: float) -> WorkCheck | None:
    """Holds the later rounds of a build to its first ones, which needs no baseline."""
    repeated = [rounds for rounds in starts if len(rounds) > 1]
    first = pooled([rounds[0] for rounds in repeated])
    if not first:
        return None
    return check_work(first, [rounds[1:] for rounds in repeated], alpha, whole=False)


def _clearest(before: Work, starts: Starts, whole: bool) -> Shortfall | None:
    """In all the starts together, or in one start or round, which the others must not average away."""
    rounds = [work for own in starts for work in own]
    together = pooled(rounds)
    found = [shortfall(before, together, whole=whole) if together else None]
    if len(starts) > 1:
        found.append(_in_one(before, list(filter(None, map(pooled, starts))), "start"))
    if len(rounds) > len(starts):
        found.append(_in_one(before, rounds, "round"))
    return _least_likely(found)


def _in_one(before: Work, parts: Sequence[Work], part: str) -> Shortfall | None:
    """The more parts there are, the likelier one is short by chance."""
    found = _least_likely(shortfall(before, work, whole=False) for work in parts)
    if not found or found.chance * len(parts) >= _SUSPECT:
        return None
    return found._replace(message=f"{found.message} in one {part}", chance=found.chance * len(parts))


def _least_likely(found: Iterable[Shortfall | None]) -> Shortfall | None:
    """The first that is beyond doubt, if any is."""
    return min(filter(None, found), key=lambda one: -1 if one.beyond_doubt else one.chance, default=None)


def shortfall(before: Work, after: Work, *, whole: bool = True) -> Shortfall | None:
    """The one that chance explains least. Unless `whole`, `after` is only some of a run's rounds."""
    return _least_likely(_shortfalls(before, after, whole))


def _shortfalls(before: Work, after: Work, whole: bool) -> Iterator[Shortfall]:
    if set(before.form) - set(after.form):
        forms = [
            " with ".join(filter(None, (*one.form[:1], " and ".join(one.form[1:]))))
            for one in (before, after)
        ]
        yield Shortfall("less_work", "the server took requests as {}, and now only as {}".format(*forms))
    if lost := [name for name in before.features or () if name not in (after.features or ())]:
        yield Shortfall("less_work", f"the engine no longer takes {', '.join(lost)}")
    if after.context_tokens and after.context_tokens < (1 - _LEAST_SHORTFALL) * (before.longest_prompt or 0):
        served = f"the engine served prompts of {before.longest_prompt:,} tokens"
        yield Shortfall("less_work", f"{served}, and now takes only {after.context_tokens:,}")
    if after.output_share < (1 - _LEAST_SHORTFALL) * before.output_share:
        change = f"{number(before.output_tokens)} to {number(after.output_tokens)}"
        shares = (_Mean(one.output_share, one.output_share_sd, one.requests) for one in (before, after))
        yield _fall(f"answers fell from {change} tokens", *shares)
    if before.input_tokens and after.input_tokens:
        expected = _expected_input(before.input_tokens, before.asked_input_tokens, after.asked_input_tokens)
        least = _LEAST_SHORTFALL if whole else _LEAST_CUT_IN_A_PART
        if after.input_tokens < expected - max(_SLACK_TOKENS, least * expected):
            change = f"{number(expected)} to {number(after.input_tokens)}"
            yield Shortfall("less_work", f"prompts fell from {change} tokens, as the server counts them")
    old, new = before.cached_share, after.cached_share
    # A cache fills from round to round, so no part is compared in that.
    if whole and old is not None and new is not None and new > old + _MORE_CACHED:
        change = f"{percent(old)} to {percent(new)}"
        yield Shortfall("less_work", f"the share of new prompts that came from a cache rose from {change}")
    garbled = list(_more_garbled(before, after))
    yield from garbled
    old, new = before.token_length, after.token_length
    if old and new is not None and new < (1 - _LEAST_TEXT_LOST) * old:  # its counts may only echo the limit
        message = f"the text for each counted token fell from {number(old)} to {number(new)} characters"
        fall = _fall(
            message,
            _Mean(old, before.token_length_sd, before.requests),
            _Mean(new, after.token_length_sd, after.requests),
        )
        # Symbols make short tokens, so this is then more evidence of them, and no fault of its own.
        yield fall._replace(kind=garbled[0].kind, message=garbled[0].message) if garbled else fall


def _more_garbled(before: Work, after: Work) -> Iterator[Shortfall]:
    for name, what in _GARBLED.items():
        old, new = getattr(before, name), getattr(after, name)
        if old is None or new is None or new < old + _MORE_GARBLED * (1 - old):
            continue
        hits = round(old * before.requests), round(new * after.requests)
        chance = _fisher(hits[0], before.requests, hits[1], after.requests)
        # A small model loops in most answers, so it may have only half of its sound ones to lose.
        if new >= old + _MORE_GARBLED or chance < _SUSPECT:
            message = f"answers that {what} rose from {percent(old)} to {percent(new)}"
            yield Shortfall("wrong_answers", message, chance, varies=old > 0)


def _expected_input(counted: float, asked: float | None, asked_now: float | None) -> float:
    """What the earlier build would have counted. A faster soak gets further, and so meets other prompts."""
    if not (asked and asked_now):
        return counted
    # A template adds to a length, another tokenizer scales it, and a limit caps it.
    return min(counted + asked_now - asked, counted * asked_now / asked, counted)


def _fall(message: str, before: _Mean, after: _Mean) -> Shortfall:
    varies = before.value - after.value < _OUT_OF_REACH * before.sd
    return Shortfall("less_work", message, _welch(before, after), varies)


def _welch(before: _Mean, after: _Mean) -> float:
    """The chance of so large a fall if both sides are alike, with the smaller side's degrees of freedom."""
    fewest = min(before.requests, after.requests)
    if fewest < _FEWEST_REQUESTS:
        return 1
    error = math.sqrt(sum(mean.sd**2 / (mean.requests - 1) for mean in (before, after)))
    return t_tail((before.value - after.value) / error, min(fewest - 1, 100)) if error else 0


def _fisher(old_hits: int, old_count: int, new_hits: int, new_count: int) -> float:
    """The chance of at least `new_hits` among the new, if both sides are alike: Fisher's exact test."""
    hits, count = old_hits + new_hits, old_count + new_count

    def log_choose(whole: int, part: int) -> float:
        return math.lgamma(whole + 1) - math.lgamma(part + 1) - math.lgamma(whole - part + 1)

    return sum(
        math.exp(log_choose(new_count, new) + log_choose(old_count, hits - new) - log_choose(count, hits))
        for new in range(new_hits, min(hits, new_count) + 1)
    )
