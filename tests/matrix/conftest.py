import pytest

from tokendyno.matrix import load_matrix

HEAD = """\
hardware:
  h100: {accelerator: nvidia, device: H100}
  a100: {accelerator: nvidia, device: A100}
  cpu: {accelerator: cpu}
workloads:
  chat: {prompts: 8, input_tokens: 16, output_tokens: 4}
"""


@pytest.fixture
def load(tmp_path):
    """Loads text or bytes from a folder with a space in its name."""

    def load(content):
        path = tmp_path / "my tests" / "matrix.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_matrix(path, ["vllm", "openai"], ["nvidia", "cpu"])

    return load


@pytest.fixture
def load_target(load):
    """Loads one target `t`. Its keys start on line 10, at column 5, when no workloads are added."""

    def load_target(*lines, workloads="", rest=""):
        head = f"{HEAD}{workloads}defaults: {{engine: vllm, model: org/m, hardware: h100, workloads: chat}}\n"
        return load(f"{head}targets:\n  t:\n" + "".join(f"    {line}\n" for line in lines) + rest)

    return load_target
