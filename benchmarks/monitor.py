"""Measure the monitor's false alarms and delays by simulation, and how it scales.

    python benchmarks/monitor.py [SECTION ...] [--runs N] [--flights FILE]

Unless a case says otherwise: 200 rows a day, normal errors correlated at 0.05 within a day, a
reference of 90 days, and 250 healthy days. Each run draws a reference of its own.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import expit, logit, ndtr, ndtri

import howsure

FIRST_DAY = np.datetime64("2024-01-01")
TO_80 = ndtri(0.95) / ndtri(0.9)  # errors this much larger take a 90% interval to 80%
TAILS = {"tail": 0.035, "tail 3": 0.03, "tail 2.5": 0.025}


@dataclass(frozen=True)
class World:
    """`memory` is the correlation of one day's shared error with the next day's.

    `varied` forecasts have a centre from 1 to 10, and errors in proportion to it. `sure` is the
    share of probabilities at 1% or 99%, and `lacking` the share of outcomes lost by chance.
    """

    kind: str = "interval"
    rows: int = 200
    correlation: float = 0.05
    memory: float = 0.0
    storms: float = 0.0
    uneven: bool = False
    groups: int = 1
    base_logit: float = 0.0
    reference_days: int = 90
    reference_rows: int | None = None
    level: float = 0.9
    quantiles: tuple[float, ...] = ()
    varied: bool = False
    sure: float = 0.0
    lacking: float = 0.0
    cleaned: bool = False  # whether the reference has lost its rows with no outcome

    @property
    def roles(self) -> dict[str, Any]:
        by = {"by": "group"} if self.groups > 1 else {}
        extra = {
            "interval": {"level": self.level},
            "ensemble": {"members": "m*"},
            "quantiles": {"quantiles": "q*"},
        }
        return by | extra.get(self.kind, {})

    def errors(self, rng: np.random.Generator, days: int) -> tuple[np.ndarray, ...]:
        """Each row's day, its group, and its error, which is standard normal but for storms."""
        sizes = np.full(days, self.rows)
        if self.uneven:
            sizes = rng.poisson(self.rows * rng.lognormal(-0.5, 1, days))
        day = np.repeat(np.arange(days), sizes)
        group = rng.integers(self.groups, size=len(day))
        fresh = rng.normal(size=(self.groups, days + 100)) * np.sqrt(1 - self.memory**2)
        shared = lfilter([1], [1, -self.memory], fresh)[:, 100:][group, day]
        row_noise = rng.normal(size=len(day))
        error = np.sqrt(self.correlation) * shared + np.sqrt(1 - self.correlation) * row_noise
        if self.storms:  # each day has a scale of its own; over all days, 90% stay inside
            error *= rng.lognormal(0, self.storms, days)[day]
            sample = rng.normal(size=100_000) * rng.lognormal(0, self.storms, 100_000)
            error *= ndtri(0.95) / np.quantile(np.abs(sample), 0.9)
        return day, group, error

    def log(
        self,
        rng: np.random.Generator,
        days: int,
        fault: str = "",
        start: int = 0,
        stop: int = 10**9,
    ) -> pl.DataFrame:
        """The fault holds from day `start` up to day `stop`."""
        day, group, error = self.errors(rng, days)
        faulty = (day >= start) & (day < stop)
        columns: dict[str, Any] = {"date": FIRST_DAY + day, "group": group}
        stated = self.probabilities if self.kind == "binary" else self.numbers
        log = pl.DataFrame(columns | stated(rng, error, fault, faulty))
        lost = np.zeros(len(day), dtype=bool)
        if fault == "unreported":  # so many of the misses that 90% of the rest are hits
            lost = faulty & (np.abs(error) > ndtri(0.9)) & (rng.random(len(day)) < 5 / 9)
        if self.lacking:  # some days lose more than others
            lost |= rng.random(len(day)) < self.lacking * rng.gamma(10, 0.1, days)[day]
        return log.with_columns(outcome=pl.when(pl.Series(~lost)).then("outcome"))

    def probabilities(
        self, rng: np.random.Generator, error: np.ndarray, fault: str, faulty: np.ndarray
    ) -> dict[str, np.ndarray]:
        prob = truth = expit(rng.normal(self.base_logit, 1, len(error)))
        if self.sure or fault == "sure":
            # Where the healthy model is never sure, its sureness comes with the fault.
            sure = rng.random(len(error)) < (self.sure or 0.1 * faulty)
            prob = truth = np.where(sure, np.where(truth > 0.5, 0.99, 0.01), truth)
            if fault == "sure":
                truth = np.where(sure & faulty, truth.clip(0.15, 0.85), truth)
        changed = {"bold": expit(2 * logit(truth)), "biased": truth + 0.1}.get(fault, prob)
        prob = np.where(faulty, np.minimum(changed, 1), prob)
        return {"prob": prob, "outcome": ndtr(error) < truth}

    def numbers(
        self, rng: np.random.Generator, error: np.ndarray, fault: str, faulty: np.ndarray
    ) -> dict[str, np.ndarray]:
        size = len(error)
        changed = {"wider": error * TO_80, "calmer": error / 2, "shifted": error + 0.5}
        changed["unreported"] = changed["wider"]
        if fault in TAILS:  # the top few land far out, and the rest stay as they are
            changed[fault] = np.where(error > ndtri(1 - TAILS[fault]), 9, error)
        if fault == "huge":
            changed[fault] = np.where(rng.random(size) < 0.006, 50 * np.sign(error), error)
        centre = rng.uniform(1, 10, size) if self.varied else np.zeros(size)
        sd = 0.2 * centre if self.varied else np.ones(size)
        outcome = centre + sd * np.where(faulty, changed.get(fault, error), error)
        if fault == "reversed":  # and wide enough to cover as stated
            centre, sd = np.where(faulty, 11 - centre, centre), np.where(faulty, 5.0, sd)
        elif fault == "one width":
            sd = np.where(faulty, 1.25, sd)
        elif fault == "all or nothing":
            sd = np.where(faulty, 1000.0 * (rng.random(size) < self.level), sd)
        if self.kind == "ensemble":
            columns = {f"m{index}": centre + sd * rng.normal(size=size) for index in range(9)}
        elif self.kind == "normal":
            columns = {"mean": centre, "sd": sd}
        elif self.kind == "quantiles":
            columns = {f"q{level}": centre + sd * ndtri(level) for level in self.quantiles}
        else:
            half = sd * ndtri((1 + self.level) / 2)
            columns = {"lower": centre - half, "upper": centre + half}
        return columns | {"outcome": outcome}

    def watch(self, rng: np.random.Generator, log: pl.DataFrame, **options: Any) -> Any:
        earlier = replace(self, rows=self.reference_rows or self.rows)
        reference = earlier.log(rng, self.reference_days)
        reference = reference.drop_nulls() if self.cleaned else reference
        options = {"every": "1d", "delay": 0} | self.roles | options
        return howsure.monitor(log, reference=reference, **options)


