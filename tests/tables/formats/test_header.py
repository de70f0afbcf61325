import pytest

from howsure.errors import InputError
from howsure.tables.steps.column_types import Number
from tests.tables.samples import rows_of

X = {"x": Number("x")}
ROWS = "site,x\na,1\nb,2\n"


@pytest.mark.parametrize("label", ["Average", "MEAN", "Subtotal", "Summe:", "Gesamt"])
def test_a_footer_is_refused(label, save, either_way):
    with pytest.raises(InputError, match=r"line 4 of a\.csv, is labelled as a total"):
        rows_of(save(f"{ROWS}{label},3\n"), X)


def test_each_of_several_footers_is_refused(save, either_way):
    name = save(ROWS + "Total,3\nAverage,1.5\n")
    with pytest.raises(InputError, match="line 4"):
        rows_of(name, X, "site != 'Average'")
    assert rows_of(name, X, "site in ('a', 'b')") == [(1,), (2,)]


def test_subtotals_are_refused_however_many(save):
    with pytest.raises(InputError, match="line 4"):
        rows_of(save(ROWS + "Subtotal,3\nc,1\nSubtotal,1\n"), X)


def test_a_label_that_occurs_far_earlier_is_real(save):
    assert len(rows_of(save("site,x\nmean,1\n" + "a,1\n" * 100_000 + "mean,2\n"), X)) == 100_002
