"""The factors, and the combinations of them that are tried.

A combination is a dict with a value for each factor, a seed, and whether to write the page, whose
plots are too slow to cross with everything. To cross one more verb, source or option, add it to
`VERBS`, `SOURCES` or `FACTORS`. Kinds, roles and scales join by their registries.
"""

import functools
import itertools
import random

from howsure.forecasts.base import Ability
from howsure.forecasts.registry import KINDS
from howsure.roles import CONTEXT_ROLES, LONG_FORMS, PLAIN_SCALE, ROLES
from tests.crossing.sources import SOURCES
from tests.crossing.verbs import VERBS

ROLE_FACTORS = (*CONTEXT_ROLES, "features")
OFTEN = {"no": 1, "yes": 1}
SELDOM = {"no": 5, "yes": 1}

# Each factor's values, with the odds of drawing them. The first is left out of names.
FACTORS = {
    "verb": {name: verb.odds for name, verb in VERBS.items()},
    "interface": {"python": 1, "command": 1},
    "kind": dict.fromkeys(KINDS, 1),
    "source": dict.fromkeys(SOURCES, 1),
    **dict.fromkeys(ROLE_FACTORS, OFTEN),
    "replicate": SELDOM,  # it doubles the rows
    "side_by_side": SELDOM,  # models in columns of their own
    "outputs": {"1": 2, "2": 1},
    "joint": OFTEN,
    "reruns": OFTEN,
    "level": {"default": 1, "0.8": 1},
    "scale": dict.fromkeys(("plain", *PLAIN_SCALE), 1),
    "flaw": {"none": 1, "overconfident": 1, "by_feature": 1},
    "rule": {"error": 2, "each_side": 1, "costs": 1},
    "delay": {"none": 2, "3d": 1},
    "cross_fit": {"yes": 2, "no": 1},
    "baseline": {"none": 2, "first": 1, "margin": 1},  # the first model, with or without a margin
    "score_scale": {"plain": 2, "log": 1},
    "ordered": OFTEN,
    "tails": {"1": 1, "2": 1},  # quantiles beside a shortfall
    "apply_html": SELDOM,
    "missing": {"none": 1, "outcome": 1, "forecast": 1, "context": 1},
}
BASELINES = ("first", "margin")

# A fit with features takes seconds, where the rest take tenths. An audit prints one, which is run.
SLOW = {frozenset({"verb": verb, "features": "yes"}.items()) for verb in ("audit", "fit")}
# Each of these doubles the work of a fit, so the short draw has it about once.
DOUBLING = {"by": "yes", "model": "yes", "side_by_side": "yes", "replicate": "yes", "outputs": "2"}
LARGE_FITS = {frozenset({("verb", "fit"), doubling}) for doubling in DOUBLING.items()}

# Repairs in which only some models or groups get `boosted`. Pairs alone seldom make one.
MIXED_METHODS = [
    {"verb": "fit", "kind": kind, "features": "yes", "flaw": "by_feature", "model": model, "by": by}
    | {"source": "polars", "interface": "python", "outputs": "1", "replicate": "no"}
    for kind, model, by in (("quantiles", "yes", "no"), ("ensemble", "no", "yes"))
]


def can(kind, ability):
    return ability in KINDS[kind].abilities


def has_block(kind):
    return any(ROLES[role].columns == "block" for role in KINDS[kind].roles)


def has_long_form(kind):
    return any(role in LONG_FORMS.values() for role in KINDS[kind].roles)


