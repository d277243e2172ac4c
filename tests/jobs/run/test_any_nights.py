"""Whatever a team does, in any order, an engine that is slower, wrong or crashing is never green and never
becomes the baseline, unless `--replace` or an entry for that very fault says so."""

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from tests.support.nights import Nights
from tests.support.simulated_engine import Faults, replies_of

pytestmark = pytest.mark.slow

WELL, SLOW, SLOWER = Faults(), Faults(pace=2), Faults(pace=4)
WRONG, FAILING, CRASHING = Faults(answers="other"), Faults(failing=1 / 8), Faults(crash="hang")
CLAIM = {"faster": {"case": "t/cpu/chat", "against": "u/cpu/chat", "times": 3}}  # false of every engine


class Team:
    """Makes the moves, and keeps its own account of what it has agreed to. That is all the oracle knows."""

    def __init__(self, nights):
        self.nights, self.engine = nights, WELL
        assert nights.run("--accept") == 0
        self.standard, self.standard_workload = WELL, dict(nights.workload)
        self.in_results = [WELL]  # the engines behind the results that `accept` would take
        self.last_red, self.listed, self.entries = None, None, 0

    def tonight(self, engine=None):
        """With what the matrix and the runner add."""
        engine = engine or self.engine
        pace = engine.pace * self.nights.runner_pace * (2 if self.nights.target.get("args") else 1)
        return engine._replace(pace=pace)

    def faults_in(self, engine, standard, *, timed=True):
        """Those that can be seen. Where no request finishes, no speed can."""
        found = {
            "pace": timed and engine.failing < 1 and engine.pace > standard.pace and engine.pace,
            "answers": engine.answers != standard.answers and engine.answers,
            "failing": not engine.crash and engine.failing,
            "crash": engine.crash,
        }
        return {name: value for name, value in found.items() if value}

    def claim_in(self, engine):
        """A broken engine cannot be compared."""
        judged = self.nights.matrix.get("comparisons") and not self.faults_in(
            engine, self.standard, timed=False
        )
        return {"claim": engine.pace / self.nights.runner_pace} if judged else {}

    def judge(self, status, *engines):
        """`engines` are all that the run's verdict must answer for."""
        timed, seen = self.nights.workload == self.standard_workload, {}
        for engine in engines:
            seen |= self.faults_in(engine, self.standard, timed=timed) | self.claim_in(engine)
        if self.entries and self.listed is None and not self.nights.result.outcome.undecided:
            self.listed = {name: seen[name] for name in seen.keys() & {"pace", "claim"}}
        if status == 0:
            assert covers(self.listed or {}, seen), f"green with {seen}, where {self.listed} is known"
        elif status == 3 and seen:  # which is green unless strict, and right only where the runner is slow
            assert self.nights.runner_pace > 1 or not timed
            assert seen.keys() <= {"pace", "claim"}, f"undecided with {seen}"
        elif not seen and timed and self.standard.pace == self.tonight().pace:
            pytest.fail(f"a healthy engine ended with {status}: {self.nights.result.reason}")
        self.note(seen, *engines)

    def note(self, seen, *engines):
        self.in_results = engines
        if self.nights.result.outcome.at_fault:
            self.last_red = seen | {"pace": max(engine.pace for engine in engines)}

    def check_baseline(self, *, replaced):
        baseline, pace = self.nights.baseline, self.nights.baseline_pace
        assert baseline.answers, "the baseline has lost its answers"
        texts = [reply.text for reply in baseline.answers.alone]
        answers = next(name for name in ANSWERS if [one.text for one in replies_of(name)] == texts)
        workload = {name: getattr(baseline.workload, name) for name in self.standard_workload}
        if replaced:
            assert not any(one.failing or one.crash or one.answers == "?" for one in self.in_results)
        else:
            assert answers == self.standard.answers
            # Under another workload, nothing can tell that the runner has become slower.
            runner = self.nights.runner_pace if workload != self.standard_workload else 1
            assert pace / runner <= self.standard.pace
        if pace != self.standard.pace and self.listed:  # the loss that an entry stood for is taken in
            self.listed.pop("pace", None)
        self.standard, self.standard_workload = Faults(pace, answers), workload

    # The moves.

    def change(self, engine):
        self.engine = engine
        self.nights.install(engine)

    def run(self, engine=None):
        self.change(engine or self.engine)
        self.judge(self.nights.run("--strict"), self.tonight())

    def measure_and_accept(self, engine, replace):
        self.change(engine or self.engine)
        before = self.nights.baseline
        status = self.nights.run("--accept", *["--replace"] * replace)
        self.in_results = [self.tonight()]
        self.check_baseline(replaced=replace and self.nights.baseline != before)
        seen = self.faults_in(
            self.tonight(), self.standard, timed=self.nights.workload == self.standard_workload
        )
        if status == 0:
            assert covers(self.listed or {}, seen)
        if self.nights.result.trouble:
            self.note(seen | self.claim_in(self.tonight()), self.tonight())
            if self.entries and self.listed is None:
                self.listed = self.claim_in(self.tonight())

    def accept(self, replace=False):
        before = self.nights.baseline
        self.nights.tokendyno("accept", "results", *["--replace"] * replace)
        self.check_baseline(replaced=replace and self.nights.baseline != before and bool(self.in_results))

    def edit(self, what):
        nights = self.nights
        if what == "prompts":
            nights.workload["prompts"] = {16: 24, 24: 16}[nights.workload["prompts"]]
        elif what == "lengths":
            nights.workload["output_tokens"] = {16: 20, 20: 16}[nights.workload["output_tokens"]]
        elif what == "arguments":
            nights.target["args"] = [] if nights.target.get("args") else ["--slow"]
        elif what == "comparison":
            nights.matrix["comparisons"] = {} if nights.matrix.get("comparisons") else CLAIM
        else:
            nights.runner_pace = 3 - nights.runner_pace
            nights.target["side_by_side"] = False  # pairs pass in a slow spell; test_evidence.py has that

    def list_as_known(self):
        crashes = [one["crash"] for one in (self.listed, self.last_red) if one and "crash" in one]
        self.entries += 1
        self.listed = self.last_red and dict(self.last_red)
        if len(crashes) == 2:  # one bug may crash in several ways
            self.listed["crash"] = " ".join(crashes)
        self.nights.list_as_known(f"entry {self.entries}")

    def kill_and_resume(self, first_start, after, outright, meanwhile):
        """A fault that shows in one start only, and an engine that is changed while the run is down."""
        self.nights.next_start = first_start
        killed = self.nights.kill("--strict", "--case=t", "--case=u", after=after, outright=outright)
        engines = [self.tonight(first_start)] if first_start else []
        if meanwhile and killed and not self.nights.tracked and meanwhile != self.engine:
            self.change(meanwhile)
            engines = []
        if first_start and engines and self.faults_in(engines[0], self.standard, timed=False):
            engines = engines[:1]  # no further start is made
        else:
            engines = [self.tonight()]
        finished = self.nights.tokendyno("run", "--resume") if killed else self.nights.status
        self.judge(finished, *engines)

    def nightly(self):
        """With a false claim against other hardware, which no shard can judge, and nothing known."""
        claim = CLAIM["faster"] | {"against": "u/other/chat"}
        assert self.nights.in_shards(comparisons={"faster": claim}, known=[]) == 1

    def prune(self):
        self.nights.tokendyno("run", "--case=u")  # so that the last run of `t` is not the latest
        assert self.nights.tokendyno("prune", "--days=0") == 0
        self.in_results = ()

    def against(self, base, pull):
        if not self.nights.tracked:
            return
        builds = [f"--commit={self.nights.commit(pull)}", f"--against={self.nights.commit(base)}"]
        status = self.nights.tokendyno("run", "--case=t", *builds)
        own = self.faults_in(
            pull, base._replace(answers=pull.answers if base.answers == "refused" else base.answers)
        )
        in_base = self.faults_in(base, base) if self.entries else {}
        if status == 0:
            assert base.failing == 1 or covers(in_base, own), (
                f"green with {own}, where the base has {in_base}"
            )
        before = self.nights.baseline
        assert self.nights.tokendyno("accept", "results", "--replace") == 1
        assert self.nights.baseline == before
        self.in_results = ()


