"""Cross-fitted gradient boosting with LightGBM.

One booster is trained without each fold. Together they choose the number of rounds, and give each
row an out-of-fold prediction. The model for new rows is one more booster, trained on all rows. A
prediction is a *correction*, which the caller adds to an existing forecast. It is (rows, 1), or
(rows, classes).
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from howsure.errors import InputError
from howsure.maths.boosting.trees import MISSING, UNBOUNDED, SplitRule, Trees
from howsure.maths.threads import map_threads
from howsure.maths.types import Floats, Ints

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

MIN_GAIN_Z = 1.0  # standard errors; a higher bar keeps less noise, and misses more small gains
_MOST_TREES = 400  # in a booster, at its first learning rate; more could fit more, in a slower fit
_HIGHEST_RATE = 0.3  # to which a learning rate is raised; a higher one fits sooner, and less finely
# Past so many rounds, the final booster takes fewer and larger steps: a faster and smaller model.
_ENOUGH_ROUNDS = 150
_PATIENCE = 20  # rounds without improvement, after which boosting stops
_ROUNDS_AT_A_TIME = 10  # more would start threads less often, and overshoot further
_MANY_ROWS = 20_000  # past this, twice the learning rate saves time and costs little
_LEAF_DIGITS = 6  # more would only swell the saved file

_DEFAULT_SETTINGS = {
    "learning_rate": 0.1,
    "feature_fraction_bynode": 0.5,
    "max_bin": 127,
    "min_data_per_group": 20,
    "boost_from_average": False,
    "feature_pre_filter": False,
    # The folds run side by side, so the result is the same on any number of threads.
    "num_threads": 1,
    "force_col_wise": True,
    "deterministic": True,
    "verbose": -1,
}

_this_thread = threading.local()
_Node = Mapping[str, Any]  # of a tree, as LightGBM's `dump_model` gives it


class Folds(NamedTuple):
    """Each row's weight, fold and cluster. A cluster's rows are dependent, and share a fold."""

    weights: Floats
    fold: Ints
    cluster: Ints

    def gain_z(self, loss_before: Floats, loss_after: Floats) -> float:
        """The mean fall in the rows' losses, over its cluster-robust standard error."""
        share = self.weights / self.weights.sum()
        fall = loss_before - loss_after
        mean_fall = float(share @ fall)
        cluster_totals = np.bincount(self.cluster, share * (fall - mean_fall))
        standard_error = float(np.linalg.norm(cluster_totals))
        return mean_fall / standard_error if standard_error else 0.0


class BoostedFit(NamedTuple):
    """The trees for new rows, and what the folds' boosters showed on the held-out rows."""

    trees: Trees
    out_of_fold: Floats  # each row's correction, by the booster that was trained without it
    gains: Floats  # each input's importance: the fall in loss that its splits brought
    gain_z: float = 0.0  # the out-of-fold fall in loss, in standard errors


