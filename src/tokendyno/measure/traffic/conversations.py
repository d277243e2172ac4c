"""The `turns` of a workload: generated conversations that carry the engine's own answers."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from tokenizers import Tokenizer

from tokendyno.data.launch import Dialect
from tokendyno.data.workload import Sampling, Workload
from tokendyno.measure.traffic.prompts import Prompt, call_for, lengths
from tokendyno.measure.traffic.script import Calls, Script
from tokendyno.measure.traffic.words import Writer, added_by_the_server


class Conversations:
    """Endless. Every iteration has the same lengths, and a system prompt that no earlier one had."""

    def __init__(self, workload: Workload, tokenizer: Tokenizer, dialect: Dialect, seed: str | None) -> None:
        self._workload, self._dialect = workload, dialect
        self._writer = Writer(tokenizer, seed)
        self._special = added_by_the_server(tokenizer, dialect.api)

    def __iter__(self) -> Iterator[Script]:
        workload, write = self._workload, self._writer.write
        inputs = lengths(workload.input_tokens, f"input {workload.seed}")
        outputs = lengths(workload.output_tokens, f"output {workload.seed}")
        system = write(workload.shared_prefix_tokens)
        for sampling in cycle(workload.sampling):
            # All at once, so that the words do not depend on the order in which answers come.
            sizes = [(next(inputs), next(outputs)) for _ in range(workload.turns or 1)]
            said = [Prompt(write(tokens), tokens, output) for tokens, output in sizes]
            yield Script(len(said), self._calls(system, said, sampling))

    def _calls(self, system: str, said: Sequence[Prompt], sampling: Sampling) -> Calls:
        messages = [{"role": "system", "content": system}] if system else []
        transcript = system  # for an API without roles
        tokens = self._special + self._workload.shared_prefix_tokens
        for turn in said:
            messages.append({"role": "user", "content": turn.text})
            transcript = f"{transcript} {turn.text}" if transcript else turn.text
            tokens += turn.input_tokens
            call = call_for(Prompt(transcript, tokens, turn.output_tokens), sampling, self._dialect)
            if self._dialect.api == "chat":
                call.body["messages"] = messages
            answer = yield call
            messages.append({"role": "assistant", "content": answer})
            transcript += answer
            tokens += self._writer.count(answer)  # not the server's count: ignored end tokens have no text
