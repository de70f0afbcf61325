import json
import math
import pickle

import numpy as np
import pytest

from howsure import InputError
from howsure.common import limits
from howsure.maths.conformal import Thresholds
from howsure.validation.documents import (
    Number,
    SavedFile,
    SavedThresholds,
    load_document,
    save_document,
)


class Note(SavedFile):
    howsure: str = "note"
    format: int = 2
    bound: Number
    scale: float
    table: SavedThresholds


GOOD = {"howsure": "note", "format": 2, "bound": "-inf", "scale": 0.1 + 0.2}
GOOD["table"] = {"n": 2, "scores": [1 / 3, "inf"]}


def changed(**fields):
    return json.dumps(GOOD | fields).encode()


@pytest.fixture
def note():
    return Note(bound=-math.inf, scale=0.1 + 0.2, table=Thresholds.fit(np.array([np.inf, 1 / 3])))


def test_round_trip_is_exact_strict_json(tmp_path, note):
    save_document(tmp_path / "a.json", note)
    assert json.loads((tmp_path / "a.json").read_text()) == GOOD
    loaded = load_document(tmp_path / "a.json", Note, "note")
    assert (loaded.bound, loaded.scale) == (-math.inf, 0.1 + 0.2)
    assert loaded.table.scores.tolist() == [1 / 3, math.inf]


@pytest.mark.parametrize("content", [b"\xef\xbb\xbf" + changed(), changed(format=1)])
def test_a_byte_order_mark_and_an_older_format_load(tmp_path, content):
    (tmp_path / "a.json").write_bytes(content)
    assert load_document(tmp_path / "a.json", Note, "note").table.n == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (changed()[:-9], "cut short"),
        (pickle.dumps(GOOD), "not valid JSON"),
        (b"[" * 100_000 + b"]" * 100_000, "not valid JSON"),
        (changed(bound=math.nan), "not valid JSON"),
        (changed(bound=math.inf), "not valid JSON"),
        (b"[1]", "not a note that howsure saved"),
        (b'{"format": 1}', "not a note that howsure saved"),
        (changed(howsure="repair"), "holds a saved 'repair'"),
        (changed(format=3, unknown=1), "newer howsure"),
        (changed(format=True), "no format number"),
        (changed(bound="nan"), "damaged note, at 'bound'"),
        (changed(scale="inf"), "at 'scale'"),
        (changed(scale="1"), "at 'scale'"),
        (changed(**{"\x1b[2J": 1}), r"x1b\[2J.*not permitted"),
        (changed(table={"n": 3, "scores": [1, 2]}), "3 scores"),
        (changed(table={"n": 2, "scores": [2, 1]}), "rising order"),
        (changed(table={"n": 1e300, "scores": []}), "table.n"),
        (changed(table={"n": 1, "scores": ["1"]}), "table.scores.0"),
    ],
    ids=range(19),
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_document(tmp_path / "a.json", Note, "note")


@pytest.mark.parametrize("name", ["absent.json", "."])
def test_unreadable_paths(tmp_path, name):
    with pytest.raises(InputError, match="Cannot read"):
        load_document(tmp_path / name, Note, "note")


def test_the_size_limit_holds_both_ways_and_spares_the_earlier_file(tmp_path, monkeypatch, note):
    (tmp_path / "a.json").write_bytes(changed())
    monkeypatch.setattr(limits, "MAX_REPAIR_BYTES", 20)
    with pytest.raises(InputError, match="is over"):
        load_document(tmp_path / "a.json", Note, "note")
    with pytest.raises(InputError, match="too large"):
        save_document(tmp_path / "a.json", note)
    assert (tmp_path / "a.json").read_bytes() == changed()
