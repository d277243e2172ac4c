"""One start under load: survival, telemetry, energy, the ceiling, and answers alone against in a batch."""

import json
import statistics

import psutil
import pytest

from tests.gpu.host import HERE
from tokendyno.analysis.answers.drift import WRONG_DISTANCE, Drift
from tokendyno.analysis.metrics import duration_s
from tokendyno.analysis.roofline.efficiency import unchecked_efficiency
from tokendyno.data.answers import Reply
from tokendyno.data.catalog import GATED_BY_DEFAULT

pytestmark = pytest.mark.real

BLINK = {"prompts": 1, "input_tokens": 16, "output_tokens": 4}
BURST = {"prompts": 1024, "input_tokens": 16, "output_tokens": 8, "stability": True}


@pytest.fixture(scope="module")
def doctor(host):
    # Set by time, so that it is long enough to meter however fast the device is.
    steady = host.load | {"prompts": 10_000, "duration_s": 8 if host.on_gpu else 1}
    host.write_matrix({"steady": steady, "blink": BLINK, "burst": BURST}, linger_s=3 if host.on_gpu else 0)
    output = host.project.tokendyno("doctor")
    (host.recordings / "doctor.txt").write_text(output)
    return output


@pytest.fixture(scope="module")
def cases(host, doctor):
    """After `doctor`, which measures the peaks of a device that no table lists."""
    cases = host.run("load")
    shown = (*GATED_BY_DEFAULT, "joules_per_token", "startup_s")
    host.note(
        outcomes={name: case["outcome"] for name, case in cases.items()},
        findings={name: [one["kind"] for one in case["findings"]] for name, case in cases.items()},
        steady={metric: cases["steady"]["metrics"].get(metric) for metric in shown},
        answers_by_text={name: case["answers_checked"] for name, case in cases.items()},
    )
    return cases


def test_doctor_finds_the_device(host, doctor):
    assert host.devices[0].name in doctor
    assert doctor.endswith("Ready.\n")


def test_the_loads_are_served_and_1024_prompts_survive(host, cases):
    assert host.seen["outcomes"] == {"steady": "no_baseline", "blink": "no_baseline", "burst": "pass"}
    assert cases["burst"]["samples"][0]["completed"] == 1024
    assert cases["burst"]["provenance"]["device"] == host.devices[0].name
    assert "at 1,024 streams against alone" in cases["burst"]["answers_checked"]


def test_telemetry_shows_the_load(host, cases):
    host.need_gpu()
    record = host.record("load", cases["steady"])
    samples = record.evidence.devices
    assert len(samples) >= 3
    host.note(under_load=samples[len(samples) // 2].model_dump())
    assert max(sample.utilization for sample in samples) > 0
    assert min(sample.memory_bytes for sample in samples) > record.start.model.weight_bytes
    assert all(0 < sample.clock_mhz <= sample.max_clock_mhz for sample in samples)
    assert not any(sample.xids for sample in samples)


def test_the_energy_counter_agrees_with_the_power_readings(host, cases):
    host.need_gpu()
    record, values = host.record("load", cases["steady"]), cases["steady"]["metrics"]
    # A reading may be the mean of the last second, so the first ones still show the idle device.
    settled = record.loads[0].info.started_at + 1
    read = statistics.mean(sample.power_w for sample in record.evidence.devices if sample.at > settled)
    metered = values["joules_per_token"] * values["output_tokens_per_s"]
    host.note(watts={"metered": metered, "read": read})
    assert metered == pytest.approx(read, rel=0.25)


def test_a_load_under_a_second_has_a_speed_and_no_energy(host, cases):
    if duration_s(host.record("load", cases["blink"]).loads[0]) >= 1:
        pytest.skip("even four tokens took a second")
    assert cases["blink"]["metrics"]["output_tokens_per_s"] > 0
    assert cases["blink"]["metrics"]["joules_per_token"] is None


def test_the_load_stays_under_its_ceiling(host, cases):
    found = unchecked_efficiency(host.record("load", cases["steady"]))
    if not host.on_gpu and found is None:
        pytest.skip("the processor was too busy for `doctor` to measure its peaks")
    host.note(share_of_ceiling=found.share)
    assert 0 < found.share < 1


def test_no_engine_is_left_behind(host, cases):
    commands = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    assert [command for command in commands if str(host.model) in command] == []


def test_a_batch_moves_log_probabilities_less_than_a_wrong_answer_does(host):
    path = host.recordings / "replies.json"
    host.python(HERE / "batched_answers.py", host.model, host.accelerator.torch_device, path)
    asked = {how: tuple(Reply(**one) for one in some) for how, some in json.loads(path.read_text()).items()}
    alone = asked.pop("alone")
    drifts = {how: Drift(alone, replies) for how, replies in asked.items()}
    host.note(
        mean_logprob=statistics.mean(logprob for reply in alone for logprob in reply.logprobs),
        against_alone={
            how: {
                "distance": drift.distance,
                "largest_shift": max(shift for pair in drift.pairs for shift in pair.shifts),
                "differ": f"{sum(pair.parted for pair in drift.pairs)} of {len(drift.pairs)}",
            }
            for how, drift in drifts.items()
        },
    )
    for drift in drifts.values():
        assert sum(bool(pair.shifts) for pair in drift.pairs) == len(alone)
        assert drift.distance < WRONG_DISTANCE
