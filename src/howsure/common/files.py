"""Write a file whole or not at all, and never over an input; and keep bytes in a scratch file."""

import os
import secrets
import shutil
import stat
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from howsure.errors import InputError

PathLike = str | os.PathLike[str]


class MadeFromFiles:
    """A result that remembers the files it was made from, so that it is never saved over one."""

    _inputs: tuple[str, ...] = ()

    def _made_from(self, *files: str) -> Self:
        self._inputs = tuple(map(os.path.abspath, files))
        return self

    def _unless_input(self, path: PathLike) -> PathLike:
        """The path, which is refused if it is one of the inputs."""
        refuse_overwriting(path, self._inputs)
        return path


def refuse_overwriting(path: PathLike, inputs: Iterable[str]) -> None:
    """Refuse a path that is, by any name, one of the files read. "-" is the standard stream."""
    if (written := identity(path, sys.stdout)) is None:
        return
    for file in inputs:
        if identity(file, sys.stdin) == written:
            name = "Standard output" if path == "-" else os.fspath(path)
            raise InputError(f"{name} is an input, and would be overwritten. Choose another name.")


def identity(path: PathLike, stream: IO[str] | None) -> tuple[int, int] | None:
    """A file's device and inode, whatever its name. None for a terminal or a pipe."""
    try:
        status = os.fstat(stream.fileno()) if stream and path == "-" else os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def check_writable(path: PathLike) -> None:
    with _scratch_beside(path):
        pass


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    with _scratch_beside(path) as (scratch, target):
        yield scratch
        scratch.replace(target)


@contextmanager
def _scratch_beside(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """An empty scratch file, and the file that `path` leads to in the same folder."""
    name, target = os.fspath(path), Path(os.path.realpath(path))
    if not os.path.basename(name) or (os.path.exists(name) and not os.path.isfile(name)):
        raise InputError(f"Cannot write {name!r}: it is not a file. Give a file's name.")
    scratch = target.with_name(f".howsure-{secrets.token_hex(6)}")
    try:
        try:
            scratch.touch(exist_ok=False)
            with suppress(FileNotFoundError):
                shutil.copymode(target, scratch)
            scratch.open("ab").close()  # fails where the earlier file is read-only
            yield scratch, target
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {name}: {error.strerror or error}. "
            "Choose a folder that exists, has room and is yours to write in."
        ) from error


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


_IN_MEMORY_BYTES = 16 * 2**20


class Scratch:
    """A temporary file without a name, which therefore goes away however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> int:
        """Add `data` at the end, and return where it starts."""
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            try:
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"Cannot write a temporary file: {error.strerror or error}. "
                    "Set TMPDIR to a folder with more room."
                ) from error
            self.size = start + len(data)
            return start

    def read(self, start: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)
