"""The features of a reference, and which other rows are novel: unlike nearly all of its own.

A reference is the earlier data that a model was built on. A novelty model is fitted on half of its
rows. The other half sets the score above which a row is novel, as in split conformal prediction.
A case is one event, which several rows may forecast.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.columns.binding import column_types
from howsure.data.columns.features import (
    column_names,
    feature_matrix,
    label_columns,
    novelty_columns,
)
from howsure.data.reference import each_case_once, roles_present
from howsure.data.schema import Feature, Schema, layout_of
from howsure.maths.conformal import select_threshold
from howsure.maths.novelty.model import Novelty
from howsure.maths.threads import one_blas_thread
from howsure.maths.types import Bools, Floats, Ints
from howsure.roles import ROLES
from howsure.stats.reference import NovelShare
from howsure.stats.sum_index import sum_by
from howsure.tables.batches import ROW
from howsure.tables.table import Table

NOT_NOVEL = -1
# Of the reference's own rows. A smaller share finds less of a mild shift, and needs more rows.
_USUAL_SHARE = Fraction(1, 20)
_FEWEST_ROWS = 40  # half of them then set a finite threshold
_MOST_ROWS, _MOST_VALUES = 40_000, 8_000_000  # more would cost time, and refine little
_BLOCKS = 20  # of time, whose scatter shows how far novel rows come in runs


@dataclass(frozen=True, eq=False)
class ReferenceFeatures:
    """`features` have the reference's usual labels. A row is novel above the `threshold`.

    `usual` is the share of novel rows among those that set it, and `usual_by_group` that of each
    group of them. `design_effect` is how many of its rows are worth one independent row.
    """

    features: tuple[Feature, ...]
    novelty: Novelty
    threshold: float
    usual: NovelShare
    usual_by_group: dict[Key, NovelShare]
    design_effect: float

    @classmethod
    @one_blas_thread()
    def read(cls, table: Table, schema: Schema) -> Self | None:
        """From a table that has all the schema's features. None if it has too few rows."""
        cases = _sampled_cases(table, schema)
        if len(cases) < _FEWEST_ROWS:
            return None
        in_training = _in_training_half(cases, in_time_order=bool(schema.roles.time))
        train, calibration = cases[in_training].with_usual_labels(), cases[~in_training]
        features = train.schema.features
        layout = layout_of(features)
        novelty = Novelty.fit(novelty_columns(train.features, layout), label_columns(features))
        matrix = calibration.context.get(feature_matrix, features)
        scores = novelty.scores(novelty_columns(matrix, layout))
        threshold = select_threshold(scores.copy(), 1 - _USUAL_SHARE)
        novel = (scores > threshold).astype(np.float64)

        design_effect = 1.0
        if schema.roles.time:
            design_effect = _design_effect(novel, np.arange(len(novel)) * _BLOCKS // len(novel))
        if (clusters := calibration.cluster_ids) is not None:
            design_effect = max(design_effect, _design_effect(novel, clusters))
        groups = calibration.groups("by").rows() if cases.schema.roles.by else {}
        usual_by_group = {
            # One more row at the usual share keeps a small group's from being 0 or 1.
            key: NovelShare(
                float((novel[rows].sum() + _USUAL_SHARE) / (len(rows) + 1)),
                len(rows) / design_effect,
            )
            for key, rows in groups.items()
        }
        usual = NovelShare(float(_USUAL_SHARE), len(novel) / design_effect)
        return cls(features, novelty, threshold, usual, usual_by_group, design_effect)

    @property
    def names(self) -> list[str]:
        """The feature that each of `causes` stands for."""
        return column_names(self.features)

    def causes(self, cases: Cases) -> Ints:
        """For each row that is novel, the position in `names` of its most unusual feature.

        For the others it is `NOT_NOVEL`. All the outputs of a batch share one computation.
        """
        return cases.context.get(_causes, self)


def _causes(frame: pl.DataFrame, reference: ReferenceFeatures) -> Ints:
    features, novelty = reference.features, reference.novelty
    columns = novelty_columns(feature_matrix(frame, features), layout_of(features))
    novel = novelty.scores(columns) > reference.threshold
    causes = np.full(len(columns), NOT_NOVEL, dtype=np.intp)
    if novel.any():
        causes[novel] = novelty.feature_scores(columns[novel]).argmax(axis=0)
    return causes


def _sampled_cases(table: Table, schema: Schema) -> Cases:
    """One row a case, in order of any time; past a size, a seeded sample of the rows."""
    read = roles_present(table, schema, "time", "case", "cluster", "by")
    unread = [role for role in ROLES if role not in (*read, "features")]
    narrow_schema = replace(schema.without(*unread), case_keys=())
    frames = table.read(column_types(table, narrow_schema))
    most = min(_MOST_ROWS, _MOST_VALUES // len(schema.features))
    if (total := frames.total(len)) > most:
        frames = frames.map(partial(_thinned, share=most / total))
    frame = each_case_once(frames.collect().sort(ROW), table, schema)
    if "time" in read or not schema.roles.time:  # else the order of the rows is that of time
        keys = [*narrow_schema.keys("time"), *(feature.key for feature in schema.features)]
        frame = frame.sort(keys, nulls_last=True)
    return Cases.of(frame, narrow_schema, table.locate)


def _thinned(frame: pl.DataFrame, share: float) -> pl.DataFrame:
    return frame.filter(pl.col(ROW).hash(seed=0) < share * 2.0**64)


def _in_training_half(cases: Cases, in_time_order: bool) -> Bools:
    """The earlier half, so that the other is as far from it as new rows will be.

    With no time: whole clusters at random, if that gives fair halves; or else rows at random.
    """
    random, rows = np.random.default_rng(0), len(cases)
    if in_time_order:
        return np.arange(rows) < rows // 2
    if (clusters := cases.cluster_ids) is not None:
        by_cluster = np.unique(clusters, return_inverse=True)[1]
        in_training = random.permutation(by_cluster.max() + 1)[by_cluster] % 2 == 0
        if min(in_training.sum(), (~in_training).sum()) >= max(rows // 4, _FEWEST_ROWS // 2):
            return np.asarray(in_training)
    return np.asarray(random.permutation(rows) % 2 == 0)


def _design_effect(values: Floats, unit: Ints) -> float:
    """The variance of the values' total by these units, over that by rows; and at least 1."""
    deviations = values - values.mean()
    by_unit = sum_by(unit, deviations, int(unit.max()) + 1)
    by_row = float(deviations @ deviations)
    return max(float(by_unit @ by_unit) / by_row, 1.0) if by_row else 1.0
