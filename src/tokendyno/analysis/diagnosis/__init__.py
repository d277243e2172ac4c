"""Why a number is what it is: pure functions of a record, with no baseline."""

from tokendyno.analysis.diagnosis.findings import (
    below_roofline,
    buffered_stream,
    client_limited,
    client_suspended,
    cpu_bound,
    degenerate_output,
    device_errors,
    estimated_tokens,
    hidden_reasoning,
    impossible_token_count,
    invalid_answers,
    kv_pressure,
    memory_growth,
    no_batching,
    no_output,
    not_as_written,
    past_end_of_turn,
    prefix_cache_hits,
    prompt_length_mismatch,
    short_outputs,
    slow_interconnect,
    slow_path,
    throttled_device,
    throughput_decay,
    unmetered_energy,
    warm_up_failed,
    wrong_answers,
)
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding

# The order is the ranking, since reports show only the first few.
FINDINGS = (
    # Why requests failed on an engine that is sound.
    past_end_of_turn,
    # The engine is broken.
    no_output,
    impossible_token_count,
    wrong_answers,
    warm_up_failed,
    invalid_answers,
    # The start did not measure the engine.
    client_suspended,
    client_limited,
    buffered_stream,
    hidden_reasoning,
    throttled_device,
    device_errors,
    unmetered_energy,
    # The engine gets worse as it runs.
    memory_growth,
    throughput_decay,
    # What holds it back, each before what it may bring about.
    kv_pressure,
    no_batching,
    cpu_bound,
    below_roofline,
    # The work done was not the work asked for.
    not_as_written,
    degenerate_output,
    prefix_cache_hits,
    prompt_length_mismatch,
    short_outputs,
    # What costs something, though how much is not known.
    slow_path,
    slow_interconnect,
    estimated_tokens,
)


def diagnose(record: Record) -> tuple[Finding, ...]:
    """Every finding that the record shows, the most important first."""
    return tuple(finding for module in FINDINGS if (finding := module.find(record)))
