"""The short piece of a workload that is profiled.

Its requests go out together, and the next wave only when they are done. So the engine first prefills and then
decodes, and both builds meet the same batches whatever their speed.
"""

import time
from collections import Counter

import numpy as np

from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.timings import Timings, commonest_error
from tokendyno.data.workload import Workload, longest
from tokendyno.measure.load.steps import AT_ONCE
from tokendyno.measure.start import Start
from tokendyno.measure.warm_up import patient_deadlines

_MOST_STREAMS = 256
_STREAMS_AT_A_RATE = 16  # how many such a load has open depends on the engine's speed
_MOST_OUTPUT_TOKENS = 32  # torch's trace grows by about a megabyte a step


def wave_of(workload: Workload, startup_s: float) -> Workload:
    streams = workload.most_streams or (_STREAMS_AT_A_RATE if workload.is_paced else _MOST_STREAMS)
    return workload.replace(
        prompts=min(streams, workload.prompts or streams, _MOST_STREAMS),
        output_tokens=min(longest(workload.output_tokens) or _MOST_OUTPUT_TOKENS, _MOST_OUTPUT_TOKENS),
        concurrency=None,
        rate=AT_ONCE if workload.replay else None,
        replay_speed=None,
        sweep=None,
        duration_s=None,
        turns=1 if workload.shares_prefixes else None,
        deadlines=patient_deadlines(workload, startup_s),
    )


class Waves:
    """Two of these with the same `seed` send the same prompts."""

    def __init__(self, start: Start, workload: Workload, seed: str, progress: Progress) -> None:
        self._client, self._seed, self._progress = start.client, seed, progress
        self._wave = wave_of(workload, start.info.startup_s or 0)
        self._sent: Counter[str] = Counter()

    def send(self, purpose: str, count: int = 1, seconds: float = 0) -> list[Timings]:
        """At least so many waves, and for at least so long."""
        loads: list[Timings] = []
        began = time.monotonic()
        while len(loads) < count or time.monotonic() - began < seconds:
            self._sent[purpose] += 1
            seed = f"{self._seed} {purpose} {self._sent[purpose]}"
            loads += self._client.send(self._wave, self._progress, purpose, seed=seed)
            if not loads[-1].ok.all():
                raise RunnerError(f"a request failed: {commonest_error(loads)}")
        return loads


def input_tokens(load: Timings) -> int:
    """By the server's count, where it gives one."""
    return int(np.where(load.input_tokens >= 0, load.input_tokens, load.asked_input).sum())
