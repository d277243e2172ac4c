"""Results in the formats of other benchmark trackers."""

import json
import re
from collections.abc import Iterator

from tokendyno.data.catalog import METRICS
from tokendyno.data.verdicts import Outcome, Summary
from tokendyno.report.overview import gated_metrics


def bencher(summary: Summary) -> str:
    """Bencher Metric Format. The bounds are the lowest and highest start."""
    benchmarks: dict[str, dict[str, dict[str, float]]] = {}
    for case, metric, value, starts in _exported(summary):
        bounds = {"lower_value": min(starts), "upper_value": max(starts)} if len(starts) > 1 else {}
        benchmarks.setdefault(case, {})[re.sub(r"[^A-Za-z0-9]+", "-", metric)] = {"value": value, **bounds}
    return json.dumps(benchmarks, indent=1) + "\n"


def action_benchmark(summary: Summary) -> str:
    """For github-action-benchmark's `customSmallerIsBetter`. It knows one direction: rates are inverted."""
    entries = []
    for case, metric, value, _ in _exported(summary):
        label, unit, higher_is_better = METRICS[metric]
        if not higher_is_better:
            entries.append({"name": f"{case}: {label}", "unit": unit, "value": value})
        elif value > 0 and label.endswith("s/s"):
            name = f"{case}: time per {label.removesuffix('s/s')}"
            extra = f"{value:.5g} {label}"
            entries.append({"name": name, "unit": "ms", "value": 1000 / value, "extra": extra})
    return json.dumps(entries, indent=1) + "\n" if entries else ""  # the action refuses an empty list


def _exported(summary: Summary) -> Iterator[tuple[str, str, float, list[float]]]:
    """Each gated metric, with its median and its starts. Other trackers cannot tell a crash from a value."""
    for result in summary.cases:
        sound = [sample for sample in result.samples if sample.sound and sample.counts_alone]
        if result.outcome is Outcome.CRASHED or (result.samples and not sound):
            continue
        for metric in gated_metrics(result):
            value = result.metrics.get(metric)
            if value is not None:
                starts = (sample.values.get(metric) for sample in sound if sample.arm == "candidate")
                yield result.id, metric, value, [start for start in starts if start is not None]
