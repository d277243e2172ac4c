"""The load that failed, request by request: from a stress load's log, or written again from its workload."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokendyno.common.errors import InputError
from tokendyno.common.text import open_text
from tokendyno.data.records import Record
from tokendyno.data.shrinking import Fault
from tokendyno.data.store.results import inside
from tokendyno.data.stress import gist_of
from tokendyno.data.verdicts import Sample
from tokendyno.jobs.shrink.fault import LEAK, requests_showing
from tokendyno.jobs.shrink.parts import SHARED_PREFIX, parts_of, shares_its_opening
from tokendyno.jobs.shrink.search import OWN_TEXT, PAUSES, TIMING, Request
from tokendyno.measure.client import EngineClient
from tokendyno.measure.load.schedule import as_it_is, scripts
from tokendyno.measure.traffic.greedy import is_greedy, limit_of
from tokendyno.measure.traffic.script import Body, Call, Reader, Script
from tokendyno.measure.traffic.words import Writer

_MOMENTS = 4  # at which the fault showed, of those that there are
_REPEATED = 16  # requests, with which a leak is sought
_NAMED = re.compile(r"\b(?:line|request) (\d+)")


class _Sent(NamedTuple):
    call: Call
    at_s: float
    ended_s: float
    failed: bool = False  # with the fault


class Original(NamedTuple):
    calls: list[Call]
    requests: list[Request]  # the same, as the search knows them
    moments: list[float]
    is_private: bool  # its text is the user's own


def read_original(
    folder: Path, sample: Sample, record: Record, fault: Fault, client: EngineClient
) -> Original:
    """`client` only says how requests are written."""
    sent = (
        _from_the_log(folder, record, fault)
        if record.stress
        else _written_again(sample, record, fault, client)
    )
    if named := _NAMED.search(fault.message if fault.kind == "finding" else ""):
        sent = [one._replace(failed=at == int(named[1])) for at, one in enumerate(sent, 1)]
    sent = [one for one in sent if not np.isnan(one.at_s)]
    if not sent:
        problem = f"{record.case.id} broke before its load began, so there is nothing to shrink"
        raise InputError(
            problem, "find the argument with `tokendyno ab --without`, or the commit with a bisect"
        )
    if fault.name == LEAK:
        sent = _repeated(sent) if record.stress else sent[:_REPEATED]
    served_name = client.served_name()
    calls = [one.call._replace(body=_portable(one.call.body, served_name)) for one in sent]
    is_private = bool(
        record.case.workload.prompt_file or (record.loads and record.loads[-1].info.recorded_text)
    )
    of_all = {TIMING, PAUSES, OWN_TEXT} if is_private else {TIMING, PAUSES}
    requests = []
    for one, call, shares in zip(sent, calls, shares_its_opening([call.body for call in calls]), strict=True):
        parts = {*parts_of(call), *of_all} | ({SHARED_PREFIX} if shares else set())
        requests.append(Request(one.at_s, one.ended_s, frozenset(parts)))
    return Original(calls, requests, _moments(sent, fault), is_private)


def _moments(sent: Sequence[_Sent], fault: Fault) -> list[float]:
    failed = [one for one in sent if one.failed]
    if fault.kind == "crash" or not failed:
        return [max(one.at_s for one in failed or sent)]
    return [one.ended_s for one in failed[:: -(-len(failed) // _MOMENTS)]]


def _from_the_log(folder: Path, record: Record, fault: Fault) -> list[_Sent]:
    assert record.stress
    were_open = set() if fault.kind == "error" else {one.line for one in record.stress.open_at_the_end}
    sent = []
    with open_text(inside(folder, record.sent_path), "log of what was sent", unpack=True) as file:
        for number, line in enumerate(map(json.loads, file), 1):
            call = Call(
                line["url"], line["body"], 0, 0, Reader(**line["reader"]) if "reader" in line else None
            )
            failed = number in were_open or gist_of(line.get("outcome", "")) == fault.name
            at_s, ended_s = (line.get(key, 0) / 1e3 for key in ("timestamp", "ended"))
            sent.append(_Sent(call._replace(features=tuple(line.get("features", ()))), at_s, ended_s, failed))
    return sent


def _written_again(sample: Sample, record: Record, fault: Fault, client: EngineClient) -> list[_Sent]:
    """With its lengths and times. Generated words, and a conversation's answers, are others."""
    if not record.loads:
        return []
    load, workload, writer = record.loads[-1], record.case.workload, Writer(client.tokenizer, "answers")
    dialect, failed = (
        client.dialect_of(workload, load.info),
        set(requests_showing(fault, sample, record) or ()),
    )
    laps = (scripts(workload, dialect, client.tokenizer, f"shrink {lap}") for lap in count())
    calls = list(islice(_each_turn(chain.from_iterable(laps), writer), load.ok.size))
    is_other = np.array([call.input_tokens for call in calls]) != load.asked_input
    if workload.file and (is_other & (load.turn == 0) & ~np.isnan(load.sent)).any():
        raise InputError(f"{workload.file} has changed since that run", "put it back, or run the case again")
    over_s = np.nanmax([*load.sent, *load.last, 0]) if record.crash else 0
    ended = np.fmax(np.fmax(load.last, load.sent), np.where(load.ok, 0, over_s))
    return [
        _Sent(call, float(load.sent[at]), float(ended[at]), at in failed) for at, call in enumerate(calls)
    ]


def _each_turn(conversations: Iterable[Script], writer: Writer) -> Iterator[Call]:
    for script in conversations:
        call = next(script.calls)
        for _ in range(script.turns - 1):
            yield as_it_is(call)
            call = script.calls.send(" " + writer.write(call.output_tokens))
        yield call


def _repeated(sent: Sequence[_Sent]) -> list[_Sent]:
    """The requests by which the stress load found its leak, all at once."""
    by_text = {repr(one.call): one for one in sent}
    commonest = Counter(repr(one.call) for one in sent).most_common(_REPEATED)
    return [by_text[text]._replace(at_s=0, ended_s=0) for text, _ in commonest]


def _portable(body: Body, served_name: str) -> Body:
    """As a replay takes it: in OpenAI's form, and for whatever model is served."""
    if "inputs" in body:  # TGI's own
        temperature = 0 if is_greedy(body) else body["parameters"].get("temperature", 1)
        return {
            "prompt": body["inputs"],
            "max_tokens": limit_of(body),
            "temperature": temperature,
            "stream": True,
        }
    return {field: value for field, value in body.items() if (field, value) != ("model", served_name)}
