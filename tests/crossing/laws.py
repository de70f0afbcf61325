"""The laws that hold for every combination. Each takes an `Experiment`, and asserts."""

import contextlib
import functools
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import howsure
from howsure.forecasts.base import Ability
from howsure.forecasts.registry import KINDS
from tests import commands
from tests.crossing.draw import can, may_be_refused
from tests.crossing.runs import Experiment
from tests.crossing.sources import SOURCES
from tests.crossing.tables import CASES

# The chance that one correct coverage is called wrong. 2,000 combinations check about 10,000.
CHANCE = 1e-9
OTHER_LEVELS = (0.5, 0.7, 0.95)
LISTS_OF_MODELS = {
    "Not compared with the baseline on all its cases": "unsure",
    "Behind the baseline, perhaps by over the margin": "unsure",
    "Cannot be trusted": "fail",
    "Worse than the baseline": "fail",
    "Probably miscalibrated": "unsure",
    r"Shown right to within [\d.]+ points?": "unsure",
    "Not enough evidence": "unsure",
    "Can be trusted": "pass",
}


def check(combination, folder):
    """Run a combination in an empty folder, and hold it to every law."""
    with contextlib.chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", howsure.HowsureWarning)
        experiment = Experiment(combination)
        if experiment.plain.refusal or experiment.drawn.refusal:
            every_source_refuses_alike(experiment)
            return "refusal"
        every_source_gives_the_same_numbers(experiment)
        if experiment.verb.saves:
            saving_changes_nothing(experiment)
            a_page_counts_what_was_applied_and_changes_none_of_it(experiment)
            one_row_gives_what_the_table_gives(experiment)
        if isinstance(experiment.plain.result, howsure.Repair):
            each_part_covers_near_any_level(experiment)
            replacing_changes_only_the_forecast(experiment)
            if can(combination["kind"], Ability.PROBABILITIES):
                a_stated_base_rate_is_met(experiment)
                adapting_starts_from_the_repair(experiment)
        if combination["verb"] == "decide":
            a_rule_acts_where_it_makes_a_call_and_on_no_novel_row(experiment)
        if combination["verb"] == "monitor":
            shifts_only_add_alarms(experiment)
        rows_used_and_left_out_add_up(experiment)
        every_medium_names_what_was_left_out(experiment)
        headline_exit_code_and_metrics_agree(experiment)
        if combination["verb"] == "audit":
            the_headline_lists_each_model_by_its_verdict(experiment)
        every_printed_command_runs(experiment)
        return "result"


def every_source_refuses_alike(experiment):
    plain, drawn = experiment.plain, experiment.drawn
    assert may_be_refused(experiment.combination), f"Refused: {plain.refusal or drawn.refusal}"
    assert plain.refusal, f"Only {drawn.source} is refused: {drawn.refusal}"
    assert drawn.refusal, f"{drawn.source} is not refused: {plain.refusal}"
    for source in ("pandas", "csv", "parquet"):
        assert without_names(experiment.run(source).refusal) == without_names(plain.refusal)


def without_names(message):
    return re.sub(r"past\.\w+|the (table|frame|DataFrame)|\d+", "_", message or "")


def every_source_gives_the_same_numbers(experiment):
    plain, drawn = experiment.plain, experiment.drawn
    if drawn.json is not None:
        assert_same(dict(figures(drawn.json)), dict(figures(plain.json)))
    if hasattr(drawn.result, "to_metrics"):
        metrics = [dict(enumerate(run.result.to_metrics().values())) for run in (drawn, plain)]
        assert_same(*metrics)
    if experiment.verb.saves and drawn.result is not None:
        added, expected = experiment.applied(drawn), experiment.applied(plain)
        if drawn.source == "long":  # a class's probability is on that class's own row
            expected.pop("_repaired", None)
        assert added.keys() == expected.keys()
        for ending in expected:
            np.testing.assert_allclose(added[ending], expected[ending], 1e-9, 1e-12, err_msg=ending)


def a_page_counts_what_was_applied_and_changes_none_of_it(experiment):
    drawn = experiment.drawn
    if experiment.combination["apply_html"] == "no" or drawn.result is None:
        return
    added = experiment.applied(drawn, html="applied.html")
    np.testing.assert_equal(added, experiment.applied(drawn))
    page = Path("applied.html").read_text("utf-8")
    assert re.search(rf"\b{len(experiment.fresh):,} (rows|forecasts) got", page)
    assert "<svg" in page


