"""Seeded reports that between them call for every chart, and ways to read their pages."""

import html
import re
import tempfile
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import howsure
from tests.monitoring.logs import REFERENCE, log, watch, without_outcomes
from tests.samples import sample

AWKWARD_NAMES = ("<script>alert(1)</script>", "[bold]", "$x^$", "\x1b[31mred", "東京", "_quiet")
AS_SHOWN = tuple(name.replace("\x1b", "\\x1b") for name in AWKWARD_NAMES)


@cache
def of_kind(kind, sureness=2.0, rows=1500):
    table, roles = sample(kind, rows, sureness=sureness)
    return howsure.audit(table, **roles)


def agents_table(names, days=150, seeds=2):
    random = np.random.default_rng(0)
    model, seed, day = np.indices((len(names), seeds, days)).reshape(3, -1)
    return pl.DataFrame(
        {
            "model": np.array(names)[model],
            "seed": seed,
            "date": [date(2024, 1, 1) + timedelta(days=int(n)) for n in day],
            "prob": random.random(len(day)),
            "outcome": random.integers(2, size=days)[day],
            names[0]: np.array(names)[day % len(names)],
        }
    )


@cache
def of_agents(names=("bold", "shy")):
    """The names are those of the models, of the groups and, the first, of the grouping column."""
    return howsure.audit(agents_table(names), replicate="seed", by=names[0])


@cache
def of_outputs(names=("depth", "width"), joint=False):
    random = np.random.default_rng(0)
    columns = {}
    for name in names:
        half = random.uniform(1, 3, 300)
        columns |= {name: random.normal(size=300), f"{name} lo": -half, f"{name} hi": half}
    roles = {"lower": "{} lo", "upper": "{} hi", "level": 0.9, "joint": joint}
    return howsure.audit(pl.DataFrame(columns), outcome=list(names), **roles)


@cache
def with_fault(case, rows=6000):
    """A normal forecast whose errors are too large only where `case` says."""
    random, row = np.random.default_rng(0), np.arange(rows)
    mean, shop = random.normal(size=rows), row % 12
    if case == "many outputs":
        outcome = random.normal(size=(200, 20)) * np.linspace(1, 3, 20)
        return howsure.audit(outcome=outcome, mean=outcome * 0, sd=outcome * 0 + 1)
    wrong, roles = {
        "wrong-in-range": (mean > 1.3, {}),
        "wrong-in-slice": (shop == 0, {"features": "shop"}),
        "group": (shop == 0, {"by": "shop"}),
        "changed-over-time": (row > 0.9 * rows, {"time": "day"}),
        "misses-cluster": (row % 300 < 30, {"time": "day"}),
    }[case]
    outcome = mean + random.normal(size=rows) * np.where(wrong, 2.2, 0.9)
    table = pl.DataFrame({"y": outcome, "lo": mean - 1.96, "hi": mean + 1.96})
    table = table.with_columns(day=row, shop=np.char.add("shop ", shop.astype(str)))
    return howsure.audit(table, outcome="y", lower="lo", upper="hi", level=0.95, **roles)


@cache
def fails_only_lately(rows=1500):
    """A repair of probabilities whose event grows rarer, so that it is right only on average."""
    random, day = np.random.default_rng(0), np.arange(rows)
    prob = random.uniform(0.3, 0.7, rows)
    outcome = random.random(rows) < prob - 0.2 * (day > 0.67 * rows)
    return howsure.fit(outcome=outcome, prob=prob, time=day)


def _oddly_named(frame):
    name = "<script>alert(1)</script> $x^$ `\x1b[2J" + "long" * 30
    return frame.with_columns(pl.col("site").replace("east", name))


@cache
def of_busy_log():
    frame = log([1] * 100 + [1.8] * 20 + [1] * 100 + [1.8] * 20, rows=60)
    late = without_outcomes(frame, (pl.col("m0") > 2) & (pl.col("date") > pl.date(2024, 8, 24)))
    options = {"by": "site", "regime": "m0", "delay": "3d"}
    return watch(_oddly_named(late), reference=_oddly_named(REFERENCE), **options)


def page_of(result):
    with tempfile.TemporaryDirectory() as folder:
        result.to_html(path := Path(folder) / "page.html")
        return path.read_text("utf-8")


@cache
def page_of_kind(kind):
    return page_of(of_kind(kind))


def text_of(page):
    body = re.sub(r"<style>.*?</style>|<svg.*?</svg>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", body)).split())
