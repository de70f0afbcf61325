"""What `apply` says of the repair or the rule that it uses, and of rows unlike the fitted ones."""

import re
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import HowsureWarning
from tests.commands import run, run_suggested
from tests.repairs.cases import fitted, table

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def notices(call, *arguments, **keywords):
    with warnings.catch_warnings(record=True, category=HowsureWarning, action="always") as caught:
        call(*arguments, **keywords)
    return " ".join(str(warning.message) for warning in caught)


def one_line(text):
    return " ".join(text.split())


def growing_errors(rows=1500):
    errors = np.random.default_rng(0).normal(size=rows) * np.linspace(1, 8, rows) ** 2
    return pl.DataFrame({"time": range(rows), "y": errors, "mean": 0.0, "sd": 1.0})


def test_a_failed_repair_is_saved_with_exit_code_1_and_apply_repeats_the_warning():
    growing_errors().write_csv("old.csv")
    assert run("fit old.csv -o r.json --method scale").code == 1
    ran = run("apply r.json old.csv -o new.csv")
    assert ran.code == 0
    assert "90% cannot be promised" in one_line(ran.err)
    assert "from a repair that failed" in one_line(ran.out)
    adapted = run("apply r.json old.csv -o new.csv --adapt --delay 1")
    assert adapted.code == 0
    assert "failed" not in adapted.out + adapted.err


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("verb", ["apply", "intervals", "quantiles", "sample"])
def test_python_repeats_a_failure_once(verb, loaded):
    repair = howsure.fit(growing_errors(), method="scale")
    if loaded:
        repair.save("r.json")
        repair = howsure.load("r.json")
    assert "cannot be promised" in notices(getattr(repair, verb), mean=[0.0], sd=[1.0])
    assert not notices(getattr(repair, verb), mean=[0.0], sd=[1.0])


def test_probabilities_that_stay_miscalibrated_are_a_failed_repair():
    table("binary", 3000).write_csv("old.csv")
    assert run("fit old.csv -o r.json --method none").code == 1
    assert "failed their audit" in notices(howsure.load("r.json").probabilities, prob=0.5)


def test_apply_names_the_output_that_failed_its_audit_after_the_repair():
    random = np.random.default_rng(0)
    mean = random.normal(size=2000)
    outcomes = {"good": random.normal(mean), "bad": random.normal(mean, np.exp(mean))}
    stated = {f"{name}_{role}": x for name in outcomes for role, x in (("mean", mean), ("sd", 1.0))}
    pl.DataFrame(outcomes | stated).write_csv("old.csv")
    roles = "--outcome good --outcome bad --mean {}_mean --sd {}_sd"
    assert run("fit old.csv -o r.json --method conformal", roles).code == 1
    assert not howsure.load("r.json").story.failed
    ran = run("apply r.json old.csv -o new.csv --html page.html")
    page = Path("page.html").read_text()
    assert "from a repair that failed its check" in one_line(ran.out)
    assert "Failed repair" in page
    for text in (one_line(ran.err), page):
        assert "The repaired forecasts of bad failed their audit" in text


@pytest.mark.parametrize("making", ["fit --method platt", "decide --min-precision 0.6"])
def test_a_file_made_with_a_filter_names_its_columns_and_keeps_no_value(making):
    regions = pl.Series(["Wessex", "Mercia"] * 1000)
    table("binary", 2000).with_columns(region=regions).write_csv("old.csv")
    run(making, "old.csv -o r.json --where \"Region = 'Wessex' and y is not null\"")
    assert "Wessex" not in Path("r.json").read_text()
    ran = run("apply r.json old.csv -o new.csv")
    assert "only from rows that --where chose by 'region', and" in one_line(ran.err)
    loaded = howsure.load("r.json")
    assert "'region'" in notices(loaded.apply, prob=[0.9])
    assert not notices(loaded.apply, prob=[0.9])


def test_leaving_out_rows_that_lack_an_outcome_is_no_filter():
    repair = fitted("binary", "platt", where="y is not null and p is not null")
    assert not notices(repair.apply, prob=[0.9])


def houses(rows, seed):
    random = np.random.default_rng(seed)
    age, shop = random.uniform(0, 30, rows), random.choice(["north", "south"], rows)
    day = np.datetime64("2023-01-01") + random.integers(365, size=rows)
    known = {"age": age, "shop": shop, "day": day, "size": random.normal(size=rows)}
    return pl.DataFrame(known | {"mean": 0.0, "y": random.normal(size=rows) - age - 1})


@pytest.fixture(scope="module")
def with_features():
    return howsure.fit(houses(2400, 0), features=["age", "shop", "day", "size"], method="conformal")


@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        ({"age": pl.lit(None, pl.Float64)}, "'age'"),
        ({"age": pl.col("age") * 12}, "'age'"),
        ({"shop": pl.lit("west")}, "'shop'"),
        ({"day": pl.col("day").cast(pl.Datetime) + pl.duration(hours=7)}, "'day'"),
        ({"age": pl.col("age") + 900, "size": pl.col("size") * 0 + 50}, "'age' and 'size'"),
    ],
)
def test_novel_rows_get_a_notice_with_their_share_and_features(with_features, change, blamed):
    new = houses(300, 1).with_columns(**change)
    for call in (with_features.apply, with_features.intervals):
        assert re.match(rf"(100|[89]\d)% of the rows are novel.* in {blamed}\.", notices(call, new))


def test_one_row_with_an_empty_feature_gets_the_notice(with_features):
    row = houses(1, 1).with_columns(age=pl.lit(None, pl.Float64))
    assert "'age'" in notices(with_features.intervals, row)


