"""The slices in which a forecast is wrong, each with the flag that picks its rows."""

import re
import shlex
from collections.abc import Sequence

from howsure.auditing.results import Result, Slice
from howsure.common.text import capital, counted, percent
from howsure.render.blocks import Limit, Paragraph, Section, Sentence
from howsure.render.phrases import result_name, short_cell
from howsure.roles import Roles
from howsure.stats.estimates import Metric
from howsure.tables.where.syntax import column_text, constant_text


def slices(results: Sequence[Result], roles: Roles, limit: Limit) -> Section:
    found = [(result, each) for result in results for each in result.slices]
    paragraphs = [
        Paragraph(
            [Sentence(_figures(each), result_name(result), verbatim=True)],
            f"{number}.",
            [where_flag(each, result, roles)],
            topic=f"Slice {number}",
        )
        for number, (result, each) in enumerate(found, 1)
    ]
    return Section("Slices where it is wrong, worst first", paragraphs, limit=limit)


def _figures(each: Slice) -> str:
    seen = short_cell("coverage", Metric(each.observed, each.low, each.high))
    stated = percent(each.stated, 1 if 0.01 < each.stated < 0.99 else 3)
    return (
        f"{capital(each.subject)}: {seen.text} ({seen.under}) against {stated} stated, "
        f"in {counted(each.rows, 'row')}."
    )


def where_flag(each: Slice, result: Result, roles: Roles) -> str:
    """With all that narrowed this result's rows, so that it can stand in for the user's own."""
    conditions = [f"({roles.where})"] if roles.where and roles.where.strip() else []
    if roles.model and result.model is not None:
        conditions.append(f"{column_text(roles.model[0])} = {constant_text(result.model)}")
    where = " AND ".join([*conditions, each.where])
    return "--where " + (shlex.quote(where) if re.search(r'["$`\\!]', where) else f'"{where}"')
