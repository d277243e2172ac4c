"""Tells from a failed build's output whether the runner is to blame, and not the revision.

The telling line can stand far above the end, since pip, CMake and BuildKit each add a long report. So every
line is read, and a fault is forgotten when the build gets past it.
"""

import re
from typing import NamedTuple

from tokendyno.launch.docker_daemon import LOG_IN, REFUSED


def _any_of(*patterns: str) -> re.Pattern[str]:
    """For text in lower case, which is searched many times faster than with re.IGNORECASE."""
    return re.compile("|".join(patterns))


_DISK = _any_of("no space left on device", "disk quota exceeded", "don't have enough free space")
_NETWORK = _any_of(
    r"temporary failure (?:in name resolution|resolving)|name or service not known",  # glibc, apt
    r"could(?: not|n't) resolve (?:host|proxy|')|unable to resolve host",  # curl, git, cargo, wget
    r"dns error|failed to lookup address|error sending request for url|due to network timeout",  # uv
    r"dial (?:tcp|udp)\b.*(?:lookup |timeout|timed out|refused)|tls handshake timeout",  # Go, Docker
    r"failed to establish a new connection|nameresolutionerror|(?:read|connect)timeouterror",  # pip
    r"getaddrinfo (?:enotfound|eai_again)|condahttperror: http 000",  # npm, conda
    r"failed to connect to \S+ port \d|rpc failed; curl \d",  # curl, git
    r"network is unreachable|no route to host|connection (?:timed out|reset by peer)",
    r"502:? +bad gateway|503:? +service unavailable|504:? +gateway time-?out|returned error: 50[234]",
)
# A bare name, which becomes `library/NAME`, needs no login. If that is refused, it may be a mistyped stage.
_IMAGE = r"(?!docker\.io/library/)[\w.:-]+/\S+"
_LOGIN = _any_of(
    rf"pull access denied for {_IMAGE}",
    rf"(?:failed to solve: {_IMAGE}|source metadata for {_IMAGE}|/v2/\S+)(?=: ).*(?:{REFUSED.pattern})",
    r"(?:failed to authorize|fetch oauth token|pulling from host).*(?:401 unauthorized|403 forbidden)",
)
_REMEDIES = {
    _DISK: "free disk space, or lower TOKENDYNO_CACHE_GB",
    _any_of("connect to the docker (?:daemon|api)"): (
        "start Docker, or add this user to the `docker` group; then run `tokendyno doctor`"
    ),
    _any_of(
        "toomanyrequests|429 too many requests|pull rate limit", "from registry: .*(?:rate limit|too many)"
    ): ("wait for the rate limit to pass, or log in to the registry with `docker login`"),
    _LOGIN: LOG_IN,
    _NETWORK: "check this runner's network",
}

# BuildKit runs steps side by side, and begins each line with the number of its step.
_STEP = re.compile(r"(#\d+) (?:(DONE|CANCELED|CACHED)\b)?")
# Source code and commands, as compilers and Docker show them.
_QUOTED = re.compile(r"(?:#\d+ )?(?:[\d.]+ +)?\d+ \||(?:#\d+|>) \[[^]]*\] run |step \d+/\d+ : ")
_FAILED_COMMAND = re.compile(r'process ".*" did not complete')
_WARNING = re.compile(r"\bwarn(?:ing)?\b|(?:^| )w: ")
_WILL_RETRY = re.compile(r"will retry|retrying(?! \(retry\(total=0)")  # pip counts its tries down to 0
# pip and apt only warn of the network, and then say that the package does not exist.
_NOT_FOUND = re.compile(r"no matching distribution|unable to locate package|has no installation candidate")
_GOT_FURTHER = _any_of(
    r"successfully (?:installed|built)|(?:resolved|prepared|installed) \d+ packages? in",
    r"\[[\d/ %]+\] (?:building|compiling|linking)|configuring done",
    r"[:(]\d+\)?: (?:fatal )?error\b|error\[e\d+\]|undefined reference to|syntaxerror: ",  # in the code
)


class Fault(NamedTuple):
    line: str
    remedy: str
    lasting: bool  # errors in the code that follow a full disk may be its doing


class FaultReader:
    def __init__(self) -> None:
        # Both by BuildKit's step; other output is the step "".
        self._faults: dict[str, Fault] = {}
        self._warnings: dict[str, Fault] = {}

    @property
    def fault(self) -> Fault | None:
        return next(iter(self._faults.values()), None)

    def read(self, line: str) -> None:
        line = line.strip()
        step, over = "", None
        if numbered := _STEP.match(line):
            step, over = numbered.groups()
        if over:
            self._faults.pop(step, None)
            self._warnings.pop(step, None)
        elif not _QUOTED.match(line.lower()):
            self._read_in_step(step, line)

    def _read_in_step(self, step: str, line: str) -> None:
        text = _FAILED_COMMAND.sub("", line.lower())
        sign = next((sign for sign in _REMEDIES if sign.search(text)), None)
        if not (sign or self._faults or self._warnings):
            return
        if step in self._faults and self._faults[step].lasting:
            return
        if _WILL_RETRY.search(text) or (not sign and _GOT_FURTHER.search(text)):
            self._faults.pop(step, None)
            self._warnings.pop(step, None)
        elif sign:
            warned = bool(_WARNING.search(text))
            fault = Fault(_shortened(line), _REMEDIES[sign], lasting=sign is _DISK and not warned)
            if warned and sign is _NETWORK:
                self._warnings[step] = fault
            else:
                self._faults[step] = fault
        elif step in self._warnings and _NOT_FOUND.search(text):
            self._faults[step] = self._warnings[step]


def fault_in(output: str) -> Fault | None:
    reader = FaultReader()
    for line in output.splitlines():
        reader.read(line)
    return reader.fault


def _shortened(line: str) -> str:
    """Keeps the end too, where a chain of errors has its cause."""
    return line if len(line) <= 400 else f"{line[:200]} ... {line[-200:]}"
