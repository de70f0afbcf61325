import re

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import InputError
from tests.samples import codes


def runs(streams, outcome, **more):
    frames = [
        pl.DataFrame(
            {"time": np.arange(len(p)), "seed": seed, "p": p, "y": outcome[: len(p)]}
        ).with_columns(**{k: v[: len(p)] for k, v in more.items()})
        for seed, p in enumerate(streams)
    ]
    return pl.concat(frames)


def test_the_legs_are_those_of_the_core_functions():
    random = np.random.default_rng(0)
    streams, outcome = random.random((3, 300)), random.random(300) < 0.3
    returns, reference = random.normal(size=300), random.normal(1, 2, 900)
    result = howsure.audit(
        runs(streams, outcome, ret=returns), regime="ret", reference=reference
    ).results[0]
    expected = howsure.decompose_uncertainty(outcome, streams, returns, reference)
    assert {leg.name: leg.value for leg in result.legs} == pytest.approx(vars(expected))
    assert {"replicates-disagree", "out-of-reference"} <= set(codes(result))
    assert [re.split("[:,.]", leg.advice)[0] for leg in result.legs] == [
        "More rows will not remove this noise",
        "Keep looking",
        "Outside the reference",
    ]


def test_streams_of_unequal_length_are_compared_on_their_common_cases():
    random = np.random.default_rng(0)
    streams = [random.random(n) for n in (300, 200, 250)]
    result = howsure.audit(runs(streams, random.random(300) < 0.5)).results[0]
    assert result.metrics["epistemic"].value == pytest.approx(
        howsure.epistemic_uncertainty(streams)
    )


def test_one_stream_is_not_measured_and_the_role_is_named():
    result = howsure.audit(runs([np.full(50, 0.4)], np.arange(50) % 2)).results[0]
    assert not {"epistemic", "distributional"} & set(result.metrics)
    assert [leg.value for leg in result.legs[1:]] == [None, None]
    assert "--replicate" in result.legs[1].advice
    assert "--reference" in result.legs[2].advice


def test_runs_that_agree_and_are_wrong_read_low_and_are_named():
    random = np.random.default_rng(0)
    streams = random.choice([0.1, 0.9], 500) + random.normal(0, 0.01, (4, 500))
    result = howsure.audit(runs([*streams, streams[0]], random.random(500) < 0.5)).results[0]
    assert result.metrics["epistemic"].value < 0.01
    assert {"confidently-wrong", "replicates-identical"} <= set(codes(result))
    assert "4 distinct streams among 5" in result.legs[1].beside


def test_a_perfect_forecaster_leaves_no_noise():
    outcome = np.arange(100) % 2
    leg = howsure.audit(outcome=outcome, prob=outcome).results[0].legs[0]
    assert (leg.value, leg.beside[:5]) == (1, "0.000")


def test_a_constant_series_is_constant_despite_rounding():
    table = runs([np.full(3, 0.4)] * 3, np.arange(3) % 2, ret=np.full(3, 0.1))
    for level, expected in ((0.1, 0), (0.2, 1)):
        result = howsure.audit(table, regime="ret", reference=[level] * 10).results[0]
        assert result.metrics["distributional"].value == expected


def test_a_reference_of_replicates_counts_each_case_once():
    random = np.random.default_rng(0)
    outcome, returns, earlier = np.arange(40) % 2, random.normal(size=40), random.normal(size=40)
    table, reference = (runs(random.random((3, 40)), outcome, ret=r) for r in (returns, earlier))
    result = howsure.audit(table, regime="ret", reference=reference).results[0]
    expected = howsure.distributional_uncertainty(returns, earlier)
    assert result.metrics["distributional"].value == pytest.approx(expected)


def test_a_group_is_compared_with_its_own_rows_of_the_reference():
    def table(rows, seed):
        site = np.arange(rows) % 2
        outcome = np.random.default_rng(seed).normal(site * 100)
        return pl.DataFrame({"site": site, "y": outcome, "mean": site * 100, "sd": 1})

    report = howsure.audit(table(400, 0), by="site", reference=table(4000, 1))
    assert all(result.metrics["distributional"].value < 0.2 for result in report.results)


def test_a_reference_without_the_series_is_refused():
    with pytest.raises(InputError, match=r"reference must hold the outcome.*regime="):
        howsure.audit({"y": [1], "p": [0.5]}, reference={"ret": [0.1, 0.2]})


def test_a_run_cut_short_does_not_decide_the_leg_or_a_comparison():
    random = np.random.default_rng(0)
    outcome, streams = random.random(2000) < 0.5, random.random((5, 2000))
    humble = runs(0.5 + streams / 100, outcome).with_columns(model=pl.lit("b"))
    whole, patchy = (
        howsure.audit(pl.concat([runs(s, outcome).with_columns(model=pl.lit("a")), humble]))
        for s in (streams, [*streams, np.array([1.0])])
    )
    epistemic = [report.results[0].metrics["epistemic"].value for report in (whole, patchy)]
    assert epistemic[1] == pytest.approx(epistemic[0], abs=0.002)
    assert patchy.comparisons[0].low == pytest.approx(whole.comparisons[0].low, abs=0.002)


def values(result):
    return {leg.name: leg.value for leg in result.legs}


