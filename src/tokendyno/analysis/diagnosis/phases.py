"""Queue, prefill and decode apart: they have different bounds, so a change rarely moves all three."""

from collections.abc import Iterator

from tokendyno.analysis import metrics
from tokendyno.analysis.diagnosis.findings.devices import slow_interconnect
from tokendyno.analysis.diagnosis.findings.speed import slow_paths
from tokendyno.analysis.roofline.efficiency import efficiency, work_done
from tokendyno.common.formatting import number, percent
from tokendyno.data.catalog import format_value
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Values

_PHASES = ("queue", "prefill", "decode")
_NEGLIGIBLE = 0.002  # of a request's time
_NOTICEABLE = 0.02  # of a phase's own time
_GAIN = 0.1  # a smaller difference between two single starts is not worth a word
_POOR_SCALING = 0.3  # of the gain that the added devices could bring
_POOR_SERVING = 0.7  # of the static throughput


def where_time_went(before: Values, after: Values) -> str | None:
    """Which phase of the mean request took the extra time. None if none did, or none is known."""
    old, new = _engine_phases(before), _engine_phases(after)
    if not (old and new):
        old, new = _client_phases(before), _client_phases(after)
    if not (old and new):
        return None
    growth = {phase: new[phase] - old[phase] for phase in old}
    negligible = _NEGLIGIBLE * sum(old.values())
    slower = [phase for phase in old if growth[phase] > max(negligible, _NOTICEABLE * old[phase])]
    if not slower:
        return None
    changes = (f"{phase} {number(old[phase])} -> {number(new[phase])} ms" for phase in old)
    return f"the time went to {max(slower, key=growth.__getitem__)} (per request: {', '.join(changes)})"


def without_engine_times(values: Values) -> Values:
    return values | {f"{phase}_ms": None for phase in _PHASES}


def _engine_phases(values: Values) -> dict[str, float] | None:
    phases = {phase: values.get(f"{phase}_ms") for phase in _PHASES}
    known = {phase: time for phase, time in phases.items() if time is not None}
    return known if known == phases else None


def _client_phases(values: Values) -> dict[str, float] | None:
    first, whole = values.get("ttft_ms.mean"), values.get("e2e_ms.mean")
    return {"queue or prefill": first, "decode": whole - first} if first and whole else None


def compare_phases(case: Record, against: Record) -> tuple[str, ...]:
    """Notes on a comparison, from one start of each side."""
    ours, theirs = metrics.values(case), metrics.values(against)
    speeds = ours.get("output_tokens_per_s"), theirs.get("output_tokens_per_s")
    ratio = speeds[0] / speeds[1] if speeds[0] and speeds[1] else None
    notes = (
        *_by_phase(ours, theirs, (case, against)),
        _scaling(case, against, ratio) if ratio else None,
        _static_against_served(case, against, ratio) if ratio else None,
        *_kernels(case, against),
        *_caveats(case, against),
    )
    return tuple(note for note in notes if note)


def _by_phase(ours: Values, theirs: Values, records: tuple[Record, Record]) -> Iterator[str]:
    for phase, metric, label in (("prefill", "ttft_ms.p50", "TTFT"), ("decode", "tpot_ms.p50", "TPOT")):
        our_ms, their_ms = ours.get(metric), theirs.get(metric)
        if our_ms and their_ms:
            change = our_ms / their_ms - 1
            verdict = "about the same" if abs(change) < _GAIN else "slower" if change > 0 else "faster"
            figures = f"{label} {format_value(metric, our_ms)} against {format_value(metric, their_ms)}"
            yield f"{phase}: {verdict} ({figures}, {change:+.0%}, one start each){_bounds(phase, records)}"


def _bounds(phase: str, records: tuple[Record, Record]) -> str:
    known = filter(None, map(efficiency, records))
    costs = [(one.roofline.prefill if phase == "prefill" else one.roofline.decode)(one.work) for one in known]
    if len(costs) < len(records):
        return ""
    ours, theirs = costs
    bound = " against ".join(dict.fromkeys((ours.bound_by, theirs.bound_by)))
    times = " against ".join(dict.fromkeys(f"{number(1000 * cost.seconds)} ms" for cost in costs))
    return f"; bound by {bound}, at best {times}"


def _scaling(case: Record, against: Record, ratio: float) -> str | None:
    few, many = sorted((case, against), key=lambda record: record.case.target.devices)
    small, large = few.case.target, many.case.target
    alike = all(getattr(small, key) == getattr(large, key) for key in ("model", "quantization", "hardware"))
    if small.devices == large.devices or not alike or few.case.workload != many.case.workload:
        return None
    gain = ratio if many is case else 1 / ratio
    note = f"scaling: {large.devices} devices give {gain:.2f} times the throughput of {small.devices}"
    # At a fixed rate, the throughput is the rate.
    if few.case.workload.rate or gain - 1 >= _POOR_SCALING * (large.devices / small.devices - 1):
        return note
    link = slow_interconnect(many)
    return f"poor {note}; {link.message if link else 'a replica per device group would serve more'}"


def _static_against_served(case: Record, against: Record, ratio: float) -> str | None:
    if bool(case.offline) == bool(against.offline):
        return None
    share = 1 / ratio if case.offline else ratio
    basis = "both as output tokens over prefill and decode time"
    note = f"served throughput is {percent(share)} of static, {basis}"
    return f"{note}; the rest is lost in scheduling, queueing or HTTP" if share < _POOR_SERVING else note


def _kernels(case: Record, against: Record) -> Iterator[str]:
    ours, theirs = case.start.provenance.facts.choices, against.start.provenance.facts.choices
    for name in ours:
        if name in theirs and ours[name] != theirs[name]:
            yield f"{name}: {ours[name]} against {theirs[name]}"
    quantizations = {record.case.target.quantization for record in (case, against)}
    if len(quantizations) > 1 and "kernel" in ours and ours["kernel"] == theirs.get("kernel"):
        yield f"caveat: both ran the same kernel, {ours['kernel']}"


def _caveats(case: Record, against: Record) -> Iterator[str]:
    sides = (case, against)
    if any("eager_mode" in slow_paths(record) for record in sides):
        yield "caveat: eager mode adds launch overhead to every step, which can hide a kernel's gain"
    works = [done[0] for record in sides if (done := work_done(record))]
    cached = max((work.cached_tokens / (work.input_tokens or 1) for work in works), default=0)
    if cached > _GAIN:
        yield f"caveat: {percent(cached)} of the prompt tokens repeat, so a prefix cache hides prefill"
    if any(map(slow_interconnect, sides)):
        yield "caveat: traffic between the devices crosses the host, which no quantization speeds up"
    lengths = {(side.case.workload.input_tokens, side.case.workload.output_tokens) for side in sides}
    if len(lengths) > 1:
        yield "caveat: the two workloads have different lengths"
