"""Talks to one engine: finds the form of request that it takes, and sends it loads."""

import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from tokendyno.common import web
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secret_places import VARIABLE, in_variable
from tokendyno.common.secrets import remember
from tokendyno.common.web import Headers
from tokendyno.data.launch import Dialect, Site
from tokendyno.data.specs import Target
from tokendyno.data.timings import ErrorKind, LoadInfo, Timings, commonest_error
from tokendyno.data.workload import POOLING, Api, Deadlines, Sampling, Workload
from tokendyno.engines import ENGINES
from tokendyno.measure.load.endpoint import Endpoint, Request
from tokendyno.measure.load.schedule import scripts
from tokendyno.measure.load.send import run_workload
from tokendyno.measure.load.together import Receiver
from tokendyno.measure.traffic.recording import open_recording
from tokendyno.measure.traffic.script import Call

_NO_SUCH_PATH = {404, 405}
_FORM_FIELDS = re.compile("ignore_eos|stream_options|use .max_completion_tokens")
_TRIES = 3
_FIRST_CALLS = 16


def headers_of(target: Target) -> Headers:
    """With each `${NAME}` filled in. From then on no secret among them reaches a log or a record."""

    def fill(reference: re.Match[str]) -> str:
        return _from_environment(reference[1], f"{target.id} needs {reference[0]} for its `headers`")

    headers = {}
    if name := target.api_key_env:
        key = _from_environment(name, f"{target.id} needs an API key in {name}")
        headers["Authorization"] = f"Bearer {key}"
    headers |= {name: VARIABLE.sub(fill, value).strip() for name, value in target.headers.items()}
    for name, value in headers.items():
        for start, end in in_variable(name, value):
            remember(value[start:end])
        if not (value.isascii() and value.isprintable()):
            raise InputError(
                f"the header {name} holds a line break or another character that it cannot carry"
            )
    return headers


def _from_environment(name: str, need: str) -> str:
    value = os.environ.get(name, "").strip()
    if not value:
        raise RunnerError(f"{need}, which is not set", "export it")
    remember(value)
    return value


def _complains(timings: Timings) -> bool:
    return any(error.status in (400, 422) for error in timings.info.error_kinds.values())


class Refusal(NamedTuple):
    """Why an engine gave no answer."""

    reason: str
    error: ErrorKind
    silent: bool  # nothing came at all

    @property
    def passing(self) -> bool:
        return self.error.status in (503, 429)  # still loading, or overloaded


