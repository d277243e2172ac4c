"""Offers a run's results as baselines, in a pull request: a person decides what counts as good."""

from pathlib import Path

from tokendyno.analysis.gate.accept import was_refused
from tokendyno.analysis.gate.judge import keeps_a_baseline
from tokendyno.common.errors import InputError
from tokendyno.common.progress import Progress
from tokendyno.data.store.baselines import read_baseline
from tokendyno.data.verdicts import Outcome, Summary
from tokendyno.jobs.nightly import job
from tokendyno.jobs.nightly.branches import clone, in_repository, usable_name
from tokendyno.jobs.nightly.github import GitHub
from tokendyno.jobs.run.accepting import store_baseline
from tokendyno.report.markdown import fenced

_MISSING_BRANCH = "tokendyno/missing-baselines"
_MISSING_NOTE = (
    "These cases had no baseline, so the nightly could not judge them. Each gets the one start that it made; "
    "the `accept` workflow adds more, which saves confirmation starts later. "
    "Until this is merged, every night overwrites its branch.\n\n"
)


class _Notes(Progress):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def note(self, text: str) -> None:
        self.lines.append(text)


def propose(github: GitHub, summary: Summary, baselines: Path, *, only_missing: bool, replace: bool) -> None:
    wanted = Outcome.NO_BASELINE if only_missing else Outcome.ACCEPTED
    timed = [one for one in summary.cases if one.case and keeps_a_baseline(one.case)]
    results = [one for one in timed if one.outcome is wanted or was_refused(one)]
    if not results:
        job.say("no baseline to propose")
        return
    folder = in_repository(baselines)
    if folder is None:
        raise InputError(f"{baselines} is outside the repository, so no pull request can change it")
    base, notes = job.variable("GITHUB_REF_NAME"), _Notes()
    branch = _MISSING_BRANCH if only_missing else f"tokendyno/accept-{job.variable('GITHUB_RUN_ID')}"
    branch = usable_name(branch)
    title = "Add the missing baselines" if only_missing else "Accept new baselines"
    # On the branch as it is now: baselines may have been merged during the hours that the run took.
    with clone(base) as work:
        for result in results:
            assert result.case
            if only_missing and read_baseline(work.folder / folder, result.case, ""):
                continue
            try:
                store_baseline(result, work.folder / folder, notes, replace=replace)
            except InputError as error:
                notes.note(f"not accepted: {error.problem}")
        changes = "\n".join(notes.lines)
        job.say(changes)
        if not work.commit(f"{title}\n\nMeasured in {job.run_url()}"):
            job.say("the baselines are unchanged")
            return
        work.push(branch, force=True)
    preface = _MISSING_NOTE if only_missing else ""
    body = f"{preface}{fenced(changes)}\n\nMeasured in [this run]({job.run_url()}).\n"
    if known := next(github.all("pulls", head=f"{github.owner}:{branch}", base=base, state="open"), None):
        pull = github.write("PATCH", f"pulls/{known['number']}", body=body)
    else:
        pull = github.write("POST", "pulls", title=title, head=branch, base=base, body=body)
    job.say(f"proposed in {pull['html_url']}")
    job.add_to_summary(f"\nBaselines are proposed in {pull['html_url']}.\n")
