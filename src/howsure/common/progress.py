"""Show on a terminal that long work goes on. Short work, and any other stream, shows nothing."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
PATIENCE = 2.0  # seconds before a bar appears


class _Bar:
    def __init__(self, description: str) -> None:
        self.state: dict[str, Any] = {"description": description, "total": None, "completed": 0}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        self._thread.start()

    def _draw(self) -> None:
        if PATIENCE and self._ended.wait(PATIENCE):
            return
        from rich.console import Console
        from rich.progress import Progress

        # Standard output may be carrying the table, and must not be drawn into the bar's console.
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            state = self.state
            task, drawn = bar.add_task(**state), state["description"]
            while not self._ended.wait(0.1):
                if (state := self.state)["description"] != drawn:
                    bar.remove_task(task)
                    task, drawn = bar.add_task(**state), state["description"]
                bar.update(task, completed=state["completed"])

    def end(self) -> None:
        self._ended.set()
        self._thread.join()


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show a bar once this work has taken `PATIENCE`. `tracked` steps within it fill the bar."""
    if _bar.get() or not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    _bar.set(bar := _Bar(description))
    try:
        yield
    finally:
        _bar.set(None)
        bar.end()


def tracked(steps: Iterable[T], total: int, description: str) -> Iterator[T]:
    """The steps, counted on the bar. Of nested calls, the outermost with several steps shows."""
    with working(description):
        bar = _bar.get()
        if bar is None or total < 2 or bar.state["total"]:
            yield from steps
            return
        before = bar.state
        try:
            for done, step in enumerate(steps):
                bar.state = {"description": description, "total": total, "completed": done}
                yield step
        finally:
            bar.state = before
