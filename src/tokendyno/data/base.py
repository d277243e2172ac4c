"""The base of all data types, and the one place where older files are migrated.

A new key needs only a default: readers keep the keys that they do not know. `format` rises only when a
meaning changes, and then the type gets one more step in `MIGRATIONS`.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

Content = dict[str, Any]
_Value = TypeVar("_Value")
# A field that is written only where it is set. Adding one changes no file, digest or key of a saved start.
IfSet = Annotated[_Value, Field(exclude_if=operator.not_)]
Positive = Annotated[float, Field(gt=0)]
TYPED = "typed"  # the context in which a user's input is validated; a stored file also spells out defaults


def _to_format_2(content: Content) -> Content:
    """Format 2 may hold unknown keys, which readers of format 1 would call damage. No meaning changed."""
    return content


# By type. The first step takes format 1 to 2, the second would take 2 to 3.
MIGRATIONS: dict[str, tuple[Callable[[Content], Content], ...]] = {
    "Answer": (_to_format_2,),
    "Baseline": (_to_format_2,),
    "BenchResult": (_to_format_2,),
    "CachedBuild": (_to_format_2,),
    "Explanation": (_to_format_2,),
    "FinishedStart": (),
    "MeasuredPeaks": (_to_format_2,),
    "Night": (_to_format_2,),
    "Plan": (_to_format_2,),
    "Record": (_to_format_2,),
    "RunRequest": (),
    "SavedProbes": (_to_format_2,),
    "SavedTries": (),
    "Shrunk": (),
    "Summary": (_to_format_2,),
}


class Spec(BaseModel):
    """Immutable and validated. It keeps unknown keys, so validate a user's input with `extra="forbid"`."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: object) -> Self:
        """A copy with other values. Unlike `model_copy`, it checks their names and types."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(unknown)}")
        return self.model_validate(dict(self) | changes)


class Stored(Spec):
    """A whole file. Once read it has the newest format, also where another file embeds it."""

    format: int = 0  # always filled in below

    @classmethod
    def newest_format(cls) -> int:
        return len(MIGRATIONS[cls.__name__]) + 1

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return content
        stored = content.get("format", cls.newest_format())
        if stored not in range(1, cls.newest_format() + 1):
            raise ValueError(f"there is no format {stored!r}")
        for step in MIGRATIONS[cls.__name__][stored - 1 :]:
            content = step(content)
        return content | {"format": cls.newest_format()}
