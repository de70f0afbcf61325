"""Rescale the weights of a log's rows, so that their squares can be summed."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from howsure.data.cases import Cases
from howsure.data.dataset import Dataset

_LARGEST_EXPONENT = 460  # of two: the square of a sum of such weights is still finite


def with_rescaled_weights(dataset: Dataset) -> Dataset:
    """The rows with their weights centred on 1, so that the squares neither vanish nor overflow.

    They are scaled by a power of two, which is exact.
    """
    if not dataset.schema.roles.weight:
        return dataset
    exponents = dataset.total(_extreme_exponents)
    if not exponents:
        return dataset
    middle = (min(exponents) + max(exponents)) // 2
    shift = max(middle, max(exponents) - _LARGEST_EXPONENT)
    return Dataset(dataset.schema, dataset.batches.map(partial(_scale_weights, -shift)))


def _extreme_exponents(cases: Cases) -> list[int]:
    """The binary exponents of the least and the greatest positive weight."""
    assert cases.weights is not None
    positive = cases.weights[cases.weights > 0]
    if not len(positive):
        return []
    return [math.frexp(positive.min())[1], math.frexp(positive.max())[1]]


def _scale_weights(exponent: int, cases: Cases) -> Cases:
    assert cases.weights is not None
    return replace(cases, weights=np.ldexp(cases.weights, exponent))
