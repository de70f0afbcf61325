"""Bytes set aside for later passes."""

import os
import tempfile
import threading
import weakref

from howsure.errors import InputError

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
