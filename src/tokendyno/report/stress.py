"""What a stress load reached, its errors, and the requests that were open at a crash."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from tokendyno.common.formatting import counted, duration, percent
from tokendyno.data.records import sent_beside
from tokendyno.data.stress import OpenRequest, Stress
from tokendyno.data.verdicts import CaseResult

_SHOWN_REQUESTS = 6


def stress_rows(result: CaseResult) -> Iterator[tuple[str, str]]:
    sample = next((one for one in result.candidate_samples if one.stress), None)
    if not (sample and sample.stress):
        return
    stress = sample.stress
    yield (
        "errors",
        "\n".join(f"{error}, first after {error.first_s:g} s" for error in stress.of_kind("fault")),
    )
    if result.crash:
        yield "open", _open(stress.open_at_the_end)
    yield "stress", _reached(stress, generates=not (result.case and result.case.workload.pools))
    yield "features", ", ".join(stress.features)
    if result.outcome.red and sample.record:
        yield "sent", f"{sent_beside(sample.record)}, in the results folder"


def _reached(stress: Stress, *, generates: bool) -> str:
    answer = f", longest answer {stress.longest_answer:,}" if generates else ""
    context = f" in a context of {stress.context_tokens:,}" if stress.context_tokens else ""
    cache = [] if stress.cache_share is None else [f"{percent(stress.cache_share)} of the KV cache"]
    cache += [] if stress.preemptions is None else [counted(stress.preemptions, "preemption")]
    return "\n".join(
        (
            f"seed {stress.seed}: {stress.served:,} requests served and {stress.cancelled:,} cancelled "
            f"in {duration(stress.seconds)}, up to {stress.most_streams:,} at once",
            f"longest prompt {stress.longest_prompt:,} tokens{context}{answer}",
            ", ".join(cache) if generates else "",
        )
    )


def _open(requests: Sequence[OpenRequest]) -> str:
    """The latest are named in full, since a fault often comes as a request is taken in."""
    if not requests:
        return "no request; the last ones that were sent had ended"
    features = Counter(name for request in requests for name in request.features)
    shared = [name for name, count in features.items() if count == len(requests) > 1]
    numbers = _ranges([one.line for one in requests])
    lines = [f"{counted(len(requests), 'request')}: lines {numbers} of the file under `sent`"]
    lines += [f"all with {', '.join(shared)}"] if shared else []
    for one in requests[-_SHOWN_REQUESTS:]:
        parts = (
            f"sent at {one.sent_s:.2f} s",
            f"{one.input_tokens:,} tokens in",
            f"{one.output_tokens:,} out",
        )
        lines.append(f"line {one.line}: {', '.join((*parts, *one.features))}")
    return "\n".join(lines)


def _ranges(numbers: Sequence[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
