"""A client that is behind still knows how wrong its times may be, and keeps its memory bounded."""

import asyncio
from array import array
from time import perf_counter

import numpy as np
import pytest

from tests.measure.load.wire_server import text
from tokendyno.data.timings import LoadInfo
from tokendyno.measure.load import recorder
from tokendyno.measure.load.client_lag import LagMeter
from tokendyno.measure.load.endpoint import Request


def read_late(index=0):
    request = Request(index, 0, b"a long prompt", 1, 40)
    request.sent, request.end_age_s, request.blind_s = 0, 0.1, [0, np.inf]
    return request


@pytest.mark.parametrize(("tail_s", "least_ms", "most_ms"), [(0, 0, 6), (0.08, 79, 86)])
def test_a_body_that_ended_long_after_its_last_token_is_not_taken_for_that_token(tail_s, least_ms, most_ms):
    async def lag():
        meter, request, now = LagMeter(), read_late(), perf_counter()
        in_time = [now + 0.005 * token for token in range(30)]
        request.stream.times = array("d", in_time + [now + 0.005 * 39 + tail_s] * 10)
        meter.ended(request)
        meter.stop()
        return meter.lag(np.asarray(request.stream.times))

    assert least_ms <= asyncio.run(lag()).last_ms <= most_ms


def test_what_is_put_off_stays_within_its_bound_and_is_recorded_in_order(monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_WAITING_CHUNKS", 200)
    kept, requests = recorder.Recorder(), [read_late(index) for index in range(100)]
    for request in requests:
        request.stream.feed(text("a") * 3 + text("b", "stop"), request.index + 1.0)
        kept.add(request)
    assert 0 < sum(bool(request.stream.texts) for request in requests) <= 10
    assert not any(request.wire for request in requests)
    assert kept.timings(LoadInfo(started_at=0), 0).last.tolist() == list(range(1, 101))
