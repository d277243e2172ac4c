import json
import re
import shutil
import socket
import subprocess
import time
from unittest.mock import Mock

import pytest

from tests.jobs.compare.peers import AIPERF, GUIDELLM, OLD_GUIDELLM, SGLANG, VLLM, changed, only_run, repeats
from tests.report import made_up
from tests.support import factories as make
from tests.support.project import UNHURRIED
from tests.support.real import ROOT
from tokendyno.cli import main
from tokendyno.common.progress import Progress
from tokendyno.common.web import get
from tokendyno.data.store.files import write_model
from tokendyno.data.verdicts import CaseResult, Outcome
from tokendyno.jobs.compare.sides import read_side


@pytest.mark.parametrize("file", [VLLM, GUIDELLM, OLD_GUIDELLM, AIPERF])
def test_every_tool_is_mapped_to_the_known_timing(file):
    run = only_run(file)
    assert run.values["tpot_ms.p50"] == pytest.approx(10, rel=0.02)  # guidellm's own TPOT is 12.6
    assert run.values["ttft_ms.p50"] == pytest.approx(52, rel=0.05)
    assert run.values["output_tokens_per_s"] == pytest.approx(150, rel=0.05)
    assert (run.completed, run.failed, run.load, run.model, run.output_tokens) == (
        8,
        0,
        "2 at once",
        "metronome",
        16,
    )


def test_itl_is_only_ever_single_gaps_and_seconds_become_milliseconds():
    assert only_run(AIPERF).values["itl_ms.p99"] == pytest.approx(21.5, abs=0.1)
    assert "itl_ms.p99" not in only_run(GUIDELLM).values
    assert only_run(GUIDELLM).values["e2e_ms.mean"] == pytest.approx(204.5, abs=0.1)


def test_vllms_zero_for_no_success_is_a_failure_and_never_a_speed_up(tmp_path, compare):
    zeros = dict.fromkeys(("output_throughput", "median_ttft_ms", "median_tpot_ms", "total_output_tokens"), 0)
    dead = changed(VLLM, tmp_path / "dead.json", completed=0, failed=8, **zeros)
    assert only_run(dead).values["ttft_ms.p50"] is None
    status, output = compare(VLLM, dead)
    assert (status, "8 of 8 requests failed" in output) == (1, True)
    status, output = compare(dead, VLLM)
    assert (status, "no value to compare" in output) == (3, True)
    assert "8 of 8 requests failed" in output


@pytest.mark.parametrize(
    ("slower", "status", "word"), [(1, 0, "PASS"), (1.2, 1, "REGRESSED"), (0.8, 0, "IMPROVED")]
)
def test_folders_of_runs_get_a_verdict(tmp_path, compare, slower, status, word):
    result = compare(
        repeats(tmp_path / "a"), repeats(tmp_path / "b", slower), "--json", tmp_path / "out.json"
    )
    assert (result[0], result[1].split()[0]) == (status, word)
    assert json.loads((tmp_path / "out.json").read_text())["cases"][0]["outcome"] == word.lower()


def test_metric_and_tolerance_are_honoured(tmp_path, compare):
    sides = repeats(tmp_path / "a"), repeats(tmp_path / "b", 1.1)
    assert compare(*sides, "--metric", "TTFT_ms.p50")[0] == 0
    assert compare(*sides, "--tolerance", "40%")[0] == 0
    with pytest.raises(SystemExit, match="2"):
        compare(*sides, "--tolerance", "5")


def test_too_few_runs_say_how_many_are_needed(compare):
    status, output = compare(VLLM, GUIDELLM)
    assert status == 3
    assert re.search(r"needs at least \d+ on each side", output)
    assert "different tools" in output


def test_copies_of_one_run_are_not_more_runs(tmp_path, compare):
    for number in range(6):
        changed(VLLM, tmp_path / f"b/{number}.json", output_throughput=100)
    status, output = compare(repeats(tmp_path / "a"), tmp_path / "b")
    assert (status, "5 of 6 runs" in output) == (3, True)


