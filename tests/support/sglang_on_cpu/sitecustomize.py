"""Python runs this first when its folder is on PYTHONPATH. It lets SGLang's server start on a CPU.

SGLang imports packages that have no CPU build and that a text model never calls. Here they are empty.
"""

import os
import sys
import tempfile
import uuid
from importlib.machinery import ModuleSpec
from types import ModuleType

ABSENT = {"torchvision", "sgl_kernel", "soundfile"}
REPLACED = {"sglang.srt.multimodal.exact_gpu_image_preprocess"}  # calls torchvision as it is imported


def stand_in(owner, name):
    if name.startswith("__"):
        raise AttributeError(name)
    return StandIn(f"{owner.__name__}.{name}", (), {})


class StandIn(type):
    """A class, so that it can be a base or an annotation."""

    __getattr__ = stand_in

    def __call__(cls, *args, **kwargs):
        raise NotImplementedError(f"{cls.__name__} is a stand-in")


class EmptyModule(ModuleType):
    __getattr__ = stand_in


class Finder:
    def find_spec(self, name, path=None, target=None):
        # `importlib.util.find_spec` must find nothing, so that transformers does without these packages.
        only_looking = sys._getframe(2).f_code.co_name == "find_spec"
        if name in REPLACED or (name.partition(".")[0] in ABSENT and not only_looking):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return EmptyModule(spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.insert(0, Finder())
# Without a file to meet in, torch's store listens on every interface. Each start needs a new one.
meeting = f"file://{tempfile.gettempdir()}/sglang-ranks-{uuid.uuid4().hex}"
os.environ.setdefault("SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE", meeting)
