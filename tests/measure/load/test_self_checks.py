import pytest

from tests.measure.load.replay import record_of, replay
from tests.measure.load.wire_server import DONE, text, usage
from tests.support import factories
from tokendyno.analysis.diagnosis import diagnose
from tokendyno.analysis.metrics import load_values, values
from tokendyno.data.catalog import GATED_BY_DEFAULT
from tokendyno.data.evidence import Evidence
from tokendyno.data.specs import Policy
from tokendyno.data.timings import ClientLag
from tokendyno.data.workload import Workload

PROSE = [f" w{number}" for number in range(100)]


def answer(pieces=PROSE, prompt=128, cached=0, ttft_ms=50, gap_ms=10):
    counts = usage(len(pieces), prompt, prompt_tokens_details={"cached_tokens": cached})
    return [*((ttft_ms + k * gap_ms, text(piece)) for k, piece in enumerate(pieces)), (1e6, counts + DONE)]


def load_of(*streams, **info):
    return replay(*streams, asked_input=128, asked_output=100, **info)


def kinds(*streams, record=None, **info):
    return {
        finding.kind: finding.disturbs
        for finding in diagnose(record_of(load_of(*streams, **info), **(record or {})))
    }


def test_a_clean_load_has_no_finding():
    assert kinds(answer(), answer()) == {}


RATE, TTFT, TPOT = "output tokens/s", "TTFT p50", "TPOT p50"
WATCHED = {"first_ms": 0.3, "last_ms": 2}


def client_finding(lag, stream, metrics=GATED_BY_DEFAULT, **info):
    record = record_of(load_of(stream, stream, client=lag, **info))
    record = record.replace(case=record.case.replace(policy=Policy(metrics=metrics)))
    found = [finding for finding in diagnose(record) if finding.kind.startswith("client_")]
    return (found[0] if found else None), values(record)


@pytest.mark.parametrize(
    ("lag", "stream", "load", "off"),
    [
        (ClientLag(lag_ms=1.5, held_ms=30, cores=0.97), answer(), {}, ""),
        (ClientLag(lag_ms=0.6), answer(ttft_ms=1, gap_ms=0.3), {}, ""),
        (ClientLag(lag_ms=12), answer(), {}, TTFT),  # as recorded before the two ends had their own waits
        (ClientLag(lag_ms=12, **WATCHED), answer(), {}, ""),
        (ClientLag(lag_ms=12, first_ms=9, last_ms=9), answer(), {}, TTFT),
        (ClientLag(lag_ms=40, first_ms=0.3, last_ms=40), answer(), {}, f"{RATE}, {TPOT}"),
        # A CPU engine takes the client's core, and its latencies dwarf the lag.
        (ClientLag(lag_ms=12, held_ms=400, late_ms=30), answer(ttft_ms=4000, gap_ms=90), {"rate": 2}, ""),
        (ClientLag(lag_ms=40), answer(ttft_ms=4000, gap_ms=1), {}, TPOT),
        (ClientLag(late_ms=200), answer(), {"rate": 500}, RATE),
        (ClientLag(late_ms=200), answer(), {}, ""),
        # A place that stays idle matters only if it is to be filled again.
        (ClientLag(late_ms=60, **WATCHED), answer(), {"concurrency": 1}, RATE),
        (ClientLag(late_ms=60, **WATCHED), answer(), {"concurrency": 2}, ""),
    ],
)
def test_client_limited_names_the_gated_numbers_that_are_off(lag, stream, load, off):
    finding, _ = client_finding(lag, stream, **load)
    assert bool(finding and finding.disturbs) == bool(off)
    assert not off or (finding.kind == "client_limited" and f"distort {off}:" in finding.message)


@pytest.mark.parametrize("lag", [ClientLag(lag_ms=12, **WATCHED), ClientLag(held_ms=400, **WATCHED)])
def test_a_blurred_itl_is_left_out_unless_it_is_gated(lag):
    finding, found = client_finding(lag, answer())
    assert (finding.kind, finding.disturbs, found["itl_ms.p99"]) == ("client_lag", False, None)
    assert found["tpot_ms.p50"] == pytest.approx(10)
    finding, found = client_finding(lag, answer(), ["itl_ms.p99"])
    assert (finding.kind, "ITL p99" in finding.message) == ("client_limited", True)


