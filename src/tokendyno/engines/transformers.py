"""`transformers serve`, the embedded engine."""

import json

from tokendyno.data.launch import Command, Dialect, Site
from tokendyno.data.specs import Target
from tokendyno.data.workload import Api, Sampling
from tokendyno.engines.base import Engine, refuse, slow_path
from tokendyno.engines.bodies import USAGE, Fields, openai_dialect, sampling_fields
from tokendyno.engines.gguf import check_no_gguf
from tokendyno.engines.options import Options, written

# There is no `ignore_eos`, but a request may name its own end token. This one never comes.
_NO_TOKEN = 2**31 - 1
_EVERY_TOKEN = 2**31 - 1  # as a `top_k`, which it cuts to the vocabulary's size


class Transformers(Engine):
    profilers = ("py-spy",)
    install_hint = "pip install 'tokendyno[cpu]'"
    program = ("transformers",)
    extra = "cpu"
    quantizations = ("bnb-4bit", "bnb-8bit")
    ignored_sampling = ("presence_penalty", "logprobs")
    advice = {
        "batching": "add --continuous-batching",
        "prefill_budget": "raise --cb-max-batch-tokens",
        "kv_capacity": "raise --cb-num-blocks or --cb-max-memory-percent",
        "graphs": "add --compile, or --cb-use-cuda-graph with continuous batching",
        "cpu": "raise --api-server-count",
    }
    mark = r"transformers/cli/serving|\[transformers\] (?:Loading \S+$|Prompts: )"
    clues = (slow_path("no_batching", r"Falling back to sequential generation"),)

    def command(self, target: Target, site: Site) -> Command:
        options: Options = {
            "--host": site.host,
            "--port": site.port,
            "--device": "cpu" if target.hardware.accelerator == "cpu" else None,
            "--quantization": None if target.quantization == "none" else target.quantization,
            "--max-model-len": target.context_length,
        }
        serve = () if "serve" in target.command else ("serve",)
        arguments = (*serve, _name(site), *written(target, options), *target.args)
        return self._launch(target, site, arguments, _env(target, site))

    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        return (openai_dialect(api, site.model if target.url else _name(site), USAGE, _settings),)

    def _check_launch(self, target: Target) -> None:
        super()._check_launch(target)
        if target.devices > 1:
            refuse(target, "has no tensor parallelism", "set `devices: 1`")
        check_no_gguf(target)


def _env(target: Target, site: Site) -> dict[str, str]:
    """On a GPU it fetches kernels from the Hub and dies without them, and a Hub model is served offline."""
    offline = not site.model.startswith("/") and target.env.get("HF_HUB_OFFLINE") != "0"
    return {"USE_HUB_KERNELS": "NO"} if offline and target.hardware.accelerator != "cpu" else {}


def _name(site: Site) -> str:
    """What the server is started with is also the only model name that it answers to."""
    return f"{site.model}@{site.revision}" if site.revision and not site.model.startswith("/") else site.model


def _settings(sampling: Sampling) -> Fields:
    # What is left open here, it fills in from the model's generation_config.json.
    plain = {"repetition_penalty": 1.0, **({"top_k": 0, "top_p": 1.0} if sampling.temperature else {})}
    fields = plain | sampling_fields(sampling)
    if fields.get("top_k", 1) <= 0:  # under continuous batching it reads 0 as 1, which is greedy
        fields["top_k"] = _EVERY_TOKEN
    config: Fields = {"eos_token_id": _NO_TOKEN, "do_sample": sampling.temperature > 0}
    config |= {name: fields.pop(name) for name in ("top_k", "repetition_penalty") if name in fields}
    return {**fields, "generation_config": json.dumps(config)}
