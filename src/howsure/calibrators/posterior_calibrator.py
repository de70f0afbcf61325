"""Recalibrate a normal forecast into the distribution that its errors really have.

An *output* is one of the quantities that are predicted for a row. Each has a `ResidualMap`: the
fitted CDF and quantile function of its standardised residuals, z = (y − prediction) / sigma, with
their root mean square as its `scale`. `Dependence` is their empirical copula across outputs.

The private functions take arrays as keywords, so that an error can use the caller's name for each.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from howsure.calibrators.predictors import USE_SETS, refuse_classifiers
from howsure.common import limits
from howsure.common.files import PathLike
from howsure.common.limits import MAX_BINS
from howsure.errors import InputError, NotFittedError
from howsure.maths.residuals.copula import Dependence, draw_uniforms, fit_dependence
from howsure.maths.residuals.residual_map import ResidualMap
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats
from howsure.validation import arrays


class PosteriorCalibrator:
    """Turn a mean and a sigma into a calibrated distribution, with its scale, bias and shape.

    After Kuleshov, Fenner and Ermon (2018). For each output, z = (y − prediction)/sigma, the
    scale s is the root mean square of z, and a monotone map g takes Φ(z/s) to its empirical
    CDF. The map has `n_bins` + 2 knots, evenly spaced in normal scores, and continues linearly
    past them. Arrays are (rows, ...), with outputs of any shape. `eps` is added to every sigma.

    One map serves all rows of an output, so it cannot mend a sigma that fails to rank the
    errors. Past the largest calibration residual the tails are an extrapolation. There is no
    finite-sample guarantee: `ConformalPredictor` has one. A sigma of 0 raises `InputError`.

    >>> y = np.random.default_rng(0).normal(0, 3, size=5000)  # the model says sigma is 1
    >>> calibrator = PosteriorCalibrator().fit(y, np.zeros(5000), np.ones(5000))
    >>> calibrator.calibrated_std([1.0, 2.0]).round(1)
    array([3., 6.])
    >>> calibrator.quantile([0.05, 0.95], [10.0], [1.0]).round()
    array([[ 5., 15.]])
    >>> calibrator.predict_posterior([10.0, 20.0], [1.0, 1.0], n_samples=500, rng=0).shape
    (500, 2)
    """

    def __init__(self, n_bins: int = 100, eps: float = 0.0) -> None:
        refuse_classifiers(n_bins)
        self.n_bins = arrays.whole_number(n_bins, "n_bins", MAX_BINS)
        self._state: tuple[list[ResidualMap], Dependence] | None = None
        self.eps = arrays.padding(eps, "eps")
        self._rows = 0
        self._axes: list[int] = []  # the shape of a row's outputs, where they have several axes
        self._columns: list[list[str]] = []  # the column names of each frame given to `fit`

    def fit(self, y_cal: ArrayLike, y_pred_cal: ArrayLike, sigma_cal: ArrayLike) -> Self:
        """Learn the residuals' distribution from rows that the model was not trained on."""
        z = _residuals(self.eps, y_cal=y_cal, y_pred_cal=y_pred_cal, sigma_cal=sigma_cal)
        if len(z) < 2:
            raise InputError("y_cal has fewer than 2 rows. Give more: hundreds, for good tails.")
        if _are_labels(y_cal) and _are_labels(y_pred_cal):
            raise InputError(f"y_cal and y_pred_cal are a classifier's 0s and 1s. {USE_SETS}")
        axes, z = arrays.output_axes(z), z.reshape(len(z), -1)
        maps = [ResidualMap.fit(output, n_bins=self.n_bins) for output in z.T]
        self._state = maps, fit_dependence(z)
        self._rows, self._axes = len(z), axes
        self._columns = list(_column_names(y=y_cal, y_pred=y_pred_cal, sigma=sigma_cal).values())
        return self

    def calibrated_std(self, sigma_raw: ArrayLike) -> Floats:
        """sigma × s: the root mean square error to expect, bias included."""
        maps, _ = self._fitted()
        (sigma,) = _checked_arrays(self.eps, sigma_raw=sigma_raw)
        self._check_outputs(sigma, sigma_raw=sigma_raw)
        scales = [residual_map.scale for residual_map in maps]
        return np.asarray(sigma * np.reshape(scales, sigma.shape[1:]))

    def predict_posterior(
        self,
        y_pred: ArrayLike,
        sigma_pred: ArrayLike,
        n_samples: int = 500,
        rng: np.random.Generator | int | None = None,
    ) -> Floats:
        """Draws of prediction + sigma × s × Φ⁻¹(g⁻¹(u)), shaped (n_samples, rows[, outputs]).

        Across outputs, the uniform u keeps the rank dependence of the calibration residuals.
        Rows are drawn independently. `rng` is a NumPy generator or a seed.
        """
        maps, dependence = self._fitted()
        center, sigma = _checked_arrays(self.eps, y_pred=y_pred, sigma_pred=sigma_pred)
        self._check_outputs(center, y_pred=y_pred, sigma_pred=sigma_pred)
        n_samples = arrays.whole_number(n_samples, "n_samples", limits.MAX_DRAWN_VALUES)
        if n_samples * center.size > limits.MAX_DRAWN_VALUES:
            raise InputError(
                f"{n_samples:,} samples of {center.size:,} values are more than the limit of "
                f"{limits.MAX_DRAWN_VALUES:,}. Lower n_samples, or pass the rows in batches."
            )
        u = draw_uniforms(dependence, (n_samples * len(center),), arrays.generator(rng, "rng"))
        draws = _map_in_place(ResidualMap.quantile, maps, u).reshape(n_samples, *center.shape)
        draws *= sigma
        draws += center
        return draws

    def cdf(self, y: ArrayLike, y_pred: ArrayLike, sigma_pred: ArrayLike) -> Floats:
        """g(Φ(z/s)), the calibrated probability of an outcome below y, in the shape of y."""
        return self._cdf(y=y, y_pred=y_pred, sigma_pred=sigma_pred)

    def quantile(self, levels: ArrayLike, y_pred: ArrayLike, sigma_pred: ArrayLike) -> Floats:
        """Calibrated quantiles: (rows[, outputs]) for one level, plus a last axis for a list."""
        maps, _ = self._fitted()
        wanted = arrays.as_levels(levels, "levels")
        center, sigma = _checked_arrays(self.eps, y_pred=y_pred, sigma_pred=sigma_pred)
        self._check_outputs(center, y_pred=y_pred, sigma_pred=sigma_pred)
        z = np.array([residual_map.quantile(wanted) for residual_map in maps])
        z = z.reshape(*center.shape[1:], -1)
        quantiles = center[..., None] + sigma[..., None] * z
        return quantiles.reshape(center.shape + np.shape(levels))

    def calibration_error(
        self, y_test: ArrayLike, y_pred_test: ArrayLike, sigma_test: ArrayLike
    ) -> float:
        """The mean of |share of calibrated CDF values ≤ level − level|, averaged over outputs.

        The levels are `n_bins` + 2, even from 0 to 1. Use rows that `fit` did not see. Chance
        alone gives about 0.3 × √(1/calibration rows + 1/test rows).
        """
        values = self._cdf(y_test=y_test, y_pred_test=y_pred_test, sigma_test=sigma_test)
        arrays.same_rows(y_test=values)
        levels = np.linspace(0, 1, self.n_bins + 2)
        outputs = np.sort(values.reshape(len(values), -1).T)
        at_or_below = np.array([output.searchsorted(levels, side="right") for output in outputs])
        return float(np.abs(at_or_below / len(values) - levels).mean())

    def save(self, path: PathLike) -> None:
        """Write the calibration as JSON. The file stops growing at 5,000 rows."""
        from howsure.calibrators.saved import PosteriorDocument, format_2_fields
        from howsure.validation.documents import save_document

        maps, dependence = self._fitted()
        document = PosteriorDocument(
            rows=self._rows,
            columns=self._columns,
            maps=maps,
            dependence=dependence,
            **format_2_fields(self.eps, self._axes),
        )
        save_document(path, document)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a saved calibration, which gives the same numbers as the one that was saved."""
        from howsure.calibrators.saved import PosteriorDocument
        from howsure.validation.documents import load_document

        saved = load_document(path, PosteriorDocument, "PosteriorCalibrator")
        loaded = cls(n_bins=len(saved.maps[0].knots) - 2, eps=saved.eps)
        loaded._state, loaded._rows = (saved.maps, saved.dependence), saved.rows
        loaded._columns, loaded._axes = saved.columns, saved.axes
        return loaded

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy."""
        return type(self)(self.n_bins, self.eps)

    def __repr__(self) -> str:
        state = "not fitted"
        if self._state is not None:
            maps, _ = self._state
            scales = [f"{residual_map.scale:.3g}" for residual_map in maps]
            shown = ", ".join(scales if len(scales) <= 8 else [*scales[:8], "..."])
            state = f"fitted on {self._rows:,} rows, scale [{shown}]"
        eps = f", eps={self.eps}" if self.eps else ""
        return f"PosteriorCalibrator(n_bins={self.n_bins}{eps}, {state})"

    def _fitted(self) -> tuple[list[ResidualMap], Dependence]:
        if self._state is None:
            raise NotFittedError(
                "This PosteriorCalibrator is not fitted. "
                "Call fit(y_cal, y_pred_cal, sigma_cal) first."
            )
        return self._state

    def _check_outputs(self, array: Floats, **given: ArrayLike) -> None:
        """Refuse an array whose outputs differ in shape, or in column order, from those fitted."""
        outputs = len(self._fitted()[0])
        if arrays.count_outputs(array) != outputs or arrays.output_axes(array) != self._axes:
            shape = ", ".join(map(str, self._axes or [outputs]))
            raise InputError(
                f"{next(iter(given))} has shape {array.shape}, but this calibrator was fitted on "
                f"(rows, {shape}). Give one column for each output, in the same order."
            )
        for name, columns in _column_names(**given).items():
            if any(columns != fitted and set(columns) == set(fitted) for fitted in self._columns):
                raise InputError(
                    f"{name} has its columns in another order than when this calibrator was "
                    "fitted. Outputs are matched by position, so select them in that order."
                )

    def _cdf(self, **named: ArrayLike) -> Floats:
        """The calibrated CDF at the outcomes, from outcomes, predictions and sigmas in turn."""
        maps, _ = self._fitted()
        z = _residuals(self.eps, **named)
        self._check_outputs(z, **named)
        return _map_in_place(ResidualMap.cdf, maps, z.reshape(-1, len(maps))).reshape(z.shape)