def test_a_hold_up_over_a_whole_answer_is_the_clients_fault():
    finding, _ = client_finding(ClientLag(lag_ms=90, **WATCHED), answer(gap_ms=0), ["tpot_ms.p50"])
    assert finding.kind == "client_limited"


def test_a_rare_hold_up_puts_off_a_tail_but_no_median():
    lag = ClientLag(held_ms=400, **WATCHED)
    assert client_finding(lag, answer(), ["ttft_ms.p99"])[0].disturbs
    assert not client_finding(lag, answer(), ["ttft_ms.p50"])[0].disturbs


@pytest.mark.parametrize(
    ("api", "counted", "mismatch"),
    [
        ("completions", (140, 140), True),
        ("completions", (129, 129), False),
        ("chat", (140, 140), False),
        ("chat", (140, 171), True),
        ("chat", (400, 400), True),
        ("chat", (43, 43), True),
    ],
)
def test_only_a_chat_template_explains_longer_prompts(api, counted, mismatch):
    streams = [answer(prompt=count) for count in counted]
    assert load_of(*streams).input_tokens.tolist() == list(counted)
    assert kinds(*streams, api=api) == ({"prompt_length_mismatch": False} if mismatch else {})


def test_a_stream_that_waits_through_a_slow_prefill_of_the_others_is_not_no_batching():
    """The first request gets a step to itself. The next step reads seven prompts, and then all decode."""
    first, *rest = answer(ttft_ms=7990)
    assert kinds([(1000, first[1]), *rest], *[answer(ttft_ms=8000)] * 7) == {}
    assert kinds(*(answer(ttft_ms=1000 * turn) for turn in range(1, 9))) == {"no_batching": False}


def test_the_quick_steps_of_lone_streams_do_not_outweigh_a_slow_batch():
    lone = [answer(ttft_ms=100 + 150 * turn, gap_ms=1) for turn in range(5)]
    assert kinds(*lone, *[answer(ttft_ms=850, gap_ms=8)] * 2) == {}


def test_short_outputs_are_counted_as_they_are():
    assert kinds(answer(PROSE[:24])) == {"short_outputs": False}


def test_an_estimate_is_labelled():
    assert kinds([*answer()[:-1], (1e6, DONE)]) == {"estimated_tokens": False}


@pytest.mark.parametrize("piece", [" ", "!", "\n", " the"])
def test_degenerate_output_keeps_its_count(piece):
    stream = answer([piece] * 100)
    assert load_values(load_of(stream))["tpot_ms.p50"] == pytest.approx(10)
    assert kinds(stream) == {"degenerate_output": False}
    assert kinds(stream, answer(), answer()) == {}
    assert kinds(stream, record={"target": factories.target(dummy_weights=True)}) == {}


def test_only_unintended_cache_hits_are_a_finding():
    hits = {"prefix_cache_hits": False}
    sharing = {"workload": factories.workload(input_tokens=128, shared_prefix_tokens=96)}
    counters = {"cache_hit_tokens": 96, "cache_query_tokens": 128, "output_tokens": len(PROSE)}
    others_too = counters | {"output_tokens": 9000}
    assert kinds(answer(), record={"evidence": Evidence(counters=others_too)}) == {}
    assert kinds(answer(cached=96)) == hits
    assert kinds(answer(), record={"evidence": Evidence(counters=counters)}) == hits
    assert kinds(answer(cached=96), record=sharing) == {}
    assert kinds(answer(prompt=158, cached=25), api="chat") == {}


@pytest.mark.parametrize(("counted", "mismatch"), [(124, False), (123, True)])
def test_each_input_of_a_batch_may_lack_a_special_token(counted, mismatch):
    workload = Workload(api="rerank", prompts=1, input_tokens=32, batch=4)
    found = kinds(answer(prompt=counted), record={"workload": workload})
    assert ("prompt_length_mismatch" in found) == mismatch
