"""Is it wrong for some kind of row? Slices that one fold proposes are tested on the opposite fold.

A slice is the rows that meet a few conditions on their features. The search seeks slices with a
large gap: an observed rate less the stated one. It would find some by chance, so the rows are split
into independent folds, and a slice is tested only on rows that did not propose it. A candidate is a
slice with the `sign` of gap to test, and its `subject`: what the rate counts, such as an event or
outcomes inside an interval.

A stratum here is one model's rows in the whole table. A track is one forecaster's columns for one
output. `Units` gives each stratum's weighted `totals`. To `summarise` a per-row `Term` also keeps
what its standard error needs: the term's `base` marks the rows that count, and `null_variance` is
its variance if the forecast is right. `fail_survives` is how many missing rows, for each row
scored, it would take to undo a fail.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults, doubts_of_parts
from howsure.auditing.checks.calibration.slices.conditions import Conditions, FeatureColumn
from howsure.auditing.checks.calibration.slices.proposals import (
    Candidate,
    Proposal,
    SliceFolds,
    propose,
    rates_of_subject,
    sliced_rates,
)
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import ObservedRate, WrongInSlice
from howsure.auditing.findings.labels import subject_name
from howsure.auditing.findings.notes import Note, SlicesSampled
from howsure.auditing.plan import Positions
from howsure.auditing.results import Checked, Slice
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.leaks import refuse_leaks
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.stats.bins import PROBABILITY_BINS
from howsure.stats.estimates import FEWEST_UNITS, Estimate, rate_lower_bound, rate_upper_bound
from howsure.stats.rates import Subject
from howsure.stats.subgroup_tests import SubgroupTests
from howsure.stats.sums import Additive, SumsByKey, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units

_MOST_ROWS, _MOST_CELLS = 100_000, 10_000_000  # in the sample that is searched
_SHARE_OF_RISK = 0.6  # of the false alarms, for a finding: the candidates are few


class _Proposals(NamedTuple):
    """For each model. `sample_rows` is 0 where all the rows were searched."""

    by_model: list[Proposal | None]
    folds: SliceFolds
    sample_rows: int


@dataclass(frozen=True, eq=False)
class _CandidateSums(Additive):
    """One candidate of each model. Excess is observed less stated; bins are of the stated rate.

    The `fold` is the one that did not propose it, and the `tested` rows are the slice's in that
    fold. The `whole` slice has the rows of every fold.
    """

    tested_excess: TermSums
    tested_stated: Floats
    tested_weight_by_bin: Floats
    fold_weight_by_bin: Floats
    fold_excess_by_bin: Floats
    fold_stated: Floats
    whole_weight: Floats
    whole_excess: Floats
    whole_stated: Floats
    whole_rows: Floats
    rows_with_empty_features: Floats


_SliceSums = SumsByKey[int, _CandidateSums]  # by the candidates' position


class Slices(Check[_Proposals | None, _SliceSums]):
    given = "features"

    def prepare_from_sample(
        self, dataset: Dataset, steps: Sequence[float]
    ) -> dict[int, _Proposals | None]:
        """Each track's candidates for each model, from a search of a sample of the rows.

        Features that give the outcome away are refused. A row is `placed` if it has its model, time
        and other labels, and a positive weight. `steps` are those to which each track's outcomes
        were rounded.
        """
        plan = self.plan
        if dataset.table is None or not plan.schema.features:
            return {}
        most = min(_MOST_ROWS, _MOST_CELLS // len(plan.schema.features))
        sample, total_rows = dataset.sample(most)
        model = plan.numbered(sample, "model")
        placed = sample[np.flatnonzero(sample.placed & (model >= 0))]
        if not len(placed):  # a few huge cases, none of them drawn
            return {}
        refuse_leaks(placed.with_usual_labels())
        conditions = Conditions.of(sample, dataset.table)
        folds = SliceFolds.suiting(sample, Positions.of(placed, plan))
        by_track: dict[int, _Proposals | None] = {}
        for track, step in enumerate(steps):
            cases, by_model = sample.tracks([track]), list[Proposal | None]()
            usable = cases.forecast.stated & ~np.isnan(cases.outcome) & sample.placed
            for position in range(len(plan.models)):
                rows = np.flatnonzero(usable & (model == position))
                chosen, features = replace(cases[rows], step=step), conditions.features[rows]
                by_model.append(
                    propose(chosen, plan, folds, conditions, features) if len(rows) else None
                )
            by_track[track] = _Proposals(by_model, folds, len(sample) if total_rows > most else 0)
        return by_track

    def notes(self, views: Sequence[tuple[_Proposals | None, Overview]]) -> Iterator[Note]:
        proposals, _ = views[0]
        if proposals and proposals.sample_rows:
            yield SlicesSampled(proposals.sample_rows)

    def summarise(
        self, cases: Cases, units: Units, prepared: _Proposals | None, overview: Overview
    ) -> _SliceSums:
        """This batch's sums for testing each candidate, by its position in its model's list.

        The models' first candidates are summed together, then their second, and so on.
        """
        if prepared is None:
            return SumsByKey()
        by_model = [proposal.candidates if proposal else [] for proposal in prepared.by_model]
        if not any(by_model):
            return SumsByKey()
        batch, sums = _SlicedBatch(cases, units, prepared.folds), _SliceSums()
        for position in range(max(map(len, by_model))):
            candidates = {
                m: listed[position] for m, listed in enumerate(by_model) if listed[position:]
            }
            sums[position] = batch.summarise(candidates)
        return sums

    def test(
        self, sums: _SliceSums, prepared: _Proposals | None, estimates: Estimates
    ) -> CheckResults:
        """Report the candidates that are significant on rows that did not propose them."""
        if prepared is None:
            return
        tests = (
            _test_candidates(list(sums.values()), prepared.by_model, estimates) if sums else None
        )
        for stratum in estimates.judged_strata:
            if (proposal := prepared.by_model[stratum]) is None:
                continue
            if estimates.variance.units[stratum] >= 2 * FEWEST_UNITS:
                yield stratum, CheckResult(checked=[Checked.SLICES])
            if tests and tests.significant[stratum].any():
                yield stratum, _result(tests, stratum, proposal, sums)


class _SlicedBatch:
    """One batch's rows, with the folds, features and rates that its candidates share."""

    def __init__(self, cases: Cases, units: Units, folds: SliceFolds) -> None:
        self._units, self._folds, self._rates = units, folds, sliced_rates(cases)
        self._fold = folds.of(cases, units.block)
        self._rows_of_model = [
            np.flatnonzero(units.stratum == model) for model in range(units.size)
        ]

        @cache
        def values_of(column: FeatureColumn) -> Floats:
            return column.values(cases)

        @cache
        def excess_of(subject: Subject, sign: int) -> Term:
            return self._rates[subject].excess(sign)

        self._values_of, self._excess_of = values_of, excess_of

    def summarise(self, candidates: dict[int, Candidate]) -> _CandidateSums:
        """The totals in one candidate slice of each model: in its test fold, and in all the rows.

        `candidates` is by model. The totals of the whole test fold are kept too, to compare the
        slice with.
        """
        units, count = self._units, len(self._fold)
        excess, known, variance, stated, inside, in_fold, has_empty = np.zeros((7, count))
        bins = np.zeros(count, dtype=np.intp)
        for model, candidate in candidates.items():
            rows, sliced = self._rows_of_model[model], self._rates[candidate.subject]
            term = self._excess_of(candidate.subject, candidate.sign)
            assert term.base is not None
            assert isinstance(term.null_variance, np.ndarray)
            excess[rows], known[rows] = term.value[rows], term.base[rows]
            variance[rows], bins[rows] = term.null_variance[rows], sliced.bins[rows]
            stated[rows] = np.broadcast_to(sliced.rate.stated, count)[rows]
            in_fold[rows] = self._fold[rows] == self._folds.opposite(candidate.fold)
            cells = [self._values_of(condition.column)[rows] for condition in candidate.conditions]
            met = [c.met(values) for c, values in zip(candidate.conditions, cells, strict=True)]
            inside[rows], has_empty[rows] = np.all(met, axis=0), np.isnan(cells).any(axis=0)
        tested = inside * in_fold
        return _CandidateSums(
            tested_excess=units.summarise(Term(excess * tested, known * tested, variance * tested)),
            tested_stated=units.totals(stated * known * tested),
            tested_weight_by_bin=units.totals(known * tested, bins, PROBABILITY_BINS),
            fold_weight_by_bin=units.totals(known * in_fold, bins, PROBABILITY_BINS),
            fold_excess_by_bin=units.totals(excess * in_fold, bins, PROBABILITY_BINS),
            fold_stated=units.totals(stated * known * in_fold),
            whole_weight=units.totals(known * inside),
            whole_excess=units.totals(excess * inside),
            whole_stated=units.totals(stated * known * inside),
            whole_rows=units.count_rows(inside),
            rows_with_empty_features=units.count_rows(has_empty * inside),
        )


