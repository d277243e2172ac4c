"""Reads the lines that hold one request each: bare, in a batch file, or in a gateway's log."""

import json
import re
from contextlib import suppress
from typing import Any

from tokendyno.common.errors import InputError
from tokendyno.data.workload import Api
from tokendyno.measure.traffic.as_chat import API_FIELDS, as_chat, has_another_shape
from tokendyno.measure.traffic.file_rows import INPUT_LENGTHS, OUTPUT_LENGTHS, Row, as_number, as_object
from tokendyno.measure.traffic.recorded import RecordedRequest
from tokendyno.measure.traffic.script import LARGEST_COUNT, LIMIT_FIELDS, Body, Reader

_A_TIME = re.compile(r"(^|_)(t|ts|date|created|at|delay)$|(time|timestamp)(_?[mun]?s)?$", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]{1,9}")
_LITELLM_CALLS = ("completion", "responses", "anthropic_messages")  # how those that generate text end
_CONTINUED = {"continue_final_message": True, "add_generation_prompt": False}


def openai(row: Row) -> RecordedRequest:
    answer = row.take("completion")  # as in a set for fine-tuning
    body = _bare(row)
    if anthropic := has_another_shape(body):
        body = as_chat(body, row.not_sent)
    for name in body:
        if name not in API_FIELDS and body[name] is not None:
            row.remarks[f"`{name[:40]}` is sent, but servers may not know it"] += 1
    if answer:
        return _answered(row, _request(row, body), answer)
    return _ending_in_a_question(row, _request(row, body), anthropic=anthropic)


def guidellm(row: Row) -> RecordedRequest:
    if row.has("prefix"):
        row.rest["system"] = row.take("prefix")
    return openai(row)._replace(to_its_limit=True)


def aiperf(row: Row) -> RecordedRequest:
    text = row.text(row.take("text", "text_input"))
    messages = [{"role": row.take("role") or "user", "content": text}]
    row.take("type")  # the name of its format
    return _request(row, as_chat(_bare(row) | {"messages": messages}, row.not_sent))


def responses(row: Row) -> RecordedRequest:
    if isinstance(row.rest.get("input"), str) and not row.has("instructions", "max_output_tokens"):
        problem = (
            f"{row.place}: a text as `input` may or may not be a request to Responses; it has {row.seen}"
        )
        raise InputError(problem, "give it `max_output_tokens`, or write it as `messages` or a `prompt`")
    return _request(row, as_chat(_bare(row), row.not_sent))


def batch(row: Row) -> RecordedRequest | None:
    url = str(row.take("url") or "/completions")
    route = url.partition("?")[0].rstrip("/").rpartition("/")[2]
    if route not in ("completions", "responses", "messages"):
        row.skip(f"a request to {url.partition('?')[0][:40]}")
        return None
    body = as_object(row.place, row.take("body"))
    as_is = row.take("as_is") is True
    if route != "completions" or (has_another_shape(body) and not as_is):
        body = as_chat(body, row.not_sent)
    return _request(row, body, as_is=as_is)._replace(reader=_reader(row.place, row.take("reader")))


def anthropic_batch(row: Row) -> RecordedRequest:
    body = as_chat(as_object(row.place, row.take("params")), row.not_sent)
    return _ending_in_a_question(row, _request(row, body), anthropic=True)


def litellm(row: Row) -> RecordedRequest | None:
    call, said = str(row.take("call_type")), row.take("messages")
    if not call.endswith(_LITELLM_CALLS):
        row.skip(f"a call of the type `{call[:40]}`")
        return None
    if row.take("cache_hit") is True:
        row.skip("a call that LiteLLM answered from its cache")
        return None
    asked = {"messages": said}
    match said:
        case [{"content": "redacted-by-litellm"}]:
            remedy = "record with `turn_off_message_logging: false`, or write its lengths as a trace"
            raise InputError(f"{row.place}: LiteLLM has redacted this request's messages", remedy)
        case [{"content": prompt}] | prompt if call.endswith("text_completion"):
            asked = {"prompt": prompt}
        case [{"role": "user"}, *_]:  # a system prompt that is not among them may stand beside them
            asked["system"] = row.take("system_prompt")
    return _logged(row, as_object(row.place, row.take("model_parameters")) | asked)


