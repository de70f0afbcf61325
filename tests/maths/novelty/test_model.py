from dataclasses import replace

import numpy as np
import pytest

from howsure.maths.novelty.model import Novelty

ROWS = 2_000
LABELS = np.arange(14) >= 11


def awkward(rows, seed=0):
    """Eleven numbers and three categories."""
    rng = np.random.default_rng(seed)
    u, e = rng.normal(size=(2, rows))
    label = rng.integers(8, size=rows)
    numbers = [u, u, 2 * u + e, np.exp(rng.normal(size=rows)), rng.standard_cauchy(rows)]
    numbers += [np.full(rows, 0.1), np.maximum(e - 1, 0), rng.poisson(1, rows)]
    numbers += [
        np.where(rng.random(rows) < 0.7, np.nan, u),
        np.full(rows, np.nan),
        1.7e15 + 1e12 * e,
    ]
    return np.column_stack([*numbers, label, rng.integers(-1, 3, rows), np.full(rows, -1)])


def p_values(model, held, rows):
    known = np.sort(model.scores(held))
    return (len(known) - known.searchsorted(model.scores(rows)) + 1) / (len(known) + 1)


def related(kind, rng):
    u, v, e = rng.normal(size=(3, 3 * ROWS))
    label = rng.integers(20, size=len(u))
    return {
        "line": ([u, u + 0.04 * e], []),
        "sum": ([u, v, u + v + 0.05 * e], []),
        "parabola": ([u, u**2 + 0.1 * e], []),
        "ring": (np.array([u, v]) / np.hypot(u, v) * (1 + 0.03 * e), []),
        "label and number": ([label, label * 7 % 20 + 0.2 * e], [0]),
        "two labels": ([label, label * 7 % 20], [0, 1]),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "others", "least"),
    [
        ("line", 20, 0.9),
        ("line", 200, 0.85),
        ("sum", 20, 0.88),
        ("parabola", 20, 0.65),  # a fifth of its shuffled rows still lie on the curve
        ("ring", 20, 0.6),
        ("label and number", 20, 0.88),
        ("two labels", 20, 0.9),
    ],
)
def test_a_broken_relation_shows_among_heavy_tailed_noise(kind, others, least):
    rng = np.random.default_rng(1)
    columns, labels = related(kind, rng)
    x = np.column_stack([*columns, rng.standard_t(3, (3 * ROWS, others))])
    fit, held, new = np.split(x, 3)
    model = Novelty.fit(fit, np.isin(np.arange(x.shape[1]), labels), None)
    assert 0.03 < np.mean(p_values(model, held, new) < 0.05) < 0.07
    assert np.mean(p_values(model, held, rng.permuted(new, axis=0)) < 0.05) > least


@pytest.mark.parametrize(
    ("column", "value"),
    [(3, -1), (3, 300), (5, 0.11), (6, -1), (7, 30), (10, 0), (11, -1), (11, 99), (4, np.nan)],
)
def test_an_unseen_cell_is_marked(column, value):
    new = awkward(100, 2)
    new[:, column] = value
    model = Novelty.fit(awkward(ROWS), LABELS, None)
    assert p_values(model, awkward(ROWS, 1), new).max() < 0.02


@pytest.mark.parametrize(("column", "value"), [(8, np.nan), (12, -1), (6, 0)])
def test_a_common_oddity_is_not_marked(column, value):
    x = awkward(ROWS, 2)
    new = x[np.isclose(x[:, column], value, equal_nan=True)]
    model = Novelty.fit(awkward(ROWS), LABELS, None)
    assert np.mean(p_values(model, awkward(ROWS, 1), new) < 0.05) < 0.07


@pytest.mark.parametrize("column", [0, 3, 4, 5, 6])
@pytest.mark.parametrize("sign", [-1, 1])
def test_the_score_grows_with_distance(column, sign):
    new = np.repeat(awkward(1), 4, axis=0)
    new[:, column] = sign * np.array([1e5, 1e6, 1e20, 1e100])
    assert np.all(np.diff(Novelty.fit(awkward(ROWS), LABELS, None).scores(new)) > 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 10, 37, 500])
@pytest.mark.parametrize("scale", [1e-310, 1e-140, 1, 1e84])
def test_any_table_gives_a_valid_model_and_finite_scores(rows, scale):
    rng = np.random.default_rng(rows)
    x, labels = np.tile(awkward(rows) * np.where(LABELS, 1, scale), 4), np.tile(LABELS, 4)
    x[rng.random(x.shape) < 0.2] = np.nan
    model = Novelty.fit(x, labels, rng.exponential(size=rows) ** 4)
    model.check(labels)
    new = rng.choice([np.nan, -1e100, 1e100, 0, 1e-320, -1, 3], (200, x.shape[1]))
    assert np.isfinite(model.scores(np.vstack([x, new]))).all()
    assert model.scores(new[:0]).shape == (0,)


def test_a_score_depends_on_its_row_alone_and_seldom_ties():
    model, new = Novelty.fit(awkward(ROWS), LABELS, None), awkward(12_000, 1)
    scores = model.scores(new)
    alone = [model.scores(row[None])[0] for row in new[::200]]
    np.testing.assert_allclose(alone, scores[::200], rtol=1e-13)
    assert len(np.unique(scores)) > 0.99 * len(scores)


def test_rows_count_by_their_weights():
    x = np.repeat([[0.0], [1.0], [2.0]], 100, axis=0)
    model = Novelty.fit(x, np.array([True]), np.repeat([9.0, 1.0, 0.0], 100))
    assert np.all(np.diff(model.scores(x[::100])) > 0.1)


def test_no_value_of_a_row_is_kept():
    x = np.random.default_rng(0).lognormal(size=(40, 3))
    model = Novelty.fit(x, np.zeros(3, bool), None)
    assert not any(np.isin(values, x).any() for values in vars(model).values())


def test_damaged_arrays_are_refused():
    model = Novelty.fit(awkward(ROWS), LABELS, None)
    model.check(LABELS)
    damages = [("parents", model.parents + 14), ("pairs", model.pairs + 0.5)]
    damages += [(name, -getattr(model, name)) for name in ("knots", "tails", "cells", "spreads")]
    for name, values in vars(model).items():
        damages += [(name, values[:-1]), (name, values[None]), (name, values * np.nan)]
    for name, values in damages:
        with pytest.raises(ValueError, match="should have"):
            replace(model, **{name: values}).check(LABELS)
    with pytest.raises(ValueError, match="should have"):
        model.check(~LABELS)


def test_a_row_scores_exactly_the_same_alone_as_in_a_batch():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 12)) @ random.normal(size=(12, 12))
    x[:, :3] = np.abs(x[:, :3]).round()
    x[random.random(x.shape) < 0.02] = np.nan
    model = Novelty.fit(x[:500], np.arange(12) < 3)
    alone = [model.scores(row[None]).item() for row in x[500:]]
    assert alone == model.scores(x[500:]).tolist()
