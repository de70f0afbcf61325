"""The rates that are tested, against counts by hand."""

import numpy as np
import pytest

from howsure.forecasts.base import Claim
from howsure.forecasts.interval import Interval
from howsure.stats.rates import (
    Rate,
    interval_rate,
    joint_rate,
    leading_claims,
    quantile_rate,
    smallest_gap,
)

OUTCOME = np.array([-1.0, 0, 1, 2, 3])


def test_an_outcome_on_a_bound_is_a_tie():
    rate = interval_rate(0.9, np.zeros(5), np.full(5, 2.0), OUTCOME)
    assert rate.stated == 0.9
    assert rate.least.tolist() == [0, 0, 1, 0, 0]
    assert rate.most.tolist() == [0, 1, 1, 1, 0]


def test_the_opposite_of_below_is_above_and_keeps_its_ties():
    above = quantile_rate(0.95, np.ones(5), OUTCOME).opposite()
    assert above.stated == 0.05
    assert above.least.tolist() == (OUTCOME > 1).tolist()
    assert above.most.tolist() == (OUTCOME >= 1).tolist()


@pytest.mark.parametrize(("least", "most", "gap"), [(0.1, 0.3, 0.1), (-3, -1, -1), (-1, 2, 0)])
def test_ties_count_as_whatever_is_nearest_the_stated_rate(least, most, gap):
    assert smallest_gap(np.array(least), np.array(most)) == gap


def test_the_favoured_side_is_the_likelier_outcome():
    favoured = Rate(np.array([0.2, 0.2, 0.7]), np.array([0.0, 1, 1])).of_favoured_side()
    assert favoured.stated == pytest.approx([0.8, 0.8, 0.7])
    assert favoured.least.tolist() == [1, 0, 1]


def test_a_row_is_jointly_covered_if_every_output_that_it_has_is():
    band = Interval(np.zeros(3), np.ones(3), 0.9)
    outcomes = [np.array([0.5, 0.5, 0.5]), np.array([0.5, 2, np.nan])]
    assert joint_rate([band, band], outcomes, 0.9).least.tolist() == [1, 0, 1]
    assert joint_rate([band, band], outcomes, 0.5) is None


def test_a_tail_leads_only_if_it_is_stated_and_lies_beyond_the_interval():
    quantiles = [Claim(0, level) for level in (0.01, 0.05, 0.5, 0.95)]
    claims = [*quantiles, Claim.around(0.9)]
    assert leading_claims(claims, 0.9, tails=[]) == [claims[-1], quantiles[2]]
    assert leading_claims(claims, 0.9, tails=claims) == [claims[-1], quantiles[2], quantiles[0]]
