"""Whether the second side did less work than the first, which would pass for speed."""

from collections.abc import Sequence
from statistics import median

from tokendyno.jobs.compare.likeness import CLEARLY_OTHER_LENGTH
from tokendyno.jobs.compare.reading import ToolRun

# Text does not split into the tokens that made it, and how far it is off depends on what the model wrote.
_CLEARLY_LESS_TEXT = 1.15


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
