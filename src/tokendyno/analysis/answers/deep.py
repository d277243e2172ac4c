"""What the deep checks show: long answers, the far end of a prompt, the prefix cache, others' words."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import mean

from tokendyno.analysis.answers.drift import UNTHINKABLE, Drift, Level
from tokendyno.analysis.answers.verdict import AnswerVerdict, example, finding_of, lines, together, unchecked
from tokendyno.common.formatting import counted
from tokendyno.data.answers import Answers, Followed, KnownAnswers, Noise, Parting, Replies

_FEWEST = 3  # answers, or lists, that can show a fault together
# One answer is wrong by itself with so many partings within so many tokens.
_MISSES = (4, 32)
_UNEXPLAINED = (8, 16)
_NOISES = 20  # times the usual gap at a near tie
_AT_ONE_PLACE = 5  # answers that part by text alone
_LONG_NOISE = Noise(distance=0.13, parting=0.07)  # after random words, many tokens are about as likely
_ADVICE = "run again without the prefix cache, CUDA graphs or speculation to narrow it down, and bisect"


def judge_deep(answers: Answers) -> AnswerVerdict:
    return together(judge_known_words(answers), _followed(answers.followed), _far_end(answers))


def judge_known_words(answers: Answers) -> AnswerVerdict:
    """What must or must not be said is known, so this holds even on a server that disagrees with itself."""
    return together(_foreign_words(answers), _through_the_cache(answers))


def _wrong(message: str) -> AnswerVerdict:
    return AnswerVerdict(finding_of(Level.WRONG, message, _ADVICE))


def _foreign_words(answers: Answers) -> AnswerVerdict:
    if not answers.foreign:
        return AnswerVerdict()
    shown = "".join(f"\n  {sentence}" for sentence in answers.foreign[:_FEWEST])
    return _wrong(f"one request's words came in the answer to another ({len(answers.foreign)} x){shown}")


def _followed(followed: Sequence[Followed] | None) -> AnswerVerdict:
    if followed is None:
        return AnswerVerdict()
    if not followed:
        return unchecked("the requests for them failed", "the whole answers")
    if wrong := _wrong_ones(followed):
        first = wrong[0]
        place = next(one.at for one in first.partings if not one.is_a_near_tie)
        evidence = (
            f"{len(wrong)} of {len(followed)}; {first.name}, from token {place + 1:,} of {first.tokens:,}"
        )
        shown = lines(first.example) if first.example else ""
        return _wrong(f"answers are not what the idle engine goes on with ({evidence}){shown}")
    whole = [one for one in followed if not one.in_part]
    checked, tokens = sum(one.checked for one in whole), sum(one.tokens for one in whole)
    what = f"{counted(len(whole), 'whole answer')} ({checked:,} of {tokens:,} tokens)"
    what += f" and {counted(odd, 'odd place')}" if (odd := len(followed) - len(whole)) else ""
    return AnswerVerdict(checked=f"{what} against the idle engine")


def _wrong_ones(followed: Sequence[Followed]) -> list[Followed]:
    """Rounding parts two answers at a near tie. A noisy engine does worse too, but far more seldom."""
    if wrong := list(filter(_is_wrong_by_itself, followed)):
        return wrong
    near_ties = [part.gap or 0 for one in followed for part in one.partings if part.is_a_near_tie]
    # An answer that has been followed twice counts once.
    missed = {one.name: one for one in followed if any(map(_is_unlikely, one.partings))}
    if len(missed) >= max(_FEWEST, len(near_ties)):
        return list(missed.values())
    unthinkable = max(UNTHINKABLE, _NOISES * mean(near_ties or [0]))
    gaps = {name: max(part.gap or 0 for part in one.partings) for name, one in missed.items()}
    if sum(gap for gap in gaps.values() if gap >= unthinkable) >= 2 * unthinkable:
        return [missed[name] for name, gap in gaps.items() if gap >= unthinkable]
    parted = [one for one in followed if one.partings and not one.partings[0].is_a_near_tie]
    for place, count in Counter(one.partings[0].at for one in parted).most_common(1):
        got_there = sum(
            (one.partings[0].at if one.partings else one.checked - 1) >= place for one in followed
        )
        if count >= max(_AT_ONE_PLACE, got_there * 2 / 3):
            return [one for one in parted if one.partings[0].at == place]
    return []


def _is_unlikely(parting: Parting) -> bool:
    return parting.is_a_miss or (parting.symbols and not parting.is_a_near_tie)


def _is_wrong_by_itself(answer: Followed) -> bool:
    def has_a_cluster(counts: Callable[[Parting], bool], size: int, within: int) -> bool:
        places = [parting.at for parting in answer.partings if counts(parting)]
        return any(last - first < within for first, last in zip(places, places[size - 1 :], strict=False))

    return (
        any(parting.is_a_miss and parting.symbols for parting in answer.partings)
        or has_a_cluster(lambda parting: parting.is_a_miss, *_MISSES)
        or has_a_cluster(lambda parting: not parting.is_a_near_tie, *_UNEXPLAINED)
    )


def _copied(replies: Replies) -> set[str]:
    return {reply.prompt for reply in replies if reply.is_right}


def _through_the_cache(answers: Answers) -> AnswerVerdict:
    lost = [
        one for one in answers.far_again if one.prompt in _copied(answers.far) and not one.has_a_right_word
    ]
    if len(lost) < _FEWEST:
        return AnswerVerdict()
    shown = lines({"prompt": lost[0].prompt, "right": lost[0].expected, "answer": lost[0].text})
    return _wrong(
        f"word lists were copied at first, and lost through the prefix cache ({len(lost)} x){shown}"
    )


def _far_end(answers: Answers) -> AnswerVerdict:
    """A small model may forget so far back. Its log-probabilities still depend on what stands there."""
    far, where = answers.far, f"from the far end of {answers.input_tokens:,} tokens"
    if len(far) < _FEWEST or len(_copied(answers.padded)) < _FEWEST:
        return AnswerVerdict()
    if any(reply.has_a_right_word for reply in far):
        return AnswerVerdict(checked=f"{len(_copied(far))} of {len(far)} {where}")
    if all(reply.logprobs and reply.likeliest == far[0].likeliest for reply in far):
        return _wrong(f"the opening of a prompt has no effect on its answer ({len(far)} word lists {where})")
    return unchecked("the model copies no word list from there, which is the test", f"the answers {where}")


def judge_long_against(known: KnownAnswers, answers: Answers, whose: str) -> AnswerVerdict:
    """Up to where they part. A hashed answer can be set only against one that was hashed in the same way."""
    scored = {reply.prompt: reply.is_scored for reply in known.long}
    own = (*answers.long, *answers.far)
    drift = Drift(known.long, tuple(reply for reply in own if scored.get(reply.prompt) == reply.is_scored))
    if not drift.pairs:
        why = "they have none in common" if known.long else f"{whose} lacks them; the next accept adds them"
        return unchecked(why, f"changes from the long answers of {whose}") if own else AnswerVerdict()
    if drift.level(known.noise, _LONG_NOISE) is not Level.WRONG:
        others = len(known.long) - len(drift.pairs)  # a stress load's lengths follow the engine's speed
        rest = unchecked("they failed, or had other lengths", f"{others} of the long answers of {whose}")
        checked = f"long answers against {whose} ({drift})"
        return AnswerVerdict(checked=checked, unchecked=rest.unchecked if others else "")
    shown = "" if answers.is_hashed else example(drift.worst, "before", "now")
    return _wrong(f"the long answers are not those of {whose} ({drift}){shown}")