def test_novel_rows_are_counted_over_all_batches(with_features, monkeypatch):
    monkeypatch.setattr("howsure.tables.batches.BATCH_ROWS", 100)
    new = houses(400, 1).with_columns(age=pl.when(pl.int_range(400) < 300).then("age"))
    assert re.match(r"2[5-7]% of the rows", notices(with_features.apply, new))


@pytest.mark.parametrize("rows", [1, 5, 30, 2000])
def test_familiar_rows_get_no_notice(with_features, rows):
    assert not any(notices(with_features.apply, houses(rows, seed)) for seed in range(1, 6))


@pytest.mark.parametrize("verb", ["apply", "intervals", "quantiles"])
def test_a_forecast_far_past_a_limit_gets_a_notice(verb):
    random = np.random.default_rng(0)
    outcome = np.abs(random.normal(8, 6, 1000))
    repair = howsure.fit(outcome=outcome, mean=outcome + random.normal(size=1000), ceiling=50)
    call = getattr(repair, verb)
    assert re.search(r"In 2 rows.*below.*floor=-inf", notices(call, mean=[-12.0, -30.0, 3.0]))
    assert re.search(r"In 1 row.*above.*just 50", notices(call, mean=[90.0]))
    assert not notices(call, mean=[-0.3, 0.0, 3.0])


@pytest.mark.parametrize(
    ("scale", "stated"),
    [
        ({"out_of": 10}, (pl.col("p") * 10).round()),
        ({"percent": True}, pl.col("p") * 100),
        ({"logits": True}, (pl.col("p") / (1 - pl.col("p"))).log()),
    ],
)
def test_fractions_on_another_scale_get_a_notice(scale, stated):
    plain = table("binary", 2000)
    scaled = plain.with_columns(p=stated)
    rule = howsure.decide(scaled, min_precision=0.6, **scale)
    repair = howsure.fit(scaled, method="platt", **scale)
    for call in (rule.act, repair.probabilities):
        assert "Are they fractions?" in notices(call, prob=plain["p"].to_numpy())
        assert "Are they fractions?" in notices(call, plain)
        assert not notices(call, scaled)


def test_low_whole_scores_are_not_taken_for_fractions():
    scores = table("binary").with_columns((pl.col("p") * 10).round())
    assert not notices(howsure.fit(scores, out_of=10).probabilities, prob=[0, 1, 1])


def dated(rows=900):
    day = pl.date(2023, 1, 1) + pl.duration(days=pl.int_range(rows) // 5)
    return table("binary", rows).with_columns(date=day.dt.strftime("%d/%m/%y"), town=pl.lit("Köln"))


@pytest.mark.parametrize(
    ("options", "written", "encoding"),
    [
        ("", {}, "utf-8"),
        ("--separator : --encoding latin-1", {"separator": ":"}, "latin-1"),
        ("--decimal comma", {"separator": ";", "decimal_comma": True}, "utf-8"),
    ],
)
def test_the_printed_commands_read_files_as_fit_did(options, written, encoding):
    Path("new.csv").write_text(dated().write_csv(**written), encoding)
    fit = run("fit new.csv --method platt --output=-r.json --dates day-first", options)
    (applied,) = run_suggested(fit, "apply")
    (audited,) = run_suggested(applied, "audit")
    assert "--time date" in one_line(audited.out)


def test_no_audit_is_printed_that_would_refuse_the_dates():
    dated().write_csv("new.csv")
    run("fit new.csv --method platt -o r.json --dates day-first")
    ran = run("apply r.json new.csv -o out.csv")
    assert ran.code == 0
    assert "howsure audit" not in ran.out
    assert "--dates day-first" in one_line(ran.out)


def test_the_printed_audit_takes_no_new_column_for_a_feature():
    houses(200, 0).write_csv("new.csv")
    run("fit new.csv --features '*' --method conformal -o r.json")
    ran = run("apply r.json new.csv -o out.csv")
    assert re.findall(r"--features (\S+)", ran.out) == ["age", "shop", "day", "size"]


def test_a_filter_stays_out_of_a_repair_that_tells_of_missing_outcomes():
    rows = table("normal").with_columns(
        pl.when(pl.int_range(600) % 3 > 0).then("y"), g=pl.lit("Wessex")
    )
    fitted("normal", "conformal", rows, where="g = 'Wessex'").save("r.json")
    assert "Wessex" not in Path("r.json").read_text()


def test_a_lone_quantile_under_its_floor_can_be_applied():
    outcome = np.abs(np.random.default_rng(0).normal(8, 6, 500))
    repair = howsure.fit({"y": outcome, "q0.05": outcome / 2 - 2}, quantiles="q0.05", floor=0)
    assert repair.apply({"q0.05": [-30.0, 5.0]}).row(0)[-1] == 0


@pytest.mark.parametrize(
    ("fitted_rows", "new_rows", "warns"), [(600, 1, False), (600, 2, True), (2400, 1, True)]
)
def test_a_few_far_rows_are_warned_of_where_they_cannot_be_chance(fitted_rows, new_rows, warns):
    x, y = np.random.default_rng(0).normal(size=(2, fitted_rows))
    data = {"y": y, "guess": 0 * y, "x": x}
    repair = howsure.fit(data, outcome="y", mean="guess", features="x", method="conformal")
    for answer in (repair.intervals, repair.apply):
        with warnings.catch_warnings(record=True, action="always") as caught:
            answer({"guess": [0.0] * new_rows, "x": [50.0] * new_rows})
        assert any("are novel" in str(warning.message) for warning in caught) == warns
