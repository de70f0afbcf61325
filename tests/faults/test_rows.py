"""Every row is used or accounted for."""

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri

import howsure
from howsure import HowsureWarning, InputError
from howsure.tables import batches
from tests.commands import run
from tests.samples import ROLES, assert_same, codes, figures, sample

ROW = pl.int_range(pl.len())
quietly = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def sound_then_overconfident(sound=3000, bad=7000):
    tables = [sample("binary", sound)[0], sample("binary", bad, seed=1, sureness=4)[0]]
    return pl.concat(tables), sound > ROW


def long_quantiles(name, cases, levels, error=1.0, seed=0):
    outcome = np.random.default_rng(seed).normal(0, error, cases)
    return pl.DataFrame(
        {
            "target": name,
            "id": np.repeat(np.arange(cases), len(levels)),
            "quantile_level": np.tile(levels, cases),
            "value": np.tile(ndtri(levels), cases),
            "outcome": np.repeat(outcome, len(levels)),
        }
    )


ATTRIBUTES = {
    "model": pl.lit("X200"),
    "date": pl.date(2024, 1, 1) + pl.duration(days=ROW),
    "case": ROW.cast(pl.String),
}


@pytest.mark.parametrize("bad", [7000, 2000])
@pytest.mark.parametrize("column", ATTRIBUTES)
def test_a_guessed_role_drops_no_row(column, bad):
    table, sound = sound_then_overconfident(bad=bad)
    table = table.with_columns(pl.when(sound).then(ATTRIBUTES[column]).alias(column))
    with pytest.warns(HowsureWarning, match=f"The column '{column}'"):
        report = howsure.audit(table)
    assert (report.skipped, sum(result.rows for result in report.results)) == (0, len(table))
    assert report.verdict != "pass"
    assert report.verdict == "fail" or bad < 3000


def test_a_guessed_replicate_drops_no_row():
    table = sample("binary", 400)[0].with_columns(case=ROW // 2, seed=pl.when(ROW % 2 > 0).then(7))
    with pytest.warns(HowsureWarning, match="200 of 400 rows"):
        assert howsure.audit(table).results[0].rows == 400


@quietly
def test_guesses_are_vetted_alike_when_streamed(tmp_path, monkeypatch):
    table, sound = sound_then_overconfident(900, 300)
    table.with_columns(**{n: pl.when(sound).then(v) for n, v in ATTRIBUTES.items()}).write_parquet(
        tmp_path / "t.parquet"
    )
    expected = howsure.audit(tmp_path / "t.parquet")
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 10)
    monkeypatch.setattr(batches, "BATCH_ROWS", 250)
    assert_same(howsure.audit(tmp_path / "t.parquet"), expected)


@pytest.mark.parametrize(
    ("column", "values"), [("Time", [1, 2, 3]), ("case", ["upper", "lower"])], ids=str
)
def test_an_attribute_with_a_roles_name_is_not_taken_for_it(column, values):
    table = sample("binary", 2000, sureness=3)[0]
    named = table.with_columns(pl.Series(column, np.random.default_rng(0).choice(values, 2000)))
    with pytest.warns(HowsureWarning, match="so it was not taken"):
        assert_same(howsure.audit(named), howsure.audit(table))


