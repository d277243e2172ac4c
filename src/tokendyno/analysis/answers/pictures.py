"""Whether an engine sees the pictures that it is sent. Each shows one shape in one colour."""

from tokendyno.analysis.answers.drift import Drift, Level
from tokendyno.analysis.answers.verdict import AnswerVerdict, example, finding_of, lines, unchecked
from tokendyno.data.answers import COLOURS, SHAPES, Answers, KnownAnswers, Noise, Replies, Reply

_WHAT = "the answers about pictures"
_FEWEST = 3  # of the four answers to one question, that can show anything
_FEWEST_LOST = 2  # one may be a near tie
_ADVICE = (
    "check the chat template, the image processor and the vision weights; "
    "for a model that cannot name colours and shapes, set `answers: false`"
)


def judge_pictures(answers: Answers, *, text_is_steady: bool) -> AnswerVerdict:
    """With no baseline, since the right answers are known."""
    pictures = answers.pictures
    if not pictures:
        return AnswerVerdict()
    by_question = [[one for one in pictures if one.expected in choices] for choices in (COLOURS, SHAPES)]
    if min(map(len, by_question)) < _FEWEST:
        return unchecked("most of the questions failed", _WHAT)
    if all(len({one.text for one in replies}) == 1 for replies in by_question):
        return _wrong("the engine ignores pictures: every one gets the same answer", pictures[0])
    if not any(one.words & {*COLOURS, *SHAPES} for one in pictures):
        return _judge_wordless(answers, text_is_steady)
    for what, replies in zip(("colour", "shape"), by_question, strict=True):
        missed = [one for one in replies if not one.names_it]
        if len(missed) >= _FEWEST:
            return _wrong(f"the {what} was wrong for {len(missed)} of {len(replies)} pictures", missed[0])
    if len(lost := _lost(pictures, answers.pictures_loaded)) >= _FEWEST_LOST:
        where = f"at {answers.streams:,} streams"
        return _wrong(f"{len(lost)} answers about pictures are right alone, and wrong {where}", lost[0])
    right = sum(one.names_it for one in pictures)
    checked = f"{right} of {len(pictures)} answers about pictures were right"
    if answers.streams > 1 and 2 * len(answers.pictures_loaded) < len(pictures):
        return unchecked("most of the questions failed there", f"{_WHAT} under load")._replace(
            checked=checked
        )
    return AnswerVerdict(checked=checked)


def _judge_wordless(answers: Answers, text_is_steady: bool) -> AnswerVerdict:
    """A model that only reads documents names no colour either, but it says the same when asked again."""
    again = Drift(answers.pictures_at_first, answers.pictures)
    if not any(any(map(str.isalnum, one.text)) for one in answers.pictures):
        return _wrong("the answers about pictures have no word in them", answers.pictures[0])
    if text_is_steady and again.level(Noise()) is Level.WRONG:
        return _wrong("the answers about pictures are nonsense, and others each time", answers.pictures[0])
    return unchecked("the model names no colour or shape, which is the test", _WHAT)


def judge_pictures_against(known: KnownAnswers, answers: Answers, whose: str) -> AnswerVerdict:
    """Harmless changes to resizing move their log-probabilities, so the right word is what counts."""
    if len(lost := _lost(known.pictures, answers.pictures)) >= _FEWEST_LOST:
        return _wrong(f"{len(lost)} answers about pictures are wrong, which {whose} had right", lost[0])
    drift = Drift(known.pictures, answers.pictures)
    if any(one.names_it for one in known.pictures) or drift.level(known.noise) is not Level.WRONG:
        return AnswerVerdict()
    message = f"{_WHAT} are not those of {whose} ({drift}){example(drift.worst, 'before', 'now')}"
    return AnswerVerdict(finding_of(Level.WRONG, message, _ADVICE))


def _lost(before: Replies, after: Replies) -> list[Reply]:
    right = {one.prompt for one in before if one.names_it}
    return [one for one in after if one.prompt in right and not one.names_it]


def _wrong(message: str, reply: Reply) -> AnswerVerdict:
    shown = lines({"prompt": reply.prompt, "right": reply.expected, "answer": reply.text})
    return AnswerVerdict(finding_of(Level.WRONG, message + shown, _ADVICE))
