"""Repairs of forecasts that state their tails."""

import numpy as np
import polars as pl
import pytest

import howsure
from tests.forecasts.test_student import arrays, stated


@pytest.mark.parametrize("rows", [60, 3000])
def test_each_row_keeps_its_own_tails(rows):
    df = np.resize([2.3, 30.0], rows)
    given = arrays(rows, df)
    repair = howsure.fit(**given | {"sd": given["sd"] / 2}, df=df)
    new = {"mean": [0, 0], "sd": [0.5, 0.5], "df": df[:2]}
    assert repair.method == "stated-tails"
    right, slack = stated(0, 1, df[:2]), 2.5 / np.sqrt(rows)
    assert repair.quantiles(**new, levels=[0.9999])[:, 0] == pytest.approx(
        right.ppf(0.9999), rel=slack
    )
    for level in (0.5, 0.9):
        upper = repair.intervals(**new, level=level)[2]
        assert upper == pytest.approx(right.ppf((1 + level) / 2), rel=slack)


def test_tails_that_the_outcomes_belie_are_set_aside():
    repair = howsure.fit(**arrays(df=200), df=2.5)
    assert "set aside" in repair.story.accounts[0].meaning
    assert repair.quantiles(mean=[0], sd=[1], levels=[0.99])[0, 0] == pytest.approx(2.33, rel=0.1)


def test_a_number_is_saved_with_the_repair(tmp_path):
    path, new = tmp_path / "r.json", {"mean": [1.0], "sd": [2.0]}
    fitted = howsure.fit(**arrays(500), df=3)
    fitted.save(path)
    repair, expected = howsure.load(path), fitted.intervals(**new)
    assert repair.intervals(**new, df=3) == repair.intervals(pl.DataFrame(new)) == expected
    issued = howsure.AdaptiveIntervals(repair, delay=1).interval(time=0, mean=1.0, sd=2.0, df=3)
    assert issued.upper == pytest.approx(expected[2][0])
    for other in (4, [4]):
        with pytest.raises(howsure.InputError, match="df is fixed at 3 for every row"):
            repair.intervals(**new, df=other)
    path.write_text(path.read_text().replace('["3"]', '["8"]'))
    with pytest.raises(howsure.InputError, match="the numbers that it was saved with"):
        howsure.load(path)


def test_a_number_can_fill_a_fitted_column():
    repair, new = howsure.fit(**arrays(500), df=np.full(500, 3)), {"mean": [1.0], "sd": [2.0]}
    assert repair.intervals(**new, df=9) == repair.intervals(**new, df=[9])
    assert repair.intervals(**new, df=9) != repair.intervals(**new, df=3)
    with pytest.raises(howsure.InputError, match="mean and sd and df as arrays"):
        repair.intervals(**new)
