"""The noise between rounds and between starts, from as many starts as the part has time for."""

import time

import pytest

from tests.gpu import noise
from tokendyno.data.catalog import GATED_BY_DEFAULT

pytestmark = pytest.mark.real


def write_down(host, samples):
    starts = [sample["rounds"] or [sample["values"]] for sample in samples]
    figures = {
        metric: noise.of_starts([[values[metric] for values in rounds] for rounds in starts])
        for metric in GATED_BY_DEFAULT
    }
    host.note(noise={"rounds_of_each_start": list(map(len, starts)), **figures})


def test_an_unchanged_engine_is_accepted_start_after_start(host, accepted, seconds_left):
    samples = list(accepted["samples"])
    write_down(host, samples)
    assert accepted["outcome"] == "accepted"
    host.write_matrix({"chat": host.load}, baseline_starts=1)
    longest_s = 2 * accepted["metrics"]["startup_s"]
    while seconds_left() > 1.5 * longest_s:
        name, began = f"start-{len(samples) + 1}", time.monotonic()
        case = host.run(name, "--accept", "--baselines", host.recordings / name / "baselines")["chat"]
        longest_s = max(longest_s, time.monotonic() - began)
        assert case["outcome"] == "accepted"
        samples += case["samples"]
        write_down(host, samples)
