"""Text of an exact token length, made of ordinary words.

Random token ids would be simpler, but they decode to text of another length, and some engines refuse them.
"""

import struct
from hashlib import blake2b
from importlib.resources import files

import numpy as np
from tokenizers import Tokenizer

from tokendyno.common.errors import InputError
from tokendyno.data.workload import Api
from tokendyno.measure.traffic.recorded import BLOCK_TOKENS

WORDS = files(__package__).joinpath("words.txt").read_text().split()
_ENOUGH_WORDS = 100
_ATTEMPTS = 100

_STOCK_TOKENS = 1 << 15
_OPENING_TOKENS = 2  # a block opens with two such pieces: a billion ways


def added_by_the_server(tokenizer: Tokenizer, api: Api) -> int:
    """Tokens, such as BOS, that it puts around a prompt and counts. A chat template's come on top instead."""
    return 0 if api == "chat" else tokenizer.num_special_tokens_to_add(api == "rerank")


class Writer:
    """Writes text that no prefix cache can hold yet. A `seed` must therefore be new to the server."""

    def __init__(self, tokenizer: Tokenizer, seed: str | None = None) -> None:
        self._tokenizer = tokenizer
        single = [word for word in WORDS if self.count(f"{word} {word}") == 2]
        self.words = np.array(single if len(single) >= _ENOUGH_WORDS else WORDS, dtype=object)
        self.reseed(seed)
        # Where a word is always one token, nothing need be encoded, which saves as much CPU as a load takes.
        trials = (" ".join(self.random.choice(self.words, 1024)) for _ in range(4))
        self._word_is_token = all(self.count(trial) == 1024 for trial in trials)

    def reseed(self, seed: str | None) -> None:
        self.random = np.random.default_rng(None if seed is None else list(seed.encode()))
        self._openers = self.random.permutation(self.words)
        self._written = 0

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def cut(self, text: str, tokens: int) -> str:
        offsets = self._tokenizer.encode(text, add_special_tokens=False).offsets
        return text if len(offsets) <= tokens else text[: offsets[tokens - 1][1]]

    def write(self, tokens: int, after: str = "", after_tokens: int = 0) -> str:
        """`after`, then new words up to `tokens` in all. Two calls differ from their first new word."""
        if tokens <= after_tokens:
            return after
        lead = f"{after} " if after else ""
        for _ in range(_ATTEMPTS):
            words = self.words[self.random.integers(len(self.words), size=tokens - after_tokens)]
            words[0] = self._openers[self._written % len(self._openers)]
            self._written += 1
            text = lead + " ".join(words.tolist())
            if self._word_is_token:
                return text
            text = self.cut(text, tokens)
            if self.count(text) == tokens:
                return text
        remedy = "check that it is the model's tokenizer, or give the workload a `prompt_file`"
        raise InputError(f"this tokenizer gives no English text of exactly {tokens} tokens", remedy)


class Blocks:
    """Text by name: the same name gives the same words, and another name differs from the start.

    It is cut from one long text, since a trace may need 100,000 tokens between two requests that are both
    due. A `seed` that is new to the server gives text that no prefix cache can hold.
    """

    def __init__(self, tokenizer: Tokenizer, seed: str) -> None:
        self._seed = seed
        self._text = " " + Writer(tokenizer, seed).write(_STOCK_TOKENS)
        offsets = tokenizer.encode(self._text[1:], add_special_tokens=False).offsets
        self._ends = [0, *(end + 1 for _, end in offsets)]  # where each token begins, and the last one ends
        begins_word = [self._text[end] == " " for end in self._ends[: -BLOCK_TOKENS - 1]]
        self._starts: list[int] = np.flatnonzero(begins_word).tolist()

    def text(self, name: object, tokens: int) -> str:
        """Up to BLOCK_TOKENS, with a space in front. A shorter text is the beginning of a longer one."""
        draws = struct.unpack("3I", blake2b(repr((self._seed, name)).encode(), digest_size=12).digest())
        pieces = []
        for draw, most in zip(draws, (_OPENING_TOKENS, _OPENING_TOKENS, BLOCK_TOKENS), strict=True):
            start, size = self._starts[draw % len(self._starts)], min(tokens, most)
            pieces.append(self._text[self._ends[start] : self._ends[start + size]])
            tokens -= size
        return "".join(pieces)
