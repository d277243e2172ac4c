"""Frozen specs, records and verdicts. They import nothing else of tokendyno."""
