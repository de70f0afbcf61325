"""Run the command in this process."""

import contextlib
import io
import json
import re
import shlex
from typing import NamedTuple

from howsure.cli.main import main


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


def run(*arguments):
    """A text argument is split as a shell would; a path is one word."""
    words = [w for a in arguments for w in (shlex.split(a) if isinstance(a, str) else [str(a)])]
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(words)
    return CommandResult(code, out.getvalue(), err.getvalue())


def run_json(*arguments):
    ran = run(*arguments, "--json -")
    assert ran.code == 0, ran.err

    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(ran.out, parse_constant=refuse)


def run_suggested(ran, verb):
    """Run each command of this verb that an output suggests."""
    text = ran.out.replace("\\\n", " ")
    commands = re.findall(rf"^ +howsure ({verb} .*)$", text, re.MULTILINE)
    assert commands, ran.out + ran.err
    for result in (results := list(map(run, commands))):
        assert result.code == 0, result.err
    return results


def scores(report, name):
    return {r["model"]: r["metrics"][name]["value"] for r in report["results"] if not r["group"]}
