"""What `make test-gpu` rests on, checked before anybody pays for a GPU."""

import re
import tomllib
from importlib.metadata import requires

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.gpu import noise
from tests.gpu.host import HERE
from tests.support.real import ROOT

ON_THE_HOST = {"torch", "numpy"}
# 17 MB that no part uses: the HTML page, the profiler of Python, and faster downloads.
UNUSED = {"plotly", "py-spy", "hf-xet"}


def needed_by(requirements, extras=()):
    """With what those need in turn, going by the installed packages."""
    for needed in map(Requirement, requirements):
        name, marker = canonicalize_name(needed.name), needed.marker
        applies = not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if applies and name not in ON_THE_HOST | UNUSED:
            yield name
            yield from needed_by(requires(name) or (), needed.extras)


def test_the_wheels_are_all_that_the_host_lacks_and_are_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = set(needed_by(project["dependencies"] + project["optional-dependencies"]["cpu"]))
    listed = set(re.findall(r"^[\w-]+$", (HERE / "wheels.txt").read_text(), re.MULTILINE))
    pinned = set(re.findall(r"^([\w-]+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    assert listed == needed, "bring tests/gpu/wheels.txt up to date"
    assert listed <= pinned


@pytest.mark.parametrize("luck", [0, 0.03])
def test_the_luck_of_a_start_is_told_from_the_noise_of_a_round(luck):
    draw = np.random.default_rng(0).normal
    found = noise.of_starts([100 * np.exp(draw(0, luck) + draw(0, 0.02, 2 + at % 2)) for at in range(5000)])
    assert found["between_rounds"] == pytest.approx(0.02, rel=0.05)
    assert found["luck_of_a_start"] == pytest.approx(luck, abs=0.003)


def test_starts_of_one_round_show_nothing_about_rounds():
    found = noise.of_starts([[100], [110]])
    assert found["between_starts"] == pytest.approx(0.0674, rel=0.01)
    assert found["between_rounds"] is found["luck_of_a_start"] is None


def test_drift_is_told_from_quick_noise():
    steady = np.exp(np.random.default_rng(0).normal(0, 0.02, 480))
    drifting = steady * np.linspace(1, 1.05, 480)
    short, _, long = noise.over_time(steady, seconds=180)
    assert (short["window_s"], long["window_s"]) == (7.5, 60)
    assert short["seen"] == pytest.approx(short["without_drift"], rel=0.3)
    long = noise.over_time(drifting, seconds=180)[-1]
    assert long["seen"] > 5 * long["without_drift"]
