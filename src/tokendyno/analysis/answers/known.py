"""Holds a start's answers to those of a baseline or a reference build, and chooses those that are kept."""

from collections.abc import Sequence
from statistics import median_low

from tokendyno.analysis.answers.deep import judge_long_against
from tokendyno.analysis.answers.drift import Drift, Level, ReplyPair, louder
from tokendyno.analysis.answers.own import (
    always_alike,
    batch_noise,
    judge_batch,
    own_noise,
    why_unusable,
    why_useless,
)
from tokendyno.analysis.answers.pictures import judge_pictures_against
from tokendyno.analysis.answers.verdict import (
    AnswerVerdict,
    example,
    finding_of,
    gravest,
    together,
    unchecked,
)
from tokendyno.common.formatting import counted
from tokendyno.data.answers import Answers, KnownAnswers, Noise, Replies

_FEWEST_LISTS = 3
_STARTS_COMPARED = 5
_ADVICE = "look at what differs: the weights, the quantization, the RoPE settings or a kernel"
_OF_VECTORS = "look at what differs: the pooling method, normalization, truncation, the weights or a kernel"


def known_from(starts: Sequence[Answers]) -> KnownAnswers | None:
    """The answers of the start that lies nearest to the others, and how far those usually lie from it."""
    asked = [answers for answers in starts if answers.alone][:_STARTS_COMPARED]
    if not asked:
        return None
    chosen = min(asked, key=lambda one: sum(_gap(one, other) for other in asked))
    others = [Drift(chosen.alone, one.alone).noise for one in asked if one is not chosen] or [Noise()]
    in_batches = [noise for one in asked if (noise := batch_noise(one))]
    return KnownAnswers(
        alone=_brief(chosen.alone),
        padded=_brief(chosen.padded),
        long=_brief((*chosen.long, *chosen.far)),
        noise=louder(_median(others), own_noise(chosen)),
        batch_noise=_median(in_batches or [Noise()]),
        batched=bool(in_batches),
        logprobs_crash=any(one.logprobs_crash for one in asked),
        pictures=tuple(reply.replace(likeliest=()) for reply in chosen.pictures),
        unsorted=any(one.unsorted for one in asked),
    )


def _median(noises: Sequence[Noise]) -> Noise:
    """So that one broken start cannot pass its fault off as noise."""
    return Noise(
        distance=median_low(noise.distance for noise in noises),
        parting=median_low(noise.parting for noise in noises),
    )


def _gap(one: Answers, other: Answers) -> float:
    """Both ways, since right answers can look near from a broken start's side."""
    there, back = Drift(one.alone, other.alone).noise, Drift(other.alone, one.alone).noise
    return there.distance + there.parting + back.distance + back.parting


def _brief(replies: Replies) -> Replies:
    """Only the side that is judged needs its other likely tokens."""
    return tuple(reply.replace(likeliest=(), expected="") for reply in replies)


def joined(old: KnownAnswers | None, new: KnownAnswers | None) -> KnownAnswers | None:
    """The old answers stay. Only prompts that were added since are taken from the new."""
    if not (old and new):
        return old or new
    if why_unusable(old.alone, old.noise) and not why_unusable(new.alone, new.noise):
        return new
    asked = {reply.prompt for reply in (*old.alone, *old.long, *old.pictures)}
    return old.replace(
        alone=[*old.alone, *(reply for reply in new.alone if reply.prompt not in asked)],
        long=[*old.long, *(reply for reply in new.long if reply.prompt not in asked)],
        padded=old.padded or new.padded,
        pictures=[*old.pictures, *(reply for reply in new.pictures if reply.prompt not in asked)],
        batch_noise=(old if old.batched else new).batch_noise,
        batched=old.batched or new.batched,
        logprobs_crash=old.logprobs_crash and new.logprobs_crash,
    )


def why_no_successor(old: KnownAnswers | None, new: KnownAnswers | None) -> str:
    """Why `new` may never replace `old`, even on request: nothing could be held to it. Empty if it may."""
    if not (old and new) or why_useless(old.alone, old.noise):
        return ""
    return why_useless(new.alone, new.noise)


def judge_against(known: KnownAnswers, answers: Answers, whose: str) -> AnswerVerdict:
    """`whose` is "the baseline", or what else gave the known answers."""
    if answers.logprobs_crash and not known.logprobs_crash:
        message = (
            f"unlike {whose}, the engine died when asked for log-probabilities: {answers.logprobs_crash}"
        )
        return AnswerVerdict(finding_of(Level.WRONG, message, "look for the cause in that log, and bisect"))
    drift = Drift(known.alone, answers.alone)
    why = why_unusable(known.alone, known.noise)
    if why or not drift.pairs:
        why = f"when those were given, {why}" if why else "they have no question in common"
        return unchecked(why, f"changes from the answers of {whose}")
    signs = [(drift.level(known.noise), drift.worst, str(drift))]
    signs += _own_prompts(drift, answers.own_prompts)
    long = Drift(known.padded, answers.padded)
    all_lost = len(long.pairs) >= _FEWEST_LISTS and all(pair.unrelated for pair in long.pairs)
    if all_lost or long.of_vectors:
        in_long = Level.WRONG if all_lost else long.level(known.noise)
        signs.append((in_long, long.worst, f"in prompts of {answers.input_tokens:,} tokens, {long}"))
    level, worst, evidence = max(signs, key=lambda sign: sign[0])
    extent = "are not those of" if level is Level.WRONG else "moved further than rounding explains from"
    message = f"the answers {extent} {whose} ({evidence}){example(worst, 'before', 'now')}"
    in_a_batch = judge_batch(answers, known.batch_noise, whose).finding if known.batched else None
    finding = gravest(finding_of(level, message, _OF_VECTORS if drift.of_vectors else _ADVICE), in_a_batch)
    if answers.unsorted and known.batched and not known.unsorted:
        message = f"unlike those of {whose}, the results of a ranking do not come best first"
        finding = gravest(finding, finding_of(Level.WRONG, message, "clients take the first; bisect"))
    verdict, added = AnswerVerdict(), len(answers.alone) - len(drift.pairs)
    if added and not always_alike(known.alone):
        why = f"{whose} lacks them; the next accept adds them"
        verdict = unchecked(why, f"the answers to {counted(added, 'prompt')}")
    verdict = verdict._replace(finding=finding, checked=f"against {whose} ({drift})")
    pictures = judge_pictures_against(known, answers, whose)
    return together(verdict, judge_long_against(known, answers, whose), pictures)


def _own_prompts(drift: Drift, prompts: Sequence[str]) -> list[tuple[Level, ReplyPair, str]]:
    """A prompt that the user added counts by itself, where a mean would hide it."""
    # One text may part by a near tie, but hardly where no built-in answer moved at all.
    others_moved = any(pair.parted for pair in drift.pairs if pair.before.prompt not in prompts)
    return [
        (Level.CHANGED if others_moved and not pair.shifts else Level.WRONG, pair, "one of `answer_prompts`")
        for pair in drift.pairs
        if pair.before.prompt in prompts and pair.unrelated
    ]
