"""Frozen specs, records and verdicts, and under `store` their files."""
