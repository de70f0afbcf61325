"""The one table of roles. Flags, usual names, reading and saving all follow from it.

To add a role, give it a field of `Roles`, and a line in `RoleArguments` for type checkers.
"""

import difflib
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypedDict

from howsure.common.limits import LARGEST
from howsure.errors import InputError

Names = tuple[str, ...] | None
TOLERANCE = 0.03  # the calibration gap that does not matter, unless the user says otherwise


@dataclass(frozen=True)
class Role:
    """What a column can be.

    `part` is "long" for the columns of a forecast that has a row for each of its values.
    `columns` says how many it takes: "one"; "many"; one for "each" forecaster and output; or a
    "block" of at least `fewest`, which together make one forecast.
    """

    help: str
    part: Literal["outcome", "forecast", "long", "context", "features"] = "context"
    columns: Literal["one", "many", "each", "block"] = "one"
    column_type: Literal["number", "label", "time"] = "number"
    usual_names: tuple[str, ...] = ()
    verbs: tuple[str, ...] = (
        "audit",
        "fit",
        "decide",
        "monitor",
        "estimate",
    )  # those that read a context role
    fewest: int = 1
    optional: bool = False  # a row that lacks it can still be scored
    can_tie: bool = True  # a forecast's value that the outcome could equal
    may_be_number: bool = False  # in place of a column; and one serves every forecaster and output
    holds_outcome: bool = False  # a forecast's value that stands in for the outcome
    format: int = 1  # the first saved format that has it
    widens_to: str = ""  # the role whose columns a long form's rows become


@dataclass(frozen=True)
class Setting:
    """An option that is kept with the roles, and names no column."""

    help: str
    type: Any = bool
    metavar: str = ""
    format: int = 1


class Axis(NamedTuple):
    """One axis of a row's outputs. A plain array's has no name, and `labels` may be none."""

    name: str | None
    size: int
    labels: tuple[int | float | str, ...] = ()


def _role(*details: Any, **more: Any) -> Any:
    return field(default=None, metadata={"is": Role(*details, **more)})


def _setting(*details: Any, **more: Any) -> Any:
    setting = Setting(*details, **more)
    return field(default=False if setting.type is bool else None, metadata={"is": setting})


class _InMemory(str):
    """Stands for a frame, in a command or a call that is written out."""

    def __repr__(self) -> str:
        return "truth"


IN_MEMORY = _InMemory("FILE")
_EVERY_VERB = ("audit", "fit", "decide", "apply", "monitor", "estimate")


