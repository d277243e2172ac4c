"""Failures that are not a verdict, sorted by whose fault they are."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum


class Exit(IntEnum):
    FINE = 0
    RED = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    RUNNER_FAULT = 4


class DynoError(Exception):
    """Says what went wrong and what to do next; front ends print it without a traceback."""

    exit_status: Exit

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem}\n  next: {remedy}" if remedy else problem)
        self.problem = problem
        self.remedy = remedy


class InputError(DynoError):
    """The user's options or files are wrong."""

    exit_status = Exit.BAD_INPUT


class RunnerError(DynoError):
    """The machine or its infrastructure is at fault, never the code under test."""

    exit_status = Exit.RUNNER_FAULT


class BuildError(RunnerError):
    """One revision cannot be built or found. A bisect skips it; a run cannot go on without it."""


@contextmanager
def own_faults(*expected: type[Exception]) -> Iterator[None]:
    """Left alone, a bug of ours would end with status 1, which says that the engine regressed."""
    try:
        yield
    except BrokenPipeError:  # whoever read our output has left
        raise
    except OSError as error:
        raise RunnerError(str(error), "check disk space and permissions; run `tokendyno doctor`") from error
    except Exception as error:
        if isinstance(error, (DynoError, *expected)):
            raise
        details = "".join(traceback.format_exception(error)).rstrip()
        problem = f"tokendyno itself failed, which says nothing about the engine\n{details}"
        raise RunnerError(problem, "report this to tokendyno's maintainers") from error


def suggest(name: str, valid: Iterable[str]) -> str:
    """The nearest valid name, or else the choices, as the end of an error message."""
    choices = sorted(valid)
    if nearest := difflib.get_close_matches(name.lower(), choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    more = ", ..." if len(choices) > 30 else ""
    return f"choose from: {', '.join(choices[:30])}{more}" if choices else "none is defined"
