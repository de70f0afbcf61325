"""The sets of two classes are fitted on first use."""

import pickle

import numpy as np
import pytest

from howsure.sklearn import CalibratedClassifier

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def test_they_are_the_same_after_pickling_and_after_the_weights_are_overwritten():
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(300, 2)), random.uniform(1, 2, 300)
    y = X[:, 0] + random.logistic(size=300) > 0
    first, second = (CalibratedClassifier(features=False).fit(X, y, weights) for _ in range(2))
    sets = first.predict_sets(X)
    weights[y] = 0
    pickled = pickle.dumps(second)
    np.testing.assert_array_equal(pickle.loads(pickled).predict_sets(X), sets)
    assert y.astype(np.intp).tobytes() not in pickled
