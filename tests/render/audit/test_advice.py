"""Each piece of advice names the models or groups that it is for, worst first."""

import numpy as np
import polars as pl
import pytest

import howsure
from tests.monitoring.logs import REFERENCE, log, watch
from tests.render.reports import of_kind, with_fault


def words(text):
    return " ".join(str(text).split())


@pytest.fixture(scope="module")
def report():
    outcome = np.random.default_rng(0).normal(size=6000)
    spreads = {"right": 1.0, "timid": 1.5, "bold": 0.6, "rash": 0.3}
    table = pl.concat(
        pl.DataFrame({"y": outcome, "mean": 0.0, "sd": sd, "model": name})
        for name, sd in spreads.items()
    )
    return howsure.audit(table, outcome="y", mean="mean", sd="sd")


def remedy_of(report, model):
    return next(result for result in report.results if result.model == model).findings[0].remedy


def test_models_with_opposite_faults_get_opposite_advice(report):
    narrow, wide = remedy_of(report, "rash"), remedy_of(report, "timid")
    assert narrow != wide
    assert f"rash; bold: {narrow} timid: {wide}" in words(report)
    assert "Cannot be trusted: rash, bold, timid." in words(report)
    assert "To repair each model:" in words(report)


def test_the_full_report_names_the_models_beside_each_remedy(report):
    advice = words(report.to_text(full=True)).partition("What to do")[2]
    assert f"overconfident (rash; bold): {remedy_of(report, 'rash')}" in advice
    assert f"underconfident (timid): {remedy_of(report, 'timid')}" in advice


def test_advice_for_one_group_names_it():
    assert "shop shop 0: Until it is repaired" in words(with_fault("group"))


def test_one_forecast_needs_no_name():
    assert "\n\nUntil it is repaired" in str(of_kind("binary"))


def test_a_monitor_advises_only_the_model_in_alarm():
    def as_models(steady, broken):
        return pl.concat(
            [
                steady.with_columns(model=pl.lit("steady")),
                broken.with_columns(model=pl.lit("broken")),
            ]
        )

    logged = as_models(log([1] * 20), log([1] * 10 + [1.8] * 10))
    text = words(watch(logged, reference=as_models(REFERENCE, REFERENCE), model="model"))
    assert "broken: Look for what changed" in text
    assert "steady:" not in text
