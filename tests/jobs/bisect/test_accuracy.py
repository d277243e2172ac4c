"""Short seeded runs of benchmarks/bisect_search.py. With so few histories, they catch gross losses only."""

from benchmarks.bisect_search import SETTINGS, TWO_LEVELS, meets_target, simulate, tokendyno


def score_of(name, trials):
    return simulate(tokendyno, name, seed=0, trials=trials)


def test_a_steady_runner_meets_its_targets():
    for name in ("64, 1% noise, 3% slower", "64, 2% noise, 30% slower"):
        score = score_of(name, trials=20)
        assert meets_target(score, SETTINGS[name]), (name, score)


def test_a_runner_with_two_levels_does_not_frame_a_commit():
    """The levels are about as far apart as the slowdown is large, so a slow spell looks like bad code."""
    score = score_of("levels 12% apart, stay 6, 10% slower", trials=25)
    assert score.wrong <= 0.05
    assert score.right >= 0.6


def test_a_large_slowdown_is_still_named_on_two_levels():
    name = "levels 12% apart, stay 3, 30% slower"
    score = score_of(name, trials=20)
    assert meets_target(score, TWO_LEVELS[name]), score


def test_nobody_is_named_when_only_the_runner_changes():
    assert score_of("levels 12% apart, stay 15, 0% slower", trials=20).wrong == 0
