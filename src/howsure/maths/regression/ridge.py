"""Ridge regression, with its penalty chosen by K-fold or by generalised cross-validation (GCV)."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from howsure.maths.types import Floats, Ints

_GCV_PENALTIES = np.logspace(4, -7, 34)  # beside the mean squared error, for standardised inputs
# Plain GCV now and then fits noise, so degrees of freedom are inflated, as in Kim and Gu (2004).
_GCV_INFLATION = 1.4
_CONSTANT_INPUT = 1e-12  # an input whose sd is below this share of its mean varies only by rounding
_MOST_LEVERAGE = 0.9  # nearer to 1, one row's leave-one-out residual could be arbitrarily large
_SERIES_TERMS = 8  # more would bring the leave-cluster-out residuals nearer to exact, slowly


class _RidgePath(NamedTuple):
    """The ridge solution for every penalty λ, from one eigendecomposition XᵀX = V diag(d) Vᵀ.

    The slopes are β(λ) = (XᵀX + λI)⁻¹ Xᵀy = V diag(1 / (d + λ)) VᵀXᵀy.
    """

    eigenvalues: Floats  # d
    eigenvectors: Floats  # V
    rotated_moments: Floats  # VᵀXᵀy

    @classmethod
    def of(cls, gram: Floats, moments: Floats) -> Self:
        """From XᵀX and Xᵀy."""
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        return cls(eigenvalues, eigenvectors, moments @ eigenvectors)

    def slopes(self, penalties: Floats) -> Floats:
        """β(λ), shaped (inputs, penalties)."""
        rotated_slopes = self.rotated_moments[:, None] / (self.eigenvalues[:, None] + penalties)
        return np.asarray(self.eigenvectors @ rotated_slopes)


def k_fold_ridge(
    design: Floats, target: Floats, held_out: Iterable[Ints], penalties: Floats
) -> tuple[Floats, Floats]:
    """The slopes (folds, inputs) of the fit without each fold; and each input's sum of squares.

    `design` is (rows, inputs), there is no intercept, and `held_out` gives each fold's rows. All
    folds use the one penalty whose squared error on the held-out rows is least in total.
    """
    gram, moments = design.T @ design, design.T @ target
    slopes_by_fold, squared_errors = [], np.zeros(len(penalties))
    for rows in held_out:
        x, y = design[rows], target[rows]
        slopes = _RidgePath.of(gram - x.T @ x, moments - x.T @ y).slopes(penalties)
        slopes_by_fold.append(slopes)
        squared_errors += np.square(x @ slopes - y[:, None]).sum(axis=0)
    return np.array(slopes_by_fold)[:, :, squared_errors.argmin()], gram.diagonal()


class _GcvChoice(NamedTuple):
    """The penalty on one path with the lowest GCV score."""

    score: float
    penalty: float
    path: _RidgePath


class Ridge(NamedTuple):
    """A ridge regression for which GCV chose the penalty, and how many leading inputs to use.

    `out_of_sample` is each row's prediction by a fit without it. `gain` is the share of the GCV
    score that is saved, compared with the first number of inputs that was tried.
    """

    slopes: Floats
    intercept: float
    out_of_sample: Floats
    gain: float

    @classmethod
    def fit(
        cls,
        inputs: Floats,
        target: Floats,
        counts: Floats,
        sizes: Iterable[int],
        clusters: Ints | None = None,
    ) -> Self:
        """Fit on standardised inputs, with the penalty and the number of inputs of least GCV score.

        `inputs` is (inputs, rows), and `counts` are frequency weights. `sizes` are the numbers of
        leading inputs to try. Rows with the same number in `clusters` are left out together for
        `out_of_sample`, which comes from the hat matrix, with no refitting.
        """
        n = counts.sum()
        share = counts / n
        input_means, target_mean = inputs @ share, float(target @ share)
        x, y = inputs - input_means[:, None], target - target_mean
        weighted_x = x * share
        covariance = weighted_x @ x.T
        sd = np.sqrt(covariance.diagonal())
        sd[sd <= _CONSTANT_INPUT * np.abs(input_means)] = np.inf  # which gives a slope of 0
        correlation = covariance / sd / sd[:, None]
        moments, target_variance = weighted_x @ y / sd, np.square(y) @ share

        paths = (_RidgePath.of(correlation[:size, :size], moments[:size]) for size in sizes)
        choices = [_choose_by_gcv(path, target_variance, n) for path in paths]
        score, penalty, path = min(choices, key=lambda choice: choice.score)
        first_score = choices[0].score
        gain = 1 - score / first_score if 0 < first_score < np.inf else 0.0

        # On the principal components, both the fit and the hat matrix are sums of simple terms.
        size = len(path.eigenvalues)
        components = (path.eigenvectors.T / sd[:size]) @ x[:size]
        inverse_eigenvalues = 1 / (path.eigenvalues + penalty)
        component_slopes = inverse_eigenvalues * path.rotated_moments
        residuals = y - component_slopes @ components
        hat_root = components * np.sqrt(inverse_eigenvalues / n)[:, None]
        if clusters is None:
            leverage = 1 / n + np.square(hat_root).sum(axis=0)
            left_out_residuals = residuals / (1 - np.minimum(leverage, _MOST_LEVERAGE))
        else:
            left_out_residuals = _leave_cluster_out(residuals, hat_root, counts, clusters)

        slopes = path.eigenvectors @ component_slopes / sd[:size]
        intercept = target_mean - float(slopes @ input_means[:size])
        return cls(slopes, intercept, target - left_out_residuals, gain)


def _choose_by_gcv(path: _RidgePath, target_variance: float, n: float) -> _GcvChoice:
    """The λ with the least GCV(λ) = mean squared residual / (1 − (1 + 1.4 df) / n)².

    df = Σ d / (d + λ) is the trace of the hat matrix, and the 1 beside it is for the intercept.
    The path is of mean products, XᵀX / n and Xᵀy / n, of centred data.
    """
    inverse = 1 / (path.eigenvalues + _GCV_PENALTIES[:, None])
    explained = (inverse * (2 - path.eigenvalues * inverse)) @ np.square(path.rotated_moments)
    inflated_df = _GCV_INFLATION * inverse @ path.eigenvalues
    residual_df_share = np.maximum(1 - (1 + inflated_df) / n, 0)
    scores = np.full(len(_GCV_PENALTIES), np.inf)
    np.divide(
        target_variance - explained,
        np.square(residual_df_share),
        out=scores,
        where=residual_df_share > 0,
    )
    return _GcvChoice(scores.min(), _GCV_PENALTIES[scores.argmin()], path)


def _leave_cluster_out(
    residuals: Floats, hat_root: Floats, counts: Floats, clusters: Ints
) -> Floats:
    """Each row's residual from a fit without its cluster: (I − H)⁻¹e, as the series Σₖ Hᵏe.

    H is the hat matrix, hat_rootᵀ hat_root diag(counts), with 0 between different clusters.
    """
    from scipy.sparse import csr_array

    sum_by_cluster = csr_array((counts, (clusters, np.arange(len(clusters)))))
    root_by_row = np.ascontiguousarray(hat_root.T)
    series = residuals
    for _ in range(_SERIES_TERMS):
        cluster_totals = sum_by_cluster @ (root_by_row * series[:, None])
        series = residuals + np.einsum("ij,ij->i", root_by_row, cluster_totals[clusters])
    return series
