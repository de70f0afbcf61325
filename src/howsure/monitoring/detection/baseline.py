"""Design the CUSUM of each check from the reference: its allowance and its threshold.

The *log* is the table that is watched, and the *reference* an earlier one, from a time when all was
well. A *series* has the totals of one model, output and group in each period. In it, a rate's
`base` is its denominator, and `least` totals what was observed, without the outcomes that tie with
a bound. A *case* is one event, which several rows may forecast. A *well-filled* period has more
cases than about three in four.

A *check* is a one-sided test of one rate, and its *gap* is observed less stated, signed towards the
fault. Its `sign` is +1 if a high rate is the fault. The CUSUM adds up each period's gap less the
*allowance*, and raises an alarm at the threshold. The *tolerance* is the gap that the user lets
pass. An `overall` check is of a main rate in all the rows. A `partial` one is of some rows only:
`confident` forecasts, with probabilities near 0 or 1, or a range of centres or spreads (`ranged`).
Its `parent` is the same check on all rows. A `far` check is of outcomes that lie many times the
stated uncertainty from their forecast, and a `missing` one of rows with no outcome. An `unstated`
rate is one that only the reference gives, such as the misses on one side of an interval. A `scaled`
check is of an event, whose tolerance shrinks as it gets rarer.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.data.cases import rows_where
from howsure.maths.types import Bools, Floats
from howsure.monitoring.detection.thresholds import rate_thresholds
from howsure.monitoring.estimates.gaps import (
    MISSING_CHECK,
    OneSidedChecks,
    checks_of,
    gaps_and_variances,
)
from howsure.monitoring.estimates.missing_share import InitialMissingShare, initial_missing_share
from howsure.monitoring.estimates.noise import GapNoise
from howsure.monitoring.rates import CONFIDENT_LEVEL, FAR_MISSES_ALLOWED
from howsure.monitoring.sums.series import PeriodSeries, SeriesName, informative_periods
from howsure.stats.sums import ratio
from howsure.stats.verdict import BEYOND_CHANCE, FALSE_ALARMS, LOCAL_TOLERANCE, Criteria

# How many periods of the reference must have outcomes.
PERIODS_FOR_ALARM = 4
PERIODS_FOR_PASS = 12

_MOST_HEALTHY_GAP = 2 / 3  # of the allowance: a mean gap that is still taken as healthy
_RARE = 1 - CONFIDENT_LEVEL + 1e-9
_MINOR_RISK = 0.1  # the share of the false alarms that goes to all but the overall rates
_LEAST_PARTIAL_SHARE = 0.02  # of the reference's rows: fewer say too little of a check's noise
_LEAST_CONFIDENT_ALLOWANCE = 1 / 3  # of the tolerance, however sure the forecast
# This share of the periods is winsorised for missing outcomes. They are outages, which already
# count once, and by a limited step.
_WINSORISED_SHARE = 0.05
_LEAST_MISSING_THRESHOLD = 10  # allowances, so that a limited step up outweighs a step down


@dataclass(frozen=True, eq=False)
class Baseline:
    """The design of one series' CUSUMs. Arrays have an entry for each check."""

    checks: OneSidedChecks
    reference_periods: int  # with outcomes
    noise: GapNoise
    tolerance_scale: Floats  # 1, or less for a rare event
    allowance: Floats
    bursty: Bools  # its misses are rare, and come in bursts
    healthy_gap: Floats  # the mean gap at which the risk of a false alarm is reckoned
    expected: Floats  # stands in for the stated rate, where there is none
    one_case: Floats  # what one case adds to the rate of a well-filled period
    faulty_reference_rate: Floats  # NaN unless the reference is clearly off towards the fault
    threshold: Floats
    borrowed: bool = False  # it is another group's
    initial_missing: InitialMissingShare | None = None

    @classmethod
    def of(
        cls,
        reference: PeriodSeries,
        tolerance: float,
        initial_missing: InitialMissingShare | None = None,
    ) -> Self:
        """Estimate from the reference each check's expected rate, noise and allowance.

        Thresholds are left at their floor, since they depend on how many series share the risk of a
        false alarm: `set_baselines` sets them. `initial_missing`, the share of outcomes that the
        log lacks from its start, takes the place of the reference's share.
        """
        checks = checks_of(reference.rates)
        total_base = reference.base.sum(axis=0)
        stated_by_rate = ratio(reference.stated.sum(axis=0), total_base)
        stated = stated_by_rate[checks.rate]
        observed = ratio(reference.least.sum(axis=0), total_base)[checks.rate]
        effective_cases = ratio(reference.weight**2, reference.squared_weights)
        expected = _expected_rates(checks, stated, observed, effective_cases.sum())
        scale = _tolerance_scale(checks, stated_by_rate, tolerance)

        base = reference.base[:, checks.rate]
        row_share = base.sum(axis=0) / reference.weight.sum()
        too_few_periods = (base > 0).sum(axis=0) < PERIODS_FOR_PASS
        sparse = checks.partial & ((row_share < _LEAST_PARTIAL_SHARE) | too_few_periods)
        stated = np.where(row_share > 0, stated, _presumed_stated(checks, stated, tolerance))

        stated = np.where(checks.far & checks.unstated, expected, stated)

        noise = _gap_noise(reference, checks, expected, stated, sparse)
        standard_error = np.sqrt(noise.long_run_variance / noise.effective_periods)
        allowance, bursty = _allowances(checks, stated, row_share, tolerance * scale)
        # A rate that is expected from the reference is itself an estimate.
        margin = np.where(checks.unstated | checks.missing, 2 * standard_error, 0.0)
        if initial_missing is not None:
            expected[checks.missing] = initial_missing.share
            margin[checks.missing] = initial_missing.margin

        share_by_period = ratio(base, reference.weight[:, None])
        share_by_period = np.where(checks.partial & ~sparse, share_by_period, 1.0)
        well_filled_cases = _upper_quartile(share_by_period * effective_cases[:, None])
        clear_gap = np.maximum(_MOST_HEALTHY_GAP * allowance, BEYOND_CHANCE * standard_error)
        return cls(
            checks=checks,
            reference_periods=int(reference.has_outcomes.sum()),
            noise=noise,
            tolerance_scale=scale,
            allowance=allowance + margin,
            bursty=bursty,
            healthy_gap=_healthy_gap(noise.mean, standard_error, allowance),
            expected=expected,
            one_case=1 / well_filled_cases.clip(1),
            faulty_reference_rate=np.where(noise.mean > clear_gap, observed, np.nan),
            threshold=np.where(checks.missing, _LEAST_MISSING_THRESHOLD * allowance, 0.0),
            initial_missing=initial_missing,
        )

    @property
    def leading_check(self) -> int:
        """Of the checks of the first rate, the one with the smaller allowance."""
        return int(np.argmin(self.allowance[self.checks.rate == 0]))

    @property
    def independent_periods(self) -> float:
        """The reference's effective number of periods, allowing for autocorrelation.

        It is their count × period variance / long-run variance, for the overall rate where that is
        least.
        """
        inflation = self.noise.long_run_variance / self.noise.period_variance
        return self.reference_periods / float(inflation[self.checks.overall].max())

    @property
    def risk_shares(self) -> Floats:
        """Each check's share of the series' risk of a false alarm: a weighted Bonferroni split.

        The overall checks are those of the main rates in all the rows: coverage, the misses on each
        side, the median, each event and how often it is called rightly. The rest share a tenth:
        ranges, confident forecasts, other tails, far misses and missing outcomes.
        """
        overall = self.checks.overall
        overall_share = (1 - _MINOR_RISK) / int(overall.sum())
        minor_share = _MINOR_RISK / int((~overall).sum())
        return np.where(overall, overall_share, minor_share)

    def lent_to(self, group: PeriodSeries) -> "Baseline":
        """This baseline, adapted for a group that the reference has too little of.

        Checks that would need the group's own reference get an allowance of 1, which turns them
        off.
        """
        checks = checks_of(group.rates)
        # A series of all rows has checks of ranges just before its last, and a group has none.
        kept = np.append(np.arange(len(checks.rate) - 1), MISSING_CHECK)
        # Another group's split of its misses, or missing share, says nothing of this one's.
        of_the_group = (checks.unstated & ~checks.far) | checks.missing
        allowance = np.where(of_the_group, 1.0, self.allowance[kept])
        return Baseline(
            checks=checks,
            reference_periods=self.reference_periods,
            noise=self.noise[kept],
            tolerance_scale=self.tolerance_scale[kept],
            allowance=allowance,
            bursty=self.bursty[kept],
            healthy_gap=self.healthy_gap[kept],
            expected=self.expected[kept],
            one_case=self.one_case[kept],
            faulty_reference_rate=np.full(len(kept), np.nan),
            threshold=self.threshold[kept],
            borrowed=True,
        )


