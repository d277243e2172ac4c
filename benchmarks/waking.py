"""How often a busy core spoils a short load, with the client's short time slices and without. Needs `cc`.

    python -m benchmarks.waking

The client shares its core with three busy loops. Exits 1 if a target is missed.
"""

import os
import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np

from benchmarks.load import CLIENT_CORE, busy_loops, metronome, tokenizer_folder, truth
from benchmarks.targets import at_most, report
from tests.measure.load.wire_server import DIALECT
from tests.support import factories
from tokendyno.analysis.diagnosis.findings.reading import client_limited
from tokendyno.analysis.metrics import load_values
from tokendyno.measure.load import send
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.load.waking import waking_at_once

LOADS = 300
WORKLOAD = factories.workload(prompts=4, concurrency=4, input_tokens=8, output_tokens=4)
SLICES = {"Usual": nullcontext, "Short": waking_at_once}


def one_load(url, tokenizer, slices):
    """Whether the client says that it lagged, and how far its times really were from the server's."""
    truth(url)
    with mock.patch.object(send, "waking_at_once", slices):
        [load] = send.run_workload(url, DIALECT, WORKLOAD, tokenizer)
    assert load.ok.all()
    real, values = truth(url), load_values(load)
    return (
        bool(client_limited(factories.record(loads=(load,)))),
        abs(values["ttft_ms.mean"] - real["mean_ttft_ms"]),
        abs(values["tpot_ms.mean"] / real["mean_itl_ms"] - 1),
    )


def main():
    tokenizer, loads = open_tokenizer(tokenizer_folder()), {name: [] for name in SLICES}
    with metronome() as url, busy_loops():
        os.sched_setaffinity(0, {CLIENT_CORE})
        for _ in range(LOADS):
            for name, slices in SLICES.items():
                loads[name].append(one_load(url, tokenizer, slices))
    means = {name: np.mean(some, axis=0) for name, some in loads.items()}
    print("| Slices | `client_limited` | TTFT error | TPOT error |\n|---|--:|--:|--:|")
    for name, (limited, ttft_ms, tpot) in means.items():
        print(f"| {name} | {limited:.0%} | {ttft_ms:.2f} ms | {tpot:.1%} |")
    limited, _, tpot = means["Short"] / means["Usual"]
    return report([at_most("client_limited, times", limited, 0.5), at_most("TPOT error, times", tpot, 0.5)])


if __name__ == "__main__":
    sys.exit(main())
