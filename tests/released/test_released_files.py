import gzip
import json

import polars as pl
import pytest
from polars.testing import assert_series_equal

from tests.released.cases import CASES
from tests.released.make_fixtures import FOLDER

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


@pytest.mark.parametrize("name", CASES)
def test_a_released_file_gives_the_numbers_that_it_gave(name, tmp_path):
    case, record = CASES[name], json.loads((FOLDER / f"{name}.results").read_text())
    released, again = tmp_path / "released.json", tmp_path / "again.json"
    released.write_bytes(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))
    case.load(released).save(again)
    for path in (released, again):
        answers = case.ask(case.load(path), pl.DataFrame(record["new"]))
        assert list(answers) == list(record["answers"])
        for column, expected in record["answers"].items():
            assert_series_equal(
                pl.Series(answers[column]), pl.Series(expected), rel_tol=1e-10, abs_tol=0
            )