def _expected_rates(
    checks: OneSidedChecks, stated: Floats, observed: Floats, cases: float
) -> Floats:
    """The rates that no forecast states, from those `observed` in the reference. Others get 0.

    An interval's stated misses are split between its sides as the reference's were. Half a case on
    each side keeps a reference with no misses from ruling either out. Far misses are expected as
    often as in the reference, if that is more than a normal distribution would give.
    """
    is_side = checks.unstated & ~checks.far
    misses = np.where(is_side, observed + 0.5 / cases, 0.0)
    expected = ratio(misses, misses.sum()) * np.where(is_side, stated, 0.0).sum()
    expected = np.where(checks.unstated & checks.far, np.maximum(observed, stated), expected)
    return np.where(checks.missing, observed, expected)


def _tolerance_scale(checks: OneSidedChecks, stated_by_rate: Floats, tolerance: float) -> Floats:
    """Each check's multiple of the tolerance: 1, or min(1, 10 min(p, 1 − p)) for an event.

    p is the event's stated rate. As in an audit, a gap that is harmless at 50% is not so at 1%.
    """
    at_stated_rate = Criteria(tolerance, FALSE_ALARMS).tolerance_at(stated_by_rate)
    scale = (at_stated_rate[checks.event_rate] / tolerance).clip(1e-9)
    return np.where(checks.scaled, scale, 1.0)