def boost(
    inputs: Floats,
    categories: Sequence[int],
    target: Floats,
    folds: Folds,
    loss: Callable[[Floats], Floats],
    settings: Mapping[str, Any],
    start: Floats | None = None,
    most_trees: int = _MOST_TREES,
    patience: int = _PATIENCE,
    rounds_to_double: float = math.inf,
) -> BoostedFit:
    """Boosted trees that correct a forecast, with the number of rounds chosen by cross-validation.

    There are no trees unless the out-of-fold loss falls by over `MIN_GAIN_Z` standard errors.

    `categories` are the columns of `inputs` that hold codes of labels. `loss` gives each row's loss
    under a correction. `settings` are LightGBM's, and include the objective. `start` is the score
    from which boosting starts. The learning rate rises, to twice its first in `rounds_to_double`.
    """
    _lightgbm()  # a missing library is reported even where there is nothing to fit
    classes, fold_ids = settings.get("num_class", 1), np.unique(folds.fold)
    no_correction = np.zeros((len(target), classes))
    no_trees = BoostedFit(Trees.of(), no_correction, gains=np.zeros(inputs.shape[1]))
    if len(fold_ids) < 2 or not inputs.any():
        return no_trees
    params = _parameters(len(target), settings)
    all_rows = _lightgbm().Dataset(
        inputs,
        target,
        weight=folds.weights / folds.weights.mean(),
        init_score=start,
        categorical_feature=list(categories),
        params=params,
    )
    boosters = _untrained_boosters(all_rows.construct(), folds.fold, params)
    fold_weights = np.bincount(folds.fold, folds.weights)[fold_ids]
    most_rounds = most_trees / min(classes, 4)  # a round adds a tree for each class
    rates = _learning_rates(params["learning_rate"], most_rounds, rounds_to_double)
    rounds = _train_with_early_stopping(boosters, fold_weights, rates, patience)

    out_of_fold = no_correction.copy()

    def predict_fold(index: int) -> None:
        rows = folds.fold == fold_ids[index]
        scores = boosters[index].predict(inputs[rows], 0, rounds, raw_score=True, num_threads=1)
        out_of_fold[rows] = np.reshape(np.asarray(scores), (-1, classes))

    map_threads(predict_fold, range(len(fold_ids)))
    gain_z = folds.gain_z(loss(no_correction), loss(out_of_fold))
    if gain_z <= MIN_GAIN_Z:
        return no_trees
    gains = np.mean([booster.feature_importance("gain", rounds) for booster in boosters], axis=0)
    return BoostedFit(_final_trees(all_rows, params, rates[:rounds]), out_of_fold, gains, gain_z)


