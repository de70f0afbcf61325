"""The novelty test that a rule carries, and which of the past rows it would keep from acting.

A row is *novel* if the conformal p-value of its features is 1% or less. A `NoveltyTest` is fitted
on one half of the rows, and calibrated on the other. A rule never acts on a novel row.
"""

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.types import Bools, Floats
from howsure.repairs.novelty import NoveltyTest, random_halves


def fit_novelty(cases: Cases) -> tuple[NoveltyTest, Bools]:
    """The novelty test, and for each of these rows whether it would be novel if it were new.

    Rows look familiar to a test that was fitted on them, so a rule checked on those would leave out
    what abstaining costs. They are judged by a second test, with the halves swapped.
    """
    first_half, second_half = random_halves(cases)
    test = NoveltyTest.of_halves(first_half, second_half)
    p_values = test.p_values(cases)
    is_novel = test.is_novel(p_values)
    calibrating = np.isin(cases.row_numbers, second_half.row_numbers)
    is_novel[calibrating] = _is_novel_among_others(test, p_values[calibrating])
    if len(second_half):
        swapped = NoveltyTest.of_halves(second_half, first_half)
        fitted_on = np.isin(cases.row_numbers, first_half.row_numbers)
        is_novel[fitted_on] = _is_novel_among_others(swapped, swapped.p_values(cases[fitted_on]))
    return test, is_novel


def _is_novel_among_others(test: NoveltyTest, p_values: Floats) -> Bools:
    """Whether each of the test's own calibration rows is novel, when set against the others.

    Rank 1 is the most unusual row, and ranks up to `last_novel_rank` are novel. A calibration row's
    rank counts it twice, as the new row and as itself, so 1 is taken off.
    """
    return test.ranks_from_top(p_values) - 1 <= test.last_novel_rank
