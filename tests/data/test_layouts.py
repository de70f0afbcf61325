"""One contract for every layout. To add one, give `SPELLINGS` its way to write the table."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import InputError
from howsure.data import resolve
from howsure.data.layouts.registry import LAYOUTS
from howsure.data.layouts.wide import Wide
from howsure.tables import batches
from tests.commands import run
from tests.samples import assert_same, sample

TABLE = sample("quantiles", 300, sureness=1.5)[0].with_row_index("case")


def long(table):
    rows = table.unpivot(index=["case", "y"], variable_name="quantile_level")
    return rows.with_columns(pl.col("quantile_level").str.slice(1).cast(float))


SPELLINGS = {"Wide": lambda table: table, "Long": long}
every_layout = pytest.mark.parametrize("spell", [SPELLINGS[each.__name__] for each in LAYOUTS])


@every_layout
def test_it_needs_no_role_and_gives_the_plain_tables_report(spell):
    assert_same(howsure.audit(spell(TABLE)), howsure.audit(TABLE.drop("case")))


@every_layout
def test_shuffled_and_streamed_rows_give_the_same_report(spell, tmp_path, monkeypatch):
    expected = howsure.audit(TABLE)
    spell(TABLE).sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 10)
    monkeypatch.setattr(batches, "BATCH_ROWS", 70)
    assert_same(howsure.audit(tmp_path / "t.parquet"), expected)


@every_layout
def test_a_saved_repair_adds_the_same_intervals_to_each_row(spell, tmp_path):
    howsure.fit(spell(TABLE), method="conformal").save(tmp_path / "r.json")
    found = howsure.load(tmp_path / "r.json").apply(spell(TABLE))
    expected = howsure.fit(TABLE, method="conformal").apply(TABLE)
    assert found.height == spell(TABLE).height
    ends = ["case", "y_lower", "y_upper"]
    assert found[ends].unique().sort("case").equals(expected[ends])


@every_layout
def test_a_bad_value_is_refused_with_its_line(spell, tmp_path):
    spell(TABLE.with_columns(y=pl.when(pl.col("case") > 0).then("y").otherwise(1e200))).write_csv(
        tmp_path / "t.csv"
    )
    with pytest.raises(InputError, match=r"1e\+200 in line 2 of"):
        howsure.audit(tmp_path / "t.csv")


class Mixed(Wide):
    """As in a forecast hub, whose files also hold rows that are no quantiles."""

    roles = ("quantiles",)

    @classmethod
    def arranged(cls, table, roles):
        return table, replace(roles, where="type = 'quantile'")


@every_layout
def test_rows_that_a_layout_leaves_out_are_kept_with_empty_cells(spell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain = spell(TABLE).with_columns(type=pl.lit("quantile")).cast(pl.String)
    others = plain.head(2).with_columns(pl.exclude("case").str.replace(".+", "low"))
    pl.concat([others, plain]).write_csv("t.csv")
    expected = howsure.fit(plain, method="conformal").apply(plain)["y_upper"]
    monkeypatch.setattr(resolve, "LAYOUTS", (Mixed, *LAYOUTS))
    assert run("fit t.csv --method conformal -o r.json").code == 0
    assert run("apply r.json t.csv -o o.parquet").code == 0
    repair = howsure.load("r.json")
    for found in (pl.read_parquet("o.parquet"), repair.apply("t.csv")):
        assert found["y_upper"].to_list() == [None, None, *expected]
        assert found["type"].head(2).to_list() == ["low", "low"]
    np.testing.assert_array_equal(repair.intervals("t.csv")[2], [np.nan, np.nan, *expected])
