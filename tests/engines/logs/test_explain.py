import json
import subprocess
import sys

import pytest

from tokendyno.cli import main

CAUSE = (
    "[rank0]:[E902 watchdog thread terminated with exception: CUDA error: an illegal memory access was seen"
)
LOG = f"""\
INFO 09-02 10:00:00 llm_engine.py:184] Initializing an LLM engine (v0.6.0) with config: model='m'
INFO 09-02 10:03:00 gpu_executor.py:56] # GPU blocks: 100, # CPU blocks: 10
{CAUSE}
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
ERROR 09-02 10:10:01 multiproc_worker_utils.py:120] Engine loop has died
"""
AS_SAVED = {
    "plain": LOG.encode(),
    "bom and crlf": LOG.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": LOG.replace("\n", "\r\n\r\n").encode("utf-16"),
    "utf-16 without bom": LOG.encode("utf-16-be"),
    "latin-1": f"caf\xe9\n{LOG}".encode("latin-1"),
    "coloured": LOG.replace("illegal", "\x1b[1;31millegal\x1b[0m").encode(),
    "from a web page": LOG.replace(" ", "\xa0").encode(),
    "upper case": LOG.upper().encode(),
    "compose prefix": "".join(f"vllm-1  | {line}\n" for line in LOG.splitlines()).encode(),
    "docker json": "".join(
        json.dumps({"log": line.replace("illegal", "\x1b[31millegal\x1b[0m")}) + "\n"
        for line in LOG.splitlines()
    ).encode(),
}


def explain(tmp_path, content):
    log, result = tmp_path / "my engine.log", tmp_path / "out.json"
    log.write_bytes(content)
    status = main(["explain", str(log), "--json", str(result)])
    return status, json.loads(result.read_text())


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, capsys, form):
    status, result = explain(tmp_path, AS_SAVED[form])
    assert (status, result["engine"], result["crash"]["kind"]) == (1, "vllm", "illegal_memory_access")
    assert CAUSE.lower() in result["crash"]["line"].lower()
    assert (result["facts"]["version"], result["facts"]["kv_capacity_tokens"]) == ("0.6.0", 1600)
    assert capsys.readouterr().out.startswith("CRASHED  illegal_memory_access\n")


@pytest.mark.parametrize(
    ("content", "said"), [(b"", "is empty"), (b"Using default MoE config.", "no known crash")]
)
def test_a_clean_log_has_no_crash_and_no_guessed_engine(tmp_path, capsys, content, said):
    status, result = explain(tmp_path, content)
    assert (status, result["crash"], result["engine"]) == (0, None, None)
    assert said in capsys.readouterr().out


def test_secrets_and_workflow_commands_do_not_get_out(tmp_path, capsys):
    token = "hf_" + "aB3" * 12
    padding = "x" * 370  # the excerpt would end inside the token
    _, result = explain(tmp_path, f"WARNING {token}\nMemoryError: {padding} {token} \x1b]0;t\x07".encode())
    shown = capsys.readouterr().out
    assert token[:9] not in shown + json.dumps(result)
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("later", "word"),
    [
        ("", "CRASHED"),
        ("slot release: id 0 | task 9 | stop processing: n_tokens = 5", "SURVIVED"),
        ("srv        update:    - prompt 0x7f10:      34 tokens", "SURVIVED"),
        ("slot release: id 0 | task 9 | stop processing: n_tokens = 5\nSegmentation fault", "CRASHED"),
    ],
)
def test_a_fault_after_which_the_engine_served_is_not_called_a_crash(tmp_path, capsys, later, word):
    log = tmp_path / "engine.log"
    log.write_text(f"srv send_error: task id = 5, error: Context size has been exceeded.\n{later}\n")
    assert main(["explain", str(log)]) == 1
    assert capsys.readouterr().out.startswith(word)


def test_a_pipe_can_be_explained():
    command = [sys.executable, "-m", "tokendyno", "explain", "/dev/stdin"]
    done = subprocess.run(command, input=LOG, capture_output=True, text=True, check=False)
    assert "illegal_memory_access" in done.stdout
    assert "1,600 tokens" in done.stdout


@pytest.mark.parametrize("name", ["missing.log", "."])
def test_an_unreadable_log_is_bad_input(tmp_path, capsys, name):
    assert main(["explain", str(tmp_path / name)]) == 2
    assert "cannot read the log" in capsys.readouterr().err
