import pickle

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import InputError
from tests.deciding.test_novel_rows import AIMS, customers

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
ROLES = {
    "plain": {},
    "groups": {"by": "city"},
    "features": {"features": ["x", "city"]},
    "numeric features": {"features": ["x"]},
}


@pytest.mark.parametrize("roles", ROLES.values(), ids=ROLES)
@pytest.mark.parametrize("aim", AIMS.values(), ids=AIMS)
def test_a_dict_of_plain_values_gets_what_the_table_gets(aim, roles):
    rule, fresh = howsure.decide(customers(), **aim, **roles), customers(12, seed=1)
    fresh[0, "x"], fresh[1, "prob"], fresh[2, "city"], fresh[3, "x"] = 50.0, None, "Oslo", None
    answers = [rule.act(row) for row in fresh.iter_rows(named=True)]
    assert answers == rule.act(fresh).tolist()
    assert set(map(type, answers)) == {bool}
    if "call" in (decided := rule.apply(fresh)):
        calls = [rule.call(row) for row in fresh.iter_rows(named=True)]
        assert calls == decided["call"].fill_null("").to_list()


def test_lone_numbers_give_a_lone_answer_and_the_rule_still_pickles():
    rule = howsure.decide(customers(), max_error=0.2, features=["x", "city"])
    assert rule.act(prob=0.99, features={"x": 0.1, "city": "Lisbon"}) is True
    rule = pickle.loads(pickle.dumps(rule))
    assert rule.act(prob=0.99, features={"x": 99.0, "city": "Lisbon"}) is False


def test_models_side_by_side_give_a_list():
    table = customers().with_columns(rival=pl.col("prob"))
    rule = howsure.decide(table, prob=["prob", "rival"], max_error=0.2)
    assert rule.act({"rival": 0.1, "prob": 0.99}) == [True, False]


def test_a_row_needs_its_prediction():
    label = np.where(np.arange(500) < 10, None, "cat").tolist()
    table = pl.DataFrame({"outcome": "cat", "guess": label, "prob": 0.9})
    rule = howsure.decide(table, prediction="guess", max_error=0.1)
    assert [rule.act({"prob": 0.9, "guess": guess}) for guess in ("dog", None)] == [True, False]
    with pytest.raises(InputError, match="'guess'"):
        rule.act({"prob": 0.9})


@pytest.mark.parametrize(
    ("row", "message"), [({"prob": 1.5}, "between 0 and 1"), ({"score": 0.5}, "'prob'")]
)
def test_a_bad_row_is_refused(row, message):
    with pytest.raises(InputError, match=message):
        howsure.decide(customers(), max_error=0.2).act(row)
