"""Answers stopped before the length that was asked for, so the work done is not the work described."""

from tokendyno.analysis.metrics import output_tokens
from tokendyno.common.formatting import number
from tokendyno.data.records import Record
from tokendyno.data.specs import longest
from tokendyno.data.timings import completed_in
from tokendyno.data.verdicts import Finding

_LEAST_SHARE = 0.98


def find(record: Record) -> Finding | None:
    if any(load.info.recorded_text for load in record.loads):  # its limits are not lengths
        return None
    if record.offline:
        requests, given = record.offline.requests, record.offline.output_tokens
        asked = requests * longest(record.case.workload.output_tokens)
    else:
        requests = completed_in(record.loads)
        given = sum(map(output_tokens, record.loads))
        asked = sum(int(load.asked_output[load.ok].sum()) for load in record.loads)
    if given >= _LEAST_SHARE * asked:
        return None
    return Finding(
        kind="short_outputs",
        message=f"answers of {number(asked / requests)} tokens were asked for, and they stopped after "
        f"{number(given / requests)} on average; the figures count what was generated",
        advice="check that prompt and answer fit the context length; an engine without `ignore_eos`, "
        "such as TGI, stops where the model does, so ask it for fewer tokens",
    )
