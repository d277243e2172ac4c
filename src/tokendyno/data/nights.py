"""The nightly's data: each case's results over the nights, and one night's work split over runners."""

from datetime import date, datetime
from typing import NamedTuple

from pydantic import AwareDatetime

from tokendyno.data.base import Spec, Stored
from tokendyno.data.known import FaultState
from tokendyno.data.launch import Build
from tokendyno.data.verdicts import Outcome

RECENT_NIGHTS = 30  # how far back the history counts towards the noise, the evidence and earlier verdicts
SHORT_SHA = 10  # characters


class Settled(Spec):
    """What the confirming starts of one night showed of one metric. Its figures are those of the verdict."""

    anchor: str  # of the baseline that it was judged by
    settings: str  # a digest of the candidate's
    tolerance: float
    outcome: Outcome
    change: float
    interval: tuple[float, float]
    nights: int = 0
    proved: bool = False


class Accepted(Spec):
    """Why a baseline was accepted, in the words of whoever did it."""

    on: date
    reason: str


class Point(NamedTuple):
    """One case on one night."""

    at: datetime
    outcome: Outcome
    metrics: dict[str, float]  # only what was measured
    build: Build
    seconds: float
    setup: str  # differs between points whose values cannot be compared; empty where nothing ran
    settled: dict[str, Settled] = {}  # by metric
    trouble: FaultState | None = None
    sound: bool = True  # unless a start broke, or all were disturbed
    settings: dict[str, str] = {}  # of its target
    subjects: dict[str, str] = {}  # of the build's last commits, by short SHA and newest first
    accepted: Accepted | None = None  # while the baseline is new


History = dict[str, list[Point]]  # by case id, oldest first


class PastNight(Spec):
    """As much of a point as the gate needs. A plan takes these to runners that cannot read the history."""

    at: AwareDatetime
    outcome: Outcome
    setup: str
    build: str = ""  # a commit or digest, where the build has one
    values: dict[str, float] = {}
    settled: dict[str, Settled] = {}
    trouble: FaultState | None = None


class Shard(Spec):
    name: str
    hardware: str
    runs_on: tuple[str, ...]
    cases: tuple[str, ...]
    extras: str = ""  # tokendyno's, which its runner must install; separated by commas


class PullRequest(Spec):
    head: str  # the commit under test: the pull request, merged into its base
    base: str
    targets: tuple[str, ...]  # the ids of those that are built from this repository


class Plan(Stored):
    shards: tuple[Shard, ...]
    builds: dict[str, Build] = {}  # by target id, so that every shard tests the same code
    made_at: AwareDatetime | None = None  # no shard of this night can have started earlier
    past: dict[str, tuple[PastNight, ...]] = {}  # by case id, oldest first
    pull_request: PullRequest | None = None
