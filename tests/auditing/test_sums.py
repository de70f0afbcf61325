"""Many tracks in stacks give what they give one at a time."""

import numpy as np
import pytest

import howsure
from howsure.auditing.passes import sums
from tests.samples import assert_same

ROWS, OUTPUTS = 400, 9


def forecasts(kind):
    random = np.random.default_rng(0)
    mean = random.normal(size=(ROWS, OUTPUTS))
    sd = random.uniform(0.5, 2, mean.shape)
    outcome = mean + sd * random.normal(size=mean.shape) * np.linspace(0.6, 2, OUTPUTS)
    outcome[:, 2:4], outcome[:50, 5], sd[:, 6] = outcome[:, 2:4].round(), np.nan, 1
    mean[-30:, 7] = np.nan
    if kind == "normal":
        return {"outcome": outcome, "mean": mean, "sd": sd}
    if kind == "side by side":
        return {"outcome": outcome[:, 0], "mean": mean, "sd": sd}
    spread = mean[..., None] + sd[..., None] * np.array([-2.3, -1.6, 0, 1.6, 2.3])
    if kind == "members":
        return {"outcome": outcome, "members": spread}
    spread[:20, 1, 0] = np.nan
    return {
        "outcome": outcome,
        "quantiles": spread,
        "quantile_level": [0.01, 0.05, 0.5, 0.95, 0.99],
    }


ROW = np.arange(ROWS)
EVIDENCE = [
    {},
    {"time": ROW // 2, "by": ROW % 2, "weight": 1 + ROW % 3},
    {"model": ROW % 2, "replicate": ROW // 2 % 2, "case": ROW // 4, "cluster": ROW // 8},
]


@pytest.mark.parametrize("kind", ["normal", "side by side", "members", "quantiles"])
@pytest.mark.parametrize("roles", EVIDENCE)
def test_stacks_change_no_result(kind, roles, monkeypatch):
    if kind == "side by side":
        roles = {role: values for role, values in roles.items() if role != "model"}
        roles |= {"case": ROW // 2, "replicate": ROW % 2} if "case" in roles else {}
    stacked, laid = [], sums.TrackStack.of
    monkeypatch.setattr(sums.TrackStack, "of", lambda *a: stacked.append(len(a[1])) or laid(*a))
    found = howsure.audit(**forecasts(kind), **roles)
    assert max(stacked) > 4
    monkeypatch.setattr(sums, "_FEWEST_TRACKS", 100)
    assert_same(found, howsure.audit(**forecasts(kind), **roles))