@dataclass(frozen=True)
class Roles:
    """Names or globs for each role. None leaves a role to the usual names; () turns it off."""

    layout: str | None = _setting(
        "hubverse, statsforecast, prophet or sharpebench. Default: as the table shows.",
        str,
        "NAME",
        format=2,
    )
    output_type: str | None = _setting(
        "Which forecasts of a hub or a ledger to take.", str, "TYPE", format=2
    )
    target: str | None = _setting("The one target of a hub to take.", str, "NAME", format=2)
    seeds: int | None = _setting("SharpeBench: how many runs a window has.", int, "N", format=2)
    outcome: Names = _role(
        "What happened. Several: one for each output.",
        "outcome",
        "each",
        usual_names=("outcome", "y", "y_true", "label", "obs", "observed", "observation", "actual"),
    )
    prediction: Names = _role(
        "The predicted label. --prob is then the confidence that it equals the outcome.",
        column_type="label",
        format=2,
    )
    prob: Names = _role(
        "Probability of the event. Several: forecasters side by side.",
        "forecast",
        "each",
        usual_names=("prob", "probability", "p", "y_prob"),
    )
    classes: Names = _role("One probability column for each class.", "forecast", "block", fewest=2)
    mean: Names = _role(
        "Mean of a normal forecast; alone, a point forecast.",
        "forecast",
        "each",
        usual_names=("mean", "mu"),
    )
    sd: Names = _role(
        "Standard deviation of a normal forecast.",
        "forecast",
        "each",
        usual_names=("sd", "std", "sigma"),
        can_tie=False,
    )
    df: Names = _role(
        "Degrees of freedom, a number or a column: --mean and --sd are then a Student-t's.",
        "forecast",
        "each",
        can_tie=False,
        may_be_number=True,
        format=2,
    )
    members: Names = _role("Ensemble members or samples.", "forecast", "block", fewest=2)
    quantiles: Names = _role(
        "Quantile columns: named like q0.05 or p5, or given a level, as var=0.025.",
        "forecast",
        "block",
    )
    lower: Names = _role("Lower end of an interval.", "forecast", "each", usual_names=("lower",))
    upper: Names = _role("Upper end of an interval.", "forecast", "each", usual_names=("upper",))
    pit: Names = _role(
        "The forecast's CDF at the outcome, for any family. It needs no --outcome.",
        "forecast",
        "each",
        can_tie=False,
        holds_outcome=True,
        format=2,
    )
    quantile_level: Names = _role(
        "Long form: each row's quantile level.",
        "long",
        usual_names=("quantile_level",),
        widens_to="quantiles",
    )
    sample: Names = _role(
        "Long form: which sample.", "long", column_type="label", format=2, widens_to="members"
    )
    category: Names = _role(
        "Long form: which class.", "long", column_type="label", format=2, widens_to="classes"
    )
    value: Names = _role(
        "Long form: each row's quantile, sample or probability.",
        "long",
        usual_names=("value", "predicted"),
    )
    model: Names = _role(
        "Long form: which forecaster.",
        column_type="label",
        usual_names=("model",),
        verbs=_EVERY_VERB,
    )
    replicate: Names = _role(
        "Long form: which seed or re-run.", column_type="label", usual_names=("replicate", "seed")
    )
    case: Names = _role(
        "What identifies an event across models and replicates.",
        columns="many",
        column_type="label",
        usual_names=("case",),
    )
    time: Names = _role(
        "When. Rows close in time are not independent evidence.",
        column_type="time",
        usual_names=("time", "date", "timestamp", "datetime"),
    )
    cluster: Names = _role(
        "Rows that share this are not independent evidence.", column_type="label"
    )
    by: Names = _role(
        "Groups to treat separately.",
        columns="many",
        column_type="label",
        verbs=_EVERY_VERB,
        optional=True,
    )
    weight: Names = _role("Row weights.")
    regime: Names = _role(
        "The series to compare with the reference.",
        columns="many",
        verbs=("audit", "monitor"),
        optional=True,
    )
    shortfall: Names = _role(
        "Expected shortfall: the mean outcome beyond a quantile. Of several, as es=0.025.",
        verbs=("audit", "fit"),
        optional=True,
        format=3,
    )

    features: Names = _role(
        "What was known when the forecast was made: numbers, categories or dates.",
        "features",
        "many",
        verbs=_EVERY_VERB,
        format=2,
    )
    level: float | None = _setting(
        "The interval's stated coverage, or the one to report.", float, "SHARE"
    )
    joint: bool = _setting("The level is for all outputs at once.")
    ordered: bool = _setting("The classes are in order: that of their columns or rows.", format=3)
    percent: bool = _setting("Probabilities run from 0 to 100.")
    logits: bool = _setting("Probabilities are given as logits.")
    log_prob: bool = _setting("Probabilities are given as their natural logs.", format=3)
    odds: bool = _setting("Probabilities are given as decimal odds.", format=2)
    out_of: float | None = _setting("Probabilities are scores from 0 to N.", float, "N", format=2)
    positive: str | None = _setting("The outcome's label that counts as the event.", str, "LABEL")
    where: str | None = _setting("Keep the rows for which this SQL expression holds.", str, "EXPR")
    truth: str | None = _setting("A second table, which holds the outcomes.", str, "FILE")
    on: Names = _setting(
        "A key of --truth, or OURS=THEIRS. Default: the columns that both have.",
        list[str],
        "COL",
        format=2,
    )
    rows: str | None = _setting("netCDF: the dimension that holds the cases.", str, "DIM")
    # The outputs' axes, where their number alone does not describe them.
    axes: tuple[Axis, ...] = ()
    # The columns by which --where chose the rows. A saved file keeps these, and not the condition.
    filtered_on: tuple[str, ...] = ()
    # The level of the quantile that the shortfall lies beyond, if it was given, as in es=0.025.
    shortfall_level: float | None = None
    # The columns of each role that names a variable with several values a row.
    spread: tuple[tuple[str, tuple[str, ...]], ...] = field(default=(), compare=False)
    # Whether the groups are a hub's targets, whose scores do not add up.
    mixes_targets: bool = field(default=False, compare=False)
    # How the table was read, in sentences that open a report.
    reading: str = field(default="", compare=False)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Roles":
        """From the keywords of a call, checked and in their standard types."""
        values = {role: value for role, value in given.items() if value is not None}
        for role in (*ROLES, "on"):
            if role in values:
                values[role] = _names(role, values[role])
        if isinstance(truth := values.get("truth"), str | os.PathLike):
            values["truth"] = os.fsdecode(truth) or None
        elif truth is not None:
            values["truth"] = IN_MEMORY
        for name, number_type in (("out_of", Real), ("seeds", Integral)):
            if (size := values.get(name)) is not None:
                if not (isinstance(size, number_type) and 0 < float(size) <= LARGEST):
                    raise InputError(f"{flag(name)} is {size!r}. Give a count, such as 10.")
                values[name] = int(float(size)) if float(size).is_integer() else float(size)
        if "positive" in values:
            values["positive"] = str(values["positive"])
        if "level" in values:
            values["level"] = checked_level(values["level"])
        return cls(**values)

    def names(self, role: str) -> tuple[str, ...]:
        return getattr(self, role) or ()

    @property
    def outcome_role(self) -> str:
        return outcome_role(filter(self.names, ROLES))

    @property
    def long_role(self) -> str | None:
        """The role that tells the rows of one forecast apart, if it has several."""
        return next(filter(self.names, LONG_FORMS), None)

    @property
    def names_forecast(self) -> bool:
        return any(map(self.names, (*FORECAST_ROLES, *LONG_ROLES)))

    @property
    def scales(self) -> list[str]:
        return [name for name in PLAIN_SCALE if getattr(self, name)]

    @property
    def format(self) -> int:
        """The first saved format that has all those in use."""
        formats = [entry.format for name, entry in _TABLE.items() if getattr(self, name)]
        if self.axes:
            formats.append(2)
        if self.filtered_on or any("=" in key for key in self.names("on")):
            formats.append(3)
        return max(formats, default=1)

    def filled(self, **defaults: Any) -> "Roles":
        """With these for the roles that were left out."""
        left_out = {role: value for role, value in defaults.items() if getattr(self, role) is None}
        return replace(self, **left_out)

    def with_notes(self, *sentences: str) -> "Roles":
        new = (sentence for sentence in sentences if sentence not in self.reading)
        return replace(self, reading=" ".join(filter(None, (self.reading, *new))))

    def given(self) -> dict[str, Any]:
        """The roles and settings that are set, or turned off with ()."""
        values = {name: getattr(self, name) for name in _TABLE}
        if self.shortfall and self.shortfall_level:
            values["shortfall"] = (f"{self.shortfall[0]}={self.shortfall_level:g}",)
        return {role: value for role, value in values.items() if value not in (None, False)}

    def to_dict(self) -> dict[str, Any]:
        """The roles and settings that are set, as a report's JSON gives them."""
        return {
            role: list(value) if isinstance(value, tuple) else value
            for role, value in self.given().items()
            if value
        }

    def flags(self) -> list[str]:
        """The roles as words of a shell command, already quoted."""
        words = []
        for role, value in self.given().items():
            if value is True:
                words.append(flag(role))
            elif value == ():  # turned off
                words += [flag(role), shell_word("")]
            else:
                for item in value if isinstance(value, tuple) else (value,):
                    words += [flag(role), shell_word(str(item))]
        return words

    def keywords(self) -> list[str]:
        """The roles as keyword arguments of a Python call."""
        words = []
        for role, value in self.given().items():
            if isinstance(value, tuple):
                value = list(value) if len(value) > 1 else "".join(value)
            words.append(f"{role}={value!r}")
        return words