def assert_same(drawn, plain):
    differences = {
        key: (drawn.get(key), plain.get(key))
        for key in drawn.keys() | plain.keys()
        if drawn.get(key) != pytest.approx(plain.get(key))
    }
    assert not differences, f"(drawn, plain): {sorted(differences.items())[:8]}"


def figures(data, path=""):
    """The numbers, verdicts and codes in JSON. Its names and sentences depend on the source."""
    if isinstance(data, dict):
        for key in data.keys() - {"roles"}:
            yield from figures(data[key], f"{path}/{key}")
    elif isinstance(data, list | tuple):
        for index, item in enumerate(data):
            yield from figures(item, f"{path}/{index}")
    elif not isinstance(data, str) or path.endswith(("verdict", "code", "status", "kind")):
        yield path, data


def saving_changes_nothing(experiment):
    plain = experiment.plain
    if not getattr(plain.result, "safe", True):
        assert not experiment.applied(plain)["act"].any()
        return
    plain.result.save("again.json")
    loaded = howsure.load("again.json")
    np.testing.assert_equal(experiment.applied(plain, loaded), experiment.applied(plain))
    if isinstance(loaded, howsure.Repair):
        assert loaded.to_metrics() == plain.result.to_metrics()
    if isinstance(loaded, howsure.Repair) and not can(
        experiment.combination["kind"], Ability.EVENT
    ):
        table = experiment.fresh_table.head(50)
        level = None if loaded.fitted.lone_quantile else 0.5
        assert loaded.apply(table, level=level).equals(plain.result.apply(table, level=level))


def one_row_gives_what_the_table_gives(experiment):
    """A row is given as a table of one row, as a dict, and as lone numbers or arrays by role."""
    result, fresh = experiment.plain.result, experiment.fresh
    if isinstance(result, howsure.Rule):
        answer = result.act
    elif can(experiment.combination["kind"], Ability.PROBABILITIES):
        answer = result.probabilities
    else:

        def answer(*table, **arrays):
            return np.stack(result.intervals(*table, **arrays), axis=-1)

    table = experiment.fresh_table
    whole, arrays = answer(table), experiment.read_by_apply(fresh.values)
    for row in (0, len(fresh) - 1):
        alone = {role: row_of(value, row) for role, value in arrays.items()}
        if all(np.shape(value) == (1,) for role, value in alone.items() if role != "features"):
            alone = {role: row_of(value, row, lone=True) for role, value in arrays.items()}
        plain = table.row(row, named=True) | {"unread": ["a", "b"]}
        for given in (answer(table[row]), answer(plain), answer(**alone)):
            np.testing.assert_allclose(np.ravel(given), np.ravel(whole[row]), 1e-9, 1e-12)


def row_of(value, row, lone=False):
    if isinstance(value, dict):
        return {name: row_of(column, row, lone) for name, column in value.items()}
    return value.item(row) if lone else value[row : row + 1]


def replacing_changes_only_the_forecast(experiment):
    """And from every source alike. A mean, with or without a spread, is refused."""
    kind, fresh, table = experiment.combination["kind"], experiment.fresh, experiment.fresh_table
    repair, drawn = experiment.plain.result, experiment.drawn
    if can(kind, Ability.CENTER) and not can(kind, Ability.MEMBERS):
        with pytest.raises(howsure.InputError, match="replace=True"):
            repair.apply(table, replace=True)
        return
    options = {"replace": True} | ({"joint": False} if can(kind, Ability.NUMBER) else {})
    replaced = repair.apply(table, **options)
    columns = [name for track in repair.fitted.schema.tracks for name in track.read_columns]
    assert replaced.schema == table.schema
    shortfall = repair.fitted.schema.roles.names("shortfall")
    assert replaced.drop(*columns, *shortfall).equals(table.drop(*columns, *shortfall))
    for name in shortfall:  # it lies below the last quantile, which is at 5%
        assert (replaced[name] < replaced[columns[-1]]).all()
    if can(kind, Ability.QUANTILES):
        for track in repair.fitted.schema.tracks:
            assert (np.diff(replaced[track.read_columns].to_numpy()) >= 0).all()

    given = SOURCES[drawn.source](fresh, "fresh", drawn.by_command)
    if drawn.result is None:
        return
    if given.data is None:
        options |= experiment.read_by_apply(given.roles)
    result = drawn.result.apply(given.data, **options)
    roles = [role for role in KINDS[kind].roles if role in fresh.values]
    if drawn.source == "long":
        values = np.reshape(result["value"], (len(fresh), -1))
    elif isinstance(result, dict) or hasattr(result, "data_vars"):
        variables = [name for role in roles for name in given.roles[role]]
        values = np.hstack([np.reshape(np.asarray(result[v]), (len(fresh), -1)) for v in variables])
    else:
        tracks = drawn.result.fitted.schema.tracks
        values = np.column_stack([result[name] for track in tracks for name in track.read_columns])
        values = values.astype(float)  # a CSV column with numbers of 16 digits stays text
    expected = replaced[columns].to_numpy()
    np.testing.assert_allclose(np.sort(values), np.sort(expected), 1e-5, 1e-7)