@pytest.mark.parametrize(
    "change", [{"max_concurrency": 4}, {"request_rate": 3}, {"total_output_tokens": 999}]
)
def test_different_loads_are_incomparable(tmp_path, compare, change):
    status, output = compare(repeats(tmp_path / "a"), repeats(tmp_path / "b", 2, **change))
    assert (status, output.split()[0]) == (3, "INCOMPARABLE")


def test_a_folder_of_several_loads_is_paired_by_load_and_one_of_several_models_is_refused(tmp_path, compare):
    for side, slower in (("a", 1), ("b", 1.3)):
        repeats(tmp_path / side / f"{side}2")
        repeats(tmp_path / side / f"{side}4", slower, max_concurrency=4)
        (tmp_path / side / "inputs.json").write_text('{"data": []}')
    _, output = compare(tmp_path / "a", tmp_path / "b")
    assert re.findall(r"^([A-Z]+)  (.*)", output, re.M) == [("REGRESSED", "4 at once"), ("PASS", "2 at once")]
    assert "inputs.json" in output
    changed(VLLM, tmp_path / "b/stray.json", model_id="another")
    status, output = compare(tmp_path / "a", tmp_path / "b")
    assert (status, "differ in model" in output, "stray.json" in output) == (2, True, True)


def test_our_baselines_and_results_are_paired_by_case(tmp_path, compare):
    values = [{made_up.RATE: 100 + number / 10} for number in range(6)]
    write_model(tmp_path / "baselines/chat.json", make.baseline(*values))
    samples = [make.sample({made_up.RATE: 70 + number / 10}) for number in range(6)]
    samples.append(make.sample({made_up.RATE: 100}, arm="reference"))
    cases = [
        CaseResult(id=name, outcome=Outcome.PASS, samples=samples) for name in ("t/cpu/chat", "t/cpu/new")
    ]
    made_up.run(tmp_path / "results", cases)
    status, output = compare(tmp_path / "baselines", tmp_path / "results")
    assert status == 1
    assert re.search(r"REGRESSED  t/cpu/chat.*6 against 6.*INCOMPARABLE  t/cpu/new", output, re.S)
    assert "t/cpu/new" not in compare(tmp_path / "baselines", tmp_path / "results", "--case", "*/chat")[1]


def test_a_results_folder_as_runs_leave_it_gives_the_last_runs_starts_and_nothing_else(dyno_project):
    dyno_project.write({"a": dyno_project.scripted(*UNHURRIED, max_rounds=1)})
    dyno_project.tokendyno("run")
    dyno_project.tokendyno("run")
    progress = Mock(Progress)
    runs = read_side(dyno_project.folder / "results", progress)
    assert [run.case for run in runs] == ["a/cpu/chat"]
    progress.note.assert_not_called()


def test_none_of_our_other_files_is_taken_for_a_damaged_result(tmp_path):
    samples = sorted((ROOT / "tests/promises/samples").glob("*.json"))
    others = [path for path in samples if not path.name.startswith(("summary", "baseline", "bench"))]
    for path in [*others, VLLM]:
        shutil.copy(path, tmp_path)
    progress = Mock(Progress)
    assert len(read_side(tmp_path, progress)) == 1
    assert progress.note.call_args.args[0].endswith(f"and {len(others) - 1} more")


def test_our_results_differ_in_what_the_gate_says_they_do(tmp_path, compare):
    def stored(name, rate, **fields):
        starts = ({"output_tokens_per_s": rate + step} for step in (0, 1, 2, 3))
        write_model(tmp_path / f"{name}.json", make.baseline(*starts, **fields))
        return tmp_path / f"{name}.json"

    on_four = make.provenance(target=make.target(devices=4))
    status, output = compare(stored("four", 4000, provenance=on_four), stored("one", 1000))
    assert (status, output.split()[0]) == (3, "INCOMPARABLE")
    assert "device count 4 -> 1" in output
    seeded = stored("seeded", 1000.5, workload=make.workload(seed=7))
    status, output = compare(tmp_path / "one.json", seeded, "--metric", "output_tokens_per_s")
    assert status == 0
    assert "workload seed 0 -> 7" in output


