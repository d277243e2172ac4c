"""One stress load, from learning the engine to the look at what it left behind."""

import time
from collections.abc import Callable, Sequence
from time import perf_counter

from tokendyno.common.progress import Progress
from tokendyno.data.answers import Answers
from tokendyno.data.records import Record
from tokendyno.data.stress import OpenRequest
from tokendyno.data.workload import Deadlines, Workload
from tokendyno.engines import ENGINES
from tokendyno.engines.limits import CACHE_IS_FULL
from tokendyno.launch.runtimes.base import Server
from tokendyno.measure.aftermath import AftermathWatch, share_for_leaks
from tokendyno.measure.answers.depth import Depth
from tokendyno.measure.caller import Caller, EngineStopped, SentLog
from tokendyno.measure.client import EngineClient
from tokendyno.measure.monitor.sampler import watch_any_engine
from tokendyno.measure.stress.episodes import Mix
from tokendyno.measure.stress.pooled import PooledResults, PooledWriter
from tokendyno.measure.stress.requests import RequestWriter, TextWriter
from tokendyno.measure.stress.sizing import Size, Sizing, rounded_down
from tokendyno.measure.stress.suspects import TextResults
from tokendyno.measure.stress.tally import Tally

# Shares of the duration.
_STEP = 1 / 20  # about the longest that a request takes
_MIX_ENDS, _LEAST_MIX = 0.7, 0.4
_FOLLOWING = 0.16
_LONG_ANSWER = 256  # tokens


def _writer_for(workload: Workload, client: EngineClient) -> RequestWriter:
    plain = client.dialect_for(workload)
    if workload.pools:
        return PooledWriter(client.tokenizer, plain)
    chat = client.dialect_for(workload.replace(api="chat"))
    return TextWriter(client.tokenizer, plain, chat, ENGINES[client.target.engine].ignored_sampling)


class StressRun:
    def __init__(
        self, blank: Record, client: EngineClient, server: Server, deadlines: Deadlines, progress: Progress
    ) -> None:
        workload = blank.case.workload
        self._blank, self._server, self._progress = blank, server, progress
        self._seconds, self._log = workload.duration_s or 0, SentLog()
        self._step_s = _STEP * self._seconds
        self.caller = Caller(client, deadlines, self._log)
        self._tally = Tally(self.caller, workload.seed or 0, self._log.zero)
        self._writer = _writer_for(workload, client)
        self._sizing = Sizing(self.caller, self._writer, self._tally, self._step_s)
        self._counters = watch_any_engine(server.url, client.headers)
        self._results: TextResults | PooledResults | None = None  # once the questions have been asked
        self._aftermath: AftermathWatch | None = None
        self._open: Sequence[OpenRequest] = ()
        self.was_stopped = False  # the engine died or hung

    def run(self, lists_at_length: Callable[[int], Answers]) -> None:
        """`lists_at_length` asks the short questions in prompts of so many tokens."""
        workload = self._blank.case.workload
        self._counters.read(first=True, last=False)
        try:
            size = self._learn()
            self._ask_before(size, lists_at_length)
            self._aftermath = AftermathWatch(
                self.caller, self._server, self._writer.plain, share_for_leaks(workload)
            )
            mix = Mix(self._writer, size, self._sizing.features, self._tally.seed, self._step_s)
            self._send(mix)
            self._look_afterwards(mix, self._aftermath)
        except EngineStopped:
            self.was_stopped, self._open = True, self._tally.count_the_last()
        self._counters.read(first=False, last=True)

    def _learn(self) -> Size:
        self._show("asking for each feature alone")
        start, case = self._blank.start, self._blank.case
        self._writer.begin(f"{self._tally.seed} features")
        self._sizing.try_features()
        self._show("finding the context")
        of_the_model = start.model.config.get("max_position_embeddings")
        size = self._sizing.size(
            case.target.context_length,
            of_the_model if isinstance(of_the_model, int) else None,
            start.provenance.facts.kv_capacity_tokens,
            case.workload.concurrency,
        )
        self._tally.longest = size.longest
        return size

    def _ask_before(self, size: Size, lists_at_length: Callable[[int], Answers]) -> None:
        if not (self._blank.answers and self._blank.answers.are_worth_asking):
            return
        self._show("checking the answers")
        in_time = rounded_down(size.reading * self._step_s / 4)
        input_tokens = max(min(in_time, size.longest - 16), min(64, size.longest // 2))
        output_tokens = min(rounded_down(size.writing * 2 * self._step_s), _LONG_ANSWER, size.longest // 2)
        if self._blank.case.workload.pools:
            self._results = PooledResults(self.caller, self._writer.plain, lists_at_length(input_tokens))
            return
        depth = Depth(self.caller, self._writer.plain, lists_at_length(input_tokens))
        self._results = TextResults(depth)
        depth.ask_long(output_tokens)
        depth.ask_far()

    def _send(self, mix: Mix) -> None:
        until = max(self._log.zero + _MIX_ENDS * self._seconds, perf_counter() + _LEAST_MIX * self._seconds)
        for number, episode in enumerate(mix, 1):
            self._show(f"episode {number}")
            sent = self.caller.send(
                episode.calls, episode.streams, gap_s=episode.gap_s, seconds=episode.seconds
            )
            self._tally.count(sent, episode.streams)
            if self._results:
                self._results.read(sent, episode.streams)
            if perf_counter() + episode.pause_s + self._step_s / 2 > until:
                return
            time.sleep(episode.pause_s)

    def _look_afterwards(self, mix: Mix, aftermath: AftermathWatch) -> None:
        self._show("looking for leaks")
        aftermath.seek_leaks(mix.to_repeat())
        aftermath.time_again()
        if self._results:
            self._show("following the answers")
            self._results.ask_again(_FOLLOWING * self._seconds)
        self._tally.count(self.caller.broken)
        self._show("waiting for the engine to be idle")
        aftermath.await_idle()

    def _show(self, state: str) -> None:
        share = min(1, (perf_counter() - self._log.zero) / self._seconds)
        self._progress.advance(self._blank.label, f"seed {self._tally.seed}, {state}", share)

    def completed(self, record: Record) -> Record:
        """`record` has the evidence by now."""
        cache = self._sizing.cache
        used = [sample.gauges["kv_used"] for sample in record.evidence.server if "kv_used" in sample.gauges]
        used += [min(1, self._tally.most_tokens_held / cache)] if cache else []
        stress = self._tally.result()
        used += [1 for error in stress.errors if CACHE_IS_FULL in error.message]
        preemptions = self._counters.growth().get("preemptions")
        stress = stress.replace(
            features=self._sizing.features,
            left_out=self._sizing.left_out,
            context_tokens=self._sizing.context,
            cache_share=round(max(used), 3) if used else None,
            preemptions=None if preemptions is None else round(preemptions),
            open_at_the_end=self._open,
        )
        return record.replace(
            stress=stress,
            sent=self._log.close(),
            answers=self._results.answers if self._results else record.answers,
            aftermath=self._aftermath and self._aftermath.found,
        )
