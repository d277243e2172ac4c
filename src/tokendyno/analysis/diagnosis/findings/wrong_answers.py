"""The engine answers with no word at all, or otherwise under load than alone, or breaks on the questions."""

import re

from tokendyno.analysis.answers.own import MOST_BATCH_NOISE, judge_own
from tokendyno.analysis.answers.verdict import gravest
from tokendyno.data.answers import Answers, Noise
from tokendyno.data.records import Record, TensorCount
from tokendyno.data.verdicts import Finding

# Words of a config or a launch. Experts and quantized activations may be scaled over the whole batch.
_BATCH_DEPENDENT = re.compile(r"expert|moe|fp[48]|float[48]|modelopt|input_activations': \{", re.IGNORECASE)


def find(record: Record) -> Finding | None:
    if not record.answers:
        return None
    # Where a batch may matter, only a gross fault shows here. The gate knows what is usual.
    usual = MOST_BATCH_NOISE if _may_depend_on_batch(record) else Noise()
    return gravest(_logprobs_crash(record.answers), judge_own(record.answers, usual).finding)


def _logprobs_crash(answers: Answers) -> Finding | None:
    if not answers.logprobs_crash:
        return None
    return Finding(
        kind="logprobs_crash",
        message=f"asking for log-probabilities killed an earlier start: {answers.logprobs_crash}",
        advice="any client that asks for them can do the same; upgrade the engine, or turn speculation off",
    )


def _may_depend_on_batch(record: Record) -> bool:
    """So may a model of which nothing is known."""
    model, target = record.start.model, record.case.target
    has_experts = model.tensors and model.tensors.routed != TensorCount()
    told = f"{model.config} {target.quantization} {target.command} {target.args}"
    return bool(not model.config or has_experts or _BATCH_DEPENDENT.search(told))