def _test_candidates(
    sums: Sequence[_CandidateSums], proposals: Sequence[Proposal | None], estimates: Estimates
) -> SubgroupTests:
    """Test each candidate's gap, one-sided, on the fold that did not propose it.

    The tests are shaped (models, candidates), and a gap of the other sign counts as 0. A slice must
    also differ from the gap that the fold shows at the same stated probabilities. The tolerance,
    the largest overall gap that a pass allows, shrinks for a rare event.
    """
    sign, criteria = np.zeros((len(proposals), len(sums))), estimates.criteria
    for model, proposal in enumerate(proposals):
        for position, candidate in enumerate(proposal.candidates if proposal else ()):
            sign[model, position] = candidate.sign
    gap = Estimate.side_by_side([estimates.variance.ratio(s.tested_excess) for s in sums])
    gap = replace(gap, value=np.where(gap.value * sign > 0, gap.value, 0))
    tested_by_bin = np.stack([s.tested_weight_by_bin for s in sums], axis=1)
    fold_by_bin = np.stack([s.fold_weight_by_bin for s in sums], axis=1)
    excess_by_bin = np.stack([s.fold_excess_by_bin for s in sums], axis=1)
    tested_weight, fold_weight = tested_by_bin.sum(axis=2), fold_by_bin.sum(axis=2)
    # A gap that goes with the stated probability alone is no fault of the slice.
    gap_of_its_bins = (tested_by_bin * ratio(excess_by_bin, fold_by_bin)).sum(axis=2)
    tolerance: Floats | float = criteria.tolerance
    if estimates.plan.schema.can(Ability.PROBABILITIES):
        stated = np.hstack([s.fold_stated for s in sums])
        tolerance = criteria.tolerance_at(ratio(stated, fold_weight))
    return SubgroupTests(
        stated=ratio(np.hstack([s.tested_stated for s in sums]), tested_weight),
        gap=gap,
        overall_gap=ratio(gap_of_its_bins, tested_weight),
        share=ratio(tested_weight, fold_weight),
        checked=sign != 0,
        overall_tolerance=tolerance,
        criteria=criteria,
        sides=1,
        share_of_risk=_SHARE_OF_RISK,
    )


