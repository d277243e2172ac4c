"""The engine is generating, but not language: a broken kernel can be very fast."""

from tokendyno.data.records import Record
from tokendyno.data.timings import completed_in
from tokendyno.data.verdicts import Finding
from tokendyno.engines.options import has_dummy_weights

_NOTABLE_SHARE = 0.5  # a healthy model sometimes loops on a prompt of random words


def find(record: Record) -> Finding | None:
    requests = completed_in(record.loads)
    degenerate = sum(load.info.degenerate for load in record.loads)
    if has_dummy_weights(record.case.target) or not degenerate or degenerate < _NOTABLE_SHARE * requests:
        return None
    example = next(load.info.degenerate_example for load in record.loads if load.info.degenerate)
    return Finding(
        kind="degenerate_output",
        message=f"{degenerate:,} of {requests:,} answers were blank, all symbols or one token repeated, "
        f"such as {example!r}",
        advice="ask the engine a real question; if the answer is nonsense too, "
        "suspect the quantization, the dtype or a kernel",
    )
