"""How every result is shown: on one screen, in full, as Markdown and as a page."""

import re
from collections.abc import Iterable
from dataclasses import astuple

from howsure.common.files import MadeFromFiles, PathLike, refuse_overwriting
from howsure.errors import InputError
from howsure.render.blocks import ReportContent
from howsure.render.screen import MOST_ROOM, on_one_screen
from howsure.render.writers.terminal import as_text
from howsure.stats.estimates import Metric

_LONGEST_NAME = 60  # trackers limit the length of a key, which has up to three names


class Shown(MadeFromFiles):
    _keywords = False  # whether it names keywords in place of flags, as no command could make it

    _apply_command: str | None = None  # set by the command that saved it

    def _full_report(self) -> ReportContent:
        raise NotImplementedError

    def _short_report(self, room: int) -> ReportContent:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, full: bool = False) -> str:
        """What the command prints: one screen, or with `full` everything."""
        if full:
            return as_text(self._full_report(), self._keywords)
        return on_one_screen(self._short_report, self._keywords)

    def to_markdown(self, full: bool = False) -> str:
        """The same as Markdown, for a pull request or a job's summary.

        Names from the data are escaped, so that they cannot become links, mentions or HTML.
        """
        from howsure.render.writers.markdown import as_markdown

        return as_markdown(
            self._full_report() if full else self._short_report(MOST_ROOM), self._keywords
        )

    def to_html(self, path: PathLike) -> None:
        """Write it as one page, which needs no network and no other file."""
        from howsure.render.writers.html import as_page, write_page

        write_page(self._unless_input(path), as_page(self._full_report(), self._keywords))

    def _write_applied(self, path: PathLike, report: ReportContent, files: Iterable[str]) -> None:
        """Write the page of `apply`, which read these files."""
        from howsure.render.writers.html import as_page, write_page

        refuse_overwriting(path, files)
        write_page(self._unless_input(path), as_page(report, keywords=True))

    def _repr_html_(self) -> str:
        from howsure.render.writers.html import as_page, in_notebook

        return in_notebook(as_page(self._full_report(), self._keywords))


def refuse_along_without_page(along: object, html: PathLike | None) -> None:
    if along is not None and html is None:
        raise InputError("--along orders the rows on a page. Add --html, or leave it out.")


def flat_metrics(
    named_figures: Iterable[tuple[Iterable[str | None], dict[str, float]]],
) -> dict[str, float]:
    """Each set of figures under its names, in the letters that experiment trackers take."""
    flat: dict[str, float] = {}
    prefixes: set[str] = set()
    for names, figures in named_figures:
        stem = "/".join(_tracker_name(name) for name in names if name is not None)
        prefix, copy = f"{stem}/" if stem else "", 1
        while stem and prefix in prefixes:  # two names may differ only in what was replaced
            copy += 1
            prefix = f"{stem}.{copy}/"
        prefixes.add(prefix)
        flat |= {prefix + name: float(value) for name, value in figures.items()}
    return flat


def _tracker_name(name: str) -> str:
    return re.sub(r"[^\w -]+", "_", name)[:_LONGEST_NAME] or "_"


def verdict_figures(verdict: str | None) -> dict[str, float]:
    return {"passed": verdict == "pass", "failed": verdict == "fail"}


def metric_figures(name: str, metric: Metric | None) -> dict[str, float]:
    if metric is None:
        return {}
    figures = zip((name, f"{name}_low", f"{name}_high"), astuple(metric), strict=True)
    return {key: value for key, value in figures if value is not None}
