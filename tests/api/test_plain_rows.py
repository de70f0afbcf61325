"""One row as a dict of plain values gets the answers of a table's row, as plain values."""

import json
import pickle
from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl
import pytest

import howsure
from tests.repairs.cases import (
    FEATURES,
    PROBABILITIES,
    ROLES,
    fitted,
    table,
    two_outputs,
    with_features,
)

pytestmark = pytest.mark.filterwarnings("ignore:The pooled repair was used|.* rows are novel")


@cache
def boosted(kind, by=None):
    features = [name for name in FEATURES if name != by]
    return fitted(kind, "boosted", with_features(kind, 500), features=features, by=by)


def answers(repair, data):
    if repair.classes:
        return [repair.probabilities(data), repair.sets(data)]
    if repair.fitted.schema.kind in PROBABILITIES:
        return [repair.probabilities(data)]
    return [*repair.intervals(data), *repair.intervals(data, 0.7), repair.quantiles(data)]


def assert_rows_match_the_table(repair, new):
    by_table = answers(repair, new)
    for index, row in enumerate(new.iter_rows(named=True)):
        plain = answers(repair, row)
        json.dumps(plain)
        for answer, of_table in zip(plain, by_table, strict=True):
            assert type(answer) is (list if of_table.ndim > 1 else float)
            np.testing.assert_allclose(answer, of_table[index], rtol=1e-12)


@pytest.mark.parametrize("kind", ROLES)
def test_a_row_of_each_kind_gets_the_answers_of_a_table(kind):
    assert_rows_match_the_table(fitted(kind, data=table(kind, 200)), table(kind, 3, seed=1))


@pytest.mark.parametrize(
    ("kind", "by"), [("point", None), ("normal", "shop"), ("binary", None), ("multiclass", None)]
)
def test_so_does_a_row_with_features(kind, by):
    repair, new = boosted(kind, by), with_features(kind, 8, seed=1)
    new[0, "size"], new[1, "shop"], new[2, "shop"], new[3, "day"] = None, "west", None, None
    assert_rows_match_the_table(repair, new)
    p_values = [repair.novelty(row) for row in new.iter_rows(named=True)]
    assert p_values == repair.novelty(new).tolist()
    assert type(p_values[0]) is float


def test_several_outputs_give_lists():
    repair = howsure.fit(two_outputs(200), outcome=["u", "v"], mean="{}_mean")
    assert_rows_match_the_table(repair, two_outputs(2, seed=1))
    assert np.shape(repair.sample({"u_mean": 0, "v_mean": 0}, n=5)) == (5, 2)


def test_each_model_and_group_gets_its_own_repair():
    data = table("normal", 800).with_columns(m=np.arange(800) % 2, g=np.arange(800) // 400)
    data = data.with_columns(pl.col("y") + 5 * pl.col("m") + 9 * pl.col("g"))
    repair = fitted("normal", data=data, model="m", by="g")
    assert_rows_match_the_table(repair, data[[0, 1, 400, 401, 0]])
    with pytest.warns(howsure.HowsureWarning, match="No repair was fitted"):
        assert np.isnan(repair.intervals({"center": 1, "spread": 1, "m": 7, "g": 0})).all()


ROW = {"center": 10.0, "size": 1.5, "shop": "north", "day": "2024-03-01", "noise": 0.0}


@pytest.mark.parametrize(
    "changes",
    [
        {"center": 10},
        {"center": "10"},
        {"center": np.float32(10)},
        {"size": Decimal("1.5")},
        {"size": "1.5"},
        {"size": np.array(1.5)},
        {"shop": " North "},
        {"day": np.datetime64("2024-03-01")},
        {"id": "a column that the repair does not read"},
    ],
)
def test_cells_are_read_as_those_of_a_table_are(changes):
    assert boosted("point").intervals(ROW | changes) == boosted("point").intervals(ROW)


@pytest.mark.parametrize("unread", [["a", "b"], [], {"a": 1}, np.zeros((2, 3))])
@pytest.mark.parametrize("spelled", [str, str.upper])
def test_a_key_that_is_not_read_may_hold_anything(unread, spelled):
    repair = boosted("point")
    row = {"tags": unread} | {spelled(name): cell for name, cell in ROW.items()}
    assert answers(repair, row) == answers(repair, ROW)
    assert repair.novelty(row) == repair.novelty(ROW)
    extended = repair.apply(row)
    assert extended["tags"] is unread
    assert extended["y_upper"] == repair.intervals(ROW)[2]


def test_values_by_role_give_the_same():
    repair, features = boosted("point"), {name: ROW[name] for name in FEATURES}
    for given in (features, list(features.values())):
        assert repair.intervals(mean=10.0, features=given) == repair.intervals(ROW)
        assert repair.novelty(features=given) == repair.novelty(ROW)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"center": np.inf}, "'center' holds inf"),
        ({"center": "ten"}, "not a number"),
        ({"size": 1e200}, "feature must be finite"),
        ({"size": "large"}, "not a number"),
        ({"day": 3.5}, "held dates"),
        ({"center": [10.0, 11.0]}, "'center' holds a list, and 'size' a lone value"),
        ({"shop": ["north"]}, "'shop' holds a list"),
        ({"shop": ("north",)}, "'shop' holds a tuple"),
    ],
)
def test_a_bad_cell_is_refused_every_time(changes, message):
    for _ in range(2):
        with pytest.raises(howsure.InputError, match=message):
            boosted("point").intervals(ROW | changes)