def _result(
    tests: SubgroupTests, stratum: int, proposal: Proposal, sums: _SliceSums
) -> CheckResult:
    """The significant slices, less those that repeat another's rows, and one as the fault.

    They are ordered by `danger` (too sure, then biased, then too cautious), and then by the size of
    the gap. The fault is the first that fails, or else the first. One that is `suspect`, with a gap
    estimated to be past its limit, withholds a pass.
    """
    candidates = proposal.candidates
    significant = np.flatnonzero(tests.significant[stratum]).tolist()
    significant.sort(key=lambda part: -proposal.scores[part])
    slices = {
        part: _slice(candidates[part], sums[part], stratum, tests.gap.cells((stratum, [part])))
        for part in proposal.overlaps.without_repeats(significant)
    }
    order = sorted(
        slices,
        key=lambda part: (
            -candidates[part].danger,
            -abs(slices[part].observed - slices[part].stated),
        ),
    )
    worst = max(order, key=lambda part: tests.fails[stratum, part])
    fault = WrongInSlice(
        rate=ObservedRate(
            candidates[worst].subject, slices[worst].stated, slices[worst].observed, np.inf
        ),
        where=slices[worst].where,
        rows=slices[worst].rows,
        other_slices=len(order) - 1,
        fail_survives=float(tests.fail_survives[stratum]),
    )
    doubts = doubts_of_parts(tests, stratum)
    return CheckResult(
        faults=[fault],
        doubts=doubts,
        passes_at=tests.tolerance_to_pass(stratum),
        slices=[slices[part] for part in order],
    )


def _slice(candidate: Candidate, sums: _CandidateSums, stratum: int, tested_gap: Estimate) -> Slice:
    """A candidate as it is reported: its filter, and its stated and observed rates in all folds.

    The 95% Clopper-Pearson interval is from the rows that had no say in choosing it, and is widened
    if need be to hold the observed rate.
    """
    weight = sums.whole_weight[stratum].item()
    stated = round(sums.whole_stated[stratum].item() / weight, 12)
    observed = min(max(stated + sums.whole_excess[stratum].item() / weight, 0.0), 1.0)
    tested_rate, tail = stated + tested_gap.value, np.array(0.025)
    low = rate_lower_bound(tested_rate, tested_gap, tail, dependent=True).item()
    high = rate_upper_bound(tested_rate, tested_gap, tail, dependent=True).item()
    has_empty = bool(sums.rows_with_empty_features[stratum])
    return Slice(
        where=" AND ".join(condition.text(has_empty) for condition in candidate.conditions),
        rows=int(sums.whole_rows[stratum]),
        stated=stated,
        observed=observed,
        low=min(low, observed),
        high=max(high, observed),
        subject=subject_name(candidate.subject),
        rates_in=partial(_rates_in, candidate),
    )


def _rates_in(candidate: Candidate, cases: Cases) -> tuple[float, float] | None:
    met = [condition.met(condition.column.values(cases)) for condition in candidate.conditions]
    return rates_of_subject(cases[np.all(met, axis=0)], candidate.subject)
