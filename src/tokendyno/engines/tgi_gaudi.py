"""TGI on Intel Gaudi: the tgi-gaudi fork (2.x) and the backend in TGI's own tree (from 3.1.1)."""

from tokendyno.data.launch import Build, Site
from tokendyno.data.specs import Target
from tokendyno.engines.base import TEMPLATE_ROOM, padded, refuse
from tokendyno.engines.options import Options, given_number
from tokendyno.engines.tgi import LONGEST_INPUT, LONGEST_TOTAL, Tgi
from tokendyno.engines.versions import before

_MOST_SEQUENCES = 128
_SHAPE_STEP = 128  # tokens
_PROMPTS_PER_PREFILL = 4  # the fork's prefill bucket: a smaller batch is padded up to it


class TgiGaudi(Tgi):
    install_hint = "give the target an `image`, such as ghcr.io/huggingface/tgi-gaudi:2.0.5"
    advice = {
        **Tgi.advice,
        "prefill_budget": (
            "raise --max-batch-prefill-tokens to PREFILL_BATCH_BUCKET_SIZE times --max-input-tokens:"
            " every prompt is charged the full --max-input-tokens"
        ),
        "kv_capacity": "raise --max-batch-total-tokens",
        "graphs": "set ENABLE_HPU_GRAPH=true",
    }
    mark = None  # its log reads like TGI's

    def version_of(self, target: Target, build: Build) -> str | None:
        of_fork = "tgi-gaudi" in f"{build.image or target.image} {target.build and target.build.repo}"
        return super().version_of(target, build) or ("2.0" if of_fork else None)

    def _limits(self, target: Target, site: Site) -> Options:
        """Gaudi compiles for fixed shapes, so every limit is stated, and kept to what the workloads need."""
        demand = target.demand
        output = max(demand.total_tokens - demand.input_tokens, 1)
        total = given_number(target, LONGEST_TOTAL) or target.context_length
        needed = padded(demand.input_tokens + TEMPLATE_ROOM, _SHAPE_STEP) if demand.input_tokens else 1024
        longest = given_number(target, LONGEST_INPUT) or (min(needed, total - 1) if total else needed)
        total = total or longest + (padded(output, _SHAPE_STEP) if demand.input_tokens else 1024)
        sequences = min(demand.open_requests, _MOST_SEQUENCES)
        fork = before(site.version, "3.0")
        return {
            "--sharded SHARDED": "true" if target.devices > 1 else None,
            LONGEST_INPUT: longest,
            LONGEST_TOTAL: total,
            "--max-batch-prefill-tokens MAX_BATCH_PREFILL_TOKENS": _PROMPTS_PER_PREFILL * longest,
            "--max-batch-total-tokens MAX_BATCH_TOTAL_TOKENS": (
                max(sequences, _PROMPTS_PER_PREFILL) * total if fork else None
            ),
            "--max-batch-size MAX_BATCH_SIZE": None if fork else sequences,
        }

    def _env(self, target: Target, site: Site) -> dict[str, str]:
        lazy = {"PT_HPU_ENABLE_LAZY_COLLECTIVES": "true"} if target.devices > 1 else {}
        return {**super()._env(target, site), "TEXT_GENERATION_SERVER_IGNORE_EOS_TOKEN": "true", **lazy}

    def _check_launch(self, target: Target) -> None:
        super()._check_launch(target)
        if target.hardware.accelerator != "gaudi":
            refuse(target, f"does not run on {target.hardware.accelerator}", "use engine tgi")
