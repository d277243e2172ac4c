"""What to measure: the matrix after its axes, defaults and overrides have been worked out."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tokendyno.data.base import TYPED, Spec
from tokendyno.data.catalog import GATED_BY_DEFAULT, TOLERANCE, is_share, usual_tolerance
from tokendyno.data.gateways import checked_headers, checked_route
from tokendyno.data.known import KnownEntry
from tokendyno.data.roles import Name, Role, Shared

Api = Literal["completions", "chat", "tgi"]
Positive = Annotated[float, Field(gt=0)]
Script = str | tuple[str, ...]  # text for a shell, or a program and its arguments
_Headers = Annotated[dict[str, str], AfterValidator(checked_headers)]
_Route = Annotated[str, AfterValidator(checked_route)]
_STRESS_S = 120
_STRESS_KEYS = ("stress", "stability", "duration_s", "seed", "concurrency", "api", "deadlines")


class Peaks(Spec):
    """One device's dense peaks."""

    bandwidth_gb_s: Positive | None = None
    tflops: Positive | None = None
    fp8_tflops: Positive | None = None
    fp4_tflops: Positive | None = None
    memory_gb: Positive | None = None


class Kubernetes(Spec):
    """Where and how a hardware entry's engines run as Pods."""

    namespace: Name[str | None] = None  # by default the kubeconfig's or the service account's
    context: Name[str | None] = None
    resource: Name[str | None] = None  # by default the accelerator's, such as nvidia.com/gpu
    device_label: Name[str | None] = None  # the node label that names the device
    weights_claim: Name[str] = "tokendyno-weights"
    fetch_image: Name[str] = "python:3.13-slim"
    wait_minutes: Positive = 60
    pod: Annotated[dict[str, JsonValue], Role.POD] = {}  # merged into each Pod

    def __hash__(self) -> int:
        return hash((self.context, self.namespace))  # `pod` has no hash


