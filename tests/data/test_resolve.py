"""Roles against a table's columns."""

import pytest

from howsure import InputError
from howsure.data.columns import names
from howsure.data.resolve import open_forecasts, resolve
from howsure.roles import Roles


def layout_of(columns, **roles):
    table = columns if isinstance(columns, dict) else dict.fromkeys(columns.split(), (0,))
    return open_forecasts(table, roles)[1]


@pytest.mark.parametrize(
    ("columns", "kind", "filled"),
    [
        ("Y Prob Date seed", "binary", "--outcome Y --prob Prob --replicate seed --time Date"),
        ("obs mu sigma weight cluster group", "normal", "--outcome obs --mean mu --sd sigma"),
        ("y q0.9 q0.1", "quantiles", "--outcome y --quantiles q0.9 --quantiles q0.1"),
    ],
)
def test_usual_names(columns, kind, filled):
    schema = layout_of(columns)
    assert (schema.kind, " ".join(schema.roles.flags())) == (kind, filled)


def test_a_kind_that_adds_a_column_to_another_is_the_one_filled_in(monkeypatch):
    monkeypatch.setattr(names, "forecast_roles", lambda: [("mean", "sd"), ("mean", "sd", "lower")])
    filled = names.fill_in(Roles(), ["y", "mean", "sd", "lower"])
    assert list(filled.given()) == ["outcome", "mean", "sd", "lower"]
    assert list(names.fill_in(Roles(), ["y", "mean", "sd"]).given()) == ["outcome", "mean", "sd"]


def test_forecast_columns_are_filled_in_only_where_none_is_given():
    assert layout_of("y mean sd", mean="mean").kind == "point"


def test_an_empty_value_turns_a_role_off_and_stays_in_the_command():
    assert layout_of("y p date", time="").roles.flags()[-2:] == ["--time", "''"]


def test_a_column_with_another_role_is_not_filled_in():
    assert layout_of("y p date model", cluster="date", by="model").roles.given().keys() == {
        "outcome",
        "prob",
        "cluster",
        "by",
    }
    assert layout_of("y p date", by="date").roles.time == ("date",)


def test_a_glob_never_takes_the_outcome_for_a_member():
    track = layout_of("rain rain1 rain2", outcome="rain", members="rain*").tracks[0]
    assert track.columns == {"members": ("rain1", "rain2")}


def test_a_real_name_wins_over_a_glob():
    schema = layout_of("y[1] y[1]_a y[1]_b y1 p*", outcome="y[1]", members="{}_?")
    assert schema.tracks[0].columns == {"members": ("y[1]_a", "y[1]_b")}
    assert layout_of("y p* p1", prob="p*").tracks[0].columns == {"prob": ("p*",)}


def test_outputs_and_forecasters_side_by_side():
    schema = layout_of("a b a_x b_x a_z b_z", outcome=["a", "b"], prob=["{}_x", "{}_z"])
    assert [(t.model, t.output) for t in schema.tracks] == [
        ("{}_x", "a"),
        ("{}_z", "a"),
        ("{}_x", "b"),
        ("{}_z", "b"),
    ]


@pytest.mark.parametrize(
    ("columns", "seen", "labels"),
    [
        (["sun", "rain"], "rain", ("sun", "rain")),
        (["p_cat", "p_car"], "car", ("cat", "car")),
        (["p10", "p11"], "11", ("10", "11")),
        (["p0_repaired", "p1_repaired"], "1.0", ("0", "1")),
    ],
)
def test_class_labels(columns, seen, labels):
    table = {"y": [seen]} | dict.fromkeys(columns, (0.5,))
    assert layout_of(table, classes=columns).spec.labels == labels


def test_class_marks_are_matched_by_name():
    schema = layout_of("p_a p_b is_b is_a", classes="p_*", outcome="is_*")
    assert schema.tracks[0].outcome == ("is_a", "is_b")


def test_quantile_levels_are_read_from_names():
    schema = layout_of("y f_97.5% f_q.5 f1_0.025", quantiles="f*")
    assert schema.spec.levels == (0.025, 0.5, 0.975)
    assert schema.tracks[0].columns["quantiles"] == ("f1_0.025", "f_q.5", "f_97.5%")


def test_settled_roles_settle_the_same_way_again():
    table, schema = open_forecasts(
        dict.fromkeys(["y", "m1", "m2", "date"], (0,)), {"members": "m*"}
    )
    assert resolve(table, Roles.of(schema.roles.given())) == (table, schema)


@pytest.mark.parametrize(
    ("columns", "roles", "message"),
    [
        ("y prob", {"prob": "porb"}, "Did you mean 'prob'"),
        ("a b", {}, "No forecast"),
        ("a p", {}, "outcome="),
        ("y outcome p", {}, "could each be the outcome"),
        ("y p mean sd", {}, "more than one forecast"),
        ("y p p_repaired", {}, "repaired columns"),
        ("y p", {"prob": "y", "outcome": "y"}, "named twice"),
        ("y m1 m2", {"members": "x*"}, "No column"),
        ("a b m1 m2", {"outcome": ["a", "b"], "members": "m*"}, "which columns go with which"),
        ("h1 h10 h1a h10a h10b", {"outcome": ["h1", "h10"], "members": "{}*"}, "named twice"),
        ("y qa qb", {"quantiles": "q*"}, "holds no level"),
        ("y a0.5 b0.5", {"quantiles": "*.5"}, "a level of their own"),
        ("y p a b", {"cluster": ["a", "b"]}, "takes one column"),
        ("y p a", {"case": "a", "replicate": "a"}, "both replicate= and case="),
        ("y a b model", {"prob": ["a", "b"]}, "model=''"),
        ("y p", {"percent": True, "logits": True}, "different scales"),
        ("y mean sd", {"percent": True}, "percent=True"),
        ("y p", {"prob": [0.5]}, "column names as text"),
    ],
)
def test_refusal(columns, roles, message):
    with pytest.raises(InputError, match=message):
        layout_of(columns, **roles)


def test_a_glob_passes_over_what_apply_added():
    columns = "y y_m1 y_m2 y_lower y_median y_upper y_q0.1 y_q0.9"
    assert layout_of(columns, members="y_m*").tracks[0].columns == {"members": ("y_m1", "y_m2")}
    assert layout_of(columns, quantiles="y_q*").spec.levels == (0.1, 0.9)
    repaired = "y p0 p1 p0_repaired p1_repaired prediction_set"
    assert layout_of(repaired, classes="p*").tracks[0].columns == {"classes": ("p0", "p1")}
