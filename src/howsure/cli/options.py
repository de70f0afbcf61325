"""The options that the commands share."""

import functools
import inspect
from collections.abc import Callable
from types import GenericAlias
from typing import Annotated, Any, NamedTuple, get_args

import typer

from howsure.api import keywords
from howsure.cli.starting import load_libraries
from howsure.errors import InputError
from howsure.roles import ROLES, SETTINGS, Setting, flag

_Column = list[str] | None


class _Option(NamedTuple):
    annotation: Any  # the type that Typer reads
    metavar: str
    help: str


_Options = dict[str, _Option]


def role_options(verb: str) -> _Options:
    roles = {
        name: _Option(_Column, "N|COL" if role.may_be_number else "COL", role.help)
        for name, role in ROLES.items()
        if verb in role.verbs
    }
    return roles | _options(SETTINGS)


def _options(settings: dict[str, Setting]) -> _Options:
    return {
        name: _Option(
            bool if setting.type is bool else setting.type | None, setting.metavar, setting.help
        )
        for name, setting in settings.items()
    }


def truth_in(roles: dict[str, Any]) -> list[str]:
    """The path of --truth as a list, which is empty if there is none."""
    return [roles["truth"]] if roles.get("truth") else []


NEW_ROWS = _options({name: SETTINGS[name] for name in ("truth", "on", "rows")})
READING = _options(keywords.READING)

Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="Tables, a quoted glob, or - for standard input."),
]
JsonPath = Annotated[
    str | None,
    typer.Option("--json", metavar="FILE", help="Write JSON; - puts it on standard output."),
]
MarkdownPath = Annotated[
    str | None,
    typer.Option(
        "--markdown", metavar="FILE", help="Write Markdown; - puts it on standard output."
    ),
]
Full = Annotated[bool, typer.Option("--full", help="Print everything, not one screen.")]
OutcomeDelay = Annotated[
    str | None,
    typer.Option(
        metavar="LENGTH", help="How long an outcome takes. Default: the layout's, or estimated."
    ),
]
Tolerance = Annotated[
    float, typer.Option(metavar="SHARE", help="The calibration gap that does not matter.")
]


def _refuse_standard_output(given: list[str] | None) -> list[str] | None:
    if "-" in (given or ()):
        raise InputError("A page is saved to a file. Name one, such as --html report.html.")
    return given


HtmlPath = Annotated[
    str | None,
    typer.Option(
        "--html",
        metavar="FILE",
        help="Write a self-contained page.",
        callback=_refuse_standard_output,
    ),
]

Command = Callable[..., None]


class GroupedHelp(typer.core.TyperCommand):
    """Lists a command's own options first, and the shared ones under their headings."""

    @property
    def _arguments(self) -> list[typer.core.TyperArgument]:
        return [
            parameter
            for parameter in self.params
            if isinstance(parameter, typer.core.TyperArgument)
        ]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(str(parameter.metavar) for parameter in self._arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = {
            parameter.name: parameter.get_help_record(ctx) for parameter in self.get_params(ctx)
        }
        shared = {
            heading: [rows.pop(name) for name in names if name in rows]
            for heading, names in keywords.HEADINGS.items()
        }
        given = [
            (parameter.metavar, parameter.help)
            for parameter in self._arguments
            if rows.pop(parameter.name)
        ]
        for heading, listed in {"Arguments": given, "Options": [*rows.values()], **shared}.items():
            if listed:
                with formatter.section(heading):
                    formatter.write_dl(listed)


def with_options(*groups: _Options) -> Callable[[Command], Command]:
    """Add shared options to a command, which receives those given in its `**keywords`."""
    offered = {name: option for group in groups for name, option in group.items()}

    def add(command: Command) -> Command:
        has_reference = "reference" in inspect.signature(command).parameters
        unused = () if has_reference else ("reference_sheet",)
        shared = {name: option for name, option in offered.items() if name not in unused}
        declared = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in inspect.signature(command).parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        parameters = [*declared, *(_parameter(name, *option) for name, option in shared.items())]
        # Typer keeps only the last of a repeated option, so each is taken as a list and checked.
        single_valued = {
            parameter.name: parameter for parameter in parameters if _single_type(parameter)
        }
        parameters = [
            _as_list(parameter) if parameter.name in single_valued else parameter
            for parameter in parameters
        ]

        @functools.wraps(command)
        def run(**values: Any) -> None:
            values |= {
                name: _only_value(single, values[name]) for name, single in single_valued.items()
            }
            left_out = {name for name in shared if values[name] is None or values[name] is False}
            load_libraries()
            command(**{name: value for name, value in values.items() if name not in left_out})

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return add


def _single_type(parameter: inspect.Parameter) -> type | None:
    """The type of an option that takes one value."""
    kind, declared = get_args(parameter.annotation)
    if not isinstance(declared, typer.models.OptionInfo):
        return None
    for scalar in (str, int, float):
        if kind in (scalar, scalar | None):
            return scalar
    return None


def _as_list(parameter: inspect.Parameter) -> inspect.Parameter:
    kind: Any = GenericAlias(list, _single_type(parameter))
    default = parameter.default
    return parameter.replace(
        annotation=Annotated[kind | None, get_args(parameter.annotation)[1]],
        default=default if default in (None, parameter.empty) else [default],
    )


def _only_value(parameter: inspect.Parameter, given: list[Any] | None) -> Any:
    first, *others = dict.fromkeys(given or [None])
    if others:
        declared = get_args(parameter.annotation)[1].default
        name = declared if isinstance(declared, str) else flag(parameter.name)
        raise InputError(f"{name} is given as {first!r} and as {others[0]!r}. It takes one value.")
    return first


def _parameter(name: str, kind: Any, metavar: str, text: str) -> inspect.Parameter:
    option = typer.Option(flag(name), metavar=metavar or None, help=text)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind, option],
    )
