"""The noise over minutes, within one start under a steady load."""

import numpy as np
import pytest

from tests.gpu import noise
from tokendyno.analysis.metrics import duration_s
from tokendyno.data.delivery import e2e_ms, tpot_ms, ttft_ms

pytestmark = pytest.mark.real

FEWEST_WAVES = 8
LOAD_SHARE = 0.7  # of the time that is left; the rest is for the start


def by_wave(load, streams):
    """A wave is one request for each stream. The first and the last meet an engine that is not full."""
    waves = load.ok.size // streams
    order = np.argsort(load.sent)[: waves * streams].reshape(waves, streams)[1:-1]
    stream_seconds = e2e_ms(load)[order].sum(axis=1) / 1e3
    return {
        "output_tokens_per_s": streams * load.output_tokens[order].sum(axis=1) / stream_seconds,
        "ttft_ms.p50": np.median(ttft_ms(load)[order], axis=1),
        "tpot_ms.p50": np.median(tpot_ms(load)[order], axis=1),
    }


def test_a_steady_load_is_served_to_its_end(host, seconds_left):
    streams, seconds = host.load["concurrency"], round(LOAD_SHARE * seconds_left())
    length = {"prompts": 100_000, "duration_s": seconds} if seconds else {"prompts": FEWEST_WAVES * streams}
    host.write_matrix({"soak": host.load | length}, answers=False)
    case = host.run("drift")["soak"]
    (load,) = host.record("drift", case).loads
    assert load.ok.all()
    assert load.ok.size >= FEWEST_WAVES * streams
    drift = {name: noise.over_time(one, duration_s(load)) for name, one in by_wave(load, streams).items()}
    findings = [finding["kind"] for finding in case["findings"]]
    host.note(drift={"seconds": round(duration_s(load)), "findings": findings, **drift})
    assert case["outcome"] == "no_baseline"
    assert duration_s(load) >= 0.9 * seconds
