"""One start: an engine from its launch, through the record of each load, to its end."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tokenizers import Tokenizer

from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Crash, Evidence
from tokendyno.data.records import Record, StartInfo, WarmUp
from tokendyno.data.specs import Case, Policy
from tokendyno.data.timings import Timings, commonest_error, failed_in
from tokendyno.data.workload import Deadlines, longest
from tokendyno.engines import ENGINES
from tokendyno.engines.logs.crashes import crash_of
from tokendyno.engines.logs.lines import read_lines
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Server
from tokendyno.measure.aftermath import AftermathWatch, share_for_leaks, shortened
from tokendyno.measure.answers.depth import Depth, seconds_to_follow
from tokendyno.measure.answers.questioner import Questioner
from tokendyno.measure.caller import Caller, EngineStopped
from tokendyno.measure.client import EngineClient, headers_of
from tokendyno.measure.load.endpoint import Request
from tokendyno.measure.monitor.sampler import Sampler
from tokendyno.measure.start_info import PendingStart
from tokendyno.measure.stress.stress_run import StressRun
from tokendyno.measure.warm_up import patient_deadlines, warm_up_for, wide_warm_up_for
from tokendyno.measure.watch import Watch, await_existing, await_launched, placed_in, placed_under, refused


@contextmanager
def start_engine(
    pending: PendingStart,
    tokenizer: Tokenizer,
    progress: Progress,
    meanwhile: Callable[[], object] | None = None,
) -> Iterator["Start"]:
    """Yields once the engine generates, or has failed to. Any number of starts can be alive at once.

    `meanwhile` is called while it comes up, to launch another. After the block, `late_crash` holds what the
    engine did wrong since its last record.
    """
    deployment = pending.deployment
    target, runtime = deployment.target, runtime_of(deployment.target, deployment.build)
    headers = headers_of(target)
    with ExitStack() as held:
        server = held.enter_context(runtime.start(deployment, pending.log, progress))
        if meanwhile:
            meanwhile()
        watch = Watch(server)
        client = EngineClient(
            server.url, target, runtime.site(deployment), tokenizer, headers, server.is_over
        )
        client.cache_used = server.launched_at is None  # it has outlived earlier starts and runs
        failure, startup_s = None, None
        if server.launched_at is None:
            await_existing(client)
        else:
            failure = await_launched(client, server, watch, progress)
            startup_s = None if failure else time.monotonic() - server.launched_at
            server.check_start_up(failure)
        if warning := server.check_listener():
            progress.warn(warning)
        info = pending.info(server, {} if failure else client.pages(), server.packages(), startup_s)
        start = Start(info, server, client, watch, progress, failure=failure)
        if failure:
            held.close()  # a failed start does not keep its devices
            yield start
            return
        if startup_s:
            progress.note(f"  ready in {startup_s:.1f} s")
        accelerator, devices = target.hardware.accelerator, server.watched_devices
        with Sampler(server.url, target.engine, accelerator, devices, server.pid, headers) as sampler:
            start.sampler = sampler
            yield start
        start.look(wait_s=start.linger_s)
    start.look(gone=True)


@dataclass
class Start:
    """An engine that is ready for loads, or else the `failure` of its start-up."""

    info: StartInfo
    server: Server
    client: EngineClient
    watch: Watch
    progress: Progress
    sampler: Sampler | None = None
    failure: Crash | None = None
    late_crash: Crash | None = None  # one that no record holds
    linger_s: float = Policy().linger_s

    def __post_init__(self) -> None:
        self._questioner = Questioner(self.client, self.progress)
        self._crashed = False
        self._log_offset = 0
        self._loaded = False
        ran = self.info.provenance
        if ENGINES[ran.target.engine].dies_of_logprobs(ran):
            self.ask_by_text()

    def ask_by_text(self, logprobs_crash: str = "") -> None:
        """The questions will ask for no log-probabilities. Their answers tell of the crash that is why."""
        self._questioner.ask_by_text(logprobs_crash)

    def died_of_logprobs(self, record: Record) -> bool:
        """Whether the record's crash came at the first request for them, and before any load."""
        crashed = record.crash and not record.crash.runner_fault
        return bool(crashed and self._questioner.logprobs_failed and not self._loaded)

    def send(self, blank: Record, among: Sequence[Request] = (), seed: str | None = None) -> Record:
        """The one way from a workload to a record. It sends only the workload's requests and `among`."""
        self.begin_load(blank.case)
        loads = self.client.send(blank.case.workload, self.progress, blank.label, among, seed)
        return self.end_load(blank, loads)

    def begin_load(self, case: Case) -> None:
        self._loaded = True
        self._log_offset = self.server.log.stat().st_size if self.server.log else 0
        if self.sampler:
            self.sampler.begin(case.policy.engine_metrics)

    def end_load(self, blank: Record, loads: Sequence[Timings]) -> Record:
        evidence = self.sampler.end() if self.sampler else Evidence()
        if log := self.server.log:
            engine = ENGINES[blank.case.target.engine]
            evidence = evidence.replace(
                queue_ms=engine.queue_times_ms(read_lines(log, self._log_offset)),
                slow_paths=engine.facts(read_lines(log, self._log_offset), {}).slow_paths,
            )
        return blank.replace(loads=loads, evidence=evidence)

    def measure(self, case: Case, seed: str | None = None) -> Record:
        """Asks the questions, warms up and sends. What the engine does wrong is recorded, not raised."""
        blank = self.prepare(case)
        if blank.broke_early:
            return blank
        if case.workload.stress:
            return self.noted(self._stressed(blank))
        if case.workload.duration_s:
            return self.noted(self._soaked(blank, seed))
        if case.workload.stability:
            return self.noted(self._stability(blank))
        return self.checked(self.send(blank, seed=seed))

    def prepare(self, case: Case) -> Record:
        """All that comes before the first round. Gives that round's record, as yet without a load."""
        blank = Record(case=case, start=self.info, crash=self.failure)
        if self.failure:
            return blank
        if case.policy.answers:
            deadlines = self._patient(case)
            alone = self._questioner.alone(case, deadlines)
            if crash := self._crash_in_questions(deadlines):
                return self.noted(blank.replace(crash=crash))
            blank = blank.replace(answers=alone)  # so that a load that breaks hides no wrong answers
        return blank if case.workload.stability else self.noted(self._warmed_up(blank))

    def checked(self, record: Record) -> Record:
        """All that comes after a round: the look for a crash, and after the first one the questions."""
        record = self._watched(record)
        return self.noted(self._with_answers(record) if record.round == 1 else record)

    def noted(self, record: Record) -> Record:
        """A crash that a record holds is not reported again as a late one."""
        self.linger_s = record.case.policy.linger_s
        self._crashed |= record.crash is not None
        return record

    def look(self, wait_s: float = 0, *, gone: bool = False) -> None:
        """Between loads and after them. Sets `late_crash`."""
        if self._crashed or self.late_crash:
            return
        try:
            self.late_crash = self.watch.fatal_line() if gone else self.watch.crash(wait_s=wait_s)
        except RunnerError as error:
            self.late_crash = Crash(
                kind="unwatched", line=error.problem, remedy=error.remedy, runner_fault=True
            )

    def _warmed_up(self, blank: Record) -> Record:
        self._loaded = True
        timed, startup_s = blank.case.workload, self.info.startup_s or 0
        if timed.shares_prefixes:  # which may go by another API than plain prompts
            timed = timed.replace(api=self.client.dialect_for(timed).api)
        usual = warm_up_for(timed, startup_s)
        loads = list(self.client.send(usual, self.progress, "warming up"))
        wide = wide_warm_up_for(timed, startup_s)
        if wide and loads[0].ok.all():
            loads += self.client.send(wide, self.progress, "warming up")
        warm_up = WarmUp(
            requests=sum(load.ok.size for load in loads),
            failed=sum(len(load.info.errors) for load in loads),
            error=commonest_error(loads),
        )
        return blank.replace(warm_up=warm_up, crash=self._crash_after(loads, usual.deadlines))

    def _stability(self, blank: Record) -> Record:
        """It is not timed, so the questions go into the load itself if its shape is known beforehand."""
        case = blank.case
        workload = case.workload
        shape_unknown = workload.is_paced or workload.file or workload.turns
        if shape_unknown or not case.policy.answers:
            return self.checked(self.send(blank))
        deadlines = self._patient(case)
        streams = min(filter(None, (workload.concurrency, workload.prompts)))
        questions = self._questioner.under_load(case, streams, longest(workload.input_tokens), deadlines)
        record = self._watched(self.send(blank, questions.requests))
        if not _mostly_served(record):
            return record
        answers = self._questioner.collect(questions, deadlines)
        return record.replace(answers=answers, crash=self._crash_in_questions(deadlines))

    def _stressed(self, blank: Record) -> Record:
        case, deadlines = blank.case, self._patient(blank.case)
        self.begin_load(case)
        run = StressRun(blank, self.client, self.server, deadlines, self.progress)
        run.run(lambda tokens: self._questioner.at_length(case, tokens, deadlines))
        record = run.completed(self.end_load(blank, ()))
        assert record.stress
        if run.was_stopped:
            crash: Crash | None = self._crash_in_calls(run.caller)
        else:
            symptom = self._symptom(deadlines, self._questioner.stalled, True)
            # Shedding load is logged in the words of a crash for lack of memory.
            ailing = record.stress.failed > 0 and not record.stress.of_kind("shed")
            crash = self.watch.crash(symptom, ailing=ailing)
        crash = self.watch.with_device_faults(crash, record.evidence)
        return record.replace(crash=crash and placed_under(crash, record.stress))

    def _soaked(self, blank: Record, seed: str | None) -> Record:
        """A soak's first round, and the look at what it left behind."""
        workload, record = blank.case.workload, blank
        caller, dialect = Caller(self.client, self._patient(blank.case)), self.client.dialect_for(workload)
        try:
            if workload.stability:  # it has had no warm-up, and the first requests are slow
                self.client.send(warm_up_for(workload, self.info.startup_s or 0), self.progress, "warming up")
            aftermath = AftermathWatch(caller, self.server, dialect, share_for_leaks(workload))
            record = self.checked(self.send(blank, seed=seed))
            if record.crash:
                return record
            self.progress.advance(blank.label, "looking for leaks")
            aftermath.seek_leaks(list(map(shortened, self.client.first_calls(workload))))
            aftermath.time_again()
            aftermath.await_idle()
            return record.replace(aftermath=aftermath.found.replace(broke_on=caller.broke_on()))
        except EngineStopped:
            return record.replace(crash=self._crash_in_calls(caller))

    def _deepened(self, record: Record) -> Record:
        """Conversations and replays have long answers of their own to check."""
        workload, given = record.case.workload, [one for load in record.loads for one in load.answers]
        if record.crash or not (given and record.answers and record.answers.are_worth_asking):
            return record
        assert self.client.working  # the plainest form: behind a chat template, a model talks about a list
        caller = Caller(self.client, self._patient(record.case))
        depth = Depth(caller, self.client.working, record.answers, private=bool(workload.replay))
        try:
            depth.ask_own(self.client.first_calls(workload))
            depth.ask_far()
            # One that has a token without text can be followed only to its first parting.
            given.sort(key=lambda one: len(one.chunks) + one.stopped < one.tokens)
            depth.follow(given, seconds_to_follow(record.loads))
        except EngineStopped:
            return record.replace(crash=self._crash_in_calls(caller))
        broke_on = record.answers.broke_on or caller.broke_on()
        return record.replace(answers=depth.answers.replace(broke_on=broke_on))

    def _crash_in_calls(self, caller: Caller) -> Crash:
        crash = self.watch.crash(self._symptom(caller.deadlines, caller.stalled, True), ailing=True)
        return crash or crash_of("engine_death", "the engine stopped answering for a while")

    def _patient(self, case: Case) -> Deadlines:
        return patient_deadlines(case.workload, self.info.startup_s or 0)

    def _with_answers(self, record: Record) -> Record:
        case = record.case
        if not (case.policy.answers and _mostly_served(record)):
            return record
        deadlines = self._patient(case)
        loads = [record.main_load] if case.workload.searches else record.loads  # not its overloads
        answers = self._questioner.after_load(case, loads, deadlines)
        return self._deepened(record.replace(answers=answers, crash=self._crash_in_questions(deadlines)))

    def _watched(self, record: Record) -> Record:
        workload = record.case.workload
        crash = self._crash_after(record.loads, workload.deadlines, probe=workload.stability)
        crash = self.watch.with_device_faults(crash, record.evidence)
        return record.replace(crash=crash and placed_in(crash, record.loads))

    def _crash_after(
        self, loads: Sequence[Timings], deadlines: Deadlines, *, probe: bool = False
    ) -> Crash | None:
        unanswered = not all(load.ok.all() for load in loads)
        stalled = any(load.info.stopped == "no_progress" for load in loads)
        symptom = self._symptom(deadlines, stalled, probe or unanswered)
        return self.watch.crash(symptom, ailing=failed_in(loads) > 0)

    def _crash_in_questions(self, deadlines: Deadlines) -> Crash | None:
        questioner = self._questioner
        return self.watch.crash(self._symptom(deadlines, questioner.stalled, bool(questioner.last_error)))

    def _symptom(self, deadlines: Deadlines, stalled: bool, probe: bool) -> Crash | None:
        if stalled:
            return crash_of("hang", f"no token came on any stream for {deadlines.progress_s:g} s")
        if not probe or self.server.is_over():
            return None
        refusal = self.client.lasting_refusal(deadlines.progress_s)
        return refusal and refused(refusal, self.info.provenance.target)


def _mostly_served(record: Record) -> bool:
    """Whether questions among such requests could get answers."""
    return not record.crash and all(2 * failed_in([load]) < load.ok.size for load in record.loads)
