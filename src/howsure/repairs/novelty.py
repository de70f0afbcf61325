"""A conformal p-value for each new row, of its features being like those of the fitted rows.

A `Novelty` model scores how unusual a row's features are. It is fitted on half of the rows, and the
other half's scores calibrate it. A `Thresholds` table holds those sorted scores: all n of them, or
for large n those at `kept_ranks(n)`.

`Cases` holds rows of forecasts and their outcomes; those `placed` have their labels, time and a
positive weight. A *case* is one event, and `each_case_once` makes its rows share one weight.
*Features* are the user's extra columns, known when the forecast was made.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.columns.features import RARE, column_names, label_columns, novelty_columns
from howsure.maths.conformal import Thresholds, kept_ranks
from howsure.maths.novelty.model import Novelty
from howsure.maths.types import Bools, Floats
from howsure.repairs.conformal.bands import fit_thresholds
from howsure.repairs.split import Training, evenly, ranks_shuffled_by

NOVEL_P_VALUE = 0.01  # at or under which a row is called novel
_MOST_ROWS, _MOST_VALUES = 40_000, 8_000_000  # more would cost time, and refine little
_RANK_ROUNDING = 1e-6  # a rank that falls short of a whole number by this little has reached it

Reason = Literal["range", "label", "empty", "combination"]


@dataclass(frozen=True, eq=False)
class NoveltyTest:
    """The model, and the `scores` of the calibration rows."""

    novelty: Novelty
    scores: Thresholds

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit on one half and score the other, so that new rows rank fairly among those."""
        return cls.of_halves(*random_halves(cases))

    @classmethod
    def of_halves(cls, train: Cases, calibration: Cases) -> Self:
        """Fit the novelty model on `train`, and keep its scores of the `calibration` rows."""
        is_label = label_columns(train.schema.features)
        novelty = Novelty.fit(_scored_columns(train), is_label, train.weights)
        scores = novelty.scores(_scored_columns(calibration))
        return cls(novelty, fit_thresholds(calibration, scores))

    def p_values(self, cases: Cases) -> Floats:
        """Conformal p-values: (1 + the calibration rows that score as high or higher) / (1 + n)."""
        scores = self.novelty.scores(_scored_columns(cases))
        return self._p_values_between_scores[self.scores.scores.searchsorted(scores)]

    def ranks_from_top(self, p_values: Floats) -> Floats:
        """Each row's rank among itself and the calibration rows. The most novel has rank 1."""
        # With weights, n has a fraction, which is no part of a rank.
        return np.asarray(np.floor(p_values * (self.scores.n + 1) + _RANK_ROUNDING))

    def is_novel(self, p_values: Floats) -> Bools:
        """Whether each row's rank from the top is `last_novel_rank` or less."""
        return p_values < (self.last_novel_rank + 1 - _RANK_ROUNDING) / (self.scores.n + 1)

    @cached_property
    def last_novel_rank(self) -> int:
        """The largest k with k / (n + 1) ≤ 1%. Where n is too small for any, the top one counts."""
        return max(int(NOVEL_P_VALUE * (self.scores.n + 1)), 1)

    @cached_property
    def _p_values_between_scores(self) -> Floats:
        """That of a score below all the kept ones, and then of one just above each."""
        n = self.scores.n
        return np.asarray((1 + n - np.append(0, kept_ranks(n))) / (1 + n))

    def unusual_features(self, cases: Cases, p_value: float) -> Counter[str]:
        """For each feature, the number of these rows in which it is unusual, to tell the user.

        It counts in a row if it accounts for the largest likelihood ratio there, or for one that
        alone is enough for this p-value.
        """
        critical_score = float(np.quantile(self.scores.scores, 1 - p_value))
        unusual = self.novelty.blamed_features(_scored_columns(cases), critical_score)
        names = column_names(cases.schema.features)
        counts: Counter[str] = Counter()
        for name, count in zip(names, unusual.sum(axis=1).tolist(), strict=True):
            counts |= {name: count}  # a date has two columns, and takes the larger count
        return counts

    def reasons(self, cases: Cases) -> Counter[Reason]:
        """These rows, counted by what is odd about the feature that scores highest in each.

        Its value is "empty"; a "label" that the fit saw seldom or never; or a number outside the
        fitted "range", which the outer `knots` mark. Otherwise it is taken to be odd in
        "combination" with the other features.
        """
        columns = _scored_columns(cases)
        oddest = self.novelty.feature_scores(columns).argmax(axis=0)
        values, knots = columns[np.arange(len(oddest)), oddest], self.novelty.knots[oddest]
        is_label = label_columns(cases.schema.features)[oddest]
        outside = (values < knots[:, 0]) | (values > knots[:, -1])
        conditions = [np.isnan(values), is_label & (values == RARE), ~is_label & outside]
        return Counter(np.select(conditions, ["empty", "label", "range"], "combination").tolist())


def random_halves(cases: Cases) -> tuple[Cases, Cases]:
    """Two random halves of a sample of the rows, to fit and to calibrate the novelty model.

    Clusters and cases stay whole. The shuffle is seeded by the features alone. So a repair and a
    decision rule from the same rows have the same halves, whichever outputs each is for, and agree
    on which new rows are novel.
    """
    # The halves are to be exchangeable, so they are not split by time.
    cases = replace(cases, schema=cases.schema.without("time"))
    has_forecast = np.any([forecast.present for forecast in cases.forecasts], axis=0)
    cases = cases[rows_where(has_forecast & cases.placed)].each_case_once()
    training = Training(None, cases, complete=False, has_replicates=cases.case_ids is not None)
    names = column_names(cases.schema.features)
    shuffle_rank = ranks_shuffled_by(training, _sort_key(_scored_columns(cases), names))
    sample = evenly(shuffle_rank, min(_MOST_ROWS, _MOST_VALUES // len(names)))
    rows = np.arange(len(cases))[sample][np.argsort(shuffle_rank[sample], kind="stable")]
    in_first_half = shuffle_rank[rows] <= max(0.5, shuffle_rank[rows[0]])
    return cases[rows[in_first_half]], cases[rows[~in_first_half]]


def _sort_key(columns: Floats, names: list[str]) -> Floats:
    """A number that tells unlike rows apart, whatever the columns' order and units.

    It is a sum, with fixed random weights, of each column scaled from 0 to 1. An empty cell is −1.
    """
    key, random = np.zeros(len(columns)), np.random.default_rng(0)
    for position in np.argsort(names, kind="stable"):
        values = columns[:, position]
        known, scaled = np.isfinite(values), np.full(len(values), -1.0)
        if known.any():
            scaled[known] = (values[known] - values[known].min()) / (np.ptp(values[known]) or 1)
        key += random.uniform(1, 2) * scaled
    return key


def _scored_columns(cases: Cases) -> Floats:
    return novelty_columns(cases.features, cases.schema.feature_layout)
