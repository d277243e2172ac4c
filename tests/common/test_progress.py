import io
import re
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest

from tests.support import factories
from tokendyno.common import console
from tokendyno.common.console import ConsoleProgress
from tokendyno.measure.load.schedule import Replayed, Schedule
from tokendyno.measure.load.send import report_load


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(console, "time", Mock(monotonic=lambda: now[0]))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    return now


def half_of_a_burst(stream, clock):
    progress = ConsoleProgress(stream)
    progress.stage = "target 3 of 10"
    for second in range(1, 22):
        clock[0] = second
        burst = Schedule(factories.workload(prompts=1024, output_tokens=40), iter(()))
        report_load(progress, "[red]burst", burst, 0, 1024 * (second - 1), second)
    return progress


def test_a_log_gets_few_plain_lines_that_move_before_any_request_has_finished(clock):
    half_of_a_burst(log := io.StringIO(), clock)
    assert (
        log.getvalue()
        == "  target 3 of 10, [red]burst: 0 of 1,024 requests, 14,336 tokens, 956/s, 26 s left\n"
    )


def test_the_first_token_gives_no_guess_at_the_time_left(clock):
    progress = ConsoleProgress(log := io.StringIO())
    burst = Schedule(factories.workload(prompts=1024, output_tokens=40), iter(()))
    for second, tokens in ((1, 0), (20, 1)):
        clock[0] = second
        report_load(progress, "burst", burst, 0, tokens, second)
    assert log.getvalue() == "  burst: 0 of 1,024 requests, 1 token, 0/s\n"


@pytest.mark.parametrize(
    ("times_s", "finished", "left"),
    [
        ([0, 365 * 86400], 1, "at least 365 days"),
        ([0, 1, 2, 100], 3, "80 s"),
        ([0, 98, 99, 100], 1, "80 s"),
        ([0, 1, 2, 3], 1, "57 s"),
    ],
    ids=["a year", "busy at first", "busy at the end", "the server is behind"],
)
def test_the_time_left_of_a_replay_follows_its_own_times(clock, times_s, finished, left):
    lines = len(times_s)
    recording = MagicMock(times=np.array(times_s), requests=lines, __len__=lambda _: lines)
    replay = Replayed(factories.workload(), Mock(), Mock(recording=recording))
    progress = ConsoleProgress(log := io.StringIO())
    for second in (1, 20):
        clock[0] = second
        report_load(progress, "day", replay, finished, 8, second)
    assert log.getvalue().endswith(f", {left} left\n")


def test_a_terminal_gets_a_bar_that_a_note_takes_away(clock):
    progress = half_of_a_burst(terminal := Terminal(), clock)
    last = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", terminal.getvalue()).split("\r")[-2]
    assert re.fullmatch(r"  target 3 of 10, \[red]burst ━+.* 20,480 tokens, 975/s, 20 s left", last)
    progress.note("done")
    assert terminal.getvalue().endswith("\r\x1b[Kdone\n")
    assert "\x1b[?25l" not in terminal.getvalue()  # nothing could show the cursor again after SIGKILL


def test_a_bar_never_wraps_on_a_narrow_terminal(clock, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    half_of_a_burst(terminal := Terminal(), clock)
    plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", terminal.getvalue())
    assert "\n" not in plain
    assert max(map(len, plain.split("\r"))) == 40


def test_a_run_says_which_target_it_is_at(dyno_project):
    dyno_project.write({name: dyno_project.scripted() for name in "ab"})
    assert "b/cpu: starting openai, target 2 of 2" in dyno_project.tokendyno("run")
