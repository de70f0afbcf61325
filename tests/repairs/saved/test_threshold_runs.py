"""Cross-fitted thresholds are saved as runs of equal scores."""

import json

import numpy as np
import pytest

import howsure
from tests.repairs.cases import fitted, table


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    repair, path = (
        fitted("normal", "smooth", table("normal", 3000)),
        tmp_path_factory.mktemp("runs"),
    )
    repair.save(path / "repair.json")
    return repair, path / "repair.json"


def test_the_file_is_small_and_gives_the_same_intervals(saved):
    (repair, path), new = saved, table("normal", 5, seed=1)
    assert path.stat().st_size < 250_000
    loaded = howsure.load(path)
    for level in (0.123, 0.9, 0.9991):
        np.testing.assert_array_equal(loaded.intervals(new, level), repair.intervals(new, level))


@pytest.mark.parametrize(
    "damage",
    [
        lambda repeats: repeats[1:],
        lambda repeats: [repeats[0] + 1, *repeats[1:]],
        lambda repeats: [10**9, *repeats[1:]],
        lambda repeats: sorted(repeats),
    ],
)
def test_damaged_repeats_are_refused(saved, damage, tmp_path):
    document = json.loads(saved[1].read_text())
    both = document["parts"][0]["outputs"][0]["bands"][0]["both"]
    both["repeats"] = damage(both["repeats"])
    (tmp_path / "damaged.json").write_text(json.dumps(document))
    with pytest.raises(howsure.InputError, match="should"):
        howsure.load(tmp_path / "damaged.json")
