"""The names of recorded values, and which way is better for each."""

import re
from collections.abc import Collection
from typing import NamedTuple

from tokendyno.common.errors import InputError, suggest
from tokendyno.common.formatting import number

# Raise when a definition in docs/metrics.md changes: older baselines become incomparable.
DEFINITIONS_VERSION = 1


class Metric(NamedTuple):
    label: str
    unit: str
    higher_is_better: bool


LATENCIES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "itl_ms": "ITL", "e2e_ms": "end-to-end"}
TURN_LATENCIES = {"first_turn_ttft_ms": "first TTFT", "later_turn_ttft_ms": "later TTFT"}
STATISTICS = ("mean", "p50", "p90", "p99")
SHARE = "share"  # the unit of a fraction from 0 to 1. It changes by points, since it may well be 0

COST = "cost_per_million_tokens"

_LABEL = re.compile(r"""\s*(\w+)\s*=\s*"([^"\\\x00-\x1f]*)"\s*(?:,|(?=}))""", re.ASCII)
_ON_THE_PAGE = rf"(?P<name>[A-Za-z_][\w:]*)(?:{{(?P<labels>(?:{_LABEL.pattern})*)}})?"
_ENGINE_METRIC = re.compile(rf"(?P<better>(?i:higher|lower)):{_ON_THE_PAGE}", re.ASCII)


class EngineMetric(NamedTuple):
    """A number on the engine's `/metrics` page, named like `lower:NAME{LABEL="VALUE"}`.

    The name says which way is better, so a baseline or a history needs no matrix to be understood.
    """

    better: str
    name: str
    labels: dict[str, str]

    @property
    def selector(self) -> str:
        labels = ",".join(f'{label}="{value}"' for label, value in sorted(self.labels.items()))
        return f"{self.name}{{{labels}}}" if labels else self.name


def engine_metric(metric: str) -> EngineMetric | None:
    found = _ENGINE_METRIC.fullmatch(metric)
    if not found:
        return None
    labels = dict(_LABEL.findall((found["labels"] or "") + "}"))
    return EngineMetric(found["better"].lower(), found["name"], labels)


class _Catalog(dict[str, Metric]):
    """It lists our own metrics, and also knows every engine metric by its name."""

    def __missing__(self, metric: str) -> Metric:
        if not (own := engine_metric(metric)):
            raise KeyError(metric)
        return Metric(own.selector, "", own.better == "higher")

    def __contains__(self, metric: object) -> bool:
        return super().__contains__(metric) or bool(engine_metric(str(metric)))


METRICS = _Catalog({
    "output_tokens_per_s": Metric("output tokens/s", "", True),
    "input_tokens_per_s": Metric("input tokens/s", "", True),
    "requests_per_s": Metric("requests/s", "", True),
    **{
        f"{name}.{statistic}": Metric(f"{label} {statistic}", "ms", False)
        for name, label in (LATENCIES | TURN_LATENCIES).items()
        for statistic in STATISTICS
    },
    "cached_share": Metric("cached share", SHARE, True),
    "draft_acceptance": Metric("draft acceptance", SHARE, True),
    "valid_share": Metric("valid answers", SHARE, True),
    "goodput_per_s": Metric("good requests/s", "", True),
    "highest_good_load": Metric("highest good load", "", True),
    "good_tokens_per_s": Metric("good tokens/s", "", True),
    "startup_s": Metric("start-up", "s", False),
    "kv_capacity_tokens": Metric("KV capacity", "tokens", True),
    "joules_per_token": Metric("energy per token", "J", False),
    "queue_ms": Metric("time in queue", "ms", False),
    "prefill_ms": Metric("time in prefill", "ms", False),
    "decode_ms": Metric("time in decode", "ms", False),
    "peak_memory_mb": Metric("peak host memory", "MB", False),
    COST: Metric("cost/1M tokens", "", False),
})  # fmt: skip

# Tails are about 2.5 times as noisy as medians, so they are shown but gated only on request.
GATED_BY_DEFAULT = ("output_tokens_per_s", "ttft_ms.p50", "tpot_ms.p50")
OF_POOLING = ("input_tokens_per_s", "e2e_ms.p50")
OF_A_SEARCH = ("highest_good_load", "good_tokens_per_s")

TOLERANCE = 0.05
# Waiting depends on how requests fall into batches, and start-up on disks and caches.
_NOISIER = ("ttft_ms", *TURN_LATENCIES, "queue_ms", "prefill_ms", "startup_s")
_TAILS = ("p90", "p99")

# Its value is one of a sweep's steps, or 0. A mean of several would be a load that was never sent.
HIGHEST_GOOD_LOAD = "highest_good_load"

# A profile of the engine under load says nothing about these.
NOT_OF_SPEED = ("startup_s", "kv_capacity_tokens", "peak_memory_mb", "cached_share", "valid_share")


def metric_named(text: str, others: Collection[str] = ()) -> str:
    """The one spelling of a metric that a user has typed, or of one of the `others`."""
    text = text.strip()
    if own := engine_metric(text):
        return f"{own.better}:{own.selector}"
    names = (*others, *METRICS)
    if text.lower() in names:
        return text.lower()
    problem, nearest = f"unknown metric {text[:200]!r}", suggest(text[:200], names)
    if text.lower().startswith(("higher:", "lower:")):
        raise InputError(problem, """name an engine's metric like lower:NAME or lower:NAME{LABEL="VALUE"}""")
    if re.fullmatch(_ON_THE_PAGE, text):
        ways = f"lower:{text} or higher:{text}"
        remedy = f"for a number on the engine's /metrics page, say which way is better: {ways}"
        raise InputError(problem if ":" in text else f"{problem}; {nearest}", remedy)
    raise InputError(f"{problem}; {nearest}")


def label(metric: str) -> str:
    return METRICS[metric].label if metric in METRICS else metric


def is_share(metric: str) -> bool:
    return metric in METRICS and METRICS[metric].unit == SHARE


def usual_tolerance(metric: str) -> float:
    """Doubled for a metric that is about 2.5 times as noisy as throughput, and again for a tail."""
    name, _, statistic = metric.partition(".")
    return TOLERANCE * (2 if name in _NOISIER else 1) * (2 if statistic in _TAILS else 1)


def format_change(metric: str, change: float) -> str:
    return f"{100 * change:+.1f} points" if is_share(metric) else f"{change:+.1%}"


def format_value(metric: str, value: float | None) -> str:
    if value is not None and is_share(metric):
        return f"{value:.1%}"
    unit = METRICS[metric].unit if value is not None and metric in METRICS else ""
    return f"{number(value)} {unit}".rstrip()
