"""The little of GitHub's REST API that the nightly needs, with its paging and rate limits."""

import itertools
import json
import re
import time
from collections.abc import Callable, Iterator
from email.message import Message
from http.client import HTTPException
from typing import Any, Self
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from tokendyno import __version__
from tokendyno.common.errors import RunnerError
from tokendyno.jobs.nightly import job

_ATTEMPTS = 5
_LONGEST_WAIT_S = 900
_UNPACED_WRITES = 20  # GitHub asks for a second between writes when there are many
_NEXT_PAGE = re.compile(r'<([^>]+)>;\s*rel="next"')


class GitHub:
    """One repository. Paths are relative to it: `issues`, `pulls/7`."""

    def __init__(self, api: str, repository: str, token: str, sleep: Callable[[float], None] = time.sleep):
        self.owner = repository.partition("/")[0]
        self._api = api.rstrip("/")
        self._root = f"{self._api}/repos/{repository}"
        self._token = token
        self._sleep = sleep
        self._writes = 0

    @classmethod
    def of_this_job(cls) -> Self:
        api, repository, token = map(job.variable, ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN"))
        return cls(api, repository, token)

    def all(self, path: str, under: str = "", **query: str) -> Iterator[dict[str, Any]]:
        """`under` is the key of the list, where a page is an object."""
        url: str | None = f"{self._root}/{path}?{urlencode({**query, 'per_page': 100})}"
        while url:
            page, headers = self._request("GET", url)
            yield from page[under] if under else page
            link = _NEXT_PAGE.search(headers.get("link", ""))
            url = link[1] if link else None
            if url and not url.startswith(f"{self._api}/"):
                raise RunnerError(f"GitHub's next page is not at {self._api}, so the token is not sent there")

    def write(self, method: str, path: str, **fields: Any) -> dict[str, Any]:
        self._writes += 1
        if self._writes > _UNPACED_WRITES:
            self._sleep(1)
        return dict(self._request(method, f"{self._root}/{path}", fields)[0])

    def comment(self, issue: int, body: str) -> None:
        self.write("POST", f"issues/{issue}/comments", body=body)

    def _request(self, method: str, url: str, fields: dict[str, Any] | None = None) -> tuple[Any, Message]:
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": f"tokendyno/{__version__}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        request = Request(url, json.dumps(fields).encode() if fields else None, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        for attempt in itertools.count(1):
            try:
                with urlopen(request, timeout=60) as response:
                    return json.load(response), response.headers
            except HTTPError as error:
                with error:
                    problem = f"{error.code} {_message(error)}"
                wait = _rate_limit_wait(error, problem, attempt)
                remedy = _remedy(error.code, problem) if wait is None else "run the job again later"
                passing = error.code >= 500
            except (OSError, HTTPException, ValueError) as error:
                problem, wait, remedy, passing = str(error), None, "run the job again", True
            # A POST that failed in this way may have taken effect, and would be doubled.
            if wait is None and passing and method != "POST":
                wait = 2.0**attempt
            if wait is None or wait > _LONGEST_WAIT_S or attempt == _ATTEMPTS:
                break
            job.say(f"GitHub: {problem}; trying again in {wait:.0f} s")
            self._sleep(wait)
        raise RunnerError(f"GitHub did not take {method} {url.partition('?')[0]}: {problem}", remedy)


def _message(error: HTTPError) -> str:
    try:
        content = json.load(error)
        return f"{content['message']} {content.get('errors') or ''}".strip()[:500]
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return str(error.reason)


def _rate_limit_wait(error: HTTPError, problem: str, attempt: int) -> float | None:
    """In the order that GitHub's documentation gives."""
    if error.code not in (403, 429):
        return None
    seconds = error.headers.get("retry-after", "")
    if seconds.isdecimal():
        return float(seconds)
    reset = error.headers.get("x-ratelimit-reset", "")
    if error.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0.0, int(reset) + 1 - time.time())
    return 60.0 * 2 ** (attempt - 1) if error.code == 429 or "rate limit" in problem.lower() else None


def _remedy(status: int, problem: str) -> str:
    if "not permitted to create" in problem:
        return "under Settings > Actions > General, allow GitHub Actions to create pull requests"
    if status == 410:
        return "turn on Issues in the repository's settings"
    denied = status in (401, 403, 404)
    return "check the job's `permissions` and GITHUB_TOKEN" if denied else "run the job again"
