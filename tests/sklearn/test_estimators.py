import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

from howsure import ConformalPredictor, HowsureWarning, InputError, scores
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
    assert model.repair_.fitted.parts[0].outputs[0].calibration_size == rows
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


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, np.array])
def test_a_column_that_the_estimator_drops_does_not_shape_the_intervals(table):
    def rows(part, later):
        columns = {"later": later[part], "a": X[part, 0], "b": X[part, 1]}
        return np.column_stack([*columns.values()]) if table is np.array else table(columns)

    keep = make_column_transformer((StandardScaler(), [1, 2]))
    model = IntervalRegressor(make_pipeline(keep, Ridge()))
    model.fit(rows(OLD, Y + 0.3 * X[:, 2]), Y[OLD])
    assert len(model.repair_.fitted.schema.features) == 2
    assert 0.85 < coverage(model, rows(NEW, Y * np.nan)) < 0.95


@pytest.mark.parametrize(("count", "cv"), [(5, 5), (20, LeaveOneGroupOut())])
@pytest.mark.parametrize("estimator", [LinearRegression(), DummyRegressor()], ids=repr)
def test_folds_of_few_groups_do_not_betray_their_outcomes(estimator, count, cv):
    groups, random = np.arange(300) % count, np.random.default_rng(1)
    effects = random.normal(size=count)
    y = X[OLD, 2] + 2 * (effects / effects.std())[groups]
    model = IntervalRegressor(estimator, cv=cv).fit(X[OLD], y, groups=groups)
    assert coverage(model, y=X[NEW, 2] + 2 * random.normal(size=2000)) > 0.82
    for options in ({"features": True}, {"method": "smooth"}):
        with pytest.raises(InputError, match="Use fewer folds"):
            IntervalRegressor(estimator, cv=cv, **options).fit(X[OLD], y, groups=groups)


def test_a_fold_that_lacks_a_class_is_refused():
    y = np.repeat(["a", "b", "c"], 100)
    with pytest.raises(InputError, match="tests the class 'a' on folds that were trained without"):
        CalibratedClassifier(cv=KFold(3)).fit(X[OLD], y)


@pytest.mark.filterwarnings("ignore:On rows that it had not seen")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", [SVC(C=0.1), LogisticRegression(C=0.001)], ids=repr)
def test_leaving_one_out_never_reverses_the_ranking(estimator, classes):
    y = np.arange(2300) % classes
    model = CalibratedClassifier(estimator, cv=LeaveOneOut()).fit(X[:60], y[:60])
    margins = model.estimator_.decision_function(X[NEW]).reshape(2000, -1)[:, -1]
    probs = model.predict_proba(X[NEW])
    assert np.corrcoef(margins, probs[:, -1])[0, 1] > 0.5
    assert scores.log_loss(probs, y[NEW]).mean() < 1.05 * np.log(classes)
    assert model.predict_sets(X[NEW])[np.arange(2000), y[NEW]].mean() > 0.82


@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        lambda svc: GridSearchCV(make_pipeline(svc), {}, cv=2),
        lambda svc: FrozenEstimator(make_pipeline(svc).fit(X[-99:], LABELS[3][-99:])),
    ],
)
def test_scores_of_pairs_of_classes_are_refused_inside_other_estimators(wrap):
    with pytest.raises(InputError, match="one-vs-rest"):
        CalibratedClassifier(wrap(SVC(decision_function_shape="ovo"))).fit(X[OLD], LABELS[3][OLD])


CALIBRATIONS = [
    lambda model, X, y: IntervalRegressor(model, cv="prefit", features=False).fit(X, y),
    lambda model, X, y: ConformalPredictor(model).calibrate(X, y),
]


@pytest.mark.parametrize("calibrate", CALIBRATIONS)
@pytest.mark.parametrize("estimator", [DecisionTreeRegressor(), ExtraTreesRegressor(5)], ids=repr)
def test_errors_that_are_all_0_are_refused(estimator, calibrate):
    fitted = clone(estimator).fit(X[OLD], Y[OLD])
    with pytest.raises(InputError, match="Every error is 0"):
        calibrate(fitted, X[OLD], Y[OLD])
    with pytest.warns(HowsureWarning, match="many of its errors are exactly 0"):
        calibrate(fitted, X[:600], Y[:600])


@pytest.mark.parametrize("calibrate", CALIBRATIONS)
@pytest.mark.parametrize(
    "estimator", [RandomForestRegressor(20, random_state=0), Ridge()], ids=repr
)
def test_rows_that_look_seen_get_a_warning_and_others_none(estimator, calibrate):
    fitted = clone(estimator).fit(X[OLD], Y[OLD])
    with pytest.warns(HowsureWarning, match="seems to have been trained on these rows"):
        calibrate(fitted, X[OLD], Y[OLD])
    with warnings.catch_warnings(action="error", category=HowsureWarning):
        calibrate(fitted, X[300:600], Y[300:600])


def test_a_classifier_is_not_calibrated_on_its_own_rows_in_silence():
    y = LABELS[2][OLD]
    with pytest.raises(InputError, match="Every error is 0"):
        CalibratedClassifier(DecisionTreeClassifier().fit(X[OLD], y), cv="prefit").fit(X[OLD], y)
    forest = FrozenEstimator(RandomForestClassifier(20, random_state=0).fit(X[OLD], y))
    with pytest.warns(HowsureWarning, match="seems to have been trained on these rows"):
        CalibratedClassifier(forest, features=False).fit(X[OLD], y)


SPOILT = Y[OLD] + 50 * (np.arange(300) < 100)
WEIGHTS = np.where(np.arange(300) < 100, 1e-6, 1)


@pytest.mark.parametrize(
    "estimator",
    [
        VotingRegressor([("a", Ridge())]),
        StackingRegressor([("a", Ridge())], cv=KFold(2, shuffle=True, random_state=0)),
        TransformedTargetRegressor(make_pipeline(StandardScaler(), Ridge())),
        GridSearchCV(make_pipeline(Ridge()), {}, cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_weights_reach_the_members_of_a_meta_estimator(estimator):
    model = IntervalRegressor(estimator, features=False).fit(X[OLD], SPOILT, sample_weight=WEIGHTS)
    assert abs(np.mean(model.predict(X[NEW]) - Y[NEW])) < 1


@pytest.mark.parametrize("wanted", [True, False])
def test_metadata_routing_is_followed(wanted):
    with sklearn.config_context(enable_metadata_routing=True):
        inner = IntervalRegressor(Ridge().set_fit_request(sample_weight=wanted), features=False)
        steps = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), inner)
        steps.fit(X[OLD], SPOILT, sample_weight=WEIGHTS)
    assert (abs(np.mean(steps.predict(X[NEW]) - Y[NEW])) < 1) == wanted


@pytest.mark.parametrize("routing", [True, False])
def test_groups_reach_a_search_that_splits_by_them(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(Ridge(), {"alpha": [1, 1e5]}, cv=GroupKFold(2))
        model = IntervalRegressor(search).fit(X[OLD], Y[OLD], groups=np.arange(300) % 15)
    assert model.estimator_.best_params_ == {"alpha": 1}


def test_unshuffled_folds_of_sorted_rows_do_not_betray_their_outcomes():
    order = np.argsort(Y[OLD])
    assert coverage(IntervalRegressor(DummyRegressor(), cv=KFold(5)).fit(X[order], Y[order])) > 0.85
