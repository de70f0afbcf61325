"""Where a hubverse hub keeps its files."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.tables.formats.folders import Files, expand, files_under, partition_values
from howsure.tables.source import reading

_MODELS, _TARGETS = ("model-output", "model_output"), "target-data"
_SUFFIX = r"\.(?:csv|parquet|arrow)(?:\.gz)?"
_TABLE = re.compile(rf"[^.].*{_SUFFIX}", re.IGNORECASE)
_NO_ROWS = re.compile(r"[._].*|.*\.(?:md|txt|ya?ml|json|html|r|py)|license", re.IGNORECASE)
# A round's id is a date or a word; then come the team and the model.
_ROUND = r"\d{4}-\d\d-\d\d-|\w+-(?=[A-Za-z]\w*-[A-Za-z]\w*\.)"
_CODEC = r"\.(?:gz|gzip|snappy|zstd|brotli|lz4|lzo|bz2)"
_SUBMISSION = re.compile(rf"(?:{_ROUND})(.+?)(?:{_CODEC})?{_SUFFIX}")


def hub_of(path: str) -> Path | None:
    """The hub that a path is, or among whose model output it lies."""
    given = Path(os.path.normpath(os.path.expanduser(path)))
    if _model_folder(given):
        return given
    folders = (folder for start in (given, given.absolute()) for folder in (start, *start.parents))
    return next((folder.parent for folder in folders if folder.name in _MODELS), None)


def model_files(paths: Sequence[str]) -> Files:
    paths = [os.path.expanduser(path) for path in paths]
    return tables_in([str(_model_folder(Path(path)) or path) for path in paths])


def target_data(hub: Path) -> str | None:
    """Its oracle output, or else its time series: a file or a folder."""
    for name in ("oracle-output", "oracle_output", "time-series", "time_series"):
        for ending in (".csv", ".parquet", ".arrow", ".csv.gz", ""):
            if (path := hub / _TARGETS / (name + ending)).exists():
                return str(path)
    return str(hub / _TARGETS) if (hub / _TARGETS).is_file() else None


def target_keys(hub: Path) -> list[str]:
    """The task columns that tell its targets apart, where it has hub-config/tasks.json."""
    path = hub / "hub-config" / "tasks.json"
    if not path.is_file():
        return []
    with reading(str(path), "a hub's tasks", ValueError, LookupError, TypeError, AttributeError):
        keys = (
            key
            for round_ in json.loads(path.read_bytes())["rounds"]
            for task in round_["model_tasks"]
            for target in task.get("target_metadata") or ()
            for key in target.get("target_keys") or ()
        )
        return list(dict.fromkeys(map(str, keys)))


def tables_in(paths: Sequence[str]) -> Files:
    """As `expand`, but a folder stands for its CSV and Arrow files too."""
    files = Files()
    for path in paths:
        if not os.path.isdir(path):
            matched = expand([path])
            files |= matched
            files.remarks += matched.remarks
            continue
        relative = {file: Path(file).relative_to(path) for file in sorted(files_under(path))}
        visible = [
            file
            for file, inner in relative.items()
            if not any(part[0] == "." for part in inner.parts)
        ]
        chosen = [file for file in visible if _TABLE.fullmatch(relative[file].name)]
        if not chosen:
            raise InputError(f"{path} holds no CSV, Parquet or Arrow file. Check the folder.")
        others = [file for file in visible if not _NO_ROWS.fullmatch(relative[file].name)]
        tables = [file for file in relative if _TABLE.fullmatch(relative[file].name)]
        if unread := sorted({*others, *tables} - {*chosen}):
            files.remarks += (
                f"These are hidden, or not CSV, Parquet or Arrow, and were not read: "
                f"{quoted(unread)}.",
            )
        files |= {file: partition_values(relative[file].parts[:-1]) for file in expand(chosen)}
    return files


def model_of(file: str) -> str | None:
    *folders, name = Path(os.path.abspath(file)).parts
    for above, folder in zip(folders[-2::-1], folders[::-1], strict=False):
        if above in _MODELS:
            return folder.removeprefix("model_id=")
    return match[1] if (match := _SUBMISSION.fullmatch(name)) else None


def files_read(paths: Sequence[str]) -> list[str]:
    """Every file that these paths may lead to: with a hub, its target data too."""
    targets = filter(None, map(target_data, set(filter(None, map(hub_of, paths)))))
    files: list[str] = []
    with suppress(InputError):  # reading will refuse whatever matters
        files += tables_in(list(targets))
    try:
        return [*files, *expand(paths), *(model_files(paths) if files else ())]
    except InputError as error:
        try:
            return [*files, *model_files(paths)]
        except InputError:
            raise error from None


def _model_folder(hub: Path) -> Path | None:
    return next((hub / name for name in _MODELS if os.path.isdir(hub / name)), None)
