"""Against a stand-in amd-smi. Layouts follow amdsmi_cli/amdsmi_commands.py of ROCm 6.1 to 7."""

import json

import pytest

from tokendyno.common.errors import RunnerError
from tokendyno.data.evidence import Device
from tokendyno.data.specs import Hardware
from tokendyno.launch.accelerators.amd import Amd

MI300X = Hardware(name="mi300x", accelerator="amd", device="MI300X")
NODES = [4, 2, 3, 5]  # so HIP's 0, 1, 2 and 3 are amd-smi's 1, 2, 0 and 3
REFUSED = '{"error": "Parameter is invalid. Run \'--help\' for more info.", "code": -2}'


def unit(value, name):
    return {"value": value, "unit": name}


def static(gpu):
    return {
        "asic": {"market_name": "AMD Instinct MI300X", "asic_serial": f"0xABCDEF012345678{gpu}"},
        "driver": {"name": "amdgpu", "version": "6.12.12"},
        "vram": {"type": "HBM", "size": unit(196592, "MB")},
    }


def metric(gpu):
    return {
        "usage": {"gfx_activity": unit(90 + gpu, "%"), "vcn_activity": [unit(0, "%"), "N/A"]},
        "power": {"socket_power": unit(740, "W"), "throttle_status": "N/A"},
        "clock": {"gfx_0": {"clk": unit(1650, "MHz"), "max_clk": unit(2100, "MHz")}},
        "ecc": {"total_correctable_count": 9, "total_uncorrectable_count": 1},
        "energy": {"total_energy_consumption": unit(1234567.125, "J")},
        "mem_usage": {"total_vram": unit(196592, "MB"), "used_vram": unit(180000 if gpu == 1 else 283, "MB")},
        "throttle": {
            "ppt_violation_status": "ACTIVE",
            "hbm_thermal_violation_status": "ACTIVE",
            "prochot_violation_status": "NOT ACTIVE",
        },
    }


def links(gpu):
    kinds = ["SELF" if other == gpu else "PCIE" if 3 in (gpu, other) else "XGMI" for other in range(4)]
    return {"links": [{"gpu": other, "link_type": kind} for other, kind in enumerate(kinds)]}


def document(entry, wrapped=False):
    entries = [{"gpu": gpu, **entry(gpu)} for gpu in range(4)]
    return json.dumps({"gpu_data": entries} if wrapped else entries, indent=4)


@pytest.fixture
def smi(tool):
    return lambda *first: tool(
        "amd-smi",
        *first,
        ("static --json", 0, document(static)),
        ("list --json", 0, document(lambda gpu: {"node_id": NODES[gpu]})),
        ("metric --json", 0, document(metric)),
        ("topology --json", 0, document(links)),
    )


def test_devices_go_by_hips_index(smi):
    calls, amd = smi(), Amd()
    devices = amd.detect()
    assert devices[0] == Device(
        id="0", name="AMD Instinct MI300X", memory_bytes=196592 << 20, driver="6.12.12"
    )
    assert [sample.utilization for sample in amd.sample(devices)] == pytest.approx([0.91, 0.92, 0.90, 0.93])
    assert amd.busy(devices[:2]) == {"0": "175.8 GiB in use"}
    assert "metric --gpu 1 2 --usage" in calls.read_text()
    assert [amd.interconnect(devices[:count]) for count in (1, 3, 4)] == [None, "XGMI", "PCIE"]


@pytest.mark.parametrize(
    "output",
    [
        document(metric),
        document(metric, True),
        "WARNING: a notice [1]\n" + 2 * (document(metric, True) + "\n"),
    ],
    ids=["list", "gpu_data", "noisy"],
)
def test_a_sample_in_our_units(smi, output):
    smi(("metric", 0, output))
    amd = Amd()
    [sample] = amd.sample(amd.detect()[:1])
    assert (sample.power_w, sample.energy_j, sample.memory_bytes) == (740, 1234567.125, 180000 << 20)
    assert (sample.clock_mhz, sample.max_clock_mhz, sample.ecc_errors) == (1650, 2100, 1)
    assert sample.throttled_by == ("hbm_thermal",)


def test_an_older_release_in_a_virtual_machine(smi):
    sparse = document(
        lambda gpu: {"usage": "N/A", "power": {"socket_power": "N/A"}, "clock": {"gfx_0": "N/A"}}
    )
    calls = smi(("--energy", 255, REFUSED), ("metric", 0, sparse), ("list", 0, document(lambda gpu: {})))
    amd = Amd()
    for _ in range(2):
        [sample] = amd.sample(amd.detect()[:1])
        assert sample.model_dump(exclude_defaults=True).keys() == {"at", "device"}
    assert calls.read_text().count("metric --gpu 0 ") == 4  # what was refused is not asked again


def test_one_failure_of_a_query_that_has_worked_loses_no_field_for_good(smi):
    metric = ("metric", 0, document(lambda gpu: {}))
    amd = Amd()
    smi(metric)
    devices = amd.detect()[:1]
    assert amd.sample(devices)
    smi(("--ecc", 255, "busy"), metric)
    assert amd.sample(devices) == ()
    calls = smi(metric)
    assert amd.sample(devices)
    assert "--ecc" in calls.read_text().splitlines()[-1]


def test_visible_devices(smi, monkeypatch):
    smi()
    amd = Amd()
    table = [
        ({"HIP": "3,1"}, ["1", "3"]),
        ({"CUDA": "2"}, ["2"]),
        ({"HIP": "0", "CUDA": "2"}, ["0"]),
        ({"ROCR": "3,2", "HIP": "0"}, ["3"]),
        ({"ROCR": "GPU-abcdef0123456780"}, ["2"]),
        ({"ROCR": ""}, []),
    ]
    for variables, expected in table:
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"{name}_VISIBLE_DEVICES", value)
            assert [device.id for device in amd.detect()] == expected, variables


def test_grant_needs_no_tool():
    grant = Amd().grant([Device(id="2", name=""), Device(id="3", name="")], MI300X, container=True)
    assert grant.device_files == ("/dev/kfd", "/dev/dri")
    assert grant.env == {
        "ROCR_VISIBLE_DEVICES": "2,3",
        "HIP_VISIBLE_DEVICES": "0,1",
        "CUDA_VISIBLE_DEVICES": "0,1",
    }


@pytest.mark.parametrize(
    ("status", "output"), [(255, "ERROR:root:Driver not loaded"), (0, "Driver not loaded")]
)
def test_a_failing_tool_is_a_runner_fault_and_gives_no_samples(smi, status, output):
    smi(("", status, output))
    with pytest.raises(RunnerError, match=r"(?s)Driver not loaded.*amdgpu"):
        Amd().detect()
    assert Amd().sample([Device(id="0", name="")]) == ()
