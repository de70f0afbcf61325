"""A combination's rows, as an array for each role.

The cases are independent, whatever their time or cluster, so that coverage has a known spread.
One part has the combination's flaw: one model, first or last by the seed, in the last group. The
others are right.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from howsure.forecasts.base import Ability
from howsure.forecasts.registry import KINDS
from howsure.roles import CONTEXT_ROLES, ROLES

CASES = 600  # in each group; `boosted` needs about this many to win
BLANK_ROWS = 13
DAYS = 120
FIRST_DAY = np.datetime64("2024-01-01", "us")
MODELS = ("first", "second")
GROUPS = ("north", "south")
LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
CLASS_SLOPES = np.array([-1.5, 0, 1.5])


class NormalForecast(NamedTuple):
    """A normal distribution for each row and output. Every kind of forecast is made from it."""

    center: np.ndarray
    spread: np.ndarray

    def quantiles(self, levels):
        return self.center[..., None] + self.spread[..., None] * special.ndtri(levels)

    def event(self):
        return special.expit(2.5 * self.center / self.spread)

    def classes(self):
        return special.softmax((self.center / self.spread)[..., None] * CLASS_SLOPES, axis=-1)


class Setting(NamedTuple):
    """What a forecast's columns may depend on, besides the normal distribution."""

    outcome: np.ndarray
    level: float
    levels: tuple
    random: np.random.Generator


# A kind is drawn from the roles that it declares. Each is (rows, outputs), or has one more axis.
FORECAST_VALUES = {
    "prob": lambda normal, _: normal.event(),
    "classes": lambda normal, _: normal.classes(),
    "mean": lambda normal, _: normal.center,
    "sd": lambda normal, _: normal.spread,
    "df": lambda normal, setting: setting.random.uniform(30, 60, normal.center.shape),
    "members": lambda normal, setting: normal.quantiles(
        setting.random.uniform(size=(*normal.center.shape, 12))
    ),
    "quantiles": lambda normal, setting: normal.quantiles(setting.levels),
    "lower": lambda normal, setting: normal.quantiles([(1 - setting.level) / 2])[..., 0],
    "upper": lambda normal, setting: normal.quantiles([(1 + setting.level) / 2])[..., 0],
    "pit": lambda normal, setting: special.ndtr((setting.outcome - normal.center) / normal.spread),
}

# Each scale's setting, and how it writes a probability.
SCALES = {
    "percent": (True, lambda p: 100 * p),
    "logits": (True, special.logit),
    "log_prob": (True, np.log),
    "odds": (True, lambda p: 1 / p),
    "out_of": (10, lambda p: 10 * p),
}

# A context role's column has a value for each case, by its type, unless `simulate` sets it.
CONTEXT_VALUES = {
    "number": lambda count, random: random.uniform(0.5, 1.5, count),
    "label": lambda count, random: labels("k", random.integers(100, size=count)),
    "time": lambda count, _: FIRST_DAY + np.arange(count) * DAYS // count * np.timedelta64(1, "D"),
}


@dataclass
class Rows:
    """`values` has each role's array, with the rows first, or a dict of columns by name.

    `truth` is the outcome, (rows, outputs), as it was before any cell was emptied.
    """

    values: dict
    settings: dict
    levels: tuple
    truth: np.ndarray
    model: np.ndarray
    group: np.ndarray
    left_out: int = 0

    def __len__(self):
        return len(self.truth)


def labels(prefix, numbers):
    return np.char.add(prefix, numbers.astype(str)).astype(object)


