"""Whether the candidate did the same work as before, and did it right. No speed counts until it has."""

from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

from tokendyno.analysis.answers.known import judge_against, known_from, why_no_successor
from tokendyno.analysis.answers.own import always_alike, judge_own, why_unjudged, why_useless
from tokendyno.analysis.answers.verdict import WRONG_ANSWERS, AnswerVerdict, unchecked
from tokendyno.analysis.gate.rules import ALPHA
from tokendyno.analysis.work import Starts, WorkCheck, check_rounds, check_work, pooled
from tokendyno.data.answers import Answers, KnownAnswers, Replies, Work
from tokendyno.data.measurement_key import MeasurementKey
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Baseline, Finding, Sample
from tokendyno.engines.options import has_dummy_weights

_MAJORITY = 3  # starts, of which one can be seen to be the odd one
_MOST_STARTS = 6  # that a doubt about the work is granted
_BUILT_IN_QUESTIONS = 16
_MORE_OF_THE_SAME = {f"workload {key}" for key in ("prompts", "seed", "concurrency", "rate")}
_UNANSWERED = "look for the cause in the log; to do without this check, set `answers: false`"
_SAME_WORK = "look at what differs; a build is held to the work that the earlier one did"


class Output(NamedTuple):
    """What a build gave, for another to be held to."""

    whose: str
    work: Work | None = None
    answers: KnownAnswers | None = None


class OutputVerdict(NamedTuple):
    findings: tuple[Finding, ...] = ()
    checked: str = ""  # how the answers were
    caveats: tuple[str, ...] = ()
    maybe_less: bool = False  # there was less work, though chance may explain it
    doubt: str = ""  # less work that is neither confirmed nor cleared, so the case cannot be green
    suspect: bool = False  # chance hardly explains the doubt
    wants_more: bool = False  # further starts would tell
    uneven: bool = False  # its own rounds did different work, which no new baseline would mend

    @property
    def fault(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.fails), None)


def output_to_hold(baseline: Baseline, now: MeasurementKey, work: Work | None) -> Output | None:
    """What still applies, though the speed may not. Answers belong to the model, and work to the requests.

    Weights that changed under an unchanged matrix must still answer alike.
    """
    changed = {difference.what for difference in baseline.key.differences(now)}
    repinned = baseline.provenance.target.revision != now.provenance.target.revision
    if changed & {"model", "model file"} or ("model revision" in changed and repinned):
        return None
    if now.workload.pools and "workload sampling" in changed:  # its fields go into the questions
        return None
    output = output_in(baseline, work)
    if changed <= {"model revision"}:
        return output
    answers = output.answers and output.answers.replace(batched=False)  # the batches are others now
    edited = {what for what in changed if what.startswith(("workload ", "prompt file"))}
    if not edited or (edited <= _MORE_OF_THE_SAME and not (now.workload.file or now.workload.turns)):
        return output._replace(answers=answers)
    if baseline.work and work:
        same_api = baseline.work.form[:1] == work.form[:1]
    else:
        same_api = baseline.workload.api == now.workload.api
    return Output(output.whose, answers=answers.replace(padded=())) if answers and same_api else None


def why_answers_are_lost(case: Case, old: KnownAnswers | None, new: KnownAnswers | None) -> str:
    """Why a baseline with `new` could not be checked as one with `old` can, though the matrix wants that."""
    if not case.policy.answers or case.workload.offline or has_dummy_weights(case.target):
        return ""
    if old and _mostly_unanswered(old, new.alone if new else ()):
        return "the server fails or refuses the questions"
    return why_no_successor(old, new)


def _mostly_unanswered(known: KnownAnswers, replies: Replies) -> bool:
    """A server that answers every prompt alike is asked only a few, and is judged by those."""
    too_few = 2 * len(replies) < min(len(known.alone), _BUILT_IN_QUESTIONS)
    return too_few and not always_alike(replies) and not why_useless(known.alone, known.noise)


def output_of(samples: Sequence[Sample], whose: str) -> Output:
    works = [sample.work for sample in samples if sample.work]
    answers = known_from([sample.answers for sample in samples if sample.answers])
    return Output(whose, pooled(works), answers)


