from tests.analysis.diagnosis.made_records import batched, made
from tests.support import factories
from tokendyno.analysis.diagnosis.differences import differences
from tokendyno.analysis.diagnosis.phases import compare_phases, where_time_went
from tokendyno.data.evidence import Facts
from tokendyno.data.launch import Build
from tokendyno.data.records import OfflineResult
from tokendyno.data.specs import Demand, Limits


def changes(before, after):
    found = differences(factories.provenance(**before), factories.provenance(**after))
    return [(one.what, one.before, one.after) for one in found]


def launched(**fields):
    return {"target": factories.target(**fields)}


def test_the_build_comes_first_and_packages_that_run_kernels_before_others():
    old = Facts(
        choices={"attention": "FLASH_ATTN"}, kv_capacity_tokens=23424, packages={"attrs": "1", "torch": "2.4"}
    )
    new = Facts(
        choices={"attention": "TRITON_ATTN"},
        kv_capacity_tokens=1792,
        packages={"attrs": "2", "torch": "2.5"},
        warnings=("Using default MoE config", "a new warning"),
        slow_paths={"untuned_moe": "WARNING Using default MoE config"},
    )
    before = {"build": Build(image="vllm:1"), "facts": old, "driver": "550"}
    assert changes(before, {"build": Build(image="vllm:2"), "facts": new, "driver": "580"}) == [
        ("build", "vllm:1", "vllm:2"),
        ("attention", "FLASH_ATTN", "TRITON_ATTN"),
        ("KV capacity", "23,424 tokens", "1,792 tokens"),
        ("new slow path", None, "WARNING Using default MoE config"),
        ("new warning", None, "a new warning"),
        ("driver", "550", "580"),
        ("package torch", "2.4", "2.5"),
        ("package attrs", "1", "2"),
    ]


def test_arguments_are_compared_by_option():
    before = launched(command=["./serve", "--port", "{port}"], args=["--seed=-1", "--size", "8", "--gone"])
    after = launched(
        command=["./serve", "--port", "{port}"], args=["--size", "16", "--seed", "-1"], limits=Limits(cpus=1)
    )
    assert changes(before, after) == [
        ("limit on cpus", None, "1.0"),
        ("argument --size", "8", "16"),
        ("argument --gone", "set", None),
    ]
    assert changes(launched(command=["./old"]), launched(command=["./new"])) == [
        ("command", "./old", "./new")
    ]


def test_a_choice_that_is_no_longer_logged_is_not_said_to_be_gone():
    old, new = Facts(version="1", choices={"quantization": "Q8_0"}), Facts(version="1")
    assert changes({"facts": old}, {"facts": new}) == [("quantization", "Q8_0", "(not logged)")]


def test_the_unknown_and_the_trivial_are_no_difference():
    known = Facts(version="1", choices={"kernel": "Marlin"}, packages={"torch": "2"}, kv_capacity_tokens=1000)
    assert changes({"facts": known, "driver": "550"}, {}) == []
    assert (
        changes(
            {"facts": known}, {"facts": known.model_copy(update={"packages": {}, "kv_capacity_tokens": 1005})}
        )
        == []
    )


def test_a_secret_is_never_shown():
    after = launched(env={"HF_TOKEN": "second"}, args=["--api-key", "second"])
    assert "second" not in str(changes({}, after))
    assert changes(launched(env={"HF_TOKEN": "[secret]"}, args=["--api-key", "[secret]"]), after) == []


def phases(queue, prefill, decode):
    return {"queue_ms": queue, "prefill_ms": prefill, "decode_ms": decode}


def test_where_time_went():
    assert where_time_went(phases(400, 80, 2000), phases(6500, 80, 2100)) == (
        "the time went to queue (per request: queue 400 -> 6,500 ms, prefill 80 -> 80 ms, decode "
        "2,000 -> 2,100 ms)"
    )
    assert "went to prefill" in where_time_went(phases(0, 40, 4000), phases(0, 60, 4030))
    assert where_time_went(phases(0.1, 80, 2000), phases(0.3, 81, 1500)) is None


def test_without_the_engines_metrics_the_clients_timings_tell():
    before = {"ttft_ms.mean": 100, "e2e_ms.mean": 1100, **phases(1, None, None)}
    assert "went to decode" in where_time_went(before, {"ttft_ms.mean": 90, "e2e_ms.mean": 1500})
    assert where_time_went(before, {}) is None


def test_static_against_served_in_either_order():
    served = made(batched(8, 8, 0.73, 0.01))
    static = made(offline=OfflineResult(requests=8, input_tokens=1024, output_tokens=1024, seconds=1))
    [note] = compare_phases(served, static)
    assert note.startswith("served throughput is 50% of static")
    assert compare_phases(static, served) == (note,)


def test_two_quantizations_that_ran_one_kernel_are_called_out():
    sides = [
        made(target={"quantization": name}, facts={"choices": {"kernel": "Marlin"}})
        for name in ("gptq", "marlin")
    ]
    assert compare_phases(*sides) == ("caveat: both ran the same kernel, Marlin",)


def test_a_further_workload_that_resizes_the_launch_is_a_difference():
    small, large = (launched(engine="llamacpp", demand=Demand(open_requests=count)) for count in (8, 1024))
    assert ("argument --parallel (sized for the target's workloads)", "8", "64") in changes(small, large)
    small, large = (launched(engine="vllm", demand=Demand(open_requests=count)) for count in (8, 1024))
    assert changes(small, large) == []


def test_docker_options_are_a_difference():
    assert changes(launched(), launched(docker_args=["--ipc=private"])) == [
        ("Docker options", None, "--ipc=private")
    ]
