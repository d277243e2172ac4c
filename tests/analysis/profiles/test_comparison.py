import random

import numpy as np
import pytest

from tests.support.made_traces import DECODE, OPERATORS, compared, marked, span, steps
from tokendyno.analysis.profiles.call_tree import nest
from tokendyno.analysis.profiles.names import row_label
from tokendyno.analysis.profiles.steps import read_mark
from tokendyno.common.errors import InputError
from tokendyno.data.profiles import SourceProfile
from tokendyno.data.traces import Kind, Label
from tokendyno.report.profile import describe_profiles
from tokendyno.report.profile_rows import profile_rows

PREFILL = "execute_context_4(64)_generation_0(0)"
KERNELS = {"gemm": 1000, "attention": 400, "norm": 100, "sample": 100}


def after_ms(comparison, phase=None):
    return {row.name: row.after_ms for row in comparison.rows if phase in (None, row.phase) and row.after_ms}


def test_nested_operators_get_their_self_time_in_any_order_of_the_file(tmp_path):
    nested = [("aten::linear", 0, 1000), ("aten::matmul", 100, 800), ("aten::mm", 100, 700)]
    events = [span("cpu_op", *one) for one in nested] + [span("cpu_op", "other", 50, 500, thread=2)]
    expected = {"aten::linear": 0.2, "aten::matmul": 0.1, "aten::mm": 0.7, "other": 0.5}
    assert after_ms(compared(tmp_path, events, events[::-1])) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(20))
def test_each_moment_counts_once_for_the_span_that_began_last(seed):
    draw = random.Random(seed)
    starts, durations = draw.sample(range(100), 25), [draw.randrange(40) for _ in range(25)]
    expected = [0] * len(starts)
    for moment in range(140):
        if open_now := [at for at, start in enumerate(starts) if start <= moment < start + durations[at]]:
            expected[max(open_now, key=starts.__getitem__)] += 1
    assert nest(np.array(starts, float), np.array(durations, float)).self_times.tolist() == expected


def test_a_slower_operator_comes_first_and_explains_the_growth(tmp_path):
    comparison = compared(tmp_path, steps(OPERATORS), steps(OPERATORS | {"aten::add": 600}))
    first, (phase,) = comparison.rows[0], comparison.phases
    assert (first.name, first.before_ms, first.after_ms) == ("aten::add", 1.6, 4.8)
    assert marked(comparison) == ["aten::add"]
    assert phase.explained_ms == pytest.approx(phase.elapsed.growth_ms)
    text = describe_profiles(comparison)
    assert "1.6 -> 2   +25.0%" in text
    assert "STANDS OUT  aten::add (operator, decode)" in text


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("inside", [[(0, 1)], [(0, 0.9)], [(0.1, 0.8)], [(0.1, 0.3), (0.5, 0.4)]])
def test_marks_inside_a_step_make_no_further_steps(tmp_path, count, inside):
    def trace(kernels, parts):
        length = sum(kernels.values())
        inner = [
            span("user_annotation", "step[DECODE bs=4]", (step + begin) * length, share * length)
            for step in range(count)
            for begin, share in parts
        ]
        return inner + steps(kernels, count, category="kernel")

    slower = KERNELS | {"gemm": 2000}
    plain = compared(tmp_path, trace(KERNELS, []), trace(slower, []))
    for before in (inside, []):
        nested = compared(tmp_path, trace(KERNELS, before), trace(slower, inside))
        assert marked(nested) == ["gemm"]
        assert (nested.rows, nested.phases) == (plain.rows, plain.phases)


def test_more_steps_are_not_slower_steps(tmp_path):
    comparison = compared(tmp_path, steps(OPERATORS, 8), steps(OPERATORS, 20))
    assert [row.growth_ms for row in comparison.rows] == pytest.approx([0] * len(comparison.rows))


