"""One choice of a request: its tokens, its blocks, and its text as the client may see it."""

import codecs
import random
from collections import Counter
from typing import NamedTuple

from cache import BLOCK_SIZE
from grammar import Grammar


class Output(NamedTuple):
    index: int
    token: int
    text: str
    logprobs: dict | None
    finish_reason: str | None


class Sequence:
    def __init__(self, request, index, vocabulary):
        self.request = request
        self.index = index
        self.vocabulary = vocabulary
        self.tokens = list(request.prompts[index // request.n])
        self.prompt_length = len(self.tokens)
        self.prompt_set = set(self.tokens)
        self.counts = Counter()
        self.random = random.Random(None if request.seed is None else request.seed + index % request.n)
        self.grammar = None if request.schema is None else Grammar(request.schema, vocabulary)

        self.blocks = []
        self.keys = []
        self.context = bytearray()  # What the model reads: the cached blocks' text, then the rest.
        self.computed = 0
        self.hits = 0
        self.hits_on_arrival = 0
        self.preempted = False
        self.finished = False

        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.held = ""

    @property
    def answer_length(self):
        return len(self.tokens) - self.prompt_length

    @property
    def prefilling(self):
        return bool(self.blocks) and self.computed < self.prompt_length

    def block_keys(self):
        """A key for each full block, which stands for all the tokens up to its end."""
        for place in range(len(self.keys), len(self.tokens) // BLOCK_SIZE):
            parent = self.keys[-1] if self.keys else self.request.cache_salt
            self.keys.append(hash((parent, *self.block_tokens(place))))
        return self.keys

    def block_tokens(self, place):
        return self.tokens[place * BLOCK_SIZE : (place + 1) * BLOCK_SIZE]

    def append(self, token, logprobs):
        piece = self.vocabulary.pieces[token]
        self.tokens.append(token)
        self.counts[token] += 1
        self.context += piece
        reason = None
        if token == self.vocabulary.eos and (self.grammar or not self.request.ignore_eos):
            reason = "stop"
        elif self.answer_length >= self.request.max_tokens:
            reason = "length"
        visible = b"" if token in self.vocabulary.special else piece
        self.held += self.decoder.decode(visible, final=reason is not None)
        if self.cut_at_stop():
            reason = "stop"
        return Output(self.index, token, self.release_text(reason), logprobs, reason)

    def cut_at_stop(self):
        if self.answer_length <= self.request.min_tokens:
            return False
        places = [self.held.find(stop) for stop in self.request.stop if stop in self.held]
        if places:
            self.held = self.held[: min(places)]
        return bool(places)

    def release_text(self, reason):
        """Hold back as much as could still turn out to begin a stop string."""
        kept = 0 if reason else max(map(len, self.request.stop), default=1) - 1
        cut = max(0, len(self.held) - kept)
        text = self.held[:cut]
        self.held = self.held[cut:]
        return text
