"""Answers do not meet their request's schema or tools, or could not be held to them."""

from collections import Counter

from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding

_REASONS_SHOWN = 3


def find(record: Record) -> Finding | None:
    checked = [load.info.validity for load in record.loads if load.info.validity]
    invalid = sum((Counter(one.invalid) for one in checked), Counter[str]())
    unjudged = sum((Counter(one.unjudged) for one in checked), Counter[str]())
    answers = sum(one.valid for one in checked) + invalid.total() + unjudged.total()
    parts = []
    for what, reasons in (("do not meet their schema or tools", invalid), ("were not judged", unjudged)):
        if reasons:
            commonest = ", ".join(
                f"{why} ({count:,} x)" for why, count in reasons.most_common(_REASONS_SHOWN)
            )
            parts.append(f"{reasons.total():,} of {answers:,} answers {what}: {commonest}")
    if not parts:
        return None
    advice = "check the engine's tool parser and its structured output, and that `max_tokens` leaves room"
    return Finding(
        kind="invalid_answers", message="; ".join(parts), advice=advice if invalid else "mend the schema"
    )
