"""Engine versions, as image tags and engines spell them."""

import re

_NUMBERS = re.compile(r"v?(\d{1,4}(?:\.\d{1,4}){1,2})(?!\d)")


def version_in_tag(image: str | None) -> str | None:
    """`0.6.2` for `vllm/vllm-openai:v0.6.2-x86_64`; None for `latest` or `nightly-1a2b`."""
    tag = (image or "").partition("@")[0].rpartition("/")[2].partition(":")[2]
    match = _NUMBERS.match(tag)
    return match[1] if match else None


def before(version: str | None, release: str) -> bool:
    """An unknown version counts as the newest."""
    match = _NUMBERS.match(version or "")
    return match is not None and _numbers(match[1]) < _numbers(release)


def _numbers(version: str) -> tuple[int, ...]:
    return (*map(int, version.split(".")), 0)[:3]
