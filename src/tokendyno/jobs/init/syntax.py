"""How each engine's command is written. Options have the spellings of `engines/options.py`."""

from typing import NamedTuple


class Syntax(NamedTuple):
    program: str  # a pattern for the words that start the server
    image: str  # one for the name of an image whose entrypoint does
    key_options: dict[str, str]  # for each key of a target, the option that it replaces
    bare_model: bool = False  # the model may stand without an option
    config_option: str = ""  # names a YAML file of further options


PYTHON = r"\S*python[\d.]*(?: -u)?"
_NEVER = r"(?!)"
_TGI_OPTIONS = {"model": "--model-id MODEL_ID", "revision": "--revision REVISION"}
SYNTAX = {
    "vllm": Syntax(
        rf"\S*vllm serve|{PYTHON} -m vllm\.entrypoints\.openai\.api_server",
        "vllm",
        {"model": "--model", "revision": "--revision", "context_length": "--max-model-len"},
        bare_model=True,
        config_option="--config",
    ),
    "sglang": Syntax(
        rf"{PYTHON} -m sglang\.launch_server|\S*sglang serve",
        "sglang",
        {"model": "--model-path --model", "revision": "--revision", "context_length": "--context-length"},
        bare_model=True,
        config_option="--config",
    ),
    "tgi": Syntax(r"\S*text-generation-launcher", "text-generation-inference", _TGI_OPTIONS),
    "tgi-gaudi": Syntax(_NEVER, "tgi-gaudi", _TGI_OPTIONS),
    "trtllm": Syntax(
        r"\S*trtllm-serve( serve)?",
        "tensorrt-llm",
        {"revision": "--revision --hf_revision", "context_length": "--max_seq_len"},
        bare_model=True,
    ),
    "llamacpp": Syntax(
        r"\S*llama-server",
        r"llama\.cpp",
        {
            "model": "--model -m LLAMA_ARG_MODEL --hf-repo -hf -hfr LLAMA_ARG_HF_REPO",
            "model_file": "--hf-file -hff LLAMA_ARG_HF_FILE",
        },
    ),
    "transformers": Syntax(r"\S*transformers serve", _NEVER, {}, bare_model=True),
}
