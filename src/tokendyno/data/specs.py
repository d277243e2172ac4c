"""Targets, cases and their judging: the matrix once its axes, defaults and overrides are worked out."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)

from tokendyno.common.errors import InputError
from tokendyno.data.base import IfSet, Positive, Spec
from tokendyno.data.catalog import (
    COST,
    GATED_BY_DEFAULT,
    OF_A_SEARCH,
    OF_POOLING,
    TOLERANCE,
    engine_metric,
    is_share,
    usual_tolerance,
)
from tokendyno.data.gateways import checked_headers, checked_route
from tokendyno.data.known import KnownEntry
from tokendyno.data.roles import Name, Role, Shared
from tokendyno.data.workload import Api, Workload

Script = str | tuple[str, ...]  # text for a shell, or a program and its arguments
_Headers = Annotated[dict[str, str], AfterValidator(checked_headers)]
_OF_GENERATION = ("output_tokens_per_s", "ttft_ms", "tpot_ms", "itl_ms")
_Route = Annotated[str, AfterValidator(checked_route)]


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
    price_per_hour: IfSet[Positive | None] = None  # of one device, in any currency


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
    pooling: IfSet[Api | None] = None  # the API of its workloads, if none of them generates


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
    def price_per_hour(self) -> float | None:
        """Of all its devices."""
        return self.hardware.price_per_hour and self.hardware.price_per_hour * self.devices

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

    @property
    def engine_metrics(self) -> tuple[str, ...]:
        return tuple(filter(engine_metric, self.judged))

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

    @property
    def headline(self) -> tuple[str, ...]:
        """The metrics that a table shows."""
        return (*self.workload.headline, *([COST] if self.target.price_per_hour else []))

    def check_has(self, metric: str) -> None:
        """Raises InputError where no start could ever give it, so that none is spent on finding out."""
        workload, lacks = self.workload, f"{self.id} has no {metric}"
        if metric == COST and not self.target.price_per_hour:
            raise InputError(lacks, f"give the hardware {self.target.hardware.name} a `price_per_hour`")
        if metric in OF_A_SEARCH and not (workload.sweep and workload.goodput):
            raise InputError(lacks, "give its workload `goodput` and `sweep: {concurrency: auto}`")
        if workload.searches and (own := engine_metric(metric)) and own.name.endswith("_total"):
            raise InputError(f"{lacks}, since the loads of a search vary", "judge it under a fixed load")
        if workload.pools and metric.startswith(_OF_GENERATION):
            raise InputError(f"{lacks}, since it generates nothing", f"use {' and '.join(OF_POOLING)}")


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
