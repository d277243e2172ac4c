"""Whether answers meet their request's schema or tools. They wait in a file until the load is over."""

import json
import pickle
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import IO, Any, NamedTuple

from tokendyno.data.timings import Validity
from tokendyno.measure.traffic.script import Body

# OpenAI's fields, then vLLM's old and new ones, and that of llama.cpp and SGLang.
_FIELDS = ("response_format", "tools", "tool_choice", "guided_json", "structured_outputs", "json_schema")
# What models write around a call. Left in the text, it shows that the server did not parse it.
_CALL_MARKS = re.compile(
    r"<tool_call>|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call)|<function=|tool▁calls?▁begin"
)


class _Answer(NamedTuple):
    text: str
    calls: list[tuple[str, str]]  # a tool's name and its arguments
    ending: str  # the finish reason


class _Invalid(Exception):
    """Says why, and never quotes the answer: reports are shared."""


class _Unjudged(Exception):
    pass


def demands_in(body: Body) -> Body:
    """The fields that an answer must meet. Empty for most requests."""
    demands = {name: body[name] for name in _FIELDS if body.get(name)}
    return demands if demands and (demands.get("tools") or _schema_in(demands) is not None) else {}


def why_invalid(body: Body, events: Sequence[bytes]) -> str | None:
    """Of the answers that the model ended by itself."""
    try:
        for answer in _answers_in(events):
            if answer.ending != "length":
                _check(demands_in(body), answer)
    except (_Invalid, _Unjudged) as why:  # the schemas are our own, so only the answer can be at fault
        return str(why)
    return None


class AnswerChecks:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._count = 0

    def add(self, demands: Body, events: Sequence[bytes]) -> None:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115, as `judge` closes it
        pickle.dump((demands, events), self._file)
        self._count += 1

    def judge(self) -> Validity | None:
        if not self._file:
            return None
        invalid, unjudged = Counter[str](), Counter[str]()
        with self._file as file:
            file.seek(0)
            for _ in range(self._count):
                demands, events = pickle.load(file)
                try:
                    for answer in _answers_in(events):
                        _check(demands, answer)
                except _Invalid as why:
                    invalid[str(why)] += 1
                except _Unjudged as why:
                    unjudged[str(why)] += 1
        valid = self._count - invalid.total() - unjudged.total()
        return Validity(valid=valid, invalid=dict(invalid.most_common()), unjudged=dict(unjudged))


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _schema_in(demands: Body) -> Any:
    form = demands.get("response_format")
    places = (
        _at(form, "json_schema", "schema"),
        _at(form, "schema"),
        _at(demands, "structured_outputs", "json"),
        demands.get("guided_json"),
        demands.get("json_schema"),
        {"type": "object"} if _at(form, "type") in ("json_object", "json_schema") else None,
    )
    return next((schema for schema in places if schema is not None), None)


def _answers_in(events: Sequence[bytes]) -> list[_Answer]:
    """One for each choice."""
    chunks = defaultdict(list)
    for data in events:
        event = json.loads(data.decode(errors="replace")) if data.lstrip().startswith(b"{") else None
        for chunk in _list(_at(event, "choices")):
            chunks[str(_at(chunk, "index") or 0)].append(chunk)
    return [_answer_of(choice) for choice in chunks.values() or [[]]]


def _answer_of(chunks: Sequence[Any]) -> _Answer:
    """Without its reasoning."""
    text = ending = ""
    calls: dict[str, list[str]] = defaultdict(lambda: ["", ""])
    for chunk in chunks:
        content = _at(chunk, "text") or _at(chunk, "delta", "content") or ""
        if isinstance(content, list):
            content = "".join(str(_at(part, "text")) for part in content if _at(part, "type") == "text")
        text += str(content)
        ending = str(_at(chunk, "finish_reason") or ending)
        for piece in _list(_at(chunk, "delta", "tool_calls")):
            call = calls[str(_at(piece, "index"))]
            call[0] = call[0] or str(_at(piece, "function", "name") or "")
            call[1] += str(_at(piece, "function", "arguments") or "")
    return _Answer(text, [(name, arguments) for name, arguments in calls.values()], ending)


def _check(demands: Body, answer: _Answer) -> None:
    functions = (_at(tool, "function") for tool in _list(demands.get("tools")))
    tools = {str(_at(one, "name")): _at(one, "parameters") or {} for one in functions if one}
    choice = demands.get("tool_choice")
    named = _at(choice, "function", "name")
    for name, arguments in answer.calls:
        if name not in tools or choice == "none" or named not in (None, name):
            raise _Invalid("a call to a tool that was not offered")
        _check_json(arguments or "{}", tools[name], "arguments", answer.ending)
    if answer.calls:
        return
    if tools and (answer.ending == "tool_calls" or (answer.ending == "stop" and not answer.text.strip())):
        raise _Invalid("a tool call that was lost")
    names = "|".join(map(re.escape, tools))
    # Models write a call as JSON or as Python.
    names_a_tool = re.search(rf'"name"\s*:\s*"(?:{names})"|^\s*\[(?:{names})\(', answer.text)
    schema = _schema_in(demands)
    if tools and choice != "none" and (_CALL_MARKS.search(answer.text) or (names_a_tool and schema is None)):
        raise _Invalid("a tool call left in the text")
    if named or choice == "required":
        raise _Invalid("no call where one was required")
    if schema is not None:
        _check_json(answer.text, schema, "text", answer.ending)


def _check_json(text: str, schema: Any, what: str, ending: str) -> None:
    validator = _validator(schema if isinstance(schema, str) else json.dumps(schema))
    try:
        value = json.loads(text, parse_constant=int)  # which refuses NaN
    except (ValueError, RecursionError):
        why = "JSON cut off at the token limit" if ending == "length" else f"no JSON in the {what}"
        raise _Invalid(why) from None
    try:
        error = next(validator.iter_errors(value), None)
    except Exception:  # the library raises what it meets, and the load's figures must not be lost
        raise _Unjudged("a schema that cannot be applied here, as for a `$ref` or a `pattern`") from None
    if error:
        raise _Invalid(f"the schema's `{error.validator or 'false'}` is not met by the {what}")


@lru_cache(maxsize=256)
def _validator(schema_text: str) -> Any:
    # Imported here, since few loads need it and it takes a tenth of a second.
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    try:
        schema = json.loads(schema_text)
        kind = validators.validator_for(schema, Draft202012Validator)
        kind.check_schema(schema)
    except (ValueError, TypeError, AttributeError, RecursionError, SchemaError):
        raise _Unjudged("a schema that is not valid JSON Schema") from None
    return kind(schema, registry=Registry())  # an empty one, so that no `$ref` is fetched
