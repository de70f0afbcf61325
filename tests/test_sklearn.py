import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, RepeatedKFold, ShuffleSplit, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from howsure import HowsureWarning, InputError, scores
from howsure.sklearn import CalibratedClassifier, IntervalRegressor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2300, 3))
Y = X @ [1.0, -2.0, 0.0] + RANDOM.normal(size=2300)
LABELS = {
    2: np.where(Y > 0, "up", "down"),
    3: np.array(["low", "mid", "high"])[np.digitize(Y, [-1, 1])],
}
OLD, NEW = slice(300), slice(300, None)


def coverage(model, new=X[NEW], y=Y[NEW], **options):
    _, lower, upper = model.predict_intervals(new, **options)
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", [IntervalRegressor(Ridge()), CalibratedClassifier()], ids=repr)
def test_scikit_learns_own_checks(model):
    results = check_estimator(model, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.parametrize(
    ("cv", "rows"),
    [
        (5, 300),
        (RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), 300),
        (ShuffleSplit(1, test_size=0.8, random_state=0), 240),
        (TimeSeriesSplit(5), 250),
    ],
)
@pytest.mark.parametrize("method", ["auto", "smooth", "boosted"])
def test_every_predicted_row_sets_the_threshold_once(cv, rows, method):
    model = IntervalRegressor(cv=cv, method=method).fit(X[OLD], Y[OLD])
    assert model.repair_.fitted.parts[0].outputs[0].cases == rows
    assert 0.85 < coverage(model) < 0.95
    assert 0.43 < coverage(model, level=0.5) < 0.57
    assert "approximate" in str(model.repair_)


def test_groups_stay_whole():
    groups = np.arange(300) // 3
    copies = IntervalRegressor(KNeighborsRegressor(1)).fit(X[groups], Y[groups], groups=groups)
    assert coverage(copies) > 0.8


def test_weights_reach_a_pipelines_last_step_and_the_threshold():
    spoilt, weights = Y[OLD] + 50 * (np.arange(300) < 100), np.where(np.arange(300) < 100, 1e-6, 1)
    inner = make_pipeline(StandardScaler(), Ridge())
    model = IntervalRegressor(inner).fit(X[OLD], spoilt, sample_weight=weights)
    assert 0.84 < coverage(model) < 0.96
    with pytest.warns(HowsureWarning, match="takes no sample_weight"):
        IntervalRegressor(KNeighborsRegressor()).fit(X[OLD], spoilt, sample_weight=weights)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_fitted_estimator_is_not_fitted_again(frozen):
    fitted = LinearRegression().fit(X[-20:], Y[-20:])
    before = fitted.predict(X)
    given = (
        {"estimator": FrozenEstimator(fitted)} if frozen else {"estimator": fitted, "cv": "prefit"}
    )
    model = IntervalRegressor(**given).fit(X[OLD], Y[OLD])
    np.testing.assert_array_equal(model.predict(X), before)
    assert 0.84 < coverage(model) < 0.96


def test_a_frame_of_mixed_types_shapes_the_intervals():
    noisy = X[:, 2] > 0
    frame = pd.DataFrame({"mean": X[:, 0], "kind": np.where(noisy, "noisy", "calm")})
    y = X[:, 0] + X[:, 1] * np.where(noisy, 5, 0.5)
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = IntervalRegressor(make_pipeline(encode, Ridge())).fit(frame[OLD], y[OLD])
    _, lower, upper = model.predict_intervals(frame)
    assert (upper - lower)[noisy].mean() > 3 * (upper - lower)[~noisy].mean()
    assert list(model.feature_names_in_) == ["mean", "kind"]


def test_several_outputs():
    both = np.column_stack([Y, X[:, 2] + X[::-1, 0]])
    model = IntervalRegressor().fit(X[OLD], both[OLD])
    _, lower, upper = model.predict_intervals(X[NEW], joint=True)
    assert 0.84 < ((lower <= both[NEW]) & (both[NEW] <= upper)).all(axis=1).mean() < 0.96
    assert model.predict_quantiles(X[:4]).shape == (4, 2, 3)


