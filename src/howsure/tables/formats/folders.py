"""The files that paths, folders and globs stand for. Whatever may hold rows is read or named.

Links are followed, and each file is read once. These are left out and named: files that start with
a dot; subfolders that start with a dot or an underscore, unless they are partitions or the path
names them; and in a folder, files that are not Parquet.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.tables.formats.content import STANDARD_STREAM, Constants
from howsure.tables.formats.patterns import as_glob
from howsure.tables.source import reading

# What writers and desktops leave beside a table. None of it holds rows.
_BOOKKEEPING = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|.*\.crc|.*_\$folder\$"
    r"|\.DS_Store|\._.*|\.git(keep|ignore)|Thumbs\.db"
)
_PARQUET_NAME = re.compile(r".*\.(parquet|parq|pq)(\.gz)?", re.IGNORECASE)
# In these table formats, only a log tells which files count.
_TRANSACTION_LOGS = {
    "a Delta": ["_delta_log"],
    "an Iceberg": ["metadata/v[0-9]*.metadata.json*", "metadata/[0-9]*.metadata.json*"],
    "a Hudi": [".hoodie"],
    "a Paimon": ["snapshot/snapshot-[0-9]*"],
}


class _Links:
    """Where paths lead. Many files share a folder, which is looked at once."""

    def __init__(self) -> None:
        self._folder, self._linked = cache(os.path.realpath), cache(os.path.islink)

    def real(self, file: str) -> str:
        folder, name = os.path.split(file)
        if self._linked(file):
            return os.path.realpath(file)
        return os.path.join(self._folder(folder), name)

    def passes_through_link(self, path: str) -> bool:
        folder = os.path.dirname(path)
        return self._linked(path) or (folder != path and self.passes_through_link(folder))


class Files(dict[str, Constants]):
    """Each file, with the columns that its folders' names give it."""

    remarks: tuple[str, ...] = ()  # on what lies among them and is not read


def expand(paths: Sequence[str]) -> Files:
    """The files that the paths stand for."""
    files, seen, links = Files(), set(), _Links()
    passed_over: dict[str, list[str]] = {}
    for path in paths:
        chosen, passed_over[path] = _files_of(path, links)
        for file, constants in chosen.items():
            if (real := links.real(file)) in seen:
                raise InputError(f"{file} is given twice, which would count its rows twice.")
            seen.add(real)
            files[file] = constants
    given = set(map(os.path.abspath, files)) if any(passed_over.values()) else set()
    for path, others in passed_over.items():
        if unread := [other for other in others if os.path.abspath(other) not in given]:
            files.remarks += (
                f"Of {path}, these were not read, being hidden, not Parquet, or a second path to "
                f"the same file: {quoted(unread)}. To read one, give its name too.",
            )
    return files


def _files_of(path: str, links: _Links) -> tuple[dict[str, Constants], list[str]]:
    if "\0" in path:
        raise InputError(f"There is no file {path!r}. Check the name.")
    if not os.path.exists(path):
        path = os.path.expanduser(path)
    # A name that exists is that file, whatever glob characters it holds.
    if path == STANDARD_STREAM or (os.path.exists(path) and not os.path.isdir(path)):
        return {path: {}}, []
    return _files_within(as_glob(path), links)


