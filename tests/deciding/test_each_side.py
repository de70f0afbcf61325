import json
import re

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import howsure
from howsure import HowsureWarning, InputError


def lopsided(rows=6000, seed=0):
    """Its "no" calls are right, and its "yes" calls overconfident."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-2, 3, rows)
    outcome = (rng.random(rows) < expit(log_odds)) * 1
    return pl.DataFrame(
        {"prob": expit(np.where(log_odds > 0, 4, 1) * log_odds), "outcome": outcome}
    )


def errors_by_side(rule, table):
    acted = table.filter(rule.act(table))
    yes = pl.col("prob") >= 0.5
    return 1 - acted.filter(yes)["outcome"].mean(), acted.filter(~yes)["outcome"].mean()


def test_neither_side_hides_behind_the_other():
    fresh = lopsided(50_000, seed=1)
    together = howsure.decide(lopsided(), max_error=0.1, either_side=True)
    apart = howsure.decide(lopsided(), max_error=0.1, each_side=True)
    assert errors_by_side(together, fresh)[0] > 0.15
    assert all(0.05 < error < 0.1 for error in errors_by_side(apart, fresh))


def test_the_sides_share_the_risk():
    """With no errors, 0.9ⁿ first reaches 0.05 at 29 rows, and 0.025 at 36."""

    def decide(rows):
        prob, outcome = [0.99] * rows + [0.01] * 100, [1] * rows + [0] * 100
        return howsure.decide(prob=prob, outcome=outcome, max_error=0.1, each_side=True)

    assert decide(36).call(prob=[0.99, 0.6, 0.01]).tolist() == ["yes", "", "no"]
    with pytest.warns(HowsureWarning, match="safe for 'yes'"):
        rule = decide(35)
    assert rule.act(prob=[0.99, 0.01]).tolist() == [False, True]
    text = " ".join(str(rule).split())
    assert "No 'yes' call is shown" in text
    called = re.search(r"'no' where the probability is (.*?):", text)[1]
    assert f"probability share of side error no 100 {called} 100%" in text


def test_a_missing_outcome_counts_against_its_own_side():
    hidden = (pl.col("prob") > 0.5) & (pl.int_range(pl.len()) % 5 == 0)
    table = lopsided().with_columns(outcome=pl.when(~hidden).then("outcome"))
    whole = howsure.decide(lopsided(), max_error=0.1, each_side=True)
    with pytest.warns(HowsureWarning):
        rule = howsure.decide(table, max_error=0.1, each_side=True)
    assert rule.threshold == {"yes": None, "no": whole.threshold["no"]}


def test_a_saved_rule_keeps_its_sides_and_groups(tmp_path):
    table = lopsided().with_columns(site=np.arange(6000) % 2)
    rule = howsure.decide(table, by="site", max_error=0.15, each_side=True)
    assert list(rule.threshold) == ["0, yes", "0, no", "1, yes", "1, no"]
    assert rule.to_metrics()["1/no/threshold"] == rule.threshold["1, no"]
    rule.save(path := tmp_path / "rule.json")
    assert howsure.load(path).apply(table).equals(rule.apply(table))

    saved = json.loads(path.read_text())
    assert saved["format"] == 3
    saved["decisions"][0]["side"], saved["decisions"][1]["side"] = "no", "yes"
    path.write_text(json.dumps(saved))
    with pytest.raises(InputError, match="damaged"):
        howsure.load(path)


@pytest.mark.parametrize("options", [{"min_recall": 0.9}, {"max_error": 0.1, "either_side": False}])
def test_it_is_only_for_the_error_of_both_sides(options):
    with pytest.raises(InputError, match="each_side=True"):
        howsure.decide(lopsided(50), each_side=True, **options)
