"""The file formats. Each is recognised by its first bytes, whatever the file's name."""

import re
from pkgutil import resolve_name
from typing import NamedTuple

from howsure.tables.formats.content import File
from howsure.tables.source import Source


class Format(NamedTuple):
    """`opener` names what makes a `Source` of a `File`. Its module is imported when needed."""

    opener: str
    pattern: bytes  # matches the file's first bytes
    text: bool = False  # or rather its first characters, in UTF-8

    def recognises(self, file: File) -> bool:
        return re.match(self.pattern, file.opening if self.text else file.start) is not None


# A remark above the records is matched too, so that it is refused as bad JSON and not as bad CSV.
_RECORDS = rb'(?:(?:#|//|```).*\n\s*)*(?:\{\s*"|\[\s*[]\[{])'

# The first that matches is taken. Text comes last, since a file that is not text is refused there.
FORMATS = {
    # The zero byte tells these from text that merely starts alike.
    "parquet": Format("columnar:open_parquet", rb"(?s)PAR1.*\0"),
    "arrow": Format("columnar:open_arrow", rb"(?s)ARROW1.*\0"),
    "arrow stream": Format("columnar:open_arrow_stream", rb"(?s)\xff{4}.*\0"),
    "npz": Format("arrays:open_npz", rb"(?s)PK\x03\x04.{26}[^\0]{1,255}?\.npy"),
    "netcdf": Format("arrays:open_netcdf", rb"CDF[\x01\x02\x05]|\x89HDF\r\n"),
    "xlsx": Format("workbook:open_workbook", rb"PK\x03\x04"),
    "json": Format("json:open_records", _RECORDS, text=True),
    "delimited": Format("delimited:Delimited", rb"", text=True),
}


def open_file(file: File) -> Source:
    opener = next(form.opener for form in FORMATS.values() if form.recognises(file))
    source: Source = resolve_name(f"{__package__}.{opener}")(file)
    return source
