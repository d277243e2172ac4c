"""Writes a Llama with random weights, and a tokenizer for it: `python random_model.py FOLDER DEVICE`.

A program of its own, since a process that has used a GPU holds its memory until it exits.
"""

import math
import sys
from importlib.resources import files

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

# A GPU gets a billion parameters, so that its memory, power and utilization plainly move.
SIZES = {
    "cuda": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "heads": 16},
    "cpu": {"hidden_size": 256, "intermediate_size": 2048, "num_hidden_layers": 4, "heads": 4},
}
# Rounding errors grow with the logits. With this spread the likeliest token gets about half, as in a
# trained model; with the default one, answers in a batch would seem closer to those alone than they are.
LOGIT_SPREAD = 4


def write_tokenizer(folder):
    """Every token is a word, so every token that the model picks has text."""
    words = files("tokendyno.measure.traffic").joinpath("words.txt").read_text().split()
    tokens = ["▁unknown", *(f"▁{word}" for word in words if word != "unknown"), "</s>"]
    tokenizer = Tokenizer(models.WordLevel({token: at for at, token in enumerate(tokens)}, tokens[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)
    return len(tokens)


def write_model(folder, device, vocabulary):
    sizes = dict(SIZES[device])
    heads = sizes.pop("heads")
    config = LlamaConfig(
        **sizes,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        vocab_size=vocabulary,
        bos_token_id=None,
        eos_token_id=vocabulary - 1,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = LlamaForCausalLM(config)
    model.lm_head.weight.data.normal_(std=LOGIT_SPREAD / math.sqrt(config.hidden_size))
    model.lm_head.weight.data[config.eos_token_id] = 0  # so that it never scores highest
    model.to(torch.bfloat16 if device == "cuda" else torch.float32).save_pretrained(folder)


if __name__ == "__main__":
    folder, device = sys.argv[1:]
    write_model(folder, device, write_tokenizer(folder))
