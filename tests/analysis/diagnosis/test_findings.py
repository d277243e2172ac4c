import re
from pathlib import Path

import numpy as np
import pytest

from tests.analysis.diagnosis import models
from tests.analysis.diagnosis.made_records import admitted, batched, findings, hot_thread, made, timings
from tests.support import factories
from tokendyno.analysis import diagnosis
from tokendyno.data.evidence import DeviceSample, Evidence, ServerSample, UsageSample
from tokendyno.data.records import WarmUp
from tokendyno.data.specs import Peaks, Policy
from tokendyno.engines import ENGINES

ARRIVALS = np.arange(200) / 200
JITTERED = ARRIVALS + np.random.default_rng(0).uniform(0.2, 0.23, 200)
SMALL = models.config("qwen2", 24, 896, 14, 2, 4864, 151936, tie_word_embeddings=True)


def test_every_finding_is_ranked_and_documented():
    source = "".join(path.read_text() for path in Path(*diagnosis.findings.__path__).glob("*.py"))
    kinds = set(re.findall(r"^def ([a-z]\w+)\(record: Record\) -> Finding", source, re.MULTILINE))
    assert kinds == {find.__name__ for find in diagnosis.FINDINGS}
    page = (Path(__file__).parents[3] / "docs/findings.md").read_text()
    assert all(f"| `{kind}` |" in page for kind in kinds)


@pytest.mark.parametrize(
    ("load", "config"),
    [
        pytest.param(batched(8, 1, 0.015, 0.007), models.LLAMA_8B, id="one stream"),
        pytest.param(batched(256, 32, 0.12, 0.009), models.LLAMA_8B, id="a batch"),
        pytest.param(batched(8, 1, 0.01, 0.0025), SMALL, id="a small model, bound by kernel launches"),
        pytest.param(
            admitted(1024, 1024, 0.012, 0.1, 0.024), models.LLAMA_8B, id="a burst above the batch limit"
        ),
        pytest.param(
            admitted(64, 32, 0.25, 0.25, 0.06, 16, input_tokens=8192), models.LLAMA_8B, id="long prompts"
        ),
    ],
)
def test_a_healthy_engine_is_quiet_though_its_thread_spins_on_the_device(load, config):
    assert findings(made(load, config=config, evidence=hot_thread(utilization=0.93))) == {}


@pytest.mark.parametrize("concurrency", [2, 4, 8, 64])
def test_one_request_at_a_time_is_no_batching(concurrency):
    load = admitted(4 * concurrency, concurrency, every_s=0.8, ttft_s=0.05, tpot_s=0.05, output_tokens=16)
    assert findings(made(load))["no_batching"].message.startswith(f"about 1 of {concurrency} streams")


def test_a_few_slots_for_many_streams_is_no_batching():
    load = admitted(32, 16, every_s=0.2, ttft_s=0.05, tpot_s=0.05, output_tokens=17)
    assert findings(made(load))["no_batching"].message.startswith("about 4 of 16 streams")


def test_a_saturated_memory_bus_does_not_excuse_no_batching():
    load = admitted(32, 8, every_s=0.8, ttft_s=0.01, tpot_s=0.006)
    assert list(findings(made(load, config=models.LLAMA_8B))) == ["no_batching"]


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(
            timings(np.arange(99) / 99, np.arange(99) / 99 + 5, np.arange(99) / 99 + 5.1), id="slow prefill"
        ),
        pytest.param(
            admitted(64, 32, 0.25, 0.25, 0.1, 4, input_tokens=8192), id="long prompts, short answers"
        ),
        pytest.param(timings(ARRIVALS, JITTERED, JITTERED + 0.003, output_tokens=4), id="jitter"),
        pytest.param(admitted(64, 32, 0.1, 0.1, 0), id="answers in one piece"),
        pytest.param(admitted(64, 32, 0.1, 0.1, 0, output_tokens=1), id="one token"),
        pytest.param(batched(64, 1, 1, 0.01), id="one stream"),
    ],
)
def test_few_decoding_streams_alone_are_not_no_batching(load):
    assert "no_batching" not in findings(made(load))


