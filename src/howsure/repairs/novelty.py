"""A p-value for each row, of its features being like those of the fitted rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Feature
from howsure.maths.conformal import Thresholds, kept_ranks
from howsure.maths.novelty.model import Novelty
from howsure.maths.types import Bools, Floats
from howsure.repairs import split
from howsure.repairs.conformal.bands import fit_thresholds
from howsure.repairs.methods.boosted import date_parts
from howsure.repairs.split import Training, evenly

_MOST_ROWS, _MOST_VALUES = 40_000, 8_000_000


@dataclass(frozen=True, eq=False)
class NoveltyTest:
    """Half of the fitted rows taught `novelty` its score, and `scores` are the other half's."""

    novelty: Novelty
    scores: Thresholds

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        # The halves are to be alike, so time does not part them.
        cases = replace(cases, schema=cases.schema.without("time"))
        usable = np.any([each.present for each in cases.forecasts], axis=0) & cases.placed
        cases = cases[rows_where(usable)].each_case_once()
        place = split.ordered(Training(None, cases, False, cases.case_ids is not None)).place
        assert place is not None
        kept = evenly(place, min(_MOST_ROWS, _MOST_VALUES // len(cases.schema.features)))
        order = np.arange(len(cases))[kept][np.argsort(place[kept], kind="stable")]
        first = place[order] <= max(0.5, place[order[0]])
        train, test = cases[order[first]], cases[order[~first]]
        novelty = Novelty.fit(_described(train), categories(cases.schema.features), train.weights)
        return cls(novelty, fit_thresholds(test, novelty.scores(_described(test))))

    def p_values(self, cases: Cases) -> Floats:
        """(1 + the familiar rows that are at least as strange) / (1 + all of them)."""
        ranks = np.append(0, kept_ranks(self.scores.n))
        below = ranks[self.scores.scores.searchsorted(self.novelty.scores(_described(cases)))]
        return np.asarray((1 + self.scores.n - below) / (1 + self.scores.n))

    def strange_features(self, cases: Cases, p_value: float) -> Counter[str]:
        """For each feature, the rows where it is the strangest, or alone reaches this p-value."""
        scores = self.novelty.feature_scores(_described(cases))
        strange = scores >= np.minimum(
            scores.max(axis=0), np.quantile(self.scores.scores, 1 - p_value)
        )
        features = [feature for feature in cases.schema.features if feature.role == "features"]
        # A date is scored as two columns.
        names = [feature.column for feature in features for _ in categories([feature])]
        counts: Counter[str] = Counter()
        for name, count in zip(names, strange.sum(axis=1).tolist(), strict=True):
            counts |= {name: count}
        return counts


def categories(features: Sequence[Feature]) -> Bools:
    """Which of the columns that a score reads hold labels."""
    sorts = {"number": [False], "duration": [False], "label": [True], "time": [True, False]}
    return np.array([each for f in features if f.role == "features" for each in sorts[f.sort]])


def _described(cases: Cases) -> Floats:
    """Every new row is later than the fitted ones, so a date counts by its weekday and its hour."""
    columns: list[Floats] = []
    for feature, values in zip(cases.schema.features, cases.features.T, strict=True):
        if feature.role == "features":
            columns += date_parts(values)[2:] if feature.sort == "time" else [values]
    return np.array(columns).T
