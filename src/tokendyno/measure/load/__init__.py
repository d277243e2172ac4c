"""The streaming client: sends a workload's requests, and keeps their raw timings."""
