"""The server gave no token counts, so they are an estimate."""

from tokendyno.data.records import Record
from tokendyno.data.timings import completed_in
from tokendyno.data.verdicts import Finding


def find(record: Record) -> Finding | None:
    estimated = sum(load.info.estimated for load in record.loads)
    if not estimated:
        return None
    requests = completed_in(record.loads)
    return Finding(
        kind="estimated_tokens",
        message=f"{estimated:,} of {requests:,} answers came with no usage, so their token counts are an "
        "estimate of one a chunk; if chunks hold more, throughput reads too low and TPOT too high",
        advice="choose an `api` on which this server reports usage",
    )
