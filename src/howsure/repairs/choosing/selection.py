"""Choose a method for each output and group of a forecaster, and fit it.

A *part* is the fitted correction for one group, or for all rows *pooled*, whose key is None. An
*output* is one of the quantities that are forecast. A *step* is a fitted method, and a *contestant*
is a way to get one. `policy.py` says which are tried. They meet in a *contest* (cross-validation,
in which the first wins unless beaten by more than noise), or with very many groups in *screening*
(the simplest that passes a goodness-of-fit test). With features, a boosted step then meets the
winner.

With `cross_fit`, every row chooses the method and fits it, and the conformal *thresholds* come from
their out-of-fold scores. Without, some rows are *held out* of both, and give the thresholds alone.
A method `learns` if its conformity scores depend on its fit. *Joint* thresholds make a row's
intervals hold all its outputs at once.

A `Training` is a forecaster's rows, and `Cases` holds their forecasts and outcomes. A *case* is one
event, which several rows may forecast; `effective` is their effective number. A row's *split rank*,
from 0 to 1, is its position in time or in a shuffle, and folds are ranges of it. Rows are *ordered*
once they have one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from howsure.common.progress import tracked
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.conformal import exact_level, rows_needed
from howsure.maths.types import Bools, Floats
from howsure.repairs.choosing import many_groups, policy
from howsure.repairs.choosing.boosting import FEWEST_TO_BOOST, Boosting
from howsure.repairs.choosing.conditions import is_miscalibrated
from howsure.repairs.choosing.contest import Contestant, ContestRows
from howsure.repairs.choosing.screening import first_to_pass, leaves_nothing_to_gain
from howsure.repairs.choosing.several_outputs import with_cross_fitted_joint, with_joint
from howsure.repairs.choosing.thresholds import FoldSteps, cross_conformal, split_conformal
from howsure.repairs.methods.base import Method, ProbabilityMethod
from howsure.repairs.methods.boosted import BoostedMethod
from howsure.repairs.methods.probabilities.multiclass import Temperature
from howsure.repairs.model import OutputRepair, Part, has_thresholds
from howsure.repairs.split import Training, folds_of, follows_time, ordered
from howsure.repairs.story import Contest

POOLED = "pooled"

# A group needs this many cases for thresholds of its own, or for its own map of probabilities.
FEWEST_FOR_THRESHOLDS = 20
FEWEST_FOR_A_MAP = 50
MOST_CONTESTS = 100  # outputs × groups, past which screening stands in where it can
# With fewer cases, a contest's winner is mostly chance.
_FEWEST_TO_CONTEST_NUMBERS, _FEWEST_TO_CONTEST_PROBABILITIES = 40, 20
_NEGLIGIBLE_GAIN = 0.0005  # of the log loss, over a temperature's; less would cost more contests

_Methods = Sequence[type[Method] | None]  # None stands for the pooled step


class MethodChoice(NamedTuple):
    """`method` is None for a group that keeps the pooled step. If `boosted`, that beat it."""

    method: type[Method] | None
    contest: Contest | None = None
    screened: bool = False
    boosted: bool = False

    @property
    def was_compared(self) -> bool:
        return self.contest is not None or self.screened or self.boosted

    @property
    def name(self) -> str:
        if self.boosted:
            return BoostedMethod.name
        return POOLED if self.method is None else self.method.name


class _OutputRows(NamedTuple):
    """One output's rows in one part. `held_out` is None where none are."""

    cases: Cases
    split_rank: Floats
    held_out: Bools | None
    timed: bool
    for_contest: ContestRows | None = None  # None where no methods are compared

    @property
    def train(self) -> tuple[Cases, Floats]:
        """Those that may choose and fit a method, with their split ranks."""
        if self.held_out is None:
            return self.cases, self.split_rank
        return self.cases[~self.held_out], self.split_rank[~self.held_out]

    def steps_from_contest(self, contestant: Contestant) -> FoldSteps | None:
        """Its step without each fold, if the contest has already fitted those on the same rows."""
        if self.for_contest is None or not self.for_contest.has_folds_of(self.split_rank):
            return None
        steps = self.for_contest.fold_steps.get(contestant.name)
        return None if steps is None else FoldSteps(steps)


