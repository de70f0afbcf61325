"""How every result is shown: on one screen, in full, as Markdown and as a page."""

import re
from collections.abc import Iterable
from dataclasses import astuple
from itertools import count

from howsure.common.files import MadeFromFiles, PathLike
from howsure.render.blocks import Document
from howsure.render.brief import MOST_ROOM, on_one_screen
from howsure.render.writers.terminal import as_text
from howsure.stats.estimates import Metric


class Shown(MadeFromFiles):
    _keywords = False  # whether it names keywords in place of flags, as no command could make it

    _apply_command: str | None = None  # set by the command that saved it

    def _document(self) -> Document:
        raise NotImplementedError

    def _brief(self, room: int) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, full: bool = False) -> str:
        """What the command prints: one screen, or with `full` everything."""
        if full:
            return as_text(self._document(), self._keywords)
        return on_one_screen(self._brief, self._keywords)

    def to_markdown(self, full: bool = False) -> str:
        """The same as Markdown, for a pull request or a job's summary."""
        from howsure.render.writers.markdown import as_markdown

        return as_markdown(self._document() if full else self._brief(MOST_ROOM), self._keywords)

    def to_html(self, path: PathLike) -> None:
        """Write it as one page, which needs no network and no other file."""
        from howsure.render.writers.html import as_page, write_page

        write_page(self._unless_input(path), as_page(self._document(), self._keywords))

    def _repr_html_(self) -> str:
        from howsure.render.writers.html import as_page, in_notebook

        return in_notebook(as_page(self._document(), self._keywords))


def flat_metrics(
    found: Iterable[tuple[Iterable[str | None], dict[str, float]]],
) -> dict[str, float]:
    """Each one's figures under its names, in the letters that experiment trackers take."""
    flat: dict[str, float] = {}
    seen: set[str] = set()
    for names, figures in found:
        words = (re.sub(r"[^\w -]+", "_", name)[:60] or "_" for name in names if name is not None)
        prefix = plain = "".join(f"{word}/" for word in words)
        for copy in count(2):  # two names may differ only in what was replaced
            if prefix not in seen or not plain:
                break
            prefix = f"{plain[:-1]}.{copy}/"
        seen.add(prefix)
        flat |= {prefix + name: float(value) for name, value in figures.items()}
    return flat


def verdict_figures(verdict: str | None) -> dict[str, float]:
    return {"passed": verdict == "pass", "failed": verdict == "fail"}


def metric_figures(name: str, metric: Metric | None) -> dict[str, float]:
    ends = zip(("", "_low", "_high"), astuple(metric), strict=True) if metric else ()
    return {name + end: value for end, value in ends if value is not None}
