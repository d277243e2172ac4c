"""Runs tools/bisect.py on real llama.cpp: planted faults in a history of 32 commits, and real releases.

    python -m benchmarks.bisect_real [local-slowdown local-crash docker-slowdown docker-crash releases]

It needs the engines that the tests use (tests/support/real.py), and micromamba for the releases.
The planted slowdown stops llama.cpp from batching. The planted crash sends it SIGSEGV under load, in about
half of all starts. Nothing tells the bisect which of the two to look for. Exits 1 if a culprit is missed.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support import real
from tests.support.histories import History

COMMITS, SLOWDOWN_AT, CRASH_AT, UNBUILDABLE = 32, 21, 9, (15, 16)
RELEASES = "5649 6191 6402 6441 6999 7126 7327 7423 7700 7880 8224 8606 8646 9222"
INSTALLS = Path.home() / ".cache/tokendyno-ci"

HEALTHY = '#!/bin/bash\nexec llama-server "$@"\n'
SLOW = '#!/bin/bash\nexec llama-server "$@" --ubatch-size 1\n'
CRASHING = """#!/bin/bash
strike() {
  while IFS= read -r line; do
    echo "$line"
    [[ $line == *launch_slot* ]] && ((++requests == 6)) && kill -SEGV $server
  done
}
trap exit TERM
(  # in a child, as a container's first process ignores the signal
  server=$BASHPID
  ((RANDOM % 2)) && exec > >(strike) 2>&1
  exec llama-server "$@"
) &
wait $!
"""
BUILD = "bash -n serve && install -D serve bin/serve"
DOCKERFILE = f"""ARG BASE
FROM $BASE
WORKDIR /engine
COPY serve .
RUN {BUILD}
ENTRYPOINT ["/engine/bin/serve"]
"""


def write_history(folder, faulty, at):
    """Returns the commits. Two in the middle do not build."""
    history, commits = History(folder), []
    for number in range(COMMITS):
        script = (faulty if number >= at else HEALTHY) + f"# revision {number}\n"
        script = script.replace("exec llama", "if exec llama") if number in UNBUILDABLE else script
        commits.append(history.commit(f"Revision {number}", serve=script, Dockerfile=DOCKERFILE))
    return commits


def bisect(folder, target, *arguments, layers=2):
    matrix = {
        "hardware": {"cpu": {"accelerator": "cpu"}},
        "workloads": {"chat": {"prompts": 4, "input_tokens": 32, "output_tokens": 8, "concurrency": 4}},
        "targets": {
            "smollm2": {
                "engine": "llamacpp",
                "model": str(real.gguf_model("Q8_0", layers)),
                "tokenizer": str(real.hub_files("tokenizer.json") / "tokenizer.json"),
                "args": ["--threads", "1"],
                "hardware": ["cpu"],
                "workloads": ["chat"],
                **target,
            }
        },
    }
    (folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    command = [sys.executable, real.ROOT / "tools/bisect.py", "--matrix=matrix.yaml", "--json=answer.json"]
    status = subprocess.run([*command, *arguments], cwd=folder).returncode
    if status not in (0, 3):
        sys.exit(f"the bisect ended with status {status}")
    return json.loads((folder / "answer.json").read_text())


def planted(folder, way, fault):
    faulty, at = (SLOW, SLOWDOWN_AT) if fault == "slowdown" else (CRASHING, CRASH_AT)
    commits = write_history(folder / "engine", faulty, at)
    ends = ["--repo=engine", f"--good={commits[0]}", f"--bad={commits[-1]}"]
    if way == "local":
        path = f"{real.llamacpp_bin()}:/usr/bin:/bin"
        target = {"command": ["{checkout}/bin/serve"], "env": {"PATH": path}}
        answer = bisect(folder, target, *ends, f"--build={BUILD}")
    else:
        recipe = {"dockerfile": "Dockerfile", "build_args": {"BASE": real.llamacpp_image()}}
        try:
            answer = bisect(folder, {"build": recipe}, *ends)
        finally:
            remove_images(commits)
    return answer, "right" if answer["culprit"] == commits[at] else "MISSED"


def remove_images(commits):
    client = real.docker_client()
    for image in client.images.list("tokendyno-build"):
        if image.labels.get("org.opencontainers.image.revision") in commits:
            client.images.remove(image.id)


def releases(folder):
    prefix = shlex.quote(str(INSTALLS / "llama.cpp-")) + "{revision}"
    install = f"micromamba create -qy -p {prefix} -c conda-forge 'llama.cpp={{revision}}=cpu*'"
    build = f"--build=(test -d {prefix} || {install}) && ln -s {prefix} release"
    target = {"command": ["{checkout}/release/bin/llama-server"]}
    answer = bisect(folder, target, build, "--revisions", *RELEASES.split(), layers=8)
    return answer, answer["culprit"] or answer["outcome"]


def main():
    every = ["local-slowdown", "local-crash", "docker-slowdown", "docker-crash", "releases"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="*", default=every)
    runs = parser.parse_args().runs
    if unknown := set(runs) - set(every):
        parser.error(f"unknown: {', '.join(unknown)}")
    rows = []
    for run in runs:
        with tempfile.TemporaryDirectory() as name:
            os.environ["TOKENDYNO_CACHE"] = f"{name}/cache"
            answer, verdict = (
                releases(Path(name)) if run == "releases" else planted(Path(name), *run.split("-"))
            )
        spent = [answer[key] for key in ("builds", "starts", "end_starts")]
        rows.append([run, verdict, answer["metric"], *spent, f"{answer['minutes']:.1f}"])
    print(
        "\n| Run | Answer | Symptom | Builds | Starts | Starts of the ends | Minutes |\n" + "|---" * 7 + "|"
    )
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")
    return any(row[1] == "MISSED" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
