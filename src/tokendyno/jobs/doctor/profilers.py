"""Whether a regression could be profiled. A lack costs only the profile, so it is never a problem."""

from collections.abc import Iterator, Sequence

from tokendyno.common.errors import DynoError
from tokendyno.data.specs import Target
from tokendyno.engines import ENGINES
from tokendyno.jobs.doctor.check import Check
from tokendyno.measure.profilers import PROFILERS


def checks(targets: Sequence[Target]) -> Iterator[Check]:
    launched = [target for target in targets if target.on_this_host]
    wanted = {(name, one.in_container) for one in launched for name in ENGINES[one.engine].profilers}
    lacks: dict[str, Check] = {}
    for name, in_container in sorted(wanted):
        try:
            PROFILERS[name].check(in_container=in_container)
        except DynoError as error:
            lacks[name] = Check("warning", "profiles", f"{error.problem}; --profile needs it", error.remedy)
    if working := sorted({name for name, _ in wanted} - lacks.keys()):
        yield Check("ok", "profiles", ", ".join(working))
    yield from lacks.values()
