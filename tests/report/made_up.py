"""Made-up results with records, for the page's tests and its benchmark. No engine produced these numbers."""

import hashlib
from datetime import timedelta

import numpy as np

from tests.support import factories as make
from tokendyno.analysis import metrics
from tokendyno.data.bisection import Answer, Level, Revision
from tokendyno.data.catalog import METRICS
from tokendyno.data.evidence import Crash, DeviceSample, Evidence, ServerSample, UsageSample
from tokendyno.data.launch import Build
from tokendyno.data.measurement_key import Difference
from tokendyno.data.store.history import append_bisect, append_night
from tokendyno.data.store.results import write_record, write_summary
from tokendyno.data.timings import LoadInfo, Timings
from tokendyno.data.verdicts import CaseResult, Finding, MetricVerdict, Outcome, Summary
from tokendyno.report.page import page
from tokendyno.report.runs import read_runs

RATE = "output_tokens_per_s"
CRASH_LINE = "RuntimeError: CUDA error: an illegal memory access was encountered"
ZERO = make.NOON.timestamp()


def commit_of(age, number=0):
    """A night brings three commits. Number 0 is its build."""
    return hashlib.sha256(f"{age} {number}".encode()).hexdigest()[:40]


def load(random, concurrency=16, requests=64, tokens=32, slower=1.0, began=ZERO, crash_at=np.inf):
    waits = random.lognormal(-2.5, 0.3, requests)
    gaps = random.lognormal(-4.5, 0.1, (requests, tokens)) * slower * (1 + concurrency / 32)
    sent, free = np.zeros(requests), np.zeros(concurrency)
    for request in range(requests):
        slot = free.argmin()
        sent[request] = free[slot]
        free[slot] += waits[request] + gaps[request].sum()
    chunks = (sent + waits)[:, None] + gaps.cumsum(axis=1)
    counts = np.full(requests, tokens)
    return Timings(
        info=LoadInfo(started_at=began, concurrency=concurrency),
        due=sent,
        sent=np.where(sent < crash_at, sent, np.nan),
        first=np.where(chunks[:, 0] < crash_at, chunks[:, 0], np.nan),
        last=np.where(chunks[:, 0] < crash_at, np.minimum(chunks[:, -1], crash_at), np.nan),
        ok=chunks[:, -1] < crash_at,
        **dict.fromkeys(("asked_input", "asked_output", "input_tokens", "output_tokens"), counts),
        cached_tokens=np.zeros_like(counts),
        turn=np.zeros_like(counts),
        hidden_tokens=np.zeros_like(counts),
        later_choices=counts[:0],
        chunk_times=chunks.ravel(),
        chunk_offsets=np.arange(requests + 1) * tokens,
    )


def evidence(random, seconds, samples=150):
    times = (ZERO + np.linspace(0, seconds, samples)).tolist()
    gauges = [
        {"running": random.integers(13, 17), "waiting": random.integers(3), "kv_used": 0.4} for _ in times
    ]
    return Evidence(
        server=[ServerSample(at=at, gauges=one) for at, one in zip(times, gauges, strict=True)],
        devices=[DeviceSample(at=at, device="0", utilization=random.uniform(0.8, 1)) for at in times],
        usage=[UsageSample(at=at, cores=random.uniform(1, 1.4)) for at in times],
    )


def result(folder, case_id, outcome=Outcome.PASS, *, seed=0, model="org/model", log="", sweep=(), **sizes):
    """Writes the records of one case into `folder`."""
    random = np.random.default_rng(seed)
    target_id, _, workload = case_id.rpartition("/")
    case = make.case(target=make.target(id=target_id, model=model, engine="vllm"), workload_name=workload)
    build = Build(image="example/engine:nightly", commit=commit_of(0))
    provenance = make.provenance(
        target=case.target, build=build, device="Made-up GPU", launch=f"serve {model}"
    )
    crash = None
    if outcome is Outcome.CRASHED:
        after_s = 0.044 * sizes.get("tokens", 32)  # after two waves of requests
        crash = Crash(
            kind="illegal_memory_access", line=CRASH_LINE, finished=32, requests=64, after_s=after_s
        )
        sizes["crash_at"] = crash.after_s
    regressed = outcome is Outcome.REGRESSED
    samples = []
    for number, arm in enumerate(["candidate", "reference"] * 3 if regressed else ["candidate"]):
        slower = 1.25 if regressed and arm == "candidate" else 1
        loads, began = [], ZERO
        for concurrency in sweep or (16,):
            loads.append(load(random, concurrency, slower=slower, began=began, **sizes))
            began += np.nanmax(loads[-1].last)
        start = make.start(
            id=f"{target_id.replace('/', '-')}-{number}", arm=arm, provenance=provenance, startup_s=95
        )
        seen = evidence(random, began - ZERO)
        record = make.record(case=case, start=start, loads=loads, evidence=seen, crash=crash)
        write_record(folder, record)
        samples.append(
            make.sample(metrics.values(record), start=start.id, arm=arm, crash=crash, record=record.path)
        )
    log_path = f"starts/{samples[0].start}/engine.log"
    (folder / log_path).write_text(
        "".join(f"INFO step {n}\n" for n in range(50)) + f"{log}\n{CRASH_LINE}\nbye\n"
    )
    values, usual = samples[0].values, samples[-1].values
    gated = case.policy.metrics
    baseline = make.baseline(
        *({name: usual[name] * random.normal(1, 0.01) for name in gated} for _ in range(5))
    )
    verdicts = []
    for name in gated:
        before = float(np.median(baseline.values_of(name)))
        change = values[name] / before - 1
        verdict = Outcome.REGRESSED if regressed and abs(change) > 0.1 else Outcome.PASS
        figures = {
            "baseline": before,
            "value": values[name],
            "change": change,
            "interval": (change - 0.02, change + 0.02),
        }
        verdicts.append(
            MetricVerdict(
                metric=name, outcome=verdict, tolerance=0.05, method="3 interleaved pairs", **figures
            )
        )
    return CaseResult(
        id=case_id,
        outcome=outcome,
        reason=log or ("the engine crashed (illegal memory access)" if crash else ""),
        starts=len(samples),
        crash=crash,
        metrics=values,
        verdicts=verdicts,
        findings=[Finding(kind="slow_path", message=f"{model} runs eagerly", advice="use graphs")]
        * regressed,
        differences=[Difference(what="attention", before="FLASH_ATTN", after="TRITON_ATTN")] * regressed,
        next_steps=[f"tokendyno bisect --from results --case {case_id}"] * outcome.red,
        reproduce=f"tokendyno run --case {case_id}",
        seconds=120,
        log=log_path,
        case=case,
        provenance=provenance,
        samples=samples,
        baseline=baseline,
    )