def test_what_tokendyno_bench_writes_is_read(tmp_path, scripted_command, tokenizer_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    url, file = f"http://127.0.0.1:{port}", tmp_path / "bench.json"
    with subprocess.Popen([word.replace("{port}", port) for word in scripted_command]) as server:
        try:
            while not get(f"{url}/health") and server.poll() is None:
                time.sleep(0.05)
            load = ["--prompts", "4", "--concurrency", "1,2", "--input-tokens", "8", "--output-tokens", "4"]
            main(
                [
                    "bench",
                    "--url",
                    url,
                    "--model",
                    "m",
                    "--tokenizer",
                    str(tokenizer_path),
                    *load,
                    "--json",
                    str(file),
                ]
            )
        finally:
            server.kill()
    runs = read_side(file, Progress())
    assert [(run.load, run.completed, run.output_tokens) for run in runs] == [
        ("1 at once", 4, 4),
        ("2 at once", 4, 4),
    ]
    assert runs[1].values["tpot_ms.p50"] == json.loads(file.read_text())["tpot_ms"]["p50"]


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF and blank lines": lambda text: ("\n\n" + text + "\n\n").replace("\n", "\r\n").encode(),
    "quoted numbers": lambda text: re.sub(r": (\d[\d.]*)(,?)$", r': "\1"\2', text, flags=re.M).encode(),
    "upper-case keys": lambda text: re.sub(r'"\w+":', lambda key: key[0].upper(), text).encode(),
    "an array": lambda text: f"[{text}]".encode(),
}


@pytest.mark.parametrize("file", [VLLM, GUIDELLM, OLD_GUIDELLM, AIPERF, SGLANG])
@pytest.mark.parametrize("saved", SAVED)
def test_files_as_people_save_them(tmp_path, file, saved):
    (tmp_path / "my run.JSON").write_bytes(SAVED[saved](file.read_text()))
    assert only_run(tmp_path) == only_run(file)


def test_appended_results_are_separate_runs(tmp_path):
    (tmp_path / "all.json").write_text("\n".join([VLLM.read_text()] * 3))
    assert len(read_side(tmp_path / "all.json", Progress())) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no results"),
        ('{"tokens_per_second": 1}', "holds no results"),
        ('{"completed":\n 8,', "bad.json:2:4: not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        (
            VLLM.read_text().replace('"completed": 8', '"completed": "1,024"'),
            "`completed` is '1,024', not a number",
        ),
        (AIPERF.read_text().replace('"ms"', '"hours"'), "`time_to_first_token.unit` is none of"),
        (AIPERF.read_text().replace("false", "true"), "was cancelled"),
        (
            GUIDELLM.read_text().replace('"errored"', '"x"'),
            "`benchmarks[0].metrics.request_totals.errored` is missing",
        ),
        ('{"format": 9, "cases": [], "started_at": 0}', "has format 9"),
        ('{"format": 9, "completed": 1, "failed": 0, "output_tokens_per_s": 1}', "next: upgrade tokendyno"),
        ('{"format": 9, "api": "chat", "workload": {}, "renamed": 1}', "next: upgrade tokendyno"),
        (
            SGLANG.read_text().replace('"ttfts": [', '"ttfts": ["soon", '),
            "`ttfts[0]` is 'soon', not a number",
        ),
        ('{"n_prompt": 0, "n_gen": 4, "avg_ts": 0, "samples_ts": [0]}', "`samples_ts` must list a rate"),
        (VLLM.read_text().replace("median_ttft_ms", "median_ttft"), "call it `median_ttft_ms`"),
    ],
    ids=range(14),
)
def test_bad_files_name_the_cause_and_place(tmp_path, compare, content, message):
    (tmp_path / "bad.json").write_text(content)
    status, output = compare(VLLM, tmp_path / "bad.json")
    assert status == 2
    assert message in output
