"""`tokendyno init`: a matrix and tests that run as they are, for a project to make its own."""

import argparse
from importlib.resources import files
from pathlib import Path

from tokendyno.basics.console import printable
from tokendyno.data.errors import Exit
from tokendyno.store.files import write_bytes


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: the current one")
    parser.add_argument("--workflows", action="store_true", help="also write the GitHub Actions workflows")


def main(args: argparse.Namespace) -> int:
    templates = files("tokendyno") / "templates"
    places = {"perf_tests": [*(templates / "perf_tests").iterdir(), templates / "matrix.schema.json"]}
    if args.workflows:
        places[".github/workflows"] = list((templates / "workflows").iterdir())
    for place, sources in places.items():
        for source in sorted((one for one in sources if one.is_file()), key=lambda one: one.name):
            path = args.folder / place / source.name
            kept = path.exists()
            if not kept:
                write_bytes(path, source.read_bytes())
            print(printable(f"{'kept ' if kept else 'wrote'} {path}"))
    print("\nnext: pytest perf_tests -m cpu    (add results/ to .gitignore, and commit baselines/)")
    return Exit.FINE
