"""Runs alone in the Pod that fills the weights claim. Its last line tells what it fetched."""

import json
import sys
from pathlib import Path

from huggingface_hub import snapshot_download


def main() -> None:
    wanted = json.loads(sys.argv[1])
    try:
        folder = Path(snapshot_download(**wanted))
    except Exception as error:  # the Hub client raises its HTTP library's errors too
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())}")
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in files}
    print(json.dumps({"fetched": str(folder), "sizes": sizes}))


if __name__ == "__main__":
    main()
