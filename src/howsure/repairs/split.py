"""Put a forecaster's rows in one order, whose end is held out.

The order is that of time, or else a shuffle of whole clusters, cases or rows. It comes from the
rows' values alone, so it is the same whatever their order, their units or their labels.
"""

from dataclasses import replace

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.history import History

_FEWEST_UNITS = 3
# With this many rows, half of them fit a step well, and the thresholds gain from the rest.
_HALVED_FROM_ROWS = 6_000


def in_order(history: History) -> History:
    """The history with each row's `place`."""
    if follows_time(history):
        return replace(history, place=places(_times(history)))
    order = _by_value(history)
    position = np.empty(len(history), dtype=np.intp)
    position[order] = np.arange(len(history))
    unit = position
    for ids in (history.cluster, history.case):
        if ids is not None:
            _, first, own = np.unique(ids[order], return_index=True, return_inverse=True)
            if len(first) >= _FEWEST_UNITS or ids is history.case:
                unit = np.argsort(np.argsort(first))[own][position]
                break
    shuffled = np.random.default_rng(_seed(history)).permutation(int(unit.max()) + 1)
    return replace(history, place=_midpoints(shuffled[unit]))


def follows_time(history: History) -> bool:
    return history.time is not None and len(np.unique(_times(history))) >= _FEWEST_UNITS


def places(keys: Floats) -> Floats:
    """For each row, the share of rows with a lower key, plus half of those with the same."""
    return _midpoints(np.unique(keys, return_inverse=True)[1])


def held_out(place: Floats) -> Bools:
    """The last third of the rows, or half of many; whole units, and at least one."""
    start = 1 / 2 if len(place) >= _HALVED_FROM_ROWS else 2 / 3
    return place >= min(start, place.max())


def _midpoints(unit: Ints) -> Floats:
    sizes = np.bincount(unit)
    return np.asarray(((np.cumsum(sizes) - sizes / 2) / len(unit))[unit])


def _times(history: History) -> Floats:
    """A case stays whole, at its last time. So does a cluster, unless clusters span the time."""
    time = history.time
    assert time is not None
    if history.cluster is not None:
        last, first = _last(time, history.cluster), -_last(-time, history.cluster)
        if np.mean(last - first) < np.ptp(time) / 4:
            return last
    if history.case is not None:
        last = _last(time, history.case)
        if np.mean(last - time) < np.ptp(time) / 4:
            return last
    return time


def _last(time: Floats, ids: Ints) -> Floats:
    last = np.full(int(ids.max()) + 1, -np.inf)
    np.maximum.at(last, ids, time)
    return last[ids]


def _columns(history: History) -> list[Floats]:
    arrays = [array for forecast in history.forecasts for array in forecast.arrays.values()]
    return [array.reshape(len(array), -1) for array in arrays if array.dtype == np.float64]


def _by_value(history: History) -> Ints:
    """An order of the rows in which only interchangeable ones can swap."""
    columns = _columns(history)
    leading = columns[0][:, 0]
    order = np.argsort(leading)
    if (np.diff(leading[order]) > 0).all():
        return order
    keys = [leading, *history.outcomes]
    for block in columns:
        keys += list(block.T[:8])
        if block.shape[1] > 8:
            keys.append(np.einsum("ij,j->i", block, np.sqrt(np.arange(2.0, block.shape[1] + 2))))
    keys += [key for key in (history.weights, history.time) if key is not None]
    order = np.lexsort(keys[::-1])
    labelled = [ids for ids in (history.cluster, history.case, history.group) if ids is not None]
    if not labelled:
        return order
    # Equal rows in different clusters are told apart by what else their clusters hold.
    changes = np.zeros(len(history), dtype=bool)
    for key in keys:
        ordered = key[order]
        changes[1:] |= (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
        changes[1:] |= np.isnan(ordered[1:]) != np.isnan(ordered[:-1])
    value = np.empty(len(history), dtype=np.intp)
    value[order] = np.cumsum(changes)
    marks = np.random.default_rng(0).integers(2**30, size=value.max() + 1)[value]
    company = [np.bincount(ids, marks)[ids] for ids in labelled]
    return np.lexsort([*labelled[::-1], *company[::-1], value])


def _seed(history: History) -> list[int]:
    """It differs between data sets: one fixed shuffle of sorted rows would favour some ranks."""
    seed = [len(history)]
    for values in (_columns(history)[0][:, 0], history.outcomes[0]):
        values = np.sort(values[~np.isnan(values)])
        span = values[-1] - values[0] if len(values) else 0
        # An irrational factor keeps simple ratios, which counts give, off the rounding's edges.
        seed.append(int(np.mean(values - values[0]) / span * 1000 * np.pi) if span else 0)
    return seed
