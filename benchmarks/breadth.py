"""Time every verb on every kind and layout, at a small and a ten times larger size.

    python benchmarks/breadth.py [growth] [targets] [memory] [--only WORD ...]

`growth` and `targets` run by default. `--only` keeps the lines whose names have all the words, as
in `--only groups fit`. The races need benchmarks/requirements.txt, and `memory` writes 2 GB to the
temporary folder. The exit code is 1 if a figure misses its target.
"""

import argparse
import compileall
import gc
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from multiprocessing import get_context, set_forkserver_preload
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl
import shapes
import speed
from speed import print_row

import howsure
from howsure.cli.main import main as howsure_command
from howsure.roles import flag

VERBS = ("audit", "fit", "apply", "monitor", "decide", "estimate")
WAYS = ("python", "command")
FEWER_VERBS = {
    "pit": ("audit", "monitor"),
    "point": ("fit", "apply"),
    "base-rate": ("apply",),
    **dict.fromkeys(("cost", "each-side"), ("decide",)),
    **dict.fromkeys(("scale", "reruns", "baseline"), ("audit",)),
}
MOST_GROWTH = 13
LEAST_MB = 16  # below this, a peak tells more of the allocator than of the job
HOWSURE = [sys.executable, "-m", "howsure"]
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/predictions.csv"


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


