"""What to measure: the matrix after its axes, defaults and overrides have been worked out."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tokendyno.data.base import TYPED, Spec
from tokendyno.data.catalog import GATED_BY_DEFAULT, is_share
from tokendyno.data.gateways import checked_headers, checked_route
from tokendyno.data.known import KnownEntry

Api = Literal["completions", "chat", "tgi"]
Positive = Annotated[float, Field(gt=0)]
Script = str | tuple[str, ...]  # text for a shell, or a program and its arguments


class Peaks(Spec):
    """One device's dense peaks."""

    bandwidth_gb_s: Positive | None = None
    tflops: Positive | None = None
    fp8_tflops: Positive | None = None
    fp4_tflops: Positive | None = None
    memory_gb: Positive | None = None


class Kubernetes(Spec):
    """Where and how a hardware entry's engines run as Pods."""

    namespace: str | None = None  # by default the kubeconfig's or the service account's
    context: str | None = None
    resource: str | None = None  # by default the accelerator's, such as nvidia.com/gpu
    device_label: str | None = None  # the node label that names the device
    weights_claim: str = "tokendyno-weights"
    fetch_image: str = "python:3.13-slim"
    wait_minutes: Positive = 60
    pod: dict[str, JsonValue] = {}  # merged into each Pod

    def __hash__(self) -> int:
        return hash((self.context, self.namespace))  # `pod` has no hash


class Hardware(Spec):
    name: str
    accelerator: str
    device: str | None = None  # whole words of the name that the device reports
    cdi: bool = False
    runs_on: tuple[str, ...] = ()  # GitHub runner labels; by default self-hosted and the name
    runners: PositiveInt = 1  # that can measure at once; a night has at least as many shards
    peaks: Peaks | None = None
    kubernetes: Kubernetes | None = None


class Range(Spec):
    min: PositiveInt
    max: PositiveInt

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self


def longest(length: int | Range | None) -> int:
    return length.max if isinstance(length, Range) else length or 0


def mean_length(length: int | Range | None) -> float:
    return (length.min + length.max) / 2 if isinstance(length, Range) else length or 0


class Sampling(Spec):
    temperature: float = Field(0.0, ge=0)  # always sent: engines disagree on the default
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: Positive | None = None
    logprobs: NonNegativeInt | None = None
    extra: dict[str, JsonValue] = {}  # further request fields, sent as they are


class Sweep(Spec):
    concurrency: tuple[PositiveInt, ...] = ()
    rate: tuple[Positive, ...] = ()

    @model_validator(mode="after")
    def _one_axis(self) -> Self:
        if bool(self.concurrency) == bool(self.rate):
            raise ValueError("a sweep lists either `concurrency` or `rate`")
        return self


class Goodput(Spec):
    ttft_ms: Positive | None = None
    tpot_ms: Positive | None = None
    share: float = Field(0.9, gt=0, le=1)  # of a sweep step's requests, for the step to count as good


class Deadlines(Spec):
    first_token_s: Positive | None = None  # for one request; by default it may queue while others advance
    progress_s: Positive = 120  # no token on any stream for this long is a hang
    total_s: Positive = 3600  # for one load, on top of a soak's duration


