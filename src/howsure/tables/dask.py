"""Batches that live on Dask. Tasks are pure, so Dask can redo those of a lost worker."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pkgutil import resolve_name
from typing import Any, TypeVar

import polars as pl

from howsure.common.progress import tracked
from howsure.common.text import first_line
from howsure.errors import InputError
from howsure.tables.batches import (
    MOST_BUCKETS,
    Batches,
    Task,
    expanded,
    into_buckets,
    part_of,
    regrouped,
    split,
)
from howsure.tables.formats.frames import load_partition, with_added

T = TypeVar("T")
U = TypeVar("U")

CONNECT_SECONDS = 10
# Tasks computed at a time. It bounds what the client holds of their results.
_TASKS_AT_ONCE = 64
_NO_DASK = "--scheduler needs Dask: pip install 'howsure[dask]'."


def _delayed(fn: Callable[..., Any], **options: Any) -> Any:
    try:
        import dask
    except ImportError:
        raise InputError(_NO_DASK) from None
    return dask.delayed(fn, pure=False, **options)


class DaskBatches(Batches[T]):
    """Each task is a delayed list of batches, or of the InputError met while making them.

    An error travels as a value, so that the first in table order is the one raised and the
    workers log no traceback.
    """

    remote = True
    streamed = True

    def __init__(
        self, tasks: Sequence[Any], scheduler: str | None, if_empty: str, shares_work: bool = False
    ) -> None:
        self.tasks = tasks
        self._scheduler = scheduler
        self._if_empty = if_empty
        self._shares_work = shares_work  # such as a shuffle

    def expand(self, fn: Callable[[T], list[U]], if_empty: str | None = None) -> Batches[U]:
        step = _delayed(partial(_error_as_value, partial(expanded, fn)))
        tasks = [step(task) for task in self.tasks]
        return DaskBatches(tasks, self._scheduler, if_empty or self._if_empty, self._shares_work)

    def regroup(self, keys: Sequence[str]) -> Batches[pl.DataFrame]:
        count = min(len(self.tasks), MOST_BUCKETS)
        scatter = _delayed(partial(_scatter, list(keys), count), nout=count)
        pieces = [list(scatter(task)) for task in self.tasks]
        buckets = [
            _delayed(partial(_gather, list(keys)))(*bucket) for bucket in zip(*pieces, strict=True)
        ]
        return DaskBatches(buckets, self._scheduler, self._if_empty, shares_work=True)

    def divided(
        self: "DaskBatches[pl.DataFrame]", keys: Sequence[str], count: int
    ) -> Batches[pl.DataFrame]:
        parts = [partial(expanded, partial(part_of, keys, count, index)) for index in range(count)]
        tasks = [
            _delayed(partial(_error_as_value, part))(task) for task in self.tasks for part in parts
        ]
        return DaskBatches(tasks, self._scheduler, self._if_empty, shares_work=True)

    def first(self: "DaskBatches[pl.DataFrame]") -> pl.DataFrame:
        """The first row, at the cost of as few tasks as can be."""
        heads = _delayed(partial(_error_as_value, partial(expanded, _first_row)))
        with _compute_function(self._scheduler) as compute:
            for task in self.tasks:
                rows: list[pl.DataFrame] = _value_or_raise(compute(heads(task))[0])
                if rows:
                    return rows[0]
        raise InputError(self._if_empty)

    def _run(self, finish: Callable[[list[T]], list[U]]) -> Iterator[list[U]]:
        return tracked(self._computed(finish), len(self.tasks), "Reading")

    def _computed(self, finish: Callable[[list[T]], list[U]]) -> Iterator[list[U]]:
        step = _delayed(partial(_error_as_value, finish))
        tasks = [step(task) for task in self.tasks]
        # Computing a few tasks at a time would repeat the work that they share.
        at_once = max(1, len(tasks)) if self._shares_work else _TASKS_AT_ONCE
        with _compute_function(self._scheduler) as compute:
            for start in range(0, len(tasks), at_once):
                yield from map(_value_or_raise, compute(*tasks[start : start + at_once]))


def from_tasks(tasks: Sequence[Task[T]], scheduler: str, if_empty: str) -> Batches[T]:
    return DaskBatches(
        [_delayed(partial(_error_as_value, task))() for task in tasks], scheduler, if_empty
    )


def from_partitions(
    partitions: Sequence[Any], columns: Sequence[str], scheduler: str | None, if_empty: str
) -> Batches[pl.DataFrame]:
    """The named columns of a Dask frame, and ROW."""
    tasks = [
        _delayed(partial(_error_as_value, partial(_load, columns, number)))(partition)
        for number, partition in enumerate(partitions)
    ]
    return DaskBatches(tasks, scheduler, if_empty, shares_work=True)


def _load(columns: Sequence[str], number: int, partition: Any) -> list[pl.DataFrame]:
    return split(load_partition(columns, number, partition))


def lazily_extended(frame: Any, partitions: Sequence[Any], added: Batches[pl.DataFrame]) -> Any:
    """The Dask frame with new columns. Only its first rows are computed, to learn their types."""
    import dask.dataframe

    assert isinstance(added, DaskBatches)
    sample = added.first()
    attach = _delayed(partial(_attach, sample.clear()))
    return dask.dataframe.from_delayed(
        [attach(*pair) for pair in zip(partitions, added.tasks, strict=True)],
        meta=with_added(frame._meta_nonempty.iloc[:1], sample).iloc[:0],
        divisions=frame.divisions if frame.known_divisions else None,
        verify_meta=False,
    )


def _first_row(frame: pl.DataFrame) -> list[pl.DataFrame]:
    return [frame.head(1)]


def _attach(empty: pl.DataFrame, partition: Any, added: list[pl.DataFrame] | InputError) -> Any:
    return with_added(partition, pl.concat([empty, *_value_or_raise(added)]))


def _error_as_value(fn: Callable[..., T], *arguments: Any) -> T | InputError:
    """The result of `fn`, or the first InputError among its arguments or raised by it."""
    for argument in arguments:
        if isinstance(argument, InputError):
            return argument
    try:
        return fn(*arguments)
    except InputError as error:
        return InputError(*error.args)


def _value_or_raise(result: T | InputError) -> T:
    if isinstance(result, InputError):
        raise result
    return result


def _scatter(keys: list[str], count: int, frames: list[pl.DataFrame] | InputError) -> list[Any]:
    return [frames] * count if isinstance(frames, InputError) else into_buckets(keys, count, frames)


def _gather(
    keys: list[str], *pieces: list[pl.DataFrame] | InputError
) -> list[pl.DataFrame] | InputError:
    return _error_as_value(lambda *lists: regrouped(keys, list(chain(*lists))), *pieces)


@contextmanager
def _compute_function(scheduler: str | None) -> Iterator[Callable[..., Any]]:
    """Dask's `compute`: on the named cluster, or wherever the caller's own Dask runs."""
    import dask

    if scheduler is None:
        if client := _attached_client():
            _check_versions(client)
        yield dask.compute
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError(_NO_DASK) from None

    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach the Dask scheduler at {scheduler!r}: {first_line(error)}. "
            "Check the address given to --scheduler."
        ) from error
    try:
        _check_versions(client)
        yield partial(dask.compute, scheduler=client.get)
    except (KilledWorker, CancelledError) as error:
        raise InputError(
            f"The Dask cluster at {scheduler!r} gave up the work: {first_line(error)}. "
            "Check its logs, and the workers' memory."
        ) from error
    finally:
        client.close()


def _attached_client() -> Any:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.default_client()
    return None


def _check_versions(client: Any) -> None:
    """Another version could fail to load the tasks or, worse, work them out differently."""
    for package in ("howsure", "polars"):
        # Asked through the standard library, which a cluster without howsure can still run.
        version_path = f"{package}:__version__"
        local_version = resolve_name(version_path)
        try:
            cluster_versions = {client.run_on_scheduler(resolve_name, version_path)}
            cluster_versions |= set(client.run(resolve_name, version_path).values())
        except (ImportError, AttributeError):
            cluster_versions = {None}
        if others := cluster_versions - {local_version}:
            other = others.pop()
            fault = f"has {package} {other}" if other else f"lacks {package}"
            raise InputError(
                f"The Dask cluster {fault}. Install {package} {local_version}, as here, on the "
                "scheduler and every worker."
            )
