import numpy as np
import pytest

from howsure.render.digits import rounded_cell, supported_format
from howsure.stats.estimates import Metric


@pytest.mark.parametrize(
    ("metric", "written"),
    [
        (Metric(0.201231, 0.1904, 0.212), "0.201"),
        (Metric(0.201231, 0.1, 0.3), "0.20"),
        (Metric(329.45, 100, 900), "329"),
        (Metric(123456.7, 120000, 130000), "123,000"),
        (Metric(0.0123456), "0.0123"),
        (Metric(1.23456e-12, 1e-12, 2e-12), "1.23e-12"),
        (Metric(np.inf), "inf"),
    ],
)
def test_figures_have_the_digits_that_their_intervals_support(metric, written):
    assert supported_format([metric])(metric.value) == written


def test_a_small_figure_is_not_rounded_away_beside_large_ones():
    column = [Metric(41.4, 30, 52), Metric(20831, 9000, 32000), Metric(28483, 9000, 48000)]
    assert [rounded_cell("wis", metric, column).text for metric in column] == [
        "41",
        "20,831",
        "28,483",
    ]
    column[0] = Metric(0.0414, 0.03, 0.052)
    assert rounded_cell("wis", column[0], column).text == "0.041"
