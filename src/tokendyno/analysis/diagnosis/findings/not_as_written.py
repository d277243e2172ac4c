"""The requests differ from the file that they were read from."""

from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding


def find(record: Record) -> Finding | None:
    notes = dict.fromkeys(note for load in record.loads for note in load.info.not_as_written)
    workload = record.case.workload
    if not (notes and workload.file):
        return None
    advice = "a `prompt_file` gives one user message an entry; `replay` sends a file as it is written"
    return Finding(
        kind="not_as_written",
        message="; ".join(notes),
        advice="the figures are those of what was sent" if workload.replay else advice,
    )