def _are_labels(given: ArrayLike) -> bool:
    """Whether the values are 0s and 1s, with some of both."""
    values = arrays.as_floats(given, "the values")
    return bool(values.max() == 1 and values.min() == 0 and not (values % 1).any())


def _column_names(**named: Any) -> dict[str, list[str]]:
    """The column names of those arguments that are data frames."""
    frames = {name: value for name, value in named.items() if hasattr(value, "columns")}
    return {name: list(map(str, frame.columns)) for name, frame in frames.items()}


def _checked_arrays(eps: float, **named: ArrayLike) -> list[Floats]:
    """The arguments as finite arrays of one shape. The last is sigma, to which eps is added."""
    *others, sigma = arrays.matching_outputs(**named)
    sigma_name = list(named)[-1]
    if eps:
        sigma = arrays.require_spreads(sigma, sigma_name) + eps
    remedy = "Give a standard deviation, with eps as a floor if it can be 0, or drop those rows."
    arrays.refuse(sigma <= 0, sigma, f"{sigma_name} must be above 0", remedy)
    return [*others, sigma]


def _residuals(eps: float, **named: ArrayLike) -> Floats:
    """z = (y − prediction) / (sigma + eps), from those three arguments in that order."""
    y, center, sigma = _checked_arrays(eps, **named)
    with np.errstate(over="ignore"):
        z = (y - center) / sigma
    sigma_name = list(named)[-1]
    rule = f"{sigma_name} must be large enough to divide the error by"
    arrays.refuse(np.isinf(z), sigma, rule, "Give it a floor, or drop those rows.")
    return z


def _map_in_place(
    function: Callable[[ResidualMap, Floats], Floats], maps: list[ResidualMap], table: Floats
) -> Floats:
    """Pass each column of the table through its output's map."""

    def convert(chunk: slice) -> None:
        for output, residual_map in enumerate(maps):
            table[chunk, output] = function(residual_map, table[chunk, output])

    map_chunks(convert, len(table))
    return table
