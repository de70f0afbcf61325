"""What `howsure apply --replace` says once it has written its table."""

from howsure.common.text import counted, quoted

_MOST_NAMED = 4


def replace_text(
    destination: str, rows: int | None, columns: list[str], repaired_rows: int, failed: bool
) -> str:
    """`rows` is None for a file of arrays."""
    where = "standard output" if destination == "-" else destination
    written = where if rows is None else f"{counted(rows, 'row')} to {where}"
    source = ", by a repair that failed its check" if failed else ""
    return (
        f"Wrote {written}, with {quoted(columns, _MOST_NAMED)} repaired in "
        f"{counted(repaired_rows, 'row')}{source}. Everything else is as it was."
    )