@dataclass(frozen=True)
class Inputs:
    """Probabilities that follow the first of 20 features. Outcomes stop with the reference.

    `weekend` moves every feature by so many sd. A share `correlation` of each one's variance is
    common to a day, has the given `memory`, and has Student-t tails with `tails` degrees of
    freedom. The last two are categories. `calendar` adds features that tell the time.
    """

    rows: int = 200
    weekend: float = 0.0
    correlation: float = 0.0
    memory: float = 0.0
    tails: float = 1000.0
    calendar: bool = False

    def table(self, rng: np.random.Generator, days: int) -> pl.DataFrame:
        is_weekend = np.arange(days) % 7 >= 5
        sizes = np.where(is_weekend & (self.weekend > 0), self.rows // 2, self.rows)
        day = np.repeat(np.arange(days), sizes)
        fresh = rng.standard_t(self.tails, (20, days + 100)) * np.sqrt(1 - self.memory**2)
        shared = lfilter([1], [1, -self.memory], fresh)[:, 100:][:, day]
        x = np.sqrt(self.correlation) * shared + self.weekend * is_weekend[day]
        x += np.sqrt(1 - self.correlation) * rng.normal(size=x.shape)
        prob = expit(x[0] - 1)
        x[1], x[2], x[3] = np.exp(x[1]), 20 + 5 * x[2], np.maximum(x[3] - 1, 0)
        table = pl.DataFrame(
            {"date": FIRST_DAY + day, "prob": prob, "outcome": rng.random(len(day)) < prob}
            | {f"x{index}": values for index, values in enumerate(x)}
        )
        table = table.with_columns(
            x18=pl.format("shop {}", pl.col("x18").round().cast(int)),
            x19=pl.format("user {}", (300 * pl.col("x19").clip(-9, 9).exp()).cast(int)),
        )
        if self.calendar:
            date = pl.col("date").dt
            table = table.with_columns(
                x_day=day,
                x_age=day + 30 * x[4],
                x_row=pl.int_range(pl.len()),
                x_date="date",
                x_weekday=date.weekday(),
                x_month=date.month(),
                x_month_name=date.strftime("%B"),
            )
        return table

    def watch(self, seed: int, days: int, fault: pl.Expr | None = None, start: int = 0) -> Any:
        """After 90 reference days. From the log's day `start`, `fault` replaces its column."""
        table = self.table(np.random.default_rng([4, seed]), 90 + days)
        in_log, faulty = (pl.col("date") >= FIRST_DAY + 90 + day for day in (0, start))
        log = table.filter(in_log).drop("outcome")
        if fault is not None:
            name = fault.meta.output_name()
            log = log.with_columns(pl.when(faulty).then(fault).otherwise(name).alias(name))
        return howsure.monitor(log, reference=table.filter(~in_log), every="1d", features="x*")


def shift_delays(inputs: Inputs, fault: pl.Expr, runs: int, healthy: int = 30) -> np.ndarray:
    """As `delays`, within 15 days."""
    days_to_alarm = []
    for run in range(runs):
        start = healthy + run % 7
        alarms = inputs.watch(run, start + 15, fault, start).alarms
        raised = [day_of(alarm.start) - 90 - start + 1 for alarm in alarms]
        days_to_alarm.append(min((day for day in raised if day > 0), default=np.inf))
    return np.array(days_to_alarm)


def day_of(moment: Any) -> int:
    return int((np.datetime64(moment, "D") - FIRST_DAY).astype(int))


def false_alarms(world: World, runs: int, days: int = 250) -> float:
    """The share of healthy runs with any alarm."""
    generators = (np.random.default_rng([1, run]) for run in range(runs))
    return float(np.mean([bool(world.watch(g, world.log(g, days)).alarms) for g in generators]))


def delays(world: World, fault: str, runs: int, healthy: int = 50, days: int = 60) -> np.ndarray:
    """The faulty days up to and including the one that raised the alarm; infinite if none did.

    Only alarms about the outcomes count.
    """
    days_to_alarm = []
    for run in range(runs):
        rng = np.random.default_rng([2, run])
        report = world.watch(rng, world.log(rng, healthy + days, fault, healthy), shifts=False)
        raised = [day_of(alarm.start) - healthy + 1 for alarm in report.alarms]
        days_to_alarm.append(min((day for day in raised if day > 0), default=np.inf))
    return np.array(days_to_alarm)


def late_misses(runs: int, lag: int = 5) -> tuple[int, int, int]:
    """Misses report `lag` days late. Counts alarms, provisional periods, and bounds that fail."""
    world, alarms, provisional, outside = World(), 0, 0, 0
    for run in range(runs):
        rng = np.random.default_rng([3, run])
        final = world.log(rng, 40)
        missed = pl.col("outcome").abs() > pl.col("upper")
        waiting = missed & (pl.col("date") > pl.col("date").max() - pl.duration(days=lag))
        so_far = final.with_columns(outcome=pl.when(~waiting).then("outcome"))
        report = world.watch(rng, so_far, delay=f"{lag}d")
        young = report.to_frame().filter("provisional")
        coverage = final.group_by("date").agg(final=(~missed).mean()).sort("date")["final"]
        coverage = coverage.tail(young.height)
        alarms += sum(alarm.start >= young["start"][0] for alarm in report.alarms)
        provisional += young.height
        outside += int(((coverage < young["low"] - 1e-9) | (coverage > young["high"] + 1e-9)).sum())
    return alarms, provisional, outside


Q99, Q999 = (World("quantiles", quantiles=(level,)) for level in (0.99, 0.999))
FAN = World("quantiles", quantiles=(0.01, 0.05, 0.5, 0.95, 0.99))
VARIED, SURE = World("normal", varied=True), World("binary", sure=0.1)
LASTING: dict[str, Any] = {"correlation": 0.2, "memory": 0.9}
HEALTHY = {
    "90% interval": World(),
    "normal": World("normal"),
    "probability": World("binary"),
    "ensemble of 9": World("ensemble"),
    "rare event, 1%": World("binary", base_logit=-5),
    "one row a day": World("binary", rows=1),
    "5 rows a day": World(rows=5),
    "days of very uneven size": World("normal", uneven=True),
    "log days 10 times the reference's": World(reference_rows=20),
    "log days a tenth of the reference's": World(rows=20, reference_rows=200),
    "days correlated at 0.5": World("normal", memory=0.5),
    "days correlated at 0.8": World("normal", memory=0.8),
    "stormy days (daily scale varies by 30%)": World(storms=0.3),
    "rows correlated at 0.3": World(correlation=0.3),
    "rows correlated at 0.2, and days at 0.9": World(**LASTING),
    "the same, normal": World("normal", **LASTING),
    "the same, probability": World("binary", **LASTING),
    "the same, 99% quantile": replace(Q99, **LASTING),
    "20 groups": World(groups=20),
    "reference of 14 days": World(reference_days=14),
    "99% interval": World(level=0.99),
    "five quantiles, 1% to 99%": FAN,
    "99% quantile": Q99,
    "99% quantile, one row a day": replace(Q99, rows=1),
    "99% quantile, rows correlated at 0.3": replace(Q99, correlation=0.3),
    "99.9% quantile": Q999,
    "99.9% quantile, rows correlated at 0.3": replace(Q999, correlation=0.3),
    "normal, centre and spread vary": VARIED,
    "the same, days correlated at 0.5": replace(VARIED, memory=0.5),
    "the same, 5 rows a day": replace(VARIED, rows=5),
    "the same, ensemble of 9": replace(VARIED, kind="ensemble"),
    "99% quantile, centre and spread vary": replace(Q99, varied=True),
    "a tenth of probabilities at 1% or 99%": SURE,
    "the same, rows correlated at 0.3": replace(SURE, correlation=0.3),
    "20% of outcomes missing": World(lacking=0.2),
    "the same, reference cleaned of them": World(lacking=0.2, cleaned=True),
    "1% missing, reference cleaned of them": World(lacking=0.01, cleaned=True),
}
FAULTS = {
    "coverage falls to 80%": (World(), "wider", 50),
    "the same, after 1,000 days": (World(), "wider", 1000),
    "the same, normal forecast": (World("normal"), "wider", 50),
    "the same, reference of 14 days": (World(reference_days=14), "wider", 50),
    "errors halve": (World(), "calmer", 50),
    "outcomes shift by half an sd": (World("normal"), "shifted", 50),
    "99% quantile exceeded 3.5% of the time": (Q99, "tail", 50),
    "the same, as the last of five quantiles": (FAN, "tail", 50),
    "logits double": (World("binary"), "bold", 50),
    "probabilities 10 points high": (World("binary"), "biased", 50),
}
HIDDEN_FAULTS = {
    "coverage falls to 80%, and the new misses never report": (World(), "unreported", 50),
    "the same, beside 20% missing by chance": (World(lacking=0.2), "unreported", 50),
    "a tenth of rows say 99% and are right 85% of the time": (SURE, "sure", 50),
    "the same, where none was sure before": (World("binary"), "sure", 50),
    "the sign is reversed": (VARIED, "reversed", 50),
    "one width for errors that grow tenfold": (World(varied=True), "one width", 50),
    "the interval is everything or nothing": (World(), "all or nothing", 50),
    "0.6% of outcomes lie 50 sd out": (World("normal"), "huge", 50),
    "99% quantile exceeded 3% of the time": (Q99, "tail 3", 50),
    "99% quantile exceeded 2.5% of the time": (Q99, "tail 2.5", 50),
}

WEEKLY = Inputs(weekend=1.0, correlation=0.05, calendar=True)
HEALTHY_INPUTS = {
    "independent rows": Inputs(),
    "weekends 1 sd apart, and features that count the days": WEEKLY,
    "5 rows a day": Inputs(rows=5, calendar=True),
    "rows correlated at 0.2, and days at 0.9": Inputs(rows=50, **LASTING),
    "days with heavy tails": Inputs(rows=50, correlation=0.1, tails=3),
    "one value for a whole day, days correlated at 0.7": Inputs(20, correlation=1, memory=0.7),
}
SHIFTS = {
    "the probability sticks at 0.97": pl.col("prob") * 0 + 0.97,
    "a feature goes empty": pl.col("x5") + None,
    "a feature is filled with 0": pl.col("x5") * 0,
    "a skewed feature is 100 times as large": pl.col("x1") * 100,
    "a centred feature is a hundredth": pl.col("x5") / 100,
    "Celsius becomes Fahrenheit": pl.col("x2") * 1.8 + 32,
    "a feature that is mostly 0 is 100 times as large": pl.col("x3") * 100,
    "a count of days becomes one of hours": pl.col("x_day") * 24,
    "a category is renamed": pl.col("x18").replace("shop 0", "main shop"),
    "a feature moves by one sd": pl.col("x5") + 1,
}


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def show_healthy(options: argparse.Namespace) -> bool:
    print_row("Healthy log", "Runs with a false alarm")
    shares = {}
    for name, world in HEALTHY.items():
        shares[name] = false_alarms(world, options.runs)
        print_row(name, f"{shares[name]:.1%}")
    print_row("90% interval, 1,000 days", f"{false_alarms(World(), options.runs, 1000):.1%}")
    return max(shares.values()) <= 0.1


def show_delays(faults: dict[str, tuple[World, str, int]], runs: int) -> list[float]:
    """Returns the medians."""
    print_row("Fault", "Median days", "9 in 10 within", "Caught in 60 days")
    medians = []
    for name, (world, fault, healthy) in faults.items():
        days_to_alarm = delays(world, fault, runs, healthy)
        median, most = np.quantile(days_to_alarm, [0.5, 0.9], method="higher")
        print_row(name, f"{median:g}", f"{most:g}", f"{np.isfinite(days_to_alarm).mean():.1%}")
        medians.append(median)
    return medians


def show_faults(options: argparse.Namespace) -> bool:
    medians = show_delays(FAULTS, options.runs)
    return max(medians[:3]) <= 7 and max(medians[-2:]) <= 60


def show_hidden(options: argparse.Namespace) -> bool:
    return max(show_delays(HIDDEN_FAULTS, options.runs)) <= 30


def show_steady(options: argparse.Namespace) -> bool:
    print_row("Healthy forecasts and 20 features", "Runs with a false alarm")
    shares = []
    for name, inputs in HEALTHY_INPUTS.items():
        shares.append(np.mean([bool(inputs.watch(run, 250).alarms) for run in range(options.runs)]))
        print_row(name, f"{shares[-1]:.1%}")
    return max(shares) <= 0.05


def show_shifts(options: argparse.Namespace) -> bool:
    print_row("Shift", "Median days", "Slowest", "With weekends 1 sd apart", "Slowest")
    slowest = []
    for name, fault in SHIFTS.items():
        plain = shift_delays(Inputs(calendar=True), fault, options.runs)
        weekly = shift_delays(WEEKLY, fault, options.runs)
        figures = np.median(plain), plain.max(), np.median(weekly), weekly.max()
        print_row(name, *(f"{days:g}" for days in figures))
        slowest.append(plain.max())
    return max(slowest) <= 3


def show_late(options: argparse.Namespace) -> bool:
    alarms, provisional, outside = late_misses(options.runs)
    print(f"{provisional} provisional periods: {alarms} alarms, {outside} bounds that missed.")
    return provisional > 0 and not alarms and not outside


def cpu_seconds(call: Any) -> float:
    """Summed over threads, so that a small log's single part is compared fairly with many."""
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=3))


