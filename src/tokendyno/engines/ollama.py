"""Ollama. It serves only what is in its own store, so a start first imports the GGUF file."""

import re
from collections.abc import Mapping

from tokendyno.data.launch import Command, Dialect, Site
from tokendyno.data.specs import Target
from tokendyno.data.workload import Api
from tokendyno.engines.base import json_page, refuse, slow_path
from tokendyno.engines.bodies import USAGE, openai_dialect
from tokendyno.engines.gguf import GgufEngine, needed_length, partial_offload
from tokendyno.engines.logs.clues import Clue
from tokendyno.engines.options import written
from tokendyno.engines.parallelism import Parallelism

_MOST_SLOTS = 64
_SMALL_CACHE = 32_768  # tokens; so many are worth reserving for a burst that is not timed
_STORE_IN_CONTAINER = "/root/.ollama"
# Its arguments are the program, the store, the file, and pairs of `--parameter VALUE`. Each start has its own
# list of models, so that it is not ready before its import has ended; the large files are shared. The model
# `raw` has no chat template, which Ollama would also put around a completion's prompt.
_SERVE = " ".join(
    (
        'ollama=$1 store=$2 file=$3; shift 3; export OLLAMA_MODELS="$store/${OLLAMA_HOST##*:}";',
        'rm -rf "$OLLAMA_MODELS/manifests"; mkdir -p "$store/blobs" "$OLLAMA_MODELS" || exit;',
        'ln -sfn ../blobs "$OLLAMA_MODELS/blobs"; list=$OLLAMA_MODELS/Modelfile;',
        r'printf "FROM \"%s\"\n" "$file" >"$list";',
        r'while [ $# -gt 1 ]; do printf "PARAMETER %s %s\n" "${1#--}" "$2"; shift 2; done >>"$list";',
        r'printf "FROM chat\nTEMPLATE {{ .Prompt }}\n" >"$list.raw";',
        '{ until "$ollama" list >/dev/null 2>&1; do sleep 0.1; done;',
        'said=$("$ollama" create chat -f "$list" 2>&1 && "$ollama" create raw -f "$list.raw" 2>&1) && exit;',
        'echo "the model could not be imported: ${said##*Error: }"; kill $$; } &',
        'exec "$ollama" serve',
    )
)


class Ollama(GgufEngine):
    install_hint = "install Ollama, name its program in `command`, or give the target an `image`"
    program = ("ollama",)
    program_position = 4  # in `sh -c SCRIPT sh PROGRAM`
    compile_caches = (_STORE_IN_CONTAINER,)
    apis = (*GgufEngine.apis, "embeddings")
    layers_option = "--num_gpu"
    info_paths = ("/api/version",)
    admission_s = 0.5  # it reads the model's header for every request: 0.1 s of a core with 49,000 tokens
    ignored_sampling = ("top_k", "repetition_penalty")
    advice = {
        "batching": "raise OLLAMA_NUM_PARALLEL",
        "prefill_budget": "raise --num_batch",
        "kv_capacity": "raise OLLAMA_CONTEXT_LENGTH, or try OLLAMA_KV_CACHE_TYPE=q8_0",
        "cpu": "check that --num_gpu covers every layer",
        "offload": "lower OLLAMA_NUM_PARALLEL or try OLLAMA_KV_CACHE_TYPE=q8_0 to make it fit; "
        "if the split is meant, give --num_gpu the layers on the device",
        **GgufEngine.advice,
    }
    mark = r"source=(?:routes|sched|server)\.go:\d+"
    clues = (
        Clue("version", r"Listening on \S+ \(version ([^)]+)\)"),
        Clue("slots", r"\bParallel:(\d+)"),
        Clue("kv_capacity_tokens", r"\bKvSize:(\d+)"),
        *GgufEngine.clues,
        slow_path("no_gpu", r'msg="inference compute" id=\S+ library=cpu'),
        slow_path("no_batching", r"does not currently support parallel requests"),
    )

    def parallelism(self, target: Target) -> Parallelism:
        return Parallelism(pipeline=target.devices)

    def command(self, target: Target, site: Site) -> Command:
        demand = target.demand
        env = {
            "OLLAMA_HOST": f"{site.host}:{site.port}",
            # By default it does not batch.
            "OLLAMA_NUM_PARALLEL": str(_slots(target)),
            "OLLAMA_MAX_QUEUE": str(max(512, 2 * demand.open_requests)),  # beyond it, HTTP 503
            "OLLAMA_CONTEXT_LENGTH": str(needed_length(target)),  # a longer prompt is cut without an error
            "OLLAMA_KEEP_ALIVE": "-1",
            "OLLAMA_NOPRUNE": "1",  # or each start would delete the files of the others
            "OLLAMA_NO_CLOUD": "1",
            **({"OLLAMA_SCHED_SPREAD": "1"} if target.devices > 1 else {}),
        }
        store = _STORE_IN_CONTAINER if site.container else f"{site.cache}/ollama"
        (program, *_) = target.command or self.program
        no_penalty = written(target, {"--repeat_penalty": 1})  # its default, 1.1, no request can turn off
        arguments = ("-c", _SERVE, "sh", program, store, site.model, *no_penalty, *target.args)
        return self._launch(target, site, arguments, env, program=("sh",))

    def ready_paths_of(self, target: Target) -> tuple[str, ...]:
        return ("/api/version",) if target.url else ("/v1/models/raw",)

    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        name = target.model if target.url else "chat" if api == "chat" else "raw"
        return (openai_dialect(api, name, USAGE),)

    def _told(self, pages: Mapping[str, str], seen: Mapping[str, str]) -> Mapping[str, object]:
        return {"version": json_page(pages, "/api/version").get("version"), **partial_offload(seen)}

    def _check_launch(self, target: Target) -> None:
        super()._check_launch(target)
        if "OLLAMA_HOST" in target.env or "OLLAMA_MODELS" in target.env:
            refuse(target, "is given OLLAMA_HOST or OLLAMA_MODELS", "take it out: each start has its own")
        if target.command[1:] not in ((), ("serve",)):
            refuse(target, "takes only its program as `command`", "use `limits.cpuset`, `env` and `args`")
        names, values = target.args[::2], target.args[1::2]
        if len(names) != len(values) or not all(re.fullmatch(r"--[a-z_]+", name) for name in names):
            remedy = "write pairs such as `--num_thread 8`; the server's own settings go in `env`"
            refuse(target, "takes a Modelfile's parameters as `args`", remedy)


def _slots(target: Target) -> int:
    """Each reserves its whole length, and Ollama makes room for them by moving layers to the CPU."""
    demand = target.demand
    wanted = max(demand.timed_requests or demand.open_requests, _SMALL_CACHE // needed_length(target))
    return min(wanted, demand.open_requests, _MOST_SLOTS)
