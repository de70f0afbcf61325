"""Where new rows lie outside what a repair or a rule was made from, and the notices that say so."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields

import numpy as np

from howsure.common.text import counted, percent, quoted
from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.conformal import exact_level
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.model import RepairModel

NOVEL = 0.01  # a row counts as novel at this p-value or under
_SAMPLED_ROWS = 5_000  # of a batch: a share to within a point or so, at little cost
_LEAST_NOVEL_SHARE = 0.05  # fewer novel rows cost little coverage, and novelty_p marks them
_CHANCE = 1e-3  # of a notice for familiar rows
_LEAST_BLAME = 0.2  # of the novel rows: a feature that explains fewer is not named


def filter_notices(schema: Schema, made: str) -> list[str]:
    """`made` is "repair" or "rule". The condition is not kept, so no row can be tested by it."""
    if not schema.roles.filtered_on:
        return []
    return [
        f"The {made} was made only from rows that --where chose by "
        f"{quoted(schema.roles.filtered_on, 4)}, and is applied to every row. It promises nothing "
        "for the rows that the condition would leave out."
    ]


@dataclass(frozen=True)
class UnusualRows:
    """Counts that add over batches.

    Of the `sampled` rows, some are `novel`, and some `extreme`: stranger than every fitted row.
    `blamed` counts the novel ones by feature. `beyond_limit` counts, by the limit's name and value,
    all rows whose forecast is so far past it that their interval is that one point.
    """

    sampled: int = 0
    novel: int = 0
    extreme: int = 0
    blamed: Counter[str] = field(default_factory=Counter)
    beyond_limit: Counter[tuple[str, float]] = field(default_factory=Counter)

    @staticmethod
    def possible(fitted: RepairModel) -> bool:
        """Whether any row could be unusual for this repair, so that a table is worth a pass."""
        return fitted.familiar is not None or any(limits.finite for limits in fitted.limits)

    @classmethod
    def of(cls, fitted: RepairModel, cases: Cases) -> "UnusualRows":
        beyond_limit = _beyond_limits(fitted, cases)
        if (familiar := fitted.familiar) is None:
            return cls(beyond_limit=beyond_limit)
        rows = np.flatnonzero(np.any([forecast.present for forecast in cases.forecasts], axis=0))
        if len(rows) > _SAMPLED_ROWS:
            rows = np.random.default_rng(0).choice(rows, _SAMPLED_ROWS, replace=False)
        p_values, fitted_rows = familiar.p_values(cases[rows]), familiar.scores.n
        ranks = np.rint(p_values * (fitted_rows + 1))
        novel = rows[ranks <= _novel_rank(fitted_rows)]
        blamed = familiar.unusual_features(cases[novel], NOVEL) if len(novel) else Counter[str]()
        return cls(len(rows), len(novel), int((ranks <= 1).sum()), blamed, beyond_limit)

    def __add__(self, other: "UnusualRows") -> "UnusualRows":
        return UnusualRows(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def notices(self, fitted: RepairModel) -> Iterator[str]:
        if fitted.familiar is not None and self._too_many_novel(fitted.familiar.scores.n):
            ranked = self.blamed.most_common()
            names = [name for name, count in ranked if count >= _LEAST_BLAME * self.novel]
            yield (
                f"{percent(self.novel / self.sampled, 0)} of the rows are novel: unlike the fitted "
                f"rows, chiefly in {quoted(names or [ranked[0][0]], 4)}. The repair may be far off "
                "there. Look for empty cells, new labels, or other units or time zones; or fit on "
                "rows like these."
            )
        for (name, limit), count in self.beyond_limit.items():
            side, none = ("below", "-inf") if name == "floor" else ("above", "inf")
            yield (
                f"In {counted(count, 'row')}, the forecast lies so far {side} the repair's {name} "
                f"that the interval is just {limit:g}. If outcomes can be {side} {limit:g}, fit "
                f"again with --{name}={none}."
            )

    def _too_many_novel(self, fitted_rows: float) -> bool:
        """Whether familiar rows would seldom have so many high ranks.

        Of m rows exchangeable with n fitted ones, the number that rank among the top k is
        beta-binomial, with m trials and the shapes k and n + 1 − k.
        """
        if not self.novel or self.novel < _LEAST_NOVEL_SHARE * self.sampled:
            return False
        from scipy.stats import betabinom

        counts, ranks = np.array([[self.novel, self.extreme], [_novel_rank(fitted_rows), 1]])
        chances = betabinom.sf(counts - 1, self.sampled, ranks, fitted_rows + 1 - ranks)
        return bool((chances < _CHANCE).any())


def _novel_rank(fitted_rows: float) -> int:
    """A small fit gives no p-value as low as `NOVEL`, and then its lowest counts."""
    return max(int(NOVEL * (fitted_rows + 1)), 1)


def _beyond_limits(fitted: RepairModel, cases: Cases) -> Counter[tuple[str, float]]:
    counts: Counter[tuple[str, float]] = Counter()
    if not fitted.schema.can(Ability.NUMBER):
        return counts
    for track, (floor, ceiling) in enumerate(fitted.limits):
        if floor == -np.inf and ceiling == np.inf:
            continue
        center = cases.forecasts[track].as_centered.center
        if (outside := (center < floor) | (center > ceiling)).any():
            repaired = Repaired(fitted, cases[rows_where(outside)])
            level = exact_level(fitted.schema.level)
            _, lower, upper = repaired.intervals(track, level, "both", joint=False)
            # Outputs share their rows, so the output with the most stands for all.
            counts |= {("floor", floor): int((upper <= floor).sum())}
            counts |= {("ceiling", ceiling): int((lower >= ceiling).sum())}
    return counts
