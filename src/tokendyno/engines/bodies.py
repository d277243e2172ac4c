"""Request bodies for OpenAI's two streaming APIs, which most engines speak with small differences."""

from collections.abc import Callable, Mapping
from typing import Any

from tokendyno.data.launch import Dialect
from tokendyno.data.specs import Api, Sampling

Fields = dict[str, Any]

USAGE: Fields = {"stream_options": {"include_usage": True}}
# A running count also shows the tokens that have no text, such as an ignored end of sequence.
RUNNING_USAGE: Fields = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
IGNORE_EOS: Fields = {"ignore_eos": True}
PATHS: dict[Api, str] = {"chat": "/v1/chat/completions", "completions": "/v1/completions"}


def sampling_fields(sampling: Sampling) -> Fields:
    return sampling.model_dump(exclude={"extra"}, exclude_none=True)


def openai_dialect(
    api: Api | None,
    model: str,
    fields: Mapping[str, Any],
    translate: Callable[[Sampling], Fields] = sampling_fields,
    *,
    limit_field: str = "max_tokens",
    takes_salt: bool = False,
) -> Dialect:
    """Completions unless chat is asked for: no template stands between the prompt and its length."""
    chat = api == "chat"

    def body(prompt: str, output_tokens: int, sampling: Sampling) -> Fields:
        settings = translate(sampling)
        if chat and "logprobs" in settings:
            settings |= {"logprobs": True, "top_logprobs": settings["logprobs"]}
        text = {"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}
        request = {"model": model, **text, limit_field: output_tokens, "stream": True}
        return {**request, **fields, **settings, **sampling.extra}

    api = "chat" if chat else "completions"
    return Dialect(api, PATHS[api], body, limit_field=limit_field, takes_salt=takes_salt)
