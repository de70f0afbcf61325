"""Prophet's forecasts and cross-validation frames."""

from howsure.data.layouts.delay import LeadColumns
from howsure.data.layouts.named import Named
from howsure.errors import InputError
from howsure.roles import Roles
from howsure.tables.table import Table


class Prophet(Named):
    name = "prophet"
    needs = "the columns ds, yhat, yhat_lower and yhat_upper"

    @classmethod
    def shown_by(cls, table: Table) -> bool:
        return all(map(table.has, ("ds", "yhat", "yhat_lower", "yhat_upper")))

    @classmethod
    def lead_columns(cls, table: Table) -> LeadColumns:
        return LeadColumns("cutoff", "ds")

    @classmethod
    def filled_roles(cls, table: Table, roles: Roles) -> Roles:
        roles = roles.filled(time=("ds",))
        if roles.names_forecast:
            return roles
        if roles.level is None:
            raise InputError(
                f"{table.name} has Prophet's layout, which does not state its interval's coverage. "
                "Give the model's interval_width: unless it was changed, that is --level 0.8."
            )
        roles = roles.filled(lower=("yhat_lower",), upper=("yhat_upper",))
        return roles.with_notes("Took the interval from yhat_lower to yhat_upper.")