def test_a_slower_machine_names_nothing(tmp_path):
    comparison = compared(tmp_path, steps(OPERATORS), steps({k: 2 * v for k, v in OPERATORS.items()}))
    text = describe_profiles(comparison)
    assert marked(comparison) == []
    assert "the median row is 100% slower" in text
    assert "nothing stands out from the noise" in text


def test_a_slower_machine_does_not_hide_a_slower_operator(tmp_path):
    slower = {name: 2 * time for name, time in OPERATORS.items()} | {"aten::cat": 700}
    assert marked(compared(tmp_path, steps(OPERATORS), steps(slower))) == ["aten::cat"]


def test_one_descheduled_call_names_nothing(tmp_path):
    hiccup = steps(OPERATORS | {"aten::add": 50_000}, 1) + steps(OPERATORS, 7, begin=51_400)
    comparison = compared(tmp_path, steps(OPERATORS), hiccup)
    assert (comparison.rows[0].name, marked(comparison)) == ("aten::add", [])


def test_calls_of_very_different_sizes_are_not_noise(tmp_path):
    def trace(factor):
        events = []
        for begin in (0, 100_000, 200_000):
            events += steps(OPERATORS | {"aten::mm": 3000 * factor}, 1, PREFILL, begin)
            events += [span("cpu_op", "aten::mm", begin + 20 * call, 10 * factor, 2) for call in range(8)]
        return events

    assert marked(compared(tmp_path, trace(1), trace(2))) == ["aten::mm"]


def test_where_no_row_is_marked_it_says_what_is_known(tmp_path):
    def trace(gap):
        return [one for step in range(9) for one in steps(KERNELS, 1, DECODE, step * (1600 + gap), "kernel")]

    assert "this load was no slower" in describe_profiles(compared(tmp_path, trace(100), trace(100)))
    assert "the device waited longer" in describe_profiles(compared(tmp_path, trace(100), trace(900)))


def test_prefill_and_decode_are_apart_and_a_pause_is_in_neither(tmp_path):
    def trace(prefill, pause):
        events = []
        for wave in range(3):
            begin = wave * pause
            events += steps(prefill, 1, PREFILL, begin)
            events += steps(OPERATORS, 8, begin=begin + sum(prefill.values()))
            events.append(
                span("python_function", "<built-in method acquire of lock>", begin + 50_000, pause - 60_000)
            )
        return events

    comparison = compared(tmp_path, trace(OPERATORS, 10**5), trace(OPERATORS | {"aten::mm": 3000}, 10**7))
    assert [(row.name, row.phase) for row in comparison.rows if row.growth_ms] == [("aten::mm", "prefill")]
    prefill, decode = comparison.phases[:2]
    assert (prefill.unit, prefill.units, decode.unit, decode.units) == ("token", 192, "step", 24)
    assert decode.elapsed.growth_ms == 0
    assert comparison.after.waiting_ms == pytest.approx(3 * 9940)


def test_the_same_prompts_in_more_batches_name_nothing(tmp_path):
    def prefills(count, tokens):
        times = OPERATORS | {"aten::mm": 10 * tokens, "aten::add": tokens, "aten::mul": tokens}
        return steps(times, count, f"execute_context_1({tokens})_generation_0(0)")

    comparison = compared(tmp_path, prefills(4, 100), prefills(16, 25))
    assert marked(comparison) == []
    assert "a prefill step had 100 tokens before and 25 after" in comparison.caveats[0]


def test_a_wait_counts_only_where_it_holds_a_step_up(tmp_path):
    sleeping = steps(OPERATORS | {"<built-in function sleep>": 500}, category="python_function")
    idler = [span("python_function", "<built-in method poll of select.epoll object>", 10, 16_000, thread=2)]
    comparison = compared(tmp_path, steps(OPERATORS, category="python_function"), sleeping + idler)
    assert marked(comparison) == ["<built-in function sleep>"]
    assert comparison.after.waiting_ms == 16


