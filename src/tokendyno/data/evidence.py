"""What was seen around a load: the devices, the engine's processes, its metrics page and its log."""

from typing import Literal

from tokendyno.data.base import IfSet, Spec

Counter = Literal[
    "prompt_tokens", "output_tokens", "preemptions", "cache_hit_tokens", "cache_query_tokens",
    "queue_s", "queue_count", "prefill_s", "prefill_count", "decode_s", "decode_count",
    "draft_tokens", "accepted_draft_tokens",
]  # fmt: skip
Gauge = Literal["running", "waiting", "kv_used"]  # kv_used is a fraction


class Device(Spec):
    id: str  # what the vendor's visible-devices variable accepts
    name: str
    memory_bytes: int | None = None
    driver: str | None = None


class DeviceSample(Spec):
    at: float  # Unix time, as in all samples
    device: str
    utilization: float | None = None  # a fraction
    memory_bytes: int | None = None
    power_w: float | None = None
    energy_j: float | None = None  # cumulative
    clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    throttled_by: tuple[str, ...] = ()  # only reasons that taint a run: power capping and idling are normal
    ecc_errors: int | None = None  # uncorrected, cumulative
    xids: tuple[int, ...] = ()


class ServerSample(Spec):
    at: float
    gauges: dict[str, float]  # by `Gauge`, or by the name of an engine metric


class UsageSample(Spec):
    at: float
    cores: float | None = None  # in use by all the engine's processes since the sample before
    memory_bytes: int | None = None


class ThreadUsage(Spec):
    """One of the busiest engine threads, over the load."""

    process: str
    pid: int
    thread: str
    cores: float  # running, or queued for a core
    idle_cores: float | None = None  # the same thread with no load; high means that it only spins


class Evidence(Spec):
    counters: dict[str, float] = {}  # growth over the load, by `Counter` or by the name of an engine metric
    means: IfSet[dict[str, float]] = {}  # of what each engine metric that is a histogram saw in the load
    unread: IfSet[dict[str, str]] = {}  # why the page gave nothing for an engine metric
    server: tuple[ServerSample, ...] = ()
    devices: tuple[DeviceSample, ...] = ()
    usage: tuple[UsageSample, ...] = ()
    threads: tuple[ThreadUsage, ...] = ()
    runnable_s: float | None = None  # that all the engine's threads spent on a core, or queued for one
    starved_s: IfSet[float] = 0  # that its busy threads were queued while other programs had the cores
    queue_ms: tuple[float, ...] = ()  # per request, where the log tells (TGI)
    slow_paths: dict[str, str] = {}  # as in `Facts`, but logged during the load


class Facts(Spec):
    """What the engine says about itself. Whatever is absent is unknown."""

    version: str | None = None
    commit: str | None = None
    choices: dict[str, str] = {}  # kernel, attention, moe, graphs, prefix_caching, dtype, kv_dtype, ...
    kv_capacity_tokens: int | None = None
    slow_paths: dict[str, str] = {}  # kind: the line that shows it
    warnings: tuple[str, ...] = ()  # without times and process ids, so that two starts can be compared
    packages: dict[str, str] = {}


class Crash(Spec):
    kind: str
    line: str
    remedy: str = ""
    runner_fault: bool = False  # a full disk, a gated model or a busy device is not the build's doing
    finished: int | None = None  # requests, when it happened under load
    requests: int | None = None
    after_s: float | None = None  # from the start of the load
    log_tail: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        return f"{self.kind}: {self.line}"
