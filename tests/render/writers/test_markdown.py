"""Markdown keeps users' text as text."""

import re

import polars as pl
import pytest
from markdown_it import MarkdownIt

import howsure
from tests.commands import run
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
HOSTILE = [
    "<img src=x>",
    "a|b",
    "*x* `y` [z](u)",
    "@octocat #12 :tada:",
    "http://a.b www.c.de",
    "1. ~~x~~ $y$ &amp;",
]


def hostile():
    table, roles = sample("binary", 1200, sureness=2)
    names = pl.Series(HOSTILE * 200)
    return table.with_columns(model=names, case=pl.int_range(1200) // 6), roles


@pytest.mark.parametrize("full", [False, True])
def test_names_stay_text_in_markdown(full):
    table, roles = hostile()
    reader = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    results = howsure.audit(table, **roles), howsure.fit(table, **roles)
    watched = howsure.monitor(table, reference=table, every=60, model="model", **roles)
    for result in (*results, watched):
        inline = [
            child
            for token in reader.parse(result.to_markdown(full))
            for child in token.children or ()
        ]
        assert {child.type for child in inline} <= {
            "text",
            "code_inline",
            "strong_open",
            "strong_close",
        }
        text = "".join(child.content for child in inline if child.type == "text")
        assert all(name in text.replace("\u2060", "") for name in HOSTILE)
        assert not re.search(r"@\w|#\d|:tada:|://|www\.", text)


def test_markdown_goes_to_a_file_or_to_standard_output(tmp_path):
    sample("binary", 60, sureness=1)[0].write_csv(path := tmp_path / "log.csv")
    printed = run("audit", path, "--outcome y --prob p --markdown -").out
    assert printed.startswith("### Unsure")
    assert "UNSURE" in run("audit", path, "--outcome y --prob p --markdown", tmp_path / "r.md").out
    assert (tmp_path / "r.md").read_text() == printed
    assert run("audit", path, "--markdown - --json -").code == 2
    assert run("audit", path, "--outcome y --prob p --markdown", path).code == 2
