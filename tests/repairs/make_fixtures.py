"""Save a fixture for each case that has none: python -m tests.repairs.make_fixtures

A fixture is never made again. It stands for the files that users hold.
"""

import json
import warnings
from pathlib import Path

import polars as pl

import howsure
from tests.repairs import cases

FOLDER = Path(__file__).parents[1] / "fixtures" / "repairs"


def wanted():
    """By name: how to fit each repair, some new rows, and what to ask of it."""
    found = {}
    unchanged = [(kind, "none") for kind in ("normal", "student-t", "ensemble", "quantiles")]
    for kind, method in [*cases.CASES, *unchanged]:
        asked = {"multiclass": {"sets": "adaptive"}, "binary": {}}.get(kind, {"quantiles": [0.02]})
        found[f"{kind}-{method}"] = (
            lambda kind=kind, method=method: cases.fitted(kind, method, cases.table(kind, 45)),
            cases.table(kind, 4, seed=1),
            asked,
        )

    def grouped(rows, seed):
        return cases.two_outputs(rows, seed).with_columns(g=pl.int_range(rows) % 2)

    roles = {"outcome": ["u", "v"], "mean": "{}_mean", "by": "g", "floor": {"u": -9}}
    found["joint-by-group"] = (
        lambda: howsure.fit(grouped(50, 0), **roles),
        grouped(4, 1),
        {"joint": True, "level": 0.8},
    )
    wild = cases.profiles(4, seed=1, outputs=3)
    wild[1, "y02_mean"] = -9999
    found["point-across"] = (
        lambda: howsure.fit(cases.profiles(45, outputs=3), method="across", **cases.PROFILE_ROLES),
        wild,
        {"quantiles": [0.02], "joint": True},
    )
    for kind, rows, more in (("normal", 240, {"by": "shop"}), ("binary", 120, {})):
        found[f"{kind}-boosted"] = (
            lambda kind=kind, rows=rows, more=more: cases.fitted(
                kind, "boosted", cases.with_features(kind, rows), features=["size", "day"], **more
            ),
            cases.with_features(kind, 4, seed=1).cast({"day": pl.String}),
            {},
        )

    def floored(rows, seed):
        table = cases.with_features("normal", rows, seed).cast({"day": pl.String})
        return table.with_columns(pl.col("y").clip(lower_bound=12))

    # Format 3 adds hashed labels, a scale for the tails, and widening beyond the fitted range.
    found["normal-boosted-floor"] = (
        lambda: cases.fitted(
            "normal", "boosted", floored(200, 0), features=["size", "shop"], floor=12
        ),
        floored(4, 1).with_columns(size=pl.Series([0.5, 1.5, 9.0, None])),
        {"quantiles": [0.02]},
    )
    found["multiclass-boosted"] = (
        lambda: cases.fitted(
            "multiclass",
            "boosted",
            cases.with_features("multiclass", 200),
            features=["size", "shop"],
        ),
        cases.with_features("multiclass", 4, seed=1).cast({"day": pl.String}),
        {"sets": "adaptive"},
    )
    found["lone-quantile"] = (
        lambda: howsure.fit(cases.table("quantiles", 60), outcome="y", quantiles="q0.95"),
        cases.table("quantiles", 4, seed=1),
        {},
    )
    found["long-form"] = (
        lambda: howsure.fit(cases.long_quantiles(20), **cases.LONG_ROLES),
        cases.long_quantiles(1, seed=1),
        {"side": "upper", "level": 0.7},
    )
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", howsure.HowsureWarning)
    FOLDER.mkdir(exist_ok=True)
    for name, (fit, new, asked) in wanted().items():
        if not (FOLDER / f"{name}.json").exists():
            repair = fit()
            repair.save(FOLDER / f"{name}.json")
            results = cases.added(repair, new, **asked).to_dict(as_series=False)
            record = {"new": new.to_dict(as_series=False), "asked": asked, "added": results}
            (FOLDER / f"{name}.results").write_text(json.dumps(record) + "\n")
