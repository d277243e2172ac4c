"""The server counts reasoning that it does not stream, so the first token is never seen."""

import numpy as np

from tokendyno.common.formatting import number
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding


def find(record: Record) -> Finding | None:
    for load in record.loads:
        hidden = load.ok & (load.hidden_tokens > 0)
        if hidden.any():
            waited = number(1e3 * float(np.median((load.first - load.sent)[hidden])))
            return Finding(
                kind="hidden_reasoning",
                message=f"{hidden.sum():,} of {load.ok.sum():,} answers had reasoning that the server "
                f"counted but did not stream, and showed nothing for a median of {waited} ms. They have "
                "no TTFT, and their TPOT is that of the streamed tokens, where the count of those is known",
                advice="have the server stream its reasoning, or judge the wait by `e2e_ms`",
            )
    return None