def test_the_legs_of_numbers_are_the_same_from_members_and_from_replicates():
    random = np.random.default_rng(0)
    outcome = random.normal(0, 2, 300)
    members = (outcome + random.normal(size=300))[:, None] + random.normal(size=(300, 4))
    variance, error = members.var(axis=1).mean(), ((members.mean(axis=1) - outcome) ** 2).mean()
    expected = {
        "aleatoric": error / outcome.var(),
        "epistemic": variance / (variance + error),
        "distributional": None,
    }
    table = runs(members.T, outcome).rename({"p": "mean"}).with_columns(sd=1)
    halves = pl.concat(
        pl.DataFrame(members[:, part], ["m0", "m1"]).with_columns(
            y=outcome, case=np.arange(300), seed=seed
        )
        for seed, part in enumerate(([0, 1], [2, 3]))
    )
    for report in (
        howsure.audit(outcome=outcome, members=members, reruns=True),
        howsure.audit(table),
        howsure.audit(halves, members="m?", reruns=True),
    ):
        (result,) = report.results
        assert values(result) == pytest.approx(expected)
        assert result.metrics["rmse_of_mean"].value == pytest.approx(error**0.5)
        assert result.metrics["rmse_of_run"].value == pytest.approx((variance + error) ** 0.5)


def test_members_are_runs_only_if_the_user_says_so():
    members = np.random.default_rng(0).normal(size=(50, 3))
    outcome, copied = members.sum(axis=1), members[:, [0, 1, 2, 0]]
    result = howsure.audit(outcome=outcome, members=members).results[0]
    assert (values(result)["epistemic"], result.response) == (None, None)
    assert "--reruns" in result.legs[1].advice
    result = howsure.audit(outcome=outcome, members=copied, reruns=True).results[0]
    assert "3 distinct streams among 4" in result.legs[1].beside
    with pytest.raises(InputError, match="no members"):
        howsure.audit(outcome=[0, 1], prob=[0.5, 0.5], reruns=True)


def test_the_legs_of_classes():
    random = np.random.default_rng(0)
    probs, outcome = random.dirichlet([2, 2, 2], (4, 300)), random.choice(3, 300, p=[0.6, 0.3, 0.1])
    table = runs(probs[..., 0], outcome).rename({"p": "p0"})
    table = table.with_columns(p1=probs[..., 1].ravel(), p2=probs[..., 2].ravel())
    result = howsure.audit(table, classes="p?").results[0]
    of_mean = ((probs.mean(axis=0) - np.eye(3)[outcome]) ** 2).sum(axis=1).mean()
    assert result.metrics["brier_of_mean"].value == pytest.approx(of_mean)
    assert values(result)["epistemic"] == pytest.approx(1 - of_mean / result.metrics["brier"].value)
    gini = 1 - ((np.bincount(outcome) / 300) ** 2).sum()
    assert values(result)["aleatoric"] == pytest.approx(gini * 3 / 2)


def test_a_lone_tail_has_no_best_guess_and_so_no_leg():
    random = np.random.default_rng(0)
    table = runs(random.normal(-2, 0.1, (3, 200)), random.normal(size=200)).rename({"p": "q0.05"})
    assert set(values(howsure.audit(table, quantiles="q0.05").results[0]).values()) == {None}


def with_features(rows, seed, moved=0.0, new_shop=0.0):
    """A share of the rows has `moved` far along x1, or is of a shop that was never seen."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3))
    x[:, 1] += 8 * (random.random(rows) < moved)
    shop = np.where(random.random(rows) < new_shop, "new", random.choice(["a", "b"], rows))
    table = pl.DataFrame(x, ["x0", "x1", "x2"]).with_columns(shop=shop)
    return table.with_columns(y=random.normal(size=rows), mean=0, sd=1)


@pytest.mark.parametrize(
    ("change", "leg", "cause"),
    [({}, 0, None), ({"moved": 0.4}, 0.4, "'x1'"), ({"new_shop": 0.3}, 0.3, "'shop'")],
)
def test_the_leg_of_features_is_the_share_of_rows_from_elsewhere(change, leg, cause):
    reference = with_features(2000, 1).drop("y", "mean", "sd")
    table = with_features(1000, 0, **change)
    result = howsure.audit(table, features=["x?", "shop"], reference=reference).results[0]
    assert values(result)["distributional"] == pytest.approx(leg, abs=0.05)
    assert result.response == ("outside" if cause else None)
    assert cause is None or result.response_reason.endswith(f"{cause}.")


def test_features_may_be_arrays():
    table, reference = with_features(300, 0, moved=0.5), with_features(300, 1)
    x, earlier = (frame.select("x0", "x1", "x2").to_numpy() for frame in (table, reference))
    roles = {"outcome": table["y"], "mean": table["mean"], "sd": table["sd"]}
    assert howsure.audit(**roles, features=x, reference=earlier).results[0].response == "outside"


def test_a_group_that_is_rare_in_the_reference_is_not_outside_it():
    rare = pl.when(pl.col("x1") > 4).then(pl.lit("rare")).otherwise(pl.lit("usual"))
    table, reference = (with_features(4000, seed, 0.02).with_columns(g=rare) for seed in (0, 1))
    report = howsure.audit(table, features=["x?", "g"], by="g", reference=reference.drop("y"))
    assert {result.response for result in report.results} == {None}


def test_features_that_cannot_be_compared_are_named():
    table = with_features(200, 0)
    report = howsure.audit(table, features="x?", reference=with_features(30, 1).drop("x2"))
    assert any("lacks" in note and "'x2'" in note for note in report.notes)
    assert any("too few rows" in note for note in report.notes)