@dataclass(frozen=True)
class Job:
    """A verb, on a table in the working folder. Python is given a frame, unless `on_files`."""

    verb: str
    path: str
    options: dict[str, Any]
    on_files: bool

    @classmethod
    def all_of(cls, sample: shapes.Sample, name: str = "table") -> dict[str, "Job"]:
        path = sample.path or f"{name}.parquet"
        if not sample.path:
            sample.table.write_parquet(path)
        timed = any(dtype.is_temporal() for dtype in sample.table.dtypes)
        verb_options = {
            "monitor": {"reference": path, "every": "4w" if timed else len(sample.table) // 13},
            "decide": {"max_error": 0.3} | ({} if sample.events else {"within": 2}),
            "estimate": {"reference": path},
        }
        jobs = {}
        for verb in VERBS:
            roles = {} if verb == "apply" else sample.roles
            options = roles | verb_options.get(verb, {}) | sample.more.get(verb, {})
            options = {name: value for name, value in options.items() if value is not None}
            jobs[verb] = cls(verb, path, options, bool(sample.path))
        return jobs

    def arguments(self) -> list[str]:
        flags = []
        for name, value in self.options.items():
            if name == "costs":
                flags += [f"--cost={kind}={amount}" for kind, amount in value.items()]
            else:
                flags.append(flag(name) if value is True else f"{flag(name)}={value}")
        repair = ["repair.json"] * (self.verb == "apply")
        output = {"fit": ["-o", "repair.json"], "apply": ["-o", "out.parquet"]}.get(self.verb, [])
        return [self.verb, *repair, self.path, *flags, *output]

    def in_python(self) -> Callable[[], Any]:
        data = self.path if self.on_files else pl.read_parquet(self.path)
        if self.verb == "apply":
            return partial(howsure.load("repair.json").apply, data, **self.options)
        options = self.options | ({"reference": data} if "reference" in self.options else {})
        return partial(getattr(howsure, self.verb), data, **options)


def apart(function: Callable[..., Any], *arguments: Any, start: str = "forkserver") -> Any:
    """In a new process, whose heap and peak no earlier job has touched."""
    with ProcessPoolExecutor(1, get_context(start)) as pool:
        return pool.submit(function, *arguments).result()


def cost_of(job: Job, way: str) -> Cost:
    """Without start-up, which would hide growth, and the memory that was held before."""
    warnings.simplefilter("ignore")
    call = job.in_python() if way == "python" else partial(howsure_command, job.arguments())
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        gc.collect()  # or a collection of earlier jobs' objects may fall within this one
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        start, cpu = time.perf_counter(), time.process_time()
        result = call()
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert way == "python" or result in (0, 3), job  # 3: no threshold is safe
    if (way, job.verb) == ("python", "fit"):
        result.save("repair.json")
    return Cost(seconds, cpu, (peak - before) / 1024)


def cost_of_process(command: list[str]) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    seconds = time.perf_counter() - start
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


@contextmanager
def new_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def print_header(*names: str) -> None:
    print_row(list(names))
    print_row(["---"] + ["---:"] * (len(names) - 1))


Wanted = Callable[[str], bool]


def small_and_large(sized: dict[Path, dict[str, Job]], verb: str, way: str) -> tuple[Cost, Cost]:
    """The small one runs twice, since what a first call sets up would hide growth too."""
    costs, peak = [], 0.0
    for folder in (next(iter(sized)), *sized):
        with chdir(folder):
            cost = cost_of(sized[folder][verb], way)
        costs.append(cost._replace(megabytes=(peak := peak + cost.megabytes)))
    return costs[1], costs[2]


def growth(wanted: Wanted) -> bool:
    lines = []
    for (axis, name), (size, make) in shapes.SHAPES.items():
        verbs = FEWER_VERBS.get(name, VERBS)
        runs = [run for run in product(verbs, WAYS) if wanted(" ".join((axis, name, *run)))]
        if not runs:
            continue
        print(f"Timing {axis} {name}", file=sys.stderr)
        with new_folder():
            sized = {}
            for count in (size, 10 * size):
                (folder := Path(str(count)).absolute()).mkdir()
                with chdir(folder):
                    sized[folder] = Job.all_of(sample := make(count))
            if {"fit", "apply"} & {verb for verb, _ in runs} == {"apply"}:
                apart(small_and_large, sized, "fit", "python")
            costs = [apart(small_and_large, sized, *run) for run in runs]
        values = sample.table.height * sample.table.width
        for (verb, way), (small, large) in zip(runs, costs, strict=True):
            pairs = 10 * (10 * size - 1) / (size - 1) if (axis, verb) == ("models", "audit") else 10
            slower = large.cpu / small.cpu
            larger = max(large.megabytes, LEAST_MB) / max(small.megabytes, LEAST_MB)
            excess = max(slower, larger) / (MOST_GROWTH * pairs / 10)
            cells = [
                f"{axis} {name} {verb} {way}",
                f"{10 * size:,}",
                f"{large.seconds:.2f}",
                f"{large.cpu / values * 1e9:,.0f}",
                f"{slower:.1f}",
                f"{large.megabytes:,.0f}",
                f"{larger:.1f}",
                "missed" * (excess > 1),
            ]
            lines.append((excess, cells))
    print_header("Job", "Size", "Seconds", "CPU ns a value", "CPU growth", "MB", "MB growth", "")
    for _, cells in sorted(lines, reverse=True):
        print_row(cells)
    return all(excess <= 1 for excess, _ in lines)


class Figure(NamedTuple):
    """What something takes as a multiple of something else, by the clock and in CPU time."""

    title: str
    ratio: float
    most: float
    cpu_ratio: float | None = None


def compared(
    title: str, most: float, ours: Callable[[], Cost], other: Callable[[], Cost], turns: int = 2
) -> Figure:
    """The ratio of the best times. The two alternate, so that both meet the same load."""
    both = zip(*((ours(), other()) for _ in range(turns)), strict=True)
    measured, base = (Cost(*map(min, zip(*costs, strict=True))) for costs in both)
    title = f"{title}: {measured.seconds:.2f} s and {base.seconds:.2f} s"
    return Figure(title, measured.seconds / base.seconds, most, measured.cpu / base.cpu)


def in_python(job: Job) -> Callable[[], Cost]:
    return partial(apart, cost_of, job, "python")


def as_process(*command: str) -> Callable[[], Cost]:
    return partial(cost_of_process, list(command))


def race(name: str) -> list[Figure]:
    job, (calls, ours, peer) = speed.JOBS[name], speed.raced(name, 3)
    figures = [Figure(f"{job.title}, against {job.peer}", ours / peer, 1 / job.target)]
    if name == "one_interval":
        figures.append(Figure(f"{job.title}, against 1,000 µs a row", ours, 1 / 20))
    if name == "groups":
        figures.append(
            Figure(f"{job.title}, against 100 MB", speed.peak_megabytes(calls.ours) / 100, 1)
        )
    return figures


def many_outputs(count: int) -> Iterator[Figure]:
    many = Job.all_of(shapes.outputs(count), "many")
    one = Job.all_of(shapes.outputs(1, 2000 * count), "one")
    for verb in ("audit", "fit"):
        title = f"`{verb}` of 2,000 rows × {count} outputs, against one output"
        yield compared(title, 5, in_python(many[verb]), in_python(one[verb]), 1)

    def two_audits() -> Cost:
        return Cost(*(2 * part for part in in_python(many["audit"])()))

    title = f"`monitor` of {count} outputs, against two audits"
    yield compared(title, 2, in_python(many["monitor"]), two_audits, 1)


def many_groups() -> Iterator[Figure]:
    for kind in ("binary", "normal"):
        sample = shapes.groups(kind, 1000, 10**6)
        job = Job.all_of(replace(sample, table=sample.table.drop("time")))["fit"]
        pooled = replace(job, options={k: v for k, v in job.options.items() if k != "by"})
        title = f"`fit` of 1e6 {kind} rows in 1,000 groups, against none"
        yield compared(title, 3, in_python(job), in_python(pooled), 1)


def many_classes() -> Iterator[Figure]:
    cost = in_python(Job.all_of(shapes.of_kind("multiclass", 10_000, 1000))["fit"])()
    yield Figure("`fit` of 10,000 rows × 1,000 classes, against 21 s", cost.seconds / 21, 1 / 4)


def many_files() -> Iterator[Figure]:
    for form in ("csv", "parquet"):
        jobs = [Job.all_of(shapes.files(form, n, 10**5 // n))["audit"] for n in (1000, 1)]
        title = f"`audit` of 1e5 rows in 1,000 {form} files, against one"
        commands = (as_process(*HOWSURE, *job.arguments()) for job in jobs)
        yield compared(f"{title}, by the command", 2, *commands, 3)
        most = 4.7 if form == "parquet" else 2  # a guard: the 3.9 that opening them costs, + 20%
        yield compared(f"{title}, in Python", most, *map(in_python, jobs), 3)


def start() -> Iterator[Figure]:
    def importing(names: str) -> Callable[[], Cost]:
        return as_process(sys.executable, "-c", f"import {names}")

    compileall.compile_dir(Path(howsure.__file__).parent, quiet=1)  # as an installer does
    audit, numpy = as_process(*HOWSURE, "audit", str(EXAMPLE)), importing("numpy")
    title = "`howsure audit` of the example, against importing NumPy and Polars"
    # A guard: 2.6, which is nearly all imports, + 20%.
    yield compared(title, 3.1, audit, importing("numpy, polars"), 7)
    yield compared("`import howsure`, against NumPy", 2, importing("howsure"), numpy, 7)
    yield compared("`howsure --help`, against NumPy", 2, as_process(*HOWSURE, "--help"), numpy, 7)


def diamonds_file() -> list[Figure]:
    warnings.simplefilter("ignore", howsure.HowsureWarning)
    old, _ = speed.diamonds(np.random.default_rng(0))
    howsure.fit(old, mean="mean", features="x_*").save("repair.json")
    megabytes = Path("repair.json").stat().st_size / 1e6
    return [Figure("The file of a repair of diamonds with features, against 1 MB", megabytes, 0.6)]


def one_row_of_a_rule() -> list[Figure]:
    sample = shapes.of_kind("binary", 10_000)
    rule = howsure.decide(sample.table, max_error=0.3, **sample.roles)
    repair = howsure.fit(sample.table, **sample.roles)
    rows = sample.table[:1000, ["p"]].to_dicts()

    def cost(answer: Callable[[Any], Any]) -> Cost:
        start, cpu = time.perf_counter(), time.process_time()
        for row in rows:
            answer(row)
        return Cost(time.perf_counter() - start, time.process_time() - cpu, 0)

    title = "`Rule.act` of one row, 1,000 times, against `Repair.probabilities`"
    return [compared(title, 2, partial(cost, rule.act), partial(cost, repair.probabilities), 20)]


def many_rules() -> Iterator[Figure]:
    jobs = Job.all_of(shapes.groups("binary", 500))
    title = "`decide` in 500 groups, with a time, against their audit"
    yield compared(title, 1.5, in_python(jobs["decide"]), in_python(jobs["audit"]))


def busy_machine() -> Iterator[Figure]:
    job = Job.all_of(shapes.outputs(70))["fit"]

    def with_blas(**threads: str) -> Cost:
        others = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
        with patch.dict(os.environ, others | threads, clear=True):
            return apart(cost_of, job, "python", start="spawn")

    title = "`fit` of 70 outputs beside a busy process, against one BLAS thread"
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield compared(title, 1.3, with_blas, partial(with_blas, OPENBLAS_NUM_THREADS="1"))
        finally:
            busy.kill()


TARGETS = {
    "race row probabilities": partial(apart, race, "one_probability"),
    "race row intervals": partial(apart, race, "one_interval"),
    "outputs 70": partial(many_outputs, 70),
    "outputs 700": partial(many_outputs, 700),
    "groups fit": many_groups,
    "groups decide": many_rules,
    "row act": partial(apart, one_row_of_a_rule),
    "diamonds file": partial(apart, diamonds_file),
    "classes fit": many_classes,
    "files audit": many_files,
    "start": start,
    "busy fit": busy_machine,
    "race groups conformal": partial(apart, race, "groups"),
}


def targets(wanted: Wanted) -> bool:
    print_header("Job", "Ratio", "In CPU time", "At most")
    met = True
    for name in filter(wanted, TARGETS):
        with new_folder():
            for title, ratio, most, cpu in TARGETS[name]():
                missed = " (missed)" * bool(ratio > most)
                print_row(
                    [title, f"{ratio:.3g}", f"{cpu:.3g}" if cpu else "", f"{most:.3g}{missed}"]
                )
                met &= not missed
    return met


def large_log(kind: str, millions: int) -> list[str]:
    """Write one file, and give the arguments that audit it."""
    roles = shapes.write_large_log(kind, millions, Path("log.parquet"))
    return Job("audit", "log.parquet", roles, True).arguments()


def memory(wanted: Wanted, millions: int = 100) -> bool:
    print_header(
        f"Audit of {millions} million rows, with times and 10 groups", "Seconds", "Peak MB"
    )
    for kind in filter(wanted, ("binary", "normal")):
        with new_folder():
            # Apart, since a child's peak memory starts from its parent's.
            cost = apart(cost_of_process, [*HOWSURE, *apart(large_log, kind, millions)])
        print_row([kind, f"{cost.seconds:.0f}", f"{cost.megabytes:.0f}"])
    return True


def main() -> int:
    parts = {part.__name__: part for part in (growth, targets, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="such as: groups fit")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part {', '.join(sorted(unknown))}; choose from {', '.join(parts)}")
    verbs = [
        f"howsure.api.{name}" for name in ("audit", "fit", "load", "monitor", "decide", "estimate")
    ]
    libraries = ["scipy.optimize", "scipy.stats", "pydantic", "threadpoolctl", "lightgbm"]
    set_forkserver_preload([*verbs, "howsure.cli.main", *libraries])
    met = True
    for name in options.parts or ("growth", "targets"):
        met &= parts[name](lambda line: set(options.only) <= set(line.split()))
        print()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