@dataclass(eq=False)
class PartFitter:
    """Fits one forecaster's parts, and records its `choices`, by group and then by output."""

    schema: Schema
    named: type[Method] | None  # the method that the user asked for
    cross_fit: bool
    reuses_choices: bool = False
    choices: dict[Key | None, tuple[MethodChoice, ...]] = field(default_factory=dict)
    small_groups: list[Key] = field(default_factory=list)  # they use the pooled part
    boostings: dict[int, Boosting] = field(default_factory=dict)  # by output, where it is used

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
    def fits_nothing(self) -> bool:
        """Whether the method was named, and its scores depend on no fit."""
        return self.fixed_method is not None and not self.fixed_method.learns

    @cached_property
    def holds_out(self) -> bool:
        return self.has_thresholds and not self.cross_fit and not self.fits_nothing

    @cached_property
    def fewest_to_calibrate(self) -> int:
        """The fewest cases that give a finite, and not too noisy, threshold at the level."""
        return max(FEWEST_FOR_THRESHOLDS, rows_needed(exact_level(self.schema.level)))

    def refitted(self, train: Training, grow_trees: bool) -> tuple[Part, ...]:
        """The parts fitted again on these ordered rows, with the methods that were already chosen.

        Other rows can then judge them. With `grow_trees`, any boosted trees are fitted anew.
        Without, each row gets the existing trees that did not see it.
        """
        boostings = {}
        if not grow_trees:
            for output, boosting in self.boostings.items():
                split_rank = train.ranks[train.usable(output)]
                boostings[output] = boosting.for_unseen_rows(train.outputs[output], split_rank)
        fitter = replace(
            self,
            reuses_choices=True,
            choices=dict(self.choices),
            small_groups=[],
            boostings=boostings,
        )
        return tuple(fitter.parts(train.reranked()))

    def prepared(self, training: Training) -> Training:
        """The training, put in order if its rows will be split."""
        needs_no_split = self.fits_nothing or (self.fixed_method and not self.has_thresholds)
        return training if needs_no_split and not self._is_joint(training) else ordered(training)

    def _is_joint(self, training: Training) -> bool:
        return self.schema.can(Ability.NUMBER) and len(training.cases.outcomes) > 1

    def parts(self, training: Training) -> Iterator[Part]:
        """Fit and yield the pooled part, then that of each group with enough rows.

        The training must have been `prepared`. The other groups are recorded in `small_groups`.
        """
        method = self.fixed_method
        if many_groups.suits(method, training):
            parts = many_groups.parts(method, training, self.fewest_to_calibrate)
        else:
            parts = self._parts_one_by_one(training)
        for key, part in parts:
            if part is not None:
                self.choices.setdefault(key, (MethodChoice(method),))
                yield part
            elif key is not None:
                self.small_groups.append(key)

    def _parts_one_by_one(self, training: Training) -> Iterator[tuple[Key | None, Part | None]]:
        """Each key with its part: the pooled one first, and None for a group with too few rows.

        Screening stands in for contests where there would be too many of those.
        """
        by_group = training.cases.groups("by").rows() if self.schema.roles.by else {}
        outputs, timed = len(training.outputs), follows_time(training)
        held_out = training.held_out if self.holds_out else None
        pooled = self._part(None, training, held_out, timed, None, outputs > MOST_CONTESTS)
        yield None, pooled
        screen = outputs * len(by_group) > MOST_CONTESTS
        for key, rows in tracked(by_group.items(), len(by_group), "Fitting groups"):
            group, group_held_out = training[rows].reranked(), None
            if held_out is not None:
                # Unless the method was named, a group may take up a step of the pooled rows.
                group_held_out = group.held_out if self.fixed_method else held_out[rows]
            yield key, self._part(key, group, group_held_out, timed, pooled, screen)

    def _part(
        self,
        key: Key | None,
        training: Training,
        held_out: Bools | None,
        timed: bool,
        pooled: Part | None,
        screen: bool,
    ) -> Part | None:
        """Choose and fit each output's method in one group, and then any joint thresholds.

        The result is None if the group has too few rows. `pooled` is the pooled part, or None while
        that is itself being fitted.
        """
        if pooled and not self._is_large_enough(training):
            return None
        if self.reuses_choices and key not in self.choices:
            return None
        choices, repairs, fold_steps = [], [], []
        outputs = range(len(training.outputs))
        for output in outputs if pooled else tracked(outputs, len(outputs), "Choosing methods"):
            usable = training.usable(output)
            pooled_repair = pooled.outputs[output] if pooled else None
            rows = _OutputRows(
                training.outputs[output],
                np.empty(0) if training.split_rank is None else training.ranks[usable],
                None if held_out is None else held_out[usable],
                timed,
            )
            if self.reuses_choices:
                choice = self.choices[key][output]
            elif self.fixed_method is not None:
                choice = MethodChoice(self.fixed_method)
            else:
                rows = rows._replace(for_contest=self._contest_rows(rows))
                choice = self._choose(rows, pooled_repair, screen, training.independent)
                if self.may_boost:
                    choice = self._with_boosting(choice, rows, output, pooled_repair)
            holds_rows_out = choice.was_compared or _contestant(choice.method, pooled_repair).learns
            if pooled and holds_rows_out and not self._can_calibrate(rows):
                return None
            repair, steps = self._fit(choice, rows, output, pooled_repair)
            choices.append(choice)
            repairs.append(repair)
            fold_steps.append(steps)

        self.choices[key] = tuple(choices)
        part = Part(training.model, key, tuple(repairs))
        if not self._is_joint(training):
            return part
        if self._is_exact_on_all_rows(key):
            # No output holds rows out, so the larger share is free for the joint thresholds.
            return with_joint(part, training, ~training.held_out)
        if held_out is None:
            return with_cross_fitted_joint(part, training, fold_steps)
        return with_joint(part, training, held_out)

    def _fit(
        self, choice: MethodChoice, rows: _OutputRows, output: int, pooled: OutputRepair | None
    ) -> tuple[OutputRepair, FoldSteps | None]:
        """One output's step and thresholds; and if it was cross-fitted, its folds' steps.

        Where the scores depend on a cross-fitted step, the thresholds are cross-conformal.
        Otherwise they are split conformal. `pooled` is this output's correction on the pooled rows.
        """
        contestant = _contestant(choice.method, pooled)
        if choice.boosted:
            if output not in self.boostings:
                self.boostings[output] = Boosting.of(*rows.train, rows.timed, contestant)
            contestant = self.boostings[output].contestant
        if self.cross_fit and self.has_thresholds and contestant.learns:
            steps = None if choice.boosted else rows.steps_from_contest(contestant)
            steps = steps or FoldSteps.of(contestant, rows.cases, rows.split_rank)
            step = contestant.fit_on_all(rows.cases)
            return cross_conformal(step, steps, rows.cases, rows.split_rank), steps
        # Choosing is a kind of fitting, so the rows that did it give no exact threshold.
        held_out = rows.held_out if contestant.learns or choice.was_compared else None
        return split_conformal(contestant, rows.cases, held_out), None

    @property
    def is_approximate(self) -> bool:
        """Whether some thresholds came from rows that also fitted or chose their method."""
        return self.cross_fit and not all(map(self._is_exact_on_all_rows, self.choices))

    def _is_exact_on_all_rows(self, key: Key | None) -> bool:
        """Whether nothing that a part's scores depend on was fitted or chosen by comparison."""
        return all(
            choice.method is not None and not (choice.method.learns or choice.was_compared)
            for choice in self.choices[key]
        )

    def _is_large_enough(self, group: Training) -> bool:
        """Whether a group gets its own part. Cross-fitting needs rows that can be split."""
        fewest = self.fewest_to_calibrate if self.has_thresholds else FEWEST_FOR_A_MAP
        if any(cases.effective < fewest for cases in group.outputs):
            return False
        must_split = self.has_thresholds and self.fixed_method and self.fixed_method.learns
        return not must_split or bool(np.ptp(folds_of(group.ranks)))

    def _can_calibrate(self, rows: _OutputRows) -> bool:
        if rows.held_out is None:
            return True
        return rows.cases[rows.held_out].effective >= self.fewest_to_calibrate

    def _contest_rows(self, rows: _OutputRows) -> ContestRows | None:
        """The rows on which to compare methods, or None if too few to compare and calibrate."""
        train, split_rank = rows.train
        of_numbers = self.schema.can(Ability.NUMBER)
        fewest = _FEWEST_TO_CONTEST_NUMBERS if of_numbers else _FEWEST_TO_CONTEST_PROBABILITIES
        if train.effective < fewest or not self._can_calibrate(rows):
            return None
        contest_rows = ContestRows.of(train, split_rank, rows.timed)
        return contest_rows if contest_rows.can_compare else None

    def _choose(
        self, rows: _OutputRows, pooled: OutputRepair | None, screen: bool, independent: bool
    ) -> MethodChoice:
        """Choose one output's method, leaving its features aside.

        With too few rows it is a default; or with `screen` the first to pass screening; or the
        stated probabilities, if tests find no fault in them; or else the contest's winner.
        """
        contest_rows = rows.for_contest
        cases = rows.cases if contest_rows is None else contest_rows.cases
        # A group's probabilities keep the pooled map, unless the group's own rows beat it.
        starts_pooled = pooled is not None and _is_a_map_of_probabilities(pooled.step)
        if contest_rows is None:
            if starts_pooled:
                return MethodChoice(None)
            return MethodChoice(policy.without_contest(cases))

        first: _Methods = [None] if starts_pooled else []
        if screen:
            methods = [*first, *policy.simplest_first(cases, self.cross_fit)]
            steps = (_contestant(method, pooled).fit_on_train(cases) for method in methods)
            if (position := first_to_pass(steps, cases, independent)) is not None:
                return MethodChoice(methods[position], screened=True)
        tried = policy.methods_to_try(cases, self.cross_fit)
        if self.schema.can(Ability.PROBABILITIES) and not starts_pooled:
            # Faults that change over time can cancel in these tests, and the audit must see them.
            if not rows.timed and leaves_nothing_to_gain(tried[0].fit(cases), cases):
                return MethodChoice(tried[0], screened=True)
            if tried[1] is Temperature and leaves_nothing_to_gain(
                Temperature.fit(cases), cases, _NEGLIGIBLE_GAIN
            ):
                tried = tried[:2]  # the other methods only add to a temperature

        choice = _contest_winner(contest_rows, [*first, *tried], pooled)
        if not policy.changes_nothing(tried[0]):
            return choice
        if_miscalibrated = _contest_winner(contest_rows, [*first, *tried[1:], tried[0]], pooled)
        if if_miscalibrated.method is not choice.method and is_miscalibrated(cases):
            return if_miscalibrated
        return choice

    def _with_boosting(
        self, choice: MethodChoice, rows: _OutputRows, output: int, pooled: OutputRepair | None
    ) -> MethodChoice:
        """The choice, marked as `boosted` if boosting on the features is to replace its method.

        The boosted step is fitted once, on the pooled rows. It enters a contest if it `corrects`
        anything, and as the one to beat if its gain is `convincing`. If it wins there, it is each
        group's one to beat.
        """
        if self.must_boost:
            return choice._replace(boosted=True)
        rival, contest_rows = _contestant(choice.method, pooled), rows.for_contest
        if pooled is not None:
            if output not in self.boostings:
                return choice
            if contest_rows is None:
                return choice._replace(boosted=True)
            contest = contest_rows.contest([self.boostings[output].contestant, rival])
            return choice._replace(boosted=contest.winner == 0)

        if contest_rows is None or contest_rows.cases.effective < FEWEST_TO_BOOST:
            return choice
        boosting = Boosting.of(*rows.train, rows.timed, rival)
        if not boosting.result.corrects:
            return choice
        boosted = boosting.contestant._replace(fit_on_train=boosting.result.out_of_fold)
        pair = [boosted, rival] if boosting.result.convincing else [rival, boosted]
        contest = contest_rows.contest(pair)
        if pair[contest.winner] is rival:
            return choice
        self.boostings[output] = boosting
        return choice._replace(contest=contest, boosted=True)


