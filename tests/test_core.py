import dataclasses
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howsure
from howsure import (
    InputError,
    aleatoric_uncertainty,
    brier_score,
    decompose_brier,
    decompose_uncertainty,
    distributional_uncertainty,
    epistemic_uncertainty,
)

CONTAINERS = [list, tuple, np.array, pd.Series, pl.Series, lambda x: pl.DataFrame({"x": x})]


def test_reference_values(shared):
    cases = json.loads((shared / "cases/uncertainty_legs.json").read_text())
    assert len(cases) == 35
    for case in cases:
        computed = getattr(howsure, case["function"])(*case["args"])
        assert computed == pytest.approx(case["expected"], abs=1e-12, rel=0), case


@pytest.mark.parametrize(
    ("file", "prob", "outcome", "published"),
    [
        ("niamey_2016", "ENS", "obs", (0.266168, 0.066072, 0.044115, 0.244211)),
        ("niamey_2016", "EPC", "obs", (0.234282, 0.022350, 0.032279, 0.244211)),
        ("niamey_2016", "EMOS", "obs", (0.232025, 0.018283, 0.030469, 0.244211)),
        ("niamey_2016", "Logistic", "obs", (0.205746, 0.017076, 0.055541, 0.244211)),
        ("solar_flares_C1_triptych", "NOAA", "rlz.C1", (0.144097, 0.006113, 0.073322, 0.211306)),
        ("solar_flares_C1_triptych", "MCSTAT", "rlz.C1", (0.192874, 0.033562, 0.051994, 0.211306)),
    ],
)
def test_published_splits(shared, file, prob, outcome, published):
    table = pd.read_csv(shared / f"data/{file}.csv")
    split = decompose_brier(table[prob], table[outcome])
    assert dataclasses.astuple(split) == pytest.approx(published, abs=5e-7)


@pytest.mark.parametrize("make", CONTAINERS)
def test_containers(make):
    assert brier_score(make([0.9, 0.7]), make([True, True])) == pytest.approx(0.05)
    assert decompose_brier(make([0.9, 0.7]), make([1, 1])).miscalibration == pytest.approx(0.05)
    split = decompose_uncertainty(
        make([1, 0]), [make([0.0, 0.5]), make([1.0, 0.5])], make([2, 3, 4]), make([-1, 0, 1])
    )
    assert dict(split) == pytest.approx(
        {"aleatoric": 1, "epistemic": 2 / 3, "distributional": 0.75}
    )


@pytest.mark.parametrize("function", [brier_score, decompose_brier])
@pytest.mark.parametrize(
    ("prob", "outcome", "message"),
    [
        ([0.5, 0.5], [1], "has 2 rows but outcomes? has 1"),
        ([], [], "no rows"),
        ([0.5, None], [1, 0], "row 1 has no value"),
        ([0.5, 0.5], [1, np.nan], "row 1 has no value"),
        ([85, 20], [1, 0], "row 0 has 85.*percent=True"),
        ([0.5, 3], [0, 1], "row 1 has 3.*logits=True"),
        ([0.5, -0.01], [1, 0], "row 1 has -0.01"),
        ([0.5, np.inf], [1, 0], "row 1 has inf"),
        ([0.5, 0.5], [1, 2], "row 1 has 2.*positive="),
        ([0.5, 0.5], [1, -1], "positive="),
        ([0.5, 0.5], ["up", "down"], "positive="),
        ([0.5, 0.5], [1, 0.5], "row 1 has 0.5"),
        ([[0.1, 0.9], [0.2, 0.8]], [1, 0], r"shape \(2, 2\)"),
        (0.5, [1, 0], "single value"),
        (pd.Series([0.1, 0.9]), pd.Series([1, 0], index=[1, 0]), "indexes"),
    ],
)
def test_bad_input(function, prob, outcome, message):
    with pytest.raises(InputError, match=message):
        function(prob, outcome)


def test_a_column_is_never_broadcast():
    assert brier_score([[0.1], [0.9]], [0, 1]) == pytest.approx(0.01)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64])
def test_brier_over_many_chunks(dtype):
    rng = np.random.default_rng(0)
    prob, outcome = rng.random(200_001), rng.integers(2, size=200_001)
    plain = np.mean((prob - outcome) ** 2)
    assert brier_score(prob, outcome.astype(dtype)) == pytest.approx(plain, rel=1e-13)
    assert brier_score(prob.astype(np.float32), outcome) == pytest.approx(plain, rel=1e-7)
    prob[-1] = 1.5
    with pytest.raises(InputError, match=r"row 200000 has 1\.5"):
        brier_score(prob, outcome.astype(dtype))


