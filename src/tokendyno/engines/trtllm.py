"""TensorRT-LLM's `trtllm-serve`, from 1.0 on."""

from collections.abc import Mapping

from tokendyno.data.launch import Command, Dialect, Site
from tokendyno.data.records import Provenance
from tokendyno.data.specs import Target
from tokendyno.data.workload import Api, Sampling
from tokendyno.engines.base import TEMPLATE_ROOM, Engine, as_fetched, json_page, rank_env, refuse
from tokendyno.engines.bodies import IGNORE_EOS, RUNNING_USAGE, Fields, openai_dialect, sampling_fields
from tokendyno.engines.gguf import check_no_gguf
from tokendyno.engines.logs.clues import Clue
from tokendyno.engines.options import given, written
from tokendyno.engines.parallelism import ParallelOptions

_PREFILL_BUDGET = 8192  # its default, and without chunked prefill also its longest prompt


class TrtLlm(Engine):
    profilers = ("py-spy",)
    install_hint = "give the target an `image`, such as nvcr.io/nvidia/tensorrt-llm/release:1.2.1"
    program = ("trtllm-serve",)
    keeps_entrypoint = True  # which sets up the library paths, and then runs its arguments
    compile_caches = ("/root/.cache/flashinfer", "/root/.triton")
    info_paths = ("/version",)
    parallel_options = ParallelOptions(
        tensor="--tp_size --tensor_parallel_size",
        pipeline="--pp_size --pipeline_parallel_size",
        context="--cp_size --context_parallel_size",
    )
    other_model_options = {"--tokenizer": False}
    advice = {
        "batching": "raise --max_batch_size",
        "prefill_budget": "raise --max_num_tokens",
        "kv_capacity": "raise --kv_cache_free_gpu_memory_fraction",
        "graphs": "set cuda_graph_config in the file of --extra_llm_api_options",
        "prefix_cache": "set kv_cache_config.enable_block_reuse to false in --extra_llm_api_options",
        "cpu": "raise --num_postprocess_workers",
        "tensor_parallel": "use fewer devices, or --pp_size over a slow link",
    }
    mark = r"\[(?:TensorRT-LLM|TRT-LLM)\]"
    # The KV capacity is left out: the first line that states one is of a trial allocation.
    clues = (
        Clue("version", r"TensorRT[- ]LLM version: (\S+)"),
        Clue("speculation", r"\bspeculative_config=(\w+)DecodingConfig\("),
    )

    def command(self, target: Target, site: Site) -> Command:
        longest_prompt = target.demand.input_tokens + TEMPLATE_ROOM
        fits = longest_prompt <= _PREFILL_BUDGET or given(target, "--enable_chunked_prefill") is not None
        options = {
            "--host": site.host,
            "--port": site.port,
            **self.parallel_options.tensor_option(target),
            "--max_seq_len": target.context_length,
            "--max_num_tokens": None if fits else longest_prompt,
        }
        program = self.program if site.container and not target.command else ()
        arguments = (*program, as_fetched(site).model, *written(target, options), *target.args)
        return self._launch(target, site, arguments, {"TRTLLM_NO_USAGE_STATS": "1", **rank_env(site)})

    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        name = given(target, "--served_model_name") or site.model
        return (openai_dialect(api, name, IGNORE_EOS | RUNNING_USAGE, _settings),)

    def dies_of_logprobs(self, ran: Provenance) -> bool:
        """Its speculative sampler fails an assertion, or in later versions leaves them out."""
        return "speculation" in ran.facts.choices

    def _told(self, pages: Mapping[str, str], seen: Mapping[str, str]) -> Mapping[str, object]:
        return {"version": json_page(pages, "/version").get("version")}

    def _check_launch(self, target: Target) -> None:
        super()._check_launch(target)
        if target.hardware.accelerator != "nvidia":
            refuse(target, f"does not run on {target.hardware.accelerator}", "give it NVIDIA `hardware`")
        check_no_gguf(target)


def _settings(sampling: Sampling) -> Fields:
    fields = sampling_fields(sampling)
    if fields.get("top_k", 0) < 0:  # it writes "no limit" as 0
        fields["top_k"] = 0
    return fields