def test_a_missing_column_is_named_and_a_missing_forecast_has_no_answer():
    repair = boosted("point")
    with pytest.raises(howsure.InputError, match="needs the feature 'shop'"):
        repair.intervals({name: cell for name, cell in ROW.items() if name != "shop"})
    assert np.isnan(repair.intervals(ROW | {"center": None})).all()


def test_percentages_are_read_on_their_scale():
    data = table("binary").with_columns(pl.col("p") * 100)
    repair = fitted("binary", data=data, percent=True)
    assert repair.probabilities({"p": 85}) == repair.probabilities({"p": [85]})[0]
    with pytest.warns(howsure.HowsureWarning, match="Are they fractions") as caught:
        repair.probabilities({"p": 0.85})
    assert len(caught) == 1


def test_apply_gives_the_row_with_its_new_cells():
    repair = boosted("point")
    center, lower, upper = repair.intervals(ROW)
    added = {"y_lower": lower, "y_median": center, "y_upper": upper}
    assert repair.apply(ROW) == ROW | added | {"novelty_p": repair.novelty(ROW)}


def test_adaptive_intervals_take_a_row_with_features():
    repair = boosted("point")
    live = howsure.AdaptiveIntervals(repair, delay=1)
    issued = live.interval(ROW, time=0)
    assert issued[1:] == pytest.approx(repair.intervals(ROW))
    assert {type(value) for value in issued[1:]} == {float}
    features = {name: ROW[name] for name in FEATURES}
    assert live.interval(mean=10.0, features=features, time=0)[1:] == issued[1:]


def test_adaptive_intervals_of_several_outputs_give_lists_for_a_row_and_arrays_by_role():
    repair = howsure.fit(two_outputs(200), outcome=["u", "v"], mean="{}_mean")
    live, row = howsure.AdaptiveIntervals(repair, delay=1), {"u_mean": 1.0, "v_mean": 2.0}
    issued, by_role = live.interval(row, time=0), live.interval(mean=[1.0, 2.0], time=0)
    assert json.loads(json.dumps(issued)) == list(issued)
    np.testing.assert_allclose(issued[1:], repair.intervals(row))
    assert [ends.tolist() for ends in by_role[1:]] == list(issued[1:])


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_adaptive_probabilities_give_plain_values_for_a_row(kind):
    repair, row = boosted(kind), with_features(kind, 1, seed=1).row(0, named=True)
    probability = howsure.AdaptiveProbabilities(repair, delay=1).probability(row, time=0)[1]
    assert json.loads(json.dumps(probability)) == probability
    assert probability == pytest.approx(repair.probabilities(row))


def test_a_rule_gives_the_row_with_its_new_cells():
    data = with_features("binary", 2000)
    rule = howsure.decide(data, **ROLES["binary"], features=FEATURES, max_error=0.45)
    new = with_features("binary", 1, seed=1).with_columns(pl.col("day").cast(pl.String))
    row = new.row(0, named=True)
    extended = rule.apply(row)
    assert json.loads(json.dumps(extended)) == rule.apply(new).row(0, named=True)
    assert extended["act"] is rule.act(row) is rule.act(row | {"tags": ["a"]})
    features = {name: row[name] for name in FEATURES} | {"tags": ["a"]}
    assert extended["novelty_p"] == rule.novelty(row) == rule.novelty(features=features)
    assert pickle.loads(pickle.dumps(rule)).novelty(row) == rule.novelty(row)


def test_the_labels_of_served_rows_are_not_pickled():
    repair = boosted("point")
    repair.intervals(ROW | {"shop": "a private label"})
    assert b"a private label" not in pickle.dumps(repair)
