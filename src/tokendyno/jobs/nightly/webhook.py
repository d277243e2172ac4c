"""Tells a Slack-compatible webhook what has changed since the night before, in one message."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPException
from time import sleep
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from tokendyno.common.console import printable
from tokendyno.common.secrets import remember, scrub
from tokendyno.data.catalog import format_change, label
from tokendyno.data.nights import History, Point
from tokendyno.data.verdicts import CaseResult, Outcome, Summary
from tokendyno.jobs.nightly import job
from tokendyno.report.overview import tally

VARIABLE = "TOKENDYNO_WEBHOOK"
_ATTEMPTS = 4  # tomorrow's message would not repeat tonight's news
_FIRST_WAIT_S = 5
_MOST_LINES = 20
_LONGEST_CAUSE = 160
# Slack acts on angle brackets, and other chats on a mention. A backtick would end the quotation.
_AS_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'", "@": "@\N{WORD JOINER}"})


class _State(NamedTuple):
    """All that is news when it changes. An undecided night changes nothing."""

    fault: Outcome | None = None
    excused: bool = False
    runner_error: bool = False

    def after(self, outcome: Outcome, *, excused: bool) -> "_State":
        if outcome is Outcome.ERROR:
            return self._replace(runner_error=True)
        if outcome.at_fault:
            return _State(outcome, excused)
        return _State() if outcome.good else self._replace(runner_error=False)


def message_of(summary: Summary, earlier: History, issues: Mapping[str, int]) -> str | None:
    """None if nothing has changed. `earlier` lacks tonight, and `issues` has the numbers by case id."""
    lines = list(_changes(summary, earlier, issues))
    if not lines:
        return None
    more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return "\n".join([f"tokendyno: {tally(summary)}", *lines[:_MOST_LINES], *more, job.run_url()])


def _changes(summary: Summary, earlier: History, issues: Mapping[str, int]) -> Iterator[str]:
    for result in sorted(summary.cases, key=lambda one: one.outcome.rank):
        before = _state_after(earlier.get(result.id, ()))
        now = before.after(result.outcome, excused=result.excused)
        if now == before or (now.excused and before.fault is now.fault and not now.runner_error):
            continue  # whoever made it known needs no telling
        if result.outcome.red:
            news = f"{result.outcome}{' (known)' if result.excused else ''}: {_quoted(_cause(result))}"
        else:
            news = "passes again" if before.fault and not now.fault else "is measured again"
        issue = f" {job.issue_url(issues[result.id])}" if result.id in issues else ""
        yield f"• {_quoted(result.id)} {news}{issue}"


def _state_after(points: Sequence[Point]) -> _State:
    state = _State()
    for point in points:
        state = state.after(point.outcome, excused=bool(point.trouble and point.trouble.excused))
    return state


def _cause(result: CaseResult) -> str:
    if result.known and not result.excused and result.outcome.at_fault:
        return result.known.note
    if result.crash:
        return result.crash.headline
    worse = [one for one in result.verdicts if one.outcome is Outcome.REGRESSED]
    changes = (f"{label(one.metric)} {format_change(one.metric, one.change or 0)}" for one in worse)
    return ", ".join(changes) or result.reason or "a limit was missed"


def _quoted(text: str) -> str:
    line = " ".join(printable(scrub(text)).split())[:_LONGEST_CAUSE]
    return f"`{line.translate(_AS_TEXT)}`"


def send(message: str | None) -> None:
    """The address is a secret, so no complaint holds it. A failure must not cost the night."""
    url = os.environ.get(VARIABLE, "").strip()
    remember(url)
    if not (url and message):
        return
    if not url.startswith(("https://", "http://")):
        job.warn(f"{VARIABLE} is not a web address, so no message was sent")
        return
    body = json.dumps({"text": message, "unfurl_links": False}).encode()
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=30).close()
        except (OSError, HTTPException, ValueError) as error:
            status = error.code if isinstance(error, HTTPError) else None
            why = f"HTTP {status}" if status else type(error).__name__
            may_pass = status == 429 or status >= 500 if status else not isinstance(error, ValueError)
            if attempt == _ATTEMPTS or not may_pass:
                job.warn(f"the webhook did not take the message ({why}); check the secret {VARIABLE}")
                return
            sleep(_FIRST_WAIT_S * attempt)
        else:
            job.say("told the webhook what has changed")
            return
