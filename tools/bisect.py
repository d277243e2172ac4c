#!/usr/bin/env python3
"""Runs `tokendyno bisect`."""

import os
import sys

# This file's name shadows the standard `bisect`, which `random` and `tempfile` import.
HERE = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry or ".") != HERE]

if __name__ == "__main__":
    from tokendyno.cli import main

    sys.exit(main(["bisect", *sys.argv[1:]]))
