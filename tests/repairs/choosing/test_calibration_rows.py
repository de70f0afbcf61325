"""Without cross-fitting, the rows that chose a method do not set its thresholds."""

import numpy as np
import pytest

import howsure

ROWS, HELD_OUT = 600, 200


def has_bound_for(repair, forecast, calibration_rows):
    """Whether it has that many: a bound at the level n / (n + 1) is the largest of n scores."""
    level = calibration_rows / (calibration_rows + 1) - 1e-6
    _, _, upper = repair.intervals(**forecast, level=level, side="upper")
    return bool(np.isfinite(upper).all())


def assert_calibration_rows(repair, forecast, rows):
    assert has_bound_for(repair, forecast, rows)
    with pytest.warns(howsure.HowsureWarning):
        assert not has_bound_for(repair, forecast, rows + 1)


def test_a_winner_that_fits_nothing_still_uses_only_the_held_out_rows():
    random = np.random.default_rng(0)
    size = np.exp(random.normal(size=ROWS))
    outcome, forecast = size * random.normal(size=ROWS), {"lower": -size / 2, "upper": size / 2}

    chosen = howsure.fit(outcome=outcome, **forecast, level=0.9, cross_fit=False)
    named = howsure.fit(outcome=outcome, **forecast, level=0.9, method="proportional")

    assert chosen.method == "proportional"
    assert_calibration_rows(chosen, forecast, HELD_OUT)
    assert_calibration_rows(named, forecast, ROWS)


def test_a_winner_that_fits_parameters_uses_only_the_held_out_rows():
    random = np.random.default_rng(0)
    forecast = {"mean": random.normal(size=ROWS), "sd": np.ones(ROWS)}

    repair = howsure.fit(
        outcome=3 * forecast["mean"] + random.normal(size=ROWS), **forecast, cross_fit=False
    )

    assert repair.method in ("regression", "smooth")
    assert_calibration_rows(repair, forecast, HELD_OUT)


def test_by_default_every_row_gives_the_thresholds_and_the_promise_says_so():
    random = np.random.default_rng(0)
    forecast = {"mean": random.normal(size=ROWS), "sd": np.ones(ROWS)}
    outcome = 3 * forecast["mean"] + random.normal(size=ROWS)

    repair = howsure.fit(outcome=outcome, **forecast)

    assert_calibration_rows(repair, forecast, ROWS)
    assert "approximate" in repair.story.guarantee
    for exact in ({"cross_fit": False}, {"method": "conformal"}):
        story = howsure.fit(outcome=outcome, **forecast, **exact).story
        assert "approximate" not in story.guarantee
