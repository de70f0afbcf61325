import numpy as np
import pytest
from scipy import stats

from howsure.stats.estimates import Estimate
from howsure.stats.subgroup_tests import SubgroupTests
from howsure.stats.verdict import Criteria


def first_part_fails(misses, parts):
    """Each part has 1,000 independent rows that state 10% of misses. Only the first has more."""
    ones, gap = np.ones((1, parts)), np.zeros((1, parts))
    gap[0, 0] = misses / 1000 - 0.1
    tests = SubgroupTests(
        stated=0.1 * ones,
        gap=Estimate(gap, np.sqrt(0.09 / 1000) * ones, 1e9 * ones, ones, 1000 * ones),
        overall_gap=gap.mean(axis=1, keepdims=True),
        share=ones / parts,
        checked=ones > 0,
        overall_tolerance=0.03,
        criteria=Criteria(tolerance=0.03, risk=0.05),
    )
    return tests.fails[0, 0]


@pytest.mark.parametrize("parts", [4, 40])
def test_a_part_fails_by_the_binomial_test_after_bonferroni(parts):
    most_by_chance = stats.binom.isf(0.05 / 2 / parts, 1000, 1.5 * 0.1)
    assert not first_part_fails(most_by_chance, parts)
    assert first_part_fails(most_by_chance + 1, parts)
