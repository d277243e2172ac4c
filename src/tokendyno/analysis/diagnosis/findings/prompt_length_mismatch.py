"""The engine counts another prompt length than the one asked for."""

import numpy as np

from tokendyno.common.formatting import number
from tokendyno.data.records import Record
from tokendyno.data.specs import longest
from tokendyno.data.verdicts import Finding

_SLACK_TOKENS, _SLACK_SHARE = 1, 0.01  # engines disagree about adding a start token
_LONGEST_TEMPLATE = 128  # roles, markers and a default system prompt
_LEAST_KEPT = 0.95
_TEMPLATE_SPREAD = 2  # a template adds the same to every prompt, give or take a merge at each end


def find(record: Record) -> Finding | None:
    offline = record.offline
    if offline and offline.requests and offline.input_tokens:
        advice = "compare with other figures at the length that was counted, not at the nominal one"
        per_request = offline.input_tokens / offline.requests
        return _judge(longest(record.case.workload.input_tokens), per_request, advice)
    for load in record.loads:
        known = load.ok & (load.input_tokens >= 0)
        asked, counted = load.asked_input[known], load.input_tokens[known]
        if (load.info.recorded_text or load.turn.any()) and counted.sum() < _LEAST_KEPT * asked.sum():
            advice = "check `tokenizer`, and that the server cuts no prompt to fit its context"
            return _judge(asked.mean(), counted.mean(), advice)
        # Tools, images and each further turn add to a prompt what only the server can count.
        plain = (load.turn[known] == 0) & (not load.info.recorded_text)
        asked, counted = asked[plain], counted[plain]
        if not plain.any():
            continue
        extra = counted - asked
        templated = load.info.api == "chat" and extra.min() > 0
        if templated and extra.max() <= _LONGEST_TEMPLATE and np.ptp(extra) <= _TEMPLATE_SPREAD:
            continue
        other_cause = "the chat template is a long one" if templated else "the server alters prompts"
        advice = f"check that `tokenizer` is the served model's; if it is, {other_cause}"
        if finding := _judge(asked.mean(), counted.mean(), advice):
            return finding
    return None


def _judge(asked: float, counted: float, advice: str) -> Finding | None:
    if abs(counted - asked) <= max(_SLACK_TOKENS, _SLACK_SHARE * asked) + 1e-9:
        return None
    message = f"prompts of {number(asked)} tokens were asked for, and the engine counted {number(counted)}"
    return Finding(kind="prompt_length_mismatch", message=message, advice=advice)
