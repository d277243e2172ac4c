import pytest

from tokendyno.data.specs import Demand
from tokendyno.data.workload import Range


def ids(matrix):
    return [case.id for case in matrix.cases]


def test_axes_multiply_and_only_what_varies_enters_the_id(load_target):
    matrix = load_target("quantization: [None, FP8]", "hardware: [h100, a100]", "devices: [1, 2]")
    assert ids(matrix) == [
        f"t/{quantization}{hardware}{devices}/chat"
        for quantization in ("", "fp8/")
        for hardware in ("h100", "a100")
        for devices in ("", "x2")
    ]
    last = matrix.cases[-1].target
    assert (last.quantization, last.hardware.device, last.devices) == ("fp8", "A100", 2)


def test_models_are_named_by_as_little_as_tells_them_apart(load_target):
    matrix = load_target("model: [org/small, one/big, two/big, ../../up there/]")
    assert ids(matrix) == [f"t/{name}/h100/chat" for name in ("small", "one-big", "two-big", "up-there")]


def test_a_quantization_may_set_target_keys(load_target):
    matrix = load_target(
        "quantization:",
        "- {name: gptq, model: org/m-gptq}",
        "- {name: marlin, quantization: gptq_marlin, hardware: a100, args: [--a]}",
    )
    found = [(c.id, c.target.model, c.target.quantization, c.target.args) for c in matrix.cases]
    assert found == [
        ("t/gptq/h100/chat", "org/m-gptq", "gptq", ()),
        ("t/marlin/a100/chat", "org/m", "gptq_marlin", ("--a",)),
    ]


def test_overrides_merge_mappings_replace_lists_and_remove_with_null(load_target):
    h100, a100 = load_target(
        "hardware: [h100, a100]",
        "image: i",
        "args: [--a]",
        "env: {A: 1, B: 2, C: 3}",
        "overrides: {A100: {args: [--b], env: {B: 4, C: null}, image: null, devices: 2}}",
    ).cases
    assert (h100.target.args, h100.target.env) == (("--a",), {"A": "1", "B": "2", "C": "3"})
    assert (a100.target.args, a100.target.env, a100.target.image) == (("--b",), {"A": "1", "B": "4"}, None)
    assert a100.id == "t/a100x2/chat"


def test_exclusions_take_any_axes_and_lists(load_target):
    matrix = load_target(
        "hardware: [h100, a100]",
        "quantization: [none, fp8]",
        "workloads: [chat, grid]",
        "exclude:",
        "- {hardware: a100, quantization: fp8}",
        "- {quantization: none, workload: grid}",
        "- {workload: [chat, grid-n2], hardware: h100}",
        workloads="  grid: {prompts: [1, 2], lengths: 4/4}\n",
    )
    assert ids(matrix) == ["t/a100/chat", "t/fp8/h100/grid-n1"]


def test_workload_axes(load_target):
    matrix = load_target(
        "workloads: [grid, pairs, paced]",
        workloads="  grid: {prompts: [2, 3], input_tokens: [8, {min: 4, max: 9}], output_tokens: [5]}\n"
        "  pairs: {prompts: 2, lengths: [128/512, 512/256]}\n"
        "  paced: {prompts: 2, lengths: 4/4, rate: [0.5, 2]}\n",
    )
    workloads = {case.workload_name: case.workload for case in matrix.cases}
    assert list(workloads) == [
        *("grid-n2-in8", "grid-n2-in4to9", "grid-n3-in8", "grid-n3-in4to9"),
        *("pairs-in128-out512", "pairs-in512-out256", "paced-r0.5", "paced-r2"),
    ]
    assert workloads["grid-n3-in4to9"].input_tokens == Range(min=4, max=9)
    assert workloads["pairs-in512-out256"].output_tokens == 256


