import numpy as np
import polars as pl
import pytest

import howsure
from howsure.data.dataset import Dataset
from howsure.data.resolve import open_forecasts
from howsure.repairs.fitting import run
from howsure.tables import batches
from tests.repairs.cases import fitted, table


@pytest.fixture(autouse=True)
def _small_sizes(monkeypatch):
    monkeypatch.setattr(run, "MOST_ROWS", 2000)
    monkeypatch.setattr(batches, "BATCH_ROWS", 900)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 100)


def test_past_its_size_a_fit_takes_the_same_sample_each_time_and_says_so(tmp_path):
    table("binary", 10_000).sort("p").write_parquet(tmp_path / "big.parquet")
    with pytest.warns(howsure.HowsureWarning, match="10,000 rows, so the fit took a seeded sample"):
        one, other = (fitted("binary", "platt", tmp_path / "big.parquet") for _ in range(2))
    assert one.story == other.story
    assert one.story.accounts[0].rows == pytest.approx(2000, rel=0.1)
    assert one.probabilities(prob=[0.5, 0.999]) == pytest.approx([0.5, 0.909], abs=0.03)


def test_a_sample_keeps_cases_whole():
    data = table("binary", 9000).with_columns(case=pl.int_range(9000) % 3000)
    cases, _ = Dataset.read(*open_forecasts(data, {})).sample(2000)
    assert len(cases) < 3000
    assert set(np.unique_counts(cases.case_ids).counts) == {3}


def test_a_bad_value_is_refused_wherever_it_lies():
    for row in range(4):
        data = table("binary", 10_000)
        data[row, "p"] = 85
        with pytest.raises(howsure.InputError, match="percent=True"):
            fitted("binary", data=data)


@pytest.mark.parametrize("rows", [300, 1900])
def test_arrays_are_neither_changed_nor_relied_on_afterwards(rows):
    prob, outcome = table("binary", rows).to_numpy().T.copy()
    kept = prob.copy()
    wanted = howsure.fit(outcome=outcome, prob=prob, method="isotonic").story
    repair = howsure.fit(outcome=outcome, prob=prob, method="isotonic")
    np.testing.assert_array_equal(prob, kept)
    prob[:], outcome[:] = 0.5, 0
    assert repair.story == wanted
