import os
import subprocess
import sys
import time

import pytest

from tokendyno.common.errors import RunnerError
from tokendyno.launch.runtimes import owner
from tokendyno.launch.runtimes.process import ProcessRuntime
from tokendyno.launch.runtimes.scratch import leftover_folders, scratch_folder

KILLED = """
import os
from tokendyno.launch.runtimes.scratch import scratch_folder
with scratch_folder():
    os._exit(0)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENDYNO_CACHE", str(tmp_path))


def test_only_a_plain_file_is_read(tmp_path):
    (tmp_path / "of the host").write_text("private")
    with scratch_folder() as scratch:
        plain, link, pipe = (scratch.shared / name for name in ("plain", "link", "pipe"))
        plain.write_text("a trace")
        link.symlink_to(tmp_path / "of the host")
        os.mkfifo(pipe)
        for path in (link, pipe):
            with pytest.raises(RunnerError, match="other than a plain file"), scratch.file(path):
                pass
        with scratch.file(plain) as opened:
            link.replace(plain)
            assert opened.read_text() == "a trace"


def test_a_killed_harnesss_folder_is_a_leftover_and_a_live_ones_is_not(tmp_path):
    with scratch_folder() as scratch:
        subprocess.run([sys.executable, "-c", KILLED], check=True)
        (leftover,) = leftover_folders()
        leftover.remove()
        assert scratch.shared.is_dir()
    assert not list(tmp_path.glob("scratch/*"))


def test_another_hosts_folder_is_left_alone_until_no_start_can_still_use_it(tmp_path):
    folder = tmp_path / "scratch/another-boot_1_name_0123abcd"
    folder.mkdir(parents=True)
    assert leftover_folders() == []
    long_ago = time.time() - 8 * 24 * 3600
    os.utime(folder, (long_ago, long_ago))
    assert [one.description for one in leftover_folders()] == [f"folder {folder}"]


def test_an_engine_that_another_host_started_here_is_no_leftover():
    """As `srun` does, which passes its variables on."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={owner.VARIABLE: "another-boot:1:name"}) as job:
        found = [one.description for one in ProcessRuntime().leftovers()]
    assert f"process {job.pid} (cat)" not in found
