import numpy as np
import polars as pl
import pytest

import howsure
from tests.repairs.cases import fitted, table


def sure_of(labels, level):
    probs = np.where(np.array(list(labels))[:, None] == list("abc"), 0.9, 0.05)
    data = pl.DataFrame(dict(zip("abc", probs.T, strict=True)) | {"y": list(labels)})
    return fitted("multiclass", "conformal", data, level=level)


def test_an_empty_set_gets_the_top_class_by_default():
    repair, new = sure_of("abc" * 3, 0.8), [[0.4, 0.35, 0.25]]
    assert repair.sets(classes=new).tolist() == [[True, False, False]]
    assert repair.sets(classes=new, allow_empty=True).tolist() == [[False] * 3]
    assert repair.apply(classes=new, allow_empty=True)["prediction_set"].to_list() == [""]


def test_a_class_that_never_happened_keeps_its_column_and_is_in_every_per_class_set():
    repair, new = sure_of("ac" * 10, 0.8), [[0.9, 0.05, 0.05]]
    assert repair.probabilities(classes=new).shape == (1, 3)
    with pytest.warns(howsure.HowsureWarning, match="rarest classes"):
        assert repair.sets(classes=new, rule="per-class").tolist() == [[True, True, False]]


def test_each_rule_holds_its_own_promise():
    repair, new = fitted("multiclass", data=table("multiclass", 8000)), table("multiclass", 8000, 1)
    index = new["y"].replace_strict({"a": 0, "b": 1, "c": 2}).to_numpy()
    rules = ("smallest", "adaptive", "per-class")
    sets = {rule: repair.sets(new, 0.85, rule=rule, allow_empty=True) for rule in rules}
    held = {rule: found[np.arange(len(new)), index] for rule, found in sets.items()}
    assert [each.mean() for each in held.values()] == pytest.approx([0.85] * 3, abs=0.015)
    by_class = [held["per-class"][index == label].mean() for label in range(3)]
    assert by_class == pytest.approx([0.85] * 3, abs=0.03)
    assert sets["smallest"].sum() < sets["adaptive"].sum()


def test_tied_classes_are_in_or_out_together():
    repair = fitted("multiclass", "conformal")
    for level in np.linspace(0.05, 0.95, 19):
        sets = repair.sets(classes=[[0.3, 0.4, 0.3]], level=level, rule="adaptive")
        assert sets[0, 0] == sets[0, 2]


def test_renamed_labels_change_nothing_and_stay_readable():
    names = {"a": "z|y", "b": 'say "b"', "c": "007"}
    data = table("multiclass")
    renamed = data.rename(names).with_columns(pl.col("y").replace(names))
    repair = fitted("multiclass", data=renamed, classes=list(names.values()))
    np.testing.assert_array_equal(repair.sets(renamed), fitted("multiclass").sets(data))
    text = repair.apply(classes=[[0.34, 0.33, 0.33]], level=0.99)["prediction_set"][0]
    assert text == r'"z|y"|"say \"b\""|007'
