"""One test per case, target or comparison. Parameters are ids, as pytest-benchmark stores their reprs."""

import inspect
from collections.abc import Callable, Iterable

import pytest

from tokendyno.data.specs import Case
from tokendyno.jobs.run.selection import by_target
from tokendyno.plugin.session import MEASURED, DynoSession


def _parameter(value: str, name: str, cases: Iterable[Case]) -> object:
    hardware = dict.fromkeys(case.target.hardware.name for case in cases)
    return pytest.param(value, id=name, marks=[getattr(pytest.mark, one) for one in hardware])


def _wanted(stability: bool = False, when: Callable[[Case], object] | None = None) -> Callable[[Case], bool]:
    return lambda case: case.workload.stability == stability and (when is None or bool(when(case)))


def parametrize(metafunc: pytest.Metafunc, session: DynoSession) -> None:
    cases = session.cases
    if "dyno_comparison" in metafunc.fixturenames:
        comparisons = session.comparisons.items()
        sides = {name: [cases[one.case], cases[one.against]] for name, one in comparisons}
        parameters = [_parameter(name, name, both) for name, both in sides.items()]
        metafunc.parametrize("_dyno_comparison", parameters, indirect=True)
        return
    marker = metafunc.definition.get_closest_marker("dyno")
    own = inspect.signature(metafunc.function).parameters
    if marker or "dyno_case" in own or MEASURED & set(metafunc.fixturenames):
        wanted = _wanted(**marker.kwargs) if marker else _wanted()
        parameters = [_parameter(name, name, [case]) for name, case in cases.items() if wanted(case)]
    else:
        parameters = [_parameter(some[0].id, target.id, some) for target, some in by_target(cases.values())]
    metafunc.parametrize("dyno_case", parameters, indirect=True)
