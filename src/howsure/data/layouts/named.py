"""The base of the layouts of other tools' files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from howsure.data.layouts.delay import LeadColumns
from howsure.data.layouts.horizon import HorizonColumns
from howsure.data.layouts.wide import Wide
from howsure.data.truth.joining import open_truth, with_truth
from howsure.roles import Roles
from howsure.tables.source import ReadOptions
from howsure.tables.table import Selection, Table


class Named(Wide):
    """A subclass, with a line in the registry, is a value of --layout."""

    name: ClassVar[str]
    needs: ClassVar[str]  # ends the sentence "It needs"
    settings: ClassVar[tuple[str, ...]] = ()  # that only some layouts take
    is_a_table: ClassVar[bool] = True  # and so `apply --replace` can write it
    has_counts: ClassVar[bool] = False  # so outcomes that are whole numbers cannot be negative

    @classmethod
    def opened(cls, paths: tuple[str, ...], options: ReadOptions, roles: Roles) -> Table | None:
        """The table, if these are the tool's own files and no plain table; else None."""
        return None

    @classmethod
    def shown_by(cls, table: Table) -> bool:
        """Whether the table's columns are those of this layout."""
        raise NotImplementedError

    @classmethod
    def filled_roles(cls, table: Table, roles: Roles) -> Roles:
        """With the roles that were left out, and notes on what was taken. Given roles stay."""
        raise NotImplementedError

    @classmethod
    def with_absent_columns(cls, table: Table, roles: Roles) -> Table:
        """Later rows, with any column that the roles name and that these may lack."""
        return table

    @classmethod
    def rows(cls, table: Table, roles: Roles) -> Selection:
        """The rows that are forecasts. `apply` keeps the others, with empty new cells."""
        return {}

    @classmethod
    def with_outcomes(cls, table: Table, truth: Any, roles: Roles) -> tuple[Table, Roles]:
        """With the outcomes joined. `truth` is what --truth was given, or None."""
        if truth is None:
            return table, roles
        return with_truth(table, open_truth(truth, table), roles)

    @classmethod
    def to_score(cls, table: Table, roles: Roles) -> tuple[Table, Roles]:
        """Without the forecasts that cannot have an outcome yet, and with a note on which."""
        return table, roles

    @classmethod
    def lead_columns(cls, table: Table) -> LeadColumns | None:
        """Those that may say how long an outcome takes to be known."""
        return None

    @classmethod
    def horizon_columns(cls, table: Table) -> HorizonColumns | None:
        """Those of this table that say how far ahead each forecast is."""
        lead = cls.lead_columns(table)
        if lead is None or not (table.has(lead.made) and table.has(lead.due)):
            return None
        return HorizonColumns(lead.made, lead.due)

    @classmethod
    def bands(cls, table: Table) -> dict[str, dict[str, float]]:
        """Each model's quantile columns and their levels, where the names show them."""
        return {}

    @classmethod
    def target_columns(cls, table: Table) -> list[str]:
        """Those that tell apart forecasts of different things, in different units."""
        return []

    @classmethod
    def baseline_among(cls, models: Sequence[str]) -> str | None:
        """The model that the tool's users compare the others with, if its name shows it."""
        return None

    @classmethod
    def roles_after_apply(cls, table: Table, roles: Roles) -> Roles:
        """The roles that audit what `apply` wrote from this table."""
        return replace(roles, layout=None, output_type=None, target=None, seeds=None)
