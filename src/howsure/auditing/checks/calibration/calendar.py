"""Is the forecast calibrated on each weekday, at each hour and in each month?

A cycle is one of those three, and a run (or part) is some neighbouring values of it, such as
Saturday and Sunday. The leading rates are tested in each run: for a number, its main interval,
median and stated tails; for probabilities, the event and the side that is favoured, or the top
class. A rate's subject says which of those it counts. A gap is an observed rate less the stated
one, and the tolerance is the largest gap that a pass allows. `least` and `most` count how often a
rate was met, without and with ties: outcomes on a bound. A stratum here is one model's rows in the
whole table, and a block is a twentieth of them in time order. `fail_survives` is how many missing
rows, for each row scored, it would take to undo a fail; it is 0 where there is none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults, doubts_of_parts
from howsure.auditing.checks.calibration.slices.proposals import rates_of_subject
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import ObservedRate, WrongByCalendar
from howsure.auditing.findings.labels import subject_name
from howsure.auditing.plan import Plan
from howsure.auditing.results import Checked, Slice
from howsure.data.cases import Cases
from howsure.maths.types import Floats, Ints
from howsure.stats.rates import Subject, smallest_gap, smallest_gap_estimate
from howsure.stats.subgroup_tests import SubgroupTests
from howsure.stats.sum_index import RowRuns, SumIndex
from howsure.stats.sums import Additive, SumsByKey, ratio
from howsure.stats.time.blocks import BLOCKS
from howsure.stats.time.cycles import CYCLES, Cycle, hours_since_1970
from howsure.stats.units import Units
from howsure.stats.verdict import Criteria
from howsure.tables.where.syntax import column_text


@dataclass(frozen=True, eq=False)
class _RateByPosition(Additive):
    """Shaped (strata, blocks of time, positions). `least` and `most` differ by the ties."""

    weight: Floats
    stated: Floats
    least: Floats
    most: Floats


@dataclass(frozen=True, eq=False)
class _CycleSums(Additive):
    rows: Floats  # (strata, values)
    by_subject: SumsByKey[Subject, _RateByPosition]


class _HourTotals(NamedTuple):
    """Totals over neighbouring rows of one stratum, block and hour, which all the cycles share.

    None stands for 1 in each. `rates` has the weight, the stated rate, and the observed one without
    and with ties. A rate that is stated as one number is kept as that.
    """

    size: int
    stratum: Ints
    block: Ints
    times: Floats
    rows: Floats | None
    rates: dict[Subject, tuple[Floats | None, Floats | float, list[Floats]]]

    @classmethod
    def of(cls, cases: Cases, units: Units, incomplete: bool) -> Self:
        """In an `incomplete` table some rows lack some rates, so each rate has its own weight."""
        assert units.block is not None
        assert cases.times is not None
        runs = RowRuns.of([units.stratum, units.block, hours_since_1970(cases.times)])

        def total(values: Floats) -> Floats:
            return runs.reduce(np.add, units.weighted(values))

        weight, rates = runs.sum(units.weights), {}
        for subject, rate in cases.leading_rates.items():
            readings = rate.readings
            if incomplete:
                weight = total(~np.isnan(rate.least) * 1.0)
                readings = [np.nan_to_num(observed) for observed in readings]
            stated = total(rate.stated) if isinstance(rate.stated, np.ndarray) else rate.stated
            rates[subject] = weight, stated, [total(observed) for observed in readings]
        stratum, block = runs.first(units.stratum), runs.first(units.block)
        return cls(units.size, stratum, block, runs.first(cases.times), runs.sum(None), rates)

    def by_position(self, cycle: Cycle) -> _CycleSums:
        """The totals by position in the cycle, and by block, which gives the standard errors."""
        position = cycle.position(self.times)
        cells = SumIndex(self.stratum, self.size, (self.block, BLOCKS), (position, cycle.length))

        def total(values: Floats | None) -> Floats:
            return cells.sum(values).reshape(-1, BLOCKS, cycle.length)

        by_subject = SumsByKey[Subject, _RateByPosition]()
        for subject, (weights, stated, readings) in self.rates.items():
            weight, met = total(weights), [total(observed) for observed in readings]
            stated = total(stated) if isinstance(stated, np.ndarray) else weight * stated
            by_subject[subject] = _RateByPosition(weight, stated, met[0], met[-1])
        return _CycleSums(total(self.rows).sum(axis=1), by_subject)


class _SignificantRun(NamedTuple):
    """A run of a cycle, in which the rate of the subject is significantly off."""

    cycle: Cycle
    subject: Subject
    tests: SubgroupTests
    run: int


class Calendar(Check[None, SumsByKey[str, _CycleSums]]):
    given = "time"

    @classmethod
    def applies_to(cls, plan: Plan) -> bool:
        return plan.calendar

    @cached_property
    def _cycles(self) -> list[Cycle]:
        """The cycles along which the table's distinct times (`ticks`) vary."""
        assert self.plan.clock is not None
        return [cycle for cycle in CYCLES if np.ptp(cycle.position(self.plan.clock.ticks))]

    def summarise(
        self, cases: Cases, units: Units, prepared: None, overview: Overview
    ) -> SumsByKey[str, _CycleSums]:
        """Each leading rate's totals at each value of each cycle; none for the groups of --by."""
        if overview.grouped or not self._cycles:
            return SumsByKey()
        hours = _HourTotals.of(cases, units, overview.incomplete)
        return SumsByKey({cycle.name: hours.by_position(cycle) for cycle in self._cycles})

    def test(
        self, sums: SumsByKey[str, _CycleSums], prepared: None, estimates: Estimates
    ) -> CheckResults:
        """Test every run. Report each stratum's clearest fail, or else a significant run.

        Bonferroni's correction is made over the cycles and rates. The worst run of each withholds a
        pass if it is estimated to be past its limit. `passes_at` is the least tolerance at which no
        significant run would be past it.
        """
        if not sums:
            return
        criteria = estimates.criteria.shared_among(sum(len(s.by_subject) for s in sums.values()))
        tested = [
            (cycle, subject, _test_runs(cycle, rate, estimates, criteria))
            for cycle in self._cycles
            for subject, rate in sums[cycle.name].by_subject.items()
        ]
        for stratum in estimates.judged_strata:
            yield stratum, CheckResult(checked=[Checked.CALENDAR])
            parts = list(_significant_parts(tested, stratum))
            if parts:
                worst = max(parts, key=lambda part: part.tests.fail_survives[stratum])
                passes_at = max(part.tests.tolerance_to_pass(stratum) for part in parts)
                rows = sums[worst.cycle.name].rows[stratum]
                yield stratum, self._result(worst, stratum, rows)._replace(passes_at=passes_at)
                for part in parts:
                    yield stratum, CheckResult(doubts=doubts_of_parts(part.tests, stratum))

    def _result(self, part: _SignificantRun, stratum: int, rows_by_value: Floats) -> CheckResult:
        """The run as a fault, and as a subgroup with the `--where` filter that selects its rows.

        Both give its stated and observed rates, with a 95% interval.
        """
        cycle, tests, cell = part.cycle, part.tests, (stratum, part.run)
        values = [value for value in cycle.runs[part.run] if rows_by_value[value]]
        stated, margin = float(tests.stated[cell]), tests.gap.margin_at(*cell)
        observed, rows = stated + float(tests.gap.value[cell]), int(rows_by_value[values].sum())
        column = column_text(self.plan.schema.roles.names("time")[0])
        listed = ", ".join(str(value + cycle.first_value) for value in values)
        where = f"date_part('{cycle.name}', {column}) IN ({listed})"
        fault = WrongByCalendar(
            rate=ObservedRate(part.subject, stated, observed, margin),
            cycle=cycle.name,
            values=tuple(values),
            rows=rows,
            fail_survives=float(tests.fail_survives[stratum]),
        )
        low, high = max(observed - margin, 0.0), min(observed + margin, 1.0)
        name, rates_in = subject_name(part.subject), partial(_rates_in, cycle, values, part.subject)
        as_slice = Slice(where, rows, stated, observed, low, high, name, rates_in)
        return CheckResult(faults=[fault], slices=[as_slice])


