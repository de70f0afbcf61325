"""The frames of statsforecast, mlforecast and neuralforecast: each model's bands, side by side.

One `ds` under two cutoffs is two forecasts. The delay is the longest time from `cutoff` to `ds`.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from howsure.common.limits import MAX_MODELS
from howsure.common.text import listed, quoted
from howsure.data.columns import names
from howsure.data.layouts.delay import LeadColumns
from howsure.data.layouts.horizon import HorizonColumns
from howsure.data.layouts.named import Named
from howsure.data.schema import Track
from howsure.errors import InputError
from howsure.forecasts.base import Forecast, Spec
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.roles import ROLES, Roles
from howsure.tables.table import Table

_COLUMN = re.compile(r"(.+)(?:(-lo-|-hi-|-q-|[-_]ql)([0-9]+(?:\.[0-9]+)?)|-median)")


class Statsforecast(Named):
    name = "statsforecast"
    needs = "bands named like ETS-lo-80 and ETS-hi-80"

    @classmethod
    def shown_by(cls, table: Table) -> bool:
        return bool(_by_model(table.columns))

    @classmethod
    def lead_columns(cls, table: Table) -> LeadColumns:
        return LeadColumns("cutoff", "ds")

    @classmethod
    def horizon_columns(cls, table: Table) -> HorizonColumns | None:
        """A frame of forecasts has no cutoff, and holds one run of steps for each series."""
        start = next(filter(table.has, ("cutoff", "unique_id")), None)
        return HorizonColumns(start, "ds", in_steps=True) if start and table.has("ds") else None

    @classmethod
    def bands(cls, table: Table) -> dict[str, dict[str, float]]:
        return _levels_by_model(table.columns)

    @classmethod
    def filled_roles(cls, table: Table, roles: Roles) -> Roles:
        roles = _with_series_and_time(table, roles)
        if roles.names_forecast:
            return roles
        models = _by_model(table.columns)
        shared = sorted(set.intersection(*map(set, models.values())))
        if not shared:
            raise InputError(
                f"The models {quoted(models)} have no level in common. Take one at a time, as "
                f"with --layout statsforecast --quantiles '{next(iter(models))}-*'."
            )
        columns = tuple(by_level[level] for by_level in models.values() for level in shared)
        left_out = [
            name for name in filter(_COLUMN.fullmatch, table.columns) if name not in columns
        ]
        return replace(roles, quantiles=columns).with_notes(
            f"Took the bands of {quoted(models, 6)} as quantiles at "
            f"{listed([f'{level:g}' for level in shared])}.",
            f"Left out {quoted(left_out, 4)}, at levels that some model lacks." if left_out else "",
        )

    @classmethod
    def tracks(
        cls, table: Table, kind: type[Forecast], roles: Roles, outcomes: list[str], spec: Spec
    ) -> tuple[list[Track], Spec]:
        given = [names.split_level(table, name) for name in roles.names("quantiles")]
        columns = [column for name, _ in given for column in names.expand(table, name)]
        models = _by_model(columns)
        if not models or any(level for _, level in given):
            return super().tracks(table, kind, roles, outcomes, spec)
        level_sets = {tuple(sorted(by_level)) for by_level in models.values()}
        all_are_bands = sum(map(len, models.values())) == len(columns)
        too_many = len(outcomes) > 1 or len(models) > MAX_MODELS
        if len(level_sets) > 1 or not all_are_bands or too_many:
            raise InputError(
                f"This layout takes one outcome, and the same levels for each of up to "
                f"{MAX_MODELS} models, named like ETS-lo-80. Narrow --quantiles: {quoted(columns)}."
            )
        if roles.model and len(models) > 1:
            raise InputError(
                f"Forecasters are given both side by side and in the column {roles.model[0]!r}. "
                "Name one with --quantiles, or turn the column off with --model ''."
            )
        tracks = [
            Track(
                None if roles.model else model,
                None,
                (outcomes[0],),
                {"quantiles": tuple(by_level[level] for level in sorted(by_level))},
            )
            for model, by_level in models.items()
        ]
        return tracks, replace(spec, levels=level_sets.pop())


def _with_series_and_time(table: Table, roles: Roles) -> Roles:
    """Without them, rows of one series or one date would count as independent evidence."""
    if roles.time is None and table.has("ds"):
        roles = replace(roles, time=("ds",))
    remedies = []
    if roles.time is None and not any(map(table.has, ROLES["time"].usual_names)):
        remedies.append("no column ds: name the time with --time")
    if roles.cluster is None and not table.has("unique_id"):
        remedies.append(
            "no column unique_id: name the series with --cluster, or give --cluster '' if there "
            "is only one"
        )
    if remedies:
        raise InputError(
            f"No forecast can be read yet. The bands of {table.name} are statsforecast's, but it "
            f"has {'. It has '.join(remedies)}. Its columns: {quoted(table.columns)}."
        )
    where = None if roles.truth else roles.where  # the truth's columns are not joined yet
    if roles.cluster is None and len(table.distinct(["unique_id"], where)) > 1:
        return replace(roles, cluster=("unique_id",))
    return roles


def _by_model(columns: Iterable[str]) -> dict[str, dict[float, str]]:
    """Each model's column at each level. Its point forecast is a mean, and has none."""
    return {
        # Of two columns at one level, the first is taken.
        model: {level: column for column, level in reversed(level_of.items())}
        for model, level_of in _levels_by_model(columns).items()
    }


def _levels_by_model(columns: Iterable[str]) -> dict[str, dict[str, float]]:
    """For each model that has more than a median, the level of each of its columns."""
    models: dict[str, dict[str, float]] = {}
    for match in filter(None, map(_COLUMN.fullmatch, columns)):
        model, form, size = match[1], (match[2] or "").strip("-_"), float(match[3] or 0)
        by_form = {"lo": 0.5 - size / 200, "hi": 0.5 + size / 200, "q": size / 100, "ql": size}
        level = round(by_form.get(form, 0.5), LEVEL_DECIMALS)  # a median has no form
        if 0 < level < 1:
            models.setdefault(model, {})[match[0]] = level
    return {model: level_of for model, level_of in models.items() if {*level_of.values()} != {0.5}}
