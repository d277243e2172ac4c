"""What is sent: a workload, and the checks that its keys fit together."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tokendyno.data.base import TYPED, IfSet, Positive, Spec
from tokendyno.data.catalog import GATED_BY_DEFAULT, OF_A_SEARCH, OF_POOLING
from tokendyno.data.roles import Role, Shared

Api = Literal["completions", "chat", "tgi", "embeddings", "rerank"]
# These generate nothing. A request has several inputs, and each gets a vector or a score.
POOLING: tuple[Api, ...] = ("embeddings", "rerank")
TimeUnit = Literal["s", "ms", "us", "ns"]
AUTO = "auto"
_HIGHEST_LOAD = 4096
_MOST_IN_A_BATCH, _MOST_IMAGES = 65_536, 64
_IMAGE_SIDE = 512
_STRESS_S = 120
_STRESS_KEYS = ("stress", "stability", "duration_s", "seed", "concurrency", "api", "deadlines")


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


def shortest(length: int | Range | None) -> int:
    return length.min if isinstance(length, Range) else length or 0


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
    """Several loads in one case: those that it lists, or with `auto` those that a search chooses."""

    concurrency: tuple[PositiveInt, ...] | Literal["auto"] = ()
    rate: tuple[Positive, ...] | Literal["auto"] = ()
    up_to: IfSet[Positive | None] = None  # the heaviest load that a search may send

    @property
    def axis(self) -> str:
        return "concurrency" if self.concurrency else "rate"

    @property
    def steps(self) -> tuple[float, ...]:
        """Empty for a search."""
        given = self.concurrency or self.rate
        return () if isinstance(given, str) else given

    @property
    def heaviest(self) -> float:
        return max(self.steps, default=self.up_to or _HIGHEST_LOAD)

    def __str__(self) -> str:
        listed = ", ".join(f"{step:g}" for step in self.steps)
        return f"a sweep over {listed}" if listed else f"a search for the highest good {self.axis}"

    @model_validator(mode="after")
    def _one_axis(self) -> Self:
        if bool(self.concurrency) == bool(self.rate):
            raise ValueError("a sweep lists either `concurrency` or `rate`")
        if self.up_to and (self.steps or (self.concurrency and self.up_to % 1)):
            raise ValueError("`up_to` bounds a search, which is written `auto`; a concurrency is whole")
        return self


class Goodput(Spec):
    ttft_ms: Positive | None = None
    tpot_ms: Positive | None = None
    e2e_ms: IfSet[Positive | None] = None
    share: float = Field(0.9, gt=0, le=1)  # of a sweep step's requests, for the step to count as good

    @property
    def limits(self) -> dict[str, float]:
        given = {"ttft_ms": self.ttft_ms, "tpot_ms": self.tpot_ms, "e2e_ms": self.e2e_ms}
        return {name: limit for name, limit in given.items() if limit}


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
    replay_time_unit: Shared[IfSet[TimeUnit | None]] = None  # of its timestamps; by default the format's own
    stress: Shared[bool] = False  # a mix of valid requests that is sized to the engine; implies `stability`
    batch: Shared[IfSet[PositiveInt | None]] = Field(None, le=_MOST_IN_A_BATCH)  # inputs of one request
    images: Shared[IfSet[PositiveInt | None]] = Field(None, le=_MOST_IMAGES)  # in each request
    image_size: Shared[IfSet[str | None]] = None  # in pixels: a side, or WIDTHxHEIGHT

    @property
    def pools(self) -> bool:
        return self.api in POOLING

    @property
    def searches(self) -> bool:
        return bool(self.sweep and not self.sweep.steps)

    @property
    def image_pixels(self) -> tuple[int, int]:
        """Width and height."""
        sides = [int(side) for side in (self.image_size or str(_IMAGE_SIDE)).split("x")]
        return sides[0], sides[-1]

    @property
    def file(self) -> Path | None:
        return self.prompt_file or self.replay

    @property
    def most_streams(self) -> int | None:
        """Its `concurrency`, or the highest that a sweep lists."""
        listed = self.sweep.steps if self.sweep and self.sweep.concurrency else ()
        return int(max(listed)) if listed else self.concurrency

    @property
    def is_paced(self) -> bool:
        """Whether something other than `concurrency` keeps its requests from all going out at once."""
        return bool(self.rate or self.sweep or self.replay)

    @property
    def shares_prefixes(self) -> bool:
        """Whether its speed is meant to rest on the prefix cache."""
        return bool(self.turns or self.replay)

    @property
    def headline(self) -> tuple[str, ...]:
        """The metrics that say most about it. The first is its throughput or its capacity."""
        return OF_A_SEARCH if self.searches else OF_POOLING if self.pools else GATED_BY_DEFAULT

    @property
    def usual_metrics(self) -> tuple[str, ...]:
        """Those that are gated unless the matrix names others."""
        if self.stress:
            return ()
        if self.searches or self.pools:
            return self.headline
        if self.replay:
            return (*GATED_BY_DEFAULT, "cached_share", "valid_share")
        if (self.turns or 1) > 1:
            return (*GATED_BY_DEFAULT, "later_turn_ttft_ms.p50", "cached_share")
        return GATED_BY_DEFAULT

    @field_validator("image_size")
    @classmethod
    def _in_pixels(cls, size: str | None) -> str | None:
        if size is None:
            return None
        size = size.lower().replace(" ", "")
        if not re.fullmatch(r"[1-9][0-9]{0,3}(x[1-9][0-9]{0,3})?", size):
            raise ValueError("write `image_size` like 512 or 1024x768, with sides below 10,000")
        return size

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
        if self.prompts is None and self.duration_s is None and not (self.replay or self.searches):
            raise ValueError("give `prompts`, or `duration_s` for a soak, or a file to `replay`")
        if self.file is None and not (self.input_tokens and (self.output_tokens or self.pools)):
            lengths = "`input_tokens`" if self.pools else "`input_tokens` and `output_tokens`"
            raise ValueError(f"give {lengths}, or a `prompt_file`")
        if self.duration_s and not (self.concurrency or self.is_paced):
            raise ValueError("a soak needs `concurrency` or `rate`")
        if self.sweep and (self.concurrency if self.sweep.concurrency else self.rate):
            raise ValueError("the value that `sweep` varies cannot be fixed as well")
        if self.burstiness != 1 and self.arrivals != "gamma":
            raise ValueError("`burstiness` shapes only gamma `arrivals`")
        if 0 < shortest(self.input_tokens) <= self.shared_prefix_tokens and not self.turns:
            raise ValueError("`shared_prefix_tokens` must be below `input_tokens`")
        if self.offline and (self.rate or self.sweep or self.duration_s or self.prompt_file):
            raise ValueError("an offline workload has no `rate`, `sweep`, `duration_s` or `prompt_file`")
        return self

    @model_validator(mode="after")
    def _search_fits(self) -> Self:
        if not (self.sweep and self.searches):
            return self
        if not (self.goodput and self.goodput.limits):
            raise ValueError(
                "a search needs a limit on latency: `goodput.ttft_ms`, `goodput.tpot_ms` or `goodput.e2e_ms`"
            )
        self._refuse("a search chooses its own loads", "concurrency", "rate", "duration_s", "stability")
        if self.replay and self.sweep.concurrency:
            raise ValueError("a `replay` has times of its own, so search for its `rate`")
        return self

    @model_validator(mode="after")
    def _contents_fit(self, info: ValidationInfo) -> Self:
        if self.batch and not self.pools:
            raise ValueError("`batch` needs `api` to be embeddings or rerank")
        if self.image_size and not self.images:
            raise ValueError("`image_size` needs `images`")
        if self.images:
            self._refuse("generated `images` go into single requests", "turns", "replay", "offline")
            if self.api not in (None, "chat"):
                raise ValueError("`images` need `api` to be chat")
        if self.pools and info.context == TYPED:
            nothing = f"the {self.api} API generates nothing"
            self._refuse(nothing, "output_tokens", "turns", "replay", "offline")
            if any(one.model_fields_set - {"extra"} for one in self.sampling):
                raise ValueError(f"{nothing}, so `sampling` takes only `extra`")
            if self.goodput and self.goodput.limits.keys() - {"e2e_ms"}:
                raise ValueError(f"{nothing}, so its only limit is `goodput.e2e_ms`")
        return self

    def _refuse(self, why: str, *keys: str) -> None:
        if given := [key for key in keys if getattr(self, key)]:
            raise ValueError(f"{why}, so there is no `{given[0]}`")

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
            keys = ("replay_speed", "replay_from_s", "replay_until_s", "replay_time_unit")
            self._refuse("the workload has no `replay`", *keys)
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
