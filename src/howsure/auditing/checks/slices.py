"""Is it wrong for some kind of row? Slices that one fold proposes are tested on the opposite."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from howsure.auditing.checks.base import Assessment, Check, Fault, Strata
from howsure.auditing.checks.claims import how_often
from howsure.auditing.checks.probabilities import BINS
from howsure.auditing.conditions import Column, Conditions
from howsure.auditing.plan import Positions
from howsure.auditing.results import IN_SLICES, Slice
from howsure.auditing.slicing import (
    Candidate,
    Folds,
    Proposal,
    Subject,
    looks_of,
    propose,
    subject_text,
    track_rows,
)
from howsure.common.text import counted, rates
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.leaks import refuse_leaks
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Floats
from howsure.stats.estimates import FEWEST_UNITS, Estimate
from howsure.stats.parts import Parts
from howsure.stats.rounding import recorded_step
from howsure.stats.slice_search import told_once
from howsure.stats.summary import Sums, ratio, sum_by
from howsure.stats.terms import Term, Units
from howsure.stats.verdict import least_rate

_MOST_ROWS, _MOST_CELLS = 100_000, 10_000_000  # in the sample that is searched
_SHARE_OF_RISK = 0.6  # for a finding: the candidates are few
_REMEDY = (
    "Do not rely on it for such rows, whatever its average. Look at them with --where, and let "
    "the model, or a repair with --features, allow for what sets them apart."
)


class Slices(Check):
    given = "features"

    def search(self, dataset: Dataset, prepared: Sums) -> None:
        plan = self.plan
        if dataset.table is None or not plan.schema.features:
            return
        most = min(_MOST_ROWS, _MOST_CELLS // len(plan.schema.features))
        sample, total = dataset.sample(most)
        placed = sample[np.flatnonzero(sample.placed & (plan.numbered(sample, "model") >= 0))]
        if not len(placed):  # a few huge cases, none of them drawn
            return
        refuse_leaks(placed.with_usual_labels())
        conditions = Conditions.of(sample, dataset.table)
        folds = Folds.suiting(sample, Positions.of(placed, plan))
        for track in range(len(plan.schema.tracks)):
            rounding = prepared.get((track, "rounding"))
            step = recorded_step(rounding) if rounding else 0.0
            proposals = [
                propose(own, plan, folds, conditions, conditions.grid[rows]) if len(rows) else None
                for rows, own in track_rows(sample, plan, track, step)
            ]
            prepared[track, False][self.name] |= {
                "proposals": proposals,
                "folds": folds,
                "sampled": len(sample) if total > most else 0,
            }

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        """Each model's first candidates are summed together, then their second, and so on."""
        proposals: list[Proposal | None] = prepared.get("proposals", [])
        candidates = [each.candidates if each else [] for each in proposals]
        if not any(candidates):
            return Sums()
        folds: Folds = prepared["folds"]
        fold, looks = folds.of(cases, units.block), looks_of(cases)
        own_rows = [np.flatnonzero(units.stratum == each) for each in range(units.size)]

        @cache
        def values(column: Column) -> Floats:
            return column.values(cases)

        @cache
        def term_of(subject: Subject, sign: int) -> Term:
            return looks[subject].excess(sign)

        sums = Sums()
        for place in range(max(map(len, candidates))):
            excess, known, null_sd, stated, inside, held_out, empty = np.zeros((7, len(cases)))
            bins = np.zeros(len(cases), dtype=np.intp)
            for rows, own in zip(own_rows, candidates, strict=True):
                for each in own[place : place + 1]:
                    look, term = looks[each.subject], term_of(each.subject, each.sign)
                    parts = term.value, term.base, term.null_sd, look.term.expected, look.bins
                    for whole, part in zip(
                        (excess, known, null_sd, stated, bins), parts, strict=True
                    ):
                        whole[rows] = np.broadcast_to(np.asarray(part), len(cases))[rows]
                    held_out[rows] = fold[rows] == folds.opposite(each.fold)
                    cells = [values(condition.column)[rows] for condition in each.conditions]
                    met = (c.met(x) for c, x in zip(each.conditions, cells, strict=True))
                    inside[rows] = np.all(list(met), axis=0)
                    empty[rows] = np.isnan(cells).any(axis=0)
            tested = inside * held_out
            sums[place] = Sums(
                tested=units.summarise(Term(excess * tested, known * tested, null_sd * tested)),
                tested_stated=units.totals(stated * known * tested),
                tested_bins=units.totals(known * tested, bins, BINS),
                fold_bins=units.totals(known * held_out, bins, BINS),
                fold_excess=units.totals(excess * held_out, bins, BINS),
                fold_stated=units.totals(stated * known * held_out),
                weight=units.totals(known * inside),
                excess=units.totals(excess * inside),
                stated=units.totals(stated * known * inside),
                rows=sum_by(units.stratum, inside, units.size),
                empty=sum_by(units.stratum, empty * inside, units.size),
            )
        return sums

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        proposals: list[Proposal | None] = prepared.get("proposals", [])
        found = _Tested(list(sums.values()), proposals, strata) if sums else None
        for each in strata if proposals else ():
            if (proposal := proposals[each.stratum]) and each.units >= FEWEST_UNITS:
                each.checked += [IN_SLICES] * (each.units >= 2 * FEWEST_UNITS)
                if found:
                    found.judge(each, proposal)

    def notes(self, prepared: Sequence[Sums]) -> Iterable[str]:
        if sampled := prepared[0].get("sampled"):
            yield (
                f"Slices were sought in a seeded sample of {counted(sampled, 'row')}, and then "
                "tested and counted without sampling."
            )


