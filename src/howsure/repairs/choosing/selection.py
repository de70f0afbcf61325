"""Choose a method for each output and group of a forecaster, and fit it.

A *part* is the repair of one group, or of all rows *pooled*, whose key is None. A *step* is a
fitted method, and a *contestant* is a way to get one. The choice is made on the training rows: by
a *contest* (cross-validation, in which the first method wins unless beaten by more than noise), or
with very many groups by *screening* (the simplest method that passes a goodness-of-fit test). With
features, a boosted step then meets the winner in a *rematch*. Conformal *thresholds* come from the
held-out rows if the scores depend on the fit or the choice, and otherwise from all rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from howsure.common.progress import tracked
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.conformal import exact_level, rows_needed
from howsure.maths.types import Bools
from howsure.repairs.choosing import many_groups
from howsure.repairs.choosing.boosting import Boosting
from howsure.repairs.choosing.contest import run_contest
from howsure.repairs.choosing.cross_conformal import cross_conformal_repair
from howsure.repairs.choosing.screening import shows_a_fault
from howsure.repairs.choosing.several_outputs import with_joint
from howsure.repairs.conformal.bands import ConformalThresholds
from howsure.repairs.conformal.sets import SetThresholds
from howsure.repairs.methods.base import Contestant, Method, too_few_to_split
from howsure.repairs.methods.boosted import BoostedMethod
from howsure.repairs.methods.registry import methods_for
from howsure.repairs.model import OutputRepair, Part, has_thresholds
from howsure.repairs.split import Training, follows_time, ordered
from howsure.repairs.story import Contest

POOLED = "pooled"

# A group needs this many cases for thresholds of its own, or for its own map of probabilities.
FEWEST_FOR_THRESHOLDS = 20
FEWEST_FOR_A_MAP = 50
MOST_CONTESTS = 100  # outputs × groups, past which screening stands in where it can
# With fewer training cases, a contest could show nothing.
_FEWEST_TO_CONTEST, _FEWEST_TO_CONTEST_EVENTS = 40, 20


class MethodChoice(NamedTuple):
    """`method` is None for a group that keeps the pooled step."""

    method: type[Method] | None
    holds_out: bool  # whether its thresholds come from the held-out rows alone
    contest: Contest | None = None
    screened: Method | None = None  # the step that passed screening, in place of a contest


class Rematch(NamedTuple):
    """How the boosted step fared against a choice. With no `contest`, the rows were too few."""

    boosted_won: bool
    contest: Contest | None = None


_NO_REMATCH = Rematch(boosted_won=False)


@dataclass(eq=False)
class PartFitter:
    """Fits one forecaster's parts, and records its `choices`, by group and then by output."""

    schema: Schema
    named: type[Method] | None  # the method that the user asked for
    cross_conformal: bool = False  # no row is held out: each is scored out of fold
    reuses_choices: bool = False
    choices: dict[Key | None, tuple[MethodChoice, ...]] = field(default_factory=dict)
    small_groups: list[Key] = field(default_factory=list)  # they use the pooled part
    rematches: dict[tuple[Key | None, int], Rematch] = field(default_factory=dict)
    _boostings: dict[int, Boosting | None] = field(default_factory=dict)  # by output

    @cached_property
    def must_boost(self) -> bool:
        return self.named is not None and issubclass(self.named, BoostedMethod)

    @cached_property
    def fixed_method(self) -> type[Method] | None:
        """The method that needs no contest. Boosting does need one: it starts from the winner."""
        return None if self.must_boost else self.named

    @cached_property
    def may_boost(self) -> bool:
        return self.fixed_method is None and bool(self.schema.features)

    @cached_property
    def has_thresholds(self) -> bool:
        return has_thresholds(self.schema)

    @cached_property
    def of_numbers(self) -> bool:
        return self.schema.can(Ability.NUMBER)

    @cached_property
    def fewest_to_calibrate(self) -> int:
        """The fewest cases that give a finite, and not too noisy, threshold at the level."""
        return max(FEWEST_FOR_THRESHOLDS, rows_needed(exact_level(self.schema.level)))

    def with_same_choices(self) -> "PartFitter":
        """A fitter for other rows, which takes over the methods that were chosen here."""
        return PartFitter(self.schema, self.named, self.cross_conformal, True, dict(self.choices))

    def method_name(self, key: Key | None, output: int) -> str:
        if self.rematches.get((key, output), _NO_REMATCH).boosted_won:
            return BoostedMethod.name
        method = self.choices[key][output].method
        return POOLED if method is None else method.name

    def last_contest(self, output: int) -> Contest | None:
        """The one that chose the pooled step."""
        rematch = self.rematches.get((None, output), _NO_REMATCH)
        return rematch.contest if rematch.boosted_won else self.choices[None][output].contest

    def prepared(self, training: Training) -> Training:
        """The training, put in order if any of its rows will be held out."""
        method, joint = self.fixed_method, self.of_numbers and len(training.cases.outcomes) > 1
        if joint or method is None or (method.learns and self.has_thresholds):
            return ordered(training)
        return training

    def parts(self, training: Training) -> Iterator[Part]:
        """For a prepared training: the pooled part, then that of each group with enough rows."""
        method = self.fixed_method
        if many_groups.suits(method, training):
            choices = (MethodChoice(method, holds_out=False),)
            for key, part in many_groups.parts(method, training, self.fewest_to_calibrate):
                if part is not None:
                    self.choices[key] = choices
                    yield part
                elif key is not None:
                    self.small_groups.append(key)
        else:
            yield from self._parts_one_by_one(training)

    def _parts_one_by_one(self, training: Training) -> Iterator[Part]:
        held_out = None if training.split_rank is None else training.held_out
        by_group = training.cases.groups("by").rows() if self.schema.roles.by else {}
        outputs = len(training.outputs)
        pooled = self._part(None, training, held_out, None, screen=outputs > MOST_CONTESTS)
        assert pooled is not None
        yield pooled
        screen = outputs * len(by_group) > MOST_CONTESTS
        for key, rows in tracked(by_group.items(), len(by_group), "Fitting groups"):
            group = training[rows]
            if held_out is None:
                group_held_out = None
            elif self.fixed_method is None:
                group_held_out = held_out[rows]
            else:  # no contest has seen any row, so each group can hold out its own share
                group_held_out = group.reranked().held_out
            part = self._part(key, group, group_held_out, pooled, screen)
            if part is None:
                self.small_groups.append(key)
            else:
                yield part

    def _part(
        self,
        key: Key | None,
        training: Training,
        held_out: Bools | None,
        pooled: Part | None,
        screen: bool,
    ) -> Part | None:
        """One group's repair, or None if it has too few rows. `pooled` is None for that part."""
        outputs = range(len(training.outputs))
        fewest = self.fewest_to_calibrate if self.has_thresholds else FEWEST_FOR_A_MAP
        if pooled and any(cases.effective < fewest for cases in training.outputs):
            return None
        held_by_output = [
            None if held_out is None else held_out[training.usable(output)] for output in outputs
        ]
        pooled_repairs = pooled.outputs if pooled else (None,) * len(outputs)
        if not self.reuses_choices:
            self.choices[key] = tuple(
                self._choose(
                    training, output, held_by_output[output], pooled_repairs[output], screen
                )
                for output in tracked(outputs, len(outputs), "Choosing methods")
            )
        elif key not in self.choices:
            return None

        repairs, any_held_out = [], False
        for output, choice in enumerate(self.choices[key]):
            cases = training.outputs[output]
            calibration = held_by_output[output] if choice.holds_out else None
            if pooled and calibration is not None and not self._can_calibrate(cases[calibration]):
                return None
            contestant = _contestant(choice.method, pooled_repairs[output])
            train_step = None if self.reuses_choices else choice.screened
            boosting = self._rematch(key, training, output, contestant) if self.may_boost else None
            if boosting is not None:
                contestant, train_step = boosting.contestant, None
                calibration = training.ranks[training.usable(output)] >= boosting.calibration_start
            if self.cross_conformal and self.has_thresholds and contestant.learns:
                repairs.append(cross_conformal_repair(contestant, training, boosting))
            else:
                repairs.append(self._fit(contestant, cases, calibration, train_step))
                any_held_out |= calibration is not None

        part = Part(training.model, key, tuple(repairs))
        if self.of_numbers and len(repairs) > 1:
            assert held_out is not None
            # Where no output held rows out, the larger share is free for the joint thresholds.
            joint_calibration = held_out if any_held_out else ~held_out
            return with_joint(part, training, joint_calibration, self.schema.spec)
        return part

    def _can_calibrate(self, cases: Cases) -> bool:
        return cases.effective >= self.fewest_to_calibrate

    def _rematch(
        self, key: Key | None, training: Training, output: int, rival: Contestant
    ) -> Boosting | None:
        """The output's boosted step, if these rows are to use it in place of the rival.

        It is fitted once, on the pooled rows. If it wins there, it is each group's one to beat.
        """
        is_pooled = key is None
        if is_pooled:
            self._boostings[output] = Boosting.of(
                training, output, rival, self.must_boost, self.cross_conformal
            )
        boosting = self._boostings[output]
        if boosting is None:
            return None
        cases, split_rank = training.outputs[output], training.ranks[training.usable(output)]
        holds_out = self.has_thresholds and not self.cross_conformal
        if holds_out and not self._can_calibrate(cases[split_rank >= boosting.calibration_start]):
            rematch = Rematch(boosted_won=self.must_boost and is_pooled)
        elif self.must_boost:
            rematch = Rematch(boosted_won=True)
        else:
            goes_first = not is_pooled or boosting.result.convincing
            contest = boosting.contest(rival, cases, split_rank, goes_first)
            if contest is None:
                rematch = Rematch(boosted_won=not is_pooled)
            else:
                rematch = Rematch(contest.winner == (0 if goes_first else 1), contest)
        self.rematches[key, output] = rematch
        if is_pooled and not rematch.boosted_won:
            self._boostings[output] = None
        return boosting if rematch.boosted_won else None

    def _fit(
        self,
        contestant: Contestant,
        cases: Cases,
        calibration: Bools | None,
        train_step: Method | None,
    ) -> OutputRepair:
        """Split conformal: the thresholds come from the `calibration` rows, or with None from all.

        `train_step` is the step of the other rows, if that has been fitted already.
        """
        step = conformal_step = contestant.fit_on_all(cases)
        if not self.has_thresholds:
            return OutputRepair(step, step)
        if calibration is not None and contestant.learns:
            if calibration.all():
                raise too_few_to_split(contestant)
            conformal_step = train_step or contestant.fit_on_train(cases[~calibration])
        scored = cases if calibration is None else cases[calibration]
        uncalibrated = OutputRepair(step, conformal_step)
        if not self.of_numbers:
            sets = SetThresholds.fit(scored, uncalibrated.set_probabilities(scored))
            return OutputRepair(step, conformal_step, sets)
        bands = tuple(
            ConformalThresholds.of_band(scored, uncalibrated.band(scored, base))
            for base in uncalibrated.number_step.bases(self.schema.spec)
        )
        return OutputRepair(step, conformal_step, bands=bands)

    def _choose(
        self,
        training: Training,
        output: int,
        held_out: Bools | None,
        pooled: OutputRepair | None,
        screen: bool,
    ) -> MethodChoice:
        """One output's method, from its rows that are not held out."""
        if self.fixed_method is not None:
            return MethodChoice(self.fixed_method, self.has_thresholds and self.fixed_method.learns)
        assert held_out is not None
        if self.cross_conformal:
            held_out = np.zeros_like(held_out)
        cases = training.outputs[output]
        train = cases[~held_out]
        known = list(methods_for(self.schema.forecast_type).values())
        methods: list[type[Method] | None] = [method for method in known if method.competes(cases)]
        if pooled is not None and not self.of_numbers and pooled.step.learns and pooled.step.refits:
            methods.insert(0, None)  # a group must beat the pooled map to get its own
        contestants = [_contestant(method, pooled) for method in methods]

        winner, contest, screened = None, None, None
        if len(methods) > 1 and self._enough_to_compare(cases, held_out, train, known):
            if screen:
                winner, screened = _first_to_pass(methods, contestants, train, training.independent)
            if winner is None:
                split_rank = training.ranks[training.usable(output)][~held_out]
                timed = follows_time(training)
                contest = run_contest(contestants, train, split_rank, timed, self.schema.level)
                winner = contest.winner if contest else None

        may_hold_out = self.has_thresholds and not self.cross_conformal
        if winner is None and methods[0] is None:
            return MethodChoice(None, may_hold_out and contestants[0].learns)
        if winner is None:
            default = next(method for method in known if method.suits_without_contest(cases))
            return MethodChoice(default, may_hold_out and default.learns)
        # Choosing is a kind of fitting. Only an exact guarantee is worth holding rows out for it.
        depends_on_train = contestants[winner].learns or (winner > 0 and training.independent)
        return MethodChoice(methods[winner], may_hold_out and depends_on_train, contest, screened)

    def _enough_to_compare(
        self, cases: Cases, held_out: Bools, train: Cases, methods: Sequence[type[Method]]
    ) -> bool:
        """Whether there are enough rows both to compare methods and to calibrate the winner."""
        holds_out = self.has_thresholds and not self.cross_conformal
        if holds_out and not self._can_calibrate(cases[held_out]):
            return False
        fewest = _FEWEST_TO_CONTEST if self.has_thresholds else _FEWEST_TO_CONTEST_EVENTS
        if train.effective < fewest:
            return False
        return not any(
            cases.effective < method.contested_from and method.suits_without_contest(cases)
            for method in methods
        )


def _contestant(method: type[Method] | None, pooled: OutputRepair | None) -> Contestant:
    """That of the method, or for None one that gives the pooled part's steps as they are."""
    if method is not None:
        return Contestant.of(method)
    assert pooled is not None
    return Contestant(
        POOLED, pooled.step.learns, lambda _: pooled.conformal_step, lambda _: pooled.step
    )


def _first_to_pass(
    methods: Sequence[type[Method] | None],
    contestants: Sequence[Contestant],
    cases: Cases,
    independent: bool,
) -> tuple[int | None, Method | None]:
    """The position and the step of the simplest method that passes screening.

    Dependent rows fail the test too often, so there a failure of the first leaves it to a contest.
    """
    early = [index for index, method in enumerate(methods) if method and method.screened_first]
    order = early + [index for index in range(len(methods)) if index not in early]
    for index in order if independent else order[:1]:
        step = contestants[index].fit_on_train(cases)
        if not shows_a_fault(step, cases):
            return index, step
    return None, None
