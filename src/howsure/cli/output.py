"""Where a command's results go, and its exit codes."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from howsure.errors import InputError
from howsure.files import write_text

FAILED = 1
BAD_INPUT = 2
UNSURE = 3
INTERNAL_ERROR = 70
INTERRUPTED = 130
PIPE_CLOSED = 141

GATE_CODES = {"pass": 0, "fail": FAILED, "unsure": UNSURE}


def refuse_overwriting(inputs: Sequence[str | None], outputs: Sequence[str | None]) -> None:
    """Checked before any work is done, so that a slip of the hand loses nothing."""
    from glob import glob

    read = [path for name in inputs if name for path in (name, *glob(name)) if os.path.exists(path)]
    written = [path for path in outputs if path is not None and path != "-"]
    for path in written:
        if os.path.exists(path) and any(os.path.samefile(path, source) for source in read):
            raise InputError(f"{path} is an input, and would be overwritten. Choose another name.")
    if len({os.path.realpath(path) for path in written}) < len(written):
        raise InputError("Two outputs have the same name. Give each its own.")


def show(
    text: Callable[[], str], data: Callable[[], dict[str, Any]], json_path: str | None
) -> None:
    """Standard output gets the text, or with `--json -` the JSON alone."""
    if json_path is not None:
        document = json.dumps(data(), indent=1, allow_nan=False) + "\n"
        if json_path == "-":
            sys.stdout.write(document)
            return
        write_text(json_path, document)
    sys.stdout.write(text().rstrip("\n") + "\n")
