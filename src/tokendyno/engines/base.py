"""What every engine provides, and what most of them share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn

from tokendyno.common.errors import InputError, suggest
from tokendyno.common.formatting import counted
from tokendyno.data.evidence import Counter, Facts, Gauge
from tokendyno.data.launch import LOOPBACK, Build, Command, Dialect, OfflineCommand, Site
from tokendyno.data.records import OfflineResult, Provenance
from tokendyno.data.scripts import check_told
from tokendyno.data.specs import Target
from tokendyno.data.workload import Api, Range, Sampling, Workload
from tokendyno.engines.logs.clues import Clue, ClueReader
from tokendyno.engines.logs.scan import blocks
from tokendyno.engines.options import given, given_as
from tokendyno.engines.parallelism import Parallelism, ParallelOptions
from tokendyno.engines.versions import version_in_tag

Switch = tuple[Literal["args", "env", "without"], str]  # as the options of `ab` take them
TEMPLATE_ROOM = 128  # tokens that a chat template may add to a prompt

_DESCRIPTION_FILES = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py")
EVERY_FILE = ("*",)  # an engine that is given a Hub id while offline refuses a partial copy
SLOW = "slow:"  # begins the name of a fact that is a slow path
_OFF = ("0", "false", "off")  # of a flag that is given as a variable
_NUMBERED_INSIDE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_VISIBLE_DEVICES = (
    *_NUMBERED_INSIDE, "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HABANA_VISIBLE_DEVICES",
    "HABANA_VISIBLE_MODULES",
)  # fmt: skip


def slow_path(kind: str, pattern: str) -> Clue:
    return Clue(SLOW + kind, pattern, None)


def refuse(target: Target, problem: str, remedy: str) -> NoReturn:
    raise InputError(f"{target.id}: engine {target.engine} {problem}", remedy)


def rank_env(site: Site) -> dict[str, str]:
    return {"GLOO_SOCKET_IFNAME": site.interface, "NCCL_SOCKET_IFNAME": site.interface}


def json_page(pages: Mapping[str, str], path: str) -> dict[str, Any]:
    """An endpoint's answer without its nulls; empty where it is missing or no JSON object."""
    try:
        page = json.loads(pages.get(path, ""))
    except (ValueError, RecursionError):
        return {}
    return {key: value for key, value in page.items() if value is not None} if isinstance(page, dict) else {}


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def as_fetched(site: Site) -> Site:
    """Names the model by its commit's folder, which some programs cannot find in the Hub cache offline."""
    if site.model.startswith("/") or not re.fullmatch("[0-9a-f]{40}", site.revision or ""):
        return site
    folder = f"{site.hub_cache}/models--{site.model.replace('/', '--')}/snapshots/{site.revision}"
    return site.replace(model=folder, revision=None)


