"""Streams read against a scripted clock, so that every figure is exact on any machine."""

from tests.support import factories
from tokendyno.data.timings import LoadInfo
from tokendyno.measure.load.endpoint import Request
from tokendyno.measure.load.recorder import Recorder
from tokendyno.measure.load.stream import Stream


def replay(*streams, asked_input=16, asked_output=8, reader=Stream, **info):
    """Each stream is a list of (milliseconds, bytes). All were sent at 0."""
    recorder = Recorder()
    for index, chunks in reversed(list(enumerate(streams))):
        request = Request(index, 0.0, b"", asked_input, asked_output)
        request.sent, request.stream = 0.0, reader()
        for at_ms, chunk in chunks:
            request.stream.feed(chunk, at_ms / 1e3)
        request.stream.close()
        recorder.add(request)
    return recorder.timings(LoadInfo(started_at=0, **info), 0.0)


def record_of(*loads, target=None, workload=None, **fields):
    case = factories.case(target=target or factories.target(), workload=workload or factories.workload())
    return factories.record(case=case, loads=loads, **fields)
