"""Paired differences between models, on the cases that both have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from howsure.auditing.placing import Placement, take
from howsure.auditing.results import Comparison, Group
from howsure.maths.types import Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Evidence, critical
from howsure.stats.summary import Sums, ratio, sum_by
from howsure.stats.time_blocks import BLOCKS
from howsure.stats.units import Term


def summarise_pairs(
    placement: Placement, grouped: bool, scored: Sequence[tuple[Ints, Floats]]
) -> Sums:
    """For each pair of models, the tally of their difference. `scored` has each one's rows."""
    rows = np.unique(np.concatenate([own for own, _ in scored]))
    size = len(placement.known)
    group = placement.group if grouped else np.zeros(size, dtype=np.intp)
    case = np.arange(size) if placement.case is None else placement.case
    _, first, position = np.unique(
        (group * size + case)[rows], return_index=True, return_inverse=True
    )
    case_of, cases = np.zeros(size, dtype=np.intp), len(first)
    case_of[rows] = position
    block = placement.blocks(grouped, rows)
    if block is not None:
        earliest = np.full(cases, BLOCKS, dtype=np.intp)
        np.minimum.at(earliest, position, block)
        block = earliest
    groups, cluster = placement.plan.group_count(grouped), take(placement.crossing, rows[first])
    units = placement.gather(groups, group[rows[first]], None, None, cluster, block)

    means, weights = [], []
    for own, score in scored:
        index, row_weights = case_of[own], take(placement.weights, own)
        weight = sum_by(index, row_weights, cases)
        total = sum_by(index, score if row_weights is None else score * row_weights, cases)
        means.append(ratio(total, weight))
        # A case counts once, however many replicates it has.
        weights.append(
            weight if placement.replicate is None else ratio(weight, sum_by(index, None, cases))
        )
    pairs = Sums()
    for a, b in combinations(range(len(scored)), 2):
        paired = units.reweighted(
            (weights[a] + weights[b]) / 2 * (weights[a] > 0) * (weights[b] > 0)
        )
        with np.errstate(invalid="ignore"):  # scores may be infinite
            difference = Term(means[a] - means[b])
        pairs[a, b] = Sums(counted=paired.count(), difference=paired.summarise(difference))
    return pairs


@dataclass(frozen=True, eq=False)
class Contender:
    """A model in each group: how often its blocks were merged, and its replicates' variance."""

    name: str
    halvings: Ints
    variance: Floats
    df: Floats


def compare(
    pairs: Sums,
    contenders: Sequence[Contender],
    metric: str,
    output: str | None,
    groups: Sequence[Group | None],
    risk: float,
) -> Iterator[Comparison]:
    """`risk` is the chance of a false winner that each group and output may take."""
    for pair, summary in pairs.items():
        assert isinstance(pair, tuple)
        a, b = (contenders[index] for index in pair)
        counted, tally = summary["counted"], summary["difference"]
        evidence = Evidence(counted, np.maximum(a.halvings, b.halvings)).merged_for([tally])
        estimate, unmerged = evidence.mean(tally), Evidence.of(counted)
        parts = [
            (estimate.error[:, 0] ** 2, estimate.df[:, 0]),
            (a.variance, a.df),
            (b.variance, b.df),
        ]
        with np.errstate(invalid="ignore", over="ignore"):
            variance = np.sum([part for part, _ in parts], axis=0)
            # Satterthwaite's degrees of freedom for a sum of variances.
            shares = np.sum([ratio(ratio(part, variance) ** 2, df) for part, df in parts], axis=0)
            margins = critical(ratio(1, shares, 1.0), risk / 2 / len(pairs)) * np.sqrt(variance)
        for index in np.flatnonzero(counted["case", "units"]).tolist():
            value, margin = float(estimate.value[index, 0]), float(margins[index])
            if not np.isfinite(value):
                continue
            known = unmerged.units[index] >= FEWEST_UNITS and np.isfinite(margin)
            low, high = (value - margin, value + margin) if known else (None, None)
            real = bool(known and abs(value) > margin)
            cases = int(counted["case", "units"][index])
            yield Comparison(
                a.name, b.name, metric, value, low, high, real, cases, output, groups[index]
            )
