from dataclasses import replace

import numpy as np
import pytest

from tests.measure.load.replay import record_of, replay
from tests.measure.load.wire_server import DONE, event, text, usage
from tests.support import factories
from tokendyno.analysis.metrics import load_values, values
from tokendyno.data.catalog import METRICS
from tokendyno.data.evidence import DeviceSample, Evidence, Facts, UsageSample
from tokendyno.data.records import OfflineResult
from tokendyno.data.workload import Goodput, Sweep


def stream(ttft_ms, gap_ms=10, tokens=5):
    return [*((ttft_ms + k * gap_ms, text(f" w{k}")) for k in range(tokens)), (9000, usage(tokens) + DONE)]


def measured(record):
    return {name: value for name, value in values(record).items() if value is not None}


def test_percentiles_interpolate_and_gaps_stay_within_a_request():
    found = load_values(replay(stream(100), stream(200, 30), stream(1000, tokens=1)))
    assert [found[f"ttft_ms.{name}"] for name in ("mean", "p50", "p90", "p99")] == pytest.approx(
        [1300 / 3, 200, 840, 984]
    )
    assert [found[name] for name in ("tpot_ms.mean", "itl_ms.mean", "itl_ms.p99")] == pytest.approx(
        [20, 20, 30]
    )
    assert (found["output_tokens_per_s"], found["requests_per_s"]) == pytest.approx((11, 3))


def test_a_failed_request_adds_no_tokens_and_no_latency():
    died = [(1, text("a")), (400, text("b")), (401, event(error="died"))]
    found = load_values(replay(stream(460), died))
    assert [found[name] for name in ("output_tokens_per_s", "ttft_ms.mean", "itl_ms.p99")] == pytest.approx(
        [10, 460, 10]
    )


@pytest.mark.parametrize("loads", [(), (replay(),), (replay([(1, DONE)]),)])
def test_what_was_not_measured_is_none(loads):
    assert values(record_of(*loads)) == dict.fromkeys(METRICS)


def test_goodput_counts_requests_within_both_limits():
    load = replay(stream(100), stream(100, tokens=1), stream(960), stream(100, 50), [(1, DONE)])
    assert load_values(load, Goodput(ttft_ms=200, tpot_ms=20))["goodput_per_s"] == pytest.approx(2)


@pytest.mark.parametrize("axis", ["concurrency", "rate"])
@pytest.mark.parametrize(("limit_ms", "highest"), [(250, 2), (500, 4), (50, 0)])
def test_a_sweep_gives_its_heaviest_step_and_its_highest_good_load(axis, limit_ms, highest):
    workload = factories.workload(sweep=Sweep(**{axis: (1, 4, 2)}), goodput=Goodput(ttft_ms=limit_ms))
    found = values(
        record_of(*(replay(stream(100 * load), **{axis: load}) for load in (1, 4, 2)), workload=workload)
    )
    assert (found["ttft_ms.p50"], found["highest_good_load"]) == (400, highest)


def test_values_from_around_the_load():
    metered = [DeviceSample(at=at, device="0", energy_j=5000 + 300 * at) for at in (0.1, 1.4)]
    polled = [
        DeviceSample(at=at, device="1", power_w=watts) for at, watts in ((-1, 60), (0.2, 200), (1.4, 200))
    ]
    evidence = Evidence(
        counters={"queue_s": 0.5, "queue_count": 10, "prefill_s": 1, "prefill_count": 0},
        devices=(*metered, *polled),
        usage=(UsageSample(at=0, memory_bytes=3_000_000), UsageSample(at=1)),
    )
    start = factories.start(startup_s=12, provenance=factories.provenance(facts=Facts(kv_capacity_tokens=99)))
    found = measured(record_of(replay(stream(1460)), evidence=evidence, start=start))
    expected = {"joules_per_token": 150, "queue_ms": 50, "peak_memory_mb": 3, "startup_s": 12}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert (found["kv_capacity_tokens"], "prefill_ms" in found) == (99, False)
    too_short_to_meter = record_of(replay(stream(460)), evidence=evidence)
    assert values(too_short_to_meter)["joules_per_token"] is None


@pytest.mark.parametrize(
    ("times", "joules"),
    [
        pytest.param((-1, 0.2, 1.3, 2.5), 150, id="idle time is left out"),
        pytest.param((-1, 2.5), None, id="read only while idle"),
        pytest.param((-1, 0.7, 2.5), None, id="read once"),
        pytest.param((-1, 0.25, 0.5, 2.5), None, id="read within two or three ticks of the counter"),
    ],
)
@pytest.mark.parametrize("field", ["energy_j", "power_w"])
def test_energy_is_right_or_absent(times, joules, field):
    def sample(at):  # 100 W when idle, and 500 W during the load of 1.5 s
        readings = {"energy_j": 100 * (at + 1) + 400 * min(max(at, 0), 1.5), "power_w": 100}
        readings["power_w"] += 400 * (0 <= at <= 1.5)
        return DeviceSample(at=at, device="0", **{field: readings[field]})

    record = record_of(replay(stream(1460)), evidence=Evidence(devices=tuple(map(sample, times))))
    assert values(record)["joules_per_token"] == pytest.approx(joules)


def test_an_offline_result_has_throughput_only():
    offline = OfflineResult(requests=8, input_tokens=128, output_tokens=64, seconds=2)
    assert measured(record_of(offline=offline)) == {"output_tokens_per_s": 32, "requests_per_s": 4}


def test_deriving_values_leaves_the_timings_alone():
    load = replay(stream(300), stream(100, 40))
    before = replace(load, chunk_times=load.chunk_times.copy(), first=load.first.copy())
    load_values(load)
    assert np.array_equal(load.chunk_times, before.chunk_times)
    assert np.array_equal(load.first, before.first)
