"""The engine answers with no word at all, or otherwise under load than alone, or breaks on the questions."""

import re

from tokendyno.analysis.answers.own import MOST_BATCH_NOISE, judge_own
from tokendyno.data.records import Record, TensorCount
from tokendyno.data.verdicts import Finding

# Words of a config or a launch. Experts and quantized activations may be scaled over the whole batch.
_BATCH_DEPENDENT = re.compile(r"expert|moe|fp[48]|float[48]|modelopt|input_activations': \{", re.IGNORECASE)


def find(record: Record) -> Finding | None:
    if not record.answers:
        return None
    if _may_depend_on_batch(record):  # only a gross fault shows here; the gate knows what is usual
        return judge_own(record.answers, MOST_BATCH_NOISE).finding
    return judge_own(record.answers).finding


def _may_depend_on_batch(record: Record) -> bool:
    """So may a model of which nothing is known."""
    model, target = record.start.model, record.case.target
    has_experts = model.tensors and model.tensors.routed != TensorCount()
    told = f"{model.config} {target.quantization} {target.command} {target.args}"
    return bool(not model.config or has_experts or _BATCH_DEPENDENT.search(told))