def meaningless_pairs():
    """Pairs that no table or call can state. They are never drawn."""
    for kind in KINDS:
        if not can(kind, Ability.PROBABILITIES):
            yield from ({"kind": kind, "scale": scale} for scale in PLAIN_SCALE)
        if not can(kind, Ability.NUMBER):
            yield {"kind": kind, "joint": "yes"}
        if not can(kind, Ability.EVENT):
            yield {"kind": kind, "prediction": "yes"}
        if "quantiles" not in KINDS[kind].roles:
            yield {"kind": kind, "shortfall": "yes"}
        if not can(kind, Ability.MEMBERS):
            yield {"kind": kind, "reruns": "yes"}
        if not can(kind, Ability.CLASSES):
            yield {"kind": kind, "ordered": "yes"}
        if not (can(kind, Ability.QUANTILES) or can(kind, Ability.MEMBERS)):
            yield {"kind": kind, "score_scale": "log"}
        if has_block(kind):
            yield {"kind": kind, "side_by_side": "yes"}
        if not has_long_form(kind):
            yield {"kind": kind, "source": "long"}
    for name, verb in VERBS.items():
        for role in CONTEXT_ROLES:
            if verb.reads_roles_of not in ROLES[role].verbs:
                yield {"verb": name, role: "yes"}
        if "scale" not in verb.crossed_options:
            yield {"verb": name, "score_scale": "log"}
        if not verb.saves:
            yield {"verb": name, "apply_html": "yes"}
        if "delay" not in verb.crossed_options:
            yield {"verb": name, "delay": "3d"}
        if "cross_fit" not in verb.crossed_options:
            yield {"verb": name, "cross_fit": "no"}
        if "baseline" not in verb.crossed_options:
            yield from ({"verb": name, "baseline": baseline} for baseline in BASELINES)
    for baseline in BASELINES:  # it needs models in a column, with scores on known cases
        yield from ({"baseline": baseline, role: "no"} for role in ("model", "case"))
        yield from ({"baseline": baseline, "kind": k} for k in KINDS if not KINDS[k].main_score)
    yield {"delay": "3d", "time": "no"}
    yield from ({"verb": name, "reruns": "yes"} for name in VERBS if name != "audit")
    yield {"tails": "2", "shortfall": "no"}
    for rule in ("each_side", "costs"):  # both are for the probability of an event
        yield from ({"rule": rule, "verb": name} for name in VERBS if name != "decide")
        yield from ({"rule": rule, "kind": k} for k in KINDS if not can(k, Ability.EVENT))
        yield {"rule": rule, "prediction": "yes"}
    yield {"outputs": "1", "joint": "yes"}
    yield {"outputs": "2", "prediction": "yes"}
    yield {"outputs": "2", "shortfall": "yes"}
    yield {"outputs": "2", "side_by_side": "yes"}
    yield {"model": "yes", "side_by_side": "yes"}
    yield {"source": "long", "outputs": "2"}
    yield {"source": "long", "case": "no"}
    yield {"source": "long", "shortfall": "yes"}
    yield {"source": "long", "time": "no"}  # the monitor's periods would count the table's rows


def refusable_pairs():
    """Pairs that the manual does not offer. Only a combination that has one may be refused."""
    for kind in KINDS:
        for name, verb in VERBS.items():
            if not verb.takes(KINDS[kind].abilities):
                yield {"kind": kind, "verb": name}
        if can(kind, Ability.CLASSES) or any(ROLES[r].holds_outcome for r in KINDS[kind].roles):
            yield {"kind": kind, "outputs": "2"}
        if any(ROLES[role].holds_outcome for role in KINDS[kind].roles):
            yield {"kind": kind, "source": "truth"}
    yield {"replicate": "yes", "case": "no"}
    yield {"prediction": "yes", "side_by_side": "yes"}
    yield {"shortfall": "yes", "level": "0.8"}
    yield from ({"verb": verb, "joint": "yes"} for verb in VERBS if verb != "fit")


MEANINGLESS = {frozenset(pair.items()) for pair in meaningless_pairs()}
REFUSABLE = {frozenset(pair.items()) for pair in refusable_pairs()} - MEANINGLESS


def pairs_in(combination):
    values = [(factor, combination[factor]) for factor in FACTORS if factor in combination]
    return set(map(frozenset, itertools.combinations(values, 2)))


def may_be_refused(combination):
    return bool(pairs_in(combination) & REFUSABLE)