class Workload(Spec):
    """The requests. With neither concurrency nor rate, all are sent at once."""

    prompts: PositiveInt | None = None
    input_tokens: PositiveInt | Range | None = None
    output_tokens: PositiveInt | Range | None = None
    concurrency: PositiveInt | None = None
    rate: Positive | None = None  # requests a second
    arrivals: Literal["constant", "poisson", "gamma"] = "poisson"
    burstiness: Positive = 1.0  # the gamma shape; below 1 is burstier than Poisson
    sweep: Sweep | None = None
    duration_s: Positive | None = None  # a soak
    shared_prefix_tokens: NonNegativeInt = 0
    prompt_file: Path | None = None
    sampling: tuple[Sampling, ...] = Field((Sampling(),), min_length=1)  # requests take these in turn
    api: Api | None = None  # by default the engine's own choice
    seed: NonNegativeInt = 0
    goodput: Goodput | None = None
    deadlines: Deadlines = Deadlines()
    stability: bool = False
    offline: bool = False  # run by the engine's own batch benchmark, with no server in the path
    turns: PositiveInt | None = None  # each of `prompts` is a conversation of so many requests
    think_s: float = Field(0, ge=0)  # from an answer to the next turn
    replay: Path | None = None  # recorded traffic; `prompts`, `turns` and the lengths are then only limits
    replay_speed: Positive | None = None
    replay_from_s: float = Field(0, ge=0)  # this and the next count from the recording's first line
    replay_until_s: Positive | None = None

    @property
    def file(self) -> Path | None:
        return self.prompt_file or self.replay

    @property
    def shares_prefixes(self) -> bool:
        """Whether its speed is meant to rest on the prefix cache."""
        return bool(self.turns or self.replay)

    @property
    def usual_metrics(self) -> tuple[str, ...]:
        """Those that are gated unless the matrix names others."""
        if self.replay:
            return (*GATED_BY_DEFAULT, "cached_share", "valid_share")
        if (self.turns or 1) > 1:
            return (*GATED_BY_DEFAULT, "later_turn_ttft_ms.p50", "cached_share")
        return GATED_BY_DEFAULT

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.prompts is None and self.duration_s is None and not self.replay:
            raise ValueError("give `prompts`, or `duration_s` for a soak, or a file to `replay`")
        if self.file is None and (self.input_tokens is None or self.output_tokens is None):
            raise ValueError("give `input_tokens` and `output_tokens`, or a `prompt_file`")
        if self.duration_s and not (self.concurrency or self.rate or self.sweep):
            raise ValueError("a soak needs `concurrency` or `rate`")
        if self.sweep and (self.concurrency if self.sweep.concurrency else self.rate):
            raise ValueError("the value that `sweep` varies cannot be fixed as well")
        if self.burstiness != 1 and self.arrivals != "gamma":
            raise ValueError("`burstiness` shapes only gamma `arrivals`")
        shortest = self.input_tokens.min if isinstance(self.input_tokens, Range) else self.input_tokens
        if shortest and self.shared_prefix_tokens >= shortest and not self.turns:
            raise ValueError("`shared_prefix_tokens` must be below `input_tokens`")
        if self.offline and (self.rate or self.sweep or self.duration_s or self.prompt_file):
            raise ValueError("an offline workload has no `rate`, `sweep`, `duration_s` or `prompt_file`")
        return self

    @model_validator(mode="after")
    def _conversations_fit(self) -> Self:
        if self.offline and self.shares_prefixes:
            raise ValueError("an offline workload has no `turns` or `replay`")
        if self.turns and self.prompt_file:
            raise ValueError("a `prompt_file` has no `turns`; `replay` sends a file's conversations")
        if self.think_s and not self.shares_prefixes:
            raise ValueError("`think_s` is the pause between `turns`")
        return self

    @model_validator(mode="after")
    def _replay_fits(self, info: ValidationInfo) -> Self:
        if not self.replay:
            if self.replay_speed or self.replay_from_s or self.replay_until_s:
                raise ValueError("`replay_speed`, `replay_from_s` and `replay_until_s` need a `replay`")
            return self
        if self.prompt_file or self.shared_prefix_tokens:
            raise ValueError("a `replay` has its own prompts, so no `prompt_file` or `shared_prefix_tokens`")
        if self.duration_s:
            raise ValueError("a `replay` is cut with `replay_until_s`, not `duration_s`")
        if self.replay_until_s and self.replay_until_s <= self.replay_from_s:
            raise ValueError("`replay_until_s` must be above `replay_from_s`")
        if self.replay_speed and (self.rate or (self.sweep and self.sweep.rate)):
            raise ValueError("a `rate` takes the place of the recorded times, so there is no `replay_speed`")
        if isinstance(self.input_tokens, Range) or isinstance(self.output_tokens, Range):
            raise ValueError("in a `replay`, `input_tokens` and `output_tokens` are limits, not ranges")
        if info.context == TYPED and any(one.model_fields_set - {"extra"} for one in self.sampling):
            raise ValueError(
                "recorded requests keep their own settings, so in a `replay`, `sampling` takes only "
                '`extra`, such as {"extra": {"temperature": 0}}'
            )
        return self


class Limits(Spec):
    """Resources of a container; a local process honours `cpuset` only."""

    cpus: Positive | None = None
    cpuset: str | None = Field(None, pattern=r"^\d+(-\d+)?(,\d+(-\d+)?)*$")
    memory: str | None = Field(None, pattern=r"^\d+[bkmgBKMG]?$")


class Recipe(Spec):
    """How a revision becomes a build. With none of the four ways, the work tree runs as it is."""

    repo: str | None = None
    image: str | None = None  # a template over {commit}, {short} and {revision}
    wheels: str | None = None  # the base image for vLLM's per-commit wheels
    dockerfile: str | None = None  # a path inside the repository
    command: str | None = None  # a shell command, run in the revision's work tree
    stage: str | None = None
    build_args: dict[str, str] = {}

    @property
    def makes_image(self) -> bool:
        return bool(self.image or self.wheels or self.dockerfile)


class Track(Spec):
    """Something that moves, resolved once per run."""

    image: str | None = None
    branch: str | None = None  # of the recipe's repository


