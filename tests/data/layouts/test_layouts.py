"""One contract for every plain layout. To add one, give `SPELLINGS` its way to write the table."""

import polars as pl
import pytest

import howsure
from howsure import InputError
from howsure.data.layouts.registry import LAYOUTS
from howsure.tables import batches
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