def test_stability_runs_last_and_counts_towards_the_demand(load_target):
    matrix = load_target(
        "workloads: [burst, chat]", workloads="  burst: {prompts: 1024, lengths: 8/64, stability: yes}\n"
    )
    assert ids(matrix) == ["t/h100/chat", "t/h100/burst"]
    demand = Demand(open_requests=1024, timed_requests=8, input_tokens=16, total_tokens=72)
    assert matrix.cases[0].target.demand == demand


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("prompts: 100, concurrency: 8", 8),
        ("prompts: 4, concurrency: 8", 4),
        ("prompts: 4, concurrency: 1, sampling: {extra: {n: 3}}", 3),
        ("prompts: 100, rate: 2", 100),
        ("prompts: 100, sweep: {concurrency: [1, 16]}", 16),
        ("duration_s: 60, concurrency: 8", 8),
        ("duration_s: 60, rate: 2", 120),
    ],
)
def test_open_requests(load_target, keys, expected):
    matrix = load_target("workloads: w", workloads=f"  w: {{lengths: 4/4, {keys}}}\n")
    assert matrix.cases[0].target.demand.open_requests == expected


def test_the_most_specific_judging_key_wins(load):
    one, two = load(
        """
        defaults:
          {tolerance: 3%, baseline_starts: 7, confirm_starts: 1, engine: vllm, model: m, hardware: cpu}
        hardware: {cpu: {accelerator: cpu}}
        workloads:
          w: {prompts: 1, lengths: 4/4, baseline_starts: 8, confirm_starts: 2, at_least: {requests_per_s: 1}}
        targets:
          one: {workloads: w, tolerance: {ttft_ms.p50: 0.1}, confirm_starts: 3}
          two:
            confirm_starts: 3
            workloads: {name: w, at_least: {output_tokens_per_s: 9}, confirm_starts: 4}
        """
    ).cases
    assert (one.policy.tolerance_of("ttft_ms.p50"), one.policy.tolerance_of("tpot_ms.p50")) == (0.1, 0.03)
    assert (one.policy.baseline_starts, one.policy.confirm_starts, two.policy.confirm_starts) == (8, 3, 4)
    assert two.policy.at_least == {"requests_per_s": 1, "output_tokens_per_s": 9}


def test_a_running_server_ignores_defaults_on_starting_one(load):
    matrix = load(
        """
        defaults: {image: i, args: --a, engine: vllm, model: m, hardware: cpu, workloads: w}
        hardware: {cpu: {accelerator: cpu}}
        workloads: {w: {prompts: 1, lengths: 4/4}}
        targets: {live: {url: "http://127.0.0.1:8000"}, boxed: }
        """
    )
    assert [(case.target.image, case.target.args) for case in matrix.cases] == [(None, ()), ("i", ("--a",))]


def test_comparisons(load_target):
    (comparison,) = load_target(
        "hardware: [h100, a100]",
        rest="comparisons:\n  c: {case: T/H100/chat, against: t/a100/chat, times: 2, tolerance: 10%}\n",
    ).comparisons
    assert (comparison.case, comparison.times, comparison.tolerance) == ("t/h100/chat", 2, 0.1)


def test_relative_paths_start_at_the_matrix(load_target, tmp_path):
    folder = tmp_path / "my tests"
    (folder / "models" / "small").mkdir(parents=True)
    (folder / "my prompts.txt").touch()
    (case,) = load_target(
        "model: models/small",
        "tokenizer: ../words",
        "command: ./serve --port {port}",
        "mounts: ['data:/data:ro', '{checkout}/x', /abs]",
        "build: {repo: .}",
        "reference: {command: [bin/old]}",
        "workloads: own",
        workloads="  own: {prompts: 2, prompt_file: my prompts.txt}\n",
    ).cases
    target = case.target
    assert (target.model, target.tokenizer) == (f"{folder}/models/small", f"{tmp_path}/words")
    assert target.command == (f"{folder}/serve", "--port", "{port}")
    assert target.mounts == (f"{folder}/data:/data", "{checkout}/x", "/abs")
    assert (target.build.repo, target.reference.command) == (str(folder), (f"{folder}/bin/old",))
    assert case.workload.prompt_file == folder / "my prompts.txt"
    assert target.demand == Demand(open_requests=2)


@pytest.mark.parametrize("repo", ["https://example.com/a/b", "git@example.com:a/b.git"])
def test_what_is_not_a_local_path_is_left_alone(load_target, repo):
    target = load_target("image: i", "command: ./inside", f"build: {{repo: '{repo}'}}").cases[0].target
    assert (target.model, target.command, target.build.repo) == ("org/m", ("./inside",), repo)
