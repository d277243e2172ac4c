"""One file an engine: its command line, request bodies, metric names and log facts. Nothing here does I/O."""

from tokendyno.engines.base import Engine
from tokendyno.engines.llamacpp import LlamaCpp
from tokendyno.engines.openai import OpenAi
from tokendyno.engines.sglang import SgLang
from tokendyno.engines.tgi import Tgi
from tokendyno.engines.tgi_gaudi import TgiGaudi
from tokendyno.engines.transformers import Transformers
from tokendyno.engines.vllm import Vllm

ENGINES: dict[str, Engine] = {
    "vllm": Vllm(),
    "tgi": Tgi(),
    "tgi-gaudi": TgiGaudi(),
    "sglang": SgLang(),
    "llamacpp": LlamaCpp(),
    "transformers": Transformers(),
    "openai": OpenAi(),
}
