"""A scripted server that batches like a small vLLM. It is not an engine: it runs no model, and sleeps.

It is correct unless `--fault` plants one of the faults in faults.py.
"""

import argparse
import asyncio
import os

import faults
from api import Api
from cache import BLOCK_SIZE, BLOCKS
from scheduler import Scheduler, log
from toy_model import ToyModel
from vocabulary import Vocabulary
from wire import listen


def parse_options():
    """Unknown words are ignored, so that the command can stand in for `vllm serve MODEL ...`."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--tokenizer", required=True, help="a byte-level tokenizer.json, such as SmolLM2's")
    parser.add_argument("--fault", choices=faults.FAULTS, metavar="NAME")
    parser.add_argument("--served-model-name")
    options, rest = parser.parse_known_args()
    if options.served_model_name is None:
        named = "serve" in rest[:-1]
        options.served_model_name = rest[rest.index("serve") + 1] if named else "toy"
    return options


async def serve(options):
    vocabulary = Vocabulary(options.tokenizer)
    scheduler = Scheduler(ToyModel(vocabulary), vocabulary)
    api = Api(scheduler, vocabulary, options.served_model_name)
    log("INFO", f"GPU KV cache size: {BLOCKS * BLOCK_SIZE:,} tokens")
    async with await listen(options.port, api.handle):
        log("INFO", "Application startup complete.")
        await scheduler.run()


def main():
    options = parse_options()
    faults.plant(options.fault)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    asyncio.run(serve(options))


if __name__ == "__main__":
    main()
