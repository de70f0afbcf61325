"""`howsure.fit`."""

from collections.abc import Mapping
from typing import Any, Unpack

from howsure.api.keywords import lists_roles
from howsure.api.repair import Repair
from howsure.data.dataset import Dataset
from howsure.data.resolve import open_forecasts
from howsure.errors import give_notices
from howsure.repairs.fitting.run import fit_dataset
from howsure.repairs.methods.registry import AUTO
from howsure.roles import RoleArguments, refuse_unread


@lists_roles("fit", "reference_sheet")
def fit(
    data: Any = None,
    *,
    method: str = AUTO,
    floor: float | Mapping[str, float] | None = None,
    ceiling: float | Mapping[str, float] | None = None,
    cross_fit: bool = True,
    **roles: Unpack[RoleArguments],
) -> Repair:
    """Learn a repair from past forecasts and their outcomes. Print it to read what it found.

    `data` and the roles are as for `audit`, less a regime. With `method="auto"` a
    few methods are compared by cross-validation, and a forecast that needs nothing stays as it is.
    A named method is fitted directly. `floor` and `ceiling` are what an outcome cannot pass: a
    number, or one for each of some outputs. Outcomes that reach down to 0 and never below get a
    floor of 0, unless `floor=-math.inf`. `level` and `joint` become the repair's defaults. With
    `features`, each row gets its own correction where that wins out of fold, and a p-value for its
    novelty. With `cross_fit`, every row serves both the method and the thresholds, and the
    guarantee is approximate. `cross_fit=False` holds rows out for the thresholds, and is exact.
    A `shortfall` is repaired with its quantile, and `apply` writes both.

    Past 2,000,000 rows or 40,000,000 values it fits on a seeded sample of whole cases, and says so.
    With no case column, that sample depends on the order of the rows. Whole-number weights count as
    repeated rows, except in the thresholds, where only their effective number counts.

    >>> import numpy as np
    >>> outcome = np.random.default_rng(0).normal(0, 3, size=2000)
    >>> repair = fit(outcome=outcome, mean=np.zeros(2000), sd=np.ones(2000))
    >>> repair.story.accounts[0].meaning
    'The spread was 3 times too small. The centre and the width now follow the prediction.'
    >>> center, lower, upper = repair.intervals(mean=[10.0], sd=[1.0], level=0.9)
    >>> print(lower.round(), upper.round())
    [5.] [15.]
    """
    refuse_unread(roles, "fit")
    table, schema = open_forecasts(data, roles)
    dataset = Dataset.read(table, schema.read_by("fit"))
    result = fit_dataset(dataset, method, floor, ceiling, cross_fit)
    give_notices(result.warnings)
    repair = Repair(result.fitted, result, schema.roles.where)
    repair._keywords = not table.paths
    return repair._made_from(*table.files)