def padded(tokens: int, step: int) -> int:
    return -(-tokens // step) * step


def batch_of(workload: Workload) -> tuple[int, int, int]:
    """Prompts, input and output tokens of an offline workload that passed `check`."""
    prompts, input_tokens, output_tokens = workload.prompts, workload.input_tokens, workload.output_tokens
    assert prompts and isinstance(input_tokens, int) and isinstance(output_tokens, int)  # noqa: PT018
    return prompts, input_tokens, output_tokens


class Engine(ABC):
    """One kind of inference server. It knows the words, and leaves all I/O to its callers."""

    install_hint: str
    program: tuple[str, ...]  # what a target's `command` replaces
    program_position = 0  # in a local command line
    keeps_entrypoint = False  # in a container, the image's own takes the place of `program`
    compile_caches: tuple[str, ...] = ()  # container folders worth keeping per image
    ready_paths: tuple[str, ...] = ("/health",)  # once any answers 200, a generation is worth trying
    info_paths: tuple[str, ...] = ()
    # Prometheus sample names: the first that is present counts, summed over its labels.
    counters: Mapping[Counter, tuple[str, ...]] = {}
    gauges: Mapping[Gauge, tuple[str, ...]] = {}
    advice: Mapping[str, str] = {}  # by topic, the engine's own option to try
    switches: Mapping[str, Switch] = {}  # by topic, what turns off a part that often has faults
    mark: str | None = None  # a pattern that only its logs hold
    clues: tuple[Clue, ...] = ()  # of two clues to one fact, the earlier counts

    apis: tuple[Api, ...] = ("completions", "chat")
    # Options that make it pool instead of generating, each with the values that do; none for a bare flag.
    # An engine that has any serves only one of the two in a start.
    pooling_options: Mapping[str, tuple[str, ...]] = {}
    quantizations: tuple[str, ...] | None = None  # None leaves the judgement to the engine
    has_dummy_weights = False
    has_offline = False
    ignored_sampling: tuple[str, ...] = ()
    host_option = "--host"
    layers_option = ""  # how many layers go to the device, where the rest can stay on the CPU
    parallel_options = ParallelOptions()
    several_hosts = ""  # options with which its ranks may be on other hosts
    rank_options = ""  # those that it is given for `nodes`; none where it cannot span them
    other_model_options: Mapping[str, bool] = {}  # those that name a Hub model, and whether its weights count
    admission_s = 0.0  # the most that it spends on each request of a burst before it answers any of them
    reserves_answers = False  # it admits a request only when the cache has room for the whole answer
    extra = ""  # tokendyno's extra that installs it
    profilers: tuple[str, ...] = ("py-spy", "perf")  # those that can see where its time goes

    @abstractmethod
    def command(self, target: Target, site: Site) -> Command:
        """Serves at `site.host` and `site.port`. The user's arguments come last and untouched."""

    @abstractmethod
    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        """The ways to ask for a stream, best first."""

    def weight_patterns(self, target: Target) -> tuple[str, ...]:
        """The Hub files to fetch before the start-up clock runs."""
        if target.dummy_weights:
            return _DESCRIPTION_FILES
        if "mistral" in (given(target, "--load-format"), given(target, "--config-format")):
            return (*_DESCRIPTION_FILES, "consolidated*.safetensors")
        return (*_DESCRIPTION_FILES, target.model_file or "*.safetensors")

    def ready_paths_of(self, target: Target) -> tuple[str, ...]:
        return self.ready_paths

    def other_models(self, target: Target) -> dict[str, tuple[str, ...]]:
        """Further Hub models that the arguments name, such as a draft model, each with the files to fetch."""
        named = {}
        for option, whole in self.other_model_options.items():
            named[given(target, option) or ""] = EVERY_FILE if whole else _DESCRIPTION_FILES
        return {model: files for model, files in named.items() if is_hub_id(model)}

    def parallelism(self, target: Target) -> Parallelism:
        """The one reading of the arguments that the launch, its check and the roofline share."""
        return self.parallel_options.read(target)

    def pooling_option(self, target: Target) -> str | None:
        """The user's option, as it is written, with which the engine does not generate."""
        for option, values in self.pooling_options.items():
            value = given(target, option)
            if value is not None and (value in values if values else value.lower() not in _OFF):
                return " ".join(filter(None, (given_as(target, option), value if values else "")))
        return None

    def version_of(self, target: Target, build: Build) -> str | None:
        """None means the newest. `engine_version` describes the target's own image only."""
        if build.image is None and (build.checkout or build.digest):  # built from a revision
            return build.version or target.engine_version
        image = build.image or target.image
        stated = target.engine_version if image == target.image else None
        return stated or version_in_tag(image) or build.version

    def check(self, target: Target, workloads: Sequence[Workload]) -> None:
        """Raises InputError for what the engine cannot do, so that no start is spent on finding out."""
        check_told(target)
        if not target.url:
            self._check_launch(target)
            self._check_devices(target)
        if target.nodes > 1:
            self._check_nodes(target, workloads)
        self._check_kind(target, workloads)
        for workload in workloads:
            self._check_requests(target, workload)
            if workload.offline:
                self._check_offline(target, workload)

    def facts(self, log: Iterable[str], pages: Mapping[str, str]) -> Facts:
        reader = ClueReader(self.clues)
        for block in blocks(log):
            reader.read(block)
        return self.facts_from(reader, pages)

    def facts_from(self, reader: ClueReader, pages: Mapping[str, str]) -> Facts:
        seen = {clue.fact: reader.found[clue] for clue in reversed(self.clues) if clue in reader.found}
        told = {fact: str(one)[:200] for fact, one in self._told(pages, seen).items() if one is not None}
        found = dict(sorted({**seen, **told}.items()))
        capacity = found.pop("kv_capacity_tokens", "").replace(",", "")
        return Facts(
            version=found.pop("version", None),
            commit=found.pop("commit", None),
            kv_capacity_tokens=int(capacity) if re.fullmatch("[0-9]{1,15}", capacity) else None,
            slow_paths={fact.removeprefix(SLOW): found[fact] for fact in found if fact.startswith(SLOW)},
            choices={fact: found[fact] for fact in found if not fact.startswith((SLOW, "_"))},
            warnings=tuple(reader.warnings),
        )

    def switches_of(self, version: str | None) -> Mapping[str, Switch]:
        return self.switches

    def dies_of_logprobs(self, ran: Provenance) -> bool:
        """Whether a request for log-probabilities is known to kill it, as it was started."""
        return False

    def with_torch_profiler(self, target: Target, version: str | None, folder: str) -> Target:
        """The target as it must be launched for torch's profiler to write its traces to `folder`."""
        return target

    def torch_profile_request(self, folder: str) -> dict[str, Any]:
        """What is posted to `/start_profile`."""
        return {}

    def admin_key(self, target: Target) -> str | None:
        """What the profiler's routes demand, where that is not the key of the requests."""
        return None

    def queue_times_ms(self, log: Iterable[str]) -> tuple[float, ...]:
        return ()

    def offline(self, target: Target, site: Site, workload: Workload) -> OfflineCommand:
        refuse(target, "has no offline benchmark", "take `offline` out of the workload")

    def read_offline(self, output: str, workload: Workload) -> OfflineResult | None:
        """None where the output holds no result."""
        return None

    def _told(self, pages: Mapping[str, str], seen: Mapping[str, str]) -> Mapping[str, object]:
        """Facts from the info pages, which outrank those `seen` in the log. One named `_x` is only a step."""
        return {}

    def _launch(
        self,
        target: Target,
        site: Site,
        arguments: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        program: Sequence[str] | None = None,
    ) -> Command:
        """Puts the program before `arguments`, or in a container makes it the entrypoint."""
        usual = () if site.container and self.keeps_entrypoint else self.program
        program = tuple(program or target.command or usual)
        hub = {"HF_HUB_CACHE": site.hub_cache, "HF_TOKEN": "${HF_TOKEN}"} if site.container else {}
        return Command(
            argv=(*(() if site.container else program), *arguments),
            entrypoint=(program or None) if site.container else None,
            env={**hub, **(env or {}), **target.env},
            compile_caches=self.compile_caches if site.container else (),
        )

    def _check_launch(self, target: Target) -> None:
        address, where = ("{host}", "the Pod's address") if target.in_cluster else (LOOPBACK, LOOPBACK)
        for option, ours in (("--port", ["{port}"]), (self.host_option, ["{host}", address])):
            if given(target, option) not in (None, *ours):
                remedy = f"take {option} out: tokendyno picks a free port on {where}"
                refuse(target, f"is given {option} {given(target, option)}", remedy)
        if self.quantizations is not None and target.quantization not in ("none", *self.quantizations):
            remedy = suggest(target.quantization, self.quantizations)
            refuse(target, f"has no quantization '{target.quantization}'", remedy)
        if target.dummy_weights and not self.has_dummy_weights:
            refuse(target, "cannot make dummy weights", "take `dummy_weights` out")
        needed = target.demand.total_tokens
        if target.context_length and needed > target.context_length:
            problem = f"cannot fit a request of {needed} tokens in {target.context_length}"
            refuse(target, problem, "raise `context_length` or shorten the workload")

    def _check_nodes(self, target: Target, workloads: Sequence[Workload]) -> None:
        if not self.rank_options:
            remedy = "only vLLM and SGLang can; for others, use `start` and `stop`"
            refuse(target, "cannot span `nodes`", remedy)
        if given(target, self.rank_options) is not None:
            remedy = f"take out any of {self.rank_options}"
            refuse(target, "is given its own ranks as well as `nodes`", remedy)
        if any(workload.offline for workload in workloads):
            refuse(target, "runs its offline benchmark on one node only", "leave that workload out")

    def _check_devices(self, target: Target) -> None:
        if target.hardware.accelerator == "cpu":  # its ranks are processes, and need no lease
            return
        used = self.parallelism(target)
        elsewhere = target.nodes == 1 and given(target, self.several_hosts) not in (None, "1", "mp", "uni")
        if used.devices != target.devices and not elsewhere:
            devices = counted(used.devices, "device")
            problem = f"would use {devices} ({used}), but `devices` is {target.devices}"
            refuse(target, problem, f"set `devices: {used.devices}`, or change the arguments")
        all_granted = ",".join(map(str, range(target.devices)))
        for name in _VISIBLE_DEVICES:
            # A container numbers its own devices from 0, so naming them all there changes nothing.
            harmless = all_granted if target.in_container and name in _NUMBERED_INSIDE else None
            if target.env.get(name) not in (None, harmless):
                problem = f"is given {name}, and would run on other devices than those locked and watched"
                remedy = f"take it out of `env`; to choose devices, export {name} for tokendyno"
                refuse(target, problem, remedy)

    def _check_kind(self, target: Target, workloads: Sequence[Workload]) -> None:
        if all(workload.pools for workload in workloads):
            return
        remedy = "give its workloads `api: embeddings` or `api: rerank`, or take that option out"
        if option := self.pooling_option(target):
            refuse(target, f"is given {option}, which is for a server that does not generate", remedy)
        if self.pooling_options and not target.url and any(workload.pools for workload in workloads):
            refuse(target, "cannot generate and pool in one start", "give each kind a target of its own")

    def _check_requests(self, target: Target, workload: Workload) -> None:
        if workload.api and workload.api not in self.apis:
            refuse(target, f"has no API '{workload.api}'", suggest(workload.api, self.apis))
        for setting in self._ignored_sampling(workload):
            if any(getattr(sampling, setting) is not None for sampling in workload.sampling):
                refuse(target, f"would ignore `{setting}`", "take it out of the workload's `sampling`")

    def _ignored_sampling(self, workload: Workload) -> tuple[str, ...]:
        return self.ignored_sampling

    def _check_offline(self, target: Target, workload: Workload) -> None:
        if not self.has_offline:
            refuse(target, "has no offline benchmark", "take `offline` out of the workload")
        if target.url:
            refuse(target, "cannot run its offline benchmark at a `url`", "let tokendyno start the engine")
        if isinstance(workload.input_tokens, Range) or isinstance(workload.output_tokens, Range):
            refuse(target, "runs its offline benchmark on fixed lengths only", "give one number for each")
        if workload.sampling != (Sampling(),) or workload.shared_prefix_tokens or workload.api:
            remedy = "take `sampling`, `shared_prefix_tokens` and `api` out of the offline workload"
            refuse(target, "makes its own requests in its offline benchmark", remedy)
