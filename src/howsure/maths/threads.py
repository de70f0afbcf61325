"""Spread work over a few threads, in pieces that do not depend on how many there are."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from howsure.errors import InputError
from howsure.maths.types import Floats

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_VALUES = 2**17  # 1 MB of float64: a chunk and its temporaries stay in cache
_MOST_BY_DEFAULT = 4  # the kernels are bound by memory, so more threads add little

_requested_threads: int | None = None
_this_thread = threading.local()

_blas_lock = threading.Lock()
_blas_users = 0  # how many calls are inside `one_blas_thread`
_blas_limit: Any = None  # threadpoolctl's handle, which restores the earlier setting


def set_threads(n: int | None) -> None:
    """Set how many threads howsure's array kernels use. Results never depend on it.

    `None` restores the default: the environment variable HOWSURE_THREADS, else the number of
    usable cores, up to 4.

    >>> set_threads(1)
    >>> thread_count()
    1
    >>> set_threads(None)
    """
    global _requested_threads
    if n is not None and (isinstance(n, bool) or not isinstance(n, Integral) or n < 1):
        raise InputError(f"The number of threads is {n!r}. Give a whole number, 1 or more.")
    _requested_threads = None if n is None else int(n)


def thread_count() -> int:
    """As set by `set_threads`, else by HOWSURE_THREADS, else the usable cores, up to 4."""
    if _requested_threads is not None:
        return _requested_threads
    if setting := os.environ.get("HOWSURE_THREADS", "").strip():
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"HOWSURE_THREADS is {setting!r}. Give a whole number, 1 or more.")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_BY_DEFAULT)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. The matrices here are so small that more only waste time."""
    global _blas_users, _blas_limit
    if os.environ.get("OPENBLAS_NUM_THREADS") == "1":
        yield
        return
    # The limit holds for the whole process, so the first call in sets it and the last out lifts it.
    with _blas_lock:
        if _blas_users == 0:
            controller = _blas_controller(scipy_loaded="scipy.special" in sys.modules)
            _blas_limit = controller.limit(limits=1, user_api="blas")
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.restore_original_limits()


@cache
def _blas_controller(scipy_loaded: bool) -> Any:
    """Finding the libraries is slow, so it is cached; and redone once SciPy has added its BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]`, on threads. A call from within one runs in place."""
    if len(items) < 2 or getattr(_this_thread, "in_pool", False) or thread_count() == 1:
        return [function(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    def run(batch: Sequence[Item]) -> list[Result]:
        _this_thread.in_pool = True
        try:
            return [function(item) for item in batch]
        finally:
            _this_thread.in_pool = False

    # Each thread takes consecutive items, so that no two wait on the same fresh page of memory.
    size = math.ceil(len(items) / thread_count())
    first, *others = (items[start : start + size] for start in range(0, len(items), size))
    # A pool lives for one call, so a forked child never inherits one whose threads are gone.
    with ThreadPoolExecutor(len(others), thread_name_prefix="howsure") as pool:
        pending = [pool.submit(copy_context().run, run, batch) for batch in others]
        return run(first) + [result for future in pending for result in future.result()]


def map_chunks(function: Callable[[slice], Result], rows: int, width: int = 1) -> list[Result]:
    """Call `function` on consecutive cache-sized slices of `rows` rows of `width` values each."""
    size = max(1, CHUNK_VALUES // max(1, width))
    if 0 < rows <= size:
        return [function(slice(0, rows))]
    chunks = [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
    return map_threads(function, chunks)


def by_chunks_of_rows(function: Callable[[Floats], Floats], rows: Floats, width: int) -> Floats:
    """`function(rows)`, worked out in cache-sized chunks. Each row needs `width` values of room."""
    if len(rows) <= 1 or len(rows) * width <= CHUNK_VALUES:
        return function(rows)
    return np.concatenate(map_chunks(lambda chunk: function(rows[chunk]), len(rows), width))