def test_a_sweep_is_judged_at_its_heaviest_step():
    steps = [admitted(16, open, 0.8, 0.05, 0.05, output_tokens=16) for open in (1, 8, 4)]
    assert "1 of 8" in findings(made(*steps))["no_batching"].message


def test_queue_time_that_climbs_by_whole_batches_is_healthy():
    assert findings(made(evidence=Evidence(queue_ms=[100 * (n // 4) + n for n in range(64)]))) == {}


SLOW = batched(8, 1, 0.1, 0.05)


def on_cpu(engine, memory_mb, **thread):
    evidence = hot_thread(usage=[UsageSample(at=0, memory_bytes=memory_mb << 20)], **thread)
    return made(SLOW, device="CPU", target={"engine": engine, "hardware": factories.CPU}, evidence=evidence)


@pytest.mark.parametrize(("tpot_s", "kinds"), [(0.2, []), (2, ["below_roofline"])])
def test_a_few_percent_of_the_ceiling_is_usual_on_a_cpu(tpot_s, kinds):
    start = {"measured_peaks": Peaks(bandwidth_gb_s=100, tflops=2)}
    load = batched(8, 8, 1, tpot_s)
    record = made(load, config=SMALL, device="CPU", target={"hardware": factories.CPU}, start=start)
    assert list(findings(record)) == kinds


def test_cpu_bound_far_below_the_ceiling_comes_before_the_symptom():
    found = findings(made(SLOW, config=models.LLAMA_8B, evidence=hot_thread(0.9)))
    assert list(found) == ["cpu_bound", "below_roofline"]
    assert "9% of the ceiling" in found["cpu_bound"].message


@pytest.mark.parametrize("device", ["NVIDIA H100 NVL", "NVIDIA GH200 480GB", "NVIDIA H800", "New GPU"])
def test_a_healthy_engine_is_cpu_bound_only_in_doubt_and_where_the_device_has_no_peaks(device):
    healthy = made(
        batched(256, 32, 0.12, 0.009), config=models.LLAMA_8B, device=device, evidence=hot_thread(0.9)
    )
    found = findings(healthy).get("cpu_bound")
    assert "no ceiling is known" in found.message if device == "New GPU" else found is None


def test_cpu_bound_for_an_unknown_server_that_holds_no_model():
    assert list(findings(on_cpu("openai", 30))) == ["cpu_bound"]


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(on_cpu("llamacpp", 100), id="an engine computing on a CPU"),
        pytest.param(on_cpu("openai", 900), id="an unknown server that holds a model"),
        pytest.param(on_cpu("openai", 30, threads=2), id="an unknown server with a busy thread pool"),
        pytest.param(on_cpu("openai", 30, idle_cores=1), id="spins with no load too"),
        pytest.param(
            made(SLOW, config=models.LLAMA_8B, evidence=hot_thread(1.0)), id="waits for slow kernels"
        ),
    ],
)
def test_a_busy_thread_with_an_excuse_is_not_cpu_bound(record):
    assert "cpu_bound" not in findings(record)


def gauges(kv_used, waiting):
    return [ServerSample(at=at, gauges={"kv_used": kv_used, "waiting": waiting}) for at in range(10)]


def test_kv_pressure():
    preempted = made(evidence=Evidence(counters={"preemptions": 12}), facts={"kv_capacity_tokens": 4096})
    assert "12 times; it holds 4,096 tokens" in findings(preempted)["kv_pressure"].message
    assert (
        "up to 40 requests"
        in findings(made(evidence=Evidence(server=gauges(0.99, 40))))["kv_pressure"].message
    )
    assert findings(made(evidence=Evidence(server=gauges(0.99, 0) + gauges(0.2, 40)))) == {}


def reserving(running, capacity, **target):
    """Sixty-four streams of 256 tokens, of which only `running` are admitted at a time."""
    first = 0.1 + np.arange(64) // running * 1.4
    samples = [
        ServerSample(at=at, gauges={"kv_used": 0.7, "running": running, "waiting": 64 - running})
        for at in range(10)
    ]
    fields = {"facts": {"kv_capacity_tokens": capacity}, "target": {"engine": "sglang"} | target}
    return findings(made(timings(0, first, first + 1.3), evidence=Evidence(server=samples), **fields))


def test_a_cache_that_is_reserved_for_whole_answers_is_full():
    found = reserving(8, 2100)
    assert "--mem-fraction-static" in found["kv_pressure"].advice
    assert "no_batching" not in found


@pytest.mark.parametrize(
    ("capacity", "target"),
    [(100_000, {}), (2100, {"devices": 4, "args": ("--attn-dp-size", "4")}), (2100, {"engine": "vllm"})],
)
def test_requests_that_wait_beside_room_in_the_cache_are_not_batched(capacity, target):
    assert reserving(8, capacity, **target).keys() & {"kv_pressure", "no_batching"} == {"no_batching"}


@pytest.mark.parametrize(
    ("engine", "args", "log", "fails"),
    [
        ("ollama", "", "offloaded 20/33 layers to GPU", True),
        ("ollama", "--num_gpu 20", "offloaded 20/33 layers to GPU", False),
        ("ollama", "", 'msg="inference compute" id=cpu library=cpu', True),
        ("llamacpp", "-ngl auto", "offloaded 20/33 layers to GPU", True),
        ("llamacpp", "-ngl 20", "offloaded 20/33 layers to GPU", False),
        ("llamacpp", "-ngl 99", "warning: no usable GPU found", True),
    ],
)
def test_layers_on_the_cpu_fail_a_devices_case_unless_they_were_asked_for(engine, args, log, fails):
    facts, target = dict(ENGINES[engine].facts([log], {})), {"engine": engine, "args": args.split()}
    assert findings(made(facts=facts, target=target))["slow_path"].fails == fails
    assert findings(made(facts=facts, target=target | {"hardware": factories.CPU})) == {}


def test_gpt_oss_driven_past_the_end_of_its_turn_is_named_with_the_way_out():
    error = "HTTP 500: Unexpected token 200002 while expecting start token 200006"
    load = timings(0, [1, 1], 2, ok=np.array([True, False]), errors={1: error})
    for record in (made(load), made(warm_up=WarmUp(requests=4, failed=3, error=error))):
        first = next(iter(findings(record).values()))
        assert first.kind == "past_end_of_turn"
        assert "ignore_eos: false" in first.advice
    may_stop = {"sampling": [{"extra": {"ignore_eos": False}}]}
    assert "past_end_of_turn" not in findings(made(load, workload=may_stop))


def test_slow_paths_quote_the_log_and_name_the_engines_option():
    facts = {"slow_paths": {"eager_mode": "Enforce eager set", "new_kind": "a line"}}
    finding = findings(made(facts=facts))["slow_path"]
    assert finding.message == 'device graphs are off ("Enforce eager set"); new kind ("a line")'
    assert "--enforce-eager" in finding.advice


def test_slow_paths_that_cost_nothing_here_are_quiet():
    facts = {"slow_paths": {"eager_mode": "eager", "slow_allreduce": "disabled"}}
    assert findings(made(facts=facts, target={"hardware": factories.CPU})) == {}


@pytest.mark.parametrize(
    ("devices", "link", "slow"), [(2, "SYS", True), (2, "NV", False), (1, "SYS", False), (2, None, False)]
)
def test_slow_interconnect(devices, link, slow):
    assert (
        "slow_interconnect" in findings(made(target={"devices": devices}, start={"interconnect": link}))
    ) == slow


def two_devices(**odd):
    """Device 1 has the odd readings, by sample."""
    good = {"clock_mhz": 1980, "max_clock_mhz": 1980, "ecc_errors": 3}
    count = len(next(iter(odd.values())))
    samples = [DeviceSample(at=at, device="0", **good) for at in range(count)]
    samples += [
        DeviceSample(at=at, device="1", **good | {name: odd[name][at] for name in odd}) for at in range(count)
    ]
    return made(evidence=Evidence(devices=samples))


def test_one_throttled_device_disturbs_the_start():
    finding = findings(two_devices(throttled_by=[(), ("hardware_thermal",)], clock_mhz=[1980, 400]))[
        "throttled_device"
    ]
    assert finding.disturbs
    assert (
        finding.message
        == "device 1 was throttled (hardware_thermal) for 50% of the load, down to 400 of 1,980 MHz"
    )
    assert findings(two_devices(throttled_by=[()] * 99 + [("hardware_thermal",)])) == {}


def test_dense_early_samples_do_not_inflate_a_blip():
    hot = [DeviceSample(at=at / 4, device="0", throttled_by=["hardware_thermal"]) for at in range(8)]
    cool = [DeviceSample(at=at, device="0") for at in range(2, 100, 2)]
    assert findings(made(evidence=Evidence(devices=hot + cool))) == {}


def test_device_errors_say_whom_to_suspect():
    assert "suspect the device" in findings(two_devices(ecc_errors=[3, 5]))["device_errors"].advice
    assert "Xid 79" in findings(two_devices(xids=[(), (79,)]))["device_errors"].message
    assert "kernel usually" in findings(two_devices(xids=[(31,), (43,)]))["device_errors"].advice


SOAK = {"duration_s": 600, "concurrency": 4}


def memory_over_time(megabytes, workload=SOAK):
    usage = [UsageSample(at=at, memory_bytes=round(1e6 * megabytes(at))) for at in range(600)]
    return findings(made(evidence=Evidence(usage=usage), workload=workload))


def test_a_leak_in_a_soak():
    assert "by 60 MB a minute" in memory_over_time(lambda at: 4000 + at)["memory_growth"].message
    assert memory_over_time(lambda at: 4000 + at, workload={}) == {}


@pytest.mark.parametrize(
    "megabytes",
    [lambda at: 4000 + 9 * min(at, 250), lambda at: 4000 + 900 * (at > 300), lambda at: 4000 + 9 * (at % 50)],
    ids=["levels off", "one jump", "collected"],
)
def test_growth_that_is_no_leak(megabytes):
    assert memory_over_time(megabytes) == {}


def soak(lifetimes, gaps=None, **info):
    sent = np.cumsum(lifetimes if gaps is None else gaps) - (lifetimes if gaps is None else gaps)
    return findings(made(timings(sent, sent + 0.05, sent + lifetimes, **info), workload=SOAK))


def test_throughput_decay():
    assert "fell by 3" in soak(np.linspace(1, 2, 400))["throughput_decay"].message
    assert soak(np.random.default_rng(0).uniform(0.5, 1.5, 400)) == {}
    assert soak(np.linspace(1, 2, 6)) == {}  # too short to tell
    assert "throughput_decay" not in soak(np.linspace(1, 2, 400) / 500)  # it lasts about a second


def test_fewer_arrivals_are_no_decay():
    assert soak(np.ones(400), gaps=np.linspace(1, 2, 400), rate=0.7) == {}


@pytest.mark.parametrize("policy", [{"metrics": ["joules_per_token"]}, {"at_most": {"joules_per_token": 1}}])
def test_energy_that_is_judged_but_absent_says_why(policy):
    def finding(seconds, watts, **policy):
        samples = [DeviceSample(at=at / 4, device="0", power_w=watts) for at in range(9)]
        record = made(timings([0], 0.1, seconds), evidence=Evidence(devices=samples))
        judged = record.replace(case=record.case.replace(policy=Policy(**policy)))
        return findings(judged).get("unmetered_energy")

    assert finding(0.5, 300, **policy).message.endswith("1 s apart within the load, which took 0.50 s")
    assert finding(2, None, **policy).message.endswith("a device's power could not be read")
    assert finding(2, 300, **policy) is None
    assert finding(0.5, 300) is None
