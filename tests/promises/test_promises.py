"""What users wrote and stored keeps working. Add to public.txt and samples/; never edit or remove."""

import json
from pathlib import Path

import pytest

from tests.promises.surface import public_names
from tokendyno.analysis.sample import assess
from tokendyno.data.bisection import Answer
from tokendyno.data.nights import Plan
from tokendyno.data.records import Record
from tokendyno.data.shrinking import SavedTries, Shrunk
from tokendyno.data.store.bisection import SavedProbes
from tokendyno.data.store.files import read_model
from tokendyno.data.store.finished_starts import FinishedStart, RunRequest
from tokendyno.data.store.history import Night
from tokendyno.data.store.peaks import MeasuredPeaks
from tokendyno.data.store.results import read_record
from tokendyno.data.verdicts import Baseline, Summary
from tokendyno.engines.explanation import Explanation
from tokendyno.jobs.bench.result import BenchResult
from tokendyno.jobs.run.selection import open_matrix, own_tests

HERE = Path(__file__).parent
SAMPLES = HERE / "samples"
FORMATS = {
    "baseline": Baseline,
    "summary": Summary,
    "record": Record,
    "night": Night,
    "plan": Plan,
    "probes": SavedProbes,
    "answer": Answer,
    "peaks": MeasuredPeaks,
    "bench": BenchResult,
    "explanation": Explanation,
    "run-request": RunRequest,
    "finished-start": FinishedStart,
    "shrunk": Shrunk,
    "tries": SavedTries,
}


def test_the_public_names_are_those_promised():
    promised, present = set((HERE / "public.txt").read_text().splitlines()), set(public_names())
    assert promised - present == set(), "released names must keep working"
    assert present - promised == set(), "a new name is a new promise: add it to public.txt"


def holds(opened, stored):
    """Whether all that was stored is there. Only `format` rises, also in a summary's baselines."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], stored[key]) for key in stored.keys() - {"format"})
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize("name", FORMATS)
def test_every_version_of_every_format_opens_whole(name):
    for version in range(1, FORMATS[name].newest_format() + 1):
        with_later_keys = SAMPLES.glob(f"{name}-{version}.*.json")
        for path in (SAMPLES / f"{name}-{version}.json", *with_later_keys):
            opened = read_model(path, FORMATS[name], name).model_dump(mode="json")
            assert holds(opened, json.loads(path.read_text())), path.name


@pytest.mark.parametrize("version", ["1", "2.later-keys"])
def test_a_stored_record_still_gives_the_values_that_its_run_reported(version):
    summary = read_model(SAMPLES / f"summary-{version}.json", Summary, "summary")
    (case,) = (one for one in summary.cases if one.verdicts)
    values = assess(read_record(SAMPLES, f"record-{version}.json")).values
    assert {name: values[name] for name in case.samples[0].values} == pytest.approx(case.samples[0].values)


@pytest.mark.parametrize("name", ["matrix-1", "matrix-1.later-keys", "matrix-1.kinds-of-load"])
def test_a_released_matrix_gives_the_same_case_ids(name):
    ids = [case.id for case in open_matrix(SAMPLES / f"{name}.yaml").cases]
    assert ids == (SAMPLES / f"{name}.ids.txt").read_text().splitlines()


def test_the_tests_that_a_released_init_wrote_still_run(dyno_project):
    for written in (SAMPLES / "init-1").iterdir():
        (dyno_project.folder / "perf_tests" / written.stem).write_text(written.read_text())
    target = dyno_project.scripted(workloads=["chat", "burst"], baseline_starts=1)
    dyno_project.write({"a": target})
    assert "4 passed" in dyno_project.pytest("-m", "cpu", "--dyno-accept")
    assert own_tests(dyno_project.folder / "perf_tests/matrix.yaml") == []
