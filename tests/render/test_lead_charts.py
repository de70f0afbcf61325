"""A page opens with the picture that shows what explains its verdict, and shows it once."""

import html
import re

import numpy as np
import polars as pl
import pytest

import howsure
from tests.monitoring.logs import log, watch
from tests.render.reports import of_kind, page_of, with_fault
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def lead_of(result):
    """The labels of its panels, which no later picture has."""
    page = page_of(result)
    lead = re.search(r'</section>\s*<div class="pictures lead">(.*?)</figure>', page, re.DOTALL)
    lead, rest = (
        dict.fromkeys(map(html.unescape, re.findall(r'<svg aria-label="([^"]*)"', part)))
        for part in (lead[1], page[lead.end() :])
    )
    assert not lead.keys() & rest.keys()
    return list(lead)


@pytest.mark.parametrize(
    ("case", "title"),
    [
        ("wrong-in-range", "Does it hold across its range?"),
        ("wrong-in-slice", "For which rows is it wrong?"),
        ("changed-over-time", "Does it hold over time?"),
        ("misses-cluster", "When was each tail breached?"),
        ("group", "How far off is each group?"),
        ("many outputs", "Does it hold all along"),
    ],
)
def test_each_fault_has_its_picture(case, title):
    assert lead_of(with_fault(case))[0].startswith(title)


@pytest.mark.parametrize(("sureness", "rows"), [(2.0, 1500), (1.0, 30_000), (1.0, 60)])
def test_probabilities_lead_with_reliability_whatever_the_verdict(sureness, rows):
    assert lead_of(of_kind("binary", sureness, rows)) == ["Does it happen as often as stated?"]


def test_a_breached_value_at_risk_leads_with_its_zones_or_if_short_its_breaches():
    table = pl.DataFrame({"y": np.random.default_rng(0).normal(size=2000), "q0.01": -1.7})
    report = howsure.audit(table.with_row_index("day"), outcome="y", quantiles="q*", time="day")
    assert lead_of(report) == ["Which Basel zone was it in?: 1% quantile"]
    report = howsure.audit(table.head(250).with_row_index("day"), quantiles="q*", time="day")
    assert lead_of(report) == ["When was each tail breached?: 1% quantile"]


def test_of_several_models_it_is_the_one_that_fails():
    table = sample("binary", 3000)[0].with_columns(contrary=1 - pl.col("p"))
    report = howsure.audit(table, outcome="y", prob=["p", "contrary"])
    assert lead_of(report) == ["Does it happen as often as stated?: contrary"]


def test_the_failing_rows_have_the_first_tile():
    report = with_fault("wrong-in-slice")
    tile = re.search(r'"tiles">.*?<dt>(.*?)</dt>.*?(\d+)%', page_of(report), re.DOTALL)
    assert tile[1] == "Wrong in a slice of rows"
    assert int(tile[2]) == round(100 * report.results[0].slices[0].observed)


def test_a_repair_leads_with_before_and_after_or_with_the_group_that_it_fails():
    table, roles = sample("binary", 1500, sureness=2.5)
    stages = [label.split(": ")[1] for label in lead_of(howsure.fit(table, **roles))]
    assert stages == ["before", "after"]
    row = np.arange(6000)
    outcome = np.random.default_rng(0).normal(size=6000) * (1 + 4 * (row > 3000) * (row % 10 == 0))
    repair = howsure.fit(outcome=outcome, mean=row * 0, time=row, by=row % 10, method="conformal")
    assert lead_of(repair) == ["After the repair: Which groups fall short?"]


def test_a_monitor_leads_with_the_group_in_alarm_and_a_rule_with_its_curve():
    calm, wild = log([0.93] * 40), log([1] * 20 + [1.7] * 20)
    assert lead_of(watch(calm, by="site")) == ["Calibration over time"]
    east = pl.col("site") == "east"
    mixed = pl.concat([wild.filter(east).gather_every(5), calm.filter(~east)])
    report = watch(mixed, by="site")
    assert report.alarm.group == {"site": "east"}
    assert lead_of(report) == ["The group in alarm: site east"]
    table, roles = sample("binary", 1500)
    assert lead_of(howsure.decide(table, max_error=0.3, **roles)) == ["How far can it go?"]
