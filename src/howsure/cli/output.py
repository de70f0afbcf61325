"""Where a command's results go, and its exit codes."""

import io
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from howsure.common.files import check_writable, identity, refuse_overwriting, write_text
from howsure.errors import InputError

FAILED = 1
BAD_INPUT = 2
UNSURE = 3
INTERNAL_ERROR = 70
INTERRUPTED = 130
PIPE_CLOSED = 141

GATE_CODES = {"pass": 0, "fail": FAILED, "unsure": UNSURE}


class Printable(Protocol):
    def to_text(self, full: bool = ...) -> str: ...

    def to_markdown(self, full: bool = ...) -> str: ...


@runtime_checkable
class Serialisable(Printable, Protocol):
    def to_dict(self) -> Mapping[str, object]: ...


def check_outputs(
    tables: Sequence[Sequence[str]], outputs: Sequence[str | None], repair: str | None = None
) -> None:
    """Refuse, before any work, an output that is an input, another output, or unwritable.

    Each of `tables` is the paths of one table, as they were given.
    """
    from howsure.tables.formats.hubs import files_read

    read = [*(file for paths in tables for file in files_read(paths)), *filter(None, [repair])]
    if list(outputs).count("-") > 1:
        raise InputError("Only one output can go to standard output. Give the other a file's name.")
    written = [path for path in outputs if path is not None and path != "-"]
    for path in (*written, "-"):
        refuse_overwriting(path, read)
    destinations: list[object] = [
        identity(path, sys.stdout) or os.path.realpath(path) for path in written
    ]
    destinations.append(identity("-", sys.stdout))
    if len(set(destinations)) < len(destinations):
        raise InputError("Two outputs go to the same file. Give each its own.")
    for path in written:
        check_writable(path)


def show(
    result: Printable, full: bool, markdown_path: str | None, json_path: str | None = None
) -> None:
    """Standard output gets the text, or whichever other form is sent to `-`."""
    text_by_path = {}
    if markdown_path is not None:
        text_by_path[markdown_path] = result.to_markdown(full)
    if json_path is not None:
        assert isinstance(result, Serialisable)
        text_by_path[json_path] = json.dumps(result.to_dict(), indent=1, allow_nan=False) + "\n"
    printed = text_by_path.pop("-", None)
    for path, text in text_by_path.items():
        write_text(path, text)
    if printed and isinstance(sys.stdout, io.TextIOWrapper):
        # As in a file, whatever the console's encoding.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    sys.stdout.write(printed or result.to_text(full) + "\n")
