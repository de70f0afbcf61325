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
    part_of,
    regrouped,
    scattered,
    split,
)
from howsure.tables.formats.frames import load_partition, with_added

T = TypeVar("T")
U = TypeVar("U")

CONNECT_SECONDS = 10
# Tasks computed at a time. It bounds what the client holds of their results.
_WAVE = 64
_NO_DASK = "--scheduler needs Dask: pip install 'howsure[dask]'."


def _delayed(fn: Callable[..., Any], **options: Any) -> Any:
    try:
        import dask
    except ImportError:
        raise InputError(_NO_DASK) from None
    return dask.delayed(fn, pure=False, **options)


class DaskBatches(Batches[T]):
    """Each task is a delayed list of batches, or of the InputError met while making them.

    A refusal travels as a value, so that the first in table order is the one raised and the
    workers log no traceback.
    """

    remote = True
    streamed = True

    def __init__(
        self, tasks: Sequence[Any], scheduler: str | None, if_empty: str, linked: bool = False
    ) -> None:
        self.tasks = tasks
        self._scheduler = scheduler
        self._if_empty = if_empty
        self._linked = linked  # the tasks may share work, such as a shuffle

    def expand(self, fn: Callable[[T], list[U]], if_empty: str | None = None) -> Batches[U]:
        step = _delayed(partial(_attempt, partial(expanded, fn)))
        tasks = [step(task) for task in self.tasks]
        return DaskBatches(tasks, self._scheduler, if_empty or self._if_empty, self._linked)

    def regroup(self, keys: Sequence[str]) -> Batches[pl.DataFrame]:
        count = min(len(self.tasks), MOST_BUCKETS)
        scatter = _delayed(partial(_scatter, list(keys), count), nout=count)
        shares = [list(scatter(task)) for task in self.tasks]
        buckets = [
            _delayed(partial(_gather, list(keys)))(*bucket) for bucket in zip(*shares, strict=True)
        ]
        return DaskBatches(buckets, self._scheduler, self._if_empty, linked=True)

    def divided(
        self: "DaskBatches[pl.DataFrame]", keys: Sequence[str], count: int
    ) -> Batches[pl.DataFrame]:
        parts = [partial(expanded, partial(part_of, keys, count, at)) for at in range(count)]
        tasks = [_delayed(partial(_attempt, part))(task) for task in self.tasks for part in parts]
        return DaskBatches(tasks, self._scheduler, self._if_empty, linked=True)

    def first(self: "DaskBatches[pl.DataFrame]") -> pl.DataFrame:
        """The first row, at the cost of as few tasks as can be."""
        heads = _delayed(partial(_attempt, partial(expanded, _first_row)))
        with _computer(self._scheduler) as compute:
            for task in self.tasks:
                rows: list[pl.DataFrame] = _raising(compute(heads(task))[0])
                if rows:
                    return rows[0]
        raise InputError(self._if_empty)

    def _run(self, finish: Callable[[list[T]], list[U]]) -> Iterator[list[U]]:
        return tracked(self._computed(finish), len(self.tasks), "Reading")

    def _computed(self, finish: Callable[[list[T]], list[U]]) -> Iterator[list[U]]:
        step = _delayed(partial(_attempt, finish))
        tasks = [step(task) for task in self.tasks]
        # Each wave would repeat the work that the tasks share.
        wave = max(1, len(tasks)) if self._linked else _WAVE
        with _computer(self._scheduler) as compute:
            for start in range(0, len(tasks), wave):
                yield from map(_raising, compute(*tasks[start : start + wave]))


def from_tasks(tasks: Sequence[Task[T]], scheduler: str, if_empty: str) -> Batches[T]:
    return DaskBatches([_delayed(partial(_attempt, task))() for task in tasks], scheduler, if_empty)


def from_partitions(
    partitions: Sequence[Any], columns: Sequence[str], scheduler: str | None, if_empty: str
) -> Batches[pl.DataFrame]:
    """The named columns of a Dask frame, and ROW."""
    tasks = [
        _delayed(partial(_attempt, partial(_load, columns, number)))(partition)
        for number, partition in enumerate(partitions)
    ]
    return DaskBatches(tasks, scheduler, if_empty, linked=True)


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
    return with_added(partition, pl.concat([empty, *_raising(added)]))


def _attempt(fn: Callable[..., T], *arguments: Any) -> T | InputError:
    for argument in arguments:
        if isinstance(argument, InputError):
            return argument
    try:
        return fn(*arguments)
    except InputError as error:
        return InputError(*error.args)


def _raising(result: T | InputError) -> T:
    if isinstance(result, InputError):
        raise result
    return result


def _scatter(keys: list[str], count: int, frames: list[pl.DataFrame] | InputError) -> list[Any]:
    return [frames] * count if isinstance(frames, InputError) else scattered(keys, count, frames)


def _gather(
    keys: list[str], *shares: list[pl.DataFrame] | InputError
) -> list[pl.DataFrame] | InputError:
    return _attempt(lambda *lists: regrouped(keys, list(chain(*lists))), *shares)


@contextmanager
def _computer(scheduler: str | None) -> Iterator[Callable[..., Any]]:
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
        question = f"{package}:__version__"
        own = resolve_name(question)
        try:
            found = {client.run_on_scheduler(resolve_name, question)}
            found |= set(client.run(resolve_name, question).values())
        except (ImportError, AttributeError):
            found = {None}
        if others := found - {own}:
            fault = f"has {package} {other}" if (other := others.pop()) else f"lacks {package}"
            raise InputError(
                f"The Dask cluster {fault}. Install {package} {own}, as here, on the scheduler "
                "and every worker."
            )