_TABLE = {entry.name: entry.metadata["is"] for entry in fields(Roles) if entry.metadata}
ROLES = {name: entry for name, entry in _TABLE.items() if isinstance(entry, Role)}
SETTINGS = {name: entry for name, entry in _TABLE.items() if isinstance(entry, Setting)}
FORECAST_ROLES, LONG_ROLES, CONTEXT_ROLES = (
    tuple(name for name, role in ROLES.items() if role.part == part)
    for part in ("forecast", "long", "context")
)
# Each role that tells a long form's rows apart, and the role that it has in wide form.
LONG_FORMS = {name: role.widens_to for name, role in ROLES.items() if role.widens_to}
# The settings that put probabilities on another scale, each with its value when it is off.
PLAIN_SCALE: dict[str, Any] = {
    "percent": False,
    "logits": False,
    "log_prob": False,
    "odds": False,
    "out_of": None,
}


class RoleArguments(TypedDict, total=False):
    """The keywords that the verbs share: column names with a table, else arrays."""

    layout: str | None
    output_type: str | None
    target: str | None
    seeds: int | None
    outcome: Any
    prediction: Any
    prob: Any
    classes: Any
    mean: Any
    sd: Any
    df: Any
    members: Any
    quantiles: Any
    lower: Any
    upper: Any
    pit: Any
    quantile_level: Any
    sample: Any
    category: Any
    value: Any
    model: Any
    replicate: Any
    case: Any
    time: Any
    cluster: Any
    by: Any
    weight: Any
    regime: Any
    shortfall: Any
    features: Any
    level: float | None
    joint: bool
    ordered: bool
    percent: bool
    logits: bool
    log_prob: bool
    odds: bool
    out_of: float | None
    positive: Any
    where: str | None
    truth: Any
    on: Any
    rows: str | None
    sheet: str | None
    reference_sheet: str | None
    truth_sheet: str | None
    decimal: str | None
    dates: str | None
    encoding: str | None
    separator: str | None
    scheduler: str | None


