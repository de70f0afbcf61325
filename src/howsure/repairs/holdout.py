"""Fit the chosen methods without the held-out rows, and audit those rows before and after."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.auditing.run import audit_rows
from howsure.data.cases import Batch, bind
from howsure.data.dataset import Rows
from howsure.data.groups import tracks_of
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import NumberForecast, ProbabilityForecast, Spec
from howsure.maths.conformal import exact_level
from howsure.maths.types import Floats
from howsure.repairs import split
from howsure.repairs.columns import numbers
from howsure.repairs.contest import evenly
from howsure.repairs.history import History
from howsure.repairs.model import RepairModel
from howsure.repairs.outputs import NumberRepair
from howsure.repairs.refuting import shortfalls
from howsure.repairs.repaired import Repaired
from howsure.repairs.selection import Fitter
from howsure.repairs.story import Change, HoldoutAudit, Shortfall, Trial
from howsure.roles import FORECAST_ROLES, LONG_ROLES
from howsure.tables.batches import LocalBatches
from howsure.text import percent

MOST_ROWS = 50_000
_FEWEST_CASES = 10
_MEMBERS = np.arange(1, 100) / 100
_MOST_PERIODS, _ROWS_A_PERIOD = 6, 30
_SHOWN = ("coverage", "width", "brier", "log_loss", "accuracy", "calibration_gap")

Blocks = list[dict[str, Floats]]  # for each track, each role's (rows, columns)


def check(
    fitted: RepairModel, fitter: Fitter, history: History, batch: Batch, rows: Rows
) -> HoldoutAudit | None:
    """None where there are too few rows to fit on some and judge on the others."""
    history = history if history.place is not None else split.in_order(history)
    assert history.place is not None
    held = split.held_out(history.place)
    seen, unseen = history[~held], history[held]
    if any(sample.cases < _FEWEST_CASES for sample in (*seen.samples, *unseen.samples)):
        return None
    seen = replace(seen, place=split.places(history.place[~held]))
    try:
        early = replace(fitted, parts=tuple(fitter.again().parts(seen)))
    except InputError:  # too few units to split once more
        return None
    unseen = unseen[evenly(history.place[held], max(MOST_ROWS // len(unseen.forecasts), 2_000))]
    repaired = Repaired(early, bind(batch.frame[unseen.rows], rows.schema, rows.locate))
    found = _HeldOut(repaired, rows, history.model, split.follows_time(history)).check()
    short = [*shortfalls(repaired, unseen), *_failed_audits(found, rows.schema)]
    return replace(found, shortfalls=tuple({each[:3]: each for each in short}.values()))


def _failed_audits(found: HoldoutAudit, schema: Schema) -> Iterator[Shortfall]:
    """No promise stands beside a verdict that denies it."""
    for trial in found.trials:
        for name, after in ((change.metric, change.after) for change in trial.changes):
            if (
                trial.after == "fail"
                and name == "coverage"
                and after
                and after.value < schema.level
            ):
                yield Shortfall(trial.model, trial.output, None, after.value)


@dataclass(frozen=True)
class _HeldOut:
    repaired: Repaired
    rows: Rows
    model: str | None
    timed: bool

    @property
    def tracks(self) -> list[int]:
        return tracks_of(self.rows.schema, self.model)

    @property
    def schema(self) -> Schema:
        """This forecaster's tracks, with its groups pooled."""
        schema = self.rows.schema
        roles = replace(schema.roles, by=None, regime=None)
        return replace(schema, tracks=tuple(schema.tracks[i] for i in self.tracks), roles=roles)

    def check(self) -> HoldoutAudit:
        if self.repaired.fitted.family is NumberRepair:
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
        return HoldoutAudit(self.model, before, after, distribution, tuple(trials))

    def _before(self) -> Audit | None:
        schema, blank = self.schema, self.schema.blank()
        roles = replace(schema.roles, joint=schema.roles.joint and bool(schema.roles.lower))
        if isinstance(blank, NumberForecast):
            roles = roles if blank.interval(schema.level) else replace(roles, level=None)
        elif not isinstance(blank, ProbabilityForecast):
            return None
        return self._audit(replace(schema, roles=roles), self.repaired.batch.frame)

    def _probabilities(self) -> tuple[Audit, dict[str | None, str | None]]:
        schema, batch = self.schema, self.repaired.batch
        role, spec = schema.forecast_type.roles[0], Spec(labels=schema.spec.labels)
        blocks, worst = [], {}
        for index, track in zip(self.tracks, schema.tracks, strict=True):
            probs = self.repaired.probabilities(index).reshape(len(self.repaired), -1)
            blocks.append({role: probs})
            kept = ~np.isnan(probs[:, 0] + batch.outcomes[index])
            forecast: Any = schema.forecast_type.build({role: probs[kept]}, spec)
            event = next(forecast.events(batch.outcomes[index][kept]))
            periods = list(self._periods(kept, event.prob, event.happened))
            if periods:
                when, said, seen = max(periods, key=lambda period: abs(period[1] - period[2]))
                worst[track.output] = (
                    f"{when}: it gave {event.subject} {percent(said)} on average, and that "
                    f"happened {percent(seen)} of the time."
                )
        return self._after(schema.kind, blocks, spec), dict(worst)

    def _intervals(self) -> tuple[Audit | None, dict[str | None, str | None]]:
        schema, batch = self.schema, self.repaired.batch
        joint = schema.roles.joint and len(self.tracks) > 1
        blocks, worst = [], {}
        for index, track in zip(self.tracks, schema.tracks, strict=True):
            lower, upper = self.repaired.bands(
                index, exact_level(schema.level), joint=joint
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
        return self._after("interval", blocks, Spec(level=schema.level), joint), dict(worst)

    def _distribution(self) -> Audit | None:
        """At the stated quantiles, or else as 99 members, to be scored as the forecast was."""
        schema = self.schema
        if schema.roles.lower:
            return None
        stated = schema.spec.levels
        kind, role = ("quantiles", "quantiles") if stated else ("ensemble", "members")
        levels = np.array(stated) if stated else _MEMBERS
        blocks = [{role: self.repaired.quantiles(index, levels)} for index in self.tracks]
        return self._after(kind, blocks, Spec(levels=stated))

    def _after(self, kind: str, blocks: Blocks, spec: Spec, joint: bool = False) -> Audit:
        """Audit repaired values as if they were columns of the table."""
        schema, frame = self.schema, self.repaired.batch.frame
        added, tracks = [], []
        for place, (track, block) in enumerate(zip(schema.tracks, blocks, strict=True)):
            columns = {}
            for role, values in block.items():
                columns[role] = tuple(f"{role} {place}.{i}" for i in range(values.shape[1]))
                pairs = zip(columns[role], values.T, strict=True)
                added += [numbers(f"forecast:{name}", column) for name, column in pairs]
            tracks.append(replace(track, columns=columns))
        changed: dict[str, Any] = dict.fromkeys((*FORECAST_ROLES, *LONG_ROLES))
        changed |= dict.fromkeys(blocks[0], ("repaired",))
        roles = replace(
            schema.roles, **changed, level=spec.level, joint=joint, percent=False, logits=False
        )
        context = [column for column in frame if not column.name.startswith("forecast:")]
        return self._audit(Schema(kind, tuple(tracks), spec, roles), pl.DataFrame(context + added))

    def _audit(self, schema: Schema, frame: pl.DataFrame) -> Audit:
        return audit_rows(replace(self.rows, schema=schema, frames=LocalBatches([lambda: [frame]])))

    def _periods(self, kept: Any, *series: Floats) -> Iterator[Any]:
        """Stretches of time with about equal rows: each one's span, and each series' mean."""
        count = min(_MOST_PERIODS, int(kept.sum()) // _ROWS_A_PERIOD)
        if not self.timed or count < 2:
            return
        batch = self.repaired.batch
        times = batch.frame["time"].filter(kept)
        period = (split.places(times.to_physical().to_numpy()) * count).astype(np.intp)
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
