"""Draw the picture of each guide, with howsure's own plots of the example tables.

Run it from the top of a clone, as `python examples/make_pictures.py [FOLDER]`.
"""

import sys
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

import howsure


def pictures() -> dict[str, Figure]:
    answers = {"data": "examples/answers.csv", "outcome": "correct", "prob": "confidence"}
    fitted, tested = {"where": "split = 'fit'"}, {"where": "split = 'test'"}
    bounds = {"lower": "{}_lower", "upper": "{}_upper", "level": 0.9}

    deliveries = "examples/deliveries.csv"
    intervals = howsure.fit(deliveries, outcome="minutes", mean="eta", **fitted).apply(deliveries)
    regression = howsure.audit(intervals, outcome="minutes", **bounds, **tested)

    returns = pl.read_csv("examples/returns.csv").with_columns((-pl.col("var")).alias("q0.01"))
    risk = howsure.audit(returns, outcome="ret", quantiles="q0.01", time="date")

    agents = howsure.audit(
        "examples/agents.csv", outcome="up", prob="p_up", model="agent", time="day"
    )
    soundings = howsure.audit("examples/soundings.csv", outcome=["rho?", "h1"], members="{}_m*")
    networks = {"outcome": "z????", "members": "{}_m*", "features": ["a?", "p?"]}
    field_repair = howsure.fit("examples/synthetics.csv", **networks, method="members")
    forecasters = howsure.audit("examples/forecasters.csv", outcome="rained", prob="p_*")
    log = howsure.monitor(
        "examples/log.csv",
        reference="examples/healthy.csv",
        outcome="minutes",
        level=0.9,
        every="1d",
        delay="2d",
    )
    houses = howsure.audit(
        "examples/houses/past.csv", outcome="price", level=0.9, features=["area", "age", "district"]
    )
    orders = howsure.monitor(
        "examples/orders/log.csv",
        reference="examples/orders/past.csv",
        outcome="returned",
        every="1d",
        delay="30d",
        features=["source", "basket"],
    )
    versions = howsure.audit(
        "examples/versions.csv",
        outcome="churned",
        prob=["current", "bold", "weaker"],
        baseline="current",
    )
    return {
        "classifier": howsure.audit(**answers).plot()["reliability"],
        "regression": regression.plot()["ranges: outcomes inside the 90% interval, by prediction"],
        "value-at-risk": risk.plot()["breaches: 1% quantile"],
        "trading-agents": agents.plot()["reliability: erratic"],
        "inversion": soundings.plot()["pit: h1"],
        "inversion-section": field_repair.plot("examples/profile.csv", along="km")["section"],
        "compare": forecasters.plot()["differences"],
        "automate": howsure.decide(**answers, max_error=0.05, **fitted).plot()["error"],
        "hub": howsure.audit("examples/hub").plot()["coverage: team-flu"],
        "monitor": log.plot()["timeline"],
        "features": houses.plot()["slices"],
        "late-outcomes": orders.plot()["shifts: source"],
        "gate": versions.plot()["split"],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "docs/guides")
    for name, figure in pictures().items():
        figure.savefig(folder / f"{name}.png", dpi=130, facecolor="white")
