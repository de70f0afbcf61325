"""Whether new rows lie outside what a repair was fitted on.

A *repair* is a fitted correction of a forecast's stated uncertainty. `fitted.familiar` is its test
of novelty, or None if it has no features. A row is *novel* if the conformal p-value of its features
is 1% or less: its novelty score then ranks among the top few of n calibration rows. A *limit* is a
floor or a ceiling that no fitted outcome could pass. A *track* is one output of one forecaster.
`Cases` holds rows of forecasts and their outcomes.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from howsure.common.text import Key
from howsure.data.cases import Cases, rows_where
from howsure.forecasts.base import Ability
from howsure.maths.conformal import exact_level
from howsure.maths.types import Floats
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.widening import rows_outside
from howsure.repairs.model import RepairModel
from howsure.repairs.novelty import NOVEL_P_VALUE, NoveltyTest, Reason

_SAMPLED_ROWS = 5_000  # of a batch: a share to within a point or so, at little cost
_LEAST_NOVEL_SHARE = 0.05  # fewer novel rows cost little coverage, and novelty_p marks them
_LEAST_SHARE_NAMED = 0.2  # of the novel rows: a feature that explains fewer is not named
_ALPHA = 1e-3  # of each of the two tests

_LimitCounts = Counter[tuple[Literal["floor", "ceiling"], float]]


@dataclass(frozen=True)
class UnusualRows:
    """Counts that add over batches.

    Of the `sampled` rows, some are `novel`, and some `extreme`: they score above every calibration
    row. `by_feature` counts the novel ones in which each feature is unusual. `beyond_limit` counts,
    by the limit's name and value, all rows whose interval has shrunk to that one point. `by_reason`
    counts each novel row once, by what is odd about it. Sampled rows `beyond_range` are widened.
    """

    sampled: int = 0
    novel: int = 0
    extreme: int = 0
    by_feature: Counter[str] = field(default_factory=Counter)
    beyond_limit: _LimitCounts = field(default_factory=Counter)
    by_reason: Counter[Reason] = field(default_factory=Counter)
    beyond_range: int = 0

    @staticmethod
    def possible(fitted: RepairModel) -> bool:
        """Whether any row could be unusual for this repair, so that a table is worth a pass."""
        return fitted.familiar is not None or any(limits.finite for limits in fitted.limits)

    @classmethod
    def of(cls, repaired: Repaired) -> "UnusualRows":
        """Count one batch's unusual rows, so that `apply` can warn of extrapolation.

        Novelty is scored on a sample of a large batch. Rows are `outside` if a feature lies beyond
        its fitted range, and the batch is `complete` if no forecast is missing.
        """
        fitted, cases = repaired.fitted, repaired.cases
        beyond_limit, novelty_test = _beyond_limits(fitted, cases), fitted.familiar
        if novelty_test is None:
            return cls(beyond_limit=beyond_limit)
        sampled = _sample(repaired)
        outside = repaired.outside if sampled is cases else rows_outside(fitted, sampled)
        counts = cls.of_p_values(novelty_test, sampled, novelty_test.p_values(sampled))
        if not (outside or beyond_limit):
            return counts
        beyond_range = len(outside.rows) if outside else 0
        return replace(counts, beyond_limit=beyond_limit, beyond_range=beyond_range)

    @classmethod
    def of_p_values(cls, test: NoveltyTest, cases: Cases, p_values: Floats) -> "UnusualRows":
        """Count the novel and the extreme among these rows, given their p-values of novelty."""
        (novel_rows,) = test.is_novel(p_values).nonzero()
        if not len(novel_rows):
            return cls(len(cases))
        by_feature = test.unusual_features(cases[novel_rows], NOVEL_P_VALUE)
        by_reason = test.reasons(cases[novel_rows])
        extreme = _count_extreme(test, p_values)
        return cls(len(cases), len(novel_rows), extreme, by_feature, by_reason=by_reason)

    def __add__(self, other: "UnusualRows") -> "UnusualRows":
        return UnusualRows(
            self.sampled + other.sampled,
            self.novel + other.novel,
            self.extreme + other.extreme,
            self.by_feature + other.by_feature,
            self.beyond_limit + other.beyond_limit,
            self.by_reason + other.by_reason,
            self.beyond_range + other.beyond_range,
        )

    def too_many_novel(self, test: NoveltyTest) -> bool:
        """Whether 5% or more are novel, and the novel or the extreme ones too many for chance.

        Of m rows exchangeable with n calibration rows, the number that rank among the top k is
        beta-binomial, with m trials and the shapes k and n + 1 − k.
        """
        if not self.novel or self.novel < _LEAST_NOVEL_SHARE * self.sampled:
            return False
        return any(
            _chance_of_so_many(count, self.sampled, top, test.scores.n) < _ALPHA
            for count, top in ((self.novel, test.last_novel_rank), (self.extreme, 1))
        )

    @property
    def chief_features(self) -> list[str]:
        """The features that are unusual in many novel rows, or else the one that is in most."""
        ranked = self.by_feature.most_common()
        names = [name for name, count in ranked if count >= _LEAST_SHARE_NAMED * self.novel]
        return names or [ranked[0][0]]


@dataclass(frozen=True)
class RowCounts:
    """The new rows of each model and group, and the unusual ones among them."""

    by_key: Counter[Key]
    unusual: UnusualRows

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(self.by_key + other.by_key, self.unusual + other.unusual)


def needs_warning(repaired: Repaired) -> bool:
    """Whether too many rows are novel, or any lies far past a limit.

    It costs much less than `UnusualRows.of`, which also finds what is odd about each novel row.
    """
    fitted, test = repaired.fitted, repaired.fitted.familiar
    if _beyond_limits(fitted, repaired.cases):
        return True
    if test is None:
        return False
    sampled = _sample(repaired)
    rows = len(sampled)
    if (test.scores.n + 1) ** -rows >= _ALPHA:  # even the highest scores could be chance
        return False
    p_values = test.p_values(sampled)
    if not (novel := np.count_nonzero(test.is_novel(p_values))):
        return False
    return UnusualRows(rows, int(novel), _count_extreme(test, p_values)).too_many_novel(test)


def _count_extreme(test: NoveltyTest, p_values: Floats) -> int:
    return int(np.count_nonzero(test.ranks_from_top(p_values) <= 1))


@lru_cache(64)  # a service that asks row by row repeats a few cases, and SciPy is slow to start
def _chance_of_so_many(count: int, rows: int, top: int, calibration_rows: float) -> float:
    """The chance that `count` or more of these rows rank among the `top`, if exchangeable."""
    from scipy.stats import betabinom

    return float(betabinom.sf(count - 1, rows, top, calibration_rows + 1 - top))


def _sample(repaired: Repaired) -> Cases:
    """The rows that hold a forecast, or a seeded sample of them."""
    cases = repaired.cases
    if repaired.complete and len(cases) <= _SAMPLED_ROWS:
        return cases
    rows = np.flatnonzero(np.any([forecast.present for forecast in cases.forecasts], axis=0))
    if len(rows) > _SAMPLED_ROWS:
        rows = np.random.default_rng(0).choice(rows, _SAMPLED_ROWS, replace=False)
    return cases[rows]


def _beyond_limits(fitted: RepairModel, cases: Cases) -> _LimitCounts:
    """By limit, how many forecasts lie so far past it that their interval is just that limit."""
    counts: _LimitCounts = Counter()
    for track, limits in enumerate(fitted.limits):
        if not (limits.finite and fitted.schema.can(Ability.NUMBER)):
            continue
        floor, ceiling = limits
        center = cases.forecasts[track].as_centered.center
        outside = (center < floor) | (center > ceiling)
        if np.count_nonzero(outside):
            repaired = Repaired(fitted, cases[rows_where(outside)])
            level = exact_level(fitted.schema.level)
            _, lower, upper = repaired.intervals(track, level, "both", joint=False)
            # Outputs share their rows, so the largest of their counts is kept, and not the sum.
            counts |= {("floor", floor): int((upper <= floor).sum())}
            counts |= {("ceiling", ceiling): int((lower >= ceiling).sum())}
    return counts
