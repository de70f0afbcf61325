"""Fit the chosen methods without the held-out rows, and audit those rows before and after."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.auditing.running import audit_rows
from howsure.auditing.words import percent
from howsure.errors import InputError
from howsure.forecasts.base import NumberForecast, ProbabilityForecast, Spec
from howsure.maths.conformal import exact_level
from howsure.maths.types import Floats
from howsure.repairs import splitting
from howsure.repairs.columns import numbers
from howsure.repairs.contest import evenly
from howsure.repairs.fitted import Fitted
from howsure.repairs.fitting import Fitter
from howsure.repairs.grouping import tracks_of
from howsure.repairs.history import History
from howsure.repairs.outputs import NumberRepair
from howsure.repairs.placement import Placement
from howsure.repairs.refuting import shortfalls
from howsure.repairs.story import Change, Check, Shortfall, Trial
from howsure.tables.binding import Batch, bind
from howsure.tables.layout import Layout
from howsure.tables.parts import LocalParts
from howsure.tables.roles import FORECAST_ROLES, LONG_ROLES
from howsure.tables.rows import Rows

MOST_ROWS = 50_000
_FEWEST_CASES = 10
_MEMBERS = np.arange(1, 100) / 100
_MOST_PERIODS, _ROWS_A_PERIOD = 6, 30
_SHOWN = ("coverage", "width", "brier", "log_loss", "accuracy", "calibration_gap")

Blocks = list[dict[str, Floats]]  # for each track, each role's (rows, columns)


def check(
    fitted: Fitted, fitter: Fitter, history: History, batch: Batch, rows: Rows
) -> Check | None:
    """None where there are too few rows to fit on some and judge on the others."""
    history = history if history.place is not None else splitting.in_order(history)
    assert history.place is not None
    held = splitting.held_out(history.place)
    seen, unseen = history[~held], history[held]
    if any(sample.cases < _FEWEST_CASES for sample in (*seen.samples, *unseen.samples)):
        return None
    seen = replace(seen, place=splitting.places(history.place[~held]))
    try:
        early = replace(fitted, parts=tuple(fitter.again().parts(seen)))
    except InputError:  # too few units to split once more
        return None
    unseen = unseen[evenly(history.place[held], max(MOST_ROWS // len(unseen.forecasts), 2_000))]
    placement = Placement(early, bind(batch.frame[unseen.rows], rows.layout, rows.locate))
    found = _HeldOut(placement, rows, history.model, splitting.follows_time(history)).check()
    short = [*shortfalls(placement, unseen), *_failed_audits(found, rows.layout)]
    return replace(found, shortfalls=tuple({each[:3]: each for each in short}.values()))


def _failed_audits(found: Check, layout: Layout) -> Iterator[Shortfall]:
    """No promise stands beside a verdict that denies it."""
    for trial in found.trials:
        for name, after in ((change.metric, change.after) for change in trial.changes):
            if (
                trial.after == "fail"
                and name == "coverage"
                and after
                and after.value < layout.level
            ):
                yield Shortfall(trial.model, trial.output, None, after.value)


@dataclass(frozen=True)
class _HeldOut:
    placement: Placement
    rows: Rows
    model: str | None
    timed: bool

    @property
    def tracks(self) -> list[int]:
        return tracks_of(self.rows.layout, self.model)

    @property
    def layout(self) -> Layout:
        """This forecaster's tracks, with its groups pooled."""
        layout = self.rows.layout
        roles = replace(layout.roles, by=None, regime=None)
        return replace(layout, tracks=tuple(layout.tracks[i] for i in self.tracks), roles=roles)

    def check(self) -> Check:
        if self.placement.fitted.family is NumberRepair:
            after, worst = self._intervals()
            distribution = self._distribution()
        else:
            (after, worst), distribution = self._probabilities(), None
        before = self._before()
        audits = [_by_output(audit) for audit in (before, after, distribution)]
        trials = [
            _trial(self.model, output, [each.get(output) for each in audits], worst.get(output))
            for output in dict.fromkeys(output for each in audits for output in each)
        ]
        return Check(self.model, before, after, distribution, tuple(trials))

    def _before(self) -> Audit | None:
        layout, blank = self.layout, self.layout.blank()
        roles = replace(layout.roles, joint=layout.roles.joint and bool(layout.roles.lower))
        if isinstance(blank, NumberForecast):
            roles = roles if blank.interval(layout.level) else replace(roles, level=None)
        elif not isinstance(blank, ProbabilityForecast):
            return None
        return self._audit(replace(layout, roles=roles), self.placement.batch.frame)

    def _probabilities(self) -> tuple[Audit, dict[str | None, str | None]]:
        layout, batch = self.layout, self.placement.batch
        role, spec = layout.forecast_type.roles[0], Spec(labels=layout.spec.labels)
        blocks, worst = [], {}
        for index, track in zip(self.tracks, layout.tracks, strict=True):
            probs = self.placement.probabilities(index).reshape(len(self.placement), -1)
            blocks.append({role: probs})
            kept = ~np.isnan(probs[:, 0] + batch.outcomes[index])
            forecast: Any = layout.forecast_type.build({role: probs[kept]}, spec)
            event = next(forecast.events(batch.outcomes[index][kept]))
            periods = list(self._periods(kept, event.prob, event.happened))
            if periods:
                when, said, seen = max(periods, key=lambda period: abs(period[1] - period[2]))
                worst[track.output] = (
                    f"{when}: it gave {event.subject} {percent(said)} on average, and that "
                    f"happened {percent(seen)} of the time."
                )
        return self._after(layout.kind, blocks, spec), dict(worst)

    def _intervals(self) -> tuple[Audit | None, dict[str | None, str | None]]:
        layout, batch = self.layout, self.placement.batch
        joint = layout.roles.joint and len(self.tracks) > 1
        blocks, worst = [], {}
        for index, track in zip(self.tracks, layout.tracks, strict=True):
            lower, upper = self.placement.bands(
                index, exact_level(layout.level), joint=joint
            ).bounds()
            if np.isinf(lower).any() or np.isinf(upper).any():
                return None, {}
            blocks.append({"lower": lower[:, None], "upper": upper[:, None]})
            outcome = batch.outcomes[index]
            kept = ~np.isnan(lower + outcome)
            inside = ((lower <= outcome) & (outcome <= upper))[kept].astype(np.float64)
            if periods := list(self._periods(kept, inside)):
                when, covered = min(periods, key=lambda period: period[1])
                worst[track.output] = (
                    f"{when}: the interval held {percent(covered)} of the outcomes."
                )
        return self._after("interval", blocks, Spec(level=layout.level), joint), dict(worst)

    def _distribution(self) -> Audit | None:
        """At the stated quantiles, or else as 99 members, to be scored as the forecast was."""
        layout = self.layout
        if layout.roles.lower:
            return None
        stated = layout.spec.levels
        kind, role = ("quantiles", "quantiles") if stated else ("ensemble", "members")
        levels = np.array(stated) if stated else _MEMBERS
        blocks = [{role: self.placement.quantiles(index, levels)} for index in self.tracks]
        return self._after(kind, blocks, Spec(levels=stated))

    def _after(self, kind: str, blocks: Blocks, spec: Spec, joint: bool = False) -> Audit:
        """Audit repaired values as if they were columns of the table."""
        layout, frame = self.layout, self.placement.batch.frame
        added, tracks = [], []
        for place, (track, block) in enumerate(zip(layout.tracks, blocks, strict=True)):
            columns = {}
            for role, values in block.items():
                columns[role] = tuple(f"{role} {place}.{i}" for i in range(values.shape[1]))
                pairs = zip(columns[role], values.T, strict=True)
                added += [numbers(f"forecast:{name}", column) for name, column in pairs]
            tracks.append(replace(track, columns=columns))
        changed: dict[str, Any] = dict.fromkeys((*FORECAST_ROLES, *LONG_ROLES))
        changed |= dict.fromkeys(blocks[0], ("repaired",))
        roles = replace(
            layout.roles, **changed, level=spec.level, joint=joint, percent=False, logits=False
        )
        context = [column for column in frame if not column.name.startswith("forecast:")]
        return self._audit(Layout(kind, tuple(tracks), spec, roles), pl.DataFrame(context + added))

    def _audit(self, layout: Layout, frame: pl.DataFrame) -> Audit:
        return audit_rows(replace(self.rows, layout=layout, frames=LocalParts([lambda: [frame]])))

    def _periods(self, kept: Any, *series: Floats) -> Iterator[Any]:
        """Stretches of time with about equal rows: each one's span, and each series' mean."""
        count = min(_MOST_PERIODS, int(kept.sum()) // _ROWS_A_PERIOD)
        if not self.timed or count < 2:
            return
        batch = self.placement.batch
        times = batch.frame["time"].filter(kept)
        period = (splitting.places(times.to_physical().to_numpy()) * count).astype(np.intp)
        for own in (period == index for index in np.unique(period)):
            weights = None if batch.weights is None else batch.weights[kept][own]
            ends = (moment(end) for end in (times.filter(own).min(), times.filter(own).max()))
            means = (float(np.average(values[own], weights=weights)) for values in series)
            yield (" to ".join(dict.fromkeys(ends)), *means)


def moment(time: Any) -> str:
    """As briefly as is exact."""
    if isinstance(time, float):
        return repr(time).removesuffix(".0")
    return str(time.isoformat(" ").removesuffix(":00").removesuffix(" 00:00"))


def _by_output(audit: Audit | None) -> dict[str | None, Result]:
    return {} if audit is None else {result.output: result for result in audit.results}


def _trial(
    model: str | None,
    output: str | None,
    results: Sequence[Result | None],
    worst_period: str | None,
) -> Trial:
    before, after, distribution = results
    was, now = (result.metrics if result else {} for result in (before, after))
    names: Sequence[str] = (*_SHOWN, "interval_score")
    if distribution is not None or "coverage" in now:
        # The gap of an interval and that of a whole distribution are not comparable.
        names = ("coverage", "width", "interval_score", "crps", "wis")
    if distribution is not None:
        now = {k: v for k, v in distribution.metrics.items() if k in ("crps", "wis")} | now
        names = [name for name in names if name != "interval_score"]
    if output == ALL_OUTPUTS:
        names = ("coverage",)
    changes = [Change(name, was.get(name), now.get(name)) for name in names]
    known = next(result for result in (after, before, distribution) if result)
    return Trial(
        model,
        output,
        known.rows,
        before.verdict if before else None,
        after.verdict if after else None,
        tuple(change for change in changes if change.before or change.after),
        worst_period,
    )
