"""One contract for every check, on every kind that it suits."""

import pickle
import re
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.auditing.checks.base import doubts_of_parts
from howsure.auditing.checks.registry import CHECKS
from howsure.auditing.passes import first
from howsure.forecasts.registry import KINDS
from howsure.tables import batches
from tests.samples import ROLES, assert_same, codes, sample

ROW = pl.int_range(pl.len())
SUITED = [
    (check, kind) for check in CHECKS for kind in ROLES if check.needs in KINDS[kind].abilities
]
# An interval has no lone quantile, and so few members have none in a tail.
SUITED = [
    (check, kind)
    for check, kind in SUITED
    if (check.__name__, kind) not in {("Shortfall", "interval"), ("Backtests", "ensemble")}
]
NAMES = [f"{check.__name__}-{kind}" for check, kind in SUITED]


def audited(kind, check=CHECKS[0]):
    """Overconfident runs with every role, so that each check has something to say."""
    runs = [
        sample(kind, 400, seed, sureness=3)[0].with_columns(seed=seed, id=ROW) for seed in (0, 0, 1)
    ]
    table = pl.concat(run.with_columns(seed=index) for index, run in enumerate(runs))
    table = table.with_columns(day=pl.col("id") // 4, g=pl.col("id") % 2, w=1 + pl.col("id") % 3)
    context = {"case": "id", "time": "day", "by": "g", "weight": "w", "reference": table}
    roles = sample(kind)[1] | context
    if check.__name__ == "Calendar":
        table = table.with_columns(pl.col("day").cast(pl.Date))
    elif check.given == "shortfall":
        table = table.with_columns(es=pl.col("q0.05") - 1)
        roles |= {"quantiles": "q0.05", "shortfall": "es"}
    elif check.given == "features":
        roles |= {"features": "g"}
    elif check.__name__ == "Backtests":
        roles |= {"level": 0.95 if kind == "interval" else 0.9}
    return howsure.audit(table, **roles)


def test_each_check_suits_some_kind_and_has_a_name_of_its_own():
    assert {check for check, _ in SUITED} == set(CHECKS)
    assert len({check.__name__ for check in CHECKS}) == len(CHECKS)


@pytest.mark.parametrize(("check", "kind"), SUITED, ids=NAMES)
def test_it_adds_to_the_report_and_can_be_sent_to_a_worker(check, kind, monkeypatch):
    class Watched(check):
        def test(self, sums, prepared, estimates):
            sums, prepared = pickle.loads(pickle.dumps((sums, prepared)))
            pickle.dumps(check(self.plan))
            for stratum, result in super().test(sums, prepared, estimates):
                added.append(any(result._replace(pass_survives=0)))
                yield stratum, result

    added = []
    monkeypatch.setattr(first, "CHECKS", [Watched if c is check else c for c in CHECKS])
    report = audited(kind, check)
    assert any(added)
    findings = [finding for result in report.results for finding in result.findings]
    assert all(f.message.endswith(".") and f.remedy.endswith(".") for f in findings)
    assert set(codes(report.results[0])) <= set(re.split(r"[\s:,]+", str(report)))


@pytest.mark.parametrize("kind", ROLES)
def test_the_sums_of_every_check_add_over_batches(kind, monkeypatch):
    whole = audited(kind)
    monkeypatch.setattr(batches, "BATCH_ROWS", 170)
    assert_same(audited(kind), whole)


def test_a_suspect_part_withholds_a_pass_whichever_part_is_reported():
    suspect = np.array([[False, True, True], [False, False, False]])
    tests = SimpleNamespace(suspect=suspect, growth_to_fail=lambda _, part: [2.0, 9.0, 4.0][part])
    (doubt,) = doubts_of_parts(tests, 0)
    assert (doubt.growth, doubt.leans) == (4.0, True)
    assert doubts_of_parts(tests, 1) == []
