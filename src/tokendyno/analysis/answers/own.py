"""What one start shows with no baseline: whether it answers under load as it does alone."""

from statistics import mean

from tokendyno.analysis.answers.deep import judge_deep, judge_known_words
from tokendyno.analysis.answers.drift import WRONG_DISTANCE, Drift, Level, louder
from tokendyno.analysis.answers.pictures import judge_pictures
from tokendyno.analysis.answers.verdict import AnswerVerdict, example, finding_of, lines, together, unchecked
from tokendyno.data.answers import Answers, Noise, Replies

_FLAT = -4.0  # a trained model gives its likeliest token far more than these 2%
_UNSTEADY_PARTING = 0.2
# A batch changes the order of sums, which an engine that is asked twice alone does not show.
_LEAST_BATCH_NOISE = Noise(distance=0.05, parting=0.07)
# Where scales span the batch, an answer depends on its neighbours. Three times this is a gross fault.
MOST_BATCH_NOISE = _LEAST_BATCH_NOISE.replace(distance=0.25)
_FEWEST = 3  # replies that can show anything
_BISECT = "run again with smaller batches or without CUDA graphs to narrow it down, and bisect"
_READ_WHOLE = "if the model is an encoder, turn off the prefix cache and chunked prefill; otherwise bisect"


def own_noise(answers: Answers) -> Noise:
    return Drift(answers.alone, answers.repeated).noise


def batch_noise(answers: Answers) -> Noise | None:
    """How far the answers in a batch lie from those given alone. None unless half of them came."""
    drift = Drift(answers.singles, answers.loaded)
    return drift.noise if drift.pairs and 2 * len(drift.pairs) >= len(answers.alone) else None


def why_unusable(replies: Replies, noise: Noise) -> str:
    """Why no other answers can be held to these. Empty if they can."""
    logprobs = [logprob for reply in replies for logprob in reply.logprobs]
    if logprobs and mean(logprobs) < _FLAT and not _no_language(replies):
        return "no token is much likelier than the next, as with random weights"
    if noise.distance > WRONG_DISTANCE or noise.parting > _UNSTEADY_PARTING:
        return "the server disagrees with itself"
    return ""


def always_alike(replies: Replies) -> bool:
    return len(replies) >= _FEWEST and len({reply.vector or reply.text for reply in replies}) == 1


def why_useless(replies: Replies, noise: Noise) -> str:
    """Like `why_unusable`, but also for answers that show little more than that they are still the same."""
    alike = always_alike(replies) and not _no_language(replies)
    return why_unusable(replies, noise) or ("the server answers every prompt alike" if alike else "")


def why_unjudged(answers: Answers) -> str:
    """Empty unless nothing at all can be made of them."""
    return answers.unasked or why_useless(answers.alone, own_noise(answers))


def judge_own(answers: Answers, usual_in_a_batch: Noise = _LEAST_BATCH_NOISE) -> AnswerVerdict:
    if answers.broke_on:
        advice = "look for the cause in the log"
        advice += "" if answers.are_vectors else "; these are greedy requests for log-probabilities"
        return AnswerVerdict(finding_of(Level.WRONG, f"the server broke on {answers.broke_on}", advice))
    if answers.are_vectors:
        return _judge_vectors(answers)
    steady = not why_unusable(answers.alone, own_noise(answers))
    return together(_judge_text(answers, usual_in_a_batch), judge_pictures(answers, text_is_steady=steady))


def _judge_vectors(answers: Answers) -> AnswerVerdict:
    """Nothing is sampled, so there is no excuse for one result to every text, or two results to one."""
    again = Drift(answers.alone, answers.repeated)
    if always_alike(answers.alone):
        shown = lines({"result": answers.alone[0].text})
        advice = "suspect the pooling method, the dtype or a kernel; for random weights, set `answers: false`"
        return AnswerVerdict(finding_of(Level.WRONG, f"every text gets the same result{shown}", advice))
    if again.level(Noise()) is Level.WRONG:
        message = (
            f"the same text gets another result each time ({again}){example(again.worst, 'first', 'again')}"
        )
        return AnswerVerdict(finding_of(Level.WRONG, message, _READ_WHOLE))
    return judge_batch(answers, Noise())


