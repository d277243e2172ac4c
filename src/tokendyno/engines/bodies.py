"""Request bodies for OpenAI's APIs, which most engines speak with small differences."""

from collections.abc import Callable, Mapping
from typing import Any

from tokendyno.data.launch import Dialect
from tokendyno.data.specs import Target
from tokendyno.data.workload import POOLING, Api, Sampling
from tokendyno.engines.options import flags_in, given

Fields = dict[str, Any]

USAGE: Fields = {"stream_options": {"include_usage": True}}
# A running count also shows the tokens that have no text, such as an ignored end of sequence.
RUNNING_USAGE: Fields = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
IGNORE_EOS: Fields = {"ignore_eos": True}
# What a request leaves open, an engine fills in: from the model's generation_config.json, or its own habits.
NO_PENALTIES: Fields = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
WHOLE_VOCABULARY: Fields = {"top_p": 1.0, "top_k": -1, "min_p": 0.0}
PATHS: dict[Api, str] = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "embeddings": "/v1/embeddings",
    "rerank": "/v1/rerank",
}


def sampling_fields(sampling: Sampling) -> Fields:
    return sampling.model_dump(exclude={"extra"}, exclude_none=True)


def plain_sampling(target: Target, own_options: str) -> Fields:
    """Turns off what a workload does not ask for, unless one of the engine's `own_options` sets defaults."""
    dotted = (flag.partition(".")[0] for flag in flags_in(target.args))  # such as --option.top_k
    is_meant = given(target, own_options) is not None or set(dotted) & set(own_options.split())
    return {} if is_meant else NO_PENALTIES | WHOLE_VOCABULARY


def pooling_dialect(api: Api, model: str) -> Dialect:
    """A ranking is asked for as Cohere and Jina take it, which the open engines follow."""

    def body(prompt: str, _: int, sampling: Sampling) -> Fields:
        texts = {"query": prompt, "documents": [prompt]} if api == "rerank" else {"input": [prompt]}
        return {"model": model, **texts, **sampling.extra}

    return Dialect(api, PATHS[api], body)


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
    if api in POOLING:
        return pooling_dialect(api, model)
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