def test_a_replaced_kernel_explains_only_the_difference(tmp_path):
    other = {"slow_attention" if name == "attention" else name: time for name, time in KERNELS.items()}
    before, after = (
        steps(KERNELS, category="kernel"),
        steps(other | {"slow_attention": 900}, category="Kernel"),
    )
    comparison = compared(tmp_path, before, after)
    assert (comparison.rows[0].name, comparison.rows[-1].name) == ("slow_attention", "attention")
    assert comparison.phases[0].explained_ms == pytest.approx(8 * 0.5)
    text = describe_profiles(comparison)
    assert "appeared  * slow_attention" in text
    assert "vanished    attention" in text


def test_variants_of_a_kernel_are_one_row_that_names_the_one_that_grew(tmp_path):
    add, mul = "void each<4, Add<float>>(int)", "void each<4, Mul<float>>(int)"
    before, after = (steps(KERNELS | {add: 100, mul: time}, category="kernel") for time in (100, 500))
    comparison = compared(tmp_path, before, after)
    first = comparison.rows[0]
    assert (first.name, first.full_name, first.before_calls, first.stands_out) == ("each", mul, 16, True)
    assert (comparison.after.kernels, comparison.after.kernel_names) == (48, 6)
    verdict = dict(profile_rows([SourceProfile(source="torch", traces=("a", "b"), comparison=comparison)]))
    assert f"* each   0.2 -> 0.6\n  mostly {mul}" in verdict["torch profile"]


def test_more_calls_collectives_and_copies_are_shown(tmp_path):
    def trace(reductions):
        times = KERNELS | {f"void ncclAllReduce<{number}>()": 100 for number in range(reductions)}
        copy = span("gpu_memcpy", "Memcpy DtoH", 0, 80, thread=9)
        return [*steps(times, category="kernel"), copy]

    comparison = compared(tmp_path, trace(1), trace(3))
    text = describe_profiles(comparison)
    assert "1 -> 3  * ncclAllReduce" in text
    assert "collectives       0.1 -> 0.3" in text
    assert "copies            0.01 -> 0.01" in text
    assert comparison.phases[0].elapsed.before_ms == pytest.approx(8 * 1.7)  # the copy ran meanwhile


def test_a_kernel_belongs_to_the_step_that_launched_it(tmp_path):
    events = [
        span("user_annotation", "execute_context_1(10)_generation_0(0)", 0, 100),
        span("cuda_runtime", "cudaGraphLaunch", 10, 5, correlation=7),
        span("user_annotation", DECODE, 100, 100),
        span("cuda_runtime", "cudaLaunchKernel", 110, 5, correlation=8),
        span("kernel", "long_prefill", 120, 3000, correlation=7),
        span("kernel", "short_decode", 3120, 1000, correlation=8),
    ]
    comparison = compared(tmp_path, events, events)
    assert after_ms(comparison, "prefill") == {"long_prefill": 3}
    assert after_ms(comparison, "decode") == {"short_decode": 1}


def test_the_host_is_blamed_only_where_it_keeps_the_device_idle(tmp_path):
    def trace(host_us):
        period, events = max(host_us, 1000), []
        for step in range(8):
            events.append(span("user_annotation", DECODE, step * period, period))
            events.append(span("cpu_op", "prepare", step * period, host_us))
            events.append(span("kernel", "gemm", step * period, 1000))
        return events

    assert marked(compared(tmp_path, trace(100), trace(900))) == []
    comparison = compared(tmp_path, trace(100), trace(1500))
    assert marked(comparison) == ["prepare"]
    assert comparison.phases[0].idle.growth_ms == pytest.approx(7 * 0.5)
    assert "on the host" in describe_profiles(comparison)


def test_the_empty_step_with_which_torch_ends_is_not_counted(tmp_path):
    ended = [*steps(OPERATORS, 2, "ProfilerStep#1"), span("user_annotation", "ProfilerStep#3", 3200, 5)]
    assert compared(tmp_path, ended, ended).phases[0].before_steps == 2


