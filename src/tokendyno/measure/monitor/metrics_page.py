"""Reads numbers off the text of a Prometheus page."""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families

from tokendyno.data.catalog import engine_metric

Page = dict[str, list[float]]  # a sample name's values, one a set of labels
_COUNTED = ("_total", "_sum", "_count", "_bucket")  # the endings of counters, where the page gives no type
_ANY_NAME = re.compile(r"^(?:# TYPE )?([A-Za-z_][\w:]*)", re.MULTILINE | re.ASCII)


def parse_page(text: str, names: Collection[str], labels: Mapping[str, str] | None = None) -> Page:
    """Only the samples that have these `labels`."""
    page: Page = defaultdict(list)
    prefixes = tuple(name + follower for name in names for follower in "{ \t")
    # Line by line: a page is mostly histogram buckets, and one odd line must not cost the others.
    for line in text.splitlines():
        if line.startswith(prefixes):
            with suppress(ValueError, IndexError):
                for family in text_string_to_metric_families(line):
                    for sample in family.samples:
                        if math.isfinite(sample.value) and (labels or {}).items() <= sample.labels.items():
                            page[sample.name].append(sample.value)
    return dict(page)


class EngineNumber:
    """An engine metric that a user has named. It is summed over the labels that the name leaves open."""

    def __init__(self, metric: str) -> None:
        named = engine_metric(metric)
        assert named
        self._name, self._labels = named.name, named.labels

    def is_histogram(self, text: str) -> bool:
        return self._type(text) in ("histogram", "summary")

    def level(self, text: str) -> float | None:
        """Of a gauge."""
        return self._sum(text) if self._type(text) == "gauge" else None

    def between(self, before: str, after: str) -> float | str | None:
        """A counter's growth or a histogram's mean, or else why there is none. None for a gauge."""
        if self.is_histogram(after):
            total, count = (self._growth(before, after, ending) for ending in ("_sum", "_count"))
            if isinstance(total, str) or isinstance(count, str):
                return total if isinstance(total, str) else count
            return total / count if count else "it observed nothing during the load"
        if self._type(after) == "counter":
            # OpenMetrics declares a counter without the ending that its samples have.
            return self._growth(before, after, "_total" if parse_page(after, [f"{self._name}_total"]) else "")
        return self._why_absent(after) if self._sum(after) is None else None

    def _growth(self, before: str, after: str, ending: str = "") -> float | str:
        now = self._sum(after, ending)
        if now is None:
            # One that has labels is declared at once, but listed only when it has counted something.
            is_new = self._declared(after) and not parse_page(after, [self._name + ending])
            return 0.0 if is_new else self._why_absent(after)
        grown = now - (self._sum(before, ending) or 0)
        return grown if grown >= 0 else "it fell during the load, as when it is reset"

    def _sum(self, text: str, ending: str = "") -> float | None:
        values = parse_page(text, [self._name + ending], self._labels).get(self._name + ending)
        return sum(values) if values else None

    def _declared(self, text: str) -> str | None:
        found = re.search(rf"^# TYPE {self._name} (counter|gauge|histogram|summary)\b", text, re.MULTILINE)
        return found[1] if found else None

    def _type(self, text: str) -> str:
        return self._declared(text) or ("counter" if self._name.endswith(_COUNTED) else "gauge")

    def _why_absent(self, text: str) -> str:
        names = set(_ANY_NAME.findall(text))
        if self._name in names:
            return "the page has no value for it" + (" with those labels" if self._labels else "")
        near = difflib.get_close_matches(self._name, names)
        return "the page does not list it" + (f", but has {', '.join(near)}" if near else "")