def write_page(folder, history=None, **dates):
    (folder / "report.html").write_text(page(read_runs([folder], history, **dates)))
    return folder / "report.html"


def run(folder, results, **fields):
    summary = Summary(**{"started_at": make.NOON, "finished": True, "cases": results, **fields})
    write_summary(folder, summary)
    return summary


CULPRIT, REASON = "Sort the batch on every step", "the safer sampler is worth its cost"
# By a target's name: how many nights ago its speed changed, and by how much.
STEPS = {"lost": (12, -0.31), "gained": (20, 0.58), "accepted": (45, -0.12), "moved": (15, 0.4)}


def _subjects(age):
    texts = ("Update the docs", CULPRIT if age == STEPS["lost"][0] else "Tidy the tests", "Pin a package")
    return {commit_of(age + back, n)[:10]: text for back in (0, 1) for n, text in enumerate(texts)}


def _earlier(result, age, random, label):
    """The beginning of a target's name tells its story: one of STEPS, `shaky`, or else nothing happens."""
    story = result.id.partition("/")[0].partition("-")[0]
    when, change = STEPS.get(story, (0, 0))
    speed, provenance = 1 / (1 + change) if age > when else 1, result.provenance
    usual = {name: value for name, value in result.metrics.items() if value}
    usual |= result.baseline.starts[0].values if result.baseline and result.outcome.red else {}
    values = {
        name: value * noise * (speed if METRICS[name].higher_is_better else 1 / speed)
        for (name, value), noise in zip(usual.items(), random.normal(1, 0.015, len(usual)), strict=True)
    }
    ran = {"build": Build(image=label, commit=commit_of(age))}
    fields = {"outcome": Outcome.PASS, "metrics": values, "subjects": _subjects(age), "samples": ()}
    if story == "gained" and age > when:
        ran["target"] = provenance.target.model_copy(update={"args": ("--enforce-eager",)})
    if story == "moved" and age > when:
        ran["device"] = "Older GPU"
    if story == "accepted" and age < when - 1:
        start = result.baseline.starts[0].replace(at=make.NOON - timedelta(days=when - 1))
        fields["baseline"] = result.baseline.model_copy(update={"reason": REASON, "starts": (start,)})
    if story == "shaky" and age in (9, 10, 30):
        fields |= {"outcome": Outcome.CRASHED, "metrics": dict.fromkeys(values, 1.0)}
    return result.model_copy(update=fields | {"provenance": provenance.model_copy(update=ran)})


def bisected(case, age):
    good, bad = (Level(revision=Revision(name=commit_of(one)), position=0) for one in (age + 1, age))
    culprit = Revision(name=commit_of(age, 1), author="", subject=CULPRIT)
    found = {"culprit": culprit.name, "suspects": [culprit]}
    return Answer(case=case, outcome="found", metric=RATE, good=good, bad=bad, **found)


def write_history(folder, results, nights, label="example/engine:nightly"):
    """The nights before these results, with noise of 1.5%."""
    random = np.random.default_rng(0)
    for age in range(nights, 0, -1):
        cases = [_earlier(one, age, random, label) for one in results]
        append_night(folder, Summary(started_at=make.NOON - timedelta(days=age), finished=True, cases=cases))
    for result in [one for one in results if one.id.startswith("lost")][:1]:
        append_bisect(folder, bisected(result.id, STEPS["lost"][0]))
    return folder
