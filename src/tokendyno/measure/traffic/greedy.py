"""Requests whose answer the engine must be able to give again, and how to ask for the rest of one."""

import re
from typing import Any

from tokendyno.measure.traffic.script import LIMIT_FIELDS, Body, choices_in, output_limit

NEARLY_GREEDY = 0.01  # a temperature. Engines may refuse `n` at 0
LIKELIEST = 5  # the most log-probabilities that OpenAI's completions and TGI give
# With these, a token depends on where the answer began, or the text is not the model's own.
_STEERING = re.compile(
    "guided|grammar|structured|regex|ebnf|schema|response_format|tools|functions|min_tokens|echo|beam|best_of"
    "|suffix|continue_final|penalty|dry_"
)
_NEUTRAL = {"repetition_penalty": 1, "repeat_penalty": 1}
_OF_THE_FIRST_ASKING = ("n", "n_cmpl", "logprobs", "top_logprobs", "top_n_tokens")


def _settings(body: Body) -> Body:
    """TGI's own API keeps them apart from the prompt."""
    settings: Body = body["parameters"] if "inputs" in body else body
    return settings


def prompt_of(body: Body) -> Any:
    """None in a chat."""
    return body.get("inputs", body.get("prompt"))


def limit_of(body: Body) -> int:
    """Of each choice, or 0 for none."""
    return output_limit(_settings(body), 0) // choices_in(body)


def with_limit(body: Body, tokens: int) -> Body:
    settings = _settings(body)
    limits = dict.fromkeys([name for name in LIMIT_FIELDS if name in settings] or ["max_tokens"], tokens)
    return body | ({"parameters": settings | limits} if "inputs" in body else limits)


def is_greedy(body: Body) -> bool:
    settings = _settings(body)
    temperature = 0 if settings.get("do_sample") is False else settings.get("temperature")
    if not isinstance(temperature, int | float) or temperature > NEARLY_GREEDY:
        return False
    if any(
        value and value != _NEUTRAL.get(name) for name, value in settings.items() if _STEERING.search(name)
    ):
        return False
    if messages := body.get("messages"):
        return bool(messages[-1].get("role") != "assistant")
    return isinstance(prompt_of(body), str)


def is_checkable(body: Body) -> bool:
    """Without a stream, a chat's text may come stripped, and could not be set against a streamed one."""
    return is_greedy(body) and not (body.get("stream") is False and "messages" in body)


def with_prompt(body: Body, prompt: str) -> Body:
    """The same kind of request, without the stop strings that were meant for its own prompt."""
    body = {name: value for name, value in body.items() if name != "stop"}
    if body.get("messages"):
        return body | {"messages": [{"role": "user", "content": prompt}]}
    return body | {"inputs" if "inputs" in body else "prompt": prompt}


def continued(body: Body, begun: str, tokens: int, *, scored: bool) -> Body:
    """Asks for the tokens that follow `begun`, with their log-probabilities if `scored`."""
    limited = _settings(with_limit(body, tokens))
    settings = {name: value for name, value in limited.items() if name not in _OF_THE_FIRST_ASKING}
    if "inputs" in body:
        scores = {"top_n_tokens": LIKELIEST} if scored else {}
        return {"inputs": body["inputs"] + begun, "parameters": settings | scores}
    settings |= {"stream": True, "temperature": 0}
    if not body.get("messages"):
        return settings | {"prompt": body["prompt"] + begun} | ({"logprobs": LIKELIEST} if scored else {})
    if begun:
        settings["messages"] = [*body["messages"], {"role": "assistant", "content": begun}]
        settings |= {"continue_final_message": True, "add_generation_prompt": False}
    return settings | ({"logprobs": True, "top_logprobs": LIKELIEST} if scored else {})
