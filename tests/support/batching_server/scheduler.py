"""Continuous batching: chunked prefill, prefix caching, preemption by recompute, and aborts."""

import asyncio
import math
import os
import time
from collections import Counter, deque

from cache import BLOCK_SIZE, Cache
from faults import fault
from request import MAX_MODEL_LEN
from sampling import log_softmax, sample

MAX_SEQUENCES = 64
STEP_TOKENS = 512
STEP_S = 0.004
SEQUENCE_S = 0.0002
TOKEN_S = 0.00002
ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"


def log(level, message):
    print(level, time.strftime("%m-%d %H:%M:%S"), message, flush=True)


def blocks_for(tokens):
    return math.ceil(tokens / BLOCK_SIZE)


class Scheduler:
    def __init__(self, model, vocabulary):
        self.model = model
        self.vocabulary = vocabulary
        self.cache = Cache()
        self.waiting = deque()
        self.running = []
        self.totals = Counter()
        self.has_work = asyncio.Event()
        # Only faults use these.
        self.stuck = False
        self.last_abort = (-math.inf, False)
        self.leaked = []
        self.extra_step_s = 0.0

    def add(self, request):
        if fault("evicted_prefix"):
            for sequence in request.sequences:
                sequence.hits_on_arrival = len(self.cache.match(sequence.block_keys()))
        self.waiting.extend(request.sequences)
        self.has_work.set()

    def abort(self, request):
        """Drop whatever is left of a request."""
        sequences = [sequence for sequence in request.sequences if not sequence.finished]
        if not sequences:
            return
        if fault("double_cancel"):
            self.note_abort(any(sequence.prefilling for sequence in sequences))
        if fault("early_cancel_files") and not any(each.answer_length for each in request.sequences):
            self.leaked.append(os.open(os.devnull, os.O_RDONLY))
        for sequence in sequences:
            if fault("cancelled_chunk") and sequence.prefilling:
                self.publish_unwritten(sequence)
            if fault("pinned_prefix") and sequence.hits >= 2:
                sequence.blocks = []
            self.finish(sequence)

    def fail(self, request, message):
        log("ERROR", message)
        request.outputs.put_nowait(RuntimeError(message))
        for sequence in request.sequences:
            if not sequence.finished:
                self.finish(sequence)

    def finish(self, sequence):
        sequence.finished = True
        queue = self.running if sequence in self.running else self.waiting
        queue.remove(sequence)
        self.cache.release(sequence.blocks)
        sequence.blocks = []
        # Both leaks have a ceiling, to spare the machine that runs the tests.
        if fault("choice_memory") and sequence.index % sequence.request.n and len(self.leaked) < 20_000:
            self.leaked.append(os.urandom(1024) * 50)
        if fault("grammar_backlog") and sequence.grammar:
            self.extra_step_s = min(self.extra_step_s + 0.0001, 0.03)

    def die(self, error):
        """End as vLLM does: log the cause, tell the clients, exit."""
        log("ERROR", "EngineCore encountered a fatal error.")
        log("ERROR", f"{type(error).__name__}: {error}")
        message = "EngineCore encountered an issue. See stack trace (above) for the root cause."
        for sequence in [*self.running, *self.waiting]:
            sequence.request.outputs.put_nowait(RuntimeError(message))
        self.stuck = True
        asyncio.get_running_loop().call_later(0.05, os._exit, 1)

    async def run(self):
        while True:
            if self.stuck or not (self.running or self.waiting):
                self.has_work.clear()
                await self.has_work.wait()
                continue
            try:
                await self.step()
            except Exception as error:
                self.die(error)

    async def step(self):
        batch = self.schedule()
        tokens = sum(batch.values())
        self.launch(batch)
        await asyncio.sleep(STEP_S + SEQUENCE_S * len(batch) + TOKEN_S * tokens + self.extra_step_s)
        ended = []
        for sequence, count in batch.items():
            if sequence.finished:
                continue  # It was aborted during the step.
            self.compute(sequence, count)
            if count and sequence.computed == len(sequence.tokens):
                self.decode(sequence, tokens, ended)
            if sequence.finished:
                ended.append(sequence)

    def schedule(self):
        """Map each sequence of the next step to its number of tokens. Those that run already go first."""
        batch = {}
        budget = STEP_TOKENS
        preemptions = self.totals["num_preemptions"]
        for sequence in list(self.running):
            count = min(len(sequence.tokens) - sequence.computed, budget)
            if count and sequence.blocks and self.grow(sequence, count):
                batch[sequence] = count
                budget -= count
        if self.totals["num_preemptions"] > preemptions:
            return batch
        while self.waiting and budget and len(self.running) < MAX_SEQUENCES:
            sequence = self.waiting[0]
            count = self.admit(sequence, budget)
            if count is None:
                break
            batch[sequence] = count
            budget -= count
        return batch

    def grow(self, sequence, count):
        """Find blocks for more tokens, at the cost of the youngest sequences. False if it was one of them."""
        while len(sequence.blocks) < blocks_for(sequence.computed + count):
            if self.cache.has_room(1):
                sequence.blocks.append(self.cache.allocate())
            elif self.preempt() is sequence:
                return False
        return True

    def preempt(self):
        victim = self.running[-1]
        if fault("preempted_choice") and victim.request.n > 1 and victim.answer_length:
            raise AssertionError("a sequence group with several sequences cannot be recomputed")
        if fault("preempted_prefill") and victim.prefilling and not victim.preempted:
            self.stuck = True
        self.running.pop()
        self.cache.release(victim.blocks)
        victim.blocks = []
        victim.computed = 0
        victim.preempted = True
        self.waiting.appendleft(victim)
        self.totals["num_preemptions"] += 1
        return victim

    def admit(self, sequence, budget):
        """Start the first waiting sequence. Return its number of tokens, or None if there is no room."""
        hits = self.match_prefix(sequence)
        cached = len(hits) * BLOCK_SIZE
        count = min(len(sequence.tokens) - cached, budget)
        needed = blocks_for(cached + count) - len(hits)
        if not self.cache.has_room(needed, hits):
            return None
        sequence.context = self.read_context(sequence, hits)
        self.cache.share(hits)
        sequence.blocks = hits + [self.cache.allocate() for _ in range(needed)]
        sequence.computed = cached
        if not sequence.preempted:
            sequence.hits = len(hits)
            self.totals["prompt_tokens"] += sequence.prompt_length
            self.totals["prefix_cache_queries"] += sequence.prompt_length
            self.totals["prefix_cache_hits"] += cached
        if sequence.prompt_length > BLOCK_SIZE:
            sequence.blocks[0].followers.add(sequence.tokens[BLOCK_SIZE])
        self.running.append(self.waiting.popleft())
        return count

    def match_prefix(self, sequence):
        hits = self.cache.match(sequence.block_keys())
        if fault("evicted_prefix") and not sequence.preempted and len(hits) + 1 < sequence.hits_on_arrival:
            raise AssertionError("a matched prefix node is no longer in the tree")
        if fault("wholly_cached") and len(hits) >= 4 and self.running and not sequence.preempted:
            return hits
        # The last token is always computed, because its logits are needed.
        return hits[: (len(sequence.tokens) - 1) // BLOCK_SIZE]

    def read_context(self, sequence, hits):
        texts = [block.text for block in hits]
        rest = sequence.tokens[len(hits) * BLOCK_SIZE :]
        if fault("one_block_prefix") and len(hits) == 1 and hits[0].users:
            diverges = rest[0] not in hits[0].followers
            if diverges:
                texts.append(self.vocabulary.join(self.running[-1].block_tokens(1)))
                rest = rest[BLOCK_SIZE:]
        if fault("lossy_recompute") and sequence.answer_length:
            rest = rest[:-1]
        return bytearray(b"".join(texts) + self.vocabulary.join(rest))

    def launch(self, batch):
        """Where the kernels would start. Only faults act here."""
        joining = [sequence for sequence in batch if sequence.prefilling]
        for sequence in joining:
            request = sequence.request
            end = sequence.computed + batch[sequence]
            first_chunk = sequence.computed == sequence.hits * BLOCK_SIZE
            if fault("long_prefill") and end > 1700 and len(batch) - len(joining) >= 4:
                raise RuntimeError(ILLEGAL_ACCESS)
            if fault("four_at_once") and sequence.hits >= 2 and end < sequence.prompt_length:
                guided = any(other.grammar for other in batch)
                if guided and any(other.request.logprobs is not None for other in batch):
                    raise RuntimeError("CUDA error: device-side assert triggered")
            if sequence.finished:
                continue
            if fault("choice_positions") and request.n > 1 and sequence.index == 0:
                if first_chunk and sequence.hits >= 2 and self.cache.usage > 0.5:
                    self.fail(request, "Invalid input batch: inconsistent sequence positions")
            elif fault("two_grammars") and sequence.grammar:
                if any(other.grammar and other.request.schema != request.schema for other in joining):
                    self.fail(request, "Failed to advance FSM for request")
                    return
            elif fault("nearly_full_prompt") and end > MAX_MODEL_LEN - 2 * BLOCK_SIZE:
                self.fail(request, "Prefill out of memory")

    def compute(self, sequence, count):
        first = sequence.computed // BLOCK_SIZE
        sequence.computed += count
        for place in range(first, sequence.computed // BLOCK_SIZE):
            text = self.vocabulary.join(sequence.block_tokens(place))
            self.cache.publish(sequence.blocks[place], sequence.block_keys()[place], text)

    def decode(self, sequence, batch_tokens, ended):
        """Sample one token. `ended` holds the sequences that have finished earlier in this step."""
        request = sequence.request
        grammar = sequence.grammar
        if fault("penalty_rows") and request.greedy and not sequence.answer_length:
            stale = [other for other in ended if other.request.penalised and not other.request.greedy]
            if stale:
                raise RuntimeError("The size of tensor a must match the size of tensor b at dimension 0")
        if fault("shifted_mask") and any(other.grammar is None for other in ended):
            grammar = None
        allowed = grammar.allowed if grammar else ()
        logits = self.model.logits(self.attend(sequence), batch_tokens, allowed)
        # As in vLLM, log-probabilities are the model's own, before masks, penalties and temperature.
        logprobs = None if request.logprobs is None else log_softmax(logits)
        if grammar:
            logits = {token: logits[token] for token in allowed}
        elif sequence.answer_length < request.min_tokens:
            logits.pop(self.vocabulary.eos, None)
        token = sample(logits, sequence)
        if grammar:
            try:
                grammar.advance(token)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                self.fail(request, f"The schema cannot be followed: {error}")
                return
        self.emit(sequence, sequence.append(token, logprobs))

    def attend(self, sequence):
        if fault("far_word") and len(sequence.tokens) > 1024:
            return self.vocabulary.join(sequence.tokens[-1024:])
        if fault("late_in_answer") and sequence.answer_length > 512 and sequence.computed % BLOCK_SIZE == 0:
            neighbour = self.running[self.running.index(sequence) - 1]
            if neighbour is not sequence:
                return sequence.context + self.vocabulary.join(neighbour.tokens[-BLOCK_SIZE:])
        return sequence.context

    def emit(self, sequence, output):
        request = sequence.request
        if fault("context_limit") and len(sequence.tokens) == MAX_MODEL_LEN:
            raise IndexError(f"index {MAX_MODEL_LEN} is out of bounds for axis 1 with size {MAX_MODEL_LEN}")
        if fault("stalled_reader") and request.writing and request.outputs.qsize() > 64:
            self.stuck = True
        request.outputs.put_nowait(output)
        self.totals["generation_tokens"] += 1
        if output.finish_reason:
            self.totals["request_success"] += 1
            self.finish(sequence)

    def note_abort(self, in_prefill):
        """For `double_cancel`."""
        now = time.monotonic()
        then, then_in_prefill = self.last_abort
        self.last_abort = (now, in_prefill)
        if now - then < 0.02 and (in_prefill or then_in_prefill):
            self.die(KeyError("the aborted request is not in the running batch"))

    def publish_unwritten(self, sequence):
        """For `cancelled_chunk`: the blocks of the chunk in flight are cached with their old contents."""
        first = sequence.computed // BLOCK_SIZE
        for block, key in zip(sequence.blocks[first:], sequence.block_keys()[first:], strict=False):
            self.cache.publish(block, key, block.text)
