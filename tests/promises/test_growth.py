"""Files of a later release open in this one, and files of an earlier one are migrated."""

import json
import shutil
import socket
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from tests.promises.test_promises import FORMATS, SAMPLES, holds
from tokendyno.analysis.sample import assess
from tokendyno.cli import main
from tokendyno.common.errors import InputError
from tokendyno.data.base import MIGRATIONS
from tokendyno.data.measurement_key import MeasurementKey
from tokendyno.data.store.baselines import baseline_path
from tokendyno.data.store.bisection import read_probes, write_probes
from tokendyno.data.store.files import read_model, write_model
from tokendyno.data.store.results import read_record, read_summary, write_summary
from tokendyno.data.verdicts import Baseline
from tokendyno.jobs.bisect.revisions import listed
from tokendyno.jobs.bisect.task import BisectOptions, BisectTask

LATER = {"from_a_later_release": {"kept": [1, "two"]}}
SUMMARY = read_summary(SAMPLES / "summary-1.json")
JUDGED = next(result for result in SUMMARY.cases if result.verdicts)


def stored(path):
    return json.loads(path.read_text())


def grown(model):
    """Its content, with one more key in every object that is a type rather than a table."""
    if isinstance(model, tuple):
        return [grown(item) for item in model]
    content = model.model_dump(mode="json")
    for name in content:
        value = getattr(model, name)
        if hasattr(value[0] if isinstance(value, tuple) and value else value, "model_dump"):
            content[name] = grown(value)
    return content | LATER


@pytest.mark.parametrize("name", FORMATS)
def test_unknown_keys_at_any_depth_are_read_and_written_back(name, tmp_path):
    content = grown(read_model(SAMPLES / f"{name}-1.json", FORMATS[name], name))
    (tmp_path / "in.json").write_text(json.dumps(content))
    write_model(tmp_path / "out.json", read_model(tmp_path / "in.json", FORMATS[name], name))
    assert stored(tmp_path / "out.json") == content


def test_a_report_is_made_of_results_with_unknown_keys_counters_and_metrics(tmp_path):
    summary, record = grown(SUMMARY), grown(read_record(SAMPLES, "record-1.json"))
    record["evidence"]["counters"]["later_tokens"] = 5
    for case in summary["cases"]:
        case["metrics"]["later_metric"] = 1
        for sample in case["samples"]:
            sample["record"] = "record.json"
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    (tmp_path / "record.json").write_text(json.dumps(record))
    shutil.copy(SAMPLES / "record-1.npz", tmp_path / "record.npz")
    assert main(["report", str(tmp_path), "--html", str(tmp_path / "page.html")]) == 0
    assert "Latency distributions" in (tmp_path / "page.html").read_text()


def test_accepting_migrates_a_released_baseline_and_keeps_all_that_it_held(tmp_path):
    old = stored(SAMPLES / "baseline-1.json") | LATER
    old["starts"][0] |= LATER
    path = baseline_path(tmp_path / "baselines", JUDGED.case, JUDGED.provenance.device)
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(old))
    tonight = JUDGED.samples[0].replace(start="tonight", at=SUMMARY.started_at + timedelta(days=1))
    write_summary(tmp_path, SUMMARY.replace(cases=[JUDGED.replace(samples=[tonight])]))

    assert main(["accept", str(tmp_path), "--baselines", str(tmp_path / "baselines")]) == 0
    new = stored(path)
    assert (old["format"], new["format"]) == (1, Baseline.newest_format())
    assert new["starts"].pop()["id"] == "tonight"
    assert holds(new, {key: old[key] for key in old.keys() - {"provenance"}})


def test_a_resumed_bisect_keeps_unknown_keys(tmp_path):
    old = stored(SAMPLES / "probes-1.json") | LATER
    (tmp_path / "probes.json").write_text(json.dumps(old))
    saved = read_probes(tmp_path, old["key"])
    write_probes(tmp_path, saved, list(saved.probes))
    assert holds(stored(tmp_path / "probes.json"), old)


def test_each_step_runs_once_and_in_order_also_on_an_embedded_file(monkeypatch):
    def rename(content):
        return content | {"case": content["case"] + " renamed"}

    monkeypatch.setitem(MIGRATIONS, "Baseline", (*MIGRATIONS["Baseline"], rename))
    embedded = read_summary(SAMPLES / "summary-1.json").case_named(JUDGED.id).baseline
    assert (embedded.format, embedded.case) == (3, f"{JUDGED.id} renamed")
    assert Baseline.model_validate(embedded.model_dump()) == embedded


@pytest.mark.parametrize("change", [{"format": 99}, {"cases": [{"id": "a", "outcome": "later_outcome"}]}])
def test_what_only_a_later_release_understands_says_to_upgrade(tmp_path, change):
    (tmp_path / "summary.json").write_text(json.dumps(stored(SAMPLES / "summary-1.json") | change))
    with pytest.raises(InputError) as raised:
        read_summary(tmp_path)
    assert raised.value.remedy == "upgrade tokendyno"


def test_an_unknown_workload_key_makes_another_measurement_unless_it_is_off():
    key = JUDGED.baseline.key

    def with_turns(turns):
        return key._replace(workload=key.workload.model_validate(dict(key.workload) | {"turns": turns}))

    nested = key._replace(workload=key.workload.replace(sampling=[{"later_setting": 0}]))
    for unused in (with_turns(None), nested):
        assert (unused.differences(key), unused.digest()) == ((), key.digest())
    assert list(map(str, with_turns(3).differences(key))) == ["workload turns 3 -> (none)"]


@pytest.mark.parametrize(("absent", "opens"), [("cached_tokens", True), ("first", False)])
def test_only_an_optional_array_may_be_absent(tmp_path, absent, opens):
    shutil.copy(SAMPLES / "record-1.json", tmp_path)
    with np.load(SAMPLES / "record-1.npz") as arrays:
        kept = {name: arrays[name] for name in arrays if name != f"0.{absent}"}
    np.savez(tmp_path / "record-1.npz", **kept, **{"0.later": np.zeros(3)})
    if opens:
        record = read_record(tmp_path, "record-1.json")
        assert set(record.loads[0].cached_tokens) == {-1}
        whole = assess(read_record(SAMPLES, "record-1.json")).values
        assert assess(record).values == whole | {"cached_share": None}
    else:
        with pytest.raises(InputError, match="timings are damaged"):
            read_record(tmp_path, "record-1.json")


def test_digests_are_those_of_the_first_release(monkeypatch):
    """With others, trends would start anew and a saved bisect would not be found. Leave new defaults out."""
    monkeypatch.setattr(socket, "gethostname", lambda: "runner")
    task = BisectTask(
        BisectOptions(), Path("/matrix.yaml"), JUDGED.case, ("crash",), listed(["v1", "v2"], None, None), None
    )
    assert task.key("CPU") == "4c5aa97995f2e570f2c506fac2ad6f4ae481ca330270253287f97ac70a9d6811"
    assert MeasurementKey(JUDGED.provenance, JUDGED.case.workload, None).digest() == "cedf1158"


def test_a_copy_with_a_wrong_name_or_type_is_refused():
    with pytest.raises(TypeError, match="has no field outcom"):
        JUDGED.replace(outcom="pass")
    with pytest.raises(ValueError, match="outcome"):
        JUDGED.replace(outcome="fine")
