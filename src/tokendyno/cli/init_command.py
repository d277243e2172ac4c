"""`tokendyno init`: a matrix and tests that run as they are, for a project to make its own."""

import argparse
import re
from importlib.resources import files
from pathlib import Path

from tokendyno.common.console import printable
from tokendyno.common.errors import Exit, InputError
from tokendyno.common.installation import requirement
from tokendyno.common.secrets import scrub
from tokendyno.common.text import MIB, read_text
from tokendyno.data.options import DEFAULT_MATRIX
from tokendyno.data.store.files import write_bytes
from tokendyno.jobs.init.draft import Draft
from tokendyno.jobs.init.pasted import target_from
from tokendyno.jobs.init.starter import hardware_of, starter_matrix, target_text
from tokendyno.jobs.run.selection import open_matrix


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: the current one")
    parser.add_argument("--workflows", action="store_true", help="also write the GitHub Actions workflows")
    summary = "write the matrix for this hardware alone, such as h100, mi300x or cpu"
    parser.add_argument("-m", "--hardware", type=str.lower, metavar="NAME", help=summary)
    summary = "make the target of a `vllm serve ...` or `docker run ...` line; - reads it from standard input"
    parser.add_argument("--from", dest="line", metavar="COMMAND", help=summary)
    summary = (
        "run the hardware's engines as Pods in this namespace, and write the Role and the runners' values"
    )
    parser.add_argument("--kubernetes", metavar="NAMESPACE", help=summary)


def main(args: argparse.Namespace) -> int:
    line = read_text(Path("/dev/stdin"), "command", MIB) if args.line == "-" else args.line
    draft = None if line is None else target_from(line)
    matrix = args.folder / DEFAULT_MATRIX
    had_matrix = matrix.exists()
    contents = _templates(args.workflows) | _cluster_files(args.kubernetes)
    contents[str(DEFAULT_MATRIX)] = starter_matrix(args.hardware, draft, args.kubernetes).encode()
    for name, content in sorted(contents.items()):
        path = args.folder / name
        kept = path.exists()
        if not kept:
            write_bytes(path, content)
        print(printable(f"{'kept ' if kept else 'wrote'} {path}"))
    if args.workflows and "file://" in requirement():
        remedy = "put a URL that runners reach in perf_tests/requirements.txt"
        print(f"\ntokendyno came from a local path: {remedy}")
    hardware = hardware_of(args.hardware, draft) if args.hardware or draft or args.kubernetes else "cpu"
    if draft:
        _tell(draft, hardware, assumed=not args.hardware, paste_into=matrix if had_matrix else None)
    elif args.hardware and had_matrix:
        print(printable(f"\n{matrix} was there already, so --hardware changed nothing"))
    if args.kubernetes and had_matrix:
        print(f"\nAdd `kubernetes: {{namespace: {args.kubernetes}}}` to the hardware in {matrix}")
    if (draft or args.kubernetes) and not had_matrix:
        try:
            open_matrix(matrix)
        except InputError as error:
            raise InputError(
                f"the target was written, but needs an edit: {error.problem}", error.remedy
            ) from None
    accept = "" if had_matrix else " --dyno-accept"
    print(f"\nnext: pytest perf_tests -m {hardware}{accept}    (commit baselines/, and ignore results/)")
    return Exit.FINE


def _templates(workflows: bool) -> dict[str, bytes]:
    templates = files("tokendyno") / "templates"
    places = {"perf_tests": [*(templates / "perf_tests").iterdir(), templates / "matrix.schema.json"]}
    contents = {}
    if workflows:
        places["perf_tests"].append(templates / "runner.Dockerfile")
        places[".github/workflows"] = list((templates / "workflows").iterdir())
        contents["perf_tests/requirements.txt"] = (
            f"# What the workflows install.\n{scrub(requirement())}\n".encode()
        )
    for place, some in places.items():
        contents |= {f"{place}/{one.name}": one.read_bytes() for one in some if one.is_file()}
    return contents


def _cluster_files(namespace: str | None) -> dict[str, bytes]:
    if namespace is None:
        return {}
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,48}[a-z0-9])?", namespace):
        raise InputError(f"'{namespace}' cannot be a namespace", "use up to 50 small letters, digits and `-`")
    return {
        f"perf_tests/kubernetes/{one.name}": one.read_text().replace("NAMESPACE", namespace).encode()
        for one in (files("tokendyno") / "templates/kubernetes").iterdir()
    }


def _tell(draft: Draft, hardware: str, *, assumed: bool, paste_into: Path | None) -> None:
    lines = []
    if paste_into:
        lines += ["", f"Add this under `targets` in {paste_into}, with your own hardware and workloads:", ""]
        lines += target_text(draft, hardware).splitlines()
    if draft.left_out:
        lines += ["", "Left out:", *(f"  {note}" for note in dict.fromkeys(draft.left_out))]
    if assumed and not paste_into:
        lines += ["", f"The hardware is taken to be {hardware}. --hardware names another."]
    for line in lines:
        print(printable(line))
