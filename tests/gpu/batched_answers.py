"""Greedy answers, alone and in batches: `python batched_answers.py MODEL DEVICE FILE`.

`transformers serve` gives no log-probabilities, so this asks the batching engine behind it.
"""

import json
import sys
from pathlib import Path
from random import Random

from transformers import AutoTokenizer, ContinuousBatchingConfig, GenerationConfig, LlamaForCausalLM

QUESTIONS, PROMPT_TOKENS, ANSWER_TOKENS = 32, 12, 4  # an answer is as long as in tokendyno's own check
STREAMS = {"cuda": (32, 256), "cpu": (64,)}


def ask(engine, prompts):
    """All at once. Gives the outputs in the prompts' order."""
    names = engine.add_requests(prompts, max_new_tokens=ANSWER_TOKENS)
    outputs = {}
    while len(outputs) < len(names):
        output = engine.get_result(timeout=120)
        assert output, "the engine stopped answering"
        assert not output.error, output.error
        if output.is_finished():
            outputs[output.request_id] = output
    return [outputs[name] for name in names]


def reply(output, tokenizer):
    tokens = [f" {tokenizer.decode([token])}" for token in output.generated_tokens]
    prompt = tokenizer.decode(output.prompt_ids)
    return {"prompt": prompt, "text": "".join(tokens), "tokens": tokens, "logprobs": output.logprobs}


def main(folder, device, path):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = LlamaForCausalLM.from_pretrained(folder).to(device)
    draw, words = Random(0), range(len(tokenizer) - 1)
    prompts = [draw.choices(words, k=PROMPT_TOKENS) for _ in range(max(STREAMS[device]))]
    with model.continuous_batching_context_manager(
        generation_config=GenerationConfig(do_sample=False, eos_token_id=-1),
        continuous_batching_config=ContinuousBatchingConfig(
            num_blocks=512, max_batch_tokens=1024, return_logprobs=True
        ),
    ) as engine:
        outputs = {
            how: [ask(engine, [prompt])[0] for prompt in prompts[:QUESTIONS]]
            for how in ("alone", "alone again")
        }
        for streams in STREAMS[device]:
            outputs[f"{streams} at once"] = ask(engine, prompts[:streams])[:QUESTIONS]
    replies = {how: [reply(output, tokenizer) for output in some] for how, some in outputs.items()}
    Path(path).write_text(json.dumps(replies))


if __name__ == "__main__":
    main(*sys.argv[1:])
