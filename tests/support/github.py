"""A stand-in for GitHub's issues and pull requests on loopback, with its paging, limits and refusals."""

import json
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

REPOSITORY = "team/engine"
TOKEN = "ghs_" + "s7" * 18
WEBHOOK = "/services/planted-webhook"
PAGE = 2  # GitHub may send fewer than `per_page`; this makes every listing page
SECONDARY_LIMIT = (403, {"retry-after": "0"}, "You have exceeded a secondary rate limit.")


def primary_limit(seconds):
    headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + seconds)}
    return 403, headers, "API rate limit exceeded"


class GitHubStandIn(HTTPServer):
    webhook_busy = 0  # for so many requests
    webhook_known = True  # Slack sends any other on to its home page

    def __init__(self, origin=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.origin = origin  # the bare repository in which a pull request's branch must exist
        self.items = []  # issues and pull requests share their numbers
        self.refusals = []  # (status, headers, message), for the next requests
        self.requests = []
        self.runs = []  # of workflows
        self.messages = []  # of the webhook, which shares this server
        self.permissions = {"issues": "write", "pull-requests": "write"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def variables(self):
        return {
            "GITHUB_API_URL": self.url,
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_REF_NAME": "main",
            "no_proxy": "127.0.0.1",
        }

    @property
    def issues(self):
        return [item for item in self.items if "pull_request" not in item]

    @property
    def pulls(self):
        return [item for item in self.items if "pull_request" in item]

    def add(self, **fields):
        number = len(self.items) + 1
        item = {"number": number, "state": "open", "body": None, "labels": [], "comments": [], **fields}
        self.items.append(item | {"html_url": f"{self.url}/{REPOSITORY}/issues/{number}"})
        return self.items[-1]

    def add_run(self, workflow, head_sha, conclusions, ended=None):
        """`conclusions` are by the name of the job."""
        number = len(self.runs) + 1
        each = {"completed_at": f"2026-01-01T00:{ended or number:02}:00Z", "html_url": f"{self.url}/{number}"}
        jobs = [each | {"name": name, "conclusion": conclusion} for name, conclusion in conclusions.items()]
        self.runs.append({"id": number, "workflow": workflow, "head_sha": head_sha, "jobs": jobs})

    def _of_actions(self, kind, name, path, query):
        if self.permissions.get("actions") != "read":
            return 403, {}, "Resource not accessible by integration"
        if kind == "runs":
            key, found = "jobs", self.runs[int(name) - 1]["jobs"]
        else:
            key, wanted = "workflow_runs", (name, query["head_sha"])
            found = [one for one in self.runs if (one["workflow"], one["head_sha"]) == wanted]
        status, headers, page = self._page(found, path, query)
        return status, headers, {"total_count": len(found), key: page}

    def _edit_comment(self, number, position, fields):
        self.items[int(number) - 1]["comments"][int(position)] = fields["body"]
        return 200, {}, fields

    def _comments(self, item):
        """One that begins with a space is a person's."""
        return [
            {
                "id": f"{item['number']}0{at:03}",
                "body": body.strip(),
                "user": {"type": "User" if body[0] == " " else "Bot"},
            }
            for at, body in enumerate(item["comments"])
        ]

    def answer(self, method, path, query, fields):
        if edited := re.fullmatch(rf"/repos/{REPOSITORY}/issues/comments/(\d+)0(\d{{3}})", path):
            return self._edit_comment(*edited.groups(), fields)
        if asked := re.fullmatch(rf"/repos/{REPOSITORY}/actions/(\w+)/([^/]+)/(?:runs|jobs)", path):
            return self._of_actions(*asked.groups(), path, query)
        match = re.fullmatch(rf"/repos/{REPOSITORY}/(issues|pulls)(?:/(\d+)(/comments)?)?", path)
        if not match or int(match[2] or 0) > len(self.items):
            return 404, {}, "Not Found"
        kind, item = match[1], match[2] and self.items[int(match[2]) - 1]
        if method == "GET":
            return self._page(self._comments(item) if match[3] else self._listed(kind, query), path, query)
        of_a_pull = kind == "pulls" or (item and "pull_request" in item)
        if self.permissions.get("pull-requests" if of_a_pull else "issues") != "write":
            return 403, {}, "Resource not accessible by integration"
        if len(fields.get("body", "")) > 65536 or len(fields.get("title", "")) > 256:
            return 422, {}, "Validation Failed"
        if match[3]:
            item["comments"].append(fields["body"])
            return 201, {}, fields
        if method == "PATCH":
            item.update(fields)
            return 200, {}, item
        if kind == "pulls":
            same = any(pull["head"] == fields["head"] and pull["state"] == "open" for pull in self.pulls)
            ahead = ["git", "-C", self.origin, "rev-list", f"{fields['base']}..{fields['head']}"]
            if same or not subprocess.run(ahead, capture_output=True).stdout:
                return 422, {}, "Validation Failed"
            fields["pull_request"] = {}
        return 201, {}, self.add(**fields)

    def _listed(self, kind, query):
        return [
            item
            for item in reversed(self.pulls if kind == "pulls" else self.items)
            if item["state"] == query.get("state", "open")
            if "labels" not in query or query["labels"] in item["labels"]
            if "head" not in query or query["head"] == f"{REPOSITORY.split('/')[0]}:{item['head']}"
        ]

    def _page(self, found, path, query):
        page = int(query.get("page", 1))
        links = {"prev": page - 1} if page > 1 else {}
        links |= {"next": page + 1} if page * PAGE < len(found) else {}
        link = ", ".join(
            f'<{self.url}{path}?{urlencode(query | {"page": to})}>; rel="{name}"'
            for name, to in links.items()
        )
        return 200, {"Link": link} if link else {}, found[(page - 1) * PAGE : page * PAGE]


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        url = urlsplit(self.path)
        fields = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        self.server.requests.append((self.command, self.path))
        if url.path == WEBHOOK and self.server.webhook_busy:
            self.server.webhook_busy -= 1
            status, headers, content = 503, {}, "busy"
        elif url.path == WEBHOOK and not self.server.webhook_known:
            status, headers, content = 302, {"Location": "/"}, ""
        elif url.path in ("/", "/page"):
            status, headers, content = 200, {}, b"<!DOCTYPE html><p>Welcome" if url.path == "/page" else "ok"
        elif url.path == WEBHOOK:
            self.server.messages.append(fields["text"])
            status, headers, content = 200, {}, "ok"
        elif self.headers.get("authorization") != f"Bearer {TOKEN}":
            status, headers, content = 401, {}, "Bad credentials"
        elif self.server.refusals:
            status, headers, content = self.server.refusals.pop(0)
        else:
            status, headers, content = self.server.answer(
                self.command, url.path, dict(parse_qsl(url.query)), fields
            )
        content = {"message": content} if isinstance(content, str) else content
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PATCH = handle_request

    def log_message(self, *_):
        pass
