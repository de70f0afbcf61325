import numpy as np
import openpyxl
import pytest

from tests.commands import run, run_json


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("audit a.xlsx --sheet a --sheet b", "--sheet"),
        ("fit a.csv -o r.json --level 0.8 --level 0.9", "--level"),
        ("apply r.json a.csv -o b.csv -o c.csv", "--output"),
        ("monitor a.csv --every 50 --reference b.csv --reference c.csv", "--reference"),
    ],
)
def test_an_option_that_takes_one_value_refuses_two(command, flag):
    ran = run(command)
    assert ran.code == 2
    assert f"{flag} is given as" in ran.err


@pytest.mark.parametrize("command", ["audit", "monitor --every 50"])
def test_a_reference_has_a_sheet_of_its_own(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, sheets in {"two.xlsx": {"live": 0, "past": 1}, "one.xlsx": {"old": 1}}.items():
        book = openpyxl.Workbook()
        for title, seed in sheets.items():
            sheet = book.create_sheet(title)
            sheet.append(["time", "prob", "outcome"])
            for time, (prob, draw) in enumerate(np.random.default_rng(seed).random((600, 2))):
                sheet.append([time, float(prob), int(draw < prob)])
        book.save(name)

    def result(reference):
        report = run_json(command, "two.xlsx --sheet live --reference", reference)
        return str(report).replace("one.xlsx", "two.xlsx").replace("sheet 'past' of ", "")

    assert result("one.xlsx") == result("two.xlsx --reference-sheet past")
    assert result("one.xlsx") != result("two.xlsx --reference-sheet live")
    assert "--reference-sheet" in run(command, "two.xlsx --sheet live --reference two.xlsx").err
