"""The little of GitHub's REST API that the nightly needs, with its paging and rate limits."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self
from urllib.parse import urlencode

import httpx2

from tokendyno import __version__
from tokendyno.common.errors import RunnerError
from tokendyno.common.retry import asked_wait_s, retried
from tokendyno.jobs.nightly import job

_ATTEMPTS = 5
_LONGEST_WAIT_S = 900
_UNPACED_WRITES = 20  # GitHub asks for a second between writes when there are many


class GitHub:
    """One repository. Paths are relative to it: `issues`, `pulls/7`."""

    def __init__(self, api: str, repository: str, token: str, sleep: Callable[[float], None] = time.sleep):
        self.owner = repository.partition("/")[0]
        self._api = api.rstrip("/")
        self._root = f"{self._api}/repos/{repository}"
        self._headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {token}",
            "User-Agent": f"tokendyno/{__version__}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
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
            page, url = self._request("GET", url)
            yield from page[under] if under else page
            if url and not url.startswith(f"{self._api}/"):
                raise RunnerError(f"GitHub's next page is not at {self._api}, so the token is not sent there")

    def write(self, method: str, path: str, **fields: Any) -> dict[str, Any]:
        self._writes += 1
        if self._writes > _UNPACED_WRITES:
            self._sleep(1)
        return dict(self._request(method, f"{self._root}/{path}", fields)[0])

    def comment(self, issue: int, body: str) -> None:
        self.write("POST", f"issues/{issue}/comments", body=body)

    def _request(self, method: str, url: str, fields: dict[str, Any] | None = None) -> tuple[Any, str | None]:
        """The answer, and the address of its next page. A redirect to another host gets no token."""

        def send() -> tuple[Any, str | None]:
            reply = httpx2.request(
                method,
                url,
                json=fields or None,
                headers=self._headers,
                timeout=60,
                follow_redirects=method == "GET",
            )
            return reply.raise_for_status().json(), reply.links.get("next", {}).get("url")

        try:
            return retried(send, partial(_wait_s, method), self._sleep)
        except (httpx2.HTTPError, ValueError, OSError, ImportError) as error:  # the last two: its set-up
            problem = f"GitHub did not take {method} {url.partition('?')[0]}: {_problem(error)}"
            raise RunnerError(problem, _remedy(error)) from None


def _wait_s(method: str, error: Exception, failures: int) -> float | None:
    seconds = _rate_limit_wait_s(error, failures)
    may_pass = error.response.is_server_error if isinstance(error, httpx2.HTTPStatusError) else True
    # A POST that failed in this way may have taken effect, and would be doubled.
    if seconds is None and may_pass and method != "POST":
        seconds = 2.0**failures
    if seconds is None or seconds > _LONGEST_WAIT_S or failures == _ATTEMPTS:
        return None
    job.say(f"GitHub: {_problem(error)}; trying again in {seconds:.0f} s")
    return seconds


def _problem(error: Exception) -> str:
    if not isinstance(error, httpx2.HTTPStatusError):
        return str(error)
    reply = error.response
    try:
        content = reply.json()
        return f"{reply.status_code} {content['message']} {content.get('errors') or ''}".strip()[:500]
    except (ValueError, LookupError, TypeError):
        return f"{reply.status_code} {reply.reason_phrase}"


def _rate_limit_wait_s(error: Exception, failures: int) -> float | None:
    """In the order that GitHub's documentation gives."""
    if not isinstance(error, httpx2.HTTPStatusError) or error.response.status_code not in (403, 429):
        return None
    headers = error.response.headers
    if (seconds := asked_wait_s(headers)) is not None:
        return seconds
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0.0, int(reset) + 1 - time.time())
    limited = error.response.status_code == 429 or "rate limit" in _problem(error).lower()
    return 60.0 * 2 ** (failures - 1) if limited else None


def _remedy(error: Exception) -> str:
    if _rate_limit_wait_s(error, 1) is not None:
        return "run the job again later"
    status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else None
    if "not permitted to create" in _problem(error):
        return "under Settings > Actions > General, allow GitHub Actions to create pull requests"
    if status == 410:
        return "turn on Issues in the repository's settings"
    denied = status in (401, 403, 404)
    return "check the job's `permissions` and GITHUB_TOKEN" if denied else "run the job again"
