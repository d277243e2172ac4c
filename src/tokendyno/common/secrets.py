"""Takes secrets out of free text, such as a log or a server's error, where only their value gives them away.

The values are settled before anything is started or written: the environment's here, and a matrix's when it
is read (`matrix/secrets.py`). What is stored is hidden field by field instead (`data/redaction.py`).
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus

from tokendyno.common.secret_places import HIDDEN, Span, hide, in_any_text, is_literal, is_secret_name

WEBHOOK = "TOKENDYNO_WEBHOOK"
# With these the harness and its job write to the repository and the chat.
_OWN = (WEBHOOK, "GITHUB_TOKEN", "GH_TOKEN", "ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
_SHORTEST = 8  # hiding "1" or "true" everywhere would ruin the text and protect nothing
_PLAIN_WORD = re.compile(r"[a-z]{1,15}")
_known: set[str] = set()
_names: set[str] = set()  # secret values that are also the name of something


def environment_secrets(environ: Mapping[str, str]) -> set[str]:
    """Also the secret part of any other variable, which a program may log by itself."""
    named = {value for name, value in environ.items() if is_secret_name(name)}
    return named | {value[start:end] for value in environ.values() for start, end in in_any_text(value)}


def without_own_secrets(environ: Mapping[str, str], command: Iterable[str]) -> dict[str, str]:
    """What the code under test inherits. It gets a secret of the harness only if its command names it."""
    withheld = set(_OWN) - set(re.findall(r"\w+", " ".join(command)))
    return {name: value for name, value in environ.items() if name not in withheld}


def remember(value: str | None) -> None:
    if value and value not in _names:
        _known.add(value)


def never_hide(values: Iterable[str]) -> None:
    _names.update(values)
    _known.difference_update(_names)


def remembered() -> list[str]:
    """For a child process that scrubs on our behalf."""
    return sorted(_known)


def scrub(text: str) -> str:
    # All are found before any is hidden, since one may overlap another.
    return hide(text, [*_occurrences(text, _known), *in_any_text(text)])


def hide_values(text: str, values: Iterable[str]) -> str:
    return hide(text, _occurrences(text, values))


def _occurrences(text: str, values: Iterable[str]) -> Iterator[Span]:
    for spelling in _spellings(frozenset(values)):
        start = text.find(spelling)
        while start >= 0:
            end = start + len(spelling)
            yield start, end
            start = text.find(spelling, end)


@lru_cache(maxsize=8)
def _spellings(values: frozenset[str]) -> set[str]:
    # A log is scrubbed line by line, so each line of a private key counts by itself.
    parts = {part.strip() for value in values for part in (value, *value.splitlines())}
    plain = {part for part in parts if len(part) >= _SHORTEST and is_literal(part) and HIDDEN not in part}
    once = {escaped for part in plain for escaped in _escapes(part)}
    return {escaped for part in once for escaped in _escapes(part)}  # twice, as a repr in a line of JSON is


def _escapes(value: str) -> set[str]:
    """The ways in which programs write a value."""
    as_json = json.dumps(value, ensure_ascii=False)[1:-1]
    as_bytes = value.encode(errors="replace")
    return {
        value,
        as_json,
        json.dumps(value)[1:-1],
        as_json.replace("/", "\\/"),
        as_json.replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026"),  # Go's JSON
        repr(value)[1:-1],
        repr(value + '"')[1:-2],  # within text that has both kinds of quote
        repr(as_bytes)[2:-1],
        value.replace("'", "'\"'\"'"),  # for a shell
        quote(as_bytes),
        quote_plus(as_bytes),
    }


# A password such as `transformers` may also be the name of a target. Only a matrix can tell, so it waits.
_known.update(value for value in environment_secrets(os.environ) if not _PLAIN_WORD.fullmatch(value))
