"""Makes git histories to build and bisect."""

import os
import subprocess
from pathlib import Path

_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test Author"), ("EMAIL", "test@example.invalid"))
}


class History:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        env = {**os.environ, **_IDENTITY, "GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-C", self.folder, *arguments]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, subject="Change nothing", **files):
        """A file whose text begins with `#!` is made executable."""
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
        if files:
            self.git("add", "--", *files)
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        """Every file, git's own included."""
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
