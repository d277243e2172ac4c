"""Run by vLLM's own Python: parses the command lines on standard input, and starts nothing."""

import json
import sys

from vllm.entrypoints.cli.benchmark.main import BenchmarkSubcommand
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.utils.argparse_utils import FlexibleArgumentParser

sys.argv[1:] = ["bench"]  # the benchmarks' parsers are built only on request
parser = FlexibleArgumentParser()
subparsers = parser.add_subparsers(dest="subparser")
commands = {command.name: command for command in (ServeSubcommand(), BenchmarkSubcommand())}
for command in commands.values():
    command.subparser_init(subparsers)

for argv in json.load(sys.stdin):
    try:
        args = parser.parse_args(argv)
        commands[args.subparser].validate(args)
        print("verdict:", args.quantization in (None, *QUANTIZATION_METHODS))
    except SystemExit:
        print("verdict:", False)
