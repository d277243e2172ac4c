"""How one engine spreads a model over its devices."""

from typing import NamedTuple

from tokendyno.data.specs import Target
from tokendyno.engines.options import given_number


class Parallelism(NamedTuple):
    tensor: int = 1  # devices that split each layer
    pipeline: int = 1  # stages, each with some of the layers
    data: int = 1  # replicas, each with some of the requests
    experts_span_replicas: bool = False  # the replicas share one copy of a model's routed experts
    attention: int = 1  # groups among the tensor ranks, each with some of the requests

    @property
    def caches(self) -> int:
        """KV caches that fill independently."""
        return self.data * self.attention

    @property
    def devices(self) -> int:
        return self.tensor * self.pipeline * self.data

    @property
    def expert(self) -> int:
        """Devices that split the routed experts of one layer."""
        return self.tensor * (self.data if self.experts_span_replicas else 1)

    def __str__(self) -> str:
        degrees = {"tensor": self.tensor, "pipeline": self.pipeline, "data": self.data}
        return " x ".join(f"{kind} {size}" for kind, size in degrees.items() if size > 1) or "no parallelism"


class ParallelOptions(NamedTuple):
    """An engine's option for each degree, in the spellings of `options.py`."""

    tensor: str = ""
    pipeline: str = ""
    data: str = ""
    context: str = ""  # splits each prompt; it takes devices as tensor parallelism does
    attention: str = ""

    def tensor_size(self, target: Target) -> int:
        """As the user gives it, or else the devices that the other degrees leave."""
        others = _size(target, self.pipeline) * _size(target, self.data) * _size(target, self.context)
        return given_number(target, self.tensor) or max(1, target.devices // others)

    def tensor_option(self, target: Target) -> dict[str, int | None]:
        size = self.tensor_size(target)
        return {self.tensor: size if size > 1 else None}

    def read(self, target: Target) -> Parallelism:
        tensor = self.tensor_size(target) * _size(target, self.context)
        pipeline, data = _size(target, self.pipeline), _size(target, self.data)
        return Parallelism(tensor, pipeline, data, attention=_size(target, self.attention))


def _size(target: Target, option: str) -> int:
    return given_number(target, option) or 1
