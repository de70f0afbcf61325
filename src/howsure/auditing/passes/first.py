"""Plan an audit and make its first pass, in one reading of a streamed table if that can be done.

The first pass sums the rows by model and group, and so needs the list of those, which a survey of
all the rows gives. But a large table's first batch mostly has them all. So the first pass is made
along with the survey, as if it had; and is made again only if the survey finds more.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from howsure.auditing.checks.registry import CHECKS
from howsure.auditing.passes.stacks import Stack
from howsure.auditing.passes.sums import FirstPass, Passes, plan_stacks, tracks_apart
from howsure.auditing.passes.survey import Survey, needs_survey
from howsure.auditing.plan import Plan
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.stats.sums import Additive


@dataclass(frozen=True, eq=False)
class _SurveyAndSums(Additive):
    """`first` leaves out any batch with a model or a group that was not foreseen."""

    survey: Survey
    first: FirstPass | None

    @classmethod
    def of(cls, foreseen: Passes | None, batch: Cases) -> "_SurveyAndSums":
        survey = Survey.of(batch)
        if foreseen is None or not all(
            labels.keys() <= foreseen.plan.positions[role].keys()
            for role, labels in survey.labels.items()
        ):
            return cls(survey, None)
        return cls(survey, foreseen.first(batch))


def plan_and_first_pass(
    dataset: Dataset, blank: Plan, complete: Callable[[Plan], Plan]
) -> tuple[Passes, FirstPass]:
    """The passes of the audit, and the sums of the first.

    The `blank` plan knows nothing of the rows. `complete` adds to it what needs the list of models.
    """
    first = None
    if needs_survey(dataset.schema):
        foreseen = _passes_from_first_batch(dataset, blank)
        sums = dataset.total(partial(_SurveyAndSums.of, foreseen))
        plan = sums.survey.plan(blank)
        if foreseen is not None and foreseen.plan.positions == plan.positions:
            first = sums.first
    else:
        plan = replace(blank, delay=dataset.schema.checked_delay(calendar=False))
    plan = complete(plan)
    passes = _passes(plan, plan_stacks(dataset, plan))
    return passes, dataset.total(passes.first) if first is None else first


def _passes(plan: Plan, stacks: tuple[Stack, ...]) -> Passes:
    return Passes(plan, tuple(check(plan) for check in CHECKS if check.applies_to(plan)), stacks)


def _passes_from_first_batch(dataset: Dataset, blank: Plan) -> Passes | None:
    """None unless the rows are read from files on each pass, and only labels are to be foreseen.

    The largest weight, and which tracks may be stacked, are known only from all the rows.
    """
    stacks = tracks_apart(blank)
    if not dataset.batches.streamed or blank.remote or blank.schema.roles.weight or not stacks:
        return None
    survey = Survey.of(next(iter(dataset.batches)))
    return _passes(survey.plan(blank), stacks) if survey.rows else None