class Reference(Spec):
    """A known-good build that the user names; what it leaves out is as in the target."""

    image: str | None = None
    command: tuple[str, ...] | None = None
    url: str | None = None
    revision: str | None = None  # built by the target's recipe
    args: tuple[str, ...] | None = None
    env: dict[str, str] | None = None


class Demand(Spec):
    """The most that any of a target's workloads asks, selected or not, so that -k never changes a launch."""

    open_requests: int = 1
    timed_requests: int = 0  # the same without stability workloads, where those open more
    input_tokens: int = 0  # 0 where a file hides it
    total_tokens: int = 0
    cache_counts: bool = False  # whether the engine should tell how much of each prompt was cached


class Target(Spec):
    """One way to serve. `image` makes it a container, `url` the user's own server, neither a process."""

    id: str
    name: str
    engine: str
    engine_version: str | None = None  # where the image tag does not say
    model: str
    revision: str | None = None
    model_file: str | None = None  # one GGUF file of the model's repository
    tokenizer: str | None = None
    quantization: str = "none"
    hardware: Hardware
    devices: PositiveInt = 1  # on all its nodes together
    nodes: PositiveInt = 1
    context_length: PositiveInt | None = None
    dummy_weights: bool = False
    image: str | None = None
    url: str | None = None
    start: Script | None = None  # brings up the server at `url`
    stop: Script | None = None
    scripts_folder: str | None = None  # where those two run: the matrix's
    command: tuple[str, ...] = ()  # the whole command for `openai`; for other engines, the program
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}  # `${NAME}` is filled from the runner's environment at launch
    api_key_env: str | None = None
    headers: Annotated[dict[str, str], AfterValidator(checked_headers)] = {}  # `${NAME}` is filled in
    route: Annotated[str, AfterValidator(checked_route)] | None = None  # a gateway's path for completions
    mounts: tuple[str, ...] = ()  # HOST or HOST:CONTAINER, read-only unless `:rw` follows
    docker_args: tuple[str, ...] = ()  # further options of `docker run`
    limits: Limits = Limits()
    startup_timeout_s: Positive = 1800
    build: Recipe | None = None
    track: Track | None = None
    reference: Reference | None = None
    require: dict[str, str] = {}  # fact: text that it must contain
    tags: tuple[str, ...] = ()  # a tagged target runs only when one of them is asked for
    demand: Demand = Demand()

    @property
    def in_container(self) -> bool:
        return bool(self.image or (self.build and self.build.makes_image))

    @property
    def on_this_host(self) -> bool:
        """Whether its process or container is our own, with this host's devices, images and weights."""
        return not (self.url or self.hardware.kubernetes)

    @property
    def in_cluster(self) -> bool:
        return bool(self.hardware.kubernetes and not self.url)


class Policy(Spec):
    """How one case is judged. Tolerances are fractions."""

    metrics: tuple[str, ...] = GATED_BY_DEFAULT
    tolerance: Positive = 0.05
    tolerances: dict[str, Positive] = {}
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    baseline_starts: PositiveInt = 5
    confirm_starts: NonNegativeInt = 40  # this and the next are budgets of the whole target
    confirm_minutes: float = Field(60, ge=0)
    max_rounds: PositiveInt = 30  # of a workload within one start
    side_by_side: bool = False
    answers: bool = True
    answer_prompts: tuple[str, ...] = ()  # asked besides the built-in questions
    linger_s: float = Field(3, ge=0)  # an idle engine is watched this long: a device reports faults late

    @property
    def judged(self) -> tuple[str, ...]:
        """The metrics that are gated or have a limit."""
        return tuple(dict.fromkeys((*self.metrics, *self.at_least, *self.at_most)))

    def tolerance_of(self, metric: str) -> float:
        return self.tolerances.get(metric, self.tolerance)


class Case(Spec):
    """A target under a workload. Its id is stable, and names its baseline."""

    target: Target
    workload_name: str
    workload: Workload
    policy: Policy = Policy()

    @property
    def id(self) -> str:
        return f"{self.target.id}/{self.workload_name}"


class Comparison(Spec):
    """Claims that `case` is at least `times` as good as `against`, within the tolerance."""

    name: str
    case: str
    against: str
    metric: str = "output_tokens_per_s"
    times: Positive = 1.0
    tolerance: float = Field(0.05, ge=0)

    @field_validator("metric")
    @classmethod
    def _has_ratios(cls, metric: str) -> str:
        if is_share(metric):
            raise ValueError("a share may be 0, so it has no `times`; give each case an `at_least` instead")
        return metric


class Matrix(Spec):
    path: Path
    hardware: dict[str, Hardware]
    cases: tuple[Case, ...]  # grouped by target, in the file's order
    comparisons: tuple[Comparison, ...] = ()
    known: dict[str, KnownEntry] = {}  # by case id
