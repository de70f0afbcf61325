"""What is usual for the reference's forecasts: the fixed cuts by which any period's rows are split.

The reference is an earlier table, from a time when all was well. `Cases` is a batch of rows, and a
track is one set of its forecast columns, for one output. A forecast of a number is binned on two
axes, so that a fault at only low or high values shows: its centre, and its spread, which is the
stated uncertainty on the scale of a standard deviation. `placing` gives both for each row. For an
ensemble they are of the members and the outcome together, since binning by the members alone would
make a right forecast look wrong.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from howsure.auditing.findings.faults import Axis
from howsure.auditing.passes.stacks import TrackStack, stacks_of
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats, Ints
from howsure.monitoring.rates import WatchedRate
from howsure.stats.bins import ValueMoments, value_bin
from howsure.stats.rates import event_rates
from howsure.stats.sums import Additive, Moments, SumsByKey, ratio

AXES: tuple[Axis, ...] = ("center", "spread")
_AUDIT_CUTS_KEPT = [2, 4, 6, 8]  # a period has too few rows for all the cuts of an audit
CUTS = len(_AUDIT_CUTS_KEPT)
BINS = CUTS + 1
# Each cut starts a range of bins: everything below a low cut, or everything above a high one.
IS_LOW_CUT = np.arange(CUTS) < CUTS // 2
_BIN_IS_BELOW_CUT = np.arange(BINS)[:, None] <= np.arange(CUTS)
BIN_IN_RANGE = (_BIN_IS_BELOW_CUT == IS_LOW_CUT).astype(np.float64)  # (bins, ranges)
# Where the reference's value never varies, the cuts lie this many usual spreads from it.
_OFFSETS_FROM_CONSTANT = np.array([-0.5, -0.125, 0.125, 0.5])


@dataclass(frozen=True, eq=False)
class _ModelMoments(Additive):
    """Of one model's forecasts, by track: the moments on each axis, and of the log spread."""

    by_axis: SumsByKey[Axis, ValueMoments]
    log_spread: Moments

    @property
    def usual_spreads(self) -> Floats:
        """The geometric means, which one wild row cannot move."""
        return np.where(self.log_spread.weight > 0, np.exp(self.log_spread.mean), 0.0)

    def cuts(self, axis: Axis) -> Floats:
        """(tracks, 4): two low cuts and two high, from the moments of the values on this axis.

        If those never vary, the cuts lie around that constant, so that a later move still shows.
        """
        moments = self.by_axis[axis]
        cuts, constant = moments.cuts()[:, _AUDIT_CUTS_KEPT], moments.values.mean
        unit = np.where(self.usual_spreads, self.usual_spreads, np.abs(constant))
        around_constant = constant + _OFFSETS_FROM_CONSTANT[:, None] * np.where(unit, unit, 1)
        return np.where(np.isfinite(cuts).all(axis=1, keepdims=True), cuts, around_constant.T)


@dataclass(frozen=True, eq=False)
class ReferenceBins:
    """One track's usual values. For probabilities, each event's mean probability in the reference.

    For numbers, `model_index` gives each model a row of `usual_spread` and of `cuts`, which is
    (models, axes, cuts). The last row is for the models that the reference lacks. `rounding_step`
    is that to which outcomes are recorded, or 0 where it is too fine to matter.
    """

    usual_probabilities: tuple[float, ...]
    model_index: dict[Key, int] = field(default_factory=dict)
    usual_spread: Floats = field(default_factory=lambda: np.zeros(1))
    cuts: Floats = field(default_factory=lambda: np.zeros((1, len(AXES), CUTS)))
    rounding_step: float = 0.0
    layer_of_row: Ints | None = None  # where these are the bins `of_stack`
    # By model, once they are worded: the rates within its ranges, in the reference and in the log.
    range_rates: dict[Key, tuple[WatchedRate, ...]] = field(default_factory=dict)

    @property
    def sort(self) -> Hashable:
        """Tracks whose bins are equal in this have the same rates, and may share a stack."""
        return self.usual_probabilities, tuple(self.model_index), self.rounding_step

    @staticmethod
    def of_stack(by_track: Sequence["ReferenceBins"], stack: TrackStack) -> "ReferenceBins":
        """For tracks that are laid end to end: their rows of `cuts`, one track after another."""
        layers = [by_track[track] for track in stack.tracks]
        if len(layers) == 1:
            return layers[0]
        return replace(
            layers[0],
            usual_spread=np.concatenate([bins.usual_spread for bins in layers]),
            cuts=np.concatenate([bins.cuts for bins in layers]),
            layer_of_row=stack.layer_of_row,
        )

    def model_of_rows(self, cases: Cases) -> Ints:
        """Each row's index into `cuts`, or one index for all where no column names the model.

        It is −1, the last, for a model that the reference lacks.
        """
        model = np.zeros(1, np.intp)
        if cases.schema.roles.model:
            model = cases.groups("model").among(self.model_index)
        if self.layer_of_row is None:
            return model
        for_each_track = len(self.model_index) + 1
        return self.layer_of_row * for_each_track + model % for_each_track

    def bins_of_rows(self, cases: Cases) -> Iterator[Ints]:
        """For each axis, each row's bin."""
        values = cases.forecast.as_numbers.placing(cases.outcome)
        model = self.model_of_rows(cases)
        for index, axis in enumerate(AXES):
            yield value_bin(values[axis], model, self.cuts[:, index])