def test_split_ignores_row_order_and_takes_weights_as_repeats():
    rng = np.random.default_rng(1)
    prob, outcome = rng.random(300).round(1), rng.integers(2, size=300)
    weights, order = rng.integers(4, size=300), rng.permutation(300)
    for array in (prob, outcome, weights):
        array.flags.writeable = False
    assert decompose_brier(prob[order], outcome[order]) == decompose_brier(prob, outcome)
    repeated = dataclasses.astuple(decompose_brier(prob.repeat(weights), outcome.repeat(weights)))
    for scale in (1, 1e-300, 1e307):
        weighted = decompose_brier(prob, outcome, weights * scale)
        assert dataclasses.astuple(weighted) == pytest.approx(repeated, abs=1e-14)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "negative"), ([0, 0], "0 in every row"), ([1], "rows"), ([1, None], "no value")],
)
def test_bad_weights(weights, message):
    with pytest.raises(InputError, match=message):
        decompose_brier([0.2, 0.8], [0, 1], weights)


def test_unanimous_wrong_streams_read_low():
    streams = [[0.99] * 500] * 5
    assert brier_score(streams[0], [0] * 500) > 0.98
    assert epistemic_uncertainty(streams) == pytest.approx(1 / 501)


def test_copied_streams_read_as_low_as_one():
    streams = np.random.default_rng(0).random((5, 500))
    assert epistemic_uncertainty(streams) > 0.2
    assert epistemic_uncertainty([streams[0]] * 5) == pytest.approx(1 / 501)
    assert epistemic_uncertainty(streams[:1]) == 1 / 501


def test_humble_and_self_contradicting_forecasters_differ_only_in_the_epistemic_leg():
    outcomes, returns = [0, 1] * 100, np.sin(np.arange(200))
    humble, torn = np.full((2, 200), 0.5), np.repeat([[0.0], [1.0]], 200, axis=1)
    assert brier_score(humble.mean(axis=0), outcomes) == 0.25
    assert brier_score(torn.mean(axis=0), outcomes) == 0.25
    calm, split = (
        decompose_uncertainty(outcomes, s, returns[:50], returns) for s in (humble, torn)
    )
    assert calm.epistemic < 0.01
    assert split == dataclasses.replace(calm, epistemic=1.0)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, dict])
def test_a_frame_holds_one_stream_a_column(make):
    streams = {"a": [0.1, 0.2, 0.9], "b": [0.8, 0.2, 0.4]}
    assert epistemic_uncertainty(make(streams)) == epistemic_uncertainty(list(streams.values()))


def test_pandas_streams_are_compared_on_their_common_prefix():
    stream = pd.Series([0.1, 0.2, 0.9])
    assert epistemic_uncertainty([stream, stream[:2]]) == pytest.approx(1 / 3)
    with pytest.raises(InputError, match="indexes"):
        epistemic_uncertainty([stream, stream[::-1]])


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        ([[0.5], [0.5, 1.2]], r"signals\[1\].*row 1 has 1.2"),
        ([[0.5], [None]], "no value"),
        ([0.5, 0.6], r"pass \[stream\]"),
        (None, "list of streams"),
    ],
)
def test_bad_streams(signals, message):
    with pytest.raises(InputError, match=message):
        epistemic_uncertainty(signals)


def test_constant_series():
    assert distributional_uncertainty([0.1] * 3, [0.1] * 10) == 0
    assert distributional_uncertainty([0, 0], [0, 0]) == 0
    assert distributional_uncertainty([0.2] * 3, [0.1] * 10) == 1
    assert distributional_uncertainty([0, 2], [1, 1]) == 1
    assert distributional_uncertainty([1, 1], [0, 2]) == 0.5


@pytest.mark.parametrize("unit", [1e-300, 1e-9, -3, 1e300])
def test_units_do_not_matter(unit):
    case, reference = np.random.default_rng(0).normal(size=(2, 30))
    expected = distributional_uncertainty(case, reference)
    assert distributional_uncertainty(case * unit, reference * unit) == pytest.approx(expected)


def test_legs_refuse_bad_values():
    with pytest.raises(InputError, match=r"reference.*row 0 has no value"):
        distributional_uncertainty([1, 2], [np.nan, 1])
    with pytest.raises(InputError, match="positive="):
        aleatoric_uncertainty([1, 2])


def test_empty_split_is_a_frozen_record():
    split = decompose_uncertainty([], [], [], [])
    assert split.to_dict() == dict(split) == {"aleatoric": 0, "epistemic": 1, "distributional": 0}
    assert all(type(value) is float for value in split.to_dict().values())
    with pytest.raises(dataclasses.FrozenInstanceError):
        split.aleatoric = 1


def test_the_core_loads_no_heavy_library():
    program = """
import sys, howsure
howsure.brier_score([0.5], [1]), howsure.ConformalPredictor, howsure.PosteriorCalibrator
print(sorted({"polars", "pandas", "pydantic", "scipy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
