"""The model of a pasted command, with its file and its tokenizer."""

import os
import re

from tokendyno.common.errors import InputError
from tokendyno.data.redaction import hidden_address
from tokendyno.engines.base import is_hub_id
from tokendyno.jobs.init.draft import Draft

_USUAL_TYPES = ("Q4_K_M", "Q8_0")  # that llama.cpp tries in turn where `-hf` names none
_NO_MODEL = re.compile(r"mmproj|imatrix|-(?!00001)\d{5}-of-\d{5}\.")  # or not its first part
_HUB_WAIT_S = 10


def settle_model(draft: Draft, named: str | None, tokenizer: str | None) -> None:
    """`named` and `tokenizer` are the user's own words, which outrank the command's."""
    keys = draft.keys
    model = named or keys.get("model")
    if not model:
        problem = "no model was found in the command" + (f", and {draft.unread}" if draft.unread else "")
        raise InputError(problem, "put it first among the arguments, or name it with --model")
    if hidden_address(model) != model:
        raise InputError("the model's address holds a secret", "name a Hub id or a folder")
    is_gguf = model.lower().endswith(".gguf")
    repository, _, file_type = model.partition(":")
    if keys["engine"] == "llamacpp" and is_hub_id(repository) and not is_gguf and "$" not in model:
        model = repository
        _read_repository(repository, file_type, draft)
    elif "image" in keys:
        # Images of llama.cpp once worked in /, and its documentation still has a path from there.
        model = f"/{model}" if is_gguf and not model.startswith("/") else model
        if model.startswith("/") and not is_gguf:
            keys["tokenizer"] = draft.on_host(model)
    elif is_gguf or model.startswith((".", "$")) or os.path.exists(draft.path_of(model)):  # noqa: PTH110, as Path's raises on long names
        model = draft.path_of(model)
    if "$" in model:
        raise InputError("the command does not spell out its model", "name it with --model")
    keys["model"] = model
    if tokenizer:
        keys["tokenizer"] = os.path.abspath(tokenizer) if os.path.exists(tokenizer) else tokenizer  # noqa: PTH100, PTH110
    if (is_gguf or "model_file" in keys) and "tokenizer" not in keys:
        draft.to_do.append("set `tokenizer` to the Hub model that the GGUF file was made from")


def _read_repository(repository: str, file_type: str, draft: Draft) -> None:
    """Chooses the file that `llama-server -hf` would, and the tokenizer that the model card names."""
    from huggingface_hub import model_info

    keys, types = draft.keys, [file_type] if file_type else _USUAL_TYPES
    try:
        info = model_info(repository, timeout=_HUB_WAIT_S)
    except Exception:  # the Hub client raises its HTTP library's errors too
        info = None
    names = [file.rfilename for file in info.siblings or ()] if info else []
    models = [name for name in names if name.endswith(".gguf") and not _NO_MODEL.search(name)]
    files = [name for one in types for name in models if re.search(rf"(?i){re.escape(one)}[.-]", name)]
    if "model_file" not in keys and not files:
        draft.to_do.append(f"set `model_file` to the {types[0]} file of {repository}; the Hub listed none")
    keys.setdefault("model_file", files[0] if files else f"NAME-OF-THE-{types[0]}-FILE.gguf")
    if any("mmproj" in name for name in names):
        draft.leave_out("the projector for images that -hf fetches", "name its file with --mmproj in `args`")
    base = info and info.card_data and info.card_data.get("base_model")
    bases = [base] if isinstance(base, str) else base or []
    if len(bases) == 1:
        keys["tokenizer"] = bases[0]
