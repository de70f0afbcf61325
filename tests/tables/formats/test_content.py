"""A file's bytes: their compression and their encoding."""

import gzip

import pytest

from howsure.common import limits
from tests.commands import run
from tests.tables.samples import put, refusal


def test_gzip_is_not_limited_as_a_workbook_is(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_WORKBOOK_BYTES", 2**20)
    # Members are read one after another, so one small one can be repeated.
    rows = gzip.compress((b"0.5,1," + b"x" * 2**13 + b"\n") * 2**7)
    put("a.csv.gz", gzip.compress(b"prob,outcome,note\n") + rows * 3)
    assert f"{3 * 2**7:,}" in run("audit a.csv.gz").out


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *[("cp1251", "Москва"), ("gbk", "北京"), ("gbk", "天气预报"), ("cp1250", "Łódź")],
        *[("cp1252", "Zürich"), ("cp1252", "São Paulo"), ("cp1252", "Besançon")],
        *[("utf-16", "明天有雨" * 50), ("utf-16", "ฝนตก" * 50), ("utf-32", "雨")],
        *[("utf-8", "é"), ("utf-8", "北京"), ("utf-8-sig", "Łódź")],
    ],
)
@pytest.mark.parametrize("count", [1, 300])
def test_words_survive_their_encoding(encoding, word, count, copied):
    text = "prob,outcome,city\n" + f"0.3,0,{word}\n" * count
    rows, notices = copied(put("a.csv", text.encode(encoding)))
    assert {row["city"] for row in rows} == {word}
    assert ("was read as" in notices) == (not encoding.startswith("utf"))


def test_a_byte_order_mark_is_trusted():
    put("a.csv", b"\xef\xbb\xbfprob,outcome,city\n0.3,0,K\xf6ln\n")
    assert "Line 2 of a.csv is not utf-8" in refusal("audit a.csv")
