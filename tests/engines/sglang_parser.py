"""Run by a Python that can import SGLang: parses the commands and requests on standard input."""

import argparse
import json
import sys

from sglang.srt.entrypoints.openai import protocol
from sglang.srt.server_args import ServerArgs

REQUEST_WITH = {
    "messages": protocol.ChatCompletionRequest,
    "prompt": protocol.CompletionRequest,
    "input": protocol.EmbeddingRequest,
    "documents": protocol.V1RerankReqInput,
}

parser = argparse.ArgumentParser()
ServerArgs.add_cli_args(parser)
given = json.load(sys.stdin)

for argv in given["commands"]:
    try:
        args = parser.parse_args(argv)
        print("verdict:", args.tp_size * args.pp_size * args.dp_size)
    except SystemExit:
        print("verdict: refused")

for body in given["bodies"]:
    model = next(model for key, model in REQUEST_WITH.items() if key in body)
    request = model(**body)
    # It would take an unknown field, and ignore it.
    known = set(body) - {"model"} <= set(model.model_fields)  # its reranking has no use for a model's name
    if "stream_options" in body:
        known &= set(body["stream_options"]) <= set(type(request.stream_options).model_fields)
    print("verdict:", "taken" if known else "ignored")
