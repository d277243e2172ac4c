"""`tokendyno expect`: the speed ceiling of a model on a device, and whether it fits."""

import argparse
from pathlib import Path

from tokendyno.analysis.roofline.ceiling import Work, roofline_of
from tokendyno.analysis.roofline.expectation import expectation
from tokendyno.analysis.roofline.peaks import DEVICE_NAMES, listed_name, peaks_of
from tokendyno.analysis.roofline.served_model import ServedModel, served_model
from tokendyno.analysis.roofline.shapes import shape_of
from tokendyno.common.console import printable
from tokendyno.common.errors import Exit, InputError
from tokendyno.common.formatting import number
from tokendyno.data.specs import Hardware, Peaks, Target
from tokendyno.data.store.peaks import read_peaks
from tokendyno.engines.parallelism import Parallelism
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.models.weights import model_info, with_hub_tensors

_LARGEST = 10**9


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 12 and 0 < int(text) <= _LARGEST):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 to {_LARGEST:,}")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="a Hub id, a folder or a config.json")
    devices = f"{', '.join(DEVICE_NAMES)}; or `cpu` or another that doctor measured"
    add("--device", required=True, help=devices)
    for name, default in {"devices": 1, "input-tokens": 128, "output-tokens": 128, "concurrency": 1}.items():
        add(f"--{name}", type=_count, default=default, metavar="N", help=f"default: {default}")
    summary = "such as fp8 or gptq; default: as the model is stored"
    add("--quantization", default="none", metavar="NAME", help=summary)
    add("--kv-cache-dtype", choices=("auto", "fp8"), default="auto", help="default: 16 bits")


def main(args: argparse.Namespace) -> int:
    device, peaks = _device(args.device)
    roofline = roofline_of(_model(args), peaks, Parallelism(tensor=args.devices))
    if roofline is None:
        raise InputError(f"the peaks stored for {device} are incomplete", "run `tokendyno doctor` again")
    work = Work(args.concurrency, args.input_tokens, args.output_tokens, args.concurrency)
    bandwidth, flops = number(roofline.bytes_per_s / 1e9), number(roofline.flops_per_s / 1e12)
    totals = f"{bandwidth} GB/s and {flops} TFLOPS in all"
    load = f"{work.input_tokens:,} tokens in, {work.output_tokens:,} out, {work.batch:,} at a time"
    lines = [
        ("model", args.model),
        ("devices", f"{args.devices} x {device}: {totals}"),
        ("workload", load),
        *expectation(roofline, work, peaks.memory_gb and peaks.memory_gb * args.devices),
    ]
    for label, text in lines:
        print(printable(f"{label:<12}{text}"))
    return Exit.FINE


def _device(name: str) -> tuple[str, Peaks]:
    if name.lower() == "cpu":
        name = ACCELERATORS["cpu"].detect()[0].name
    if peaks := peaks_of(name) or read_peaks(name):
        return listed_name(name) or name, peaks
    remedy = f"run `tokendyno doctor` on it to measure them, or choose from: {', '.join(DEVICE_NAMES)}"
    raise InputError(f"no peaks are known for the device '{name}'", remedy)


def _model(args: argparse.Namespace) -> ServedModel:
    info = model_info(args.model)
    understood = shape_of(info.config) is not None
    if not (understood or Path(args.model).exists()):
        info = with_hub_tensors(args.model, info)
    if not (understood or info.tensors):
        kind = info.config.get("model_type")
        unknown = f"its architecture ({kind}) is not listed, or its config lacks a size"
        remedy = (
            "name its Hub id, or a folder with its safetensors or a GGUF file, so that they can be counted"
        )
        raise InputError(f"no ceiling is known for {args.model}: {unknown}", remedy)
    target = Target(id="", name="", engine="", model=args.model, hardware=Hardware(name="", accelerator=""))
    target = target.replace(
        quantization=args.quantization.lower(), args=("--kv-cache-dtype", args.kv_cache_dtype)
    )
    if served := served_model(target, info):
        return served
    problem = f"the precision of {args.model} with quantization '{args.quantization}' is not known"
    remedy = "name an unquantized checkpoint, and one of: none, fp8, int8, w8a8, gptq, awq, nvfp4, mxfp4"
    raise InputError(problem, remedy)
