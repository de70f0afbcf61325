"""The `howsure` command: its subcommands, and how each way of ending is told."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

from howsure import __version__
from howsure.cli import apply, audit, fit, monitor
from howsure.cli.output import BAD_INPUT, INTERNAL_ERROR, INTERRUPTED, PIPE_CLOSED
from howsure.errors import HowsureWarning, InputError
from howsure.render.terminal import safe, wrap

app = typer.Typer(add_completion=False, rich_markup_mode=None, no_args_is_help=True)
app.command("audit")(audit.command)
app.command("fit")(fit.command)
app.command("apply")(apply.command)
app.command("monitor")(monitor.command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"howsure {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Check whether a model's stated uncertainty can be trusted, repair it, and keep watch."""


def main(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", HowsureWarning)
            warnings.showwarning = _show_warning
            code = _invoke(list(arguments))
        sys.stdout.flush()
        return code
    except InputError as error:
        print(f"howsure: {safe(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError:
        told = "Take a part of the rows or the groups at a time, with --where."
        print(f"howsure: out of memory. {told}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        _abandon_output()
        return PIPE_CLOSED
    except OSError as error:
        _abandon_output()
        print(f"howsure: {safe(str(error))}. Check the disk and the output.", file=sys.stderr)
        return BAD_INPUT
    except BaseException as error:  # a Polars panic is not an Exception
        if os.environ.get("HOWSURE_DEBUG"):
            raise
        told = f"internal error ({type(error).__name__}: {safe(str(error))})"
        print(f"howsure: {told}. Set HOWSURE_DEBUG=1 for the traceback.", file=sys.stderr)
        return INTERNAL_ERROR


def _invoke(arguments: list[str]) -> int:
    # Typer's own main loop would exit with 1 on a closed pipe, and 1 means a failed gate.
    command = typer.main.get_command(app)
    try:
        with command.make_context("howsure", arguments) as context:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
        return BAD_INPUT
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("\n".join(wrap(str(message), "Note: ")), file=sys.stderr)


def _abandon_output() -> None:
    """Otherwise Python tries the write again on its way out, and reports that."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def run() -> NoReturn:
    # A polite kill then clears up scratch files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))
