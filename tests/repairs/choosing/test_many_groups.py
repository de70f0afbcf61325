import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from howsure.repairs.choosing import many_groups
from tests.repairs.cases import added, fitted, table


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
@pytest.mark.parametrize(("kind", "method"), [("normal", "conformal"), ("ensemble", "residuals")])
def test_it_gives_what_the_plain_path_does(kind, method, monkeypatch):
    data = table(kind, 12_000).with_columns(pl.col("y").round(1))
    group = np.repeat(range(6), [11_000, 700, 250, 20, 19, 11])
    data = data.with_columns(g=np.random.default_rng(0).permutation(group))
    calls, tuned_parts = [], many_groups.parts
    monkeypatch.setattr(many_groups, "parts", lambda *a: calls.append(a) or tuned_parts(*a))
    tuned = fitted(kind, method, data, by="g")
    monkeypatch.setattr(many_groups, "suits", lambda *_: False)
    plain = fitted(kind, method, data, by="g")
    assert len(calls) == 1
    assert tuned.story == plain.story
    for side in ("both", "upper", "lower"):
        asked = {"side": side, "level": 0.87654, "quantiles": [0.0001, 0.3, 0.99]}
        found, wanted = (added(repair, data, **asked) for repair in (tuned, plain))
        assert_frame_equal(found, wanted, rel_tol=1e-11, abs_tol=1e-11)