def _presumed_stated(checks: OneSidedChecks, stated: Floats, tolerance: float) -> Floats:
    """For partial checks with no rows in the reference: the rate that such rows would state."""
    nearly_certain = np.where(checks.sign > 0, tolerance, 1 - tolerance)
    return np.where(checks.confident, nearly_certain, stated[checks.parent])


def _healthy_gap(mean_gap: Floats, standard_error: Floats, allowance: Floats) -> Floats:
    """The mean gap that a healthy log is taken to have, when the thresholds are set.

    It is the reference's mean gap less one standard error, up to a share of the allowance, so that
    a log that is off by as much raises no more false alarms. It fades to 0 as the mean gap nears
    twice the allowance, since such a reference is not healthy itself.
    """
    gap = np.minimum(mean_gap - standard_error, 2 * allowance - mean_gap)
    return np.asarray(gap.clip(0, _MOST_HEALTHY_GAP * allowance))


def _upper_quartile(cases: Floats) -> Floats:
    """The upper quartile of each column's positive values."""
    from_the_end = -1 - (cases > 0).sum(axis=0) // 4
    return np.asarray(np.sort(cases, axis=0)[from_the_end, np.arange(len(from_the_end))])


def _allowances(
    checks: OneSidedChecks, stated: Floats, row_share: Floats, tolerance: Floats
) -> tuple[Floats, Bools]:
    """The gap that each check lets pass, as in an audit, and whether its misses come in bursts.

    A range may be off by the tolerance over its share of the rows, up to `LOCAL_TOLERANCE` or the
    tolerance if that is more. Misses that are stated to be rare may be twice as frequent. So may
    those of confident forecasts and far misses, each with a floor on the allowance. These three,
    and missing outcomes, count as coming in bursts, which limits what one period adds to the CUSUM.
    """
    in_range = np.minimum(
        ratio(tolerance, row_share, np.inf), np.maximum(LOCAL_TOLERANCE, tolerance)
    )
    allowance = np.where(checks.ranged, in_range, tolerance)
    stated_misses = np.where(checks.sign > 0, stated, 1 - stated)
    states_a_level = ~(checks.scaled | checks.unstated | checks.missing)
    rare = states_a_level & (stated_misses <= _RARE) & (stated_misses < allowance - 1e-9)
    allowance = np.where(rare, stated_misses, allowance)
    when_confident = np.maximum(stated_misses, _LEAST_CONFIDENT_ALLOWANCE * tolerance)
    allowance = np.where(checks.confident, when_confident, allowance)
    allowance = np.where(checks.far, np.maximum(stated_misses, FAR_MISSES_ALLOWED), allowance)
    return allowance, rare | checks.confident | checks.far | checks.missing


