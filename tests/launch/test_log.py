import pytest

from tokendyno.engines.logs.crashes import classify
from tokendyno.engines.logs.lines import read_lines
from tokendyno.launch.keeper import log

OUTLIVED = "OSError: [Errno 24] Too many open files\n"
SERVED = 'INFO:     127.0.0.1:5 - "POST /v1/completions HTTP/1.1" 200 OK\n'
FLOOD = "a line that says nothing\n" * 2000
DEATH = "Segmentation fault\n"


@pytest.mark.parametrize(
    "chunks",
    [[FLOOD, OUTLIVED, SERVED, FLOOD, DEATH, FLOOD], [FLOOD + OUTLIVED, SERVED, FLOOD, DEATH, FLOOD]],
    ids=["after the log is full", "as it fills"],
)
def test_a_full_log_does_not_blame_a_fault_that_the_engine_outlived(tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(log, "_LARGEST", 1000)
    path = tmp_path / "engine.log"
    log.LogWriter(path, pytest.fail).copy(chunk.encode() for chunk in chunks)
    assert "the log is full" in path.read_text()
    assert classify(read_lines(path)).kind == "engine_death"
