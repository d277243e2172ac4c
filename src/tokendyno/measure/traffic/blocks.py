"""Text by name: the same name gives the same words, and another name differs from the start.

It is cut from one long text, since a trace may need 100,000 tokens between two requests that are both due.
"""

import struct
from hashlib import blake2b

import numpy as np
from tokenizers import Tokenizer

from tokendyno.measure.traffic.formats import BLOCK_TOKENS
from tokendyno.measure.traffic.words import Writer

_STOCK_TOKENS = 1 << 15
_OPENING_TOKENS = 2  # a block opens with two such pieces: a billion ways


class Blocks:
    """A `seed` that is new to the server gives text that no prefix cache can hold."""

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
