"""Whatever happens to a table or a saved repair, every command answers or exits with 2."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.commands import run
from tests.samples import REPAIRABLE, flags, sample
from tests.tables.test_damaged_tables import damaged

ROUNDS = 12
CONTEXTS = ["", "--by g", "--weight w", "--cluster g", "--model g --case id", "--time ''"]
ODD_CELLS = ["", "NA", "0", "1", "-1", "1e99", "-1e99", "1e-320", "inf", "0.5", "cat", "1970-01-01"]


def clean_text(kind):
    table, roles = sample(kind, 120, sureness=2)
    row = np.arange(120)
    dates = np.datetime64("2024-01-01") + row // 4
    return table.with_columns(date=dates, g=row % 2, w=1 + row % 3, id=row // 2).write_csv(), roles


def with_odd_cells(chance, text):
    """Damage that still parses, and so reaches the statistics."""
    header, *rows = (line.split(",") for line in text.splitlines())
    rows = rows[: chance.choice([1, 3, 12, 120, 120, 120])]
    for _ in range(chance.randint(1, 2)):
        column, cell = chance.randrange(len(header)), chance.choice(ODD_CELLS)
        for row in chance.sample(rows, chance.choice([1, len(rows) // 2, len(rows)])):
            row[column] = cell
    return "\n".join(map(",".join, [header, *rows])).encode()


def attempt(command):
    ran = run(command)
    assert ran.code in ((0, 1, 2) if command.startswith("fit") else (0, 2)), f"{command}\n{ran.err}"
    assert "Traceback" not in ran.err
    assert "encountered in" not in ran.err, f"{command}\n{ran.err}"
    return ran.code


@pytest.mark.parametrize("kind", REPAIRABLE)
def test_damaged_tables(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance, (text, roles), codes = random.Random(kind), clean_text(kind), Counter()
    Path("clean.csv").write_text(text)
    assert run(f"fit clean.csv {flags(roles)} -o clean.json").code == 0
    for round_ in range(ROUNDS):
        broken = with_odd_cells(chance, text) if round_ % 3 else damaged(chance, text.encode())
        Path("broken.csv").write_bytes(broken)
        given = f"{flags(roles)} {chance.choice(CONTEXTS)}"
        every = "10" if "--time" in given else "2d"
        log, reference = chance.sample(["broken.csv", "clean.csv"], 2)
        for command in (
            f"audit broken.csv {given} --reference {reference} --json out.json",
            f"fit broken.csv {given} -o broken.json",
            "apply clean.json broken.csv -o out.csv",
            "apply clean.json broken.csv -o out.csv --adapt --delay 1d",
            f"monitor {log} {given} --reference {reference} --every {every} --json out.json",
        ):
            codes[attempt(command)] += 1
        if Path("broken.json").exists():
            attempt("apply broken.json clean.csv -o out.csv")
            Path("broken.json").unlink()
    assert min(codes[0], codes[2]) >= 3


@pytest.mark.parametrize("kind", REPAIRABLE)
def test_damaged_repairs(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance, (text, roles) = random.Random(kind), clean_text(kind)
    Path("clean.csv").write_text(text)
    assert run(f"fit clean.csv {flags(roles)} -o clean.json").code == 0
    saved, codes = Path("clean.json").read_bytes(), Counter()
    for _ in range(30):
        Path("broken.json").write_bytes(damaged(chance, saved))
        codes[attempt("apply broken.json clean.csv -o out.csv")] += 1
    assert codes[2] >= 10
