"""Tells a shard of this night from one that another night or another build left under the same name."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tokendyno.common.formatting import utc_minute
from tokendyno.data.nights import Plan
from tokendyno.data.verdicts import Summary

_CLOCK_SKEW = timedelta(minutes=15)  # by which a runner's clock may be behind the planner's
_LONGEST_DELAY_H = 48  # a job may wait a day for its runner, and then be run again
_WIDEST_SPREAD = timedelta(hours=20)  # between shards, where the plan has no time: under one night's gap


def why_stray(summary: Summary, plan: Plan, start_times: Sequence[datetime]) -> str | None:
    """Completes "the shard NAME ...", or is None if it belongs. `start_times` are those of all shards."""
    return _another_night(summary, plan, start_times) or _another_build(summary, plan)


def _another_night(summary: Summary, plan: Plan, start_times: Sequence[datetime]) -> str | None:
    started = summary.started_at.astimezone(UTC)
    problem = f"left results of another night: it started at {utc_minute(started)}"
    if plan.made_at is None:
        latest = max(time.astimezone(UTC) for time in start_times)
        if latest - started > _WIDEST_SPREAD:
            return f"{problem}, and the latest shard at {utc_minute(latest)}"
    elif started < plan.made_at - _CLOCK_SKEW:
        return f"{problem} by its runner's clock, before the plan was made at {utc_minute(plan.made_at)}"
    elif started > plan.made_at + timedelta(hours=_LONGEST_DELAY_H):
        return (
            f"{problem}, over {_LONGEST_DELAY_H} hours after the plan was made at {utc_minute(plan.made_at)}"
        )
    return None


def _another_build(summary: Summary, plan: Plan) -> str | None:
    for result in summary.cases:
        if not result.provenance:
            continue
        target, ran = result.provenance.target.id, result.provenance.build
        planned = plan.builds.get(target)
        if not planned:
            continue
        # Only what the plan fixed counts: a runner adds a pulled image's commit, and a built one's digest.
        fixed, found = (planned.digest, ran.digest) if planned.digest else (planned.commit, ran.commit)
        if found != fixed:
            what = found or ran.label
            return f"left results of another build: {target} ran {what}, and the plan has {fixed}"
    return None
