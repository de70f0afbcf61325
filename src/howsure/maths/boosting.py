"""Gradient boosting with LightGBM, cross-fitted: a booster for each fold, and their mean."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from howsure.errors import InputError
from howsure.maths.threads import map_threads
from howsure.maths.trees import EMPTY, FAR, Rule, Trees
from howsure.maths.types import Floats, Ints

_MOST_TREES, _PATIENCE, _STRIDE = 400, 20, 10
WORTH_KEEPING = 1.0  # standard errors
_MANY_ROWS = 20_000  # these bear steps twice as long
_DIGITS = 6  # of a leaf: more would only swell the saved file


class Folded(NamedTuple):
    """The rows to learn from. Those of one `unit` are not independent, and share a `fold`."""

    weights: Floats
    fold: Ints
    unit: Ints

    def gain(self, before: Floats, after: Floats) -> float:
        """By how many standard errors these losses fell, out of fold."""
        share = self.weights / self.weights.sum()
        gain = float(share @ (before - after))
        error = float(np.linalg.norm(np.bincount(self.unit, share * (before - after - gain))))
        return gain / error if error else 0.0


class Boost(NamedTuple):
    """`unseen` is each row's correction by the booster that did not see it, (rows, sums).

    `gains` is the fall in squared error that each input's splits brought.
    """

    trees: Trees
    unseen: Floats
    gains: Floats
    evidence: float = 0.0  # its gain, in standard errors


def boost(
    inputs: Floats,
    categories: Sequence[int],
    target: Floats,
    rows: Folded,
    loss: Callable[[Floats], Floats],
    own: Mapping[str, Any],
    start: Floats | None = None,
) -> Boost:
    """No trees unless they lower `loss`, of a correction, by more than noise.

    `own` has the objective, and any other settings for LightGBM.
    """
    lightgbm = _lightgbm()
    sums, folds = own.get("num_class", 1), np.unique(rows.fold)
    nothing = Boost(Trees.of(), np.zeros((len(target), sums)), np.zeros(inputs.shape[1]))
    if len(folds) < 2:
        return nothing
    settings: dict[str, Any] = {
        "learning_rate": 0.1,
        "feature_fraction_bynode": 0.5,
        "max_bin": 127,
        "min_data_in_leaf": int(np.clip(len(target) / 40, 5, 20)),
        "min_data_per_group": 20,
        "boost_from_average": False,
        "feature_pre_filter": False,
        # The folds run side by side, so the result is the same on any number of threads.
        "num_threads": 1,
        "force_col_wise": True,
        "deterministic": True,
        "verbose": -1,
        **own,
    }
    settings["learning_rate"] *= 1 + (len(target) > _MANY_ROWS)
    whole = lightgbm.Dataset(
        inputs,
        target,
        weight=rows.weights / rows.weights.mean(),
        init_score=start,
        categorical_feature=list(categories),
        params=settings,
    ).construct()
    boosters = []
    for fold in folds:
        train, test = (np.flatnonzero((rows.fold == fold) == side) for side in (False, True))
        boosters.append(lightgbm.Booster(settings | {"seed": fold}, whole.subset(train)))
        boosters[-1].add_valid(whole.subset(test), "unseen")
    rounds = _best_rounds(boosters, np.bincount(rows.fold, rows.weights)[folds], sums)
    unseen = nothing.unseen.copy()

    def predict(index: int) -> None:
        left_out = rows.fold == folds[index]
        found = boosters[index].predict(inputs[left_out], 0, rounds, raw_score=True, num_threads=1)
        unseen[left_out] = found.reshape(-1, sums)

    map_threads(predict, range(len(folds)))
    if (evidence := rows.gain(loss(nothing.unseen), loss(unseen))) <= WORTH_KEEPING:
        return nothing
    gains = np.mean([each.feature_importance("gain", rounds) for each in boosters], axis=0)
    dumped = [each.dump_model(rounds)["tree_info"] for each in boosters]
    roots = [tree["tree_structure"] for trees in dumped for tree in trees]
    return Boost(exported(roots, 1 / len(folds)), unseen, gains, evidence)


def _best_rounds(boosters: Sequence[Any], sizes: Floats | Ints, sums: int) -> int:
    """Grow them all until their pooled loss on unseen rows has stopped falling."""

    def grown(booster: Any) -> list[float]:
        # LightGBM keeps its verbosity by thread, and reads it when a data set is made.
        _lightgbm().Dataset(np.zeros((1, 1)), params={"verbose": -1}).construct()
        losses = []
        for _ in range(_STRIDE):
            booster.update()
            losses.append(booster.eval_valid()[0][2])
        return losses

    curve = np.empty(0)
    while len(curve) < _MOST_TREES / min(sums, 4):
        curve = np.append(curve, sizes @ np.array(map_threads(grown, boosters)))
        if len(curve) - curve.argmin() > _PATIENCE:
            break
    return int(curve.argmin()) + 1


def exported(roots: Sequence[Mapping[str, Any]], share: float) -> Trees:
    """From the trees of LightGBM's `dump_model`, each times `share`."""
    rules: list[Rule] = []
    leaves: list[list[float]] = []

    def visit(node: Mapping[str, Any]) -> None:
        own = leaves[-1]
        if "leaf_value" in node:
            own.append(float(f"{node['leaf_value'] * share:.{_DIGITS}g}"))
            return
        first = len(own)
        visit(node["left_child"])
        on_the_left = 2 ** len(own) - 2**first
        rules.extend(
            Rule(len(leaves) - 1, node["split_feature"], low, high, on_the_left)
            for low, high in _going_right(node)
        )
        visit(node["right_child"])

    for root in roots:
        leaves.append([])
        visit(root)
    return Trees.of(rules, leaves)


def _going_right(node: Mapping[str, Any]) -> Iterator[tuple[float, float]]:
    if node["decision_type"] == "==":
        codes = [-FAR, *sorted(map(float, node["threshold"].split("||"))), FAR]
        yield from ((a + 0.5, b - 0.5) for a, b in pairwise(codes) if b - a > 1)
        return
    yield min(node["threshold"], -EMPTY), FAR
    left = node["default_left"]
    if node["missing_type"] == "None":  # no fitted cell was empty: follow most rows
        sides = (node[side] for side in ("left_child", "right_child"))
        on_left, on_right = (side.get("leaf_count", side.get("internal_count")) for side in sides)
        left = on_left >= on_right
    if not left:
        yield -FAR, EMPTY


def _lightgbm() -> Any:
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise InputError(
            f"A fit with --features needs LightGBM, which did not load: {error}. It needs the "
            "system's OpenMP library: `apt-get install libgomp1`, `dnf install libgomp` or "
            "`brew install libomp`."
        ) from None
    return lightgbm
