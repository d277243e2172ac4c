"""Offers a run's results as baselines, in a pull request: a person decides what counts as good."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tokendyno.analysis.gate.accept import was_refused
from tokendyno.analysis.gate.judge import keeps_a_baseline
from tokendyno.common.errors import InputError
from tokendyno.common.progress import Progress
from tokendyno.data.store.baselines import read_baseline
from tokendyno.data.verdicts import CaseResult, Outcome, Summary
from tokendyno.jobs.nightly import job
from tokendyno.jobs.nightly.branches import clone, in_repository, usable_name
from tokendyno.jobs.nightly.github import GitHub
from tokendyno.jobs.run.accepting import store_baseline
from tokendyno.report.markdown import fenced

_FEW_STARTS = (
    "The `accept` workflow adds more starts, which saves confirming ones later. "
    "Until this is merged, every night overwrites its branch.\n\n"
)


class _Offer(NamedTuple):
    """One pull request, of the results that had one outcome."""

    outcome: Outcome
    branch: str
    title: str
    preface: str = ""


_NIGHTLY = (
    _Offer(
        Outcome.NO_BASELINE,
        "tokendyno/missing-baselines",
        "Add the missing baselines",
        "These cases had no baseline, so the nightly could not judge them. "
        f"Each gets the one start that it made. {_FEW_STARTS}",
    ),
    _Offer(
        Outcome.IMPROVED,
        "tokendyno/gains",
        "Keep the gains",
        "These cases got faster. They are judged by their old baselines until this is merged, "
        f"so the gain could be lost again unseen. {_FEW_STARTS}",
    ),
)


class _Notes(Progress):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def note(self, text: str) -> None:
        self.lines.append(text)


def propose(
    github: GitHub,
    summary: Summary,
    baselines: Path,
    *,
    only_missing: bool,
    replace: bool,
    reason: str | None,
) -> None:
    """`only_missing` is for the nightly, which accepts nothing itself."""
    timed = [one for one in summary.cases if one.case and keeps_a_baseline(one.case)]
    offered = False
    for offer in _NIGHTLY if only_missing else [_of_an_accept()]:
        refused = offer.outcome is Outcome.ACCEPTED  # they are offered too, since `replace` may allow them
        if results := [
            one for one in timed if one.outcome is offer.outcome or (refused and was_refused(one))
        ]:
            _open(github, offer, results, baselines, replace=replace, reason=reason)
            offered = True
    if not offered:
        job.say("no baseline to propose")


def _of_an_accept() -> _Offer:
    branch = f"tokendyno/accept-{job.variable('GITHUB_RUN_ID')}"
    return _Offer(Outcome.ACCEPTED, branch, "Accept new baselines")


def _is_outdated(result: CaseResult, folder: Path) -> bool:
    """Whether a night's case has been given another baseline meanwhile."""
    assert result.case
    now = read_baseline(folder, result.case, result.provenance.device if result.provenance else "")
    return (now and now.anchor) != (result.baseline and result.baseline.anchor)


def _open(
    github: GitHub,
    offer: _Offer,
    results: Sequence[CaseResult],
    baselines: Path,
    *,
    replace: bool,
    reason: str | None,
) -> None:
    folder = in_repository(baselines)
    if folder is None:
        raise InputError(f"{baselines} is outside the repository, so no pull request can change it")
    base, branch, notes = job.variable("GITHUB_REF_NAME"), usable_name(offer.branch), _Notes()
    # On the branch as it is now: baselines may have been merged during the hours that the run took.
    with clone(base) as work:
        for result in results:
            if offer in _NIGHTLY and _is_outdated(result, work.folder / folder):
                continue
            try:
                store_baseline(result, work.folder / folder, notes, replace=replace, reason=reason)
            except InputError as error:
                notes.note(f"not accepted: {error.problem}")
        changes = "\n".join(notes.lines)
        job.say(changes)
        if not work.commit(f"{offer.title}\n\nMeasured in {job.run_url()}"):
            job.say("the baselines are unchanged")
            return
        work.push(branch, force=True)
    body = f"{offer.preface}{fenced(changes)}\n\nMeasured in [this run]({job.run_url()}).\n"
    if known := next(github.all("pulls", head=f"{github.owner}:{branch}", base=base, state="open"), None):
        pull = github.write("PATCH", f"pulls/{known['number']}", body=body)
    else:
        pull = github.write("POST", "pulls", title=offer.title, head=branch, base=base, body=body)
    job.say(f"proposed in {pull['html_url']}")
    job.add_to_summary(f"\nBaselines are proposed in {pull['html_url']}.\n")
