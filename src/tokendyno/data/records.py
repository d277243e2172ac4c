"""Everything seen in a start. All that follows a record is a pure function of it."""

from datetime import datetime
from typing import Literal

from pydantic import Field, InstanceOf, JsonValue

from tokendyno.data.aftermath import Aftermath
from tokendyno.data.answers import Answers
from tokendyno.data.base import Spec, Stored
from tokendyno.data.capacity import Capacity, capacity_of, steps_in
from tokendyno.data.evidence import Crash, Evidence, Facts
from tokendyno.data.launch import Build
from tokendyno.data.specs import Case, Peaks, Target
from tokendyno.data.stress import Stress
from tokendyno.data.timings import Timings

Arm = Literal["candidate", "reference"]
PROGRAM = "the program"  # among the `inputs`


def sent_beside(record: str) -> str:
    return f"{record.removesuffix('.json')}.sent.jsonl.gz"


class Provenance(Spec):
    """What ran, and on what."""

    target: Target
    build: Build = Build()
    device: str
    model_revision: str | None = None
    inputs: dict[str, str] = {}  # fingerprints of the variables, files and program that the launch took
    launch: str = ""  # pasteable, secrets by name only
    facts: Facts = Facts()
    host: str = ""
    driver: str | None = None

    @property
    def revision(self) -> str | None:
        """A release image names no commit, but vLLM, TGI and SGLang all tag a release `vVERSION`."""
        return self.build.commit or self.facts.commit or (self.build.version and f"v{self.build.version}")


class TensorCount(Spec):
    values: int = 0  # of floating-point tensors
    packed_bytes: int = 0  # of integer ones, in which the weights have as many bits as the quantization says


class Tensors(Spec):
    """A checkpoint's matrices by the part that they play, from its own headers."""

    layers: int
    shared: TensorCount = TensorCount()
    routed: TensorCount = TensorCount()
    head: TensorCount = TensorCount()
    tables: TensorCount = TensorCount()


class ModelInfo(Spec):
    config: dict[str, JsonValue] = {}  # config.json
    weight_bytes: int | None = None  # of the files that are loaded
    tensors: Tensors | None = None


class StartInfo(Spec):
    """What the records of one start have in common."""

    id: str
    at: datetime
    arm: Arm = "candidate"
    provenance: Provenance
    startup_s: float | None = None
    model: ModelInfo = ModelInfo()
    measured_peaks: Peaks | None = None  # by `doctor`, for a device that no table lists
    interconnect: str | None = None  # the slowest link between the devices, in `nvidia-smi topo` terms
    log: str | None = None  # relative to the results folder
    side_by_side: bool = False  # other engines were alive, so its times serve only for their differences


class OfflineResult(Spec):
    """An engine's own benchmark, converted to count what a served load counts: prefill time included."""

    requests: int
    input_tokens: int
    output_tokens: int
    seconds: float


class WarmUp(Spec):
    requests: int
    failed: int = 0
    error: str | None = None  # the commonest

    @property
    def broken(self) -> bool:
        """A stray failure is only reported: the timed load will show whether it matters."""
        return 2 * self.failed >= self.requests


class Record(Stored):
    """One round of one case in one start."""

    case: Case
    start: StartInfo
    round: int = 1
    loads: tuple[InstanceOf[Timings], ...] = Field((), exclude=True)  # one a sweep step; stored as .npz
    offline: OfflineResult | None = None
    stress: Stress | None = None  # in place of `loads`, since its times mean nothing
    sent: bytes = Field(b"", exclude=True)  # its requests; stored at `sent_path`
    aftermath: Aftermath | None = None  # of a soak or a stress load
    evidence: Evidence = Evidence()
    crash: Crash | None = None
    warm_up: WarmUp | None = None
    cpu_s: float | None = None  # the engine's, during a load in which it was frozen in turns
    answers: Answers | None = None  # None where they are switched off, or the engine died before it gave them

    @property
    def path(self) -> str:
        """Where it is stored, relative to the results folder."""
        later = f"round-{self.round}/" if self.round > 1 else ""
        return f"starts/{self.start.id}/{later}{self.case.workload_name}.json"

    @property
    def sent_path(self) -> str:
        return sent_beside(self.path)

    @property
    def label(self) -> str:
        """For progress, which times each label by itself."""
        return self.case.workload_name + (f", round {self.round}" if self.round > 1 else "")

    @property
    def capacity(self) -> Capacity:
        return capacity_of(steps_in(self.loads, self.case.workload))

    @property
    def telling_loads(self) -> tuple[Timings, ...]:
        """All of them, except in a search: there, the two between which it ended."""
        if not self.case.workload.searches:
            return self.loads
        return tuple(step.load for step in self.capacity if step)

    @property
    def main_load(self) -> Timings:
        """Stands for a sweep: the highest good load of a search, or else the heaviest.

        The fastest would change from start to start, and its latency with it.
        """
        if self.case.workload.searches:
            return self.telling_loads[0]
        return max(self.loads, key=lambda load: (load.info.rate or 0, load.info.concurrency or 0))

    @property
    def broke_early(self) -> bool:
        """Of a record that has no load yet: whether it cannot get one."""
        return bool(self.crash or (self.warm_up and self.warm_up.broken))

    def next_round(self) -> "Record":
        return Record(case=self.case, start=self.start, round=self.round + 1)
