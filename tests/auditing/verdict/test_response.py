import json

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.tables import batches
from tests.cluster import cluster  # noqa: F401
from tests.commands import run
from tests.samples import assert_same, codes

DAYS = 500


def agent(prob, name="a", outcome=None, **columns):
    """`prob` is (seeds, days). The outcome is a coin's, unless it is given."""
    seed, day = np.indices(prob.shape).reshape(2, -1)
    if outcome is None:
        outcome = np.random.default_rng(1).permutation(prob.shape[1]) % 2
    table = {"model": name, "case": day, "seed": seed, "p": prob.clip(0, 1).ravel()}
    return pl.DataFrame(table | {k: v[day] for k, v in (columns | {"y": outcome}).items()})


def humble(days=DAYS, seed=0):
    return np.random.default_rng(seed).normal(0.5, 0.01, (4, days))


def split(days=DAYS):
    calls = np.repeat([[0.05], [0.95], [0.05], [0.95]], days, axis=1)
    return np.random.default_rng(0).permuted(calls, axis=0)


def response(table, **roles):
    return howsure.audit(table, **roles).results[0].response


def test_agents_whose_means_score_alike_get_different_responses(tmp_path):
    report = howsure.audit(pl.concat([agent(humble(), "humble"), agent(split(), "split")]))
    of_mean = [result.metrics["brier_of_mean"].value for result in report.results]
    assert of_mean == pytest.approx([0.25, 0.25], abs=0.002)
    assert [r["response"] for r in report.to_dict()["results"]] == ["stop", "keep-looking"]
    assert report.to_frame()["response"].to_list() == ["stop", "keep-looking"]
    report.to_html(page := tmp_path / "page.html")
    for medium in (str(report), report.to_text(full=True), report.to_markdown(), page.read_text()):
        words = " ".join(medium.split())
        assert "lower bound" in words
        assert "to 0.250" in words


def test_the_mean_scores_a_quarter_of_the_disagreement_better():
    prob = np.random.default_rng(0).random((3, DAYS))
    metrics = howsure.audit(agent(prob)).results[0].metrics
    gain = metrics["brier"].value - metrics["brier_of_mean"].value
    assert gain == pytest.approx(prob.var(axis=0).mean())
    assert metrics["brier_of_mean"].low < metrics["brier_of_mean"].value


@pytest.mark.parametrize(
    "prob",
    [
        np.tile(humble()[0], (4, 1)),
        humble()[[0, 1, 2, 2]],
        humble() + np.random.default_rng(0).choice([-0.15, 0.15], DAYS),
        humble(days=20),
        humble()[:1],
    ],
    ids=["copies", "one copy", "overconfident together", "few rows", "one run"],
)
def test_agreement_alone_is_no_reason_to_stop(prob):
    assert response(agent(prob)) is None


@pytest.mark.parametrize("role", ["by", "features"])
def test_a_wrong_group_or_slice_is_not_noise(role):
    shop = np.arange(2000) % 2
    outcome = np.random.default_rng(0).random(2000) < np.where(shop, 0.8, 0.2)
    table = agent(humble(2000), outcome=outcome, shop=shop)
    assert response(table) == "stop"
    assert response(table, **{role: "shop"}) is None


def test_runs_that_are_equally_sure_of_opposite_calls_disagree():
    table = agent(humble() + 0.4).with_columns(y=(pl.col("case") + pl.col("seed")) % 2)
    assert response(table) == "keep-looking"


def test_a_rare_event_is_judged_by_the_share_that_averaging_removes():
    random = np.random.default_rng(0)
    prob = np.where(random.random((4, 5000)) < 0.02, 0.5, 0.001)
    result = howsure.audit(agent(prob, outcome=random.random(5000) < 0.01)).results[0]
    assert result.metrics["epistemic"].value < 0.04
    assert result.response == "keep-looking"


def test_outside_comes_before_the_others():
    random = np.random.default_rng(0)
    table = agent(split(), ret=random.normal(0, 2, DAYS))
    result = howsure.audit(table, regime="ret", reference=random.normal(size=1000)).results[0]
    assert result.response == "outside"
    assert "replicates-disagree" in codes(result)


def networks(noise, rows=400):
    """Two outputs. The members share an error of sd 1, and each adds its output's `noise`."""
    random = np.random.default_rng(0)
    outcome = random.normal(0, 2, (rows, 2))
    own_error = random.normal(size=(rows, 2, 5)) * np.array(noise)[:, None]
    members = (outcome + random.normal(size=(rows, 2)))[..., None] + own_error
    columns = {f"z{o}_m{m}": members[:, o, m] for o in range(2) for m in range(5)}
    return pl.DataFrame(columns | {"z0": outcome[:, 0], "z1": outcome[:, 1]})


NETWORKS = {"outcome": "z?", "members": "{}_m*", "reruns": True}


def test_a_model_keeps_looking_if_any_output_does(tmp_path):
    networks([0.01, 1]).write_csv(path := tmp_path / "n.csv")
    ran = run("audit", path, "--outcome z? --members {}_m* --reruns --json -")
    responses = [result["response"] for result in json.loads(ran.out)["results"]]
    assert responses == [None, "keep-looking", "keep-looking"]


@pytest.mark.parametrize(("models", "lines"), [(1, 24), (11, 40)])
def test_every_response_fits_on_the_first_screen(models, lines):
    random, tables = np.random.default_rng(0), []
    for model in range(models):
        prob = split() * (1 - model / 50) if model % 3 == 0 else humble(seed=model)
        ret = random.normal(0, 3 if model % 3 == 2 else 1, DAYS)
        tables.append(agent(prob, f"agent number {model}", ret=ret, shop=np.arange(DAYS) % 4))
    reference = random.normal(size=2000)
    report = howsure.audit(pl.concat(tables), by="shop", regime="ret", reference=reference)
    text = str(report).splitlines()
    assert len(text) <= lines
    assert max(map(len, text)) <= 80
    responses = {result.response for result in report.results if result.group is None}
    assert len(responses - {None}) == min(models, 3)
    assert all(any(line.startswith(name) for line in text) for name in responses - {None})
    assert ("lower bound" in " ".join(text)) == ("stop" in responses)


def test_batches_and_dask_give_the_same_legs(cluster, tmp_path, monkeypatch):  # noqa: F811
    random = np.random.default_rng(0)
    table = networks([0.01, 1]).with_columns(x=random.normal(0, 3, 400))
    table.write_parquet(path := tmp_path / "n.parquet", row_group_size=90)
    roles = NETWORKS | {"features": "x", "reference": {"x": random.normal(size=400)}}
    whole = howsure.audit(table, **roles)
    assert whole.results[0].response == "outside"
    monkeypatch.setattr(batches, "BATCH_ROWS", 90)
    for options in ({}, {"scheduler": cluster.scheduler_address}):
        assert_same(howsure.audit(path, **roles, **options), whole)
