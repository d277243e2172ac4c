import json
import re
import zipfile

import pytest

from tests.analysis.diagnosis.made_records import batched, hot_thread, made
from tests.promises.test_growth import grown
from tests.support import factories
from tests.support.real import ROOT
from tokendyno.cli import main
from tokendyno.data.evidence import Crash, Facts
from tokendyno.data.launch import Build
from tokendyno.data.measurement_key import Difference
from tokendyno.data.specs import Recipe
from tokendyno.data.store.results import write_record, write_summary
from tokendyno.data.verdicts import CaseResult, Finding, Outcome, Summary
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.report import bundle
from tokendyno.report.bundle_matrix import matrix_for, reproduction

PLANTED = "hf_" + "b" * 34


def stored(results, start, log="ready\n", arm="candidate", **fields):
    record = made(
        batched(4, 2, 0.1, 0.01),
        start={"id": start, "arm": arm, "log": f"starts/{start}/engine.log"},
        **fields,
    )
    write_record(results, record)
    (results / record.start.log).write_text(log)
    return factories.sample(start=start, arm=arm, record=record.path, crash=record.crash)


def summarize(results, *cases):
    write_summary(results, Summary(started_at=factories.NOON, cases=cases))


def bundled(results, *options):
    assert main(["bundle", str(results), "--zip", str(results / "out.zip"), *options]) == 0
    with zipfile.ZipFile(results / "out.zip") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_the_red_case_is_packed_with_the_start_that_broke_and_no_secret(tmp_path):
    crash = Crash(kind="illegal_memory_access", line="CUDA error: an illegal memory access")
    samples = [
        stored(tmp_path, "s1", f"token {PLANTED}\n{crash.line}\n", crash=crash),
        stored(tmp_path, "s2", "the old build\n", arm="reference"),
        stored(tmp_path, "s3"),
    ]
    red = CaseResult(
        id="t/cpu/chat", outcome=Outcome.CRASHED, crash=crash, samples=samples, case=factories.case()
    )
    summarize(tmp_path, CaseResult(id="other", outcome=Outcome.PASS), red)
    files = bundled(tmp_path)
    assert files["candidate/engine.log"] == f"token [secret]\n{crash.line}\n"
    assert files["reference/engine.log"] == "the old build\n"
    assert PLANTED not in "".join(files.values())
    for part in (crash.line, "1 x NVIDIA H100", "## Workload"):
        assert part in files["README.md"]
    assert [json.loads(line)["output_tokens"] for line in files["candidate/requests.jsonl"].splitlines()] == [
        128
    ] * 4


def test_only_listed_fields_are_packed(tmp_path):
    """Every object of a stored run gets a key from a later release, and none of them may come out."""
    target = {"env": {"BACKEND": "private value"}, "mounts": ["/private/data"]}
    ran = factories.provenance(
        target=factories.target(**target),
        host="private-host",
        launch="BACKEND='private value' serve --fast",
        facts=Facts(packages={"torch": "2.9"}),
    )
    workload = {"input_tokens": {"min": 8, "max": 16}, "sampling": [{"top_k": 5, "extra": {"min_p": 0.1}}]}
    record = made(
        batched(4, 2, 0.1, 0.01), workload=workload, start={"provenance": ran}, evidence=hot_thread()
    )
    result = CaseResult(
        id="a",
        outcome=Outcome.REGRESSED,
        case=record.case,
        provenance=ran,
        baseline=factories.baseline({"output_tokens_per_s": 1}, provenance=ran),
        samples=[factories.sample(record=record.path)],
        findings=[Finding(kind="cpu_bound", message="one thread is busy")],
        differences=[
            Difference(what="variable BACKEND", before="private old", after="private value"),
            Difference(what="package torch", before="2.8", after="2.9"),
        ],
        caveats=["the baseline was measured on host private-host"],
        reproduce="tokendyno run --matrix=/private/matrix.yaml",
    )
    write_record(tmp_path, record)
    summary = Summary(started_at=factories.NOON, cases=[result])
    for path, model in ((record.path, record), ("summary.json", summary)):
        (tmp_path / path).write_text(json.dumps(grown(model)))

    files = bundled(tmp_path)
    everything = "".join(files.values())
    assert "private" not in everything
    assert "from_a_later_release" not in everything
    for part in (
        "BACKEND=... serve --fast",
        "variable BACKEND",
        "torch 2.8 -> 2.9",
        "is busy",
        '"min_p": 0.1',
    ):
        assert part in files["README.md"]
    packed = json.loads(files["candidate/record.json"])
    assert packed["start"]["provenance"]["facts"]["packages"] == {"torch": "2.9"}
    assert packed["evidence"]["threads"][0]["cores"] == 1