class _Tested:
    """Parts run over each model's candidates, on the rows of the fold that did not propose it."""

    def __init__(
        self, sums: Sequence[Sums], proposals: Sequence[Proposal | None], strata: Strata
    ) -> None:
        def joined(name: str) -> Floats:
            """(strata, candidates, bins)"""
            return np.stack([each[name].reshape(len(proposals), -1) for each in sums], axis=1)

        self.sums, criteria = sums, strata.criteria
        sign = np.zeros((len(proposals), len(sums)))
        for row, proposal in zip(sign, proposals, strict=True):
            own = [each.sign for each in proposal.candidates] if proposal else []
            row[: len(own)] = own
        gap = Estimate.joined([strata.rates.rate(each["tested"]) for each in sums])
        gap = replace(gap, value=np.where(gap.value * sign > 0, gap.value, 0))
        tested, fold, excess = map(joined, ("tested_bins", "fold_bins", "fold_excess"))
        weight, whole = tested.sum(axis=2), fold.sum(axis=2)
        # A fault that goes with the stated probability alone is no fault of the slice.
        overall = ratio((tested * ratio(excess, fold)).sum(axis=2), weight)
        tolerance: Floats | float = criteria.tolerance
        if strata.plan.schema.can(Ability.PROBABILITIES):
            rate = ratio(joined("fold_stated")[:, :, 0] + excess.sum(axis=2), whole)
            tolerance = criteria.tolerance * 4 * rate * (1 - rate)
        stated = ratio(joined("tested_stated")[:, :, 0], weight)
        self.parts = Parts(
            stated,
            gap,
            overall,
            ratio(weight, whole),
            sign != 0,
            tolerance,
            criteria,
            1,
            _SHARE_OF_RISK,
        )

    def judge(self, each: Assessment, proposal: Proposal) -> None:
        parts, stratum, candidates = self.parts, each.stratum, proposal.candidates
        if not (shown := np.flatnonzero(parts.shown[stratum]).tolist()):
            return
        fails = parts.fails[stratum]
        shown.sort(key=lambda part: -proposal.scores[part])
        told = told_once(shown, *proposal.overlaps)
        slices = {part: self._slice(stratum, part, candidates[part]) for part in told}
        told.sort(
            key=lambda part: (
                -candidates[part].danger,
                -abs(slices[part].observed - slices[part].stated),
            )
        )
        each.slices += [slices[part] for part in told]
        worst = max(told, key=lambda part: fails[part])
        message = _message(slices[worst], candidates[worst])
        if len(told) > 1:
            message += f" It is also off in {counted(len(told) - 1, 'other slice')}."
        suspect = max(shown, key=lambda part: parts.suspect[stratum, part])
        each.add_part(Fault("wrong-in-slice", message, _REMEDY, repairable=True), parts, suspect)

    def _slice(self, stratum: int, part: int, candidate: Candidate) -> Slice:
        """Counted on all its rows. The interval is from those that had no say in choosing it."""
        sums, gap = self.sums[part], self.parts.gap
        rows, empty, weight, excess, stated = (
            sums[name][stratum].item() for name in ("rows", "empty", "weight", "excess", "stated")
        )
        stated = round(stated / weight, 12)
        observed = min(max(stated + excess / weight, 0.0), 1.0)
        own = Estimate(*(array[stratum, [part]] for array in vars(gap).values()))
        rate, tail = stated + own.value, np.array(0.025)
        low, short = (least_rate(x, own, tail, dependent=True).item() for x in (rate, 1 - rate))
        where = " AND ".join(each.text(empty > 0) for each in candidate.conditions)
        ends = min(low, observed), max(1 - short, observed)
        return Slice(where, int(rows), stated, observed, *ends, subject_text(candidate.subject))


def _message(found: Slice, candidate: Candidate) -> str:
    if isinstance(candidate.subject, Claim):
        seen = how_often(candidate.subject, found.observed, np.inf)
    else:
        observed, stated = rates(found.observed, np.inf, found.stated)
        seen = f"it puts {found.subject} at {stated} on average, and that happens {observed}"
    return f"Where {found.where} ({counted(found.rows, 'row')}), {seen}."