def a_stated_base_rate_is_met(experiment):
    repair, table = experiment.plain.result, experiment.fresh_table
    if experiment.combination["outputs"] != "1":
        return
    base_rate = {repair.classes[0]: 0.4} if repair.classes else 0.4
    probs = repair.probabilities(table, base_rate=base_rate)
    np.testing.assert_allclose(np.nanmean(probs[:, 0] if repair.classes else probs, axis=0), 0.4)
    added = repair.apply(table, base_rate=base_rate).select("^.*_repaired$").to_numpy()
    np.testing.assert_allclose(added.reshape(probs.shape), probs)


def adapting_starts_from_the_repair(experiment):
    """The second half of the rows comes a day after the first, and only it may differ."""
    repair, table = experiment.plain.result, experiment.fresh_table
    half = table.height // 2
    log = table.with_columns(half=np.arange(table.height) >= half).cast({"half": int})
    static, adapted = (
        repair.apply(log, **options).select("^.*_repaired$").to_numpy()
        for options in ({}, {"adapt": True, "delay": 1, "time": "half"})
    )
    np.testing.assert_allclose(adapted[:half], static[:half], atol=1e-12)
    assert not np.allclose(adapted[half:], static[half:], equal_nan=True)


def a_rule_acts_where_it_makes_a_call_and_on_no_novel_row(experiment):
    combination, added = experiment.combination, experiment.applied(experiment.plain)
    assert ("call" in added) == (combination["rule"] != "error")
    assert ("novelty_p" in added) == (combination["features"] == "yes")
    if "call" in added:
        np.testing.assert_array_equal(added["call"] != 0, added["act"])
    if "novelty_p" in added:
        assert not added["act"][added["novelty_p"][:, 0] < 0.01].any()
        p_values = experiment.plain.result.novelty(experiment.fresh_table)
        np.testing.assert_allclose(p_values, added["novelty_p"][:, 0])


def shifts_only_add_alarms(experiment):
    report = experiment.plain.result
    shifts = [alarm for alarm in report.alarms if alarm.direction.endswith("shifted")]
    of_calibration = [alarm for result in report.results for alarm in result.alarms]
    assert len(report.alarms) == len(shifts) + len(of_calibration)
    if any(alarm.end is None for alarm in shifts):
        assert report.verdict == "fail"
    watched = {shift["term"] for shift in report.to_dict()["shifts"]}
    assert watched >= {feature.column for feature in report.schema.features}


def each_part_covers_near_any_level(experiment):
    """For each model, group and output, on fresh rows."""
    kind, fresh, repair = experiment.combination["kind"], experiment.fresh, experiment.plain.result
    if can(kind, Ability.EVENT):
        return
    table = experiment.fresh_table
    joint = fresh.settings.get("joint", False)
    levels = (fresh.settings.get("level", 0.9), *OTHER_LEVELS)
    if lone := repair.fitted.lone_quantile:
        levels = (float(lone.level),)
    for level in levels:
        if can(kind, Ability.CLASSES):
            sets = repair.sets(table, level, allow_empty=True)
            if fresh.settings.get("ordered"):  # a set begins at most once
                assert (np.diff(sets.astype(int), prepend=0) == 1).sum(axis=1).max() <= 1
            covered = np.take_along_axis(sets, fresh.truth.astype(int), axis=1)
        else:
            _, lower, upper = (
                end.reshape(len(fresh), -1) for end in repair.intervals(table, level)
            )
            covered = (lower <= fresh.truth) & (fresh.truth <= upper)
        if joint:
            covered = covered.all(axis=1, keepdims=True)
        least, most = coverage_bounds(level, joint)
        for model, group in sorted({*zip(fresh.model, fresh.group, strict=True)}):
            coverage = covered[(fresh.model == model) & (fresh.group == group)].mean(axis=0)
            assert ((least <= coverage) & (coverage <= most)).all(), (
                f"At {level}, model {model} covers {coverage} in group {group}, outside "
                f"{least:.2f} to {most:.2f}. The methods: {repair.method}."
            )


