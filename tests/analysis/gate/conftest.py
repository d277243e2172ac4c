"""A stand-in for the starts that the gate asks for."""

from datetime import timedelta
from itertools import count, cycle

import pytest

from tests.support import factories
from tokendyno.data.verdicts import Sample


class Starts:
    """Answers each arm with its entries, over and over: a throughput, values, a sample or an error."""

    def __init__(self, candidate=(100,), reference=(100,)):
        self._arms = {"candidate": cycle(candidate), "reference": cycle(reference)}
        self._numbers = count()
        self.calls = []

    def next(self, arm="candidate"):
        entry, number = next(self._arms[arm]), next(self._numbers)
        if isinstance(entry, Exception):
            raise entry
        if not isinstance(entry, Sample):
            entry = factories.sample(entry if isinstance(entry, dict) else {"output_tokens_per_s": entry})
        return entry.model_copy(
            update={"start": f"s{number}", "at": factories.NOON + timedelta(minutes=number + 1), "arm": arm}
        )

    def __call__(self, arm, orders):
        cases = [order.case for order in orders]
        self.calls.append((arm, [case.id for case in cases]))
        sample = self.next(arm)
        return {case.id: sample for case in cases}


@pytest.fixture(scope="session")
def starts():
    return Starts
