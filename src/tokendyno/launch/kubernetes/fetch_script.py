"""Runs alone in the Pod that fills the weights claim. Its last line tells what it fetched."""

import json
import sys
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import model_info, snapshot_download


def main() -> None:
    wanted = json.loads(sys.argv[1])
    try:
        folder = Path(snapshot_download(**wanted))
    except Exception as error:  # the Hub client raises its HTTP library's errors too
        sys.exit(_in_one_line(error))
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in files}
    try:  # in an outage, the client returns whatever is cached, and does not say so
        listed = [
            file.rfilename for file in model_info(wanted["repo_id"], revision=folder.name).siblings or ()
        ]
        missing = [name for name in listed if name not in sizes and _is_wanted(name, wanted)]
        doubt = f"{missing[0]} was not downloaded" if missing else None
    except Exception as error:
        doubt = _in_one_line(error)
    print(json.dumps({"fetched": str(folder), "sizes": sizes, "doubt": doubt}))


def _is_wanted(name: str, wanted: Mapping[str, Sequence[str]]) -> bool:
    allowed = any(fnmatch(name, pattern) for pattern in wanted["allow_patterns"])
    return allowed and not any(fnmatch(name, pattern) for pattern in wanted["ignore_patterns"])


def _in_one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


if __name__ == "__main__":
    main()
