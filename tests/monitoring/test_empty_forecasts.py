"""A log in which some rows state nothing."""

import numpy as np
from scipy import special

import howsure


def test_rows_without_any_quantile_are_skipped():
    random, levels = np.random.default_rng(0), [0.05, 0.5, 0.95]

    def rows():
        quantiles = np.tile(special.ndtri(levels), (600, 1))
        return {
            "outcome": random.normal(size=600),
            "quantiles": quantiles,
            "quantile_level": levels,
        }

    log = rows()
    log["quantiles"][:13] = np.nan
    log["outcome"][20:25] = np.nan
    report = howsure.monitor(**log, reference=rows(), every=20, delay=0)
    assert report.to_frame()["rows"].sum() == 600 - 13 - 5
