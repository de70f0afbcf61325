import copy
import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import howsure
from howsure import InputError
from howsure.render.repair.full import full_repair
from howsure.render.writers.terminal import as_text
from tests.repairs.cases import CASES, added, fitted, table
from tests.repairs.make_fixtures import FOLDER, wanted


def fixture(name):
    record = json.loads((FOLDER / f"{name}.results").read_text())
    return pl.DataFrame(record["new"]), record["asked"], pl.DataFrame(record["added"])


def document(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.mark.parametrize("name", wanted())
def test_a_file_saved_earlier_gives_the_same_results(name, tmp_path):
    new, asked, results = fixture(name)
    repair = howsure.load(FOLDER / f"{name}.json")
    # The quantiles of a Student-t differ between versions of SciPy in the twelfth digit.
    tolerance = 1e-10 if name.startswith("student-t") else 1e-12
    assert_frame_equal(added(repair, new, **asked), results, rel_tol=tolerance, abs_tol=0)
    repair.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == document(name)


def test_a_new_process_gives_identical_numbers(tmp_path):
    results = []
    for index, (kind, method) in enumerate(CASES):
        repair, new = fitted(kind, method), table(kind, 20, seed=1)
        repair.save(tmp_path / f"{index}.json")
        new.write_parquet(tmp_path / f"{index}.parquet")
        results.append(repair.apply(new))
        # A loaded repair names flags, and this one keywords.
        saved = howsure.load(tmp_path / f"{index}.json")
        schema, story = repair.fitted.schema, repair.story
        whole = full_repair(schema, story, checks=())
        assert as_text(whole) == saved.to_text(full=True)
    script = (
        f"import howsure\nfor i in range({len(CASES)}): "
        "howsure.load(f'{i}.json').apply(f'{i}.parquet').write_parquet(f'{i}.out')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for index, result in enumerate(results):
        assert_frame_equal(pl.read_parquet(tmp_path / f"{index}.out"), result, check_exact=True)


def test_a_repair_can_go_to_another_process_without_its_rows():
    data = table("binary", 20_000)
    packed = pickle.dumps(fitted("binary", "platt", data))
    assert len(packed) < 10_000
    assert pickle.loads(packed).probabilities(prob=[0.5]) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("kind", "method", "rows"), [("normal", "conformal", 10_000), ("normal", "regression", 20_000)]
)
def test_the_size_stops_growing(kind, method, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("howsure.repairs.checking.holdout.MOST_ROWS", 2000)
    sizes = []
    for count in (rows, 4 * rows):
        fitted(kind, method, table(kind, count)).save(tmp_path / "r.json")
        sizes.append((tmp_path / "r.json").stat().st_size)
    assert sizes[1] < 1.01 * sizes[0]


def test_past_that_size_stepped_levels_are_exact_and_others_round_outward():
    outcome = np.arange(1.0, 100_000)
    repair = howsure.fit(outcome=outcome, mean=0 * outcome, method="conformal")
    found = [repair.intervals(mean=[0], level=level)[2][0] for level in (0.9001, 0.90003)]
    assert found == [90_010, 90_010]


def test_it_holds_nothing_of_the_filter_or_the_cases(tmp_path):
    data = table("binary").with_columns(case=pl.format("secret{}", pl.int_range(600)))
    fitted("binary", data=data, where="p > 0.0123").save(tmp_path / "r.json")
    text = (tmp_path / "r.json").read_text()
    assert "secret" not in text
    assert "p > " not in text


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: b"", "not valid JSON"),
        (lambda text: pickle.dumps(print), "not valid JSON"),
        (lambda text: b'{"a": 1}', "not a repair that howsure saved"),
        (lambda text: text.replace(b'"format":1', b'"format":99'), "newer howsure"),
        (lambda text: text.replace(b'"platt"', b'"os.system"'), "a method that this howsure has"),
        (lambda text: text.replace(b'"slope":0.', b'"slope":1.'), "the numbers that it was saved"),
        (lambda text: text.replace(b'"slope"', b'"tilt"'), "the parameters of platt"),
        (lambda text: (FOLDER.parent / "conformal_predictor.json").read_bytes(), "not a repair"),
    ],
)
def test_a_bad_file_gets_a_clear_error(content, told, tmp_path):
    (tmp_path / "r.json").write_bytes(content((FOLDER / "binary-platt.json").read_bytes()))
    with pytest.raises(InputError, match=told):
        howsure.load(tmp_path / "r.json")


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def interrupted(path, text, **_):
        path.write_bytes(text[:10].encode())
        raise KeyboardInterrupt

    (tmp_path / "r.json").write_text("earlier")
    monkeypatch.setattr(Path, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fitted("binary").save(tmp_path / "r.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


DAMAGES = 50
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    0.5,
    1e-320,
    1e49,
    -1e199,
    1e308,
    "inf",
    "-inf",
    "",
    "x",
    [],
    {},
]


def places(node, path=()):
    """Every key, and a few items of each list."""
    if isinstance(node, dict | list):
        keys = (
            node if isinstance(node, dict) else {0, len(node) // 2, len(node) - 1} if node else ()
        )
        for key in keys:
            yield (*path, key)
            yield from places(node[key], (*path, key))


def damaged(whole, path, chance):
    parent = whole = copy.deepcopy(whole)
    for key in path[:-1]:
        parent = parent[key]
    value, way = parent[path[-1]], chance.randrange(5)
    if way == 0:
        del parent[path[-1]]
    elif way == 1 and isinstance(value, list):
        parent[path[-1]] = chance.choice([value[::-1], value + value[-1:], value[:-1]])
    else:
        parent[path[-1]] = chance.choice(ODD_VALUES)
    return whole


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
@pytest.mark.parametrize("summed", [True, False])
@pytest.mark.parametrize("name", wanted())
def test_a_damaged_file_is_refused_or_still_gives_sound_answers(name, summed, tmp_path):
    chance, whole, (new, asked, results) = random.Random(name), document(name), fixture(name)
    whole = whole if summed else whole | {"checksum": None}
    paths, refused = list(places(whole)), 0
    for path in chance.choices(paths, [1 if p[0] == "story" else 4 for p in paths], k=DAMAGES):
        (tmp_path / "r.json").write_text(json.dumps(damaged(whole, path, chance)))
        try:
            repair = howsure.load(tmp_path / "r.json")
        except InputError:
            refused += 1
            continue
        repr(repair)
        try:
            found = added(repair, new, **asked)
        except InputError:
            assert path[0] == "forecast", path  # a column has another name
            continue
        # A name that changes is still a name, and no reader could tell.
        if summed and not {"labels", "group", "model"} & set(path):
            assert_frame_equal(
                found,
                results.rename(dict(zip(results.columns, found.columns, strict=True))),
                rel_tol=1e-12,
            )
        if "model" not in path:
            assert not found.null_count().sum_horizontal().item(), path
        if name.startswith(("binary", "multiclass")):
            probs = found.select("^.*_repaired$").to_numpy()
            assert ((probs >= 0) & (probs <= 1)).all(), path
        elif name != "lone-quantile":  # which has one bound
            lower, upper = (found.select(f"^.*_{end}$").to_numpy() for end in ("lower", "upper"))
            assert not (lower > upper).any(), path
    assert refused > DAMAGES / 2


@pytest.mark.parametrize(("method", "number"), [("conformal", 1), ("padded", 2)])
def test_a_file_has_the_oldest_format_that_holds_it(method, number, tmp_path):
    for rows, expected in ((15, number), (600, 3)):  # a measured gain needs format 3
        fitted("ensemble", method, table("ensemble", rows)).save(tmp_path / "r.json")
        assert json.loads((tmp_path / "r.json").read_text())["format"] == expected


def test_groups_that_keep_the_pooled_step_do_not_repeat_it(tmp_path):
    random = np.random.default_rng(0)
    prob, group = random.beta(2, 2, 6000), np.arange(6000) % 30
    repair = howsure.fit(outcome=random.random(6000) < prob**1.5, prob=prob, by=group)
    repair.save(tmp_path / "r.json")
    parts = json.loads((tmp_path / "r.json").read_text())["parts"]
    methods = [part["outputs"][0]["step"]["method"] for part in parts]
    assert methods[0] == "blend"
    assert methods.count("pooled") == repair.story.accounts[0].groups["pooled"] > 20
    np.testing.assert_array_equal(
        howsure.load(tmp_path / "r.json").probabilities(prob=prob, by=group),
        repair.probabilities(prob=prob, by=group),
    )