def _judge_text(answers: Answers, usual_in_a_batch: Noise) -> AnswerVerdict:
    if why := why_unjudged(answers):
        # What differs at a second asking may have come through the prefix cache.
        deep = judge_deep(answers) if _is_greedy(answers.alone) else judge_known_words(answers)
        return deep if deep.finding else unchecked(why)
    if _no_language(answers.alone):
        shown = lines({"prompt": answers.alone[0].prompt, "answer": answers.alone[0].text})
        advice = "suspect the quantization, the dtype or a kernel; for random weights, set `answers: false`"
        message = f"every answer is the same, with no word in it{shown}"
        return AnswerVerdict(finding_of(Level.WRONG, message, advice))
    return together(judge_batch(answers, usual_in_a_batch), _in_long_prompts(answers), judge_deep(answers))


def _is_greedy(replies: Replies) -> bool:
    """Whether its own log-probabilities say that it chose the likeliest token each time, and by a margin."""
    steps = [step for reply in replies for step in zip(reply.logprobs, reply.likeliest, strict=True)]
    chose_the_best = all(others and logprob >= max(others.values()) for logprob, others in steps)
    return bool(steps) and chose_the_best and not why_unusable(replies, Noise())


def judge_batch(answers: Answers, usual: Noise, whose: str = "") -> AnswerVerdict:
    """`usual` is how far a batch moves this model's answers when nothing is wrong, as `whose` showed."""
    if answers.streams == 1:
        return AnswerVerdict()
    drift = Drift(answers.singles, answers.loaded)
    where = f"among {answers.streams:,} inputs" if answers.are_vectors else f"at {answers.streams:,} streams"
    if not batch_noise(answers):
        return unchecked("most of the questions failed there", f"the answers {where}")
    level = drift.level(own_noise(answers), louder(usual, _LEAST_BATCH_NOISE))
    evidence = str(drift)
    if whose and level is Level.WRONG and drift.distance:
        evidence += f", and in {whose} by {usual.distance:.2f}"
    shown = example(drift.worst, "alone", where)
    message = f"the answers {where} are not those given alone ({evidence}){shown}"
    advice = _READ_WHOLE if answers.are_vectors else _BISECT
    return AnswerVerdict(finding_of(level, message, advice), checked=f"{where} against alone ({drift})")


def _in_long_prompts(answers: Answers) -> AnswerVerdict:
    """A list that is copied alone and lost behind padding is a fault of the length, or else of the batch."""
    where, padded = f"in prompts of {answers.input_tokens:,} tokens", answers.padded
    if len(padded) < _FEWEST:
        return unchecked("the questions failed there", f"the answers {where}")
    copied = [reply for reply in padded if reply.is_right]
    alone = {reply.expected: reply for reply in answers.unpadded if reply.is_right}
    lost = [reply for reply in padded if reply.expected in alone and not reply.has_a_right_word]
    if len(lost) >= _FEWEST or _no_language(padded):
        reply = (lost or padded)[0]
        shown = lines({"prompt": reply.prompt, "right": reply.expected, "answer": reply.text})
        streams = f" at {answers.streams:,} streams" if answers.streams > 1 else ""
        message = f"{len(lost or padded)} of {len(padded)} word lists were not copied {where}{streams}{shown}"
        advice = "check the context length and the RoPE scaling, and bisect"
        return AnswerVerdict(finding_of(Level.WRONG, message, advice))
    if len(copied) < _FEWEST and len(alone) < _FEWEST:
        return unchecked("the model does not copy a word list, which is the test", f"the answers {where}")
    return AnswerVerdict(checked=f"{len(copied)} of {len(padded)} word lists copied {where}")


def _no_language(replies: Replies) -> bool:
    """As with NaN logits, which pick the vocabulary's first token every time."""
    return always_alike(replies) and not any(character.isalnum() for character in replies[0].text)
