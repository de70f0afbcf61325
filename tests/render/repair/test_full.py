import html
import re

import numpy as np
import pytest

import howsure
from howsure.render.digits import rounded_cell
from tests.render.reports import page_of
from tests.samples import REPAIRABLE, sample

pytestmark = pytest.mark.filterwarnings("ignore::howsure.errors.HowsureWarning")


def panels(page):
    return re.findall(r'<svg aria-label="[^"]*\?: ([^"]*)"', page)


@pytest.mark.parametrize("kind", REPAIRABLE)
def test_before_and_after_stand_side_by_side(kind):
    table, roles = sample(kind, 1500, sureness=2.5)
    repair = howsure.fit(table, **roles)
    page, (trial,) = page_of(repair), repair.story.trials
    assert panels(page) in (["before", "after"], ["before", "after"] * 2)
    assert f'class="answer {trial.after}"' in page
    assert repair.story.accounts[0].meaning in html.unescape(page)
    numbers = page[page.index("The numbers") :]
    for change in trial.changes:
        pair = change.before, change.after
        before, after = (rounded_cell(change.metric, metric, pair).text for metric in pair)
        assert re.search(rf">{before}<.*>{after}<", numbers)


def test_a_loaded_repair_has_the_figures_and_says_why_no_pictures(tmp_path):
    table, roles = sample("binary", 900, sureness=2.5)
    repair = howsure.fit(table, **roles)
    repair.save(tmp_path / "repair.json")
    fresh, loaded = (page_of(r) for r in (repair, howsure.load(tmp_path / "repair.json")))
    assert re.findall("<td.*", loaded) == re.findall("<td.*", fresh) != []
    assert not panels(loaded)
    assert "not the pictures" in loaded


def test_a_point_forecast_has_only_an_after():
    outcome = np.random.default_rng(0).normal(size=600)
    page = page_of(howsure.fit(outcome=outcome, mean=outcome * 0))
    assert set(panels(page)) == {"after"}


def test_too_few_rows_are_not_called_checked():
    repair = howsure.fit(outcome=range(-7, 7), mean=[0] * 14, method="conformal")
    assert "Not checked" in page_of(repair)
    assert "Not checked" in repair._repr_html_()


def test_a_repair_that_fails_on_later_rows_says_so():
    time = np.arange(6000)
    outcome = np.random.default_rng(0).normal(size=6000) * np.where(time < 3000, 1, 6)
    repair = howsure.fit(outcome=outcome, mean=time * 0, sd=time * 0 + 1, time=time)
    page = page_of(repair)
    assert 'class="answer fail"' in page
    assert "Do not rely on it" in page
    assert "overconfident" in page


def test_a_repair_that_does_harm_says_so_in_the_text_and_on_the_page():
    random = np.random.default_rng(0)
    sd = random.choice([0.1, 10], 3000)
    roles = {"outcome": sd * random.normal(size=3000), "mean": 0 * sd, "sd": sd}
    for method, harms in (("residuals", True), ("auto", False)):
        repair = howsure.fit(**roles, method=method)
        page, text = page_of(repair), " ".join(str(repair).split())
        said = "clearly worse on the held-out rows: CRPS rose from"
        assert (said in text) == (said in page) == ("Worse after repair" in page) == harms
        assert ("Repair.apply" in page) != harms
