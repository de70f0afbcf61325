"""The cells of a sheet that are merged down a column, which fastexcel reads as empty."""

import io
import posixpath
import re
import zipfile
from collections import defaultdict
from xml.etree import ElementTree

import numpy as np
import polars as pl

_RANGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')

Spans = list[tuple[int, int]]  # first and last rows, counted from 1


def column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def merged_spans(data: bytes, sheet: str) -> dict[int, Spans]:
    """The merged ranges of a sheet by their first column, counted from 0."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[sheet]
        link = {key.rpartition("}")[2]: value for key, value in entry.items()}["id"]
        target = {each.get("Id"): each.get("Target", "") for each in links}[link]
        cells = archive.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))
    spans = defaultdict(list)
    for letters, first, last in _RANGE.findall(cells):
        spans[column_number(letters) - 1].append((int(first), int(last)))
    return spans


def filled_down(values: pl.Series, lines: pl.Series, spans: Spans) -> pl.Series:
    """Each row of a span gets the value of its first, if that is among the `lines`."""
    if not spans or values.is_empty():
        return values
    rows = lines.to_numpy()
    firsts, lasts = np.array([(0, 0), *sorted(spans)]).T
    span = np.searchsorted(firsts, rows, side="right") - 1
    tops = np.searchsorted(rows, firsts[span])
    merged = (rows <= lasts[span]) & (rows[tops] == firsts[span])
    return values.gather(np.where(merged, tops, np.arange(len(rows))))
