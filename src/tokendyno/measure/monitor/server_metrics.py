"""An engine's Prometheus page over one load: how its counters grew, and its gauges over time."""

import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from tokendyno.common.web import Headers, get, server_root
from tokendyno.data.evidence import Counter, Evidence, Gauge, ServerSample
from tokendyno.measure.monitor.metrics_page import EngineNumber, Page, parse_page
from tokendyno.measure.monitor.series import Series

_TIMEOUT_S = 2


def _first_present(names: tuple[str, ...], page: Page) -> str | None:
    return next((name for name in names if name in page), None)


class ServerWatch:
    def __init__(
        self,
        url: str,
        headers: Headers | None,
        counters: Mapping[Counter, tuple[str, ...]],
        gauges: Mapping[Gauge, tuple[str, ...]],
        engine_metrics: Sequence[str] = (),
    ) -> None:
        self._url = server_root(url) + "/metrics"
        self._headers = headers
        self._counters = counters
        self._gauges = gauges
        self._names = {name for names in (*counters.values(), *gauges.values()) for name in names}
        self._numbers = {metric: EngineNumber(metric) for metric in engine_metrics}
        self._has_page = True
        self._before: str | None = None
        self._after: str | None = None
        self._series: Series[ServerSample] = Series()

    def _page(self) -> str | None:
        wanted = self._has_page and (self._names or self._numbers)
        reply = get(self._url, self._headers, _TIMEOUT_S) if wanted else None
        if reply and reply.status == HTTPStatus.TEMPORARY_REDIRECT and not self._url.endswith("/"):
            self._url += "/"  # where the page is a mounted application, as in early vLLM
            return self._page()
        if reply and reply.status in (HTTPStatus.NOT_FOUND, HTTPStatus.NOT_IMPLEMENTED):
            self._has_page = False
        return reply.text if reply and reply.status == HTTPStatus.OK else None

    def read(self, first: bool, last: bool) -> None:
        text = self._page()
        if first:
            self._before = text
        if last:
            self._after = text
        page = parse_page(text or "", self._names)
        gauges: dict[str, float] = {
            # Data-parallel engines each have a cache, and the fullest is the one that preempts.
            gauge: (max if gauge == "kv_used" else sum)(page[name])
            for gauge, names in self._gauges.items()
            if (name := _first_present(names, page))
        }
        for metric, number in self._numbers.items():
            if text and (level := number.level(text)) is not None:
                gauges[metric] = level
        if gauges:
            self._series.add(ServerSample(at=time.time(), gauges=gauges))

    def samples(self) -> tuple[ServerSample, ...]:
        return tuple(self._series.items)

    def evidence(self) -> Evidence:
        grown, means, unread = self.growth(), dict[str, float](), dict[str, str]()
        for metric, number in self._numbers.items():
            if self._before is None or self._after is None:
                unread[metric] = (
                    "the page did not answer" if self._has_page else "the engine has no such page"
                )
                continue
            found = number.between(self._before, self._after)
            if isinstance(found, str):
                unread[metric] = found
            elif found is not None:
                (means if number.is_histogram(self._after) else grown)[metric] = found
        return Evidence(counters=grown, means=means, unread=unread, server=self.samples())

    def growth(self) -> dict[str, float]:
        """Empty unless both ends were read: part of a load's count would pass for the whole."""
        if self._before is None or self._after is None:
            return {}
        before, after = (parse_page(text, self._names) for text in (self._before, self._after))
        grown = {
            # Some engines list a counter only once it has counted something.
            counter: sum(after[name]) - sum(before.get(name, ()))
            for counter, names in self._counters.items()
            if (name := _first_present(names, after))
        }
        return {counter: value for counter, value in grown.items() if value >= 0}  # else it was reset
