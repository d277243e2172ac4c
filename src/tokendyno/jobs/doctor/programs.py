"""Whether each target could be launched: its variables, its mounts, its program and that one's libraries."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from tokendyno.common.errors import DynoError, RunnerError
from tokendyno.common.installation import with_origin
from tokendyno.data.specs import Target
from tokendyno.engines import ENGINES
from tokendyno.jobs.doctor.check import Check, failed
from tokendyno.launch.runtimes import runtime_of
from tokendyno.measure.client import headers_of

# A plain `pip install transformers` gives the program without what its `serve` needs.
_LIBRARIES = {"transformers": ("torch", "fastapi", "uvicorn", "openai"), "sglang": ("sglang",)}
_FIND = "import sys, importlib.util; print(*(m for m in sys.argv[1:] if not importlib.util.find_spec(m)))"


def checks(targets: Sequence[Target]) -> Iterator[Check]:
    said: dict[str, Check] = {}
    for target in targets:
        try:
            headers_of(target)
            if program := runtime_of(target).check(target):
                _check_libraries(target, program)
                said.setdefault(str(program), Check("ok", "engine", f"{target.engine}: {program}"))
        except DynoError as error:
            # The same lack is told once, for the first target that it stops.
            said.setdefault(error.problem.replace(target.id, ""), failed("engine", error))
    yield from said.values()


def python_of(program: Path) -> Path | None:
    """The interpreter that the program is, or that its first line names."""
    if program.name.startswith("python"):
        return program
    with suppress(OSError), program.open("rb") as file:
        first = file.readline(512).decode(errors="replace").strip()
        python = Path(first.removeprefix("#!"))
        if first.startswith("#!/") and python.name.startswith("python") and python.exists():
            return python
    return None


@cache
def missing_libraries(python: Path, names: tuple[str, ...]) -> list[str]:
    try:
        done = subprocess.run([python, "-c", _FIND, *names], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [name for name in names if name in done.stdout.split()]


def _check_libraries(target: Target, program: Path) -> None:
    engine = ENGINES[target.engine]
    # A `command` that names another program may bring the engine from anywhere.
    usual = target.engine in _LIBRARIES and (not target.command or program.name == target.engine)
    python = python_of(program) if usual else None
    if python and (missing := missing_libraries(python, _LIBRARIES[target.engine])):
        problem = f"{target.id} needs {', '.join(missing)}, which {python} lacks"
        raise RunnerError(problem, with_origin(engine.install_hint))