def default_bins(schema: Schema) -> list[ReferenceBins]:
    """For each track, with no reference to go by: no cuts, and a usual probability of a half."""
    events = len(schema.spec.labels) + 1
    return [ReferenceBins((0.5,) * events)] * len(schema.tracks)


def reference_bins(reference: Dataset) -> list[ReferenceBins]:
    """Each track's usual probabilities, or its cuts and usual spreads, from the reference.

    Intervals that must hold several outputs at once (`joint`) get no cuts.
    """
    schema = reference.schema
    if schema.can(Ability.PROBABILITIES):
        by_track = reference.total(_probability_sums)
        return [ReferenceBins(sums.rounded_means()) for sums in by_track.values()]
    if schema.joint or not schema.can(Ability.NUMBER):
        return default_bins(schema)
    return _bins_of_numbers(reference.total(_moments), len(schema.tracks))


@dataclass(frozen=True, eq=False)
class _ProbabilitySums(Additive):
    """The rows' weight, and each event's weighted total of probability."""

    weight: float
    by_event: Floats

    def rounded_means(self) -> tuple[float, ...]:
        return tuple(map(_to_two_digits, ratio(self.by_event, self.weight, 0.5)))


def _to_two_digits(probability: float) -> float:
    """The probability, with its distance from 0 or 1 (the nearer) at two significant digits."""
    if probability < 0.5:
        return float(f"{probability:.2g}")
    return 1 - float(f"{1 - probability:.2g}")


def _probability_sums(cases: Cases) -> SumsByKey[int, _ProbabilitySums]:
    """By track, the sums that give each event's weighted mean stated probability: its usual one."""
    by_track = SumsByKey[int, _ProbabilitySums]()
    for track, forecast in enumerate(cases.forecasts):
        present = forecast.present
        weights = np.ones(len(present)) if cases.weights is None else np.nan_to_num(cases.weights)
        weights = weights[present]
        any_outcome = np.zeros(len(weights))  # only what is stated is read
        rates = event_rates(forecast[present].as_probabilities, any_outcome)
        totals = np.array([(weights * rate.stated).sum() for _, rate in rates])
        by_track[track] = _ProbabilitySums(weights.sum(), totals)
    return by_track


def _moments(cases: Cases) -> SumsByKey[Key, _ModelMoments]:
    """By model and track, the moments of the centres and spreads, from which the cuts are set.

    Only rows that can be scored count: those with a forecast and an outcome that are also `placed`,
    which means that they have their labels, a time and a positive weight.
    """
    placed, tracks = cases.placed, len(cases.forecasts)
    usable = {
        track: placed & forecast.present & ~np.isnan(cases.outcomes[track])
        for track, forecast in enumerate(cases.forecasts)
    }
    by_model = SumsByKey[Key, _ModelMoments]()
    for stack in stacks_of(cases, usable, sort_of=lambda _: None):
        if not len(stack.cases):
            continue
        numbers, track = stack.cases.forecast.as_numbers, np.repeat(stack.tracks, stack.sizes)
        values, spread = numbers.placing(stack.cases.outcome), numbers.spread
        for model, rows in stack.cases.groups("model").rows().items():
            by_axis = SumsByKey[Axis, ValueMoments]()
            for axis in AXES:
                by_axis[axis] = ValueMoments.of(track[rows], values[axis][rows], tracks)
            log_spread = ValueMoments.of(track[rows], spread[rows], tracks).logs
            by_model += SumsByKey({model: _ModelMoments(by_axis, log_spread)})
    return by_model


def _bins_of_numbers(by_model: dict[Key, _ModelMoments], tracks: int) -> list[ReferenceBins]:
    """Each track's usual spreads and cuts, for the models that it has rows of.

    A last row of zeros is for unknown models.
    """
    spreads = np.zeros((tracks, len(by_model) + 1))
    cuts = np.zeros((tracks, len(by_model) + 1, len(AXES), CUTS))
    has_rows = np.ones(spreads.shape, dtype=bool)
    for index, moments in enumerate(by_model.values()):
        spreads[:, index] = moments.usual_spreads
        cuts[:, index] = np.stack([moments.cuts(axis) for axis in AXES], axis=1)
        has_rows[:, index] = moments.by_axis["center"].values.weight > 0
    bins = []
    for track, kept in enumerate(has_rows):
        model_index = {model: index for index, model in enumerate(compress(by_model, kept))}
        bins.append(ReferenceBins((), model_index, spreads[track, kept], cuts[track, kept]))
    return bins
