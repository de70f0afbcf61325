"""Messages name flags in the shell, and keywords in Python."""

import re

import polars as pl
import pytest

import howsure
from howsure import HowsureWarning, InputError
from tests.commands import run
from tests.samples import sample


@pytest.fixture
def saved(tmp_path):
    def save(table):
        pl.DataFrame(table).write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize(
    ("table", "shell", "python"),
    [
        ({"y": [1], "lower": [0], "upper": [3]}, "with --level 0.9.", "with level=0.9."),
        ({"y": [1], "p": [80]}, "add --percent,", "add percent=True,"),
        ({"y": [1], "p": [0.5], "date": ["01/02/2024"]}, "--dates day-first", "dates='day-first'"),
        ({"y": ["--by"], "p": [0.5]}, "holds '--by' on", "holds '--by' on"),
    ],
)
def test_errors_name_flags_in_the_shell_and_keywords_in_python(table, shell, python, saved):
    assert shell in run("audit", saved(table)).err
    with pytest.raises(InputError, match=re.escape(python)) as caught:
        howsure.audit(saved(table))
    assert "--" not in str(caught.value).replace("'--by'", "")


def test_an_error_inside_another_is_spelled_alike(saved):
    path = saved({"y": [1, 0], "p": [0.5, 0.5], "x": ["1,234", "2"]})
    assert "--decimal point" in run("audit", path, "--where 'x > 1'").err
    with pytest.raises(InputError, match=r"In where=.*decimal='point'"):
        howsure.audit(path, where="x > 1")


def test_notices_name_flags_in_the_shell_and_keywords_in_python(saved):
    path = saved({"y": [1, 0, 1], "p": [0.5] * 3, "model": ["a", "a", None]})
    assert "--model ''" in run("audit", path).err
    with pytest.warns(HowsureWarning, match="give model=''"):
        howsure.audit(path)


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_results_of_frames_name_keywords():
    table, roles = sample("normal", 3000, sureness=2)
    table = table.with_columns(day=pl.int_range(3000) // 60, y=pl.when(pl.col("y") > 3).then("y"))
    roles["time"] = "day"
    watched = howsure.monitor(table, reference=table, every=1, delay=0, **roles)
    for result in (howsure.audit(table.drop("day")), howsure.fit(table, **roles), watched):
        assert "mean='mu'" in str(result)
        assert not re.search("--[a-z]", str(result))