def _contest_winner(
    rows: ContestRows, methods: _Methods, pooled: OutputRepair | None
) -> MethodChoice:
    """The winner among these methods, of which the first is the one to beat.

    `contest.winner` is a position, and is 0 unless some `gain` in loss over the first exceeds its
    margin of error, `noise`.
    """
    starts_pooled = methods[0] is None
    starts_unchanged = methods[0] is not None and policy.changes_nothing(methods[0])
    # Among many groups, a bar of likelihood would give some their own map by chance.
    by_likelihood = rows.cases.schema.can(Ability.PROBABILITIES) and not starts_pooled
    contestants = [_contestant(method, pooled) for method in methods]
    rivals = len(methods) - 1 if starts_unchanged else 1  # any could beat a right one by chance
    contest = rows.contest(contestants, by_likelihood, rivals)
    if contest.winner and (starts_unchanged or starts_pooled):
        # The first of the repairs that beat it becomes the one to beat.
        gained = [i for i, entry in enumerate(contest.entries) if entry.gain > entry.noise]
        order = [gained[0], *(i for i in range(1, len(methods)) if i != gained[0]), 0]
        methods, contestants = [methods[i] for i in order], [contestants[i] for i in order]
        contest = rows.contest(contestants, by_likelihood)
    return MethodChoice(methods[contest.winner], contest)


def _is_a_map_of_probabilities(step: Method) -> bool:
    return isinstance(step, ProbabilityMethod) and step.learns and step.refits


def _contestant(method: type[Method] | None, pooled: OutputRepair | None) -> Contestant:
    """The method as a contestant; for None, one that gives the pooled part's steps unchanged."""
    if method is not None:
        return Contestant.of(method)
    assert pooled is not None
    return Contestant(
        POOLED, pooled.step.learns, lambda _: pooled.conformal_step, lambda _: pooled.step
    )
