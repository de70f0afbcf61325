"""False alarms and power of the audit, by simulation: `python -m benchmarks.verdicts [RUNS]`."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import howsure
from benchmarks import scenarios as s
from howsure.auditing.findings.faults import MISCALIBRATION_CODES


def has(*codes):
    return lambda report: any(f.code in codes for r in report.results for f in r.findings)


def verdict(wanted):
    return lambda report: report.verdict == wanted


def names_the_bad_group(report):
    return [r.group["by"] for r in report.results if r.group and r.verdict == "fail"] == ["7"]


FOUND = "miscalibration found"
EVENTS = {
    "fails": verdict("fail"),
    "passes": verdict("pass"),
    "is unsure": verdict("unsure"),
    FOUND: has(*MISCALIBRATION_CODES),
    "any fault found": has(*MISCALIBRATION_CODES, "spread-uninformative"),
    "out of reference": has("out-of-reference"),
    "winner declared": lambda report: report.comparisons[0].real,
    "that group alone fails": names_the_bad_group,
}


class Trial(NamedTuple):
    name: str
    simulate: Callable
    event: str
    least: float = 0.0
    most: float = 1.0

    def rate(self, runs, seed=0):
        random, happened = np.random.default_rng(seed), EVENTS[self.event]
        return np.mean([happened(howsure.audit(**self.simulate(random))) for _ in range(runs)])


def false_alarm(name, simulate):
    return Trial(name, simulate, FOUND, most=0.08)


def power(name, simulate):
    return Trial(name, simulate, "fails", least=0.9)


def shifted(name, case, reference, **target):
    def simulate(random):
        return s.against_reference(random, case(random), reference(random))

    return Trial(name, simulate, "out of reference", **target)


KINDS = ("binary", "normal", "interval")
TRIALS = [
    *(
        Trial(f"Calibrated, {n:,} rows", lambda r, n=n: s.binary(r, n), "fails", most=0.05)
        for n in (50, 200, 1000, 5000, 20_000)
    ),
    Trial("Calibrated, 5,000 rows", lambda r: s.binary(r, 5000), "passes", least=0.9),
    Trial("Calibrated normal, 5,000 rows", lambda r: s.normal(r, 5000), "passes", least=0.9),
    *(
        false_alarm(f"40 days of 200 rows, correlated 0.4: {k}", lambda r, k=k: s.clustered(r, k))
        for k in KINDS
    ),
    false_alarm("The same days as clusters: binary", lambda r: s.clustered(r, "binary", "cluster")),
    false_alarm("The same days as clusters: normal", lambda r: s.clustered(r, "normal", "cluster")),
    *(
        false_alarm(f"{n:,} days, 20-day outcomes: {k}", lambda r, k=k, n=n: s.overlapping(r, k, n))
        for n in (1400, 100)
        for k in KINDS[:2]
    ),
    *(
        Trial(
            f"100 days, 20-day outcomes: {k}",
            lambda r, k=k: s.overlapping(r, k, 100),
            "is unsure",
            least=0.9,
        )
        for k in KINDS[:2]
    ),
    false_alarm("100 days, 20-day outcomes: always 50%", s.coin_on_overlapping),
    false_alarm(
        "1,400 days, 20-day outcomes: slow forecasts",
        lambda r: s.slow_forecasts(r, 1400, horizon=20),
    ),
    false_alarm("1,000 cases copied as 5 replicates", lambda r: s.copied(s.binary(r, 1000))),
    false_alarm("50 groups of 200: binary", lambda r: s.grouped(s.binary(r, 10_000))),
    false_alarm("50 groups of 200: normal", lambda r: s.grouped(s.normal(r, 10_000))),
    Trial("Ensemble of 5", s.ensemble, "any fault found", most=0.08),
    Trial("Rain ensemble with many ties", s.rain_ensemble, "any fault found", most=0.08),
    Trial("Count quantiles with many ties", s.count_quantiles, "any fault found", most=0.08),
    Trial(
        "Two equal agents, 5 seeds, 20-day outcomes", s.equal_agents, "winner declared", most=0.08
    ),
    Trial(
        "The same, with seeds of uneven quality",
        lambda r: s.equal_agents(r, seed_spread=0.7),
        "winner declared",
        most=0.08,
    ),
    power("Doubled logits, 5,000 rows", lambda r: s.binary(r, 5000, 2)),
    power("The same with a time column", lambda r: s.timed(s.binary(r, 5000, 2))),
    power("The same with slowly moving forecasts", lambda r: s.slow_forecasts(r, stretch=2)),
    power("Probabilities flipped in the last 40% of 5,000", lambda r: s.broken_midway(r, "binary")),
    power("sd a third in the last 40% of 5,000", lambda r: s.broken_midway(r, "normal")),
    power("sd 30% too small, 2,000 rows with times", lambda r: s.timed(s.normal(r, 2000, 0.7))),
    power("Says 99.9%, wrong 5% of the time, 500 rows", lambda r: s.nearly_certain(r, 500)),
    power("A third of a 1% risk, 50,000 rows", s.understated_risk),
    power("Says 92%, right 62%, on 8% of 100,000 rows", s.bad_pocket),
    Trial(
        "One of 20 groups has tripled logits", s.one_bad_group, "that group alone fails", least=0.9
    ),
    power("Sign reversed, 3,000 rows", s.backwards),
    power("One width for errors that grow, 3,000 rows", s.one_width),
    power("0.8% of misses are 40 sd: normal", lambda r: s.as_normal(s.huge_misses(r))),
    Trial(
        "0.8% of misses are 40 sd: interval",
        lambda r: s.as_band(s.huge_misses(r)),
        FOUND,
        least=0.9,
    ),
    Trial("The same interval", lambda r: s.as_band(s.huge_misses(r)), "fails", most=0.05),
    power(
        "1% quantile breached 2.3%, 4,000 days",
        lambda r: s.as_quantile(r.normal(size=4000), 0.01, -2),
    ),
    Trial(
        "0.1% quantile, 500 days",
        lambda r: s.as_quantile(r.normal(size=500), 0.001, -3.09),
        "passes",
        most=0.05,
    ),
    Trial("Constant 5% quantile of GARCH returns", s.constant_var, "fails", least=0.8),
    power("Errors tripled in the last 7% of 5,000", s.broken_lately),
    power("The same with 10-day outcomes", lambda r: s.broken_lately(r, horizon=10)),
    Trial("Doubled logits, 200 days", lambda r: s.timed(s.binary(r, 200, 2)), FOUND, least=0.75),
    false_alarm(
        "1% quantile of 10-day outcomes, 4,000 days",
        lambda r: s.as_quantile(s.overlapping_shocks(r, 4000, 10), 0.01, -2.326),
    ),
    Trial(
        "Errors with long memory, d = 0.3",
        lambda r: s.timed(s.as_normal(s.long_memory(r))),
        "fails",
        most=0.2,
    ),
    false_alarm("Outcomes in whole degrees, sd 2", s.gauged),
    false_alarm("Rare risks in whole percents", s.whole_percents),
    shifted("One GARCH process", lambda r: s.garch(r, 250), lambda r: s.garch(r, 5000), most=0.1),
    shifted(
        "GARCH, volatility doubled",
        lambda r: 2 * s.garch(r, 250),
        lambda r: s.garch(r, 5000),
        least=0.85,
    ),
    shifted(
        "Student-t(3) against normal",
        lambda r: r.standard_t(3, 250) / 3**0.5,
        lambda r: r.normal(size=5000),
        least=0.85,
    ),
]


def main(runs, only):
    print(f"| Simulation | Counted | Share of {runs} runs | Target |\n|---|---|---|---|")
    missed = 0
    for trial in TRIALS:
        if only in trial.name:
            rate = trial.rate(runs)
            target = f"≥ {trial.least:.0%}" if trial.least else f"≤ {trial.most:.0%}"
            met = trial.least <= rate <= trial.most
            missed += not met
            cells = trial.name, trial.event, f"{rate:.1%}", target + " MISSED" * (not met)
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 400, " ".join(sys.argv[2:])))
