import json

import pytest

from tokendyno.engines.explanation import explain
from tokendyno.engines.logs.crashes import classify, crash_of

EXCEPTION = "pkg.errors.NoSuchKernel: made_up"


def traceback(exception=EXCEPTION, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 7, in f', "    Start: int", exception]
    return [prefix + line for line in lines]


@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "(APIServer pid=7) ", "engine-1  | "])
@pytest.mark.parametrize("exception", [EXCEPTION, "AssertionError", "socket.timeout: timed out"])
def test_a_log_that_ends_in_an_uncaught_exception_names_it(prefix, exception):
    lines = ["INFO loading"] * 1022 + traceback(exception, prefix)
    assert classify(lines) == explain(lines).crash == crash_of("uncaught_exception", prefix + exception)
    assert classify(lines, only_fatal=True) is None


INVALID = "pydantic_core.ValidationError: 1 validation error for Config"


@pytest.mark.parametrize(
    ("before", "prefix"),
    [([], ""), ([], "[rank0]: "), (["EngineCore failed to start."], "(pid=9) ERROR 03:04:05 [core.py:1] ")],
)
@pytest.mark.parametrize(
    ("first", "more", "reason"),
    [
        (
            INVALID,
            ["  Value error, no such net [type=value_error, input_value=1]"],
            "Value error, no such net",
        ),
        (INVALID, ["dtype", "  Input should be 'auto' [type=literal_error]"], "dtype Input should be 'auto'"),
        ("RuntimeError: Error(s) in loading Net:", ["", "\tMissing key: head"], "Missing key: head"),
    ],
)
def test_a_reason_on_a_later_line_is_shown(before, prefix, first, more, reason):
    a_second_later = prefix.replace(":05", ":06")
    rest = [a_second_later + line for line in [*more, "    For further information, see the manual"]]
    assert classify([*before, *traceback(first, prefix), *rest]).line == f"{prefix}{first} {reason}"


def test_dockers_json_log_is_read_too():
    assert EXCEPTION in classify(json.dumps({"log": f"{line}\n"}) for line in traceback()).line


@pytest.mark.parametrize(
    "after",
    [
        ["Note: the second line of the message"],
        ["nanobind: leaked 5 types!", *[" - leaked type"] * 40],
        ["INFO:     Application shutdown complete.", "host:1:1 [0] NCCL INFO comm 0x1 - Abort COMPLETE"],
        ["Exception ignored in: <function Engine.__del__>", *traceback("AttributeError: no 'pool'")],
    ],
)
def test_what_a_process_prints_as_it_exits_does_not_hide_its_exception(after):
    assert classify(traceback() + after).line == EXCEPTION


def test_the_last_of_a_chain_is_named():
    link = ["", "The above exception was the direct cause of the following exception:", ""]
    chain = traceback("KeyError: 1") + link + traceback()
    assert classify(chain).line == EXCEPTION
    assert classify(["ERROR:    Exception in ASGI application", *chain]) is None


@pytest.mark.parametrize(
    "line", ["panic: runtime error: index out of range", "thread 'main' panicked at a.rs"]
)
def test_a_panic_counts_too(line):
    assert classify([line, "a stack"]) == crash_of("uncaught_exception", line)


@pytest.mark.parametrize(
    "lines",
    [
        [*traceback(), "INFO Loading weights"],
        [*traceback(), "The server is fired up and ready to roll!"],
        [*traceback(), *["work in an unknown format"] * 200],
        traceback(prefix="ERROR 01-02 03:04:05 [serving.py:7] "),
        traceback("KeyboardInterrupt"),
        ["INFO:     Shutting down", *traceback()],
        ["Task exception was never retrieved", "future: <Task finished>", *traceback()],
        ["ValueError: with no traceback"],
    ],
)
def test_an_exception_that_was_outlived_caught_or_asked_for_is_no_crash(lines):
    assert classify(lines) is None


def test_a_known_cause_says_more_unless_the_engine_outlived_it():
    disk_full = "write failed: No space left on device"
    assert classify([disk_full, *traceback()]).kind == "disk_full"
    assert classify([disk_full, '"POST /v1/completions HTTP/1.1" 200 OK', *traceback()]).line == EXCEPTION