def _rates_in(
    cycle: Cycle, values: list[int], subject: Subject, cases: Cases
) -> tuple[float, float] | None:
    """The subject's stated and observed rates in the rows at these values of the cycle."""
    positions = cycle.position(cases.values("time")[:, 0])
    return rates_of_subject(cases[np.isin(positions, values)], subject)


def _significant_parts(
    tested: list[tuple[Cycle, Subject, SubgroupTests]], stratum: int
) -> Iterator[_SignificantRun]:
    """The worst run for each cycle and rate. One in which it misses too often is preferred."""
    for cycle, subject, tests in tested:
        misses_too_often = tests.gap.value[stratum] * (0.5 - tests.stated[stratum]) >= 0
        if (run := tests.worst(stratum, preferred=misses_too_often)) is not None:
            yield _SignificantRun(cycle, subject, tests, run)


def _test_runs(
    cycle: Cycle, sums: _RateByPosition, estimates: Estimates, criteria: Criteria
) -> SubgroupTests:
    """Test whether each run's gap differs from 0, and from that of the other rows.

    Its variance allows for how the blocks of time scatter. A run with none of the rows, or all, is
    not tested. Where intervals are `joint`, and hold all of a row's outputs at once, one output may
    rightly be covered more often than stated, so only a negative gap counts.
    """
    counts, runs = estimates.counts, cycle.matrix
    by_value = sums.weight.sum(axis=1)
    weight, total = by_value @ runs, by_value.sum(axis=1, keepdims=True)
    stated = ratio(sums.stated.sum(axis=1) @ runs, weight)
    squared_weights = weight * ratio(counts.squared_weights["case"], counts.weight)
    least, most = (
        estimates.variance.rate_gaps(met - sums.stated, sums.weight, runs, stated, squared_weights)
        for met in (sums.least, sums.most)
    )
    gap, share = smallest_gap_estimate(least, most), ratio(weight, total)
    overall = smallest_gap(
        *((met - sums.stated).sum(axis=(1, 2)) for met in (sums.least, sums.most))
    )
    checked = (share > 0) & (share < 1 - 1e-9)
    if estimates.plan.schema.joint:  # an output of a joint band may cover more
        checked &= gap.value < 0
    tolerance = estimates.calibration.gaps.tolerance[:, :1] * ratio(counts.weight, total)
    return SubgroupTests(
        stated, gap, ratio(overall[:, None], total), share, checked, tolerance, criteria
    )
