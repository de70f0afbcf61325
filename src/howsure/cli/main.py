"""The `howsure` command: its subcommands, and the exit code and message of each failure."""

import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Annotated, Any, NoReturn, TextIO

import typer

from howsure import __version__
from howsure.cli.options import GroupedHelp
from howsure.cli.output import BAD_INPUT, INTERNAL_ERROR, INTERRUPTED, PIPE_CLOSED
from howsure.cli.starting import tune_process
from howsure.errors import HowsureWarning, InputError
from howsure.render.lines import safe, wrap

_VERBS = ("audit", "fit", "decide", "apply", "monitor", "estimate")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"howsure {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Check whether a model's stated uncertainty can be trusted, repair it, and keep watch."""


@cache
def _app(verbs: tuple[str, ...]) -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, no_args_is_help=True)
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_options)
    for verb in verbs:
        app.command(verb, cls=GroupedHelp)(import_module(f"howsure.cli.{verb}").command)
    return app


def main(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", HowsureWarning)
            warnings.showwarning = _show_warning
            code = _invoke(list(arguments))
        sys.stdout.flush()
        sys.stderr.flush()
        return code
    except InputError as error:
        return _report_failure(BAD_INPUT, error.message)
    except MemoryError:
        remedy = "Take a part of the rows or the groups at a time, with --where."
        return _report_failure(BAD_INPUT, f"out of memory. {remedy}")
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except OSError as error:
        return _report_failure(
            BAD_INPUT, f"{error}. Check the disk, and where standard output goes."
        )
    except BaseException as error:  # a Polars panic is not an Exception
        if os.environ.get("HOWSURE_DEBUG"):
            raise
        undecodable = re.search("[\udc80-\udcff]", "".join(arguments))
        if isinstance(error, UnicodeEncodeError) and undecodable:
            return _report_failure(
                BAD_INPUT, "An argument is not UTF-8. Retype it, or rename the file."
            )
        reason = f"internal error ({type(error).__name__}: {error})"
        return _report_failure(INTERNAL_ERROR, f"{reason}. Set HOWSURE_DEBUG=1 for the traceback.")


def _report_failure(code: int, reason: str) -> int:
    with suppress(OSError):  # if standard error fails, the exit code must still be right
        print(f"howsure: {safe(reason)}", file=sys.stderr, flush=True)
    return code


def _invoke(arguments: list[str]) -> int:
    asked = tuple(verb for verb in arguments[:1] if verb in _VERBS)
    # Typer's own main loop would exit with 1 on a closed pipe, and 1 means a failed gate.
    command = typer.main.get_command(_app(asked or _VERBS))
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
    print("\n".join(wrap(getattr(message, "message", str(message)), "Note: ")), file=sys.stderr)


def _reopened(stream: TextIO | None, descriptor: int) -> TextIO:
    """A stream that writes every byte or fails, as an unbuffered or a closed one does not."""
    if stream is None:
        os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
    encoding = stream.encoding if stream else None
    return open(descriptor, "w", 1, encoding, "backslashreplace", closefd=False)


def run() -> NoReturn:
    """The entry point of the installed command."""
    tune_process()
    # These then remove scratch files, as Ctrl-C does. One that is ignored, as by nohup, stays so.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    sys.stdout, sys.stderr = _reopened(sys.stdout, 1), _reopened(sys.stderr, 2)
    code = main(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again on its way out, and exit with a code of its own
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # the garbage collection at exit would take a tenth of a short run
    sys.exit(code)
