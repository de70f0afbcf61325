"""The page of `apply`."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.render.applied import summary
from howsure.tables import batches
from tests import commands

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
DEPTHS = (5, 10, 20, 40, 80, 160)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def days(count, seed=0):
    random = np.random.default_rng(seed)
    x, mean = random.uniform(0, 1, count), random.normal(0, 2, count)
    prob = 1 / (1 + np.exp(-mean))
    return pl.DataFrame(
        {
            "date": np.datetime64("2020-01-01") + np.arange(count),
            "x": x,
            "m": mean,
            "y": mean + random.normal(size=count),
            "chance": prob,
            "event": random.random(count) < prob,
        }
    )


def with_ten_novel(table):
    return table.with_columns(x=pl.when(pl.int_range(pl.len()) < 10).then(9).otherwise(0.5))


def stations(count):
    random = np.random.default_rng(count)
    columns = {"km": np.arange(count) / 2, "x": random.uniform(0, 1, count)}
    for depth in reversed(DEPTHS):
        columns[f"z{depth}_est"] = np.full(count, depth, dtype=float)
        columns[f"z{depth}"] = depth + random.normal(size=count)
    return pl.DataFrame(columns)


def section_repair():
    outcomes = [f"z{depth}" for depth in reversed(DEPTHS)]
    roles = {"outcome": outcomes, "mean": "{}_est", "features": "x"}
    return howsure.fit(stations(400), **roles, method="conformal")


@pytest.fixture(scope="module")
def repair():
    return howsure.fit(days(600), outcome="y", mean="m", features="x", method="conformal")


def page_of(saved, *table, **options):
    saved.apply(*table, html="page.html", **options)
    return Path("page.html").read_text("utf-8")


def line(axes, label):
    (drawn,) = (drawn for drawn in axes.lines if drawn.get_label() == label)
    return drawn


def test_a_section_has_the_medians_and_widths_in_the_order_of_depth():
    repair, new = section_repair(), with_ten_novel(stations(30))
    (figure,) = repair.plot(new.reverse(), along="km").values()
    median, lower, upper = repair.intervals(new)
    for axes, values in zip(figure.axes, (median, upper - lower), strict=False):
        assert np.allclose(axes.collections[0].get_array()[:, ::2], values.T[::-1])
        assert [text.get_text() for text in axes.get_yticklabels()] == [f"z{d}" for d in DEPTHS]
    assert figure.axes[2].lines[1].get_xdata().tolist() == new["km"][:10].to_list()


def test_a_series_has_its_misses_and_its_novel_days(repair):
    new = with_ten_novel(days(100, seed=1))
    median, lower, upper = repair.intervals(new)
    band, novelty = repair.plot(new.reverse())["series"].axes
    y = new["y"].to_numpy()
    assert np.allclose(line(band, "median").get_ydata(), median)
    assert np.allclose(line(band, "missed").get_ydata(), y[(y < lower) | (y > upper)])
    assert (novelty.lines[1].get_xdata() == new["date"][:10].to_numpy()).all()


def test_the_command_and_python_give_the_same_figures_and_the_table_is_unchanged(repair):
    with_ten_novel(days(50, seed=1)).write_csv("new.csv")
    repair.save("repair.json")
    ran = commands.run("apply repair.json new.csv -o drawn.csv --html command.html")
    commands.run("apply repair.json new.csv -o plain.csv")
    assert Path("drawn.csv").read_bytes() == Path("plain.csv").read_bytes()
    said = "10 of 50 rows are novel, chiefly in 'x': 10 for a number outside its usual range."
    assert said in " ".join(ran.out.split())
    pages = Path("command.html").read_text("utf-8"), page_of(repair, "new.csv")
    assert re.findall("<td.*", pages[0]) == re.findall("<td.*", pages[1])
    assert "Do not rely on the 10 novel ones." in pages[0]
    assert 'class="answer pass"' not in pages[0]


def test_apply_says_why_each_row_is_novel():
    fitted = days(800).with_columns(shop=pl.Series(["a", "b"] * 400))
    roles = {"outcome": "y", "mean": "m", "features": ["x", "shop"]}
    howsure.fit(fitted, **roles, method="conformal").save("repair.json")
    new = {"m": [0] * 7, "x": [9.0, 9, 9, None, 0.5, 0.5, 0.5], "shop": list("aaaaccb")}
    pl.DataFrame(new).write_csv("new.csv")
    said = " ".join(commands.run("apply repair.json new.csv -o out.csv").out.split())
    assert "6 of 7 rows are novel" in said
    assert "3 for a number outside its usual range, 2 for a new or rare label and 1 for an" in said


def test_the_size_is_bounded_and_batches_change_no_figure(repair, monkeypatch):
    large = days(30_000, seed=1)
    whole = page_of(repair, large)
    assert len(whole) < 800_000
    assert "mean of up to 16 rows" in whole
    monkeypatch.setattr(batches, "BATCH_ROWS", 7_000)
    assert re.findall("<td.*", page_of(repair, large)) == re.findall("<td.*", whole)


def test_the_sample_is_spread_over_the_batches(repair, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 1_000)
    rows = 5 * summary.SAMPLED_ROWS
    table = pl.DataFrame({"m": np.linspace(0, 1, rows), "x": 0.5})
    medians = line(repair.plot(table)["intervals"].axes[0], "median").get_ydata()
    assert np.histogram(medians - medians.min(), 4)[0].min() > 30


def test_many_groups_are_cut_and_names_stay_text():
    name, shops = "<script>$x$`a`", [f"<img src=x> $\\{n}$" for n in range(12)]
    table = pl.concat(days(40, seed).with_columns(shop=pl.lit(s)) for seed, s in enumerate(shops))
    table = table.rename({"x": name, "date": name + "t"})
    repair = howsure.fit(table, outcome="y", mean="m", by="shop", features=name, method="conformal")
    page = page_of(repair, table.with_columns(pl.col(name) * 9), along=name + "t")
    assert "<script" not in page
    assert "<img" not in page
    assert "&lt;img src=x&gt; $\\0$" in page
    assert "are left out: 3 of them" in page


def test_probabilities_are_drawn_as_they_were_applied():
    table = days(400).drop("date")
    repair = howsure.fit(table, outcome="event", prob="chance", method="platt")
    points = repair.plot(table)["change"].axes[0].lines[1].get_xydata()
    assert np.allclose(np.sort(points[:, 1]), np.sort(repair.probabilities(table)))
    assert re.search(">0.2</td>", page_of(repair, table, base_rate=0.2))


def test_sets_are_counted_whatever_the_labels():
    random = np.random.default_rng(0)
    probs, labels = random.dirichlet([1, 1, 1], 300), ["a|b", 'c"', "d"]
    table = pl.DataFrame(dict(zip(labels, probs.T, strict=True)))
    table = table.with_columns(y=pl.Series([str(random.choice(labels, p=p)) for p in probs]))
    repair = howsure.fit(table, outcome="y", classes=labels, method="temperature")
    assert f">{repair.sets(table).sum(axis=1).mean():.3g}</td>" in page_of(repair, table)


@pytest.mark.parametrize("goal", [{"max_error": 0.3}, {"costs": {"miss": 2, "false_alarm": 1}}])
def test_a_rule_shows_the_share_that_it_acts_on(goal):
    rule = howsure.decide(days(1000), outcome="event", prob="chance", features="x", **goal)
    new = with_ten_novel(days(100, seed=1))
    assert (acted := rule.act(new).sum()) > 0
    page = page_of(rule, new)
    assert f">{acted}%</td>" in page
    assert "It abstains on the 10 novel ones." in page


def test_a_forecast_that_is_replaced_is_drawn_too():
    table = days(400)
    repair = howsure.fit(table, outcome="event", prob="chance", method="platt")
    mean = repair.apply(table, replace=True, html="page.html")["chance"].mean()
    assert f">{mean:.3g}</td>" in Path("page.html").read_text("utf-8")


def test_a_long_form_counts_each_forecast_once(monkeypatch):
    levels = pl.DataFrame({"quantile_level": [0.1, 0.5, 0.9]})
    table = levels.join(days(200), how="cross").with_columns(
        value=pl.col("m") + 3 * pl.col("quantile_level") - 1.5
    )
    roles = {"outcome": "y", "quantile_level": "quantile_level", "value": "value", "case": "date"}
    repair = howsure.fit(table, **roles, method="conformal")
    monkeypatch.setattr(batches, "BATCH_ROWS", 250)
    assert "200 forecasts got" in page_of(repair, table)


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        ({"m": [1.0], "x": [0.5]}, {}, "1 row got"),
        ({"m": [np.nan], "x": [0.5]}, {}, "0 rows got"),
        ({"m": [1, 2], "x": [0.5] * 2}, {"level": 0.9999}, "The interval is infinite"),
        ({"m": [1, 2], "x": [0.5] * 2, "date": [1, None]}, {"side": "upper"}, "empty in 1 row"),
        ({"m": [1, 2], "x": [0.5] * 2, "date": [None, None]}, {}, "empty in 2 rows"),
        ({"m": [1, 2], "x": [0.5] * 2, "date": ["soon", "late"]}, {}, "not drawn in time"),
        ({"m": [1, 2], "x": [0.5] * 2, "y": ["1", "pending"]}, {}, "outcomes are not drawn"),
    ],
)
def test_odd_tables_get_a_page_that_says_what_it_lacks(repair, rows, options, said):
    assert said in page_of(repair, pl.DataFrame(rows), **options)


def test_arrays_take_their_positions_as_an_array(repair):
    arrays = {"mean": [1.0, 2.0, 3.0], "features": {"x": [0.5] * 3}}
    median = line(repair.plot(**arrays, along=[30, 10, 20])["series"].axes[0], "median")
    assert median.get_xdata().tolist() == [10, 20, 30]
    assert np.allclose(median.get_ydata(), repair.intervals(**arrays)[0][[1, 2, 0]])
    for along in ([1, 2], [1, 2, 3, 4]):
        with pytest.raises(howsure.InputError, match="one for each row"):
            repair.plot(**arrays, along=along)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--along x", "Add --html"),
        ("--html new.csv", "is an input"),
        ("--html out.csv", "same file"),
        ("--html page.html --along km", "no column 'km'"),
        ("--html page.html --along name", "numbers or dates"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(repair, flags, said):
    days(5).with_columns(name=pl.lit("north")).write_csv("new.csv")
    repair.save("repair.json")
    ran = commands.run(f"apply repair.json new.csv -o out.csv {flags}")
    assert ran.code == 2
    assert said in " ".join(ran.err.split())
    assert not Path("out.csv").exists()


def test_python_does_not_write_the_page_over_the_table(repair):
    days(5).write_csv("new.csv")
    with pytest.raises(howsure.InputError, match="is an input"):
        repair.apply("new.csv", html="new.csv")


def test_an_array_file_is_drawn_down_its_own_axis():
    xarray = pytest.importorskip("xarray")
    truth = np.random.default_rng(0).normal(size=(60, len(DEPTHS)))
    dims = ("station", "depth")
    coordinates = {"depth": list(DEPTHS), "km": ("station", np.arange(60) / 2)}
    data = xarray.Dataset({"y": (dims, truth), "m": (dims, truth.round())}, coordinates)
    howsure.fit(data, outcome="y", mean="m", rows="station", method="conformal").save("repair.json")
    data.drop_vars("y").to_netcdf("new.nc")
    ran = commands.run("apply repair.json new.nc -o out.nc --html page.html --along km")
    assert ran.code == 0, ran.err
    page = Path("page.html").read_text("utf-8")
    assert all(f">{text}</text>" in page for text in ("depth", "km", "160"))


def test_adaptive_intervals_are_drawn_as_they_were_applied(repair):
    log = days(200, seed=1).with_columns(pl.col("y") * 2)
    applied = repair.apply(log, adapt=True, delay="1d", html="page.html")
    width = (applied["y_upper"] - applied["y_lower"]).mean()
    assert f">{width:.3g}</td>" in Path("page.html").read_text("utf-8")
