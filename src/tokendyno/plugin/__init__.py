"""The pytest plugin's hooks and fixtures.

Every pytest run of the environment loads this file, so it imports nothing heavy, and does nothing until a
run's paths take in the matrix or a test asks for a `dyno_` fixture.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from tokendyno.data.options import DEFAULT_MATRIX, RUN_ARGUMENTS

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tokendyno.data.specs import Case, Comparison
    from tokendyno.data.verdicts import Sample
    from tokendyno.plugin.session import DynoSession
    from tokendyno.plugin.views import ComparisonVerdict, RunningEngine, Verdict

_SESSION = "tokendyno-session"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tokendyno", "inference engine regression tests (tokendyno)")
    for name, settings in RUN_ARGUMENTS.items():
        group.addoption(f"--dyno-{name}", dest=f"dyno_{name}", **settings)


def _test_paths(config: pytest.Config) -> list[Path]:
    folder = config.invocation_params.dir
    return [(folder / argument.partition("::")[0]).resolve() for argument in config.args]


def _project(config: pytest.Config) -> Path | None:
    """The nearest folder above the tests that holds perf_tests/matrix.yaml."""
    folders = (folder for path in _test_paths(config) for folder in (path, *path.parents))
    return next((folder for folder in folders if (folder / DEFAULT_MATRIX).is_file()), None)


def _session(config: pytest.Config) -> DynoSession:
    if not config.pluginmanager.has_plugin(_SESSION):
        from tokendyno.plugin.session import DynoSession

        project = _project(config) or config.invocation_params.dir
        config.pluginmanager.register(DynoSession(config, project), _SESSION)
    session: DynoSession = config.pluginmanager.getplugin(_SESSION)
    return session


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help or config.option.version:
        return
    marker = "dyno(stability=False, when=None): which cases a tokendyno test runs on"
    config.addinivalue_line("markers", marker)
    project = _project(config)
    tests = (project / DEFAULT_MATRIX).parent if project else None
    # Early, since hardware names must be known as markers before test files are imported.
    related = (
        tests and (one.is_relative_to(tests) or tests.is_relative_to(one)) for one in _test_paths(config)
    )
    if config.getoption("dyno_matrix") or any(related):
        _session(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "dyno_case" in metafunc.fixturenames or "_dyno_comparison" in metafunc.fixturenames:
        from tokendyno.plugin.parameters import parametrize

        parametrize(metafunc, _session(metafunc.config))


@pytest.fixture
def dyno_case(request: pytest.FixtureRequest) -> Case:
    """The case that this test runs on. Asking for it starts nothing."""
    return _session(request.config).cases[request.param]


@pytest.fixture
def dyno_engine(request: pytest.FixtureRequest, dyno_case: Case) -> Iterator[RunningEngine]:
    """The running engine: `url`, `model` and `log`. Alone, it runs the test once per target."""
    from tokendyno.plugin.views import RunningEngine, check_survived

    screening = _session(request.config).run.screening(dyno_case)
    yield RunningEngine(screening)
    check_survived(screening)


@pytest.fixture
def dyno_measurement(request: pytest.FixtureRequest, dyno_case: Case) -> Sample:
    """The first round of the first start, unjudged: `values`, `completed`, `failed`, `crash`, `findings`."""
    from tokendyno.plugin.views import as_outcomes

    with as_outcomes():
        return _session(request.config).run.screening(dyno_case).first_round(dyno_case)


@pytest.fixture
def dyno_verdict(request: pytest.FixtureRequest, dyno_case: Case) -> Verdict:
    """The gate's verdict on the case: `check(*metrics)`, `check_limits()`, `outcome` and `result`."""
    from tokendyno.jobs.run.next_steps import located
    from tokendyno.plugin.views import Verdict, as_outcomes

    session = _session(request.config)
    with as_outcomes():
        result = located(session.run.result(dyno_case), session.options.results)
        return Verdict(result, request, strict=session.options.is_strict)


@pytest.fixture
def _dyno_comparison(request: pytest.FixtureRequest) -> Comparison:
    return _session(request.config).comparisons[request.param]


@pytest.fixture
def dyno_comparison(request: pytest.FixtureRequest, _dyno_comparison: Comparison) -> ComparisonVerdict:
    """The verdict on one of the matrix's comparisons: `check()` and `result`."""
    from tokendyno.plugin.views import ComparisonVerdict, as_outcomes

    session = _session(request.config)
    with as_outcomes():
        result = session.run.comparison(_dyno_comparison)
        return ComparisonVerdict(result, request, strict=session.options.is_strict)
