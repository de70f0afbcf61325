"""Save a fixture for each case that has none, with a released howsure first on the path:

    PYTHONPATH=RELEASE/src python -m tests.released.make_fixtures

A fixture is never made again. It stands for the files that users hold.
"""

import gzip
import json
import tempfile
import warnings
from pathlib import Path

import polars as pl

import howsure
from tests.released.cases import CASES

FOLDER = Path(__file__).parents[1] / "fixtures" / "released"


def make_fixture(name, scratch):
    case = CASES[name]
    made = case.make(case.rows(case.count, 0))
    made.save(scratch)
    new = case.rows(case.new_count, 1).with_columns(pl.col(pl.Date).cast(pl.String))
    record = {"new": new.to_dict(as_series=False), "answers": case.ask(made, new)}
    (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(scratch.read_bytes(), mtime=0))
    (FOLDER / f"{name}.results").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", howsure.HowsureWarning)
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in CASES:
            if not (FOLDER / f"{name}.results").exists():
                make_fixture(name, Path(folder) / "saved.json")
