"""A cache or a draft model that stopped helping explains a regression better than where the time went."""

from collections.abc import Iterator

from tokendyno.common.formatting import percent
from tokendyno.data.verdicts import Finding, Values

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


def lost_shares(before: Values, after: Values) -> Iterator[Finding]:
    for metric, (kind, of_what, advice) in _CAUSES.items():
        old, new = before.get(metric), after.get(metric)
        if old is not None and new is not None and new < old - _NOTABLE:
            message = f"the share of {of_what} fell from {percent(old)} to {percent(new)}"
            yield Finding(kind=kind, message=message, advice=advice)
