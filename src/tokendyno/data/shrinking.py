"""A fault, the tries to show it with less, and the small case that they come to."""

from pathlib import Path
from typing import Literal

from tokendyno.data.base import Spec, Stored
from tokendyno.data.evidence import Crash
from tokendyno.data.records import Provenance
from tokendyno.data.workload import Workload

Ending = Literal["shrunk", "does_not_reproduce", "out_of_budget"]
SHRUNK, REPLAY, SCRIPT, REPORT = "shrunk.json", "case.jsonl", "reproduce.py", "report.md"


def folder_for(results: Path, case_id: str) -> Path:
    """Where a small case goes by default."""
    return results / "shrunk" / case_id.replace("/", "--")


class Fault(Spec):
    kind: Literal["crash", "error", "finding"]
    name: str  # the kind of the crash or the finding, or the gist of the error
    message: str

    def __str__(self) -> str:
        return f"{self.name}: {self.message}" if self.kind == "crash" else self.message


class Tried(Spec):
    """What came of sending one load."""

    key: str = ""  # a hash of what was asked
    shown: bool = False
    sends: int = 1
    alone: bool = True  # its engine had had no other load
    seconds: float = 0  # of the sends
    starts: int = 0
    start_s: float = 0  # of each
    failing: tuple[int, ...] = ()  # the lines that met the fault
    streams: int = 0  # the most that were open at once
    message: str = ""  # of the fault, this time
    trouble: str = ""  # what went wrong instead, so that the fault had no chance to show
    crash: Crash | None = None
    provenance: Provenance | None = None  # where it was shown


class SavedTries(Stored):
    salt: str  # of the made-up text. Who has it could test guesses at the real one
    tries: tuple[Tried, ...] = ()


class Shrunk(Stored):
    """The answer. Where the fault did not come again, it has no small case."""

    case: str
    start: str  # in which the fault was first seen
    fault: Fault
    outcome: Ending
    original_requests: int
    requests: int = 0
    streams: int = 0
    needs: tuple[str, ...] = ()
    args: tuple[str, ...] = ()  # of the target's
    tried: int = 0  # sends of just this case, to engines that had had no other load
    reproduced: int = 0
    ways_round: tuple[str, ...] = ()
    no_help: tuple[str, ...] = ()  # switches with which the fault stayed
    kernel: str | None = None
    private: bool = False  # the files hold the user's own text
    replay: str | None = None
    script: str | None = None
    report: str | None = None
    loop_s: float | None = None  # for which the replay must loop, to be all but sure to show the fault
    starts: int = 0
    minutes: float = 0
    caveats: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()

    def workload(self, replay: Path) -> Workload:
        loop = {"duration_s": self.loop_s, "concurrency": self.requests} if self.loop_s else {}
        return Workload.model_validate({"replay": replay, "stability": True, **loop})