def langfuse(row: Row) -> RecordedRequest | None:
    kind = str(row.take("type"))
    if kind.upper() != "GENERATION":
        row.skip(f"an observation of the type `{kind[:40]}`")
        return None
    # Its exports hold JSON as text, and so do some of its parameters.
    given = as_object(row.place, _decoded(row.take("modelparameters", "model_parameters")) or {})
    fields = {name: value if name == "stop" else _decoded(value) for name, value in given.items()}
    if not as_number(fields.get("max_tokens")):  # its OpenAI client logs "no limit" as infinity
        fields.pop("max_tokens", None)
    if "response_format" in str(row.take("metadata")):  # that client keeps it there, in more than one form
        row.not_sent["the `response_format` under `metadata`"] += 1
    said = row.take("input")
    match _decoded(said):
        case {"messages": _} | {"input": _} as with_tools:
            fields |= with_tools
        case list(messages):
            fields["messages"] = messages
        case _:
            fields["messages"] = said
    return _logged(row, fields)


def _decoded(value: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(value)
    return value


def _logged(row: Row, fields: Body) -> RecordedRequest:
    model = row.take("model", "provided_model_name")
    row.rest.clear()  # it tells what came of the request, and who sent it
    more = as_object(row.place, fields.pop("extra_body", None) or {})
    return _request(row, as_chat({"model": model} | fields, row.not_sent) | more)


def _bare(row: Row) -> Body:
    """All that is left of a line that is itself a request."""
    if row.has(*OUTPUT_LENGTHS) and not _has_limit(row.rest) and (length := row.length(OUTPUT_LENGTHS)):
        row.rest["max_tokens"] = length
    for label in ("id", "custom_id", *INPUT_LENGTHS, "prompt_tokens_count", "input_tokens_count"):
        row.take(label)
    body, row.rest = row.rest, {}
    times = [name for name in body if _A_TIME.search(name) and body[name] is not None]
    if times and not row.has("timestamp"):
        problem = f"{row.place}: `{times[0][:40]}` looks like a time, and the line has no `timestamp`"
        raise InputError(problem, "give each line its `timestamp`, or take that key out")
    return body


def _request(row: Row, body: Body, *, as_is: bool = False) -> RecordedRequest:
    messages, prompt = body.get("messages"), body.get("prompt")
    if isinstance(messages, list) and messages and all(isinstance(one, dict) for one in messages):
        api: Api = "chat"
    elif messages is None and prompt and isinstance(prompt, str | list):
        api = "completions"
    else:
        raise InputError(f"{row.place}: a request needs `messages`, a list of objects, or a `prompt`")
    if body.get("stream") is False and not as_is:
        row.not_sent["`stream: false`, since only a stream can be timed"] += 1
    if not as_is:  # a spreadsheet or a log may have saved a number as text
        body |= {name: int(body[name]) for name in LIMIT_FIELDS if _DIGITS.fullmatch(str(body.get(name)))}
    return RecordedRequest(api, body, as_is=as_is)


def _ending_in_a_question(row: Row, request: RecordedRequest, *, anthropic: bool) -> RecordedRequest:
    """A last message from the assistant is either the recorded answer, or the beginning of the next one."""
    body = request.body
    *asked, last = body.get("messages") or [{}]
    if not asked or last.get("role") != "assistant" or body.keys() & _CONTINUED.keys():
        return request
    if not _has_limit(body):
        answer = last.get("content") or last.get("tool_calls") or " "
        return _answered(row, request._replace(body=body | {"messages": asked}), answer)
    if anthropic:  # its API always goes on with that message
        return request._replace(body=body | _CONTINUED)
    raise InputError(
        f"{row.place}: the last message is the assistant's, so it may be the answer or only its beginning",
        "take it out, or add `continue_final_message`: true to go on with it, false to send it as history",
    )


def _answered(row: Row, request: RecordedRequest, answer: Any) -> RecordedRequest:
    """Without a limit of its own, it asks for an answer as long as the recorded one."""
    row.not_sent["the answer that ends a line"] += 1
    if _has_limit(request.body):
        return request
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return request._replace(answer=text, to_its_limit=not request.body.get("tools"))


def _has_limit(body: Body) -> bool:
    return any(map(body.get, (*LIMIT_FIELDS, "max_output_tokens")))


def _reader(place: str, given: Any) -> Reader | None:
    if not given:
        return None
    numbers = {name: as_number(value) for name, value in as_object(place, given).items()}
    fields: dict[str, Any] = {}
    for name, number in numbers.items():
        if name not in Reader._fields or number is None or not 0 <= number <= LARGEST_COUNT:
            raise InputError(
                f"{place}: a `reader` has only {', '.join(Reader._fields)}, each a number from 0 on"
            )
        fields[name] = number if name.endswith("_s") else int(number)
    if fields.get("unsent_bytes") and "cancel_s" not in fields:
        raise InputError(f"{place}: with `unsent_bytes` no answer can come, so the `reader` needs `cancel_s`")
    return Reader(**fields)
