"""Tells a Slack-compatible webhook what has changed since the night before, in one message."""

import os
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import httpx2

from tokendyno.analysis.gate.case_state import CaseState, state_after
from tokendyno.common.console import printable
from tokendyno.common.formatting import first_few, utc_minute
from tokendyno.common.retry import retried
from tokendyno.common.secrets import WEBHOOK, remember, scrub
from tokendyno.data.catalog import format_change, label
from tokendyno.data.nights import History
from tokendyno.data.store.files import write_text
from tokendyno.data.verdicts import CaseResult, Outcome, Summary
from tokendyno.jobs.nightly import job
from tokendyno.report.overview import tally

_UNSENT = "unsent"  # a folder of the history's branch
_MOST_UNSENT = 14  # a webhook that is mended after months gets no flood
_ATTEMPTS = 4
_FIRST_WAIT_S = 5
_MOST_LINES = 20
_LONGEST_CAUSE = 160
# Slack acts on angle brackets, and other chats on a mention. A backtick would end the quotation.
_AS_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'", "@": "@\N{WORD JOINER}"})


def message_of(summary: Summary, earlier: History, issues: Mapping[str, int]) -> str | None:
    """None if nothing has changed. `earlier` lacks tonight, and `issues` has the numbers by case id."""
    lines = list(_changes(summary, earlier, issues))
    if not lines:
        return None
    return "\n".join([f"tokendyno: {tally(summary)}", *first_few(lines, most=_MOST_LINES), job.run_url()])


def _changes(summary: Summary, earlier: History, issues: Mapping[str, int]) -> Iterator[str]:
    for result in sorted(summary.cases, key=lambda one: one.outcome.rank):
        before = state_after(earlier.get(result.id, ()))
        now = before.after(summary.started_at, result.outcome, result.trouble)
        if not _is_news(before, now):
            continue
        if result.outcome.red:
            news = f"{result.outcome}{' (known)' if result.excused else ''}: {_quoted(_cause(result))}"
        else:
            news = "passes again" if before.fault and not now.fault else "is measured again"
        issue = f" {job.issue_url(issues[result.id])}" if result.id in issues else ""
        yield f"• {_quoted(result.id)} {news}{issue}"


def _is_news(before: CaseState, now: CaseState) -> bool:
    if now.excused and before.fault is now.fault and not now.runner_error:
        return False  # whoever made it known needs no telling
    return (before.fault, before.excused, before.runner_error) != (now.fault, now.excused, now.runner_error)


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


class Outbox:
    """What the webhook has yet to take. It waits on the history's branch, as a later night has other news."""

    def __init__(self, history: Path | None) -> None:
        files = history.glob(f"{_UNSENT}/*.txt") if history else ()
        self._waiting = {path.name: path.read_text("utf-8", "replace") for path in sorted(files)}
        self._sent: list[str] = []

    def send(self, message: str | None, night: datetime) -> None:
        """The oldest first. The address is a secret, so no complaint holds it. A failure costs no night."""
        url = os.environ.get(WEBHOOK, "").strip()
        remember(url)
        if not url:
            return
        queue = dict(self._waiting)
        if message:
            name = f"{night.astimezone(UTC):%Y-%m-%dT%H%M%SZ}.txt"
            queue[name] = message
            self._waiting[name] = f"Delayed, from {utc_minute(night)}:\n{message}"
        for name, text in queue.items():
            refusal = _post(url, text)
            if not refusal:
                job.say("told the webhook what has changed")
                self._sent.append(name)
                continue
            job.warn(
                f"the webhook did not take the message ({refusal.why}), so the next night sends it again; "
                f"check the secret {WEBHOOK}"
            )
            if refusal.may_pass:  # it is down, and later news must not overtake this
                return

    def store(self, history: Path) -> None:
        for name, text in self._waiting.items():
            if name in self._sent:
                (history / _UNSENT / name).unlink(missing_ok=True)
            else:
                write_text(history / _UNSENT / name, text)
        for stale in sorted(history.glob(f"{_UNSENT}/*.txt"))[:-_MOST_UNSENT]:
            stale.unlink()


class _Refusal(NamedTuple):
    why: str
    may_pass: bool = False


def _post(url: str, text: str) -> _Refusal | None:
    def post() -> httpx2.Response:
        """A redirect is a refusal: Slack sends an unknown webhook on to its home page, which answers 200."""
        return httpx2.post(url, json={"text": text, "unfurl_links": False}, timeout=30).raise_for_status()

    def wait_s(error: Exception, failures: int) -> float | None:
        return _FIRST_WAIT_S * failures if _refusal(error).may_pass and failures < _ATTEMPTS else None

    try:
        reply = retried(post, wait_s, time.sleep)
    except Exception as error:  # also of the runner's proxy or certificates; none may cost the night
        return _refusal(error)
    is_page = reply.content.lstrip().lower().startswith((b"<!doctype", b"<html"))
    return _Refusal("a web page answered") if is_page else None


def _refusal(error: Exception) -> _Refusal:
    """Never in the error's own words, which hold the address."""
    if isinstance(error, httpx2.HTTPStatusError):
        status = error.response.status_code
        return _Refusal(f"HTTP {status}", may_pass=status == 429 or status >= 500)
    if isinstance(error, httpx2.UnsupportedProtocol | httpx2.InvalidURL | ValueError):
        return _Refusal("not a web address")
    return _Refusal(type(error).__name__, may_pass=isinstance(error, httpx2.TransportError))
