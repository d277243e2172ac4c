"""Rewrites a request in Anthropic's shape, or that of OpenAI's Responses, for the chat API of an engine.

What is in chat's shape already stays as it is. What chat has no place for is counted in `not_sent`.
"""

import json
from collections import Counter
from typing import Any

from tokendyno.measure.traffic.script import Body

# Of chat and completions: OpenAI's own, then the commonest that engines add.
API_FIELDS = {
    "max_tokens", "max_completion_tokens", "n_predict",
    "model", "messages", "prompt", "suffix", "echo", "n", "best_of", "seed", "stop", "stream",
    "stream_options", "temperature", "top_p", "presence_penalty", "frequency_penalty", "logit_bias",
    "logprobs", "top_logprobs", "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call",
    "response_format", "reasoning_effort", "verbosity", "prediction", "modalities", "user", "metadata",
    "store", "service_tier", "prompt_cache_key", "safety_identifier",
    "top_k", "min_p", "repetition_penalty", "repeat_penalty", "min_tokens", "ignore_eos", "stop_token_ids",
    "skip_special_tokens", "prompt_logprobs", "cache_salt", "cache_prompt", "priority", "lora_path", "n_cmpl",
    "chat_template_kwargs", "continue_final_message", "add_generation_prompt", "structured_outputs",
    "guided_json", "guided_regex", "guided_choice", "guided_grammar", "json_schema", "regex", "grammar",
}  # fmt: skip
SYSTEM_FIELDS = ("system", "system_prompt", "instructions")
_RENAMED = {
    "input": "messages",
    "max_output_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "stop_sequences": "stop",
}


def has_another_shape(request: Body) -> bool:
    """Whether a request with `messages` or a `prompt` has parts that an engine would ignore or refuse."""
    if any(request.get(name) for name in (*SYSTEM_FIELDS, "stop_sequences", "anthropic_version")):
        return True
    blocks = [block for one in _objects(request.get("messages")) for block in _objects(one.get("content"))]
    if any("source" in block or block.get("type") in ("tool_use", "tool_result") for block in blocks):
        return True
    return any("input_schema" in tool for tool in _objects(request.get("tools")))


def as_chat(request: Body, not_sent: Counter[str]) -> Body:
    body: Body = {}
    system: list[Body] = []
    for name, value in request.items():
        match _RENAMED.get(name, name), value:
            case (_, None | "" | []) | ("anthropic_version", _):
                pass
            case field, str() | list() if field in SYSTEM_FIELDS:
                system += _messages({"role": "system", "content": value}, not_sent)
            case "messages", str():
                body["messages"] = [{"role": "user", "content": value}]
            case "messages", list():
                body["messages"] = _history(value, not_sent)
            case "tools", list():
                if tools := [tool for given in value if (tool := _tool(given, not_sent))]:
                    body["tools"] = tools
            case "tool_choice", dict():
                body |= _tool_choice(value)
            case "text", {"format": {"type": "json_schema", **schema}}:
                body["response_format"] = {"type": "json_schema", "json_schema": schema}
            case "text", {"format": form}:
                body["response_format"] = form
            case "reasoning", {"effort": effort}:
                body["reasoning_effort"] = effort
            case field, _ if field in API_FIELDS:
                body[field] = value
            case _:
                not_sent[f"the key `{name[:40]}`"] += 1
    if system and isinstance(body.get("prompt"), str):
        body.setdefault("messages", [{"role": "user", "content": body.pop("prompt")}])
    if system:  # anything but a list is refused later
        said = body.get("messages")
        body["messages"] = system + said if isinstance(said, list) else []
    return body


def _objects(value: Any) -> list[Body]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _history(items: list[Any], not_sent: Counter[str]) -> list[Body]:
    messages: list[Body] = []
    for item in items:
        for message in _messages(item, not_sent):
            # Chat holds an answer's text and all its calls in one message.
            if message.keys() == {"role", "tool_calls"} and messages and messages[-1]["role"] == "assistant":
                messages[-1]["tool_calls"] = (messages[-1].get("tool_calls") or []) + message["tool_calls"]
            else:
                messages.append(message)
    return messages


def _messages(item: Any, not_sent: Counter[str]) -> list[Body]:
    """An item is a message, a call or a call's result. Anthropic puts the last two inside a message."""
    match item:
        case {"type": "tool_use", "id": call, "name": name, "input": arguments}:
            return [_call(call, name, json.dumps(arguments, ensure_ascii=False))]
        case {"type": "function_call", "call_id": call, "name": name, "arguments": arguments}:
            return [_call(call, name, arguments)]
        case {"type": "tool_result", "tool_use_id": call} | {"type": "function_call_output", "call_id": call}:
            result = item.get("content") or item.get("output") or ""
            return _messages({"role": "tool", "tool_call_id": call, "content": result}, not_sent)
        case {"role": role, "content": [*blocks]}:
            parts = [_part(block) for block in blocks]
            others = (block for block, part in zip(blocks, parts, strict=True) if not part)
            inside = [message for block in others for message in _messages(block, not_sent)]
            kept = [part for part in parts if part]
            own = [_plain(item) | {"content": kept or ""}] if kept or not inside else []
            return own + inside if role == "assistant" else inside + own
        case {"role": _}:
            return [_plain(item)]
    not_sent[f"a part of a message of the type `{_type_of(item)}`"] += 1
    return []


def _plain(message: Body) -> Body:
    return {name: value for name, value in message.items() if name not in ("type", "id", "status")}


def _call(call: str, name: str, arguments: str) -> Body:
    function = {"name": name, "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": call, "type": "function", "function": function}]}


def _part(block: Any) -> Body | None:
    match block:
        case {"type": "text" | "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "image", "source": {"media_type": kind, "data": data}}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
        case {"type": "image", "source": {"url": url}} | {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image_url" | "video_url" | "audio_url" | "input_audio" | "file"}:
            return dict(block)
    return None


def _tool(tool: Any, not_sent: Counter[str]) -> Body | None:
    match tool:
        case {"function": _}:
            return dict(tool)
        case {"input_schema": _} | {"type": "function"}:
            function = {name: tool[name] for name in ("name", "description", "strict") if name in tool}
            parameters = tool.get("input_schema") or tool.get("parameters") or {}
            return {"type": "function", "function": function | {"parameters": parameters}}
    not_sent[f"a tool of the type `{_type_of(tool)}`"] += 1  # such as a web search, which its provider runs
    return None


def _tool_choice(choice: Body) -> Body:
    fields: Body = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
    match choice:
        case {"name": name}:
            return fields | {"tool_choice": {"type": "function", "function": {"name": name}}}
        case {"type": "any"}:
            return fields | {"tool_choice": "required"}
        case {"type": "auto" | "none" as kind}:
            return fields | {"tool_choice": kind}
    return {"tool_choice": choice}


def _type_of(value: Any) -> str:
    return str(value.get("type") if isinstance(value, dict) else type(value).__name__)[:40]
