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


def main_part(archive: zipfile.ZipFile) -> str | None:
    """The name of the part that lists the sheets, if the archive is a workbook."""
    names = archive.namelist()
    links = _links(archive, "") if "_rels/.rels" in names else []
    mains = [part for link, part in links if link.get("Type", "").endswith("/officeDocument")]
    main = mains[0] if mains else "xl/workbook.xml"
    if main in names and main.endswith(".xml"):
        return main if ElementTree.fromstring(archive.read(main)).tag.endswith("workbook") else None
    return None


def _links(archive: zipfile.ZipFile, part: str) -> list[tuple[ElementTree.Element, str]]:
    """Each link from a part, with the name of the part that it leads to."""
    folder, name = posixpath.split(part)
    links = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
    return [
        (link, posixpath.normpath(posixpath.join("/", folder, link.get("Target", ""))).lstrip("/"))
        for link in links
    ]


def merged_spans(data: bytes, sheet: str) -> dict[int, Spans]:
    """The merged ranges of a sheet by their first column, counted from 0."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        main = main_part(archive) or ""
        book = ElementTree.fromstring(archive.read(main))
        entry = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[sheet]
        wanted = {key.rpartition("}")[2]: value for key, value in entry.items()}["id"]
        cells = archive.read({link.get("Id"): part for link, part in _links(archive, main)}[wanted])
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
