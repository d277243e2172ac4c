"""What a log from any engine shows, read in one pass so that it may come from a pipe."""

from collections.abc import Iterable

from tokendyno.data.base import IfSet, Stored
from tokendyno.data.evidence import Crash, Facts
from tokendyno.engines import ENGINES
from tokendyno.engines.logs.clues import Clue, ClueReader
from tokendyno.engines.logs.crashes import CrashReader
from tokendyno.engines.logs.scan import blocks


class Explanation(Stored):
    engine: str | None
    crash: Crash | None
    facts: Facts
    outlived: IfSet[bool] = False  # the engine served requests after the crash's line


def explain(lines: Iterable[str]) -> Explanation:
    marks = {name: Clue("engine", engine.mark, name) for name, engine in ENGINES.items() if engine.mark}
    clues = ClueReader([*marks.values(), *(clue for engine in ENGINES.values() for clue in engine.clues)])
    crashes = CrashReader()
    for block in blocks(lines):
        clues.read(block)
        crashes.read(block)

    # Engines borrow each other's code, and so each other's lines.
    def likelihood(name: str) -> tuple[bool, int]:
        return marks[name] in clues.found, sum(clue in clues.found for clue in ENGINES[name].clues)

    likeliest = max(marks, key=likelihood)
    facts = ENGINES[likeliest].facts_from(clues, {})
    engine, crash = clues.found.get(marks[likeliest]), crashes.conclude()
    return Explanation(engine=engine, crash=crash, facts=facts, outlived=crashes.outlived(crash))