@dataclass
class EngineClient:
    """Uses the best form of request that is not refused. What the server does wrong is never raised."""

    url: str
    target: Target
    site: Site
    tokenizer: Tokenizer
    headers: Headers
    abort: Callable[[], bool]
    probes: bool = True  # whether it may spend requests on finding a form; if not, each load tries them
    cache_used: bool = False  # whether the server may have been sent recorded text before
    working: Dialect | None = None  # the first form that gave tokens
    _taken: dict[tuple[str, ...], bool] = field(default_factory=dict)  # by form, where the server has said

    def is_up(self) -> bool:
        paths = ENGINES[self.target.engine].ready_paths_of(self.target)
        replies = (web.get(self.url + path, self.headers) for path in paths)
        return any(reply and reply.status == 200 for reply in replies)

    def pages(self, paths: Sequence[str] = ()) -> dict[str, str]:
        """By default those on which the engine tells its facts."""
        paths = paths or ENGINES[self.target.engine].info_paths
        replies = {path: web.get(self.url + path, self.headers) for path in paths}
        return {path: reply.text for path, reply in replies.items() if reply and reply.status == 200}

    def served_name(self) -> str:
        return str(self._candidates(None)[0].body("", 1, Sampling()).get("model", self.target.model))

    def refusal(self, limit_s: float) -> Refusal | None:
        """Asks for a few tokens. None if they came, or else why not. `/health` stays 200 on a hung engine."""
        deadline, first = time.monotonic() + limit_s, None
        for dialect in [self.working] if self.working else self._candidates(None):
            refusal = self._probe(dialect, deadline - time.monotonic())
            if not refusal:
                return None
            first = first or refusal
            if refusal.silent or refusal.passing or self.abort():
                break
        return first

    def other_api(self, limit_s: float) -> Api | None:
        """After a refusal: another kind of API than the workloads', on which the server does answer."""
        demand = self.target.demand
        for api in ("completions", *POOLING):
            if api in ENGINES[self.target.engine].apis and api != (demand.pooling or "completions"):
                other = replace(self, _taken={})
                if not (self.target.route or other._probe(other._candidates(api)[0], limit_s)):
                    return api
        return None

    def lasting_refusal(self, limit_s: float) -> Refusal | None:
        return self._patiently(lambda: self.refusal(limit_s))

    def refusal_after_overload(self, limit_s: float) -> Refusal | None:
        """It may go on shedding until its queue, or a gateway's quota, has recovered."""
        until = time.monotonic() + limit_s
        while (refusal := self.lasting_refusal(limit_s)) and refusal.passing:
            if time.monotonic() > until or self.abort():
                break
        return refusal

    def send(
        self,
        workload: Workload,
        progress: Progress,
        label: str,
        among: Sequence[Request] = (),
        seed: str | None = None,
    ) -> tuple[Timings, ...]:
        workload = self._with_time_to_admit(workload)
        send = partial(self._send, workload=workload, progress=progress, label=label, among=among, seed=seed)
        recover = partial(self.refusal_after_overload, workload.deadlines.progress_s)
        send = partial(send, cache_used=self._used_cache(workload), recover=recover)
        return send(self.dialect_for(workload)) if self.probes else self._in_any_form(workload, send)

    def _in_any_form(
        self, workload: Workload, send: Callable[..., tuple[Timings, ...]]
    ) -> tuple[Timings, ...]:
        """The load is its own probe, so a server generates for no request that is not counted."""
        # What looks like a known engine may stand behind a gateway that takes less.
        plainer = replace(self, target=self.target.replace(engine="openai"))._candidates_for(workload)
        candidates, absent_paths = self._candidates_for(workload), set[str]()
        unexplained = []  # the forms whose refusal names none of their fields
        for dialect in (*candidates, *(plainer if self.target.engine != "openai" else ())):
            if dialect.path in absent_paths:
                continue
            loads = send(dialect, on_trial=True)
            if loads[0].info.stopped != "refused":
                return loads
            if _NO_SUCH_PATH & {error.status for error in loads[0].info.error_kinds.values()}:
                absent_paths.add(dialect.path)
            elif not _FORM_FIELDS.search(commonest_error(loads) or ""):
                unexplained.append(dialect)
            if self.abort():
                break
        # The first requests may be at fault, and not their form.
        present = (dialect for dialect in candidates if dialect.path not in absent_paths)
        return send([*unexplained, *present, candidates[0]][0])

    def _used_cache(self, workload: Workload) -> bool:
        """Whether earlier loads have, and notes that this one will."""
        before = self.cache_used
        self.cache_used |= bool(workload.replay and open_recording(workload, self.tokenizer).apis)
        return before

    def first_calls(self, workload: Workload) -> list[Call]:
        """The same in every run: the first request of each of the workload's first conversations."""
        each = scripts(workload, self.dialect_for(workload), self.tokenizer, "first calls")
        return [next(script.calls) for script in islice(each, _FIRST_CALLS)]

    def endpoint(self, dialect: Dialect) -> Endpoint:
        return Endpoint(self.url, dialect, self.headers)

    def receiver(self, workload: Workload) -> Receiver:
        endpoint = self.endpoint(self.dialect_for(workload))
        return Receiver(endpoint, self.tokenizer, self.abort, self._used_cache(workload))

    def dialect_for(self, workload: Workload) -> Dialect:
        """Another form is other work, so a server that breaks on one is not asked in the next."""
        candidates, limit_s = self._candidates_for(workload), workload.deadlines.progress_s
        for dialect in candidates:
            if dialect.form not in self._taken and self.probes and len(candidates) > 1:
                self._patiently(partial(self._probe, dialect, limit_s))
            if self._taken.get(dialect.form, True):
                return dialect
        return candidates[0]

    def dialect_of(self, workload: Workload, sent: LoadInfo) -> Dialect:
        """The one in which an earlier load went out."""
        candidates, form = self._candidates_for(workload), (sent.api, sent.optional_fields)
        return next((one for one in candidates if (one.api, one.optional_fields) == form), candidates[0])

    def _with_time_to_admit(self, workload: Workload) -> Workload:
        burst = min(filter(None, (workload.concurrency, workload.prompts)), default=0)
        return workload.replace(deadlines=self.admitting(0 if workload.rate else burst, workload.deadlines))

    def admitting(self, burst: int, deadlines: Deadlines) -> Deadlines:
        """An engine that is still taking in a burst of so many requests has not hung."""
        seconds = burst * ENGINES[self.target.engine].admission_s
        return deadlines.replace(progress_s=deadlines.progress_s + seconds)

    def _probe(self, dialect: Dialect, limit_s: float) -> Refusal | None:
        deadlines = Deadlines(progress_s=max(1, limit_s), total_s=max(1, limit_s))
        tiny = Workload(prompts=1, input_tokens=8, output_tokens=2, deadlines=deadlines)
        (timings,) = self._send(dialect, tiny)
        # It may want a field that only the workloads have, such as `input_type`. If not, they will fail.
        wants_more = dialect.api == self.target.demand.pooling and _complains(timings)
        if timings.ok.all() or wants_more:
            self._taken[dialect.form] = True
            self.working = self.working or dialect
            return None
        info = timings.info
        refusal = Refusal(info.errors[0], info.error_kinds[0], info.stopped in ("no_progress", "deadline"))
        if refusal.error.of_the_form:
            self._taken.setdefault(dialect.form, False)
        return refusal

    def _patiently(self, ask: Callable[[], Refusal | None]) -> Refusal | None:
        """A server that sheds load may refuse one request and still be alive."""
        for _ in range(_TRIES):
            refusal = ask()
            if not refusal or refusal.silent or refusal.error.of_the_form or self.abort():
                break
            time.sleep(0.3)
        return refusal

    def _candidates_for(self, workload: Workload) -> Sequence[Dialect]:
        if workload.replay:
            return self._candidates(workload.api or open_recording(workload, self.tokenizer).api)
        if workload.images:
            return self._candidates("chat")
        if workload.turns and not workload.api:  # a base model may have no chat template
            return (*self._candidates("chat"), *self._candidates("completions"))
        return self._candidates(workload.api)

    def _candidates(self, api: Api | None) -> Sequence[Dialect]:
        engine, route = ENGINES[self.target.engine], self.target.route
        api = api or self.target.demand.pooling
        if not route:
            return engine.dialects(self.target, self.site, api)
        api = api or ("chat" if "chat" in route else None)
        return [replace(dialect, path=route) for dialect in engine.dialects(self.target, self.site, api)]

    def _send(self, dialect: Dialect, workload: Workload, **options: Any) -> tuple[Timings, ...]:
        return run_workload(
            self.url, dialect, workload, self.tokenizer, headers=self.headers, abort=self.abort, **options
        )
