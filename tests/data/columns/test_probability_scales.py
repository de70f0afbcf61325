"""Logs of probabilities, and a classifier's two columns."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy.special import log_softmax, softmax

import howsure
from howsure import InputError
from tests.commands import run
from tests.samples import assert_same, sample

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def classifier(classes=2, rows=1000):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (rows, classes))
    return (logits + random.gumbel(size=logits.shape)).argmax(axis=1), logits


def brier(report):
    (result,) = report.results
    return result.metrics["brier"].value


def bfloat16(values):
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x8000) & 0xFFFF0000).view(np.float32)


TWO_COLUMNS = {
    "bfloat16": ({}, lambda logits: bfloat16(softmax(logits, axis=1))),
    "logits": ({"logits": True}, lambda logits: logits),
    "logs": ({"log_prob": True}, lambda logits: log_softmax(logits, axis=1)),
    "percent": ({"percent": True}, lambda logits: 100 * softmax(logits, axis=1)),
}


@pytest.mark.parametrize(("scale", "stated"), TWO_COLUMNS.values(), ids=TWO_COLUMNS)
def test_a_classifiers_two_columns_are_one_model(tmp_path, scale, stated):
    y, logits = classifier()
    prob, both = softmax(logits, axis=1)[:, 1], stated(logits)
    expected = pytest.approx(brier(howsure.audit(outcome=y, prob=prob)), abs=1e-4)
    np.savez(tmp_path / "x.npz", y=y, prob=both)
    data = xr.Dataset({"y": ("case", y), "prob": (("class", "case"), both.T)})
    assert brier(howsure.audit(outcome=y, prob=both, **scale)) == expected
    assert brier(howsure.audit(outcome=y, prob=pd.DataFrame(both), **scale)) == expected
    assert brier(howsure.audit(outcome=y[:, None], prob=both.tolist(), **scale)) == expected
    plain = howsure.fit(outcome=y, prob=prob, method="platt").probabilities(prob=prob)
    for source in (tmp_path / "x.npz", data):
        assert brier(howsure.audit(source, **scale)) == expected
        repair = howsure.fit(source, method="platt", **scale)
        np.testing.assert_allclose(repair.probabilities(prob=both), plain, atol=0.01)
        np.testing.assert_allclose(repair.apply(source)["prob_repaired"], plain, atol=0.01)
    np.testing.assert_allclose(repair.probabilities(data[["prob"]]), plain, atol=0.01)


def test_named_columns_of_logits_are_rivals():
    y, logits = classifier()
    for prob in (
        {"a": logits[:, 0], "b": logits[:, 1]},
        xr.DataArray(logits, dims=("case", "model")),
    ):
        assert len(howsure.audit(outcome=y, prob=prob, logits=True).results) == 2


@pytest.mark.parametrize(("role", "classes"), [("prob", 2), ("classes", 4)])
def test_logs_give_what_their_probabilities_give_in_every_verb(tmp_path, role, classes):
    y, logits = classifier(classes)
    logits[np.flatnonzero(y == 0)[0], 1] = -np.inf
    logs = log_softmax(logits, axis=1)[:, 1 if role == "prob" else slice(None)]
    answers = []
    for stated, scale in ((logs, {"log_prob": True}), (np.exp(logs), {})):
        log = {"outcome": y, role: stated}
        howsure.fit(**log, **scale).save(tmp_path / "repair.json")
        howsure.decide(**log, **scale, max_error=0.2).save(tmp_path / "rule.json")
        assert (json.loads((tmp_path / "rule.json").read_text())["format"] == 3) == bool(scale)
        answers.append(
            (
                brier(howsure.audit(**log, **scale)),
                howsure.monitor(**log, **scale, reference=log, every=100).to_frame(),
                howsure.load(tmp_path / "repair.json").probabilities(**{role: stated}),
                howsure.load(tmp_path / "rule.json").act(**{role: stated}),
            )
        )
    for from_logs, plain in zip(*answers, strict=True):
        np.testing.assert_array_equal(from_logs, plain)
    assert answers[0][3].any()


def test_the_command_takes_logs(tmp_path):
    y, logits = classifier()
    log, saved = tmp_path / "log.csv", tmp_path / "r.json"
    pl.DataFrame({"y": y, "p": log_softmax(logits, axis=1)[:, 1]}).write_csv(log)
    assert "add --log-prob" in " ".join(run("audit", log).err.split())
    assert run("fit", log, "--log-prob -o", saved).code == 0
    applied = run("apply", saved, log, "-o", tmp_path / "out.csv")
    assert "--log-prob" not in applied.out
    assert pl.read_csv(tmp_path / "out.csv")["p_repaired"].is_between(0, 1).all()


@pytest.mark.parametrize(("role", "columns"), [("prob", 1), ("classes", slice(None))])
def test_a_refusal_suggests_the_scale_that_fits(role, columns):
    y, logits = classifier()
    logs = log_softmax(logits, axis=1)
    for stated, right, wrong in ((logs, "log_prob=", "logits="), (logits, "logits=", "log_prob=")):
        with pytest.raises(InputError, match=right) as refusal:
            howsure.audit(outcome=y, **{role: stated[:, columns]})
        assert wrong not in str(refusal.value)
    with pytest.raises(InputError, match=r"0 or less.*logits=True"):
        howsure.audit(outcome=y, **{role: logits[:, columns]}, log_prob=True)


INF = np.inf


def test_an_infinite_logit_is_a_certainty():
    logits = {"y": [0, 1, 1, 0], "p": [-INF, INF, 0.0, 0.0]}
    assert_same(howsure.audit(logits, logits=True), howsure.audit(logits | {"p": [0, 1, 0.5, 0.5]}))
    assert (
        howsure.audit(logits | {"y": [1] * 4}, logits=True).results[0].metrics["log_loss"].value
        == INF
    )
    classes = {"y": ["a", "b"], "a": [0.0, 0.0], "b": [-INF, 0.0]}
    report = howsure.audit(classes, classes=["a", "b"], logits=True)
    assert report.results[0].metrics["brier"].value == 0.25
    with pytest.raises(InputError, match="'a' holds -inf in row 0"):
        howsure.audit(classes | {"a": [-INF, 0.0]}, classes=["a", "b"], logits=True)


@pytest.mark.parametrize("method", ["auto", "platt", "beta", "isotonic"])
def test_infinite_logits_can_be_repaired(method):
    table = sample("binary", 300)[0].with_columns(
        p=(pl.col("p").round(1) / (1 - pl.col("p").round(1))).log()
    )
    assert table["p"].is_infinite().any()
    assert np.isfinite(howsure.fit(table, logits=True, method=method).probabilities(table)).all()


def test_a_class_probability_just_over_one_is_scaled_with_a_note():
    table = {"y": ["a", "b"], "a": [1.00001, 0.3], "b": [0, 0.7]}
    report = howsure.audit(table, classes=["a", "b"])
    assert report.results[0].metrics["brier"].value == pytest.approx(0.09)
    assert "scaled here to sum to 1, in 1 row" in report.notes[0]
    with pytest.raises(InputError, match="percent"):
        howsure.audit(table | {"a": [100, 30]}, classes=["a", "b"])


def test_both_columns_of_predict_proba_mean_the_second():
    table = sample("binary")[0]
    outcome, prob = table["y"].to_numpy(), table["p"].to_numpy()
    both = np.c_[1 - prob, prob]
    for given in (both, both.astype(np.float32).tolist()):
        assert_same(howsure.audit(outcome=outcome, prob=given), howsure.audit(table), 1e-5)
    repair = howsure.fit(outcome=outcome, prob=both, method="platt")
    assert repair.probabilities(prob=both).tolist() == repair.probabilities(prob=prob).tolist()