def test_what_cannot_be_set_against_each_other_is_said(tmp_path):
    unmarked = [event for event in steps(OPERATORS) if event["cat"] == "cpu_op"]
    assert "totals are compared" in compared(tmp_path, steps(OPERATORS), unmarked).caveats[0]
    prefill = steps(OPERATORS, 3, "execute_context_1(9)_generation_0(0)", begin=20_000)
    comparison = compared(tmp_path, steps(OPERATORS), steps(OPERATORS) + prefill)
    assert (marked(comparison), comparison.caveats) == (
        [],
        ("only one trace has prefill steps, so they were not judged",),
    )
    on_device = [*steps(OPERATORS), span("kernel", "gemm", 0, 5)]
    assert "only one trace has kernels" in compared(tmp_path, on_device, steps(OPERATORS)).caveats[0]
    two = [*on_device, span("kernel", "gemm", 0, 5) | {"pid": 1}]
    assert compared(tmp_path, on_device, two).caveats == ("AFTER has 2 devices, whose times are added up",)
    with pytest.raises(InputError, match="nothing in common"):
        compared(tmp_path, [span("kernel", "gemm", 0, 5)], unmarked)


def test_the_flame_graph_skips_callers_that_only_pass_on(tmp_path):
    def trace(slow):
        calls = [("main", 0, 1000 + slow), ("step", 0, 1000 + slow), ("fast", 0, 600), ("slow", 600, slow)]
        return [span("python_function", *call) for call in calls]

    boxes = compared(tmp_path, trace(100), trace(900)).phases[0].flame
    drawn = [(box.name, box.depth, box.left_ms, box.before_ms, box.after_ms) for box in boxes]
    assert drawn == [("step", 0, 0, 1.1, 1.9), ("slow", 1, 0, 0.1, 0.9), ("fast", 1, 0.9, 0.6, 0.6)]


@pytest.mark.parametrize(
    ("kind", "name", "row"),
    [
        ("kernel", "void a::(anonymous namespace)::b<c<int>, (d)2>(c<int>*)", "a::b"),
        ("kernel", "std::enable_if<!(false), void>::type a::kernel<int>(int)", "a::kernel"),
        ("kernel", "triton_poi_fused_add_12", "triton_poi_fused_add"),
        ("kernel", "sm90_gemm_128x64", "sm90_gemm_128x64"),
        ("kernel", "cut_short<int, floa", "cut_short<int, floa"),
        ("function", "/opt/v2/lib/python3.12/site-packages/vllm/core.py(12): step", "vllm/core.py: step"),
        ("sampled function", "/builds/1a2b3c/serve.py: Model.forward", "serve.py: Model.forward"),
        ("function", "nn.Module: DecoderLayer_17", "nn.Module: DecoderLayer"),
    ],
)
def test_names_that_differ_between_builds_make_one_row(kind, name, row):
    assert row_label(Label(Kind(kind), name)).name == row


@pytest.mark.parametrize(
    ("name", "phase", "tokens"),
    [
        ("execute_context_1(6)_generation_3(3)", "prefill", 9),
        ("execute_4_context_0(sq0sk0sqsq0sqsk0)_generation_4(sq4sk90sqsq4sqsk90)", "decode", 4),
        ("execute_context_0(0)_generation_0(0)", "outside steps", None),
        ("execute_new_2_cached_0", "prefill", None),
        ("execute_new_0_cached_5", "decode", 5),
        ("step[EXTEND bs=2 toks=300]", "prefill", 300),
        ("step[DECODE bs=8 forward_id=3]", "decode", 8),
    ],
)
def test_the_marks_of_vllm_and_sglang(name, phase, tokens):
    mark = read_mark(Label(Kind.ANNOTATION, name))
    assert (mark.phase, mark.tokens) == (phase, tokens)