def simulate(combination, stream, missing="none"):
    """Rows in order of time. Each `stream` gives other rows of the same distribution."""
    random = np.random.default_rng([combination["seed"], stream])
    kind, flaw = KINDS[combination["kind"]], combination["flaw"]
    roles = [role for role in (*CONTEXT_ROLES, "features") if combination[role] == "yes"]
    groups, models, replicates = (2 if r in roles else 1 for r in ("by", "model", "replicate"))
    cases, outputs = CASES * groups, int(combination["outputs"])

    group = random.permutation(cases) % groups
    feature = random.uniform(size=cases)
    signal = random.normal(size=(cases, outputs))
    x = np.tile(feature[:, None], outputs)
    if combination["score_scale"] == "log":  # so that every value has a log
        signal += 30
    true = NormalForecast(signal + 4 * (x - 0.5), np.where(x > 0.5, 2.0, 0.5))
    outcome = outcomes_of(kind, true, random)

    case, model, replicate = np.indices((cases, models, replicates)).reshape(3, -1)
    right = NormalForecast(true.center[case], true.spread[case])
    flawed = {
        "none": right,
        "overconfident": NormalForecast(right.center, right.spread / 2),
        "by_feature": NormalForecast(signal[case], np.full_like(right.spread, 0.5)),
    }[flaw]
    level = 0.9 if combination["level"] == "default" else float(combination["level"])
    tails = (0.01, 0.05)[-int(combination["tails"]) :]
    setting = Setting(outcome[case], level, tails if "shortfall" in roles else LEVELS, random)

    def normal_of(is_flawed_model):
        has_flaw = (is_flawed_model & (group[case] == groups - 1))[:, None]
        center, spread = (np.where(has_flaw, *pair) for pair in zip(flawed, right, strict=True))
        return NormalForecast(center + random.normal(0, 0.01, center.shape), spread)

    def forecast(role, normal):
        stated = squeezed(FORECAST_VALUES[role](normal, setting)).copy()
        if combination["scale"] == "plain":
            return stated
        if combination["scale"] == "logits" and Ability.CLASSES in kind.abilities:
            return np.log(stated)
        return SCALES[combination["scale"]][1](stated)

    normal = normal_of(model == combination["seed"] % models)
    values = {role: forecast(role, normal) for role in kind.roles}
    if combination["side_by_side"] == "yes":
        first = normal_of(False)
        for role in kind.roles:
            pair = forecast(role, first), values[role]
            values[role] = {f"{role}_{name}": v for name, v in zip(MODELS, pair, strict=True)}
    if not any(ROLES[role].holds_outcome for role in kind.roles):
        values["outcome"] = squeezed(outcome[case])

    special_values = {
        "model": np.array(MODELS, object)[model],
        "by": np.array(GROUPS, object)[group[case]],
        "case": labels("c", case),
        "replicate": labels("r", replicate),
        "shortfall": (normal.center - 2.0627 * normal.spread)[:, 0],  # beyond the 5% quantile
        "features": {"x": feature[case], "shop": labels("s", random.integers(3, size=cases))[case]},
    }
    for role in roles:
        by_type = CONTEXT_VALUES[ROLES[role].column_type](cases, random)[case]
        values[role] = special_values.get(role, by_type)
    if len(tails) > 1:  # its name says which quantile it lies beyond
        values["shortfall"] = {"shortfall0.05": values["shortfall"]}
    if "prediction" in roles:  # the event is that it equals the outcome
        values["outcome"] = np.where(values["outcome"] == 1, values["prediction"], "other")

    settings = {}
    if combination["level"] != "default" or "lower" in kind.roles:
        settings["level"] = level
    if combination["joint"] == "yes":
        settings["joint"] = True
    if combination["reruns"] == "yes":
        settings["reruns"] = True
    if combination["ordered"] == "yes":
        settings["ordered"] = True
    if combination["scale"] != "plain":
        settings[combination["scale"]] = SCALES[combination["scale"]][0]
    rows = Rows(values, settings, setting.levels, outcome[case], model, group[case])
    if combination["source"] == "long":  # its rows without a case make no forecast at all
        roles.remove("case")
    empty_cells(rows, kind, roles, missing, random)
    return rows


def outcomes_of(kind, true, random):
    chance = random.uniform(size=true.center.shape)
    if Ability.EVENT in kind.abilities:
        return (chance < true.event()).astype(float)
    if Ability.CLASSES in kind.abilities:
        return (chance[..., None] > true.classes().cumsum(axis=-1)).sum(axis=-1).astype(float)
    return true.center + true.spread * special.ndtri(chance)


def squeezed(by_output):
    """Without the axis of outputs, if there is only one."""
    return by_output[:, 0] if by_output.shape[1] == 1 else by_output


def empty_cells(rows, kind, context, missing, random):
    """Empty some cells of `BLANK_ROWS` rows, none so late that its outcome is only pending."""
    outcome = ["outcome"] if "outcome" in rows.values else kind.roles
    roles = {
        "none": [],
        "outcome": outcome,
        "forecast": kind.roles,
        "context": random.permutation(context)[:1].tolist(),
    }[missing]
    blank = random.choice(len(rows) * 3 // 4, BLANK_ROWS, replace=False)
    for role in roles:
        value = rows.values[role]
        for array in value.values() if isinstance(value, dict) else [value]:
            array[blank] = None
        if not ROLES[role].optional and role != "features":
            rows.left_out = BLANK_ROWS
