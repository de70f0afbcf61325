"""Arrays become cases with no table between, and their answers must be those of a table."""

import numpy as np
import pytest

import howsure
from tests.repairs.cases import CASES, PROBABILITIES, fitted, table


def arrays_of(repair, new):
    columns, numbers = (
        repair.fitted.schema.tracks[0].columns,
        repair.fitted.schema.tracks[0].numbers,
    )
    blocks = {r: new[list(names)].to_numpy() for r, names in columns.items() if r not in numbers}
    return {role: block[:, 0] if block.shape[1] == 1 else block for role, block in blocks.items()}


@pytest.mark.parametrize(("kind", "method"), CASES)
def test_arrays_give_what_a_table_gives(kind, method):
    repair, new = fitted(kind, method, table(kind, 300)), table(kind, 6, seed=1)
    arrays = arrays_of(repair, new)
    if kind in PROBABILITIES:
        np.testing.assert_array_equal(repair.probabilities(**arrays), repair.probabilities(new))
        return
    for asked in ({}, {"level": 0.5}, {"side": "upper", "level": 0.8}):
        found, wanted = repair.intervals(**arrays, **asked), repair.intervals(new, **asked)
        np.testing.assert_allclose(found, wanted, rtol=1e-14)


def test_lone_numbers_give_lone_numbers():
    data = table("normal").with_columns(g=np.arange(600) % 2)
    for more, group in (({}, {}), ({"by": "g"}, {"by": 1})):
        repair = fitted("normal", data=data, **more)
        found = repair.intervals(mean=10, sd=1.0, **group)
        listed = repair.intervals(mean=[10], sd=[1.0], **{k: [v] for k, v in group.items()})
        assert all(isinstance(each, float) for each in found)
        assert found == tuple(each[0] for each in listed)
        assert repair.quantiles(mean=10, sd=1, **group).shape == (3,)
        assert repair.sample(mean=10, sd=1, n=5, **group).shape == (5,)
    assert isinstance(fitted("binary").probabilities(prob=0.3), float)


def test_one_row_is_refused_and_warned_of_as_a_table_is():
    repair = fitted("normal", "conformal", table("normal", 30))
    for bad, told in (
        ({"sd": -1.0}, "never negative"),
        ({"sd": np.inf}, "finite"),
        ({"sd": [1, 2]}, "lengths differ"),
    ):
        with pytest.raises(howsure.InputError, match=told):
            repair.intervals(**{"mean": 1.0} | bad)
    assert np.isnan(repair.intervals(mean=np.nan, sd=1.0)).all()
    for _ in range(2):
        with pytest.warns(howsure.HowsureWarning, match="infinite at 99%"):
            assert repair.intervals(mean=1.0, sd=1.0, level=0.99)[2] == np.inf
    with pytest.raises(howsure.InputError, match="between 0 and 1"):
        fitted("binary").probabilities(prob=1.5)


@pytest.mark.parametrize("by", [None, "g"])
def test_many_rows_get_the_intervals_that_they_get_a_few_at_a_time(by):
    repair = fitted(
        "normal", "conformal", table("normal").with_columns(g=np.arange(600) % 2), by=by
    )
    random = np.random.default_rng(0)
    arrays = {"mean": random.normal(size=70_000), "sd": random.uniform(1, 2, 70_000)}
    if by:
        arrays["by"] = random.integers(0, 2, 70_000)
    sample = {role: values[::999] for role, values in arrays.items()}
    at_once = np.array(repair.intervals(**arrays))
    np.testing.assert_array_equal(at_once[:, ::999], repair.intervals(**sample))