def show_scaling(options: argparse.Namespace) -> bool:
    def seconds(world: World) -> float:
        rng = np.random.default_rng(0)
        log, reference = world.log(rng, 100), replace(world, rows=world.rows // 3).log(rng, 30)
        call = partial(howsure.monitor, log, reference=reference, every="1d", **world.roles)
        return cpu_seconds(call)

    pairs = {
        f"{kind}, 1e6 to 1e7 rows": (World(kind, 10**4), World(kind, 10**5))
        for kind in ("interval", "normal", "binary", "ensemble")
    }
    pairs["100 to 1,000 groups, 1e6 rows"] = tuple(World(rows=10**4, groups=g) for g in (100, 1000))
    print_row("Log", "CPU seconds", "Tenfold", "Ratio")
    ratios = []
    for name, worlds in pairs.items():
        small, large = map(seconds, worlds)
        ratios.append(large / small)
        print_row(name, f"{small:.2f}", f"{large:.2f}", f"{ratios[-1]:.1f}")
    small, large = (adapting_seconds(rows) for rows in (10**6, 10**7))
    print_row("--adapt, 1e6 to 1e7 rows", f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}")
    return max(*ratios, large / small) <= 13


def adapting_seconds(rows: int) -> float:
    world, rng = World("normal", rows // 1000), np.random.default_rng(0)
    repair, log = howsure.fit(world.log(rng, 5), method="conformal"), world.log(rng, 1000)
    return cpu_seconds(partial(repair.apply, log, adapt=True, delay="1d"))


def show_streaming(options: argparse.Namespace) -> bool:
    world, rng = World(rows=10**4), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "log").mkdir()
        world.log(rng, 90).write_parquet(folder / "reference.parquet")
        for part in range(100):
            later = pl.col("date") + pl.duration(days=100 * part)
            world.log(rng, 100).with_columns(later).write_parquet(folder / f"log/{part}.parquet")
        command = "-m howsure monitor log --reference reference.parquet --every 1d --level 0.9"
        subprocess.run(
            [sys.executable, *command.split()], cwd=folder, check=True, capture_output=True
        )
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    taken, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3
    print(f"1e8 rows of Parquet in 10,000 periods: {taken:.0f} CPU seconds, peak {peak:,.0f} MB.")
    return peak < 1500


def flights_coverage(path: Any, **options: Any) -> tuple[float, list[float]]:
    """From May on, overall and by month, with a repair that is fitted on the flights before."""
    flights = pl.read_csv(path, try_parse_dates=True)
    early = pl.col("time").dt.month() < 5
    repair = howsure.fit(flights.filter(early).drop_nulls("delay"), outcome="delay", level=0.9)
    applied = repair.apply(flights.filter(~early), **options).drop_nulls("delay")
    inside = pl.col("delay").is_between("delay_lower", "delay_upper").mean()
    months = applied.group_by(pl.col("time").dt.month()).agg(inside).sort("time")
    return applied.select(inside).item(), months["delay"].to_list()


def show_flights(options: argparse.Namespace) -> bool:
    if options.flights is None:
        print("Skipped: give --flights, with the columns time, delay, lower and upper.")
        return True
    print_row("Intervals", "Coverage", "Worst month", "Best month")
    coverage_by_delay = {}
    for delay in (None, "1d", "30d"):
        coverage_by_delay[delay] = flights_coverage(options.flights, adapt=bool(delay), delay=delay)
        overall, months = coverage_by_delay[delay]
        print_row(delay or "static", *(f"{x:.1%}" for x in (overall, min(months), max(months))))
    (overall, daily), (_, monthly) = coverage_by_delay["1d"], coverage_by_delay["30d"]
    return 0.89 <= overall <= 0.91 and min(daily) >= 0.87 and min(monthly) >= 0.82


SECTIONS = {
    "streaming": show_streaming,  # first: a child's peak memory starts from its parent's
    "healthy": show_healthy,
    "faults": show_faults,
    "hidden": show_hidden,
    "steady": show_steady,
    "shifts": show_shifts,
    "late": show_late,
    "flights": show_flights,
    "scaling": show_scaling,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--flights", metavar="FILE", help="forecasts of the 2013 New York flights")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    met = []
    for name in options.sections or SECTIONS:
        print(f"\n{name}")
        met.append(SECTIONS[name](options))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
