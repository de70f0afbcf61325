"""The contest: methods are compared by cross-validation, each by a paired t-test with the first.

A row's *split rank*, from 0 to 1, is its position in time, or else in a shuffle that keeps
dependent rows together. Folds and *blocks* are ranges of it, and blocks count as independent. A
*step* is a fitted method, and a *contestant* is a way to get one. `Cases` holds rows of forecasts
and their outcomes. `effective` is their effective sample size. A *band* is the interval that a
conformal *threshold* widens, and its *base* is its pair of quantile levels. A *lone quantile* is a
forecast of one quantile only.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths import scores
from howsure.maths.conformal import exact_level
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.choosing.conditions import small_and_large, spans_magnitudes
from howsure.repairs.conformal.bands import ConformalThresholds
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.methods.base import Method, ProbabilityMethod, clip_probability
from howsure.repairs.methods.numbers.base import NumberMethod, nearest_base
from howsure.repairs.split import blocks_of, evenly, folds_of
from howsure.repairs.story import Contest, ContestEntry

_FEWEST_BLOCKS = 3
_CONFIDENCE = 0.975  # a lower one finds more small gains, and lets more rivals win by chance
_LEAST_NATS = 3.0  # a likelihood ratio of 20; a lower one changes more forecasts that were right
_MOST_ROWS, _MOST_VALUES = 50_000, 3_000_000  # more would cost time, and seldom change the winner

# The CRPS is integrated over these ranges of the levels. Thin ones at the ends show a long tail.
_TAIL_EDGES = np.array([0, 0.0005, 0.003, 0.015])
_SLICE_EDGES = np.concatenate([_TAIL_EDGES, np.arange(1, 20) / 20, 1 - _TAIL_EDGES[::-1]])
_SLICE_MIDDLES = (_SLICE_EDGES[:-1] + _SLICE_EDGES[1:]) / 2


class Contestant(NamedTuple):
    """A way to get a step, from the training rows of a split or from all rows.

    Most are a method's `fit`. Others return a step that was fitted elsewhere. It `learns` if its
    conformity scores depend on the fit.
    """

    name: str
    learns: bool
    fit_on_train: Callable[[Cases], Method]
    fit_on_all: Callable[[Cases], Method]

    @classmethod
    def of(cls, method: type[Method]) -> Self:
        return cls(method.name, method.learns, method.fit, method.fit)


@dataclass(frozen=True, eq=False)
class ContestRows:
    """The rows of a contest, with their split ranks among themselves."""

    cases: Cases
    split_rank: Floats
    timed: bool
    # By contestant: the step that was fitted without each fold, and each row's loss under those.
    fold_steps: dict[str, dict[int, Method]] = field(default_factory=dict)
    _losses: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, cases: Cases, split_rank: Floats, timed: bool) -> Self:
        """The rows to compare methods on: all, or a systematic sample that bounds the time.

        A forecast with many columns gets fewer rows, down to 2,000.
        """
        width = max(array.size for array in cases.forecast.arrays.values()) // max(len(cases), 1)
        sample = evenly(split_rank, min(_MOST_ROWS, max(_MOST_VALUES // max(width, 1), 2_000)))
        return cls(cases[sample], fractional_ranks(split_rank[sample]), timed)

    @property
    def can_compare(self) -> bool:
        """Whether they make several folds, and enough blocks to tell a gain from noise."""
        blocks = np.unique(blocks_of(self.split_rank, self.timed))
        return len(blocks) >= _FEWEST_BLOCKS and bool(np.ptp(folds_of(self.split_rank)))

    def losses(self, contestant: Contestant) -> Floats:
        """Each row's loss under a step that was fitted on the other folds."""
        if contestant.name not in self._losses:
            losses, steps = np.empty(len(self.cases)), {}
            for fold, (in_fold, train, test) in self._folds.items():
                steps[fold] = contestant.fit_on_train(train)
                losses[in_fold] = _loss(steps[fold], train, test)
            self.fold_steps[contestant.name] = steps
            self._losses[contestant.name] = losses if self._sizes is None else losses / self._sizes
        return self._losses[contestant.name]

    @cached_property
    def _folds(self) -> dict[int, tuple[Bools, Cases, Cases]]:
        """For each fold: which rows are in it, the others' cases, and its cases."""
        fold = folds_of(self.split_rank)
        in_fold = {index: fold == index for index in np.unique(fold).tolist()}
        return {
            index: (rows, self.cases[~rows], self.cases[rows]) for index, rows in in_fold.items()
        }

    def has_folds_of(self, split_rank: Floats) -> bool:
        """Whether it has all the rows that it was drawn from, in the folds of their split ranks."""
        return np.array_equal(folds_of(self.split_rank), folds_of(split_rank))

    @cached_property
    def _sizes(self) -> Floats | None:
        """The divisor of each row's loss, where quantiles span orders of magnitude; else None.

        It is the forecast's centre plus the 10% point of the positive centres. Without it the few
        largest forecasts would decide. A weight that is known in advance keeps the score proper.
        """
        if not self.cases.schema.can(Ability.QUANTILES) or not spans_magnitudes(self.cases):
            return None
        small, _ = small_and_large(self.cases, self.cases.center)
        return self.cases.center + float(small)

    def contest(
        self, contestants: Sequence[Contestant], by_likelihood: bool = False, rivals: int = 1
    ) -> Contest:
        """Each contestant's mean out-of-fold loss, its gain over the first, and that gain's noise.

        The *noise* is what a gain must exceed: the margin of a one-sided paired t-test, whose risk
        is shared among so many `rivals` by Bonferroni's correction. With `by_likelihood` it is a
        fixed total log loss instead. One certain forecast that missed can make most of a gain, and
        the t-test would take that for noise.
        """
        weights = self.cases.normalised_weights
        blocks = blocks_of(self.split_rank, self.timed)
        losses = [self.losses(contestant) for contestant in contestants]
        confidence = 1 - (1 - _CONFIDENCE) / rivals
        entries, nats_a_row = [], _LEAST_NATS / float(weights.sum())
        for contestant, loss in zip(contestants, losses, strict=True):
            entry = _entry(
                contestant.name, loss, losses[0], weights / weights.sum(), blocks, confidence
            )
            entries.append(replace(entry, noise=nats_a_row) if by_likelihood else entry)
        name = _loss_name(self.cases) + ("" if self._sizes is None else ", relative")
        return Contest(name, len(weights), tuple(entries))