def output_in(baseline: Baseline, now: Work | None) -> Output:
    """A baseline from before work was stored still tells how long its answers were."""
    work = baseline.work
    rates = baseline.values_of("output_tokens_per_s"), baseline.values_of("requests_per_s")
    if not work and now and now.output_tokens and all(rates):
        tokens = mean(rates[0]) / mean(rates[1])
        share = now.output_share * tokens / now.output_tokens
        work = Work(
            requests=now.requests,
            output_tokens=tokens,
            output_share=share,
            output_share_sd=now.output_share_sd,
        )
    return Output("the baseline", work, baseline.answers)


def judge_output(
    works: Starts, starts: Sequence[Answers], earlier: Sequence[Output], alpha: float = ALPHA
) -> OutputVerdict:
    """Of the candidate's whole starts. The first of `earlier` that knows a thing counts for it."""
    verdicts = _answer_verdicts(starts, earlier) if starts else []
    findings = [verdict.finding for verdict in verdicts if verdict.finding]
    caveats = [verdict.unchecked for verdict in verdicts if verdict.unchecked]
    checked = "\n".join(verdict.checked for verdict in verdicts if verdict.checked)
    in_rounds = check_rounds(works, alpha)
    less, whose = _less_work(works, earlier, in_rounds, alpha)
    if not less:
        return OutputVerdict(tuple(findings), checked, tuple(caveats))
    kind, message = less.shortfall.kind, f"{less.shortfall.message}, against {whose}"
    if less.sure:
        # Less work may be why the answers differ. Of two signs of wrong answers, an example tells more.
        place = len(findings) if kind == WRONG_ANSWERS else 0
        findings.insert(place, Finding(kind=kind, message=message, advice=_SAME_WORK, fails=True))
    else:
        caveats.append(f"{message}; chance may explain that, but no speed counts as improved")
    return OutputVerdict(
        tuple(findings),
        checked,
        tuple(caveats),
        maybe_less=True,
        doubt=f"{message}; too few starts tell whether that is chance"
        if less.suspect or less.untested
        else "",
        suspect=less.suspect,
        wants_more=less.untested or (less.suspect and len(works) < _MOST_STARTS),
        uneven=bool(in_rounds and in_rounds.sure),
    )


def _less_work(
    works: Starts, earlier: Sequence[Output], in_rounds: WorkCheck | None, alpha: float
) -> tuple[WorkCheck | None, str]:
    """The gravest shortfall, and what it is measured against."""
    found = []
    if in_rounds and (in_rounds.sure or in_rounds.suspect):
        found.append((in_rounds, "its own first round"))
    old = next((output for output in earlier if output.work), None)
    if old and old.work and (check := check_work(old.work, works, alpha)):
        found.append((check, old.whose))
    return max(found, key=lambda one: (one[0].sure, one[0].suspect)) if found else (None, "")


def _answer_verdicts(starts: Sequence[Answers], earlier: Sequence[Output]) -> list[AnswerVerdict]:
    old = next((output for output in earlier if output.answers), None)
    if not old and len(starts) >= _MAJORITY:
        old = Output("its other starts", answers=known_from(starts))
    against = AnswerVerdict()
    if old and old.answers:
        each = [_judge_start(old.answers, answers, old.whose) for answers in starts]
        against = max(each, key=lambda one: (bool(one.finding), bool(one.finding and one.finding.fails)))
    elif earlier:
        against = unchecked(
            f"{earlier[0].whose} holds none; the next accept adds them", "changes in the answers"
        )
    own = judge_own(starts[0])._replace(finding=None)  # its sample has that finding
    if why_unjudged(starts[0]):
        # An engine that once had usable answers, and now has none, is wrong.
        return [AnswerVerdict(against.finding) if against.finding else own]
    return [against, own]


def _judge_start(known: KnownAnswers, answers: Answers, whose: str) -> AnswerVerdict:
    """An engine must not get past the check by leaving its questions unanswered."""
    why = ""
    if _mostly_unanswered(known, answers.alone):
        why = answers.unasked or f"only {len(answers.alone)} of the questions were answered"
    elif known.batched and answers.streams > 1 and _mostly_unanswered(known, answers.loaded):
        why = "" if always_alike(answers.alone) else f"most questions failed at {answers.streams:,} streams"
    if answers.broke_on or not why:  # the first is a finding of its sample already
        return judge_against(known, answers, whose)
    message = f"{whose} has answers, and now there are none to check: {why}"
    return AnswerVerdict(Finding(kind=WRONG_ANSWERS, message=message, advice=_UNANSWERED, fails=True))
