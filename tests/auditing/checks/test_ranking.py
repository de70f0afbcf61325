import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import howsure


@pytest.mark.parametrize(("rows", "decimals"), [(500, 1), (300_000, 12)])
@pytest.mark.parametrize("weighted", [False, True])
def test_auroc_is_scikit_learns(rows, decimals, weighted):
    rng = np.random.default_rng(0)
    prob = rng.random(rows).round(decimals)
    outcome, weight = (rng.random(rows) < prob) * 1, rng.random(rows) if weighted else None
    found = howsure.audit(prob=prob, outcome=outcome, weight=weight).results[0].metrics["auroc"]
    assert found.value == pytest.approx(roc_auc_score(outcome, prob, sample_weight=weight), 1e-11)
    assert found.low < found.value < found.high


def test_aurc_is_the_mean_error_from_the_surest_down():
    rng = np.random.default_rng(0)
    prob = rng.random(10_000)
    outcome = rng.random(10_000) < prob
    wrong = (outcome != (prob >= 0.5))[np.argsort(-np.abs(prob - 0.5))]
    found = howsure.audit(prob=prob, outcome=outcome).results[0].metrics["aurc"]
    assert found.value == pytest.approx(np.mean(wrong.cumsum() / np.arange(1, 10_001)), abs=2e-4)


def test_one_outcome_has_no_auroc_and_a_perfect_few_keep_their_doubt():
    assert "auroc" not in howsure.audit(prob=[0.2, 0.9], outcome=[1, 1]).results[0].metrics
    found = howsure.audit(prob=[0.2, 0.9] * 5, outcome=[0, 1] * 5).results[0].metrics["auroc"]
    assert found.value == 1
    assert found.low < 0.7
