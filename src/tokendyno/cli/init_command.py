"""`tokendyno init`: a matrix and tests that run as they are, for a project to make its own."""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from tempfile import NamedTemporaryFile

from tokendyno.common.console import printable
from tokendyno.common.errors import Exit, InputError
from tokendyno.common.installation import requirement
from tokendyno.common.secrets import scrub
from tokendyno.common.text import MIB, read_text
from tokendyno.data.options import DEFAULT_MATRIX, RunOptions
from tokendyno.data.store.files import write_bytes
from tokendyno.jobs.init.draft import Draft
from tokendyno.jobs.init.pasted import Told, additions, target_from
from tokendyno.jobs.init.starter import hardware_of, starter_matrix, target_text, workloads_text
from tokendyno.jobs.init.syntax import SYNTAX
from tokendyno.jobs.run.selection import open_matrix


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: the current one")
    parser.add_argument("--workflows", action="store_true", help="also write the GitHub Actions workflows")
    summary = "write the matrix for this hardware alone, such as h100, mi300x or cpu"
    parser.add_argument("-m", "--hardware", type=str.lower, metavar="NAME", help=summary)
    summary = "make the target of this command, script or Compose file; - reads standard input"
    parser.add_argument("--from", dest="line", metavar="COMMAND", help=summary)
    summary = "with --from: the engine, where its image or program does not tell"
    parser.add_argument("--engine", choices=SYNTAX, help=summary)
    parser.add_argument("--model", help="with --from: the model, where the command does not spell it out")
    parser.add_argument("--tokenizer", help="with --from: a Hub id or folder; a GGUF file needs one")
    summary = (
        "run the hardware's engines as Pods in this namespace, and write the Role and the runners' values"
    )
    parser.add_argument("--kubernetes", metavar="NAMESPACE", help=summary)


def main(args: argparse.Namespace) -> int:
    draft = _draft(args)
    matrix = args.folder / DEFAULT_MATRIX
    had_matrix = matrix.exists()
    contents = _templates(args.workflows) | _cluster_files(args.kubernetes)
    written = draft.for_matrix_in(matrix.parent) if draft else None
    contents[str(DEFAULT_MATRIX)] = starter_matrix(args.hardware, written, args.kubernetes).encode()
    for name, content in sorted(contents.items()):
        path = args.folder / name
        kept = path.exists()
        if not kept:
            write_bytes(path, content)
        print(printable(f"{'kept ' if kept else 'wrote'} {path}"))
    if args.workflows and "file://" in requirement():
        remedy = "in perf_tests/requirements.txt, put a URL that GitHub's machines and your runners can fetch"
        print(f"\ntokendyno came from a local path: {remedy}")
    if draft:
        _tell(draft, matrix if had_matrix else None, hardware_is_assumed=not args.hardware)
    elif args.hardware and had_matrix:
        print(printable(f"\n{matrix} was there already, so --hardware changed nothing"))
    if args.kubernetes and had_matrix:
        print(f"\nAdd `kubernetes: {{namespace: {args.kubernetes}}}` to the hardware in {matrix}")
    if (draft or args.kubernetes) and not had_matrix:
        _check(matrix)
    hardware = hardware_of(args.hardware, draft) if args.hardware or draft or args.kubernetes else "cpu"
    if draft or not had_matrix:
        _section("Next:", _next_steps(args.folder, hardware, draft.to_do if draft else []))
    return Exit.FINE


def _draft(args: argparse.Namespace) -> Draft | None:
    text = args.line
    if text is None:
        if args.engine or args.model or args.tokenizer:
            raise InputError("--engine, --model and --tokenizer describe a command", "give it with --from")
        return None
    if text == "-" or os.path.isfile(text):  # noqa: PTH113, as Path's raises on long names
        text = read_text(Path("/dev/stdin" if text == "-" else text), "command", MIB)
    told = Told(args.engine, args.model, args.tokenizer, args.hardware, bool(args.kubernetes))
    return target_from(text, told)


def _check(matrix: Path) -> None:
    try:
        open_matrix(matrix)
    except InputError as error:
        problem = f"the target was written, but needs an edit: {error.problem}"
        raise InputError(problem, error.remedy) from None


def _templates(workflows: bool) -> dict[str, bytes]:
    templates = files("tokendyno") / "templates"
    places = {"perf_tests": [*(templates / "perf_tests").iterdir(), templates / "matrix.schema.json"]}
    contents = {".gitignore": f"{RunOptions.results}/\n".encode()}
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


def _tell(draft: Draft, paste_into: Path | None, *, hardware_is_assumed: bool) -> None:
    if paste_into:
        target = target_text(draft.for_matrix_in(paste_into.parent))
        print(printable(f"\nAdd this under `targets` in {paste_into}, with your own hardware:\n\n{target}"))
        print(f"And any of these that it lacks, under `workloads`:\n\n{workloads_text(draft)}", end="")
    elif hardware_is_assumed:
        example = "h100" if draft.hardware == "cpu" else "cpu"
        remedy = f"for another, delete the new matrix and repeat this with, say, `-m {example}`"
        draft.assume(f"the hardware is {draft.hardware}; {remedy}")
    _section("Left out:", draft.left_out)
    _section("Assumed:", draft.assumed)
    _section("Added, to measure these workloads (your own value in `args` or `env` wins):", _added(draft))


def _added(draft: Draft) -> list[str]:
    """From a matrix of its own, since the project's may be another. A faulty target is reported elsewhere."""
    with NamedTemporaryFile(suffix=".yaml") as file, suppress(InputError):
        file.write(starter_matrix(None, draft).encode())
        file.flush()
        words = additions(open_matrix(Path(file.name)).cases[0].target)
        return [" ".join(words)] if words else []
    return []


def _next_steps(folder: Path, hardware: str, edits: Sequence[str]) -> list[str]:
    steps = {
        "tokendyno list": "see each case, its launch command and its time",
        f"tokendyno run -m {hardware} --accept": "measure the baselines",
        f"tokendyno run -m {hardware}": f"judge against them, as `pytest perf_tests -m {hardware}` does too",
    }
    width = max(map(len, steps))
    moving = [] if folder == Path() else [shlex.join(["cd", str(folder)])]
    editing = [f"in {DEFAULT_MATRIX}, {edit}" for edit in edits]
    return [*moving, *editing, *(f"{command:<{width}}  # {why}" for command, why in steps.items())]


def _section(heading: str, lines: Sequence[str]) -> None:
    if lines:
        print(printable("\n  ".join([f"\n{heading}", *dict.fromkeys(lines)])))
