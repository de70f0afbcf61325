"""JSON files of records."""

import json

import polars as pl
import pytest

from tests.tables.samples import TWO, put, refusal


@pytest.mark.parametrize("indent", [None, 2])
def test_records_inside_an_object(indent, copied):
    records = pl.DataFrame(TWO).to_dicts()
    put("a.json", json.dumps({"count": 2, "tags": ["a"], "data": records}, indent=indent))
    assert [row["prob"] for row in copied("a.json")[0]] == ["0.25", "0.75"]
    put("a.json", json.dumps({"old": records, "new": records}, indent=indent))
    assert "holds one object" in refusal("audit a.json")
