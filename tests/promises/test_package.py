"""What a stranger installs."""

import subprocess
import sys
import zipfile
from importlib.metadata import requires

import pytest

from tests.support.real import ROOT


@pytest.mark.real
def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True
    )
    source = ROOT / "src"
    files = {path for path in (source / "tokendyno").rglob("*") if path.is_file() and path.suffix != ".pyc"}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {str(path.relative_to(source)) for path in files} <= set(wheel.namelist())


def test_engines_are_extras_only():
    core = [line for line in requires("tokendyno") if "extra ==" not in line]
    assert core
    assert not [line for line in core if line.startswith(("torch", "transformers", "vllm"))]


def test_help_imports_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "tokendyno", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tokendyno.cli" in imported
    assert not imported & {"pydantic", "numpy", "yaml", "docker", "pytest", "rich", "huggingface_hub"}
