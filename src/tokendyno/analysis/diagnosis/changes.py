"""Findings that set a case's values against those of its old build."""

from collections.abc import Iterator, Mapping, Sequence

from tokendyno.common.formatting import percent
from tokendyno.data.catalog import LATENCIES, format_value, label
from tokendyno.data.specs import Policy
from tokendyno.data.verdicts import Finding, Values, medians

_NOTABLE = 0.05  # points, as a fraction
# By metric: the finding's kind, what the share is of, and what to try.
_CAUSES = {
    "cached_share": (
        "cache_share_fell",
        "prompt tokens served from the prefix cache",
        "check that prefix caching is on, that the KV cache has not shrunk, and that the chat template "
        "leaves earlier turns as they were",
    ),
    "draft_acceptance": (
        "draft_acceptance_fell",
        "speculative tokens that were accepted",
        "check the draft model and the speculative settings",
    ),
}

_TIMES = 3  # the worst earlier start
_LEAST_MS = 50  # below this, one hiccup of the scheduler would do it


def lost_shares(before: Values, after: Values) -> Iterator[Finding]:
    """A cache or a draft model that stopped helping explains a regression better than where the time went."""
    for metric, (kind, of_what, advice) in _CAUSES.items():
        old, new = before.get(metric), after.get(metric)
        if old is not None and new is not None and new < old - _NOTABLE:
            message = f"the share of {of_what} fell from {percent(old)} to {percent(new)}"
            yield Finding(kind=kind, message=message, advice=advice)


def slower_tail(before: Sequence[Mapping[str, float | None]], now: Values, policy: Policy) -> Finding | None:
    """Tails are too noisy to gate by default, but one that has grown several times must be told.

    `before` holds the values of each earlier start.
    """
    grown = []
    for metric in (f"{name}.p99" for name in LATENCIES):
        worst = max((start.get(metric) or 0 for start in before), default=0)
        value = now.get(metric) or 0
        if worst and value > max(_TIMES * worst, worst + _LEAST_MS) and metric not in policy.metrics:
            grown.append(metric)
    if not grown:
        return None
    usual = medians(before)
    changes = (
        f"{label(one)} {format_value(one, usual[one])} -> {format_value(one, now[one])}" for one in grown
    )
    return Finding(
        kind="slower_tail",
        message=f"the slowest requests got much slower, which is not gated: {'; '.join(changes)}",
        advice=f"to have it confirmed and judged, add {grown[0]} to `metrics`",
    )
