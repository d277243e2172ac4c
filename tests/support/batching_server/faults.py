"""The faults that can be planted. Each imitates what a public report needed, not that engine's code."""

FAULTS = {
    "evicted_prefix": ("crash", "sglang #26265: a waiting request's matched prefix is evicted under it"),
    "preempted_choice": ("crash", "vllm #9532: a full cache preempts one choice of a request with n"),
    "long_prefill": ("crash", "vllm #16948: the end of a long prompt is prefilled beside several decodes"),
    "context_limit": ("crash", "vllm #44954: an answer ends exactly at the context limit"),
    "double_cancel": ("crash", "sglang #23392: two cancellations close together, one during prefill"),
    "four_at_once": ("crash", "sglang #23141: a chunked prefill, a prefix hit, a schema and logprobs meet"),
    "penalty_rows": ("crash", "vllm #819: a sampled, penalised request ends as a greedy one joins the batch"),
    "preempted_prefill": ("hang", "sglang #25068: preempting a half-prefilled prompt stops the scheduler"),
    "wholly_cached": ("hang", "sglang #11981: a cached prompt that ends on a block border never starts"),
    "stalled_reader": ("hang", "the row on sustained load: a client that stops reading blocks every stream"),
    "choice_positions": ("failed", "llama.cpp build 9222: n on a shared prefix in a busy cache gets a 500"),
    "two_grammars": ("failed", "vllm #21519: of two different schemas that start in one step, one fails"),
    "nearly_full_prompt": ("failed", "sglang #3779: a valid prompt within two blocks of the limit fails"),
    "one_block_prefix": ("wrong", "sglang #22819: a live prefix of exactly one block reads the wrong block"),
    "stale_prefix": ("wrong", "vllm #22003: a shared block can still be hit after eviction and reuse"),
    "late_in_answer": ("wrong", "llama.cpp #15808: late in a long answer a neighbour's block is read"),
    "far_word": ("wrong", "sglang #13495: attention misses whatever is more than 1,024 tokens back"),
    "lossy_recompute": ("wrong", "sglang #9344: recompute after preemption loses the answer's last token"),
    "cancelled_chunk": ("wrong", "the row on several things at once: a cancelled prefill caches junk"),
    "shifted_mask": ("wrong", "vllm #19493: a schema's mask is lost when a free request ahead of it ends"),
    "choice_memory": ("leak", "vllm #15597: each extra choice of a request with n keeps host memory"),
    "pinned_prefix": ("leak", "TensorRT-LLM #10447: a cancelled request with a prefix hit keeps its blocks"),
    "early_cancel_files": ("leak", "vllm #2323: a cancellation before the first token keeps a file open"),
    "grammar_backlog": ("leak", "vllm #49013: each finished schema leaves every later step a little slower"),
}

_planted = None


def plant(name):
    global _planted
    _planted = name


def fault(name):
    assert name in FAULTS, name
    return name == _planted
