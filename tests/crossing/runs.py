"""One run of a combination, in Python or as the command, and all that it gave."""

import json
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import howsure
from howsure.roles import CONTEXT_ROLES, FORECAST_ROLES, ROLES, flag
from tests import commands
from tests.crossing.sources import SOURCES, flat
from tests.crossing.tables import MODELS, simulate
from tests.crossing.verbs import VERBS

BAD_INPUT = 2
CALLS = {"yes": 1, "no": -1}
ADDED_COLUMNS = ("_lower", "_median", "_upper", "_repaired", "novelty_p")


@dataclass
class Run:
    """`result` is what Python returned, or what the command saved. `json` is its JSON form."""

    source: str
    by_command: bool
    refusal: str | None = None
    result: Any = None
    json: dict | None = None
    exit_code: int | None = None
    media: dict = field(default_factory=dict)
    printed: list = field(default_factory=list)


class Experiment:
    """A combination's rows, and its runs. It writes in the working folder.

    `plain` is the run in Python on a Polars frame, and `drawn` the one that was asked for.
    """

    def __init__(self, combination):
        self.combination = combination
        self.verb = VERBS[combination["verb"]]
        self.rows = simulate(combination, 0, combination["missing"])
        self.fresh = simulate(combination, 1)
        self.fresh_table, _ = flat(self.fresh)
        by_command = combination["interface"] == "command"
        self.drawn = self.run(combination["source"], by_command, combination["page"] == "yes")
        is_plain = combination["source"] == "polars" and not by_command
        self.plain = self.drawn if is_plain else self.run("polars")

    def run(self, source, by_command=False, page=False):
        given = SOURCES[source](self.rows, "past", by_command)
        keywords = given.roles | self.rows.settings | self.verb.options(self.rows)
        keywords |= self.crossed_options()
        if self.verb.scores_the_reference:
            past, given = given, SOURCES[source](self.fresh, "reference", by_command)
            keywords["reference"] = past.data
            if past.data is None:
                keywords |= given.roles | {"reference": past.roles}
        elif self.verb.needs_reference or "regime" in self.rows.values:
            earlier = SOURCES[source](self.fresh, "reference", by_command)
            keywords["reference"] = earlier.data
            if earlier.data is None:
                keywords["reference"] = self.verb.reference_from(earlier.roles)
        run = Run(source, by_command)
        (self.in_shell if by_command else self.in_python)(run, given.data, keywords, page)
        if page and Path("page.html").exists():
            run.media["page"] = Path("page.html").read_text("utf-8")
        if run.json is not None:
            run.media["JSON"] = json.dumps(run.json, allow_nan=False)
        return run

    def crossed_options(self):
        delay, baseline = self.combination["delay"], self.combination["baseline"]
        options = {} if delay == "none" else {"delay": delay}
        if self.combination["cross_fit"] == "no":
            options["cross_fit"] = False
        if self.combination["rule"] == "each_side":
            options["each_side"] = True
        if self.combination["rule"] == "costs":
            options |= {"max_error": None, "costs": {"miss": 5, "false_alarm": 3, "review": 1}}
        if baseline != "none":
            options["baseline"] = MODELS[0]
        if self.combination["score_scale"] == "log":
            options["scale"] = "log"
        if baseline == "margin":
            options["margin"] = 0.2
        return options

    def in_python(self, run, data, keywords, page):
        try:
            result = run.result = self.verb.call(data, **keywords)
        except howsure.InputError as error:
            run.refusal = error.message
            return
        run.media = {"text": result.to_text(), "Markdown": result.to_markdown()}
        run.printed.append(result.to_text(full=True))
        if hasattr(result, "to_dict"):
            run.json = result.to_dict()
        if page:
            result.to_html("page.html")

    def in_shell(self, run, path, keywords, page):
        words = [self.combination["verb"], path, *as_flags(keywords), *self.verb.flags]
        words += ["--markdown", "result.md", *(["--html", "page.html"] if page else [])]
        ran = commands.run(shlex.join(words))
        assert ran.code in (0, 1, BAD_INPUT, 3), ran.err
        if ran.code == BAD_INPUT:
            run.refusal = ran.err.rpartition("howsure: ")[2].strip()
            return
        run.exit_code, run.media["text"] = ran.code, ran.out
        run.printed.append(ran.out)
        if Path("result.md").exists():
            run.media["Markdown"] = Path("result.md").read_text("utf-8")
        if Path("result.json").exists():
            run.json = json.loads(Path("result.json").read_text("utf-8"))
        if Path("saved.json").exists():
            run.result = howsure.load("saved.json")

    def applied(self, run, result=None, **options):
        """What `apply` adds to the fresh rows, given from the run's source and in its way."""
        given = SOURCES[run.source](self.fresh, "fresh", run.by_command)
        if run.by_command:
            truth = {"truth": given.roles["truth"]} if "truth" in given.roles else {}
            flags = as_flags(truth | options)
            ran = commands.run(f"apply saved.json {given.data} -o applied.csv", *flags)
            assert ran.code == 0, ran.err
            run.printed.append(ran.out)
            table = pl.read_csv("applied.csv")
        elif given.data is None:
            table = (result or run.result).apply(**self.read_by_apply(given.roles), **options)
        else:
            table = (result or run.result).apply(given.data, **options)
        added = added_to(table, self.fresh_table.columns)
        return {ending: values[:: given.rows_per_forecast] for ending, values in added.items()}

    def read_by_apply(self, arrays):
        roles = [role for role in (*CONTEXT_ROLES, "features") if "apply" in ROLES[role].verbs]
        roles += [*FORECAST_ROLES, *self.verb.apply_also_reads]
        return {role: arrays[role] for role in roles if role in arrays}


def as_flags(keywords):
    words = []
    for name, value in keywords.items():
        if value is True:
            words.append(flag(name))
        elif value is False:
            words.append(flag(f"no_{name}"))
        elif name == "costs":
            words += [f"--cost={kind}={amount}" for kind, amount in value.items()]
        elif value is None:
            continue
        else:
            for item in value if isinstance(value, list) else [value]:
                words += [flag(name), str(item)]
    return words


def added_to(table, given_columns):
    """The added columns by their names' ending, since sources name them differently."""
    not_compared = {*given_columns, "value_repaired"}  # only the long form has that
    names = [name for name in getattr(table, "columns", table) if name not in not_compared]
    columns_by_ending = {
        ending: [n for n in names if n.endswith(ending)] for ending in ADDED_COLUMNS
    }
    columns_by_ending["act"] = [name for name in names if name.partition("_")[0] == "act"]
    calls = [np.asarray(table[name], str) for name in names if name.partition("_")[0] == "call"]
    added = {
        ending: np.column_stack([np.asarray(table[name], float) for name in columns])
        for ending, columns in columns_by_ending.items()
        if columns
    }
    if calls:
        added["call"] = np.vectorize(lambda call: CALLS.get(call, 0))(np.column_stack(calls))
    return added
