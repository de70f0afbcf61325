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
