"""What the laws need to know of each verb: how to call it, and how to read its result."""

import howsure
from howsure.forecasts.base import Ability
from howsure.roles import CONTEXT_ROLES


def verdict_in(metrics):
    """By `to_metrics()`: that of the whole, or else the worst of its parts."""
    passed, failed = (
        [metrics[word]]
        if word in metrics
        else [value for key, value in metrics.items() if key.endswith(f"/{word}")]
        for word in ("passed", "failed")
    )
    if any(failed):
        return "fail"
    return "pass" if passed and all(passed) else "unsure"


class Verb:
    saves = False  # whether its result is a file for `apply`
    apply_also_reads = ()
    needs_reference = False
    scores_the_reference = False  # so the rows with empty cells go there
    flags = ()  # for the command alone
    crossed_options = ()  # the factors of `draw.py` that are options of only some verbs
    odds = 20  # of being drawn where any verb would do

    def options(self, rows):
        return {}

    def reference_from(self, arrays):
        return arrays

    def verdict(self, result):
        return verdict_in(result.to_metrics())

    def word_for(self, verdict):
        """What its JSON calls a verdict."""
        return verdict

    def exit_code(self, verdict):
        return {"pass": 0, "fail": 1, "unsure": 3}[verdict]


class Audit(Verb):
    call = staticmethod(howsure.audit)
    reads_roles_of = "audit"
    crossed_options = ("delay", "baseline", "scale")
    flags = ("--gate", "--json", "result.json")
    headlines = (("PASS", "pass"), ("FAIL", "fail"), ("UNSURE", "unsure"))

    def takes(self, abilities):
        return bool(abilities & (Ability.PROBABILITIES | Ability.CLAIMS))

    def reference_from(self, arrays):
        columns = {}
        for role in filter(arrays.__contains__, CONTEXT_ROLES):
            columns |= arrays[role] if isinstance(arrays[role], dict) else {role: arrays[role]}
        return columns

    def rows_used(self, report):
        return [(r.model, r.output, r.rows) for r in report.results if r.group is None]


class Fit(Verb):
    call = staticmethod(howsure.fit)
    reads_roles_of = "fit"
    apply_also_reads = ("shortfall",)
    saves = True
    crossed_options = ("cross_fit",)
    odds = 1  # it is the slowest
    flags = ("-o", "saved.json")
    headlines = (
        ("PASS AFTER REPAIR", "pass"),
        ("FAIL AFTER REPAIR", "fail"),
        ("WORSE AFTER REPAIR", "fail"),
        ("UNSURE AFTER REPAIR", "unsure"),
        ("NOT CHECKED", "unsure"),
    )

    def takes(self, abilities):
        return bool(abilities & (Ability.PROBABILITIES | Ability.NUMBER))

    def exit_code(self, verdict):
        return 1 if verdict == "fail" else 0

    def rows_used(self, repair):
        return [(a.model, a.output, a.rows) for a in repair.story.accounts]


class Decide(Verb):
    call = staticmethod(howsure.decide)
    reads_roles_of = "decide"
    saves = True
    apply_also_reads = ("prediction",)
    crossed_options = ("delay",)
    flags = ("-o", "saved.json", "--json", "result.json")
    headlines = (
        ("SAFE RULE", "pass"),
        ("NO SAFE RULE", "unsure"),
        ("LOWEST-COST RULE", "pass"),
        ("NO COST RULE", "unsure"),
    )

    def takes(self, abilities):
        return bool(abilities & (Ability.PROBABILITIES | Ability.SPREAD | Ability.QUANTILES))

    def options(self, rows):
        of_numbers = not rows.values.keys() & {"prob", "classes"}
        return {"max_error": 0.3} | ({"within": 1} if of_numbers else {})

    def verdict(self, rule):
        return "pass" if rule.safe else "unsure"

    def rows_used(self, rule):
        return [(d.model, d.output, d.rows) for d in rule.decisions]


class Monitor(Verb):
    call = staticmethod(howsure.monitor)
    reads_roles_of = "monitor"
    needs_reference = True
    flags = ("--gate", "--json", "result.json")
    headlines = (("NO ALARM", "pass"), ("ALARM", "fail"), ("UNSURE", "unsure"))

    def takes(self, abilities):
        return bool(abilities & (Ability.PROBABILITIES | Ability.CLAIMS))

    def options(self, rows):
        if "time" in rows.values:
            return {"every": "4d", "delay": "0", "as_of": "2024-04-30"}
        return {"every": str(len(rows) // 30), "delay": "0"}

    def rows_used(self, report):
        results = (r for r in report.to_dict()["results"] if r["group"] is None)
        return [(r["model"], r["output"], p["rows"]) for r in results for p in r["periods"]]


class Estimate(Verb):
    call = staticmethod(howsure.estimate)
    reads_roles_of = "estimate"
    needs_reference = True
    scores_the_reference = True
    flags = ("--gate", "--json", "result.json")
    headlines = (("FAMILIAR", "pass"), ("OUTSIDE", "fail"), ("SHIFTED", "unsure"))

    def takes(self, abilities):
        return bool(abilities & (Ability.PROBABILITIES | Ability.NUMBER))

    def word_for(self, verdict):
        return {"pass": "familiar", "fail": "outside", "unsure": "shifted"}[verdict]

    def rows_used(self, report):
        return [(r.model, r.output, r.reference_rows) for r in report.results if r.group is None]


VERBS = {
    "audit": Audit(),
    "fit": Fit(),
    "decide": Decide(),
    "monitor": Monitor(),
    "estimate": Estimate(),
}