class Hardware(Spec):
    name: Name[str]
    accelerator: Name[str]
    device: Name[str | None] = None  # whole words of the name that the device reports
    cdi: bool = False
    runs_on: Name[tuple[str, ...]] = ()  # GitHub runner labels; by default self-hosted and the name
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
    extra: Annotated[dict[str, JsonValue], Role.REQUEST] = {}  # further request fields, sent as they are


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

    prompts: Shared[PositiveInt | None] = None
    input_tokens: Shared[PositiveInt | Range | None] = None
    output_tokens: Shared[PositiveInt | Range | None] = None
    concurrency: Shared[PositiveInt | None] = None
    rate: Shared[Positive | None] = None  # requests a second
    arrivals: Shared[Literal["constant", "poisson", "gamma"]] = "poisson"
    burstiness: Shared[Positive] = 1.0  # the gamma shape; below 1 is burstier than Poisson
    sweep: Shared[Sweep | None] = None
    duration_s: Shared[Positive | None] = None  # a soak; a replay loops for so long
    shared_prefix_tokens: Shared[NonNegativeInt] = 0
    prompt_file: Annotated[Path | None, Role.NOT_THE_WORK] = None  # it counts by its content
    sampling: Shared[tuple[Sampling, ...]] = Field((Sampling(),), min_length=1)  # requests take these in turn
    api: Shared[Api | None] = None  # by default the engine's own choice
    seed: Shared[NonNegativeInt | None] = 0  # None in a stress load for which each run draws one
    goodput: Shared[Goodput | None] = None
    deadlines: Annotated[Deadlines, Role.NOT_THE_WORK | Role.SHARED] = Deadlines()
    stability: Shared[bool] = False
    offline: Shared[bool] = False  # run by the engine's own batch benchmark, with no server in the path
    turns: Shared[PositiveInt | None] = None  # each of `prompts` is a conversation of so many requests
    think_s: Shared[float] = Field(0, ge=0)  # from an answer to the next turn
    replay: Path | None = None  # recorded traffic; `prompts`, `turns` and the lengths are then only limits
    replay_speed: Shared[Positive | None] = None
    replay_from_s: Shared[float] = Field(0, ge=0)  # this and the next count from the recording's first line
    replay_until_s: Shared[Positive | None] = None
    stress: Shared[bool] = False  # a mix of valid requests that is sized to the engine; implies `stability`

    @property
    def file(self) -> Path | None:
        return self.prompt_file or self.replay

    @property
    def most_streams(self) -> int | None:
        """Its `concurrency`, or the highest of a sweep's."""
        return max(self.sweep.concurrency if self.sweep else (), default=self.concurrency)

    @property
    def is_paced(self) -> bool:
        """Whether something other than `concurrency` keeps its requests from all going out at once."""
        return bool(self.rate or self.sweep or self.replay)

    @property
    def shares_prefixes(self) -> bool:
        """Whether its speed is meant to rest on the prefix cache."""
        return bool(self.turns or self.replay)

    @property
    def usual_metrics(self) -> tuple[str, ...]:
        """Those that are gated unless the matrix names others."""
        if self.stress:
            return ()
        if self.replay:
            return (*GATED_BY_DEFAULT, "cached_share", "valid_share")
        if (self.turns or 1) > 1:
            return (*GATED_BY_DEFAULT, "later_turn_ttft_ms.p50", "cached_share")
        return GATED_BY_DEFAULT

    @model_validator(mode="wrap")
    @classmethod
    def _as_stress(cls, given: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        workload = validate(given)
        if not workload.stress or (workload.stability and info.context != TYPED):
            return workload
        if other := sorted(workload.model_fields_set - set(_STRESS_KEYS)):
            takes = ", ".join(f"`{key}`" for key in _STRESS_KEYS[2:])
            raise ValueError(f"a stress load chooses its own requests, so no `{other[0]}`; it takes {takes}")
        if workload.deadlines.first_token_s:
            raise ValueError("a stress load makes requests queue on purpose, so it takes no `first_token_s`")
        return validate({"duration_s": _STRESS_S, "seed": None, **given, "stability": True})

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.stress:
            return self
        if self.prompts is None and self.duration_s is None and not self.replay:
            raise ValueError("give `prompts`, or `duration_s` for a soak, or a file to `replay`")
        if self.file is None and (self.input_tokens is None or self.output_tokens is None):
            raise ValueError("give `input_tokens` and `output_tokens`, or a `prompt_file`")
        if self.duration_s and not (self.concurrency or self.is_paced):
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
    cpuset: Name[str | None] = Field(None, pattern=r"^\d+(-\d+)?(,\d+(-\d+)?)*$")
    memory: Name[str | None] = Field(None, pattern=r"^\d+[bkmgBKMG]?$")


class Recipe(Spec):
    """How a revision becomes a build. With none of the four ways, the work tree runs as it is."""

    repo: str | None = None
    # a template over {commit}, {short} and {revision}
    image: Annotated[str | None, Role.NAME | Role.SHARED] = None
    # the base image for vLLM's per-commit wheels
    wheels: Annotated[str | None, Role.NAME | Role.SHARED] = None
    dockerfile: Annotated[str | None, Role.NAME | Role.SHARED] = None  # a path inside the repository
    # a shell command, run in the revision's work tree
    command: Annotated[str | None, Role.COMMAND | Role.SHARED] = None
    stage: Annotated[str | None, Role.NAME | Role.SHARED] = None
    build_args: Annotated[dict[str, str], Role.VARIABLES] = {}

    @property
    def makes_image(self) -> bool:
        return bool(self.image or self.wheels or self.dockerfile)


class Track(Spec):
    """Something that moves, resolved once per run."""

    image: Name[str | None] = None
    branch: Name[str | None] = None  # of the recipe's repository


class Reference(Spec):
    """A known-good build that the user names; what it leaves out is as in the target."""

    image: Name[str | None] = None
    command: Annotated[tuple[str, ...] | None, Role.COMMAND] = None
    url: str | None = None
    revision: Name[str | None] = None  # built by the target's recipe
    args: Annotated[tuple[str, ...] | None, Role.COMMAND] = None
    env: Annotated[dict[str, str] | None, Role.VARIABLES] = None


class Demand(Spec):
    """The most that any of a target's workloads asks, selected or not, so that -k never changes a launch."""

    open_requests: int = 1
    timed_requests: int = 0  # the same without stability workloads, where those open more
    input_tokens: int = 0  # 0 where a file hides it
    total_tokens: int = 0
    cache_counts: bool = False  # whether the engine should tell how much of each prompt was cached


class Target(Spec):
    """One way to serve. `image` makes it a container, `url` the user's own server, neither a process."""

    id: Name[str]
    name: Name[str]
    engine: Annotated[str, Role.NAME | Role.SHOWN | Role.SHARED]
    engine_version: Annotated[str | None, Role.NAME | Role.SHARED] = None  # where the image tag does not say
    model: Annotated[str, Role.ADDRESS | Role.SHOWN | Role.TODAY | Role.SHARED]
    revision: Annotated[str | None, Role.NAME | Role.TODAY | Role.SHARED] = None
    # one GGUF file of the model's repository
    model_file: Annotated[str | None, Role.NAME | Role.SHOWN | Role.SHARED] = None
    tokenizer: Annotated[str | None, Role.ADDRESS | Role.TODAY | Role.SHARED] = None
    quantization: Annotated[str, Role.NAME | Role.SETTING | Role.SHOWN | Role.SHARED] = "none"
    hardware: Hardware
    devices: Annotated[PositiveInt, Role.SHOWN | Role.SHARED] = 1  # on all its nodes together
    nodes: Annotated[PositiveInt, Role.SETTING | Role.SHOWN] = 1
    context_length: Annotated[PositiveInt | None, Role.SETTING | Role.SHOWN | Role.SHARED] = None
    dummy_weights: Annotated[bool, Role.SHOWN | Role.SHARED] = False
    image: Name[str | None] = None
    url: Annotated[str | None, Role.SHOWN | Role.DEPLOYMENT] = None
    # brings up the server at `url`
    start: Annotated[Script | None, Role.COMMAND | Role.LAUNCH | Role.SETTING | Role.DEPLOYMENT] = None
    stop: Annotated[Script | None, Role.COMMAND | Role.LAUNCH | Role.DEPLOYMENT] = None
    # where those two run: the matrix's
    scripts_folder: Annotated[str | None, Role.NAME | Role.DEPLOYMENT] = None
    # the whole command for `openai`; for other engines, the program
    command: Annotated[tuple[str, ...], Role.COMMAND | Role.LAUNCH | Role.SETTING] = ()
    args: Annotated[tuple[str, ...], Role.COMMAND | Role.LAUNCH | Role.SETTING] = ()
    env: Annotated[dict[str, str], Role.VARIABLES | Role.LAUNCH | Role.SETTING] = {}
    api_key_env: Annotated[str | None, Role.NAME | Role.TODAY] = None
    headers: Annotated[_Headers, Role.VARIABLES | Role.LAUNCH | Role.TODAY] = {}
    route: Annotated[_Route | None, Role.TODAY] = None  # a gateway's path for completions
    mounts: Name[tuple[str, ...]] = ()  # HOST or HOST:CONTAINER, read-only unless `:rw` follows
    docker_args: Annotated[tuple[str, ...], Role.SETTING] = ()  # further options of `docker run`
    limits: Annotated[Limits, Role.SETTING | Role.SHARED] = Limits()
    startup_timeout_s: Positive = 1800
    build: Annotated[Recipe | None, Role.LAUNCH | Role.TODAY] = None
    track: Track | None = None
    reference: Annotated[Reference | None, Role.LAUNCH] = None
    require: Name[dict[str, str]] = {}  # fact: text that it must contain
    tags: Name[tuple[str, ...]] = ()  # a tagged target runs only when one of them is asked for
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
    tolerance: Positive | None = None  # by default each metric has its own
    tolerances: dict[str, Positive] = {}
    at_least: Shared[dict[str, float]] = {}
    at_most: Shared[dict[str, float]] = {}
    baseline_starts: PositiveInt = 5
    confirm_starts: Shared[NonNegativeInt] = 40  # this and the next are budgets of the whole target
    confirm_minutes: Shared[float] = Field(60, ge=0)
    max_rounds: Shared[PositiveInt] = 30  # of a workload within one start
    side_by_side: Shared[bool | None] = None  # by default wherever it is possible and pays
    answers: Shared[bool] = True
    answer_prompts: tuple[str, ...] = ()  # asked besides the built-in questions
    # an idle engine is watched this long: a device reports faults late
    linger_s: Shared[float] = Field(3, ge=0)

    @property
    def judged(self) -> tuple[str, ...]:
        """The metrics that are gated or have a limit."""
        return tuple(dict.fromkeys((*self.metrics, *self.at_least, *self.at_most)))

    def tolerance_of(self, metric: str) -> float:
        return self.tolerances.get(metric) or self.tolerance or usual_tolerance(metric)

    @property
    def least_tolerance(self) -> float:
        return min(map(self.tolerance_of, self.metrics or GATED_BY_DEFAULT))

    @property
    def allows_pairs(self) -> bool:
        return self.side_by_side is not False

    def in_keys(self) -> "Policy":
        """For the keys of saved starts and probes, which must not change with a default."""
        return self.replace(tolerance=self.tolerance or TOLERANCE, side_by_side=bool(self.side_by_side))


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
