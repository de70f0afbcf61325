"""Cases, and quantiles in long form."""

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import InputError

RUNS = {"y": [1] * 4, "p": [0.5] * 4, "seed": [1, 2, 1, 2], "date": [1] * 4, "site": list("aabb")}
LONG = {
    "case": [1, 1, 2, 2],
    "y": [3, 3, 4, 4],
    "quantile_level": [0.9, 0.1, 0.1, 0.9],
    "value": [5, 1, 2, 6],
}


@pytest.mark.parametrize(
    ("table", "roles"),
    [(RUNS | {"date": [1, 1, 2, 2]}, {}), (RUNS, {"by": "site"}), (RUNS, {"cluster": "site"})],
)
def test_the_time_is_the_case_where_that_is_enough(table, roles):
    assert howsure.audit(table, **roles).results[0].evidence.startswith("4 rows on 2 cases")


def test_long_quantiles_become_one_row_a_forecast():
    wide = howsure.audit({"y": [3, 4], "q0.1": [1, 2], "q0.9": [5, 6]})
    assert howsure.audit(LONG).results[0].metrics == wide.results[0].metrics


@pytest.mark.parametrize(
    ("table", "roles", "message"),
    [
        (RUNS, {}, "case="),
        (RUNS, {"case": "date"}, "rows 0 and 2 have the same case and replicate"),
        (
            RUNS,
            {"case": "site", "cluster": "seed", "replicate": ""},
            "two clusters, in rows 0 and 1",
        ),
        (LONG | {"y": [3, 3, 4, 5]}, {}, "'y' differs .* rows 2 and 3"),
        (LONG | {"quantile_level": [90, 10, 10, 90]}, {}, "holds 90"),
        (LONG | {"case": [1] * 4}, {}, "does not identify"),
        ({"y": [1] * 101, "p": [0.5] * 101, "model": np.arange(101)}, {}, "more than 100"),
        (
            {"y": [1] * 100_001, "p": [0.5] * 100_001, "g": np.arange(100_001)},
            {"by": "g"},
            "100,000",
        ),
    ],
)
def test_refusal(table, roles, message):
    with pytest.raises(InputError, match=message):
        howsure.audit(table, **roles)


def test_percent_on_a_workbook_of_fractions_is_refused(tmp_path):
    table = pl.DataFrame({"y": [1, 0], "p": [0.85, 0.2]})
    table.write_excel(tmp_path / "shown.xlsx", column_formats={"p": "0%"})
    table.with_columns(pl.col("p") * 100).write_excel(tmp_path / "typed.xlsx")
    with pytest.raises(InputError, match="without percent=True"):
        howsure.audit(tmp_path / "shown.xlsx", percent=True)
    typed = howsure.audit(tmp_path / "typed.xlsx", percent=True)
    assert typed.results[0].metrics == howsure.audit(table).results[0].metrics


def test_a_repair_of_percentages_questions_fractions():
    table = {"y": [0, 1] * 20, "p": [20, 80] * 20}
    repair = howsure.fit(table, percent=True, method="platt")
    with pytest.warns(howsure.HowsureWarning, match="Are they fractions"):
        repair.apply({"p": [0.2, 0.8]})
