"""Tells where a secret stands from the text around it. Pure: it knows no values and reads no variables."""

import re
from collections.abc import Iterable, Iterator, Sequence

HIDDEN = "[secret]"
VARIABLE = re.compile(r"\$\{(\w+)\}")

Span = tuple[int, int]

# Names count by their last word, so that MAX_TOTAL_TOKENS and TOKENIZERS_PARALLELISM stay visible.
_SECRET_NAME = re.compile(
    r"(?i:token|secret|password|passwd|passphrase|credentials?|authorization|cookie|(api|access|private|secret)_?keys?"
    r"|(^|_)(key|pat|auth)|webhook(_url)?)$|_PASS$"
)
_BETWEEN_NAME_WORDS = re.compile(r"[.-]|(?<=[a-z])(?=[A-Z])")
# Engines have tokens and keys of their own, which change what is measured.
_ENGINE_NAME = re.compile(
    r"(?i)(^|_)((eos|bos|pad|unk|mask|stop|start|end|image|special|first|per)_?token"
    r"|(cache|prompt|public|sort|text)_?key|no_\w+)$"
)
_SWITCH = re.compile(r"(?i)true|false|yes|no|on|off|null|none|-?\d{0,5}")
# Such as `${KEY}`, `Bearer $KEY`, `me:${PASSWORD}` or `$(cat key.txt)`.
_REFERENCE = re.compile(r"([\w-]+[ :])?((\$\{\w+\}|\$[A-Z_][A-Z0-9_]*):?)+|\$(\(.*\))?")

# These mean a secret in any text. Each begins with fixed characters, which keeps a large log quick to search.
_SHAPES = [
    re.compile(r"(hf_(?:[A-Za-z0-9]{20,}|(?:oauth|jwt)_[\w.-]{20,}))"),
    re.compile(r"(gh[pousr]_(?:\d+_[\w.-]{20,}|[A-Za-z0-9]{30}[\w.-]*))"),  # an app's id and a JWT, or plain
    re.compile(r"(github_pat_\w{30,})"),
    re.compile(r"(eyJ(?<![A-Za-z0-9]eyJ)[\w-]{8,2000}+\.eyJ[\w-]{8,}\.[\w-]*)"),  # any JWT
    re.compile(r"(sk-(?<![\w-]sk-)[\w-]{32,})"),  # OpenAI's, and those of gateways that follow it
    re.compile(r"(nvapi-[\w-]{30,})"),
    re.compile(r"hooks\.slack\.com/(\w+/[\w/-]{20,})"),
    # In a connection string. PWD is also the shell's folder, so it counts only after another part.
    re.compile(
        r"=(?i:(?<=password=)|(?<=;pwd=)|(?<=; pwd=)|(?<=accountkey=)|(?<=accesskey=)|(?<=accesssignature=))"
        r"""(\{[^\s{}"]*\}|(?:[^\s;,&"'`\\()<>]|,(?=\w))+)"""
    ),
    re.compile(r"Bearer ([\w.~+/=-]{12,})"),
    re.compile(r"uthorization.{1,8}?(?i:basic|bearer|token) ([\w.~+/=-]+)"),
    re.compile(r"""://(?!git@)([^\s/:"]*:[^\s/"]+|[^\s/:"'?]+)@"""),
]
_QUERY = re.compile(r"""[?&]([\w.-]+)=([^\s&#"'\\<>]+)""")
_SIGNATURE = re.compile(r"(?i)(^|-)(sig|signature)$")  # of a pre-signed URL

# These mean a secret only in what a user wrote for a program. A log says `token: 17` all the time.
_QUOTED = r"""\\"(.*?)\\"|"((?:\\.|[^"\\])*)"|'((?:'"'"'|'\\''|[^'])*)'"""
_SHELL_WORD = re.compile(_QUOTED + r"""|((?:\\[^\n"]|[^\s"'\\;&|<>()])+)""")
_FIELD_VALUE = re.compile(_QUOTED + r"""|(?i:basic |bearer |token )?+((?:\$\{\w+\}|[^\s"'\\,;{}\[\]])+)""")
_NAME = re.compile(r"""(?<![\w./-])(?<!\$\{)([\w.-]+)(=|\\?["']?[ \t]*:\s*|(?=\s))""")
_BETWEEN_WORDS = re.compile(r"(?:[ \t]|\\\n)+")
_BEFORE_ITEM = re.compile(r"""[\[,]\s*(?=\\?["'])""")
_NO_VALUE = re.compile(r"--|-\w{1,6}([=.]|$)|[@#]")  # another option, a file of options, or a comment


