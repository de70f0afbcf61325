"""Past forecasts and outcomes, cut into the strata that each get their own thresholds.

A *stratum* is the rows of one model, one output and one `--by` group, which its `scope` names.
`Cases` are rows of forecasts and outcomes. Their *schema* describes the table, and its *roles* say
which column holds what. A *track* is one forecaster's columns for one output. `RowStatus` marks,
for each track, the rows that are `used`, and those that are `pending` because they are later than
the last known outcome. A row is *novel* if its features are unlike those of most rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.left_out import LeftOut, RowStatus, row_status
from howsure.data.schema import Schema
from howsure.deciding.model import DecisionScope
from howsure.deciding.novel_rows import fit_novelty
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.novelty import NoveltyTest
from howsure.repairs.split import trainings

# Of one track's rows that cannot be scored, those that could change a result.
CouldMatter = Callable[[Cases], Bools]


class Stratum(NamedTuple):
    """The rows that get one decision, of which those that can be scored are `tested`.

    The `untested` rows lack a value that scoring needs, and could change the result. `novel_rows`
    has the row numbers of all the table's novel rows, or is None without features.
    """

    scope: DecisionScope
    tested: Cases
    untested: Cases
    novel_rows: Ints | None

    def is_novel(self, cases: Cases) -> Bools:
        if self.novel_rows is None:
            return np.zeros(len(cases), dtype=bool)
        return np.isin(cases.row_numbers, self.novel_rows)


@dataclass(frozen=True, eq=False)
class PastRows:
    """The whole table in memory, with the novelty test of its features if it has any."""

    schema: Schema
    cases: Cases
    status: RowStatus
    novelty: NoveltyTest | None = None
    novel_rows: Ints | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Read every row and, if there are features, fit the novelty test and find the novel rows.

        It refuses a table in which many forecasts lack a quantile level, or whose delay does not
        suit its times. A categorical feature's common labels are learnt here, and kept in the
        schema, so that new rows are coded alike.
        """
        dataset.require_levels()
        schema, cases = dataset.schema, dataset.collect()
        schema.checked_delay(cases.calendar)
        if not schema.features:
            return cls(schema, cases, row_status(cases))
        cases = cases.with_usual_labels()
        next(trainings(cases))  # it refuses a table that has no usable row
        novelty, is_novel = fit_novelty(cases)
        schema = replace(schema, features=cases.schema.features)
        return cls(schema, cases, row_status(cases), novelty, cases.row_numbers[is_novel])

    @property
    def left_out(self) -> LeftOut:
        return LeftOut.of(self.cases, self.status)

    def strata(self, could_matter: CouldMatter) -> Iterator[Stratum]:
        """Every stratum: first those that have rows to test, then those with only untested rows.

        `could_matter` picks which of the rows that cannot be scored are kept as untested.
        """
        schema = self.cases.schema
        untested = self._untested_rows(could_matter)
        for forecaster in trainings(self.cases):  # one model's usable rows, for each of its outputs
            model_key: Key = (forecaster.model,) if schema.roles.model else ()
            tracks = schema.tracks_of(forecaster.model)
            for track, cases in zip(tracks, forecaster.outputs, strict=True):
                groups = cases.groups("by").rows() if schema.roles.by else {(): slice(None)}
                output, no_rows = schema.tracks[track].output, cases[:0]
                for group, rows in groups.items():
                    tested, others = cases[rows], untested.pop((track, model_key + group), no_rows)
                    scope = DecisionScope(forecaster.model, output, group, len(tested))
                    yield Stratum(scope, tested, others, self.novel_rows)

        for (track, key), remaining in untested.items():
            if schema.roles.model:
                model, group = key[0], key[1:]
                if model is None:  # a row that names no model is never acted on
                    continue
            else:
                model, group = schema.tracks[track].model, key
            scope = DecisionScope(model, schema.tracks[track].output, group, rows=0)
            yield Stratum(scope, remaining[:0], remaining, self.novel_rows)

    def _untested_rows(self, could_matter: CouldMatter) -> dict[tuple[int, Key], Cases]:
        """The rows that cannot be scored but could matter, by track and labels of model and group.

        Pending rows and rows of weight 0 never count.
        """
        by_stratum = {}
        for track in np.flatnonzero(~self.status.used.all(axis=1)).tolist():
            unused_rows = np.flatnonzero(~self.status.used[track])
            unused = self.cases.tracks([track])[unused_rows]
            counts = could_matter(unused) & ~self.status.pending[track, unused_rows]
            if unused.weights is not None:
                counts &= unused.weights != 0
            untested = unused[counts]
            for key, rows in untested.groups("model", "by").rows().items():
                by_stratum[track, key] = untested[rows]
        return by_stratum


def weights_of_untested(stratum: Stratum) -> Floats:
    """The untested rows' weights, on the scale of the tested rows'.

    A row that lacks its weight gets the largest tested one, since it may count as a failure.
    """
    tested, untested = stratum.tested.weights, stratum.untested.weights
    if untested is None:  # any tested weights then come only from repeated forecasts of one event
        return np.full(len(stratum.untested), 1.0 if tested is None else tested.mean())
    assert tested is not None
    return np.nan_to_num(untested, nan=tested.max())