@pytest.mark.parametrize(
    ("wrapper", "y", "answer"),
    [
        (IntervalRegressor(Ridge()), Y, "predict_intervals"),
        (CalibratedClassifier(RidgeClassifier()), LABELS[2], "predict_sets"),
    ],
)
def test_in_a_pipeline_in_a_search_through_clone_and_pickle(wrapper, y, answer):
    steps = make_pipeline(StandardScaler(), wrapper)
    grid = {f"{steps.steps[-1][0]}__estimator__alpha": [1, 1e5]}
    best = GridSearchCV(steps, grid, cv=2, error_score="raise").fit(X[OLD], y[OLD]).best_estimator_
    expected = getattr(best[-1], answer)(best[0].transform(X))
    for copy in (pickle.loads(pickle.dumps(best)), clone(best).fit(X[OLD], y[OLD])):
        np.testing.assert_array_equal(getattr(copy[-1], answer)(copy[0].transform(X)), expected)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", [GaussianNB(), RidgeClassifier()], ids=repr)
@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(5), "prefit"], ids=["5", "time", "prefit"])
def test_an_overconfident_or_unscaled_classifier_is_calibrated(estimator, classes, cv):
    copied, y = np.tile(X, 6), LABELS[classes]
    inner = clone(estimator).fit(copied[-300:], y[-300:])
    model = CalibratedClassifier(inner, cv=cv).fit(copied[OLD], y[OLD])
    best = LogisticRegression().fit(X, y).predict_proba(X[NEW])
    losses = [
        scores.log_loss(probs, y[NEW], labels=model.classes_).mean()
        for probs in (model.predict_proba(copied[NEW]), best)
    ]
    assert losses[0] < 1.25 * losses[1]
    held = model.predict_sets(copied[NEW])[y[NEW, None] == model.classes_]
    assert 0.84 < held.mean() < 0.97


@pytest.mark.parametrize("classes", [2, 3])
def test_sets_keep_their_level_where_features_correct_the_estimator(classes):
    y = np.digitize(X[:, 0] * X[:, 1] + Y / 3, [0] if classes == 2 else [-0.4, 0.4])
    model = CalibratedClassifier(method="boosted").fit(X[OLD], y[OLD])
    sets, rows = model.predict_sets(X[NEW]), np.arange(2000)
    assert 0.86 < sets[rows, y[NEW]].mean() < 0.96
    assert sets[rows, model.predict(X[NEW])].all()


def test_texts_and_a_class_that_a_fold_never_meets():
    texts, y = ["good day", "bad day"] * 120 + ["odd"], ["a", "b"] * 120 + ["c"]
    model = CalibratedClassifier(make_pipeline(CountVectorizer(), LogisticRegression()))
    with pytest.warns(UserWarning, match="least populated"):
        model.fit(texts, y)
    assert model.predict(["bad", "good"]).tolist() == ["b", "a"]


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (IntervalRegressor(level=90), Y, "level"),
        (IntervalRegressor(features="yes"), Y, "features is"),
        (IntervalRegressor(GaussianNB()), Y, "is a classifier"),
        (IntervalRegressor(cv=[(range(50), range(40, 60))]), Y, "not among the training"),
        (CalibratedClassifier(Ridge()), Y > 0, "neither predict_proba"),
        (CalibratedClassifier(GaussianNB().fit(X, LABELS[2]), cv="prefit"), LABELS[3], "row 0"),
    ],
)
def test_refusals(model, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(X[OLD], y[OLD])


def test_the_remedy_where_scikit_learn_is_missing():
    code = "import sys; sys.modules['sklearn'] = None; import howsure.sklearn"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'howsure[sklearn]'" in ended.stderr