def _files_within(path: str, links: _Links) -> tuple[dict[str, Constants], list[str]]:
    """The files of a folder or glob that are read, and the files and folders that are not."""
    # A name that exists is that folder, whatever glob characters it holds.
    is_folder = os.path.isdir(path)
    with reading(path, "a folder"):
        matches = [path] if is_folder else list(_matches(path))
        if not matches:
            raise InputError(f"There is no file {path!r}. Check the name and the folder.")
        named_files = {match for match in matches if not os.path.isdir(match)}
        files_in_folders = {
            file for match in set(matches) - named_files for file in files_under(match)
        }
        candidates = sorted(named_files | files_in_folders, key=_natural_order)
        _refuse_logged_tables(candidates)
        asked_for = set(Path(os.path.abspath(path)).parts) | set(Path(path).parts)
        by_real_path: dict[str, str] = {}
        left_out = []
        parts_of, dot_files_asked_for = (
            cache(lambda parents: Path(parents).parts),
            Path(path).name.startswith("."),
        )
        # Of the paths to one file, the one without links has the partition's true name.
        for file in sorted(candidates, key=links.passes_through_link):
            parents, name = parts_of(os.path.dirname(file)), os.path.basename(file)
            if _BOOKKEEPING.fullmatch(name):
                continue
            hidden = [depth for depth, part in enumerate(parents) if _is_hidden(part, asked_for)]
            if hidden:
                left_out.append(os.path.join(*parents[: hidden[0] + 1], ""))
            elif (
                (name.startswith(".") and not dot_files_asked_for)
                or not (file in named_files or _is_parquet(file))
                or by_real_path.setdefault(links.real(file), file) != file
            ):
                left_out.append(file)
    others = quoted(sorted(set(left_out)))
    if not by_real_path:
        raise InputError(
            f"{path} holds no Parquet file to read{f', only {others}' if others else ''}. "
            "For other files, give their names, or a glob such as "
            f"'{os.path.join(path if is_folder else 'folder', '*.csv')}'."
        )
    chosen, root_depth = set(by_real_path.values()), len(Path(path).parts) if is_folder else 0
    constants_by_file = {
        file: partition_values(parts_of(os.path.dirname(file))[root_depth:])
        for file in candidates
        if file in chosen
    }
    return constants_by_file, sorted(set(left_out))


def _matches(pattern: str) -> Iterator[str]:
    """As `glob`, whose own `**` would follow a circle of links again and again."""
    parts = Path(pattern).parts
    if "**" not in parts:
        yield from glob.glob(pattern, include_hidden=True)
        return
    position = parts.index("**")
    for top in _matches(os.path.join(*parts[:position], "")) if position else [""]:
        for folder in _folders_under(top):
            yield from _matches(
                os.path.join(glob.escape(folder), *(parts[position + 1 :] or ["*"]))
            )


def _folders_under(folder: str, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    real = Path(folder).resolve()
    if not any(earlier.is_relative_to(real) for earlier in ancestors):
        yield folder
        for entry in list(os.scandir(folder or ".")):
            if entry.is_dir():
                yield from _folders_under(os.path.join(folder, entry.name), (*ancestors, real))


def files_under(top: str) -> Iterator[str]:
    for folder in _folders_under(top):
        yield from (entry.path for entry in list(os.scandir(folder)) if not entry.is_dir())


def _is_hidden(folder: str, asked_for: set[str]) -> bool:
    """Spark and Hive keep unfinished files in such folders. `_day=1` is a partition."""
    return folder[0] in "._" and "=" not in folder and folder not in asked_for


def _is_parquet(file: str) -> bool:
    if not os.path.exists(file):
        raise InputError(f"{file} is a link to nothing. Restore what it points to, or remove it.")
    if not os.path.isfile(file):
        return False
    if _PARQUET_NAME.fullmatch(file):
        return True
    with reading(file, "a table"), open(file, "rb") as opened:
        return opened.read(4) == b"PAR1"


def _refuse_logged_tables(files: Iterable[str]) -> None:
    folders = {os.path.realpath(folder) for folder in {os.path.dirname(file) for file in files}}
    roots = {root for folder in map(Path, folders) for root in (folder, *folder.parents)}
    for root in sorted(roots):
        for form, logs in _TRANSACTION_LOGS.items():
            if any(glob.glob(log, root_dir=root) for log in logs):
                raise InputError(
                    f"{root} is {form} table, whose files may hold deleted and replaced rows. "
                    "Export it as Parquet."
                )


def partition_values(folders: Sequence[str]) -> Constants:
    """The columns that folders named like `day=1` give their files."""
    pairs = (part.split("=", 1) for part in folders if "=" in part[1:])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def _natural_order(path: str) -> list[str | int]:
    """Puts part.2 before part.10, as they were written."""
    pieces = re.split("([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