def _parameters(rows: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """LightGBM's parameters: the defaults and the caller's `settings`, adapted to the sample size.

    The fewest rows in a leaf is lower in a small sample, so that its trees can still split.
    """
    leaf_size = int(np.clip(rows / 40, 5, 20))
    params: dict[str, Any] = {**_DEFAULT_SETTINGS, "min_data_in_leaf": leaf_size, **settings}
    if rows > _MANY_ROWS:
        params["learning_rate"] *= 2
    return params


def _learning_rates(first_rate: float, most_rounds: float, rounds_to_double: float) -> Floats:
    """Each round's rate, rising in a line until the rates add up to `most_rounds` × the first.

    A weak effect is learnt in the first rounds, and needs small steps. One that is still being
    learnt after many rounds is strong, and larger steps reach as good a fit sooner.
    """
    rates: list[float] = []
    while math.fsum(rates) < most_rounds * first_rate:
        rate = first_rate * (1 + len(rates) / rounds_to_double)
        rates += [min(rate, max(first_rate, _HIGHEST_RATE))] * _ROUNDS_AT_A_TIME
    return np.array(rates)


def _untrained_boosters(all_rows: "Dataset", fold: Ints, params: dict[str, Any]) -> list["Booster"]:
    """A booster for each fold, set to train on the other folds and to validate on that one."""
    boosters = []
    for held_out in np.unique(fold):
        train, test = np.flatnonzero(fold != held_out), np.flatnonzero(fold == held_out)
        booster = _lightgbm().Booster(params | {"seed": held_out}, all_rows.subset(train.tolist()))
        booster.add_valid(all_rows.subset(test.tolist()), "held out")
        boosters.append(booster)
    return boosters


def _final_trees(all_rows: "Dataset", params: dict[str, Any], rates: Floats) -> Trees:
    """The trees for new rows: boosted on all rows, to the folds' total of the rounds' rates.

    Many rounds are replaced by fewer at a higher rate, for a faster model and a smaller file.
    """
    total_step = math.fsum(rates)
    rounds = min(len(rates), max(_ENOUGH_ROUNDS, math.ceil(total_step / _HIGHEST_RATE)))
    booster = _lightgbm().Booster(params | {"learning_rate": total_step / rounds}, all_rows)
    for _ in range(rounds):
        booster.update()
    return trees_from_lightgbm(
        [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    )


def _train_with_early_stopping(
    boosters: Sequence["Booster"], fold_weights: Floats | Ints, rates: Floats, patience: int
) -> int:
    """Train all the boosters in step. Return the number of rounds with the least held-out loss."""

    def train_further(booster: "Booster") -> list[float]:
        _silence_this_thread()
        done = booster.current_iteration()
        if rates[done] != rates[0]:
            # LightGBM then restarts its random splits, so they need a new seed.
            seed = 1_000 * (done + booster.params["seed"])
            booster.reset_parameter({"learning_rate": rates[done], "extra_seed": seed})
        held_out_losses = []
        for _ in range(_ROUNDS_AT_A_TIME):
            booster.update()
            held_out_losses.append(booster.eval_valid()[0][2])
        return held_out_losses

    loss_by_round = np.empty(0)
    while len(loss_by_round) < len(rates):
        losses_by_fold = np.array(map_threads(train_further, boosters))
        loss_by_round = np.append(loss_by_round, fold_weights @ losses_by_fold)
        best = loss_by_round.argmin()
        if best == 0 or len(loss_by_round) - best > patience:  # 0: no round has helped at all
            break
    return int(loss_by_round.argmin()) + 1


def _silence_this_thread() -> None:
    """LightGBM keeps its verbosity by thread, and reads it when a data set is made."""
    if not getattr(_this_thread, "is_silent", False):
        _lightgbm().Dataset(np.zeros((1, 1)), params={"verbose": -1}).construct()
        _this_thread.is_silent = True


def trees_from_lightgbm(roots: Sequence[_Node]) -> Trees:
    """LightGBM's trees as plain data.

    Leaves are numbered from left to right. A split becomes a `SplitRule` for each range of its
    input that goes right. The rule's bit mask marks the leaves that such a row cannot reach, which
    are those under the left branch.
    """
    rules: list[SplitRule] = []

    def visit(node: _Node, tree: int, leaves: list[float]) -> None:
        if "leaf_value" in node:
            leaves.append(float(f"{node['leaf_value']:.{_LEAF_DIGITS}g}"))
            return
        first_leaf = len(leaves)
        visit(node["left_child"], tree, leaves)
        left_leaves_mask = 2 ** len(leaves) - 2**first_leaf
        for low, high in _ranges_going_right(node):
            rules.append(SplitRule(tree, node["split_feature"], low, high, left_leaves_mask))
        visit(node["right_child"], tree, leaves)

    leaves_by_tree: list[list[float]] = [[] for _ in roots]
    for tree, root in enumerate(roots):
        visit(root, tree, leaves_by_tree[tree])
    return Trees.of(rules, leaves_by_tree)


def _ranges_going_right(node: _Node) -> Iterator[tuple[float, float]]:
    """The ranges (low, high] of a split's input that take its right branch.

    A missing value stands as the number `MISSING`, which is below all others.
    """
    if node["decision_type"] == "==":  # a categorical split, which lists the codes that go left
        left_codes = sorted(map(float, node["threshold"].split("||")))
        for code, next_code in pairwise([-UNBOUNDED, *left_codes, UNBOUNDED]):
            if next_code - code > 1:
                yield code + 0.5, next_code - 0.5
        return
    # The threshold is huge where the split only parts missing values from the rest.
    yield min(node["threshold"], -MISSING), UNBOUNDED
    if node["missing_type"] == "None":  # none was missing in training, so follow the majority
        missing_goes_left = _row_count(node["left_child"]) >= _row_count(node["right_child"])
    else:
        missing_goes_left = node["default_left"]
    if not missing_goes_left:
        yield -UNBOUNDED, MISSING


def _row_count(node: _Node) -> int:
    """How many training rows reached this node."""
    return int(node["leaf_count"] if "leaf_count" in node else node["internal_count"])


def _lightgbm() -> ModuleType:
    """The library, which is loaded on first use."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise InputError(
            "An estimate, or a fit with --features, needs LightGBM, which did not load: "
            f"{error}. It needs the system's OpenMP library: `apt-get install libgomp1`, "
            "`dnf install libgomp` or `brew install libomp`."
        ) from None
    return lightgbm
