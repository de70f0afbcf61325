"""Text that was once read in the wrong encoding, in silence."""

import pytest

from tests.faults.test_reading import _in_a_fresh_folder, copied, put, refusal

__all__ = ["_in_a_fresh_folder", "copied"]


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
