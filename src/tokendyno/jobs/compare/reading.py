"""What every tool's reader takes and gives: its JSON, with errors that name the place, and its runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.data.catalog import GATED_BY_DEFAULT
from tokendyno.data.evidence import Crash
from tokendyno.data.measurement_key import MeasurementKey
from tokendyno.data.verdicts import Values

_COUNT = ("num_gpus", "gpu_count")
_TENSOR_PARALLEL = ("tensor_parallel_size", "tp_size", "tp")
_PIPELINE_PARALLEL = ("pipeline_parallel_size", "pp_size", "pp")
_DATA_PARALLEL = ("data_parallel_size", "dp_size", "dp")


@dataclass(frozen=True)
class Document:
    content: dict[str, Any]
    file: str
    place: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "content", {key.lower(): value for key, value in self.content.items()})

    def has(self, *keys: str) -> bool:
        return all(key in self.content for key in keys)

    def fault(self, key: str, problem: str, remedy: str = "") -> InputError:
        return InputError(f"{self.file}: `{self.place}{key}` {problem}", remedy)

    def part(self, key: str) -> "Document":
        """An object inside this one; empty if it is absent."""
        return self._object(key, self.content.get(key))

    def parts(self, key: str) -> list["Document"]:
        value = self.content.get(key) or []
        items = value if isinstance(value, list) else [value]
        return [self._object(f"{key}[{number}]", item) for number, item in enumerate(items)]

    def text(self, key: str) -> str | None:
        value = self.content.get(key)
        return None if value is None else str(value).strip()

    def is_true(self, key: str) -> bool:
        return (self.text(key) or "").lower() == "true"

    def number(self, key: str) -> float | None:
        """None for what is absent, infinite or NaN."""
        return self._number(key, self.content.get(key))

    def numbers(self, key: str) -> list[float]:
        """Empty if it is absent. An item that is null, infinite or NaN is 0, as nothing was measured."""
        items = self.content.get(key) or []
        if not isinstance(items, list):
            raise self.fault(key, "is not a list")
        return [self._number(f"{key}[{position}]", item) or 0 for position, item in enumerate(items)]

    def count(self, key: str) -> int:
        number = self.number(key)
        if number is None or not number.is_integer():
            raise self.fault(key, "is missing or not a whole number")
        return int(number)

    def measured(self, key: str, scale: float = 1) -> float | None:
        """A time or a rate. vLLM and guidellm write 0 where they had nothing to measure."""
        number = self.number(key)
        return number * scale if number else None

    def _number(self, key: str, value: object) -> float | None:
        if value is None:
            return None
        try:
            number = float(str(value))
        except ValueError:
            raise self.fault(key, f"is {str(value)[:40]!r}, not a number") from None
        if number < 0:
            raise self.fault(key, "is negative")
        return number if math.isfinite(number) else None

    def _object(self, key: str, value: object) -> "Document":
        if value is not None and not isinstance(value, dict):
            raise self.fault(key, "is not an object")
        return Document(value or {}, self.file, f"{self.place}{key}.")


class ToolRun(NamedTuple):
    """One run of any tool, in tokendyno's metric names and definitions."""

    tool: str
    file: str
    values: Values
    completed: int
    failed: int = 0
    crash: Crash | None = None
    fault: str | None = None  # what else is wrong with it, such as "2 of 8 answers were empty"
    disturbed: bool = False
    counts_failures: bool = True  # if not, `failed` is 0 whatever happened
    undefined: frozenset[str] = frozenset()  # metrics that no run of this kind has
    headline: tuple[str, ...] = GATED_BY_DEFAULT  # those that are judged unless others are named
    caveats: tuple[str, ...] = ()
    settings: Mapping[str, str] = {}  # of the engine, where one call of the tool can sweep them
    case: str | None = None  # only tokendyno's runs and baselines have one
    # The rest is None where the file does not say.
    load: str | None = None
    model: str | None = None
    key: MeasurementKey | None = None
    device: str | None = None
    devices: int | None = None
    price_per_hour: str | None = None
    input_tokens: float | None = None  # per request, like the rest
    output_tokens: float | None = None
    answer_tokens: float | None = None  # what came back, where `output_tokens` may be only what was asked for
    retokenized: float | None = None  # the answer's text, counted again by the tool

    @property
    def answered(self) -> float | None:
        """The tokens of a mean answer, by the best count that there is."""
        return self.output_tokens if self.answer_tokens is None else self.answer_tokens

    @property
    def why_broken(self) -> str | None:
        """Why its figures say nothing about speed, or None if they do. Nothing else decides that."""
        if self.crash:
            return "the engine crashed"
        if self.failed:
            return f"{self.failed:,} of {self.completed + self.failed:,} requests failed"
        if self.fault:
            return self.fault
        if not self.completed:
            return "no request was completed"
        if 0 in (self.answered, self.retokenized):
            return "every answer was empty"
        return None

    def can_have(self, metric: str) -> bool:
        one_token = self.output_tokens == 1 and metric.startswith(("tpot_ms", "itl_ms"))
        return not (one_token or metric in self.undefined)


def load_name(requests: int | None, concurrency: float | None, rate: float | None) -> str | None:
    """The same words for the same load from any tool. Beside a rate, a concurrency is only a safety limit."""
    if rate:
        return f"{rate:.3g} requests/s"
    limits = [limit for limit in (requests, concurrency) if limit]
    return f"{min(limits):.0f} at once" if limits else None


def per_request(total: float | None, requests: int) -> float | None:
    return total / requests if total is not None and requests else None


def device_count(settings: Document) -> int | None:
    """Where another tool's file tells it: in the server's settings or the user's labels."""
    count = _size(settings, _COUNT)
    if count:
        return count
    tensor = _size(settings, _TENSOR_PARALLEL)
    pipeline = _size(settings, _PIPELINE_PARALLEL)
    data = _size(settings, _DATA_PARALLEL)
    if not (tensor or pipeline or data):
        return None
    if settings.is_true("enable_dp_attention") and not settings.has("attn_dp_size"):
        data = 1  # older SGLang counts as `dp_size` the groups inside its tensor-parallel devices
    return (tensor or 1) * (pipeline or 1) * (data or 1)


def _size(settings: Document, spellings: tuple[str, ...]) -> int | None:
    """Labels are free text, so one that is no number only leaves the count unknown."""
    for key in spellings:
        text = (settings.text(key) or "").removesuffix(".0")
        if text.isdecimal() and len(text) < 9:
            return int(text)
    return None
