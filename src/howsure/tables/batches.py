"""A lazy series of batches: the one mechanism for in-memory, streamed and Dask data."""

import io
import operator
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial, reduce
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from howsure.common.files import Scratch
from howsure.common.progress import tracked
from howsure.errors import InputError
from howsure.maths.threads import thread_count

# The column of row numbers, which rise in table order. A `Locator` turns them into file and line.
ROW = "__howsure_row__"

# Read at each use, so that a test can shrink them.
BATCH_ROWS = 250_000
BATCH_VALUES = 4_000_000
STREAM_PAST_VALUES = 20_000_000

# More buckets are smaller in memory, but a shuffle makes a piece for each task and bucket.
MOST_BUCKETS = 128
# Each thread of a streamed pass holds a task's rows, so memory would grow with the cores.
_MOST_STREAMING_THREADS = 4
_WORKER = "howsure-batches"  # begins the name of each thread that makes batches

T = TypeVar("T")
U = TypeVar("U")

Task = Callable[[], list[T]]  # one unit of work for a thread or a worker; it gives batches


def batch_rows(columns: int) -> int:
    """The most rows in a batch of this many columns."""
    return max(1, min(BATCH_ROWS, BATCH_VALUES // max(1, columns)))


class Batches(ABC, Generic[T]):
    """Batches that can be gone through any number of times. No batch is an empty frame.

    The functions given to `map` and `total` may run on threads or on Dask's workers, in any
    order and more than once: they must be picklable and keep no state.
    """

    remote: bool  # they are made on Dask's workers
    streamed: bool  # they are read again on each pass, and not kept in memory
    _if_empty: str  # the error message if there turns out to be no batch

    @abstractmethod
    def expand(self, fn: Callable[[T], list[U]], if_empty: str | None = None) -> "Batches[U]":
        """Turn each batch into any number of them. `if_empty` is the error if none is left."""

    @abstractmethod
    def regroup(self: "Batches[pl.DataFrame]", keys: Sequence[str]) -> "Batches[pl.DataFrame]":
        """Bring the rows with equal keys into one batch, where they keep their order."""

    @abstractmethod
    def divided(
        self: "Batches[pl.DataFrame]", keys: Sequence[str], count: int
    ) -> "Batches[pl.DataFrame]":
        """Each batch in `count` parts, with equal keys together. What follows is streamed."""

    @abstractmethod
    def _run(self, finish: Callable[[list[T]], list[U]]) -> Iterator[list[U]]:
        """Apply `finish` to each task's batches where they are. The results come in order."""

    def map(self, fn: Callable[[T], U], if_empty: str | None = None) -> "Batches[U]":
        return self.expand(partial(_as_only_result, fn), if_empty)

    def total(self, fn: Callable[[T], U]) -> U:
        """The sum of `fn` over the batches, added in their order."""
        total: U = reduce(operator.add, self._results(partial(_subtotal, fn)))
        return total

    def collect(self: "Batches[pl.DataFrame]") -> pl.DataFrame:
        return pl.concat(list(self))

    def __iter__(self) -> Iterator[T]:
        return self._results(list)

    def _results(self, finish: Callable[[list[T]], list[U]]) -> Iterator[U]:
        empty = True
        for results in self._run(finish):
            empty = empty and not results
            yield from results
        if empty:
            raise InputError(self._if_empty)


class LocalBatches(Batches[T]):
    """Batches made in this process: kept once made, or made again on each pass if `streamed`."""

    remote = False

    def __init__(
        self,
        tasks: Iterable[Task[T]],
        streamed: bool = False,
        if_empty: str = "The table has no rows.",
        prepare: Callable[[], object] | None = None,
    ) -> None:
        self._prepare = prepare
        self._tasks = [task if streamed else _CachedTask(task) for task in tasks]
        self.streamed = streamed
        self._if_empty = if_empty

    def expand(self, fn: Callable[[T], list[U]], if_empty: str | None = None) -> Batches[U]:
        tasks = [partial(_run_task, task, partial(expanded, fn)) for task in self._tasks]
        return LocalBatches(tasks, self.streamed, if_empty or self._if_empty, self._prepare)

    def regroup(self: "LocalBatches[pl.DataFrame]", keys: Sequence[str]) -> Batches[pl.DataFrame]:
        count = min(len(self._tasks), MOST_BUCKETS)
        if count == 1:
            only_task = partial(_run_task, self._tasks[0], partial(regrouped, keys))
            return LocalBatches([only_task], self.streamed, self._if_empty, self._prepare)
        shuffled = _CachedTask(partial(_shuffle, self, list(keys), count))
        buckets = [partial(_load_bucket, keys, shuffled, index) for index in range(count)]
        return LocalBatches(buckets, self.streamed, self._if_empty, shuffled)

    def divided(
        self: "LocalBatches[pl.DataFrame]", keys: Sequence[str], count: int
    ) -> Batches[pl.DataFrame]:
        parts = [partial(expanded, partial(part_of, keys, count, index)) for index in range(count)]
        tasks = [partial(_run_task, task, part) for task in self._tasks for part in parts]
        return LocalBatches(tasks, True, self._if_empty, self._prepare)

    def _run(self, finish: Callable[[list[T]], list[U]]) -> Iterator[list[U]]:
        if self._prepare:
            self._prepare()  # on this thread, where Ctrl-C can stop it
        jobs = [partial(_run_task, task, finish) for task in self._tasks]
        if not self.streamed:
            return _in_order(jobs, thread_count())
        _let_freed_memory_be_reused()
        return tracked(
            _in_order(jobs, min(thread_count(), _MOST_STREAMING_THREADS)), len(jobs), "Reading"
        )


def _let_freed_memory_be_reused() -> None:
    """Spare each batch the cost of fresh pages from the system, a tenth of a large audit's time.

    glibc gives back any freed memory beyond twice the largest block freed so far, of up to 32 MB
    (see M_MMAP_THRESHOLD in `man mallopt`). So one such block is made, untouched, and freed.
    """
    np.empty(32_000_000, dtype=np.uint8)


def split(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """Cut a frame into batches, without copying."""
    data_columns = frame.width - 1 if ROW in frame.columns else frame.width
    return list(frame.iter_slices(batch_rows(data_columns)))


def expanded(fn: Callable[[T], list[U]], batches: list[T]) -> list[U]:
    """All that `fn` makes of the batches, but for empty frames."""
    return [result for batch in batches for result in fn(batch) if not _is_empty_frame(result)]


def _is_empty_frame(batch: object) -> bool:
    return isinstance(batch, pl.DataFrame) and batch.is_empty()


def regrouped(keys: Sequence[str], frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """A bucket's rows as batches of about the usual size, as far as the keys allow."""
    count = sum(map(len, frames)) // batch_rows(frames[0].width) if frames else 0
    if count < 2:
        return _concatenated(frames)
    return [rows for bucket in into_buckets(keys, count, frames, seed=1) for rows in bucket]


def part_of(keys: Sequence[str], count: int, index: int, frame: pl.DataFrame) -> list[pl.DataFrame]:
    """The rows whose keys hash to part `index` of `count`, independently of any regrouping."""
    return [frame.filter(frame.select(keys).hash_rows(seed=2) % count == index)]


def _concatenated(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    return [pl.concat(frames, rechunk=True)] if frames else []


def into_buckets(
    keys: Sequence[str], count: int, frames: list[pl.DataFrame], seed: int = 0
) -> list[list[pl.DataFrame]]:
    """For each of `count` buckets, the rows whose keys hash to it: one frame or none."""
    buckets: list[list[pl.DataFrame]] = [[] for _ in range(count)]
    for frame in _concatenated(frames):
        hashes = pl.DataFrame([frame[key] for key in keys]).hash_rows(seed=seed)
        marked = frame.hstack([(hashes % count).alias("__bucket__")])
        groups = marked.partition_by("__bucket__", include_key=False, as_dict=True)
        for (index,), rows in groups.items():
            buckets[index].append(rows)
    return buckets


class _CachedTask(Generic[T]):
    """A task that runs once, keeps its batches, and then frees its inputs."""

    def __init__(self, task: Task[T]) -> None:
        self._task: Task[T] | None = task
        self._batches: list[T] = []
        self._lock = threading.Lock()

    def __call__(self) -> list[T]:
        with self._lock:
            if self._task is not None:
                self._batches, self._task = self._task(), None
            return self._batches


def _as_only_result(fn: Callable[[T], U], batch: T) -> list[U]:
    return [fn(batch)]


def _run_task(task: Task[T], finish: Callable[[list[T]], list[U]]) -> list[U]:
    return finish(task())


def _subtotal(fn: Callable[[T], Any], batches: list[T]) -> list[Any]:
    return [reduce(operator.add, map(fn, batches))] if batches else []


def _in_order(jobs: Sequence[Callable[[], T]], threads: int) -> Iterator[T]:
    """The jobs' results in order. Only a few run ahead of the reader, which bounds memory."""
    # A job that waited for others in its own pool could wait for ever.
    if threads == 1 or len(jobs) == 1 or threading.current_thread().name.startswith(_WORKER):
        yield from (job() for job in jobs)
        return
    pool = _pool(threads, os.getpid())
    pending: deque[Future[T]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads.

    It is kept because the allocator holds a thread's freed memory for that thread. With new threads
    for each pass, a process grew by up to 300 MB with each large audit.
    """
    return ThreadPoolExecutor(threads, thread_name_prefix=_WORKER)


_LoadFrame = Callable[[], pl.DataFrame]


def _shuffle(batches: Batches[pl.DataFrame], keys: list[str], count: int) -> list[list[_LoadFrame]]:
    """Sort every row into one of `count` buckets by its keys: on disk, if they are streamed."""
    scratch = Scratch()
    buckets: list[list[_LoadFrame]] = [[] for _ in range(count)]
    for frames_by_bucket in batches._run(partial(into_buckets, keys, count)):
        for bucket, frames in zip(buckets, frames_by_bucket, strict=True):
            bucket += [
                _spill_to_disk(rows, scratch) if batches.streamed else rows.clone for rows in frames
            ]
    return buckets


def _spill_to_disk(frame: pl.DataFrame, scratch: Scratch) -> _LoadFrame:
    packed = io.BytesIO()
    frame.write_ipc_stream(packed, compression="lz4")
    start, length = scratch.append(packed.getvalue()), packed.tell()
    return lambda: pl.read_ipc_stream(scratch.read(start, length))


def _load_bucket(
    keys: Sequence[str], shuffled: Task[list[_LoadFrame]], index: int
) -> list[pl.DataFrame]:
    return regrouped(keys, [load() for load in shuffled()[index]])
