"""An engine that exists only in the test's process, so that whole nights take a fraction of a second.

Its timings and answers are made up. Everything from a start's records on is the product's own.
"""

import random
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tests.analysis.diagnosis.made_records import batched
from tests.support.made_answers import answers, replies
from tokendyno.data.answers import Answers, Reply
from tokendyno.data.evidence import Crash
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Server
from tokendyno.measure.start import Start

TTFT_S, TPOT_S = 0.2, 0.02


class Faults(NamedTuple):
    pace: int = 1  # how many times as long everything takes
    answers: str = "right"  # or "refused", or "?" for no words, or any other name for other words
    failing: float = 0  # the share of the requests
    crash: str = ""  # its kind; it comes when half of the requests are done


def replies_of(name):
    if name == "?":
        return tuple(Reply(prompt=one.prompt, text="????") for one in replies())
    return tuple(one.replace(text=one.text.replace(" w", f" {name}")) for one in replies(scored=False))


class _Engine:
    """Stands in for the client, the watch and the questioner of one start."""

    stalled = logprobs_failed = False
    last_error = ""

    def __init__(self, faults, noise):
        self._faults, self._noise, self._crash = faults, noise, None

    def send(self, workload, progress, label, *_):
        faults = Faults() if label == "warming up" else self._faults
        pace, count = faults.pace * self._noise.gauss(1, 0.003), workload.prompts
        lengths = {"input_tokens": workload.input_tokens, "output_tokens": workload.output_tokens}
        load = batched(count, workload.concurrency or count, pace * TTFT_S, pace * TPOT_S, **lengths)
        failed = round(count * max(faults.failing, 0.5 if faults.crash else 0))
        self._crash = Crash(kind=faults.crash, line=faults.crash) if faults.crash else None
        errors = dict.fromkeys(range(count - failed, count), "HTTP 500")
        return [replace(load, ok=np.arange(count) < count - failed, info=load.info.replace(errors=errors))]

    def lasting_refusal(self, _):
        return None

    def crash(self, *_, **__):
        return self._crash

    def fatal_line(self):
        return None

    def with_device_faults(self, crash, _):
        return crash

    def alone(self, *_):
        if self._faults.answers == "refused":
            return Answers(unasked="the questions failed: HTTP 503")
        alone = replies_of(self._faults.answers)
        return Answers(alone=alone, repeated=alone[:3])

    def after_load(self, *_):
        alone = self.alone()
        return answers(alone.alone) if alone.alone else alone


def simulate(monkeypatch, faults_of):
    """`faults_of` is given each start's deployment, and says what is wrong in that start."""
    noise = random.Random(0)

    @contextmanager
    def start_engine(pending, tokenizer, progress, meanwhile=None):
        target, engine = pending.deployment.target, _Engine(faults_of(pending.deployment), noise)
        server = Server("http://simulated", runtime_of(target).devices(target))
        start = Start(pending.info(server, {}, {}, 1.0), server, engine, engine, progress)
        start._questioner = engine
        yield start

    monkeypatch.setattr("tokendyno.jobs.run.engine_slot.start_engine", start_engine)
    monkeypatch.setattr("tokendyno.jobs.run.engine_slot.open_tokenizer", lambda *_: None)
