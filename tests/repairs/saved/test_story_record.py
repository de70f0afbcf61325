"""A repair's state is kept whatever its sentences say, in the oldest format that can hold it."""

import json
from dataclasses import replace

import numpy as np
import pytest

import howsure
from howsure.repairs.saved.document import load_repair, save_repair

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


@pytest.fixture(scope="module")
def drifted():
    time = np.arange(900)
    outcome = np.random.default_rng(0).normal(size=900) * np.where(time < 600, 1, 5)
    repair = howsure.fit(outcome=outcome, mean=np.zeros(900), time=time, method="conformal")
    assert (repair.story.failed, repair.story.last_time) == (True, "899")
    return repair


def saved(path, repair, **sentences):
    save_repair(path, repair.fitted, replace(repair.story, **sentences))
    return json.loads(path.read_text())


def test_the_words_of_the_old_formats_carry_the_state(drifted, tmp_path):
    old = {"guarantee": "The repair failed on the latest.", "held_out": "Its last row is of 899."}
    old["trials"] = ()
    content = saved(tmp_path / "r.json", drifted, **old)
    assert content["format"] == 1
    assert not {"failed", "last_time"} & content["story"].keys()
    assert load_repair(tmp_path / "r.json")[1] == replace(drifted.story, **old)


@pytest.mark.parametrize("sentence", ["guarantee", "held_out"])
def test_in_other_words_the_fields_carry_it(sentence, drifted, tmp_path):
    content = saved(tmp_path / "r.json", drifted, **{sentence: "Anything."})
    assert content["format"] == 3
    _, story = load_repair(tmp_path / "r.json")
    assert (story.failed, story.last_time) == (True, "899")


def test_an_old_format_with_the_new_fields_is_damaged(drifted, tmp_path):
    content = saved(tmp_path / "r.json", drifted, guarantee="Anything.")
    (tmp_path / "r.json").write_text(json.dumps(content | {"format": 2}))
    with pytest.raises(howsure.InputError, match="format"):
        howsure.load(tmp_path / "r.json")