def flag(role: str) -> str:
    return "--" + role.replace("_", "-")


def outcome_role(in_use: Iterable[str]) -> str:
    """The role whose columns are read as the outcome."""
    return next((role for role in in_use if ROLES[role].holds_outcome), "outcome")


def number_in(role: str, given: object) -> float | None:
    """The number that stands in place of a column, if the role takes one and this is one."""
    is_scalar = isinstance(given, str | Real) or getattr(given, "ndim", None) == 0
    if not (is_scalar and role in ROLES and ROLES[role].may_be_number):
        return None
    try:
        return float(str(given))
    except ValueError:
        return None


def shell_word(text: str) -> str:
    """Double quotes read better around an SQL string, and are safe where nothing expands."""
    double_quotes_suit = "'" in text and not set(text.replace("!=", "")) & set('"$`\\!')
    return f'"{text}"' if double_quotes_suit else shlex.quote(text)


def checked_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"--level is {level!r}. Give a share between 0 and 1, such as 0.9.")
    return float(f"{level!s}")  # through its decimal, so that a float32 0.9 is 0.9


def refuse_unknown(given: Mapping[str, Any]) -> None:
    known = RoleArguments.__annotations__
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"The roles: {', '.join(known)}."
            raise InputError(f"There is no role or option {name!r}. {hint}")


def refuse_unread(given: Mapping[str, Any], verb: str) -> None:
    """Refuse the roles for which the verb's command has no flag."""
    for name, role in ROLES.items():
        if given.get(name) is not None and verb not in role.verbs:
            raise InputError(
                f"`howsure {verb}` does not read {flag(name)}. Give that to `howsure audit`."
            )


def _names(role: str, value: Any) -> tuple[str, ...]:
    """A role's argument as a tuple of column names."""
    is_scalar = (
        isinstance(value, str) or not hasattr(value, "__iter__") or not getattr(value, "ndim", 1)
    )
    items = [value] if is_scalar else list(value)
    if is_scalar or isinstance(value, list | tuple):
        items = [item if number_in(role, item) is None else str(item) for item in items]
    if role == "quantile_level" and items and all(isinstance(item, Real) for item in items):
        raise InputError(
            f"With a table, give a column its level as in --quantiles 'NAME={items[0]}'. "
            "--quantile-level names the column of levels in long form."
        )
    if not all(isinstance(item, str) for item in items):
        raise InputError(
            f"With a table, {role} takes column names as text. Add the values to the table as a "
            "column, or leave the table out and give every role as an array."
        )
    return tuple(item for item in items if item)


def checked_tolerance(tolerance: object) -> float:
    if not isinstance(tolerance, Real) or not 0 < float(tolerance) < 1:
        raise InputError(f"--tolerance is {tolerance!r}. Give a share, such as 0.03 for 3 points.")
    return float(tolerance)
