"""A feature keeps its type from every source, and its labels stay out of a saved repair."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howsure


def shifted(values, shifts, rows=600, seed=0):
    """A point forecast of 0, whose error depends on the feature x."""
    random = np.random.default_rng(seed)
    which = random.integers(len(values), size=rows)
    outcome = np.asarray(shifts)[which] + random.normal(size=rows)
    return pd.DataFrame({"y": outcome, "mean": 0.0, "x": pd.Series(values).take(which).array})


def saved_feature(repair, tmp_path):
    repair.save(tmp_path / "r.json")
    return json.loads((tmp_path / "r.json").read_text())["forecast"]["features"][0]


def copies(frame, tmp_path):
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    return [frame, dict(frame.items()), tmp_path / "pandas.csv", tmp_path / "a.parquet"]


@pytest.mark.parametrize("codes", [["10", "20", "30"], [10, 20, 30]])
def test_a_pandas_categorical_of_codes_is_a_category(codes, tmp_path):
    data = shifted(codes, [0, 9, 0]).astype({"x": "category"})
    arrays = {"outcome": data["y"], "mean": data["mean"]}
    for repair in (
        howsure.fit(data, features="x"),
        howsure.fit(dict(data.items()), features="x"),
        howsure.fit(**arrays, features=data[["x"]]),
        howsure.fit(**arrays, features=data["x"].array),
    ):
        assert saved_feature(repair, tmp_path)["sort"] == "label"
        centers = repair.intervals(mean=[0, 0], features=[10, 20])[0]
        assert centers == pytest.approx([0, 9], abs=0.5)


def test_na_is_a_label_and_not_an_empty_cell(tmp_path):
    for source in copies(shifted(["NA", "EU", None], [10, 0, 0]), tmp_path):
        howsure.fit(source, features="x").save(tmp_path / "r.json")
        centers = howsure.load(tmp_path / "r.json").intervals({"mean": [0, 0], "x": ["NA", None]})
        assert centers[0] == pytest.approx([10, 0], abs=0.5)


def test_a_timedelta_is_a_length_of_time_from_every_source(tmp_path):
    data = shifted(pd.to_timedelta([-30, 6.5, 240], "h"), [0, 5, 10])
    repair = howsure.fit(data, features="x")
    wanted = repair.intervals(data)
    iso = pl.from_pandas(data).with_columns(pl.col("x").dt.to_string("iso"))
    for source in (*copies(data, tmp_path), iso):
        np.testing.assert_array_equal(repair.intervals(source), wanted)
        np.testing.assert_allclose(howsure.fit(source, features="x").intervals(data), wanted)
    unseen = repair.intervals(mean=0, features={"x": pd.Timedelta(hours=239)})
    assert unseen[0] == pytest.approx(10, abs=0.5)
    with pytest.raises(howsure.InputError, match="'x' holds '6' on row 0: that is not a length"):
        repair.intervals({"mean": [0], "x": [6]})


def test_groups_of_timedeltas_are_the_same_from_every_frame():
    data = shifted(pd.to_timedelta([6, 240], "h"), [0, 10])
    repair = howsure.fit(data, by="x")
    np.testing.assert_array_equal(repair.intervals(pl.from_pandas(data)), repair.intervals(data))


def test_groups_saved_in_numpys_words_are_still_found(tmp_path):
    data = shifted(pd.to_timedelta([6, 240], "h"), [0, 10])
    as_released = data.assign(x=data["x"].to_numpy("m8[ns]").astype(str))
    howsure.fit(as_released, by="x").save(tmp_path / "r.json")
    repair = howsure.load(tmp_path / "r.json")
    np.testing.assert_array_equal(repair.intervals(data), repair.intervals(as_released))


def test_a_slice_of_a_length_of_time_can_be_selected():
    data = shifted(pd.to_timedelta([6, 24, 240], "h"), [0, 0, 3], 1500).assign(sd=1.0)
    text = howsure.audit(data, features="x").to_text(full=True)
    where = re.search(r"epoch\(x\) [=>] [0-9]+", text)[0]
    assert howsure.audit(data, where=where).results[0].rows == (data["x"].dt.days == 10).sum()


def test_digits_with_leading_zeros_are_labels(tmp_path):
    for source in copies(shifted(["001", "002", "103"], [0, 9, 0]), tmp_path):
        new = {"mean": [0, 0, 0], "x": ["002", "2", "3A"]}
        applied = howsure.fit(source, features="x").apply(new)
        assert applied["y_median"][:2].to_list() == pytest.approx([9, 9], abs=0.5)
        assert applied["novelty_p"][2] < 0.01


def test_truth_values_with_gaps_are_a_category_from_pandas_too(tmp_path):
    repair = howsure.fit(shifted([True, False, None], [0, 5, 9]), features="x")
    assert saved_feature(repair, tmp_path)["sort"] == "label"


@pytest.mark.parametrize("fitted_zone", ["Asia/Tokyo", None])
def test_times_with_and_without_a_zone_are_not_mixed(fitted_zone, tmp_path):
    hours = pd.date_range("2024-01-01", periods=2, freq="9h", tz=fitted_zone)
    data = shifted(hours, [0, 9])
    howsure.fit(data, features="x").save(tmp_path / "r.json")
    repair = howsure.load(tmp_path / "r.json")
    for source in copies(data, tmp_path):
        np.testing.assert_array_equal(repair.intervals(source), repair.intervals(data))
    other = data.assign(x=data["x"].dt.tz_localize(None if fitted_zone else "Asia/Tokyo"))
    for source in copies(other, tmp_path):
        with pytest.raises(howsure.InputError, match="hours cannot be compared"):
            repair.intervals(source)


def test_saved_files_hold_labels_only_as_hashes(tmp_path):
    names = [f"Person {letter}" for letter in "ABCDEFGH"]
    data = shifted(names, np.arange(8) ** 2).assign(sd=1.0)
    repair = howsure.fit(data, features="*")
    assert repair.method == "boosted"
    repair.save(tmp_path / "r.json")
    howsure.AdaptiveIntervals(repair, delay=1).save(tmp_path / "live.json")
    for name in ("r.json", "live.json"):
        text = (tmp_path / name).read_text()
        assert "person" not in text.lower()
        assert json.loads(text)["format"] == 3
    respelled = data.assign(x=data["x"].str.upper())
    loaded = howsure.load(tmp_path / "r.json")
    np.testing.assert_array_equal(loaded.intervals(respelled), repair.intervals(data))


def test_the_salt_is_the_same_only_for_the_same_rows(tmp_path):
    def hashes(data):
        return set(saved_feature(howsure.fit(data, features="x"), tmp_path)["labels"])

    data = shifted(["a", "b"], [0, 0], 100)
    assert hashes(data) == hashes(data[::-1])
    assert not hashes(data) & hashes(data.assign(y=data["y"] + 1))


def test_a_changed_hash_is_refused(tmp_path):
    feature = saved_feature(howsure.fit(shifted(["a"], [0], 100), features="x"), tmp_path)
    file = tmp_path / "r.json"
    file.write_text(file.read_text().replace(feature["labels"][0], "0" * 32))
    with pytest.raises(howsure.InputError, match="damaged"):
        howsure.load(file)


def test_features_that_are_numbers_keep_format_2_unless_they_widen_intervals(tmp_path):
    numbers = shifted([1.5, 2.5], [0, 0], 100)[:15]  # too few rows for a gain
    events = numbers.drop(columns="mean").assign(y=numbers["y"] > 0, prob=0.5)
    for data, method, saved_format in ((events, "platt", 2), (numbers, "auto", 3)):
        howsure.fit(data, features="x", method=method).save(tmp_path / "r.json")
        assert json.loads((tmp_path / "r.json").read_text())["format"] == saved_format


def test_one_rows_features_may_be_plain_values():
    data = shifted(["a", "b"], [0, 9]).assign(z=np.arange(600) % 7)
    repair = howsure.fit(data, features=["x", "z"])
    wanted = repair.apply({"mean": [0.0], "x": ["b"], "z": [3]})
    for features in ({"z": 3, "x": "b"}, ["b", 3], pd.Series({"z": 3, "x": "b"})):
        assert repair.novelty(features=features) == wanted["novelty_p"][0]
        live = howsure.AdaptiveIntervals(repair, delay=1)
        issued = live.interval(time=1, mean=0.0, features=features)
        assert issued.upper == pytest.approx(wanted["y_upper"][0])


@pytest.mark.parametrize("verb", [howsure.audit, howsure.fit])
@pytest.mark.parametrize("role", ["prob", "mean"])
def test_a_row_number_is_refused_only_in_a_table_sorted_by_its_outcome(verb, role):
    random = np.random.default_rng(0)
    stated = random.uniform(0.05, 0.95, 400)
    outcome = random.random(400) < stated if role == "prob" else stated + random.normal(size=400)
    data = pl.DataFrame({role: stated, "y": outcome})
    if role == "mean":
        data = data.with_columns(sd=1.0)
    assert verb(data.with_row_index("row"), features="row")
    with pytest.raises(howsure.InputError, match="in its order, the rows are sorted by 'y'"):
        verb(data.sort("y").with_row_index("row"), features="row")


def test_a_counter_that_keeps_the_order_in_time_is_no_leak():
    data = {"prob": np.full(400, 0.5), "y": np.arange(400) > 200, "row": range(400)}
    assert howsure.audit(data | {"t": range(400)}, features="row", time="t").results[0].rows == 400


def test_an_infinite_feature_is_refused_with_a_remedy_that_every_verb_has():
    data = shifted([1.0, 2.0], [0, 0], 100)
    with pytest.raises(howsure.InputError, match=r"'x' holds inf in row 0\. A feature must be"):
        howsure.fit(data, features="x").apply({"mean": [0], "x": [np.inf]})
