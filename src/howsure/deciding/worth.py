"""How many independent rows a share of errors rests on, under cases, clusters, time and weights."""

from collections.abc import Iterable

import numpy as np
from scipy.special import ndtri

from howsure.data.cases import Cases
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_UNITS, Estimate, t_critical
from howsure.stats.sums import ratio
from howsure.stats.time.blocks import TimeBlocks
from howsure.stats.units import Term, Units
from howsure.stats.variance import ClusterRobustVariance


def effective_rows(cases: Cases, shares: Iterable[tuple[Bools, Bools]], risk: float) -> Floats:
    """For each share, given as the rows that are errors and the rows that they are among.

    It is the effective size of Korn and Graubard (1998), and never more than the distinct cases.
    """
    block = None
    if cases.times is not None:
        clock = TimeBlocks.of(cases.times)
        block = clock.blocks(clock.position(cases.times))
    stratum = np.zeros(len(cases), dtype=np.intp)
    weights = None if cases.weights is None else cases.weights / cases.weights.max()
    units = Units.of(1, stratum, weights, cases.case_ids, cases.cluster_ids, block)
    counted = units.count()
    summaries = (units.summarise(Term(*np.array(share, dtype=np.float64))) for share in shares)
    found = Estimate.side_by_side(
        [ClusterRobustVariance.of(counted, [each]).ratio(each) for each in summaries]
    )
    rate, distinct, df = found.value[0], found.cases[0], found.df[0]
    variance = rate * (1 - rate)
    worth = np.minimum(distinct, ratio(variance, found.error[0] ** 2, np.inf))
    worth = np.where(variance > 0, worth, distinct)
    if not units.dependent:
        return np.asarray(np.maximum(worth, 1))
    # A few errors cannot show how they cluster, so the share that has the most speaks for all.
    mates, most = distinct / (df + 1) - 1, int(np.argmax(variance * distinct))
    alike = (found.design_effect[0, most] - 1) / max(mates[most], 1e-9)
    if cases.cluster_ids is not None:  # and with no errors at all, a cluster is one row
        alike = max(alike, 1 / (1 + variance[most] * distinct[most]) ** 2)
    worth = np.minimum(worth, distinct / (1 + mates * np.clip(alike, 0, 1)))
    tail = min(risk, 0.25)
    worth = worth * (ndtri(tail) / t_critical(df, tail)) ** 2
    worth = np.where(df + 1 < FEWEST_UNITS, np.minimum(worth, df + 1), worth)
    return np.asarray(np.maximum(worth, 1))
