"""A seeded table for each kind of forecast, and ways to compare reports."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, ndtr, ndtri, softmax

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
ROLES = {
    "binary": {"prob": "p"},
    "multiclass": {"classes": "p_*"},
    "normal": {"mean": "mu", "sd": "sd"},
    "student-t": {"mean": "mu", "sd": "sd", "df": "nu"},
    "ensemble": {"members": "m?"},
    "quantiles": {"quantiles": "q*"},
    "interval": {"lower": "lo", "upper": "hi", "level": 0.9},
    "pit": {"pit": "y"},
}
REPAIRABLE = [kind for kind in ROLES if kind != "pit"]
NUMBER_KINDS = ("normal", "ensemble", "quantiles", "interval")


def sample(kind, rows=600, seed=0, sureness=1.0):
    """A table and its roles: calibrated at a `sureness` of 1, overconfident above."""
    random = np.random.default_rng(seed)
    if kind == "binary":
        logits = random.normal(0, 1.2, rows)
        columns = {"y": (random.random(rows) < expit(logits)) * 1, "p": expit(logits * sureness)}
    elif kind == "multiclass":
        logits, labels = random.normal(0, 1.2, (rows, 3)), np.array(["cat", "dog", "owl"])
        stated = softmax(logits * sureness, axis=1)
        columns = {"y": labels[(logits + random.gumbel(size=(rows, 3))).argmax(axis=1)]}
        columns |= {f"p_{label}": stated[:, i] for i, label in enumerate(labels)}
    elif kind == "pit":
        return pl.DataFrame({"y": ndtr(random.normal(0, sureness, rows))}), dict(ROLES[kind])
    elif kind == "student-t":
        mean, sd, df = (random.uniform(*ends, rows) for ends in ((5, 15), (0.5, 2), (3, 12)))
        outcome = mean + sd * np.sqrt(1 - 2 / df) * random.standard_t(df)
        columns = {"y": outcome, "mu": mean, "sd": sd / sureness, "nu": df}
    else:
        mean, true_sd = random.normal(10, 3, rows), random.uniform(0.5, 2, rows)
        outcome, sd = random.normal(mean, true_sd), true_sd / sureness
        forecasts = {
            "normal": {"mu": mean, "sd": sd},
            "ensemble": {f"m{i}": random.normal(mean, sd) for i in range(7)},
            "quantiles": {f"q{level}": mean + sd * ndtri(level) for level in LEVELS},
            "interval": {"lo": mean + sd * ndtri(0.05), "hi": mean + sd * ndtri(0.95)},
        }
        columns = {"y": outcome} | forecasts[kind]
    return pl.DataFrame(columns), {"outcome": "y"} | ROLES[kind]


def unit_normal(rows=600, seed=0, **columns):
    random = np.random.default_rng(seed)
    mean = random.normal(size=rows).round(2)
    outcome = mean + random.normal(size=rows).round(2)
    return pl.DataFrame({"mean": mean, "sd": 1.0, "outcome": outcome, **columns})


def dates_from(count, start="2022-03-01"):
    return np.datetime64(start) + np.arange(count)


def with_notices(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call(*arguments, **options)
    return result, " ".join(str(notice.message) for notice in caught)


def flags(roles):
    return " ".join(f"--{role.replace('_', '-')} '{value}'" for role, value in roles.items())


def codes(result):
    return [finding.code for finding in result.findings]


def figures(report, parts=("value", "low", "high")):
    """Every number of a report, by its place."""
    by_place = {}
    for result in report.results:
        place = result.model, result.output, str(result.group)
        for name, metric in result.metrics.items():
            by_place |= {(*place, name, part): getattr(metric, part) for part in parts}
    for comparison in report.comparisons:
        by_place |= {
            (comparison.a, comparison.b, comparison.output, str(comparison.group), part): getattr(
                comparison, part
            )
            for part in parts
        }
    return {place: figure for place, figure in by_place.items() if figure is not None}


def assert_same(report, expected, tolerance=1e-9):
    assert figures(report) == pytest.approx(figures(expected), rel=tolerance, abs=tolerance)

    def outline(audit):
        return [
            (r.verdict, r.rows, r.skipped, r.effective_rows, r.units, codes(r))
            for r in audit.results
        ]

    assert (report.verdict, outline(report)) == (expected.verdict, outline(expected))