@functools.cache
def coverage_bounds(level, joint):
    """Bounds that hold the coverage of `CASES` fresh cases with probability 1 - `CHANCE`.

    The k-th smallest of n conformity scores covers a share Beta(k, n + 1 - k) of new cases, so the
    number covered is beta-binomial. k is ceil((n + 1) level), or one more if each end has its own.
    A third of the cases calibrate; a quarter allows for weights, clusters and empty cells. A joint
    band spends half of them on its scales.
    """
    n = CASES // (8 if joint else 4)
    k = np.ceil((n + 1) * level)
    covered = np.arange(CASES + 1)
    below = stats.betabinom.pmf(covered, CASES, k - 1, n + 2 - k).cumsum()
    above = stats.betabinom.pmf(covered, CASES, k + 1, n - k)[::-1].cumsum()[::-1]
    return covered[below > CHANCE / 2].min() / CASES, covered[above > CHANCE / 2].max() / CASES


def rows_used_and_left_out_add_up(experiment):
    """For each output. Models share the rows, unless they stand side by side."""
    side_by_side = experiment.combination["side_by_side"] == "yes"
    used = Counter()
    for model, output, rows in experiment.verb.rows_used(experiment.plain.result):
        used[model if side_by_side else None, output] += rows
    assert set(used.values()) == {len(experiment.rows) - experiment.rows.left_out}


def every_medium_names_what_was_left_out(experiment):
    if count := experiment.rows.left_out:
        for run in (experiment.plain, experiment.drawn):
            for medium, text in run.media.items():
                named = re.search(rf"\b{count}\s+(of\s+[\d,]+\s+)?(rows|forecasts|outcomes)", text)
                assert named, f"The {medium} does not name the {count} rows:\n{text[:2000]}"


# What a repair gained comes before its verdict.
GAIN = re.compile(
    r"\A(Repaired|Repaired, but no gain in score is shown|No repair is needed|No gain is shown"
    r"|Left as it is):.*?\.\n",
    re.S,
)


def headline_exit_code_and_metrics_agree(experiment):
    verb, drawn = experiment.verb, experiment.drawn
    verdict = verb.verdict(experiment.plain.result)
    for run in (experiment.plain, drawn):
        for medium in run.media.keys() & {"text", "Markdown"}:
            first_line = GAIN.sub("", run.media[medium]).upper().partition("\n")[0]
            headline = re.sub(r"^\W+", "", first_line)
            stated = [meaning for words, meaning in verb.headlines if headline.startswith(words)]
            assert stated == [verdict], f"The metrics say {verdict}:\n{run.media[medium]}"
        word = verb.word_for(verdict)
        assert (run.json or {}).get("verdict", word) == word
    if drawn.by_command:
        assert drawn.exit_code == verb.exit_code(verdict), drawn.media["text"]


def the_headline_lists_each_model_by_its_verdict(experiment):
    """A named baseline is in no list, and has no say in the verdict."""
    report = experiment.plain.result
    whole = [result for result in report.results if result.group is None]
    models = [result for result in whole if result.output == "(all)"] or whole
    if len(models) < 2:
        return
    headline = " ".join(report.to_text().partition("\n\n")[0].split())
    for result in models:
        listed_as = {
            verdict
            for words, verdict in LISTS_OF_MODELS.items()
            if re.search(rf"{words}: [^.]*\b{result.model}\b", headline)
        }
        assert result.judged == (result.model != report.baseline)
        assert listed_as == ({result.verdict} if result.judged else set()), headline
    some_fail = any(result.judged and result.verdict == "fail" for result in report.results)
    assert (report.verdict == "fail") == some_fail


def every_printed_command_runs(experiment):
    """A name such as `new.csv` stands for the user's next table."""
    text = "\n".join(experiment.drawn.printed).replace("\\\n", " ")
    for command in sorted(set(re.findall(r"^ +(howsure \w+ .*)$", text, re.MULTILINE))):
        if placeholder := re.search(r"\bnew\.\w+", command):
            new = SOURCES[experiment.drawn.source](experiment.fresh, "new", True).data
            command = command.replace(placeholder[0], new)
        ran = commands.run(command.removeprefix("howsure "))
        assert ran.code in (0, 1, 3), f"{command}\n{ran.err}"
