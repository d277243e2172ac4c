"""How two runs differ: in what they measured, or in the work that they did, which would pass for speed."""

from collections.abc import Iterator, Sequence
from statistics import median

from tokendyno.data.measurement_key import Difference
from tokendyno.jobs.compare.reading import ToolRun

# Ratios of mean lengths. Tools and tokenizers disagree a little on the same request.
CLEARLY_OTHER_LENGTH = 1.05
_ANOTHER_LOAD = 1.5

# Text does not split into the tokens that made it, and how far it is off depends on what the model wrote.
_CLEARLY_LESS_TEXT = 1.15


def obstacles(one: ToolRun, other: ToolRun) -> tuple[Difference, ...]:
    """Fewer than the gate's: to set two models or settings side by side is a fair use of `compare`."""
    found = [*changes(one, other, "load", "device")]
    if one.devices and other.devices and one.devices != other.devices:
        found.append(Difference(what="device count", before=str(one.devices), after=str(other.devices)))
    found += [change for change in _key_changes(one, other) if change.what.startswith("device")]
    found += _length_changes(one, other, _ANOTHER_LOAD)
    return tuple(dict.fromkeys(found))


def differences(one: ToolRun, other: ToolRun) -> tuple[Difference, ...]:
    """What to show beside a verdict."""
    found = [*changes(one, other, "tool", "model"), *_length_changes(one, other, CLEARLY_OTHER_LENGTH)]
    found += _key_changes(one, other)
    found += changes(one, other, "price_per_hour")  # each side's cost is at its own price
    for name, before in one.settings.items():
        after = other.settings.get(name, before)  # a setting that only one version knows is no change
        if after != before:
            found.append(Difference(what=name, before=before, after=after))
    return tuple(dict.fromkeys(found))


def changes(one: ToolRun, other: ToolRun, *fields: str) -> Iterator[Difference]:
    for field in fields:
        before, after = getattr(one, field), getattr(other, field)
        if before and after and before != after:
            yield Difference(what=field, before=before, after=after)


def _key_changes(one: ToolRun, other: ToolRun) -> tuple[Difference, ...]:
    return one.key.differences(other.key) if one.key and other.key else ()


def _length_changes(one: ToolRun, other: ToolRun, ratio: float) -> Iterator[Difference]:
    for what, before, after in (
        ("input tokens a request", one.input_tokens, other.input_tokens),
        ("output tokens a request", one.output_tokens, other.output_tokens),
    ):
        if before and after and max(before / after, after / before) > ratio:
            yield Difference(what=what, before=f"{before:,.0f}", after=f"{after:,.0f}")


def less_work(before: Sequence[ToolRun], after: Sequence[ToolRun]) -> str | None:
    """The evidence, if it did. Neither side may be empty."""
    texts = [run.retokenized for run in before], [run.retokenized for run in after]
    drop = _drop([run.answered for run in before], [run.answered for run in after])
    drop = drop or _drop(*texts, _CLEARLY_LESS_TEXT)
    if drop:
        return f"the answers got shorter, {drop} tokens a request"
    if before[0].tool != after[0].tool:
        return None  # each tool builds its own prompts, and counts them its own way
    drop = _drop([run.input_tokens for run in before], [run.input_tokens for run in after])
    if drop:
        return f"the prompts got shorter, {drop} tokens a request"
    most = max(run.completed for run in before)
    for run in after:
        if not run.counts_failures and run.completed < most:
            return f"fewer requests were completed, {most:,} -> {run.completed:,} in {run.file}"
    return None


def _drop(
    before: Sequence[float | None], after: Sequence[float | None], ratio: float = CLEARLY_OTHER_LENGTH
) -> str | None:
    old, new = [length for length in before if length], [length for length in after if length]
    if not (old and new):
        return None
    # A median alone would hide one short run.
    for was, now in ((median(old), median(new)), (min(old), min(new))):
        if was / now > ratio:
            return f"{was:,.1f} -> {now:,.1f}"
    return None
