"""However a file was saved or typed, it gives the clean file's result."""

import pytest

CLEAN = """\
hardware:
  cpu: {accelerator: cpu}
workloads:
  chat: {prompts: 8, input_tokens: 16, output_tokens: 4, api: chat, stability: false}
targets:
  t:
    engine: vllm
    model: org/modèle
    args: [--name, a b]
    tolerance: 0.07
    metrics: [ttft_ms.p50]
    hardware: [cpu]
    workloads: [chat]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", "\n\n", "  \n"])
def test_encodings_and_line_endings(load, encoding, newline):
    assert load(CLEAN.replace("\n", newline).encode(encoding)) == load(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("targets:", "Targets:"),
        ("engine: vllm", "ENGINE: vLLM"),
        ("api: chat", "api: Chat"),
        ("[ttft_ms.p50]", "TTFT_ms.P50"),
        ("[cpu]", "CPU"),
        ("[chat]", "{name: chat}"),
        ("prompts: 8", 'prompts: " 8"'),
        ("prompts: 8", "prompts: !!int 8"),
        ("false", "No"),
        ("0.07", "7%"),
        ("0.07", "'7 %'"),
        ("0.07", "{default: .07}"),
        ("[--name, a b]", "--name 'a b'"),
        ("[--name, a b]", '|\n      --name \\\n      "a b"'),
        ("[--name, a b]", "[--name, a b]\n    env:\n    image: ~"),
        ("hardware:\n", "---\nhardware:\n"),
        ("[chat]\n", "[chat]\n---\n"),
    ],
)
def test_spellings(load, clean, typed):
    assert clean in CLEAN
    assert load(CLEAN.replace(clean, typed)) == load(CLEAN)


def test_anchors_and_merges(load):
    anchors = "x-a: &a {engine: vllm, model: other}\nx-b: &b {engine: openai}\nx-on: &on [cpu]\n"
    merged = CLEAN.replace("engine: vllm", "<<: [*a, *b]").replace("[cpu]", "*on")
    assert load(anchors + merged) == load(CLEAN)


def test_values_that_yaml_would_guess_at_stay_as_written(load_target):
    lines = (
        "revision: 0123456",
        "engine_version: 1.10",
        "args: [off, 1e3, null, '']",
        "env: {NO: no, E: ''}",
    )
    target = load_target(*lines).cases[0].target
    assert (target.revision, target.engine_version) == ("0123456", "1.10")
    assert (target.args, target.env) == (("off", "1e3", "null", ""), {"NO": "no", "E": ""})


def test_extra_request_fields_are_typed_as_in_json(load_target):
    extra = "{a: 1, b: '1', c: [True, 0.5, off], d: {e: null}}"
    matrix = load_target(
        "workloads: w", workloads=f"  w: {{prompts: 1, lengths: 4/4, sampling: {{extra: {extra}}}}}\n"
    )
    assert matrix.cases[0].workload.sampling[0].extra == {
        "a": 1,
        "b": "1",
        "c": [True, 0.5, "off"],
        "d": {"e": None},
    }
