import pytest

from tokendyno.data.evidence import Crash
from tokendyno.engines.logs.ranks import rank_at_fault

OWN = Crash(kind="engine_death", line="Worker proc VllmWorker-1 died unexpectedly (exit code: None)")
PEER = Crash(kind="engine_death", line="RuntimeError: Read error [10.0.0.2]:28805: Connection reset by peer.")


@pytest.mark.parametrize(
    ("logged", "first_to_end", "named"),
    [
        ([PEER, OWN], 0, 1),
        ([PEER, OWN], None, 1),
        ([OWN, None], 1, 1),  # killed without a word
        ([OWN, OWN], 1, 1),
        ([PEER, PEER], 1, 1),
        ([PEER, None], None, None),
    ],
)
def test_a_rank_that_only_lost_a_peer_is_not_the_cause(logged, first_to_end, named):
    assert rank_at_fault(logged, first_to_end) == named
