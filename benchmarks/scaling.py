"""Start-up, growth with rows and groups, and peak memory, of the command on Parquet files.

    python -m benchmarks.scaling [start] [rows] [groups] [memory]

It writes up to 2 GB to the temporary folder.
"""

import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from tests.samples import ROLES, sample

HOWSURE = [sys.executable, "-m", "howsure"]
MILLION = 10**6


def measure(command, repeats=1):
    """The best wall time in seconds, and the peak memory in MB."""
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        runs.append((time.perf_counter() - start, usage.ru_maxrss / 1024))
    return min(runs)


def write_table(path, kind, millions, groups=10):
    """One file of a year's log, in row groups of the usual size."""

    def piece(index):
        row = np.arange(index * MILLION, (index + 1) * MILLION)
        offset = pl.duration(microseconds=pl.Series(row * (365 * 86_400 // millions)))
        table = sample(kind, MILLION, seed=index, sureness=1.3)[0]
        return table.with_columns(time=datetime(2024, 1, 1) + offset, group=row % groups)

    with tempfile.TemporaryDirectory() as folder:
        for index in range(millions):
            piece(index).write_parquet(f"{folder}/{index:03}.parquet")
        pl.scan_parquet(f"{folder}/*.parquet").sink_parquet(path)


def prepare(*arguments):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    code = f"from benchmarks.scaling import write_table; write_table(*{arguments!r})"
    subprocess.run([sys.executable, "-c", code], check=True)


def commands(folder, kind, more=()):
    table, repair = f"{folder}/table.parquet", f"{folder}/repair.json"
    roles = [*(str(x) for role, value in ROLES[kind].items() for x in (f"--{role}", value)), *more]
    watching = ["--every", "1w", "--reference", f"{folder}/reference.parquet"]
    return {
        "audit": [*HOWSURE, "audit", table, *roles],
        "fit": [*HOWSURE, "fit", table, *roles, "-o", repair],
        "apply": [*HOWSURE, "apply", repair, table, "-o", f"{folder}/out.parquet"],
        "monitor": [*HOWSURE, "monitor", table, *roles, *watching],
    }


def growth(folder, kind, sizes, more=()):
    """A table row: each command's seconds at the larger size, and how many times the smaller's."""
    prepare(f"{folder}/reference.parquet", kind, 1, sizes[0][1])
    seconds = []
    for millions, groups in sizes:
        prepare(f"{folder}/table.parquet", kind, millions, groups)
        seconds.append([measure(c)[0] for c in commands(folder, kind, more).values()])
    cells = (f"{large:.1f} s, ×{large / small:.1f}" for small, large in zip(*seconds, strict=True))
    print(f"| {kind} | {' | '.join(cells)} |", flush=True)


def start(folder):
    numpy = measure([sys.executable, "-c", "import numpy"], 15)[0]
    print("| Start-up | Seconds | Times `import numpy` |\n|---|---|---|")
    for name, command in {
        "`import howsure`": [sys.executable, "-c", "import howsure"],
        "`howsure --help`": [str(Path(sys.executable).with_name("howsure")), "--help"],
    }.items():
        seconds = measure(command, 15)[0]
        print(f"| {name} | {seconds:.3f} | {seconds / numpy:.1f} |")


def rows(folder):
    print("| 1e7 rows, against 1e6 | audit | fit | apply | monitor |\n|---|---|---|---|---|")
    for kind in ROLES:
        growth(folder, kind, [(1, 10), (10, 10)])


def groups(folder):
    print("| 10,000 groups, against 1,000 | audit | fit | apply | monitor |\n|---|---|---|---|---|")
    for kind in ("binary", "normal"):
        growth(folder, kind, [(1, 1000), (1, 10_000)], ["--by", "group"])


def memory(folder):
    print("| Audit of 1e8 rows, with times and 10 groups | Seconds | Peak MB |\n|---|---|---|")
    for kind in ("binary", "normal"):
        prepare(f"{folder}/table.parquet", kind, 100)
        seconds, peak = measure(commands(folder, kind, ["--by", "group"])["audit"])
        print(f"| {kind} | {seconds:.0f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, rows, groups, memory)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](scratch)
        print()