def _gap_noise(
    reference: PeriodSeries, checks: OneSidedChecks, expected: Floats, stated: Floats, sparse: Bools
) -> GapNoise:
    """The mean, variances and skew of each check's gap over the reference's periods.

    A partial check that is `sparse`, with too few rows there, takes the gaps of the same check on
    all rows, with a mean of 0. For confident forecasts, these are rescaled to the variance of a
    confident case. The share of missing outcomes is winsorised, so that outages do not inflate its
    noise.
    """
    gaps, variance = gaps_and_variances(reference, checks, expected)
    missing_gaps = gaps[:, MISSING_CHECK]
    ceiling = np.sort(missing_gaps)[-1 - int(_WINSORISED_SHARE * len(gaps))]
    gaps[:, MISSING_CHECK] = np.minimum(missing_gaps, ceiling)
    if sparse.any():
        parent = checks.parent[sparse]
        total_variance = reference.null_variance[:, checks.rate[parent]].sum(axis=0)
        case_variance = (total_variance / reference.squared_weights.sum()).clip(1e-9)
        confident_variance = CONFIDENT_LEVEL * (1 - CONFIDENT_LEVEL)
        factor = np.where(checks.confident[sparse], confident_variance / case_variance, 1.0)
        gaps[:, sparse] = gaps[:, parent] * np.sqrt(factor)
        variance[:, sparse] = variance[:, parent] * factor
    usual_rate = np.where(checks.unstated | checks.missing, expected, stated)
    noise = GapNoise.of(gaps, variance, checks.sign * (1 - 2 * usual_rate), checks.overall)
    return replace(noise, mean=np.where(sparse, 0.0, noise.mean))


def set_baselines(
    log: dict[SeriesName, PeriodSeries],
    reference: dict[SeriesName, PeriodSeries],
    tolerance: float,
    horizon: float,
) -> dict[SeriesName, Baseline]:
    """The baseline of each series of the log that the reference has enough periods for.

    `log` has only the periods that are tested. Over `horizon` periods, the chance of any false
    alarm in any series is at most `FALSE_ALARMS`. A group that the reference has too little of
    borrows the most variable baseline of its model and output.
    """
    of_reference = {}
    for name, series in reference.items():
        if series.has_outcomes.sum() >= PERIODS_FOR_ALARM:
            missing = initial_missing_share(log[name], series, tolerance) if name in log else None
            informative = series[rows_where(informative_periods(series.has_outcomes))]
            of_reference[name] = Baseline.of(informative, tolerance, missing)
    baselines = {name: of_reference[name] for name in log if name in of_reference}
    lenders = _most_variable(of_reference)
    for name, series in log.items():
        if name not in baselines and name.group is not None and name.ungrouped in lenders:
            baselines[name] = lenders[name.ungrouped].lent_to(series)

    # Groups get half of the risk, and the series of all rows the other half, in equal shares.
    # Series that only the reference has count too, so that thresholds stay put when they appear.
    is_group = [name.group is not None for name in of_reference | baselines]
    family_sizes = {family: is_group.count(family) for family in set(is_group)}
    risks = []
    for name, baseline in baselines.items():
        family_risks = baseline.risk_shares * FALSE_ALARMS / len(family_sizes)
        risks.append(family_risks / family_sizes[name.group is not None])
    with_thresholds = _with_thresholds(list(baselines.values()), risks, horizon)
    return dict(zip(baselines, with_thresholds, strict=True))


def _most_variable(baselines: dict[SeriesName, Baseline]) -> dict[SeriesName, Baseline]:
    """For each model and output, the baseline whose first check varies most between periods.

    It is the cautious one to lend to a group that is new, or rare in the reference.
    """
    rising = sorted(baselines, key=lambda name: baselines[name].noise.between_variance[0])
    return {
        name.ungrouped: baselines[name]
        for name in rising
        if baselines[name].reference_periods >= PERIODS_FOR_PASS
    }


def _with_thresholds(
    baselines: list[Baseline], risks: list[Floats], horizon: float
) -> list[Baseline]:
    """The baselines, with thresholds that give each check its risk of a false alarm.

    The CUSUM of a healthy log drifts down by the allowance less the healthy gap. All checks are
    solved at once, for speed.
    """
    if not baselines:
        return []
    net_allowances = [baseline.allowance - baseline.healthy_gap for baseline in baselines]
    sds = [
        baseline.noise.normal_equivalent_sd(allowance)
        for baseline, allowance in zip(baselines, net_allowances, strict=True)
    ]
    allowance, sd, risk = map(np.concatenate, (net_allowances, sds, risks))
    df = np.concatenate([baseline.noise.df for baseline in baselines])
    one_case = np.concatenate([baseline.one_case for baseline in baselines])
    floor = np.concatenate([baseline.threshold for baseline in baselines])

    thresholds = np.maximum(rate_thresholds(allowance, sd, df, one_case, risk, horizon), floor)
    ends = np.cumsum([len(baseline.allowance) for baseline in baselines])
    return [
        replace(baseline, threshold=threshold)
        for baseline, threshold in zip(baselines, np.split(thresholds, ends[:-1]), strict=True)
    ]