def test_a_few_real_days_stay_the_clock_and_the_guess_is_named():
    table = sample("binary", 2000, sureness=3)[0].with_columns(time=ROW // 700)
    result = howsure.audit(table).results[0]
    assert (result.verdict, result.units) == ("unsure", 3)
    assert "guessed from the name" in result.findings[-1].message
    assert "guessed" not in howsure.audit(table, time="time").results[0].findings[-1].message


@pytest.mark.parametrize("role", ["model", "time", "cluster", "weight", "case", "prob"])
def test_nothing_passes_while_skipped_rows_could_overturn_it(role):
    table = sample("binary", 20_000)[0].with_columns(x=pl.col("p") if role == "prob" else ROW + 1)
    if role in ("model", "weight"):
        table = table.with_columns(x=1)

    def audited(lost):
        return howsure.audit(table.with_columns(x=pl.when(lost <= ROW).then("x")), **{role: "x"})

    assert audited(20).verdict == "pass"
    assert audited(1000).verdict == "unsure"
    assert codes(audited(1000).results[0]) == ["rows-skipped"]


def test_a_few_heavy_skipped_rows_hold_back_a_pass():
    table = sample("binary", 20_000)[0].with_columns(w=pl.when(ROW < 5).then(1000).otherwise(1))
    table = table.with_columns(p=pl.when(ROW >= 5).then("p"))
    assert howsure.audit(table).verdict == "pass"
    assert howsure.audit(table, weight="w").verdict == "unsure"


def test_rows_left_out_on_purpose_hold_back_no_pass():
    table = sample("binary", 20_000)[0].with_columns(w=ROW % 2, q=pl.when(ROW % 2 > 0).then("p"))
    assert howsure.audit(table, weight="w").verdict == "pass"
    assert howsure.audit(table, prob=["p", "q"]).verdict == "pass"
    halved = table.with_columns(y=pl.when(ROW % 2 > 0).then("y"))
    assert howsure.audit(halved, where="y is not null").verdict == "pass"


@quietly
@pytest.mark.parametrize("seed", range(24))
def test_rows_used_and_rows_skipped_are_the_rows_read(seed):
    random = np.random.default_rng(seed)
    kind = list(ROLES)[seed % len(ROLES)]
    table, roles = sample(kind, 200, seed)
    context = {"model": ROW % 3, "time": ROW // 3, "cluster": ROW % 17, "weight": ROW % 5}
    context |= {"by": ROW % 2, "case": ROW}
    for role in random.choice(list(context), 3, replace=False):
        table = table.with_columns(context[role].alias(role))
        if role not in ("model", "time", "case") or random.random() < 0.5:
            roles[str(role)] = str(role)
    table = table.with_columns(
        pl.when(pl.Series(random.random(200) > 0.04)).then(name) for name in table.columns
    )
    report = howsure.audit(table, **roles)
    for grouped in {result.group is not None for result in report.results}:
        used = sum(r.rows for r in report.results if (r.group is not None) == grouped)
        assert used + report.skipped == 200
    assert any(f"Skipped {report.skipped} rows" in note for note in report.notes)


def test_each_target_is_judged_on_its_own_levels():
    good = long_quantiles("good", 4000, [0.05, 0.5, 0.95])
    bad = long_quantiles("bad", 1000, [0.05, 0.95], error=5, seed=1)
    report = howsure.audit(pl.concat([good, bad]), case=["target", "id"], by="target")
    assert (report.verdict, report.skipped) == ("fail", 0)
    for result, alone in zip(report.results[1:], (bad, good), strict=True):
        expected = howsure.audit(alone, case="id").results[0]
        assert result.verdict == expected.verdict
        for name in ("wis", "coverage", "width", "interval_score", "mace"):
            assert result.metrics[name].value == pytest.approx(expected.metrics[name].value)
        assert result.metrics["coverage"].low == pytest.approx(expected.metrics["coverage"].low)


def test_a_level_that_few_forecasts_have_is_judged_on_those():
    table, roles = sample("quantiles", 20_000)
    wrong = pl.when(ROW % 10 == 0).then(pl.col("q0.75"))
    result = howsure.audit(table.with_columns(wrong.alias("q0.6")), **roles).results[0]
    assert result.verdict == "fail"
    assert "below its 60% quantile 7" in result.findings[0].message


def test_a_stray_level_costs_no_row_and_no_pass():
    table = long_quantiles("a", 6000, [0.05, 0.5, 0.95])
    stray = table.head(1).with_columns(quantile_level=0.25, value=-0.67)
    report = howsure.audit(pl.concat([table, stray]), case="id")
    assert (report.verdict, report.results[0].rows) == ("pass", 6000)
    assert figures(report, ["value"]) == pytest.approx(
        figures(howsure.audit(table, case="id"), ["value"]), abs=2e-3
    )


def test_models_are_compared_on_the_levels_that_they_share():
    outer, every = (long_quantiles("t", 500, q) for q in ([0.05, 0.95], [0.05, 0.3, 0.5, 0.95]))
    both = pl.concat([outer.with_columns(model=pl.lit("a")), every.with_columns(model=pl.lit("b"))])
    report = howsure.audit(both, case="id")
    assert (report.comparisons[0].value, report.comparisons[0].cases) == (0, 500)
    assert all(abs(result.metrics["skill"].value) < 0.01 for result in report.results)


@pytest.mark.parametrize("verb", ["fit -o r.json", "monitor --every 10 --reference t.csv"])
def test_fit_and_monitor_name_a_level_that_many_forecasts_lack(verb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = long_quantiles("a", 300, [0.05, 0.5, 0.95])
    pl.concat([table, table.head(1).with_columns(quantile_level=0.25)]).write_csv("t.csv")
    ran = run(verb, "t.csv --case id")
    assert ran.code == 2
    assert "299 of 300 forecasts lack the level 0.25" in ran.err
    assert run(verb, "t.csv --case id --where 'quantile_level != 0.25'").code == 0


def test_the_monitor_does_not_pass_while_skipped_rows_could_hide_a_fault():
    table, roles = sample("normal", 16_000)
    table = table.with_columns(day=ROW // 200)

    def verdict(every):
        log = table.with_columns(sd=pl.when(ROW % every > 0).then("sd"))
        return howsure.monitor(log, reference=table, every=1, time="day", **roles).verdict

    assert (verdict(1000), verdict(4)) == ("pass", "unsure")


def test_a_guessed_model_that_was_empty_is_repaired_too():
    table, sound = sound_then_overconfident(300, 700)
    table = table.with_columns(model=pl.when(sound).then(pl.lit("X200")))
    with pytest.warns(HowsureWarning, match="700 of 1,000 rows"):
        repair = howsure.fit(table)
    assert repair.apply(table)["p_repaired"].null_count() == 0


def test_arrays_with_other_coordinates_are_refused():
    xarray = pytest.importorskip("xarray")
    table = sample("binary", 50)[0]
    prob, outcome = (xarray.DataArray(table[c].to_numpy(), {"day": np.arange(50)}) for c in "py")
    with pytest.raises(InputError, match=r"indexes of outcome .* and prob .* differ"):
        howsure.audit(prob=prob[::-1], outcome=outcome)
    with pytest.raises(InputError, match="indexes"):
        howsure.brier_score(prob[::-1], outcome)
    assert_same(howsure.audit(prob=prob, outcome=outcome), howsure.audit(table))
