"""Writes a Llama or BERT model of the Hub as a GGUF file, since the Hub copy at hand has none."""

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

BERT_TENSORS = {
    "embeddings.word_embeddings": "token_embd",
    "embeddings.position_embeddings": "position_embd",
    "embeddings.token_type_embeddings": "token_types",
    "embeddings.LayerNorm": "token_embd_norm",
}
RERANKER_TENSORS = {"pooler.dense": "cls", "classifier": "cls.output"}
BERT_LAYER_TENSORS = {
    "attention.self.query": "attn_q",
    "attention.self.key": "attn_k",
    "attention.self.value": "attn_v",
    "attention.output.dense": "attn_output",
    "attention.output.LayerNorm": "attn_output_norm",
    "intermediate.dense": "ffn_up",
    "output.dense": "ffn_down",
    "output.LayerNorm": "layer_output_norm",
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
    tensors, weights = load_file(folder / "model.safetensors"), {}
    for old, new in names.items():
        weight = tensors[f"{old}.weight"].float().numpy()
        if (kind := new.rpartition(".")[2]) in heads:
            weight = _interleave_rotary_halves(weight, heads[kind])
        if new == "token_embd":
            _mute_non_ascii(weight, folder)
        weights[new] = weight.astype(np.float16) if weight.ndim == 2 else weight
    _finish(writer, weights)


def write_tiny_gguf(folder, path):
    """Random weights in two layers of 64, and the first 2,048 tokens. Its tokenizer goes beside it."""
    small = path.parent
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    model = tokenizer["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)[:2048]
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["vocab"] = {token: number for number, token in enumerate(tokens)}
    model["merges"] = [f"{a} {b}" for a, b in pairs if {a, b, a + b} <= model["vocab"].keys()]
    (small / "tokenizer.json").write_text(json.dumps(tokenizer))
    (small / "tokenizer_config.json").write_text((folder / "tokenizer_config.json").read_text())

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(2)
    writer.add_context_length(8192)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(128)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    _add_tokenizer(writer, small, {"bos_token_id": 1, "eos_token_id": 2})

    draw = np.random.default_rng(0)
    shapes = {"output": (len(tokens), 64), "token_embd": (len(tokens), 64)}
    norms = ["output_norm"]
    for layer in range(2):
        shapes |= {f"blk.{layer}.attn_{part}": (64, 64) for part in ("q", "k", "v", "output")}
        shapes |= {f"blk.{layer}.ffn_{part}": (128, 64) for part in ("gate", "up")}
        shapes[f"blk.{layer}.ffn_down"] = (64, 128)
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    weights = {name: (draw.normal(size=shape) / 8).astype(np.float32) for name, shape in shapes.items()}
    weights["output"] *= 3
    weights["output"][[not token.replace("Ġ", "").isascii() for token in tokens]] = 0  # as for the real one
    weights |= {name: np.ones(64, np.float32) for name in norms}
    _finish(writer, weights)


def write_bert_gguf(folder, path):
    """An embedding model with mean pooling, or a reranker if the model has a classifier."""
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    tensors = load_file(folder / "model.safetensors")
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    if "classifier.weight" not in tensors:
        writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)

    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token for token in tokens if token.startswith("[") and token.endswith("]")}
    writer.add_tokenizer_model("bert")
    # llama.cpp marks where a word begins, and BERT where it goes on.
    writer.add_token_list([t if t in special else t[2:] if t.startswith("##") else f"▁{t}" for t in tokens])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_type_count(config["type_vocab_size"])

    names = BERT_TENSORS | (RERANKER_TENSORS if "classifier.weight" in tensors else {})
    for layer in range(config["num_hidden_layers"]):
        names |= {
            f"encoder.layer.{layer}.{old}": f"blk.{layer}.{new}" for old, new in BERT_LAYER_TENSORS.items()
        }
    for old, tensor in tensors.items():
        name, _, part = old.removeprefix("bert.").rpartition(".")
        if name in names:
            is_large = tensor.ndim == 2 and name.startswith(("encoder", "embeddings.word"))
            writer.add_tensor(f"{names[name]}.{part}", tensor.astype(np.float16 if is_large else np.float32))
    _finish(writer, {})


def _finish(writer, weights):
    for name, weight in weights.items():
        writer.add_tensor(f"{name}.weight", weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
