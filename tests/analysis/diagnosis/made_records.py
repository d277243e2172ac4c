"""Records made up for tests. None was measured."""

import numpy as np

from tests.support import factories
from tokendyno.analysis.diagnosis import diagnose
from tokendyno.data.evidence import DeviceSample, Evidence, Facts, ThreadUsage
from tokendyno.data.records import ModelInfo
from tokendyno.data.specs import Hardware
from tokendyno.data.timings import LoadInfo, Timings

H100 = "NVIDIA H100 80GB HBM3"
GPU = Hardware(name="gpu", accelerator="nvidia")


def timings(sent, first, last, input_tokens=128, output_tokens=128, cached_tokens=-1, ok=True, **info):
    sent, first, last = (np.array(times, float) for times in np.broadcast_arrays(sent, first, last))

    def each(value):
        return np.broadcast_to(value, sent.shape).copy()

    return Timings(
        info=LoadInfo(started_at=0, **info),
        due=sent,
        sent=sent,
        first=first,
        last=last,
        ok=each(ok),
        asked_input=each(input_tokens),
        asked_output=each(output_tokens),
        input_tokens=each(input_tokens),
        output_tokens=each(output_tokens),
        cached_tokens=each(cached_tokens),
        turn=each(0),
        hidden_tokens=each(0),
        later_choices=np.empty(0, np.int64),
        chunk_times=np.linspace(first, last, output_tokens, axis=1).ravel(),
        chunk_offsets=np.arange(len(sent) + 1) * output_tokens,
    )


def batched(requests, concurrency, ttft_s, tpot_s, output_tokens=128, **more):
    """Every open request is served at once."""
    lifetime = ttft_s + tpot_s * (output_tokens - 1)
    sent = np.arange(requests) // concurrency * lifetime
    return timings(
        sent, sent + ttft_s, sent + lifetime, output_tokens=output_tokens, concurrency=concurrency, **more
    )


def admitted(requests, concurrency, every_s, ttft_s, tpot_s, output_tokens=128, **more):
    """One request is let in at a time, however many are open."""
    first = ttft_s + np.arange(requests) * every_s
    last = first + tpot_s * (output_tokens - 1)
    sent = np.concatenate([np.zeros(concurrency), last])[:requests]
    return timings(sent, first, last, output_tokens=output_tokens, concurrency=concurrency, **more)


def made(*loads, config=None, device=H100, target=None, workload=None, facts=None, start=None, **fields):
    served = factories.target(**{"engine": "vllm", "hardware": GPU, **(target or {})})
    lengths = {"input_tokens": 128, "output_tokens": 128}
    if loads and len(loads[0].sent):
        lengths = {"input_tokens": loads[0].asked_input[0], "output_tokens": loads[0].asked_output[0]}
    provenance = factories.provenance(target=served, device=device, facts=Facts(**facts or {}))
    return factories.record(
        case=factories.case(target=served, workload=factories.workload(**{**lengths, **(workload or {})})),
        start=factories.start(
            **{"provenance": provenance, "model": ModelInfo(config=config or {}), **(start or {})}
        ),
        loads=loads,
        **fields,
    )


def hot_thread(utilization=None, idle_cores=0.0, threads=1, **more):
    thread = ThreadUsage(process="python", pid=7, thread="main", cores=1.0, idle_cores=idle_cores)
    samples = [DeviceSample(at=at, device="0", utilization=utilization) for at in range(5)]
    return Evidence(threads=[thread] * threads, devices=samples, **more)


def findings(record):
    return {finding.kind: finding for finding in diagnose(record)}
