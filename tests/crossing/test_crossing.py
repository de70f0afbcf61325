"""The features, crossed: each combination of the short draw is held to the laws."""

import random

import pytest

from howsure.forecasts.registry import KINDS
from howsure.roles import FORECAST_ROLES, LONG_FORMS, PLAIN_SCALE, ROLES
from tests.crossing import draw, tables
from tests.crossing.laws import check

# Every pair of values of these factors must be drawn.
MAIN_FACTORS = {"verb", "kind", "interface", "model", "by", "outputs", "features", "time"}
MAIN_FACTORS |= {"cluster", "weight", "level", "missing", "source"}


@pytest.mark.parametrize("combination", draw.short_draw(), ids=draw.name_of)
def test_the_laws_hold(combination, tmp_path):
    check(combination, tmp_path)


def test_the_short_draw_holds_every_pair_that_can_be_stated():
    drawn = set().union(*map(draw.pairs_in, draw.short_draw()))
    for undrawn in set(draw.every_pair()) - drawn:
        pair = dict(undrawn)
        if undrawn not in draw.MEANINGLESS:  # then every way to complete it is meaningless
            assert draw.completed(pair, random.Random(0), draw.MEANINGLESS) is None
        assert pair.keys() - MAIN_FACTORS or pair.get("source") == "long"


def test_most_combinations_must_give_a_result():
    for combinations in (draw.short_draw(), list(draw.long_draw(100, seed=0))):
        assert sum(map(draw.may_be_refused, combinations)) < 0.2 * len(combinations)


def test_every_kind_role_and_scale_can_be_drawn():
    declared = {role for kind in KINDS.values() for role in kind.roles}
    assert declared == set(FORECAST_ROLES) == set(tables.FORECAST_VALUES)
    assert set(ROLES) == {"outcome", *declared, *draw.ROLE_FACTORS, *LONG_FORMS, "value"}
    assert {ROLES[role].column_type for role in draw.ROLE_FACTORS} <= set(tables.CONTEXT_VALUES)
    assert set(PLAIN_SCALE) <= set(tables.SCALES)


def test_a_combination_can_be_rerun_from_its_name():
    for combination in draw.long_draw(20, seed=1):
        assert draw.named(draw.name_of(combination)) == combination
