"""Every start, round and verdict of seeded runs, comparisons, `ab`s and bisects, held to decisions.txt.

A change that should leave behaviour alone must leave that file alone. After one that should not, run
`python -m tests.jobs.test_decisions`, and read the file's diff.
"""

import json
import random
import re
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from itertools import groupby
from pathlib import Path

import pytest

from tests.support.nights import Nights
from tests.support.simulated_engine import Clock, Faults
from tokendyno.common.errors import RunnerError
from tokendyno.data.store.results import read_summary, write_record

FROZEN = Path(__file__).with_name("decisions.txt")
SEEDS = 12
REVISIONS = [f"r{at}" for at in range(8)]
INCIDENTS = [
    {"crash": "illegal_memory_access"},
    {"crash": "host_out_of_memory"},
    {"crash": "job_cancelled"},
    {"late_crash": "engine_death"},
    {"failed_start": "engine_death"},
    {"failing": 0.25},
    {"answers": "other"},
    {"idle": 0.5},
    *[{"suspended": True}] * 3,
    RunnerError("the port is taken", "free it"),
]


class Scene(Nights):
    """A project, a runner and its mishaps, all drawn from one seed."""

    def __init__(self, folder, monkeypatch, seed, *, tracked=True):
        self.rng, self.lines, self._rounds, self._starts = random.Random(seed), [], [], {}
        self._mishaps, self._noise = 0, self.rng.choice([0.003, 0.01, 0.04])
        self._kill_at = None
        clock = Clock()
        super().__init__(folder, monkeypatch, tracked=tracked, clock=clock)
        monkeypatch.setattr("time.monotonic", clock)
        monkeypatch.setattr("tokendyno.jobs.run.engine_slot.write_record", self._write)
        self.target["side_by_side"] = self.rng.random() < 0.5
        budgets = [{}, {}, {"confirm_starts": 7}, {"confirm_minutes": 1}]
        self.target |= self.rng.choice([*budgets, {"at_least": {"output_tokens_per_s": 235}}])

    def slower(self):
        return self.rng.choice([0.85, 1, 1, 1.03, 1.06, 1.1, 1.5])

    def with_mishaps(self):
        self._mishaps = self.rng.choice([0, 0, 0.1, 0.3])

    def with_more_workloads(self):
        more = {"long": self.workload | {"output_tokens": 24}}
        more["burst"] = self.workload | {"stability": True, "answers": False}
        self.matrix["workloads"] |= more
        self.target["workloads"] = ["chat", *self.rng.sample(sorted(more), self.rng.randrange(3))]

    def faults_of(self, deployment):
        faults = super().faults_of(deployment)
        asked = [float(word.removeprefix("--pace=")) for word in deployment.target.args]
        pace = faults.pace * (asked or [1])[-1] * self.rng.gauss(1, self._noise / 2)
        incident = self.rng.choice(INCIDENTS) if self.rng.random() < self._mishaps else {}
        if isinstance(incident, Exception):
            self._rounds.append(("no start", ""))
            raise incident
        return faults._replace(pace=pace, noise=self._noise, **incident)

    def _write(self, results, record):
        write_record(results, record)
        start, ran = record.start, record.start.provenance
        number = self._starts.setdefault(start.id, len(self._starts) + 1)
        who = ran.build.commit if ran.build.commit in REVISIONS else start.arm[0]
        who = f"{ran.target.name}:{who}{''.join(ran.target.args)}{'|' * start.side_by_side}"
        self._rounds.append((f"{number} {who}", record.case.workload_name + "!" * bool(record.crash)))
        if len(self._rounds) == self._kill_at:
            raise KeyboardInterrupt

    def command(self, *arguments, kill_at=None):
        """Writes down each start, as in `t:r| chat*3`: the target, its arm or revision, and its rounds.

        A `|` marks a start that was side by side, and a `!` a round that crashed.
        """
        self._rounds, self._starts, self._kill_at = [], {}, kill_at
        status = self.tokendyno(*arguments)
        starts = {}
        for start, workload in self._rounds:
            starts.setdefault(start, []).append(workload)
        made = [
            " ".join([start.partition(" ")[2], *(f"{name}*{len(list(same))}" for name, same in groupby(own))])
            for start, own in starts.items()
        ]
        words = " ".join(word for word in arguments if "=" not in word)
        self.lines += [f"{words}: exit {int(status)}", f"  starts: {', '.join(made)}"]
        return status

    def judged(self, *options):
        """A run, which now and then is interrupted and resumed."""
        kill_at = self.rng.randrange(1, 12) if self.rng.random() < 0.3 else None
        self.with_mishaps()
        if self.command("run", *options, kill_at=kill_at) == 130:
            self._verdicts()
            self.command("run", "--resume")
        self._verdicts()

    def _verdicts(self):
        summary = read_summary(Path("results"))
        for case in summary.cases:
            changes = [f"{one.outcome} {one.change:+.3f}" for one in case.verdicts if one.change]
            kinds = [finding.kind for finding in case.findings]
            self.told(case.id, case.outcome, case.starts, f"{case.seconds:.0f} s", case.reason, *changes)
            self.told("", *kinds, *sorted(case.caveats), *case.next_steps)
        for one in summary.comparisons:
            self.told("claim", one.outcome, one.starts, one.reason, f"{one.times or 0:.3f}", *one.notes)

    def told(self, *parts):
        line = " | ".join(str(part) for part in parts if part)
        line = re.sub(r"date from .* on|log: [^)]*|--against=\S+|--commit=\S+", "...", line)
        self.lines += [f"  {line}"] if line else []


