"""What a field of the matrix is for. Each says so once, in its annotation, and the code that cares asks here.

A field with no role is the safe one: free text that is scrubbed of secrets, and stays out of a bundle.
"""

from enum import Flag, auto
from functools import cache
from typing import Annotated, TypeVar

from pydantic import BaseModel


class Role(Flag):
    # Where a secret may stand in it. At most one of these.
    NAME = auto()  # nowhere: it identifies something, so it is stored as it is
    ADDRESS = auto()  # only as the credentials of a URL, since the rest identifies something
    COMMAND = auto()  # a script or a command line
    VARIABLES = auto()  # values by name
    POD = auto()
    REQUEST = auto()  # fields of a request, which name the measurement

    LAUNCH = auto()  # a `${NAME}` in it is filled in from the runner
    SETTING = auto()  # under test besides the build. Histories store a digest of these, so add none lightly
    SHOWN = auto()  # a change to it is shown under `differs`, as it is
    TODAY = auto()  # the reference gets today's, since it is a secret or belongs to the runner
    DEPLOYMENT = auto()  # likewise, but only where `start` brings the server up
    NOT_THE_WORK = auto()  # of a workload: it does not decide whether a baseline applies
    SHARED = auto()  # it goes into a bundle, which is meant for strangers


Value = TypeVar("Value")
Shared = Annotated[Value, Role.SHARED]
Name = Annotated[Value, Role.NAME]


@cache
def roles_of(kind: type[BaseModel]) -> dict[str, Role]:
    return {
        name: next((one for one in field.metadata if isinstance(one, Role)), Role(0))
        for name, field in kind.model_fields.items()
    }


def fields_with(kind: type[BaseModel], roles: Role) -> list[str]:
    """Those that have all of the roles, in their order."""
    return [name for name, own in roles_of(kind).items() if roles in own]
