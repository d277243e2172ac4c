"""Small valid specs and records, for tests that care about one field."""

from datetime import UTC, datetime

from tokendyno.data.records import Provenance, Record, StartInfo
from tokendyno.data.specs import Case, Hardware, Policy, Target
from tokendyno.data.verdicts import Baseline, BaselineStart, Sample
from tokendyno.data.workload import Workload

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
CPU = Hardware(name="cpu", accelerator="cpu")
H100 = Hardware(name="h100", accelerator="nvidia", device="H100")


def target(**fields):
    return Target(**{"id": "t/cpu", "name": "t", "engine": "openai", "model": "m", "hardware": CPU, **fields})


def workload(**fields):
    return Workload(**{"prompts": 8, "input_tokens": 16, "output_tokens": 8, **fields})


def case(**fields):
    defaults = {"target": target(), "workload_name": "chat", "workload": workload(), "policy": Policy()}
    return Case(**{**defaults, **fields})


def provenance(**fields):
    return Provenance(**{"target": target(), "device": "Test CPU", **fields})


def start(**fields):
    return StartInfo(**{"id": "s1", "at": NOON, "provenance": provenance(), **fields})


def record(**fields):
    return Record(**{"case": case(), "start": start(), **fields})


def sample(values=None, **fields):
    values = {"output_tokens_per_s": 100.0} if values is None else values
    return Sample(**{"start": "s1", "at": NOON, "completed": 8, "values": values, **fields})


def baseline(*values, **fields):
    starts = [BaselineStart(id=f"b{number}", at=NOON, values=one) for number, one in enumerate(values)]
    defaults = {"case": "t/cpu/chat", "starts": starts, "workload": workload(), "provenance": provenance()}
    return Baseline(**{**defaults, **fields})
