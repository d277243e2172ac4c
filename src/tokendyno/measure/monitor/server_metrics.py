"""An engine's Prometheus page over one load: how its counters grew, and its gauges over time."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from http import HTTPStatus

from prometheus_client.parser import text_string_to_metric_families

from tokendyno.common.web import Headers, get, server_root
from tokendyno.data.evidence import Counter, Gauge, ServerSample
from tokendyno.measure.monitor.series import Series

Page = dict[str, list[float]]  # a sample name's values, one a set of labels
_TIMEOUT_S = 2


def parse_page(text: str, names: Collection[str]) -> Page:
    page: Page = defaultdict(list)
    prefixes = tuple(name + follower for name in names for follower in "{ \t")
    # Line by line: a page is mostly histogram buckets, and one odd line must not cost the others.
    for line in text.splitlines():
        if line.startswith(prefixes):
            with suppress(ValueError, IndexError):
                for family in text_string_to_metric_families(line):
                    for sample in family.samples:
                        if math.isfinite(sample.value):
                            page[sample.name].append(sample.value)
    return dict(page)


def _first_present(names: tuple[str, ...], page: Page) -> str | None:
    return next((name for name in names if name in page), None)


class ServerWatch:
    def __init__(
        self,
        url: str,
        headers: Headers | None,
        counters: Mapping[Counter, tuple[str, ...]],
        gauges: Mapping[Gauge, tuple[str, ...]],
    ) -> None:
        self._url = server_root(url) + "/metrics"
        self._headers = headers
        self._counters = counters
        self._gauges = gauges
        self._names = {name for names in (*counters.values(), *gauges.values()) for name in names}
        self._before: Page | None = None
        self._after: Page | None = None
        self._series: Series[ServerSample] = Series()

    def _page(self) -> Page | None:
        reply = get(self._url, self._headers, _TIMEOUT_S) if self._names else None
        if reply and reply.status == HTTPStatus.TEMPORARY_REDIRECT and not self._url.endswith("/"):
            self._url += "/"  # where the page is a mounted application, as in early vLLM
            return self._page()
        if reply and reply.status in (HTTPStatus.NOT_FOUND, HTTPStatus.NOT_IMPLEMENTED):
            self._names = set()
        return parse_page(reply.text, self._names) if reply and reply.status == HTTPStatus.OK else None

    def read(self, first: bool, last: bool) -> None:
        page = self._page()
        if first:
            self._before = page
        if last:
            self._after = page
        gauges: dict[str, float] = {
            # Data-parallel engines each have a cache, and the fullest is the one that preempts.
            gauge: (max if gauge == "kv_used" else sum)(page[name])
            for gauge, names in self._gauges.items()
            if page and (name := _first_present(names, page))
        }
        if gauges:
            self._series.add(ServerSample(at=time.time(), gauges=gauges))

    def samples(self) -> tuple[ServerSample, ...]:
        return tuple(self._series.items)

    def growth(self) -> dict[str, float]:
        """Empty unless both ends were read: part of a load's count would pass for the whole."""
        if self._before is None or self._after is None:
            return {}
        grown = {
            # Some engines list a counter only once it has counted something.
            counter: sum(self._after[name]) - sum(self._before.get(name, ()))
            for counter, names in self._counters.items()
            if (name := _first_present(names, self._after))
        }
        return {counter: value for counter, value in grown.items() if value >= 0}  # else it was reset
