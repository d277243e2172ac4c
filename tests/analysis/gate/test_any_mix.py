"""From records to the outcome: red if and only if a start that was made shows a fault."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.diagnosis.made_records import batched, made
from tests.support import factories
from tests.support.made_answers import answers, lists, replies
from tests.support.planners import followed
from tokendyno.analysis.answers.known import known_from
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import collect, judge
from tokendyno.analysis.gate.output import output_in
from tokendyno.analysis.planner import Budget
from tokendyno.analysis.sample import assess
from tokendyno.data.answers import Reply
from tokendyno.data.evidence import Crash
from tokendyno.data.records import WarmUp
from tokendyno.data.verdicts import Outcome

REQUESTS, TOKENS = 16, 32
WRONG = replies(parts_at=0, odds=-9)
BANGS = tuple(Reply(prompt=reply.prompt, text="!!!!!!") for reply in WRONG)
# Each changes the load, the answers or the rest of a record.
FAULTS = {
    "a crash in the log": ("record", {"crash": Crash(kind="illegal_memory_access", line="CUDA error")}),
    "a failed warm-up": ("record", {"warm_up": WarmUp(requests=8, failed=8, error="HTTP 500")}),
    "a failed request": ("load", {"ok": [False] + [True] * (REQUESTS - 1)}),
    "a count above the limit": ("counts", {"output_tokens": 3 * TOKENS}),
    "a count below the chunks": ("counts", {"output_tokens": 6}),
    "short answers": ("load", {"output_tokens": 4}),
    "cut prompts": ("counts", {"input_tokens": 64}),
    "cached prompts": ("load", {"cached_tokens": 120}),
    "another request form": ("load", {"api": "chat"}),
    "loops": ("load", {"looping": REQUESTS}),
    "other answers": ("answers", {"alone": WRONG}),
    "no language": ("answers", {"alone": BANGS}),
    "broken questions": ("answers", {"broke_on": "16 of 16 questions at 8 streams: HTTP 500"}),
    "wrong in a batch": ("answers", {"loaded": WRONG}),
    "wrong in long prompts": ("answers", {"padded": lists(copied=False), "unpadded": lists()}),
}
HARMLESS = {
    "faster": ("load", {"tpot_s": 0.005}),  # which also earns further starts
    "a suspended harness": ("load", {"suspended_s": 5}),
    "a stray failure in the warm-up": ("record", {"warm_up": WarmUp(requests=8, failed=1, error="reset")}),
    "no start token": ("counts", {"input_tokens": 127}),
    "a few loops": ("load", {"looping": 3}),
    "rounding": ("answers", {"alone": replies(moved=0.04)}),
    "near ties in a batch": ("answers", {"loaded": replies(6, parts_at=2)}),
    "no log-probabilities": ("answers", {"alone": replies(scored=False)}),
}


def sample_of(names, stability=False, requests=REQUESTS):
    parts = {"load": {"tpot_s": 0.01, "output_tokens": TOKENS, "cached_tokens": 0}, "counts": {}}
    parts |= {"answers": {}, "record": {}}
    for name, (part, change) in (HARMLESS | FAULTS).items():  # a fault overrides what is harmless
        if name in names:
            parts[part] |= change
    load = batched(requests, min(8, requests), ttft_s=0.05, **parts["load"])
    for array, value in ({"asked_output": TOKENS} | parts["counts"]).items():
        getattr(load, array)[:] = value
    record = made(
        load, workload={"stability": stability}, answers=answers(**parts["answers"]), **parts["record"]
    )
    return record.case, assess(record)


def healthy_baseline():
    _, sample = sample_of(())
    values = {metric: value for metric, value in sample.values.items() if value}
    return factories.baseline(*[values] * 5, work=sample.work, answers=known_from([sample.answers]))


harmless = st.sets(st.sampled_from(sorted(HARMLESS)))
faults = st.just(set()) | st.sets(st.sampled_from(sorted(FAULTS)), max_size=3)
nights = st.lists(st.tuples(faults, harmless), min_size=1, max_size=4)


@settings(derandomize=True, deadline=None, max_examples=250)
@given(nights, st.sampled_from(["stored", "reference", "accept"]))
def test_any_mix_in_any_start(night, how):
    baseline, shown = healthy_baseline(), []

    def candidate():
        broken, changed = night[min(len(shown), len(night) - 1)]
        shown.append(broken)
        return sample_of(broken | changed)

    def restart(arm, orders):
        _, sample = candidate() if arm == "candidate" else sample_of(())
        return {orders[0].case.id: sample}

    screened = [ScreenedCase(*candidate(), baseline, expected=output_in(baseline, None))]
    if how == "accept":
        (judged,) = followed(collect(screened, 4), restart).values()
    else:
        (judged,) = followed(judge(screened, Budget(8, 60), reference=how == "reference"), restart).values()
    if any(shown):
        assert judged.outcome in (Outcome.FAILED, Outcome.CRASHED), shown
        assert judged.reason
        assert not any(shown[:-1]), "no start is made after a fault"
    else:
        assert not judged.outcome.red, judged.reason


def test_too_few_requests_to_test_a_shortfall_earn_further_starts():
    baseline = healthy_baseline()

    def restart(arm, orders):
        return {orders[0].case.id: sample_of({"short answers"}, requests=1)[1]}

    case, sample = sample_of({"short answers"}, requests=1)
    values = {metric: value for metric, value in sample.values.items() if value}
    baseline = baseline.replace(starts=[one.replace(values=values) for one in baseline.starts])
    screened = [ScreenedCase(case, sample, baseline, expected=output_in(baseline, None))]
    (judged,) = followed(judge(screened, Budget(8, 60), reference=False), restart).values()
    assert (judged.outcome, judged.starts) == (Outcome.FAILED, 4)
    assert "answers fell from 32 to 4 tokens" in judged.reason
