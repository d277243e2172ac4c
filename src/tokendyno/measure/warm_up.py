"""The untimed loads that come before a workload, and their deadlines."""

from tokendyno.data.workload import Deadlines, Sampling, Workload

_WARM_UP_STREAMS = 64
_STREAMS_WHEN_PACED = 4
_WARM_UP_TOKENS = 8


def patient_deadlines(workload: Workload, startup_s: float) -> Deadlines:
    """A new kind of request may compile kernels for as long as a start-up, which must not pass for a hang."""
    patience_s = max(workload.deadlines.progress_s, round(3 * startup_s))
    return Deadlines(progress_s=patience_s, total_s=max(patience_s, workload.deadlines.total_s))


def of_the_same_kind(workload: Workload, **keys: object) -> Workload:
    """Generated requests like a workload's. What a replay adds is meant for its own."""
    kind = {key: getattr(workload, key) for key in ("api", "batch", "images", "image_size")}
    sampling = (Sampling(),) if workload.replay else workload.sampling
    return Workload.model_validate({**kind, "sampling": sampling, **keys})


def warm_up_for(workload: Workload, startup_s: float) -> Workload:
    """A short load of the same shape, since engines compile kernels per batch size and length."""
    streams = workload.most_streams or (_STREAMS_WHEN_PACED if workload.is_paced else _WARM_UP_STREAMS)
    return of_the_same_kind(
        workload,
        prompts=min(streams, workload.prompts or streams, _WARM_UP_STREAMS),
        input_tokens=workload.input_tokens or 64,  # never a file's own prompts: they would be cached
        output_tokens=_WARM_UP_TOKENS,
        deadlines=patient_deadlines(workload, startup_s),
    )


def wide_warm_up_for(workload: Workload, startup_s: float) -> Workload | None:
    """For batches beyond the first warm-up's. Short prompts get them all decoding at once, at little cost."""
    streams = workload.most_streams or (0 if workload.is_paced else workload.prompts or 0)
    streams = min(streams, workload.prompts or streams)
    if streams <= _WARM_UP_STREAMS:
        return None
    short = {"prompts": streams, "input_tokens": 16, "output_tokens": 16, "images": None, "image_size": None}
    return warm_up_for(workload, startup_s).replace(**short)