def night(scene):
    scene.with_more_workloads()
    scene.run("--accept")
    scene.install(Faults(pace=scene.slower()))
    scene.runner_pace = scene.rng.choice([1, 1, 1, 1.2])
    scene.judged("--case=t")


def accepting(scene):
    scene.with_more_workloads()
    if scene.rng.random() < 0.5:
        scene.run("--accept")
        scene.install(Faults(pace=scene.slower()))
    scene.judged("--case=t", "--accept")


def pull_request(scene):
    scene.with_more_workloads()
    if scene.rng.random() < 0.4:
        scene.list_as_known()
    failing = scene.rng.choice([0, 0, 0.25])
    base, pull = (scene.commit(Faults(pace=pace, failing=failing)) for pace in (1, scene.slower()))
    scene.judged("--case=t", f"--commit={pull}", f"--against={base}")


def comparison(scene):
    workloads = scene.rng.choice([["chat"], ["chat"], ["long"]])
    scene.matrix["workloads"]["long"] = scene.workload | {"prompts": 32}
    scene.matrix["targets"]["u"] |= {"workloads": workloads}
    claim = {"case": "t/cpu/chat", "against": f"u/cpu/{workloads[0]}"}
    scene.matrix["comparisons"] = {"claim": claim}
    scene.install(Faults(pace=scene.slower()))
    scene.judged()


def ab(scene):
    scene.with_mishaps()
    variants = [f"--args=--pace={scene.slower() + at / 1000:g}" for at in range(scene.rng.randrange(1, 4))]
    scene.command("ab", "--case=t", "--json=ab.json", *variants)
    ranking = json.loads(Path("ab.json").read_text())
    scene.told(ranking["best"], ranking["reason"], *ranking["caveats"])
    for one in (ranking["current"], *ranking["variants"]):
        scene.told(one["name"], one["outcome"], one["starts"], one["reason"], f"{one['change'] or 0:+.3f}")


def bisect(scene):
    culprit = scene.rng.randrange(1, 8)
    bad = scene.rng.choice([Faults(pace=1.3), Faults(pace=1.1), Faults(crash="hang"), Faults(answers="?")])
    scene.commits |= {name: bad if at >= culprit else Faults() for at, name in enumerate(REVISIONS)}
    scene.target["command"], revisions = ["{checkout}/serve", "{port}"], ",".join(REVISIONS)
    options = ["--case=t", f"--revisions={revisions}", "--build=true", "--results=b", "--json=b.json"]
    scene.with_mishaps()
    for most in (scene.rng.choice([5, 40]), 20):
        if scene.command("bisect", *options, f"--max-starts={most}") != 4:
            found = json.loads(Path("b.json").read_text())
            counts = [f"{name} {found[name]}" for name in ("culprit", "starts", "end_starts", "builds")]
            scene.told(found["outcome"], found["metric"], *counts, *found["caveats"])
        if not scene.status:
            break


def night_without_a_reference(scene):
    night(scene)


KINDS = [night, night_without_a_reference, accepting, pull_request, comparison, ab, bisect]


def decisions(kind, seed):
    name = f"{kind.__name__} {seed}"
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        scene = Scene(Path(folder), patch, name, tracked=kind not in (night_without_a_reference, ab, bisect))
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            kind(scene)
    assert not any("Traceback" in line for line in scene.lines), scene.lines
    return "\n".join([f"# {name}", *scene.lines])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_seed_gives_the_same_starts_and_verdicts(kind):
    frozen = [one for one in FROZEN.read_text().strip().split("\n\n") if one.split()[1] == kind.__name__]
    assert [decisions(kind, seed) for seed in range(SEEDS)] == frozen


if __name__ == "__main__":
    seeds, path = (int(sys.argv[1]), Path(sys.argv[2])) if sys.argv[1:] else (SEEDS, FROZEN)
    path.write_text("\n\n".join(decisions(kind, seed) for kind in KINDS for seed in range(seeds)) + "\n")
