"""One file an engine: its command line, request bodies, metric names and log facts."""

from tokendyno.data.specs import Target
from tokendyno.engines.base import Engine
from tokendyno.engines.llamacpp import LlamaCpp
from tokendyno.engines.ollama import Ollama
from tokendyno.engines.openai import OpenAi
from tokendyno.engines.parallelism import Parallelism
from tokendyno.engines.sglang import SgLang
from tokendyno.engines.tgi import Tgi
from tokendyno.engines.tgi_gaudi import TgiGaudi
from tokendyno.engines.transformers import Transformers
from tokendyno.engines.trtllm import TrtLlm
from tokendyno.engines.vllm import Vllm

ENGINES: dict[str, Engine] = {
    "vllm": Vllm(),
    "tgi": Tgi(),
    "tgi-gaudi": TgiGaudi(),
    "sglang": SgLang(),
    "trtllm": TrtLlm(),
    "llamacpp": LlamaCpp(),
    "ollama": Ollama(),
    "transformers": Transformers(),
    "openai": OpenAi(),
}


def parallelism_of(target: Target) -> Parallelism:
    """For a stored target, whose engine this release may not know."""
    engine = ENGINES.get(target.engine)
    return engine.parallelism(target) if engine else Parallelism(tensor=target.devices)