def test_a_bundle_reproduces_its_regression_without_the_project(simulated_project, tmp_path):
    project = simulated_project
    keys = {"metrics": "ttft_ms.p50", "env": {"MODE": "private"}}
    project.write({"a": project.scripted(args=["--ttft-ms=40"], **keys)})
    project.tokendyno("run", "--accept")
    project.write({"a": project.scripted(args=["--ttft-ms=400"], **keys)})
    project.tokendyno("run", expect=1)
    files = bundled(project.folder / "results")
    assert "private" not in "".join(files.values())
    assert "Export MODE" in files["README.md"]

    project.folder = tmp_path / "the maintainer's"
    project.folder.mkdir()
    (project.folder / "matrix.yaml").write_text(files["matrix.yaml"])
    (command,) = re.findall(r"^tokendyno (run .*)$", files["README.md"], re.MULTILINE)
    project.tokendyno(*command.split(), expect=1)
    assert project.outcomes == {"a/cpu/chat": "regressed"}


@pytest.mark.parametrize(
    "case", open_matrix(ROOT / "perf_tests/matrix.yaml").cases[::7], ids=lambda case: case.id
)
def test_a_bundles_matrix_gives_the_same_case(case, tmp_path):
    result = CaseResult(
        id=case.id, outcome=Outcome.PASS, case=case, provenance=factories.provenance(target=case.target)
    )
    (tmp_path / "matrix.yaml").write_text(matrix_for(result, None))
    (again,) = open_matrix(tmp_path / "matrix.yaml").cases
    assert (again.workload, again.policy) == (case.workload, case.policy)
    launch = {"engine", "image", "model", "model_file", "quantization", "devices", "args", "context_length"}
    assert again.target.model_dump(include=launch) == case.target.model_dump(include=launch)


def test_a_bundles_matrix_keeps_a_changed_variable_and_a_requirement_but_no_address():
    keys = {"require": {"attention": "flash"}, "build": Recipe(repo="https://private.example/engine")}
    old, new = (
        factories.provenance(
            target=factories.target(env={"FAST": value}, **keys), build=Build(commit="c" * 40)
        )
        for value in ("private 1", "private 0")
    )
    result = CaseResult(id="a", outcome="regressed", case=factories.case(target=new.target), provenance=new)
    matrix = matrix_for(result, old)
    assert ("${FAST_BEFORE}" in matrix, "flash" in matrix, "private" in matrix) == (True, True, False)
    assert "--against reference" in "".join(reproduction(result, old))


def test_a_long_log_keeps_its_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "_LOG_END_BYTES", 100)
    log = "".join(f"line {number}\n" for number in range(1000))
    summarize(tmp_path, CaseResult(id="a", outcome=Outcome.PASS, samples=[stored(tmp_path, "s1", log)]))
    lines = bundled(tmp_path)["candidate/engine.log"].splitlines()
    assert (lines[0], lines[-1]) == ("line 0", "line 999")
    assert [line for line in lines if line not in log.splitlines()] == ["[about 8,690 bytes are left out]"]


def test_a_case_that_never_started_still_gives_a_report(tmp_path):
    summarize(
        tmp_path,
        CaseResult(id="a", outcome=Outcome.ERROR, reason="no daemon"),
        CaseResult(id="b", outcome=Outcome.ERROR),
    )
    assert "no daemon" in bundled(tmp_path, "--case", "A")["README.md"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ([], "add --case"),
        (["--case", "one/chats"], "did you mean 'one/chat'"),
        (["--case", "two"], "leads outside"),
        (["--zip", "."], "is a folder"),
    ],
)
def test_bad_input(tmp_path, capsys, options, said):
    outside = CaseResult(id="two", outcome=Outcome.PASS, log="../private.txt")
    summarize(tmp_path, CaseResult(id="one/chat", outcome=Outcome.PASS), outside)
    assert main(["bundle", str(tmp_path), "--zip", str(tmp_path / "out.zip"), *options]) == 2
    assert said in capsys.readouterr().err