def _entry(
    name: str, loss: Floats, first_loss: Floats, weights: Floats, blocks: Ints, confidence: float
) -> ContestEntry:
    """The mean loss, the gain over the first method, and that gain's one-sided margin of error."""
    score, score_to_beat = float(weights @ loss), float(weights @ first_loss)
    gain = 0.0 if score == score_to_beat else score_to_beat - score  # both may be infinite
    if not np.isfinite(score + score_to_beat):
        return ContestEntry(name, score, gain, 0.0)
    margin = margin_of_error(weights * (first_loss - loss - gain), blocks, confidence)
    # Two routes to the same numbers differ by rounding, which is no gain.
    return ContestEntry(name, score, gain, margin + 1e-9 * score_to_beat)


def margin_of_error(centred_terms: Floats, blocks: Ints, confidence: float) -> float:
    """The one-sided margin of a sum: t × √(G / (G − 1) × Σ (block's sum)²), over the G blocks."""
    from scipy.special import stdtrit

    count, sums = len(np.unique(blocks)), np.bincount(blocks, centred_terms)
    standard_error = np.hypot.reduce(sums) * np.sqrt(count / (count - 1))
    return float(stdtrit(count - 1, confidence) * abs(standard_error))


def _loss_name(cases: Cases) -> str:
    """The name, for the report, of the score that `_loss` computes for this kind of forecast."""
    if cases.schema.can(Ability.PROBABILITIES):
        return "log loss"
    if _states_one_interval(cases):
        return "interval score"
    return "WIS + interval loss" if cases.schema.spec.levels else "CRPS + interval loss"


def _states_one_interval(cases: Cases) -> bool:
    """Whether the forecast is an interval or a lone quantile, and says nothing else."""
    return cases.schema.can(Ability.QUANTILES) and len(cases.schema.spec.levels) <= 2


def _loss(step: Method, train: Cases, test: Cases) -> Floats:
    """A proper score for each test row: −log p(outcome), or for numbers a sum of pinball losses.

    A number's quantiles and its conformal interval are estimated apart, so both are scored. The
    interval score times (1 − level) / 2 is the pinball loss of the interval's two ends.
    """
    if isinstance(step, ProbabilityMethod):
        outcome_prob = step.by_outcome(test)[np.arange(len(test)), test.outcome.astype(np.intp)]
        return np.asarray(-np.log(clip_probability(outcome_prob)))
    assert isinstance(step, NumberMethod)
    # A fold of n cases may not reach the level, so it is at most 1 − 4 / (n + 1).
    reachable = max(1 - Fraction(4, int(train.effective) + 1), Fraction(1, 4))
    level = min(exact_level(train.schema.level), reachable)
    interval_score = _interval_score(step, train, test, level)
    if _states_one_interval(test):
        return interval_score
    return np.asarray(_quantile_score(step, test) + float(1 - level) / 2 * interval_score)


def _quantile_score(step: NumberMethod, test: Cases) -> Floats:
    """Twice the mean pinball loss: over the stated levels (WIS), or else over all (CRPS)."""
    from scipy.special import ndtri

    levels, shares = _SLICE_MIDDLES, np.diff(_SLICE_EDGES)
    if stated_levels := test.schema.spec.levels:
        levels, shares = (
            np.array(stated_levels),
            np.full(len(stated_levels), 1 / len(stated_levels)),
        )
    quantiles = test.limits.clip(step.values(test, ndtri(levels)[None, :]))
    return np.asarray(2 * scores.pinball(quantiles, levels, test.outcome) @ shares)


def _interval_score(step: NumberMethod, train: Cases, test: Cases, level: Fraction) -> Floats:
    """Each test row's interval score, for the conformal interval calibrated on `train`.

    For a lone quantile, it is the pinball loss of the one-sided bound. A step that
    `keeps_intervals` gets no margin at its stated level, and one that is `per_side` gets a
    threshold for each end.
    """
    lone, bases = LoneQuantile.of(train.schema.spec), step.bases(train.schema.spec)
    base = bases[nearest_base(bases, level, "both")]
    thresholds = ConformalThresholds.of_band(train, step.band(train, base))
    if step.keeps_intervals:
        thresholds = thresholds.keeping(base)
    margins = thresholds.margins(level, lone.side if lone else "both", step.per_side)
    band, ones = step.band(test, base), np.ones(len(test))
    below, above = margins.of_rows(band, test.limits)
    bounds = band.bounds(below * ones, above * ones, test.limits)
    if lone is None:
        return scores.interval_score(*bounds, float(level), test.outcome)
    quantile = np.array([float(level if lone.side == "upper" else 1 - level)])
    return scores.pinball(lone.bound(bounds)[:, None], quantile, test.outcome)[:, 0]
