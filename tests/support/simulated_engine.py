"""An engine that exists only in the test's process, so that whole nights take a fraction of a second.

Its timings and answers are made up. Everything from a start's records on is the product's own.
"""

import random
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tests.analysis.diagnosis.made_records import batched
from tests.support.made_answers import answers, replies
from tokendyno.data.answers import Answers, Reply
from tokendyno.data.evidence import Crash, Evidence
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Server
from tokendyno.measure.start import Start

STARTUP_S, TTFT_S, TPOT_S = 4.0, 0.2, 0.02


class Faults(NamedTuple):
    pace: float = 1  # how many times as long everything takes
    answers: str = "right"  # or "refused", or "?" for no words, or any other name for other words
    failing: float = 0  # the share of the requests
    crash: str = ""  # its kind; it comes when half of the requests are done
    late_crash: str = ""  # its kind; it comes after the last load
    failed_start: str = ""  # the kind of a crash before the first request
    noise: float = 0.003  # between rounds
    suspended: bool = False  # the harness is, during each load
    idle: float = 0  # the share of a load that the engine spends waiting
    length: float = 1  # of its answers, as a share of what was asked for
    busy_cores: float = 0  # in its own turns, side by side; 0 if that is not seen
    ttft_s: float = TTFT_S  # at a pace of 1
    tpot_s: float = TPOT_S


class Clock:
    """Stands in for `time.monotonic`. Only simulated work takes time, in steps that add up exactly."""

    def __init__(self):
        self._now = 0.0

    def __call__(self):
        return self._now

    def wait(self, seconds):
        self._now += round(64 * seconds) / 64


def replies_of(name):
    if name == "?":
        return tuple(Reply(prompt=one.prompt, text="????") for one in replies())
    return tuple(one.replace(text=one.text.replace(" w", f" {name}")) for one in replies(scored=False))


def _crash_of(kind):
    return Crash(kind=kind, line=kind, runner_fault=kind == "job_cancelled") if kind else None


class _Engine:
    """Stands in for the client, the watch, the sampler and the questioner of one start."""

    stalled = logprobs_failed = False
    last_error = ""

    def __init__(self, faults, noise, clock):
        self._faults, self._noise, self._clock, self._crash = faults, noise, clock, None
        self._load_s = 0

    def send(self, workload, progress, label, *_):
        faults = Faults() if label == "warming up" else self._faults
        pace, count = faults.pace * self._noise.gauss(1, faults.noise), workload.prompts
        tokens = round(faults.length * workload.output_tokens)
        lengths = {"input_tokens": workload.input_tokens, "output_tokens": tokens}
        width = workload.concurrency or count
        load = batched(count, width, pace * faults.ttft_s, pace * faults.tpot_s, **lengths)
        load.asked_output[:] = workload.output_tokens
        self._load_s = float(load.last.max())
        self._clock.wait(self._load_s)
        failed = round(count * max(faults.failing, 0.5 if faults.crash else 0))
        self._crash = _crash_of(faults.crash)
        errors = dict.fromkeys(range(count - failed, count), "HTTP 500")
        info = load.info.replace(errors=errors, suspended_s=5 * faults.suspended)
        return [replace(load, ok=np.arange(count) < count - failed, info=info)]

    @property
    def cpu_s(self):
        return self._faults.busy_cores * self._load_s or None

    def begin(self, _):
        pass

    def end(self):
        return Evidence(runnable_s=(1 - self._faults.idle) * self._load_s)

    def lasting_refusal(self, _):
        return None

    def crash(self, *_, **__):
        return self._crash

    def fatal_line(self):
        return _crash_of(self._faults.late_crash)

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

    def under_load(self, *_):
        return SimpleNamespace(requests=())

    collect = after_load


def simulate(monkeypatch, faults_of, clock=None):
    """`faults_of` is given each start's deployment, and says what is wrong in that start."""
    noise, clock = random.Random(0), clock or Clock()

    @contextmanager
    def start_engine(pending, tokenizer, progress, meanwhile=None):
        faults = faults_of(pending.deployment)
        if meanwhile:
            meanwhile()
        else:
            clock.wait(STARTUP_S)
        engine, failure = _Engine(faults, noise, clock), _crash_of(faults.failed_start)
        target = pending.deployment.target
        server = Server("http://simulated", runtime_of(target).devices(target))
        info = pending.info(server, {}, {}, None if failure else STARTUP_S)
        start = Start(info, server, engine, engine, progress, sampler=engine, failure=failure)
        start._questioner = engine
        yield start
        start.look(gone=True)

    def send_together(starts, blanks, seed, progress):
        sent = [start.checked(start.send(blank)) for start, blank in zip(starts, blanks, strict=True)]
        return [record.replace(cpu_s=start.client.cpu_s) for start, record in zip(starts, sent, strict=True)]

    monkeypatch.setattr("tokendyno.jobs.run.engine_slot.start_engine", start_engine)
    monkeypatch.setattr("tokendyno.jobs.run.engine_slot.open_tokenizer", lambda *_: None)
    monkeypatch.setattr("tokendyno.jobs.run.executor.send_together", send_together)
    monkeypatch.setattr("tokendyno.jobs.run.executor.check_freezes", lambda _: None)
