"""The gate on a pull request: what is set against its base, and the one comment that holds the verdict."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from tokendyno.common.errors import InputError
from tokendyno.common.progress import Progress
from tokendyno.common.secrets import scrub
from tokendyno.data.nights import PullRequest
from tokendyno.data.specs import Case
from tokendyno.data.store.results import read_summary
from tokendyno.data.verdicts import Summary
from tokendyno.jobs.nightly import job
from tokendyno.jobs.nightly.branches import top_folder
from tokendyno.jobs.nightly.github import GitHub
from tokendyno.launch.builds.recipes import check_recipe
from tokendyno.launch.builds.repository import Repository
from tokendyno.report.markdown import COMMENT_BYTES, escape, summary_markdown

_MARK = "<!-- tokendyno pull request -->"
_VERDICT_JOB = "report"  # of the workflow; it runs only after a measurement


def pull_request_in_checkout(cases: Sequence[Case], base_revision: str) -> PullRequest:
    """GitHub checks out the pull request merged into its base, so the two differ by nothing else."""
    top = top_folder()
    repository = Repository(str(top), Progress())
    head, base = repository.find("HEAD"), repository.find(base_revision)
    if not (head and base):
        problem = f"the checkout lacks the commit '{base_revision}', to set HEAD against"
        raise InputError(problem, "check it out with `fetch-depth: 2`, or 0 for an older commit")
    own = []
    for target in (case.target for case in cases):
        repo = target.build.repo if target.build else None
        if repo and Path(repo).resolve() == top:
            check_recipe(target)  # here, before any runner is asked for
            own.append(target.id)
        elif repo and _is_this_repository(repo):
            raise InputError(
                f"{target.id} is built from {repo}, so the pull request's code would not be measured",
                "make its `build.repo` the path from the matrix to the top of the checkout, such as `..`",
            )
    return PullRequest(head=head, base=base, targets=tuple(dict.fromkeys(own)))


def _is_this_repository(address: str) -> bool:
    name = os.environ.get("GITHUB_REPOSITORY", "").casefold()
    return address.casefold().rstrip("/").removesuffix(".git").endswith((f"/{name}", f":{name}"))


def earlier_verdict(github: GitHub, commit: str) -> bool | None:
    """Whether the latest measurement of the commit passed. None if this workflow has made none."""
    if not commit:  # GitHub would list the runs of every commit
        raise InputError("--commit is empty", "give the pull request's latest commit")
    workflow = Path(job.variable("GITHUB_WORKFLOW_REF").partition("@")[0]).name
    runs = github.all(f"actions/workflows/{quote(workflow)}/runs", "workflow_runs", head_sha=commit)
    verdicts = [
        one
        for run in runs
        for one in github.all(f"actions/runs/{run['id']}/jobs", "jobs")
        if one["name"] == _VERDICT_JOB and one["conclusion"] not in (None, "skipped")
    ]
    if not verdicts:
        job.say(f"{commit} has not been measured")
        return None
    latest = max(verdicts, key=lambda one: one["completed_at"])  # an old run may have been run again
    job.say(f"the latest measurement of {commit} ended in {latest['conclusion']}: {latest['html_url']}")
    return bool(latest["conclusion"] == "success")


def _not_built_here(summary: Summary) -> str:
    """So that nobody takes their verdicts for the pull request's code's."""
    head = Repository(str(top_folder()), Progress()).find("HEAD")
    ran = [result.provenance for result in summary.cases if result.provenance]
    others = dict.fromkeys(one.target.id for one in ran if one.build.commit != head)
    names = escape(", ".join(others))
    return f"\nNot built from this pull request, and held to their baselines: {names}.\n" if others else ""


def post_verdict(github: GitHub, number: int, commit: str, results: Path) -> None:
    """Also where there is none, since an earlier commit's must not pass for this one's."""
    try:
        summary = read_summary(results)
    except InputError:
        verdict = "## tokendyno: not measured\n\nThe run ended before it had a verdict.\n"
    else:
        verdict = summary_markdown(summary, limit=COMMENT_BYTES) + _not_built_here(summary)
        if any(result.outcome.undecided and not result.excused for result in summary.results):
            verdict += "\nThis check is strict, so what is undecided fails it.\n"
    body = scrub(f"{_MARK}\n{verdict}\nOf commit {escape(commit)}, in [this run]({job.run_url()}).\n")
    # Anybody can write the mark, but not as a bot.
    comments = github.all(f"issues/{number}/comments")
    ours = (one for one in comments if one["user"]["type"] == "Bot" and one["body"].startswith(_MARK))
    if earlier := next(ours, None):
        github.write("PATCH", f"issues/comments/{earlier['id']}", body=body)
    else:
        github.comment(number, body)
    job.say(f"{'updated' if earlier else 'wrote'} the comment on #{number}")
