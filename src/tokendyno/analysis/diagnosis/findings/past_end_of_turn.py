"""`ignore_eos` drives gpt-oss past the end of its turn, and the server's chat parser rejects what follows."""

from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding

_HARMONY_ERROR = "while expecting start token"


def find(record: Record) -> Finding | None:
    errors = [error for load in record.loads for error in load.info.errors.values()]
    if record.warm_up and record.warm_up.error:
        errors.append(record.warm_up.error)
    may_stop = all(one.extra.get("ignore_eos") is False for one in record.case.workload.sampling)
    if may_stop or not any(_HARMONY_ERROR in error for error in errors):
        return None
    return Finding(
        kind="past_end_of_turn",
        message="requests failed in gpt-oss's chat parser, which takes no tokens after the end of a turn, "
        "while `ignore_eos` makes the model write on",
        advice="use `api: completions`, or let answers end with `sampling: {extra: {ignore_eos: false}}`; "
        "vLLM 0.32 skips such tokens",
    )