def covers(known, seen):
    def is_covered(name, value):
        return value in known[name].split() if isinstance(value, str) else value <= known[name]

    return all(name in known and is_covered(name, value) for name, value in seen.items())


ANSWERS = ("right", "other", "third", "?", "refused")


def mostly(usual, *others):
    return st.sampled_from([usual] * 2 * len(others) + list(others))


ENGINES = st.builds(
    lambda **given: Faults(**given),  # given the class itself, Hypothesis would draw its other fields too
    pace=st.sampled_from([1, 1, 2, 4]),
    answers=mostly(*ANSWERS),
    failing=mostly(0, 1 / 8, 1),
    crash=mostly("", "hang", "out_of_memory"),
)
BROKEN = st.sampled_from([WRONG, FAILING, CRASHING])
MOVES = st.one_of(
    st.tuples(st.just("run"), ENGINES),
    st.tuples(st.just("run"), st.none() | ENGINES),
    st.tuples(st.just("measure_and_accept"), st.none() | ENGINES, st.booleans()),
    st.tuples(st.just("accept"), st.booleans()),
    st.tuples(st.just("edit"), st.sampled_from(["prompts", "lengths", "arguments", "comparison", "runner"])),
    st.tuples(st.just("list_as_known")),
    st.tuples(
        st.just("kill_and_resume"), st.none() | BROKEN, st.integers(1, 4), st.booleans(), st.none() | ENGINES
    ),
    st.tuples(st.sampled_from(["prune", "prune", "nightly"])),
    st.tuples(st.just("against"), ENGINES, ENGINES),
)
KNOWN = ("list_as_known",)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    phases=[Phase.explicit, Phase.generate],  # shrinking would take minutes; the moves are printed
    suppress_health_check=list(HealthCheck),
)
@given(tracked=st.booleans(), moves=st.lists(MOVES, min_size=6, max_size=12))
@example(True, [("run", SLOW), ("accept",), ("measure_and_accept", SLOW, False), ("run", SLOW)])
@example(True, [("edit", "runner"), ("run",), ("accept",), ("measure_and_accept", None, False)])
@example(True, [("against", WELL, SLOW), ("against", WELL, WELL)])
@example(False, [("edit", "prompts"), ("run", WRONG), ("measure_and_accept", WRONG, False), ("run", WELL)])
@example(
    True, [("edit", "lengths"), ("measure_and_accept", SLOW, False), ("measure_and_accept", WELL, False)]
)
@example(False, [("run", Faults(answers="refused")), ("measure_and_accept", None, True), ("run", WRONG)])
@example(False, [("run", CRASHING), KNOWN, ("run",), ("run", SLOWER), ("run", Faults(failing=1))])
@example(False, [("run", CRASHING), KNOWN, ("run", CRASHING._replace(pace=4))])
@example(
    False, [("run", FAILING), KNOWN, ("run", Faults(4, failing=1 / 8)), ("run", Faults(1, "other", 1 / 8))]
)
@example(False, [("run", WRONG), KNOWN, ("run", Faults(4, "other")), ("run", Faults(answers="third"))])
@example(True, [("run", SLOW), KNOWN, ("accept", True), ("run", SLOWER)])
@example(True, [KNOWN, ("against", WELL, CRASHING), ("against", WELL, WRONG)])
@example(True, [("run", SLOW), KNOWN, ("edit", "comparison"), ("run",)])
@example(False, [("run", SLOW), KNOWN, ("prune",), ("run", SLOWER)])
@example(False, [("kill_and_resume", FAILING, 1, True, None), ("kill_and_resume", WRONG, 1, False, None)])
@example(False, [KNOWN, ("run", WELL), ("run", SLOW)])
@example(False, [("nightly",)])
@example(False, [("kill_and_resume", None, 2, True, SLOW)])
def test_no_order_of_moves_makes_a_fault_green_or_the_standard(tmp_path_factory, tracked, moves):
    with pytest.MonkeyPatch.context() as monkeypatch:
        team = Team(Nights(tmp_path_factory.mktemp("nights"), monkeypatch, tracked=tracked))
        for name, *details in moves:
            getattr(team, name)(*details)
