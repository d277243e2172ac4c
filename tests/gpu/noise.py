"""Noise, as standard deviations of logarithms: 0.01 is about 1%."""

import math

import numpy as np


def of_starts(rounds_by_start):
    """A start's mean carries its rounds' noise. What is left without that is the start's own luck."""
    logs = [np.log(rounds) for rounds in rounds_by_start]
    starts = np.var([rounds.mean() for rounds in logs], ddof=1)
    found = {"between_starts": _deviation(starts), "between_rounds": None, "luck_of_a_start": None}
    if repeats := sum(len(rounds) - 1 for rounds in logs):
        within = sum(len(rounds) * rounds.var() for rounds in logs) / repeats
        explained = within * np.mean([1 / len(rounds) for rounds in logs])
        found |= {"between_rounds": _deviation(within), "luck_of_a_start": _deviation(starts - explained)}
    return found


def over_time(values, seconds):
    """How far the means of ever longer windows lie apart, and how far they would if nothing drifted."""
    logs = np.log(values)
    quick = np.mean(np.diff(logs) ** 2) / 2  # neighbours share whatever changes slowly
    found = []
    for size in sorted({max(1, len(logs) // windows) for windows in (24, 8, 3)}):
        means = logs[: len(logs) // size * size].reshape(-1, size).mean(axis=1)
        found.append(
            {
                "window_s": round(seconds * size / len(logs), 1),
                "seen": _deviation(means.var(ddof=1)),
                "without_drift": _deviation(quick / size),
            }
        )
    return found


def _deviation(variance):
    return round(math.sqrt(max(variance, 0)), 5)
