"""Numbers and advice as findings word them."""

from tokendyno.data.records import Record
from tokendyno.engines import ENGINES


def number(value: float) -> str:
    """Three significant digits, or all of a whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0095 else f"{100 * share:.1g}%" if share >= 1e-4 else "0%"


def gigabytes(size: float) -> str:
    return f"{number(size / 1e9)} GB"


def advice(record: Record, topic: str, otherwise: str) -> str:
    """The engine's own option for a topic, where it has one."""
    engine = ENGINES.get(record.case.target.engine)
    return engine.advice.get(topic, otherwise) if engine else otherwise
