"""Spread work over a few threads, in pieces that do not depend on how many there are."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from howsure.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_VALUES = 2**17  # 1 MB of float64: a chunk and its temporaries stay in cache
_MOST_BY_DEFAULT = 4  # the kernels are bound by memory, so more threads add little

_chosen: int | None = None
_this_thread = threading.local()
_limit_lock = threading.Lock()
_limited: tuple[int, Any] = 0, None  # how many calls are inside, and what restores BLAS


def set_threads(n: int | None) -> None:
    """Set how many threads howsure's array kernels use. Results never depend on it.

    `None` restores the default: the environment variable HOWSURE_THREADS, else the number of
    usable cores, up to 4.

    >>> set_threads(1)
    >>> thread_count()
    1
    >>> set_threads(None)
    """
    global _chosen
    if n is not None and (isinstance(n, bool) or not isinstance(n, Integral) or n < 1):
        raise InputError(f"The number of threads is {n!r}. Give a whole number, 1 or more.")
    _chosen = None if n is None else int(n)


def thread_count() -> int:
    if _chosen is not None:
        return _chosen
    if setting := os.environ.get("HOWSURE_THREADS", "").strip():
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"HOWSURE_THREADS is {setting!r}. Give a whole number, 1 or more.")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_BY_DEFAULT)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The matrices here are small, and BLAS's own threads spin on them, most of all when busy."""
    global _limited
    if os.environ.get("OPENBLAS_NUM_THREADS") == "1":
        yield
        return
    with _limit_lock:  # calls may overlap on threads, and the limit is the whole process's
        if not _limited[0]:
            _limited = (
                0,
                _libraries("scipy.special" in sys.modules).limit(limits=1, user_api="blas"),
            )
        _limited = _limited[0] + 1, _limited[1]
    try:
        yield
    finally:
        with _limit_lock:
            _limited = _limited[0] - 1, _limited[1]
            if not _limited[0]:
                _limited[1].restore_original_limits()


@cache
def _libraries(with_scipy: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]`, on threads. A call from within one runs in place."""
    if len(items) < 2 or getattr(_this_thread, "in_pool", False) or thread_count() == 1:
        return [function(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    def run(share: Sequence[Item]) -> list[Result]:
        _this_thread.in_pool = True
        try:
            return [function(item) for item in share]
        finally:
            _this_thread.in_pool = False

    # One unbroken share a thread, so that no two of them wait on the same fresh page of memory.
    size = -(-len(items) // thread_count())
    own, *others = (items[start : start + size] for start in range(0, len(items), size))
    # A pool lives for one call, so a forked child never inherits one whose threads are gone.
    with ThreadPoolExecutor(len(others), thread_name_prefix="howsure") as pool:
        pending = [pool.submit(copy_context().run, run, share) for share in others]
        return run(own) + [result for future in pending for result in future.result()]


def map_chunks(function: Callable[[slice], Result], rows: int, width: int = 1) -> list[Result]:
    """Call `function` on consecutive cache-sized slices of `rows` rows of `width` values each."""
    size = max(1, CHUNK_VALUES // max(1, width))
    chunks = [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
    return map_threads(function, chunks)
