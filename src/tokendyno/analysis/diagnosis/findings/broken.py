"""The engine failed requests, or answered them with nothing or with nonsense."""

import re
from collections import Counter

from tokendyno.analysis.answers.own import MOST_BATCH_NOISE, judge_own
from tokendyno.analysis.answers.verdict import gravest
from tokendyno.data.answers import Answers, Noise
from tokendyno.data.delivery import above_limit, below_chunks, chunks, empty, is_miscounted
from tokendyno.data.records import Record, TensorCount
from tokendyno.data.verdicts import Finding

_HARMONY_ERROR = "while expecting start token"

# Words of a config or a launch. Experts and quantized activations may be scaled over the whole batch.
_BATCH_DEPENDENT = re.compile(r"expert|moe|fp[48]|float[48]|modelopt|input_activations': \{", re.IGNORECASE)

_REASONS_SHOWN = 3


def past_end_of_turn(record: Record) -> Finding | None:
    """`ignore_eos` drives gpt-oss past the end of its turn, and the chat parser rejects what follows."""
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


def no_output(record: Record) -> Finding | None:
    """Requests end properly, but without a token."""
    for load in record.loads:
        blank, requests = int(empty(load).sum()), int(load.ok.sum())
        if 2 * blank > requests:  # a model that may stop does so at once now and then
            return Finding(
                kind="no_output",
                message=f"{blank:,} of {requests:,} answers ended before their first token",
                advice="read the log; if the server lets the model stop, give it a `prompt_file`",
                fails=True,
            )
    return None


def impossible_token_count(record: Record) -> Finding | None:
    """The server's count of output tokens cannot be true, so nothing is worked out from it."""
    load = next(filter(is_miscounted, record.loads), None)
    if load is None:
        return None
    wrong = above_limit(load) | below_chunks(load)
    first = int(wrong.argmax())
    counted, asked, seen = load.output_tokens[first], load.asked_output[first], chunks(load)[first]
    if counted < seen:
        cause = "its usage leaves tokens out, or a proxy splits them"
    elif seen > asked:
        cause = "it ignores the output limit"
    else:
        cause = "its usage is too high, as when running counts are summed"
    return Finding(
        kind="impossible_token_count",
        message=f"the server counted {counted:,} output tokens in an answer of {seen:,} chunks, where "
        f"{asked:,} were asked for ({wrong.sum():,} of {load.ok.sum():,} answers): {cause}. "
        "Tokens/s and TPOT are left out",
        advice="mend the server or the proxy before it; check that `engine` names what is running",
        fails=True,
    )


def wrong_answers(record: Record) -> Finding | None:
    """The engine answers with no word, or otherwise under load than alone, or breaks on the questions."""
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


def warm_up_failed(record: Record) -> Finding | None:
    """Requests of the warm-up failed, which no timing shows."""
    warm_up = record.warm_up
    if not (warm_up and warm_up.failed) or record.crash:
        return None
    return Finding(
        kind="warm_up_failed",
        message=f"{warm_up.failed:,} of {warm_up.requests:,} warm-up requests failed: {warm_up.error}",
        advice="read the log; check that the workload's lengths and `sampling` suit the engine",
        fails=warm_up.broken,
    )


def invalid_answers(record: Record) -> Finding | None:
    """Answers do not meet their request's schema or tools, or could not be held to them."""
    checked = [load.info.validity for load in record.loads if load.info.validity]
    invalid = sum((Counter(one.invalid) for one in checked), Counter[str]())
    unjudged = sum((Counter(one.unjudged) for one in checked), Counter[str]())
    answers = sum(one.valid for one in checked) + invalid.total() + unjudged.total()
    parts = []
    for what, reasons in (("do not meet their schema or tools", invalid), ("were not judged", unjudged)):
        if reasons:
            commonest = ", ".join(
                f"{why} ({count:,} x)" for why, count in reasons.most_common(_REASONS_SHOWN)
            )
            parts.append(f"{reasons.total():,} of {answers:,} answers {what}: {commonest}")
    if not parts:
        return None
    advice = "check the engine's tool parser and its structured output, and that `max_tokens` leaves room"
    return Finding(
        kind="invalid_answers", message="; ".join(parts), advice=advice if invalid else "mend the schema"
    )