def completed(start, generator, avoided, wanted=frozenset()):
    """`start` with a value for every other factor, or None if each way meets an avoided pair.

    A value is drawn from those that bring the most wanted pairs.
    """
    open_factors = [factor for factor in FACTORS if factor not in start]
    if not open_factors:
        return start

    # A factor with no choice left goes first, so that a dead end shows at once. Then the largest.
    allowed = {
        factor: [v for v in FACTORS[factor] if avoided.isdisjoint(pairs_with(start, factor, v))]
        for factor in open_factors
    }
    factor = min(open_factors, key=lambda f: (len(allowed[f]) > 1, -len(FACTORS[f])))

    def priority(value):
        gain = len(wanted.intersection(pairs_with(start, factor, value)))
        return gain, -generator.expovariate(FACTORS[factor][value])

    for value in sorted(allowed[factor], key=priority, reverse=True):
        if combination := completed(start | {factor: value}, generator, avoided, wanted):
            return combination
    return None


def pairs_with(combination, factor, value):
    return (frozenset((chosen, (factor, value))) for chosen in combination.items())


def every_pair():
    """Those of the largest factors first, since they settle how many combinations it takes."""
    factors = sorted(FACTORS, key=lambda factor: -len(FACTORS[factor]))
    return [
        frozenset(zip(two, values, strict=True))
        for two in itertools.combinations(factors, 2)
        for values in itertools.product(*(FACTORS[factor] for factor in two))
    ]


@functools.cache
def short_draw():
    """Combinations that hold every pair that can be stated.

    A combination that is refused tests nothing else, so it counts only for its refusable pair.
    """
    generator = random.Random(0)
    avoided = MEANINGLESS | REFUSABLE | SLOW | LARGE_FITS
    wanted = set(every_pair()) - MEANINGLESS - REFUSABLE
    combinations, verbs_with_page = [], set()

    def add(start, avoided):
        combination = completed(start, generator, avoided, wanted)
        if combination is None:
            return False
        page = "no"
        if not may_be_refused(combination):
            wanted.difference_update(pairs_in(combination))
            if combination["missing"] == "outcome" and combination["verb"] not in verbs_with_page:
                verbs_with_page.add(combination["verb"])
                page = "yes"
        combinations.append(combination | {"page": page, "seed": len(combinations)})
        return True

    for start in MIXED_METHODS:
        add(start, avoided)
    for pair in every_pair():
        start = dict(sorted(pair))
        if pair in wanted or pair in REFUSABLE:
            for fewer_avoided in (
                avoided,
                avoided - LARGE_FITS,
                MEANINGLESS | REFUSABLE,
                MEANINGLESS,
            ):
                if add(start, fewer_avoided):
                    break
    return combinations


def long_draw(count, seed):
    """Combinations at random. Few may be refused, and few are slow."""
    generator = random.Random(seed)
    for _ in range(count):
        avoided = MEANINGLESS
        if generator.random() > 0.1:
            avoided = avoided | REFUSABLE
        if (cost_draw := generator.random()) > 0.2:
            avoided = avoided | SLOW
        if cost_draw > 0.7:
            avoided = avoided | LARGE_FITS
        combination = completed({"verb": generator.choice(list(VERBS))}, generator, avoided)
        page = "yes" if generator.random() < 0.02 else "no"
        yield combination | {"page": page, "seed": generator.randrange(10**6)}


def name_of(combination):
    """Such as `verb=fit,kind=normal,by=yes,seed=3`."""
    stated = [f for f in FACTORS if combination[f] != next(iter(FACTORS[f]))]
    return ",".join(f"{factor}={combination[factor]}" for factor in (*stated, "page", "seed"))


def named(name):
    """The combination that `name_of` gave this name."""
    stated = dict(word.split("=") for word in name.split(","))
    defaults = {factor: next(iter(values)) for factor, values in FACTORS.items()}
    return defaults | stated | {"seed": int(stated["seed"])}
