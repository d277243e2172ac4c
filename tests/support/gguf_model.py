"""Writes a Llama-architecture Hub model as a GGUF file, since the Hub copy at hand has none."""

import json

import gguf
import numpy as np
from tokenizers import Tokenizer

LAYER_TENSORS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def _interleave_rotary_halves(weight, heads):
    """transformers keeps each head's rotary halves apart, and llama.cpp pairs them."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _mute_non_ascii(embeddings, folder):
    """llama-server answers HTTP 500 when an answer ends inside a character, which would fail tests by chance.

    The embeddings are the output layer too, and an average row can never score highest.
    """
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    plain = np.array([tokenizer.decode([token]).isascii() for token in range(len(embeddings))])
    embeddings[~plain] = embeddings[plain].mean(axis=0)


def _add_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])


def write_gguf(folder, path, layers=None):
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_text())
    layers = layers or config["num_hidden_layers"]
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    _add_tokenizer(writer, folder, config)

    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    for layer in range(layers):
        names |= {f"model.layers.{layer}.{old}": f"blk.{layer}.{new}" for old, new in LAYER_TENSORS.items()}
    tensors = load_file(folder / "model.safetensors")
    for old, new in names.items():
        weight = tensors[f"{old}.weight"].float().numpy()
        if (kind := new.rpartition(".")[2]) in heads:
            weight = _interleave_rotary_halves(weight, heads[kind])
        if new == "token_embd":
            _mute_non_ascii(weight, folder)
        writer.add_tensor(f"{new}.weight", weight.astype(np.float16) if weight.ndim == 2 else weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
