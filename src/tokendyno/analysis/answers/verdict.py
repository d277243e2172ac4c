"""What a look at the answers comes to, in words."""

from typing import NamedTuple

from tokendyno.analysis.answers.drift import Level, ReplyPair
from tokendyno.data.verdicts import Finding

WRONG_ANSWERS = "wrong_answers"
_LONGEST_SHOWN = 120


class AnswerVerdict(NamedTuple):
    finding: Finding | None = None
    checked: str = ""  # how
    unchecked: str = ""  # a whole sentence: what was not, and why


def unchecked(why: str, what: str = "the answers") -> AnswerVerdict:
    return AnswerVerdict(unchecked=f"{what} were not checked: {why}")


def finding_of(level: Level, message: str, advice: str) -> Finding | None:
    if level is Level.SAME:
        return None
    kind = WRONG_ANSWERS if level is Level.WRONG else "changed_answers"
    return Finding(kind=kind, message=message, advice=advice, fails=level is Level.WRONG)


def gravest(*findings: Finding | None) -> Finding | None:
    """The first that fails, or else the first."""
    return max(filter(None, findings), key=lambda finding: finding.fails, default=None)


def together(*verdicts: AnswerVerdict) -> AnswerVerdict:
    return AnswerVerdict(
        finding=gravest(*(one.finding for one in verdicts)),
        checked="; ".join(one.checked for one in verdicts if one.checked),
        unchecked="; ".join(one.unchecked for one in verdicts if one.unchecked),
    )


def example(pair: ReplyPair, before: str, after: str) -> str:
    """A prompt and both answers, on lines of their own."""
    return lines({"prompt": pair.before.prompt, before: pair.before.text, after: pair.after.text})


def lines(texts: dict[str, str]) -> str:
    """The end of a long prompt is shown, and the beginning of a long answer."""
    width, rows = max(map(len, texts)) + 2, []
    for name, text in texts.items():
        shown = text[-_LONGEST_SHOWN:] if name == "prompt" else text[:_LONGEST_SHOWN]
        rows.append(f"\n  {name:<{width}}{shown!r}")
    return "".join(rows)
