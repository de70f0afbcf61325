"""Choose a method for each output and group of a forecaster, and fit it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from howsure.common.progress import tracked
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.conformal import exact_level, rows_needed
from howsure.maths.types import Bools
from howsure.repairs import split
from howsure.repairs.choosing import many_groups
from howsure.repairs.choosing.boosting import Boosting
from howsure.repairs.choosing.contest import run_contest
from howsure.repairs.choosing.cross_conformal import cross_fit
from howsure.repairs.choosing.screening import shows_a_fault
from howsure.repairs.choosing.several_outputs import with_joint
from howsure.repairs.conformal.bands import ConformalThresholds
from howsure.repairs.conformal.sets import SetThresholds
from howsure.repairs.methods.base import Contestant, Method, too_few_to_split
from howsure.repairs.methods.boosted import BoostedMethod
from howsure.repairs.methods.registry import methods_for
from howsure.repairs.model import OutputRepair, Part, has_thresholds
from howsure.repairs.split import Training
from howsure.repairs.story import Contest

POOLED = "pooled"

# A group needs this many cases for thresholds of its own, or for its own map of probabilities.
FEWEST_FOR_THRESHOLDS = 20
FEWEST_FOR_A_MAP = 50
MOST_CONTESTS = 100  # outputs × groups, past which tests stand in where they can
# Under so many cases, a contest could show nothing.
_FEWEST_TO_CONTEST, _FEWEST_EVENTS_TO_CONTEST = 60, 30


class MethodChoice(NamedTuple):
    """`method` is None for a group that keeps the pooled step.

    If it `splits`, its thresholds come from the held-out rows alone.
    """

    method: type[Method] | None
    splits: bool
    contest: Contest | None = None
    screened: Method | None = None  # the step that passed a test, in place of a contest


class Rematch(NamedTuple):
    """How the boosted step fared against a choice. With no `contest`, the rows were too few."""

    boosted: bool
    contest: Contest | None = None


Choices = dict[Key | None, tuple[MethodChoice, ...]]


@dataclass(eq=False)
class PartFitter:
    """Fits one forecaster's parts. It keeps its `choices`, and given some, makes them again."""

    schema: Schema
    named: type[Method] | None
    choices: Choices = field(default_factory=dict)
    settled: bool = False
    crossed: bool = False  # no row is held out: each is scored by a step that did not see it
    small_groups: list[Key] = field(default_factory=list)
    rematches: dict[tuple[Key | None, int], Rematch] = field(default_factory=dict)
    _crowded: bool = False
    _boostings: dict[int, Boosting | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.asked, self.must_boost = self.named, issubclass(self.named or Method, BoostedMethod)
        if self.must_boost:
            self.named = None  # it starts from the first contest's winner
        self.may_boost = self.named is None and bool(self.schema.features)
        self.conformal, self.numbers = has_thresholds(self.schema), self.schema.can(Ability.NUMBER)
        self.needed = max(FEWEST_FOR_THRESHOLDS, rows_needed(exact_level(self.schema.level)))

    def again(self) -> "PartFitter":
        return PartFitter(
            self.schema, self.asked, dict(self.choices), settled=True, crossed=self.crossed
        )

    def method_name(self, key: Key | None, output: int) -> str:
        if self.rematches.get((key, output), Rematch(False)).boosted:
            return BoostedMethod.name
        return getattr(self.choices[key][output].method, "name", POOLED)

    def last_contest(self, output: int) -> Contest | None:
        """The one that chose the pooled step."""
        rematch = self.rematches.get((None, output), Rematch(False))
        return rematch.contest if rematch.boosted else self.choices[None][output].contest

    def prepared(self, training: Training) -> Training:
        """The training, put in order if any of its rows will be held out."""
        joint = self.numbers and len(training.cases.outcomes) > 1
        splits = joint or self.named is None or (self.named.learns and self.conformal)
        return split.ordered(training) if splits else training

    def parts(self, training: Training) -> Iterator[Part]:
        """For a prepared training: the pooled part, then that of each group with enough rows."""
        if many_groups.suits(self.named, training):
            yield from self._tuned_parts(training)
            return
        held = None if training.place is None else training.held_out
        by_group = training.cases.groups("by").rows() if self.schema.roles.by else {}
        self._crowded = len(training.outputs) > MOST_CONTESTS
        pooled = self._part(None, training, held, None)
        assert pooled is not None
        yield pooled
        self._crowded = len(training.outputs) * len(by_group) > MOST_CONTESTS
        for key, rows in tracked(by_group.items(), len(by_group), "Fitting groups"):
            own, own_held = training[rows], None if held is None else held[rows]
            if self.named is not None and own.place is not None:
                # No contest has seen a named method's rows, so each group can hold out its share.
                own_held = own.alone().held_out
            if (part := self._part(key, own, own_held, pooled)) is None:
                self.small_groups.append(key)
            else:
                yield part

    def _tuned_parts(self, training: Training) -> Iterator[Part]:
        choices = (MethodChoice(self.named, splits=False),)
        for key, part in many_groups.parts(self.named, training, self.needed):
            if part is not None:
                self.choices[key] = choices
                yield part
            elif key is not None:
                self.small_groups.append(key)

    def _part(
        self, key: Key | None, training: Training, held: Bools | None, pooled: Part | None
    ) -> Part | None:
        by_output = training.outputs
        helds = [None if held is None else held[training.usable(i)] for i in range(len(by_output))]
        fewest = self.needed if self.conformal else FEWEST_FOR_A_MAP
        if pooled and any(cases.effective < fewest for cases in by_output):
            return None
        lenders = pooled.outputs if pooled else (None,) * len(by_output)
        if not self.settled:
            self.choices[key] = tuple(
                self._choose(training, index, helds[index], lenders[index])
                for index in tracked(range(len(by_output)), len(by_output), "Choosing methods")
            )
        elif key not in self.choices:
            return None
        outputs, splits = [], False
        for index, (choice, cases) in enumerate(zip(self.choices[key], by_output, strict=True)):
            own, lender = helds[index] if choice.splits else None, lenders[index]
            if pooled and own is not None and cases[own].effective < self.needed:
                return None
            candidate = _borrowed(lender) if choice.method is None else Contestant.of(choice.method)
            boosted = self._boosted(key, training, index, candidate) if self.may_boost else None
            candidate, own = boosted or (candidate, own)
            if self.crossed and self.conformal and candidate.learns:
                outputs.append(
                    cross_fit(candidate, training, self._boostings[index] if boosted else None)
                )
                continue
            early = None if self.settled or boosted else choice.screened
            outputs.append(self._fit(candidate, cases, own, early))
            splits |= own is not None
        part = Part(training.model, key, tuple(outputs))
        if self.numbers and len(outputs) > 1:
            assert held is not None
            # Where no output held rows back, the larger share is free for the joint thresholds.
            return with_joint(part, training, held if splits else ~held, self.schema.spec)
        return part

    def _boosted(
        self, key: Key | None, training: Training, output: int, rival: Contestant
    ) -> tuple[Contestant, Bools] | None:
        """The boosted step and the rows that it has not seen, if these rows are to use it."""
        if key is None:
            self._boostings[output] = Boosting.of(
                training, output, rival, self.must_boost, self.crossed
            )
        if (boosting := self._boostings[output]) is None:
            return None
        assert training.place is not None
        cases, place = training.outputs[output], training.place[training.usable(output)]
        unseen, won, contest = place >= boosting.end, self.must_boost, None
        if self.conformal and not self.crossed and cases[unseen].effective < self.needed:
            won &= key is None
        elif not won:
            leads = key is not None or boosting.learnt.convincing
            contest = boosting.contest(rival, cases, place, leads)
            won = contest.winner == (0 if leads else 1) if contest else key is not None
        self.rematches[key, output] = Rematch(won, contest)
        if key is None and not won:
            self._boostings[output] = None
        return (boosting.candidate, unseen) if won else None

    def _fit(
        self, candidate: Contestant, cases: Cases, held: Bools | None, early: Method | None
    ) -> OutputRepair:
        """The thresholds come from the `held` rows, or with None from all.

        `early` is the step of the other rows, if that has been fitted.
        """
        step = conformal_step = candidate.fit_on_all(cases)
        if not self.conformal:
            return OutputRepair(step, step)
        if held is not None and candidate.learns:
            if held.all():
                raise too_few_to_split(candidate)
            conformal_step = early or candidate.fit_on_train(cases[~held])
        test = cases if held is None else cases[held]
        if not self.numbers:
            sets = SetThresholds.fit(test, conformal_step.probabilities(test))
            return OutputRepair(step, conformal_step, sets)
        bands = (conformal_step.band(test, base) for base in step.bases(self.schema.spec))
        thresholds = tuple(ConformalThresholds.of_band(test, band) for band in bands)
        return OutputRepair(step, conformal_step, bands=thresholds)

    def _choose(
        self, training: Training, output: int, held: Bools | None, lender: OutputRepair | None
    ) -> MethodChoice:
        conformal = self.conformal
        if self.named is not None:
            return MethodChoice(self.named, conformal and self.named.learns)
        assert held is not None
        assert training.place is not None
        cases = training.outputs[output]
        known = methods_for(self.schema.forecast_type).values()
        methods: list[type[Method] | None] = [each for each in known if each.competes(cases)]
        if lender is not None and not self.numbers and lender.step.learns and lender.step.refits:
            methods.insert(0, None)
        candidates = [
            _borrowed(lender) if each is None else Contestant.of(each) for each in methods
        ]
        if self.crossed:
            held = np.zeros_like(held)
        train, contest, winner, sound = cases[~held], None, None, None
        spare = not conformal or self.crossed or cases[held].effective >= self.needed
        fewest = _FEWEST_TO_CONTEST if conformal else _FEWEST_EVENTS_TO_CONTEST
        kept = any(
            cases.effective < each.contested_from and each.suits_without_contest(cases)
            for each in known
        )
        if len(methods) > 1 and spare and train.effective >= fewest * 2 // 3 and not kept:
            if self._crowded:
                winner, sound = _first_sound(methods, candidates, train, training.independent)
            if winner is None:
                place = training.place[training.usable(output)][~held]
                timed = split.follows_time(training)
                contest = run_contest(candidates, train, place, timed, self.schema.level)
                winner = contest.winner if contest else None
        if winner is None:
            first = methods[0] and next(each for each in known if each.suits_without_contest(cases))
            return MethodChoice(
                first, conformal and not self.crossed and (first or candidates[0]).learns
            )
        # Winning is a kind of fitting. Only an exact guarantee is worth the rows that this costs.
        splits = candidates[winner].learns or (winner > 0 and training.independent)
        return MethodChoice(
            methods[winner], conformal and splits and not self.crossed, contest, sound
        )


def _borrowed(lender: OutputRepair | None) -> Contestant:
    assert lender is not None
    return Contestant(
        POOLED, lender.step.learns, lambda _: lender.conformal_step, lambda _: lender.step
    )


def _first_sound(
    methods: Sequence[type[Method] | None],
    candidates: Sequence[Contestant],
    cases: Cases,
    independent: bool,
) -> tuple[int | None, Method | None]:
    """The simplest that shows no fault. Dependent rows show false ones, so there only the first."""
    order = sorted(
        range(len(methods)), key=lambda at: not getattr(methods[at], "screened_first", False)
    )
    for index in order[: None if independent else 1]:
        if not shows_a_fault(step := candidates[index].fit_on_train(cases), cases):
            return index, step
    return None, None
