import numpy as np
import pytest
from scipy.special import ndtri

import howsure
from tests.samples import codes

OUTCOME = np.random.default_rng(0).normal(size=(8000, 3)) * [1, 10, 100]


def band(each_covers):
    half = np.ones_like(OUTCOME) * ndtri((1 + each_covers) / 2) * [1, 10, 100]
    return {"outcome": OUTCOME, "lower": -half, "upper": half, "level": 0.9}


def test_joint_coverage_is_shown_and_judged_only_where_promised():
    roles = band(0.9)
    report = howsure.audit(**roles)
    joint = report.results[-1]
    assert (joint.output, report.verdict) == ("(all)", "pass")
    assert joint.metrics["coverage"].value == (np.abs(OUTCOME) <= roles["upper"]).all(axis=1).mean()
    assert joint.metrics["width"].value == pytest.approx(2 * ndtri(0.95) * 10)
    assert joint.pictures.profile.outcome.tolist() == OUTCOME[:3].tolist()

    report = howsure.audit(**roles, joint=True)
    assert (report.verdict, codes(report.results[-1])) == ("fail", ["overconfident"])


def test_the_outputs_of_a_joint_band_may_cover_more_than_its_level():
    roles = band(0.9 ** (1 / 3))
    assert howsure.audit(**roles).verdict == "fail"
    report = howsure.audit(**roles, joint=True)
    assert report.verdict == "pass"
    assert not any(result.findings for result in report.results)


def test_members_of_several_outputs():
    random = np.random.default_rng(1)
    members = random.normal(size=(8000, 3, 9)) * np.array([1, 10, 30])[:, None]
    report = howsure.audit(outcome=OUTCOME, members=members)
    assert [result.verdict for result in report.results] == ["pass", "pass", "fail", "fail"]
    expected = howsure.scores.crps_ensemble(members[:, 1], OUTCOME[:, 1]).mean()
    assert report.results[1].metrics["crps"].value == pytest.approx(expected)


def test_several_events():
    random = np.random.default_rng(1)
    prob = random.random((9000, 2))
    report = howsure.audit(outcome=random.random((9000, 2)) < prob, prob=prob)
    assert [result.verdict for result in report.results] == ["pass"] * 3
    assert "all outputs" in str(report)


@pytest.mark.parametrize("output", [0, 1, 2])
def test_outcomes_missing_from_any_one_output_can_overturn_a_joint_fail(output):
    # Three rows in five lack this output, and only 77% of all rows are inside every interval.
    outcome = OUTCOME.copy()
    outcome[np.arange(8000) % 5 < 3, output] = np.nan
    report = howsure.audit(**band(0.9) | {"outcome": outcome}, joint=True)
    assert report.results[-1].verdict == "unsure"
