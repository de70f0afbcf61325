"""With many groups or outputs, tests stand in for contests, and choose about as well."""

import numpy as np
import pytest
from scipy.special import expit

import howsure
from howsure import scores
from howsure.repairs.choosing import selection

GROUPS, ROWS = 12, 900


def numbers(seed):
    random, by = np.random.default_rng(seed), np.arange(GROUPS * ROWS) % GROUPS
    mean, sd = random.uniform(1, 9, len(by)), random.uniform(0.5, 2, len(by))
    error = sd * random.normal(size=len(by))
    errors = [3 * error, error + 2, error * np.exp(mean / 3), sd * random.exponential(size=len(by))]
    return {"mean": mean, "sd": sd, "by": by}, mean + np.choose(by % 4, errors)


def events(seed):
    random, by = np.random.default_rng(seed), np.arange(GROUPS * ROWS) % GROUPS
    logit = random.normal(size=len(by))
    true = np.choose(by % 4, [logit, logit + 1, 2.5 * logit, logit - 1])
    return {"prob": expit(logit), "by": by}, 1.0 * (random.random(len(by)) < expit(true))


@pytest.mark.parametrize("make", [numbers, events])
def test_tests_score_as_contests_do(make, monkeypatch):
    (old, outcome), (new, later), losses = make(0), make(1), []
    for most in (100, 5):
        monkeypatch.setattr(selection, "MOST_CONTESTS", most)
        repair = howsure.fit(outcome=outcome, floor=-np.inf if make is numbers else None, **old)
        if make is numbers:
            losses.append(scores.interval_score(*repair.intervals(**new)[1:], 0.9, later).mean())
        else:
            losses.append(scores.log_loss(repair.probabilities(**new), later).mean())
    assert losses[1] < 1.01 * losses[0]
    methods = [part.outputs[0].step.name for part in repair.fitted.parts[1:5]]
    if make is numbers:
        assert methods == ["conformal", "smooth", "smooth", "smooth"]


def test_many_outputs_say_how_their_methods_were_chosen(monkeypatch):
    monkeypatch.setattr(selection, "MOST_CONTESTS", 1)
    random = np.random.default_rng(0)
    mean = random.normal(size=(600, 2))
    repair = howsure.fit(outcome=mean + random.normal([0, 3], size=(600, 2)), mean=mean)
    assert [account.method for account in repair.story.accounts] == ["conformal", "smooth"]
    assert "shows no fault" in repair.story.accounts[1].reason
