"""Puts today's secrets where a stored target has `[secret]`, and leaves the rest as it was then."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from pydantic import JsonValue

from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secret_places import HIDDEN
from tokendyno.data.redaction import hidden_arguments, redacted
from tokendyno.data.specs import Target

Secrets = dict[str, list[str]]  # by the name before them, in order

_NAME = re.compile(r"[\w-]+")
_HOST = re.compile(r"@[\w.-]+")


def with_secrets_of(now: Target, then: Target, progress: Progress) -> Target:
    # `then` too, since a key that an earlier release stored has probably been replaced since.
    then, hidden_now = redacted(then), redacted(now)
    words = (*now.command, *now.args)
    secrets = _option_values(words) | _secrets(words, (*hidden_now.command, *hidden_now.args))
    env = {}
    for name, stored in then.env.items():
        if HIDDEN not in stored:
            env[name] = stored
        elif name not in now.env:
            progress.note(
                f"the reference starts without {name}: it held a secret that the target no longer has"
            )
        elif stored == HIDDEN or HIDDEN not in hidden_now.env[name]:  # as when it now reads `${NAME}`
            env[name] = now.env[name]
        else:
            (env[name],) = _filled([stored], _secrets([now.env[name]], [hidden_now.env[name]]))
    command = _filled(_without_lost_options(then.command, secrets, progress), secrets)
    args = _filled(_without_lost_options(then.args, secrets, progress), secrets)
    hardware = then.hardware
    if hardware.kubernetes and now.hardware.kubernetes:
        pod = _filled_pod(hardware.kubernetes.pod, now.hardware.kubernetes.pod)
        hardware = hardware.replace(kubernetes=hardware.kubernetes.replace(pod=pod))
    return then.replace(command=command, args=args, env=env, hardware=hardware)


def _filled_pod(stored: JsonValue, today: JsonValue) -> JsonValue:
    """Each secret comes from the same place in today's Pod. One that has gone from there is left out."""
    if HIDDEN not in str(stored):
        return stored
    if isinstance(stored, dict):
        now = today if isinstance(today, dict) else {}
        return {
            key: _filled_pod(value, now.get(key))
            for key, value in stored.items()
            if value != HIDDEN or key in now
        }
    items = today if isinstance(today, list) else []
    if isinstance(stored, list) and all(isinstance(item, dict) for item in stored):
        by_name = {_name_of(item): item for item in items}
        return [_filled_pod(item, by_name.get(_name_of(item))) for item in stored]
    if stored == HIDDEN:
        return today
    words = [str(word) for word in (items or [today])]
    secrets = _option_values(words) | _secrets(words, hidden_arguments(words))
    if isinstance(stored, list):  # a command line
        return [*_filled([str(word) for word in stored], secrets)]
    return _filled([str(stored)], secrets)[0]


def _name_of(item: JsonValue) -> str:
    return str(item.get("name")) if isinstance(item, dict) else ""


def _labels(hidden_words: Sequence[str]) -> Iterator[str]:
    """What tells each `[secret]` from the others: the last name before it, and in a URL the host."""
    name = ""
    for before, after in pairwise(" ".join(hidden_words).split(HIDDEN)):
        names = _NAME.findall(before)
        name = names[-1] if names else name  # none stands between the keys of `--api-key K1 K2`
        host = _HOST.match(after)
        yield name + host[0] if host else name


def _secrets(words: Sequence[str], hidden_words: Sequence[str]) -> Secrets:
    values: list[str] = []
    for word, hidden in zip(words, hidden_words, strict=True):
        found = re.fullmatch("(.+?)".join(map(re.escape, hidden.split(HIDDEN))), word, re.DOTALL)
        assert found  # hiding changes nothing but the secrets
        values += found.groups()
    secrets = defaultdict(list)
    for label, value in zip(_labels(hidden_words), values, strict=True):
        secrets[label].append(value)
    return dict(secrets)


def _option_values(words: Sequence[str]) -> Secrets:
    """For a value that was hidden then and is not today, as when the variable that held it has changed."""
    parts = [part for word in words for part in (word.split("=", 1) if word.startswith("-") else [word])]
    return {option: [value] for option, value in pairwise(parts) if option.startswith("-")}


def _without_lost_options(stored: Sequence[str], secrets: Secrets, progress: Progress) -> list[str]:
    """Today's target does without these secrets, so the reference can too."""
    kept, lost = [], False
    for word, following in pairwise([*stored, ""]):
        if lost and word == HIDDEN:
            continue
        option, _, value = word.partition("=")
        lost = option.startswith("-") and (value or following) == HIDDEN and option not in secrets
        if lost:
            progress.note(
                f"the reference starts without {option}: it held a secret that the target no longer has"
            )
        else:
            kept.append(word)
    return kept


def _filled(stored: Sequence[str], secrets: Secrets) -> list[str]:
    labels = _labels(stored)
    unused = {label: list(values) for label, values in secrets.items()}

    def next_secret(_: re.Match[str]) -> str:
        label = next(labels)
        if label not in unused:
            problem = f"the baseline's launch held a secret after `{label}`, and today's has none there"
            raise RunnerError(problem, "accept a new baseline, or give the target a `reference`")
        values = unused[label]
        return values.pop(0) if len(values) > 1 else values[0]  # there may be fewer keys today

    return [re.sub(re.escape(HIDDEN), next_secret, word) for word in stored]
