"""Choose a method for each output and group of a forecaster, and fit it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from howsure.data.schema import Schema
from howsure.maths.conformal import exact_level, rows_needed
from howsure.maths.residual_map import fit_dependence
from howsure.maths.types import Bools
from howsure.repairs import many_groups, split
from howsure.repairs.contest import Contest, run_contest
from howsure.repairs.history import History
from howsure.repairs.joint import Joint
from howsure.repairs.methods.base import Candidate, Method
from howsure.repairs.methods.registry import methods_for
from howsure.repairs.model import Part
from howsure.repairs.outputs import NumberRepair, OutputRepair, bases_of, repair_for
from howsure.text import Key

POOLED = "pooled"

# A group needs this many cases for thresholds of its own, or for its own map of probabilities.
FEWEST_FOR_THRESHOLDS = 20
FEWEST_FOR_A_MAP = 50


class Choice(NamedTuple):
    """`method` is None for a group that keeps the pooled step.

    If it `splits`, its thresholds come from the held-out rows alone.
    """

    method: type[Method] | None
    splits: bool
    contest: Contest | None = None


Choices = dict[Key | None, tuple[Choice, ...]]


@dataclass(eq=False)
class Fitter:
    """Fits one forecaster's parts. It keeps its `choices`, and given some, makes them again."""

    schema: Schema
    named: type[Method] | None
    choices: Choices = field(default_factory=dict)
    settled: bool = False
    small_groups: list[Key] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.family = repair_for(self.schema.forecast_type)
        self.needed = max(FEWEST_FOR_THRESHOLDS, rows_needed(exact_level(self.schema.level)))

    def again(self) -> "Fitter":
        return Fitter(self.schema, self.named, dict(self.choices), settled=True)

    def prepared(self, history: History) -> History:
        """The history, put in order if any of its rows will be held out."""
        joint = self.family is NumberRepair and len(history.forecasts) > 1
        splits = joint or self.named is None or (self.named.learns and self.family.conformal)
        return split.in_order(history) if splits else history

    def parts(self, history: History) -> Iterator[Part]:
        """For a prepared history: the pooled part, then that of each group with enough rows."""
        if many_groups.suits(self.named, history):
            yield from self._tuned_parts(history)
            return
        held = None if history.place is None else split.held_out(history.place)
        pooled = self._part(None, history, held, None)
        assert pooled is not None
        yield pooled
        marked = np.zeros(0 if held is None else int(history.rows.max()) + 1, dtype=bool)
        if held is not None:
            marked[history.rows] = held
        for key, rows in history.by_group():
            if rows.place is not None and held is not None:
                # No contest has seen a named method's rows, so each group can hold out its share.
                own = self.named is not None
                held = split.held_out(split.places(rows.place)) if own else marked[rows.rows]
            if (part := self._part(key, rows, held, pooled)) is None:
                self.small_groups.append(key)
            else:
                yield part

    def _tuned_parts(self, history: History) -> Iterator[Part]:
        choices = (Choice(self.named, splits=False),)
        for key, part in many_groups.parts(self.named, history, self.needed):
            if part is not None:
                self.choices[key] = choices
                yield part
            elif key is not None:
                self.small_groups.append(key)

    def _part(
        self, key: Key | None, history: History, held: Bools | None, pooled: Part | None
    ) -> Part | None:
        samples = history.samples
        helds = [None if held is None else held[history.usable(i)] for i in range(len(samples))]
        fewest = self.needed if self.family.conformal else FEWEST_FOR_A_MAP
        if pooled and any(sample.cases < fewest for sample in samples):
            return None
        lenders = pooled.outputs if pooled else (None,) * len(samples)
        if not self.settled:
            self.choices[key] = tuple(
                self._choose(history, index, helds[index], lenders[index])
                for index in range(len(samples))
            )
        elif key not in self.choices:
            return None
        outputs = []
        for choice, sample, own, lender in zip(
            self.choices[key], samples, helds, lenders, strict=True
        ):
            own = own if choice.splits else None
            if pooled and own is not None and sample[own].cases < self.needed:
                return None
            candidate = _borrowed(lender) if choice.method is None else Candidate.of(choice.method)
            outputs.append(self.family.fit(candidate, sample, own, self.schema.spec))
        part = Part(history.model, key, tuple(outputs))
        if self.family is NumberRepair and len(outputs) > 1:
            assert held is not None
            # Where no output held rows back, the larger share is free for the joint thresholds.
            splits = any(choice.splits for choice in self.choices[key])
            return self._with_joint(part, history, held if splits else ~held)
        return part

    def _choose(
        self, history: History, output: int, held: Bools | None, lender: OutputRepair | None
    ) -> Choice:
        conformal = self.family.conformal
        if self.named is not None:
            return Choice(self.named, conformal and self.named.learns)
        assert held is not None
        assert history.place is not None
        sample = history.samples[output]
        known = methods_for(self.schema.forecast_type).values()
        methods: list[type[Method] | None] = [each for each in known if each.competes(sample)]
        if lender is not None and self.family.borrows and lender.step.learns:
            methods.insert(0, None)
        candidates = [_borrowed(lender) if each is None else Candidate.of(each) for each in methods]
        contest = None
        spare = not conformal or sample[held].cases >= self.needed
        ample = sample[~held].cases >= self.family.fewest_cases * 2 // 3
        kept = any(sample.cases < each.contested_from and each.presumed(sample) for each in known)
        if len(methods) > 1 and spare and ample and not kept:
            place = history.place[history.usable(output)][~held]
            timed = split.follows_time(history)
            contest = run_contest(candidates, sample[~held], place, timed, self.schema.level)
        if contest is None:
            first = methods[0] and next(each for each in known if each.presumed(sample))
            return Choice(first, conformal and (first or candidates[0]).learns)
        winner = contest.winner
        # Winning is a kind of fitting. Only an exact guarantee is worth the rows that this costs.
        splits = candidates[winner].learns or (winner > 0 and history.independent)
        return Choice(methods[winner], conformal and splits, contest)

    def _with_joint(self, part: Part, history: History, held: Bools) -> Part:
        whole = np.ones(len(history), dtype=bool)
        for index in range(len(part.outputs)):
            whole &= True if history.complete else history.usable(index)
        samples = [history.sample(index, whole) for index in range(len(part.outputs))]
        repairs = [each for each in part.outputs if isinstance(each, NumberRepair)]
        pairs = list(zip(repairs, samples, strict=True))
        joint = tuple(
            Joint.fit(samples, [r.early.band(s.forecast, base) for r, s in pairs], held[whole])
            for base in bases_of(repairs, self.schema.spec)
        )
        if not whole.any():
            return replace(part, joint=joint)
        z = np.column_stack([repair.step.residuals(sample) for repair, sample in pairs])
        return replace(part, joint=joint, dependence=fit_dependence(z, samples[0].weights))


def _borrowed(lender: OutputRepair | None) -> Candidate:
    assert lender is not None
    return Candidate(POOLED, lender.step.learns, lambda _: lender.early, lambda _: lender.step)
