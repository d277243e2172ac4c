"""A vLLM plugin that slows what PLANTED names, `operator` or `front end`, by PLANTED_MS a call."""

import os
import time

_libraries = []  # an override lasts as long as its library


def plant():
    if os.environ.get("PLANTED") == "operator" and not _libraries:
        slow_operator()
    if os.environ.get("PLANTED") == "front end":
        slow_front_end()


def spin():
    until = time.thread_time() + float(os.environ.get("PLANTED_MS", 8)) / 1000
    while time.thread_time() < until:
        pass


def slow_operator():
    import torch

    def embedding(weight, indices, *_):
        spin()
        return weight[indices]

    _libraries.append(torch.library.Library("aten", "IMPL"))
    _libraries[0].impl("embedding", embedding, "CPU")


def slow_front_end():
    from vllm.v1.engine.detokenizer import BaseIncrementalDetokenizer

    update = BaseIncrementalDetokenizer.update

    def planted_update(self, *args, **kwargs):
        spin()
        return update(self, *args, **kwargs)

    if update.__name__ != planted_update.__name__:
        BaseIncrementalDetokenizer.update = planted_update
