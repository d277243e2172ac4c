"""Why a number is what it is: pure functions of a record, with no baseline."""

from tokendyno.analysis.diagnosis.findings import (
    broken,
    capacity,
    devices,
    other_work,
    queueing,
    reading,
    soak,
    speed,
    stress,
)
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding

# The order is the ranking, since reports show only the first few.
FINDINGS = (
    # Why requests failed on an engine that is sound.
    broken.past_end_of_turn,
    # The engine is broken.
    broken.no_output,
    broken.impossible_token_count,
    broken.wrong_answers,
    broken.warm_up_failed,
    stress.nothing_served,
    capacity.shed_below_capacity,
    soak.memory_leak,
    soak.left_running,
    soak.left_failing,
    soak.left_slower,
    broken.invalid_answers,
    # The start did not measure the engine.
    reading.client_suspended,
    reading.client_limited,
    reading.client_lag,
    reading.buffered_stream,
    reading.hidden_reasoning,
    reading.unread_metric,
    devices.throttled_device,
    devices.device_errors,
    devices.unmetered_energy,
    # A sweep did not find the limit.
    capacity.no_good_load,
    capacity.limit_not_reached,
    capacity.rough_capacity,
    # The engine gets worse as it runs.
    soak.memory_growth,
    soak.throughput_decay,
    # What a stress load did not test.
    stress.cache_not_filled,
    stress.features_left_out,
    stress.shed_load,
    # What holds it back, each before what it may bring about.
    queueing.kv_pressure,
    queueing.no_batching,
    speed.cpu_bound,
    speed.below_roofline,
    # The work done was not the work asked for.
    other_work.not_as_written,
    other_work.degenerate_output,
    other_work.prefix_cache_hits,
    other_work.prompt_length_mismatch,
    other_work.short_outputs,
    # What costs something, though how much is not known.
    speed.slow_path,
    devices.slow_interconnect,
    reading.estimated_tokens,
)


def diagnose(record: Record) -> tuple[Finding, ...]:
    """Every finding that the record shows, the most important first."""
    return tuple(finding for find in FINDINGS if (finding := find(record)))