def is_secret_name(name: str) -> bool:
    """Of a variable, an option, a header or a JSON key."""
    words = _BETWEEN_NAME_WORDS.sub("_", name)
    return bool(_SECRET_NAME.search(words) or _SECRET_NAME.search(name)) and not _ENGINE_NAME.search(words)


def is_literal(value: str) -> bool:
    """False for what holds no secret wherever it stands: a switch, or a name that is filled in later."""
    if "{port}" in value or "{checkout}" in value:
        return False
    return not (_SWITCH.fullmatch(value) or _REFERENCE.fullmatch(value))


def hide(text: str, spans: Iterable[Span]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if is_literal(text[start:end]):
            if start >= done:  # else it overlaps the one before
                pieces += [text[done:start], HIDDEN]
            done = max(done, end)
    return "".join([*pieces, text[done:]])


def in_any_text(text: str) -> list[Span]:
    """Tokens of a known form, `Authorization` headers, and the credentials in a URL or connection string."""
    spans = [found.span(1) for shape in _SHAPES for found in shape.finditer(text)]
    if "?" in text or "&sig=" in text:
        for found in _QUERY.finditer(text):
            if is_secret_name(found[1]) or _SIGNATURE.search(found[1]):
                spans.append(found.span(2))
    return spans


def in_script(text: str) -> list[Span]:
    """Also the values of secret names, in a shell command, JSON or a header, however those are nested."""
    spans = in_any_text(text)
    for found in _NAME.finditer(text):
        name, separator = found.groups()
        if not is_secret_name(name):
            continue
        if separator == "=":
            spans += _value_at(_SHELL_WORD, text, found.end())
        elif separator:
            spans += _field_values(text, found.end())
        elif name.startswith("-"):
            spans += _option_values(name, text, found.end())
    return spans


def in_variable(name: str, value: str) -> list[Span]:
    return [(0, len(value)), *in_script(value)] if is_secret_name(name) else in_script(value)


def in_arguments(words: Sequence[str]) -> Iterator[list[Span]]:
    """For each word of a command line."""
    option = ""  # the secret option whose value would come next
    for word in words:
        name, equals, _ = word.partition("=")
        if option and not _NO_VALUE.match(word):
            yield [(0, len(word))]
            option = option if _takes_many(option) else ""
            continue
        named = bool(re.fullmatch(r"[\w.-]+", name)) and is_secret_name(name)
        option = name if named and name.startswith("-") and not equals else ""
        spans = in_script(word)
        # `TOKEN=x serve` is a script, and its value ends at the space.
        if named and equals and (name.startswith("-") or len(word.split()) == 1):
            spans.append((len(name) + 1, len(word)))
        yield spans


def _takes_many(option: str) -> bool:
    """As vLLM's `--api-key` does. After any other option, a second word is the model or a subcommand."""
    return bool(re.search(r"(?i)api[_-]?keys?$", option))


def _value_at(pattern: re.Pattern[str], text: str, position: int) -> list[Span]:
    found = pattern.match(text, position)
    return [_inside_quotes(found)] if found else []


def _inside_quotes(found: re.Match[str]) -> Span:
    return found.span(found.lastindex or 0)


def _field_values(text: str, position: int) -> Iterator[Span]:
    """One value, or each of a JSON list."""
    if not text.startswith("[", position):
        yield from _value_at(_FIELD_VALUE, text, position)
        return
    while before := _BEFORE_ITEM.match(text, position):
        item = _FIELD_VALUE.match(text, before.end())
        if not item:
            return
        yield _inside_quotes(item)
        position = item.end()


def _option_values(option: str, text: str, position: int) -> Iterator[Span]:
    while gap := _BETWEEN_WORDS.match(text, position):
        word = _SHELL_WORD.match(text, gap.end())
        if not word or _NO_VALUE.match(word[0]):
            return
        yield _inside_quotes(word)
        if not _takes_many(option):
            return
        position = word.end()
