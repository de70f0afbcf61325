import numpy as np
import polars as pl
import pytest

import howsure
from howsure import scores

LEVELS = (np.arange(1000) + 0.5) / 1000


def calibrated(shape, rows=3000, size=50, seed=0):
    """The first column is the outcome, and is drawn like the members."""
    random = np.random.default_rng(seed)
    x, both = random.normal(size=(rows, 1)), (rows, size + 1)
    return {
        "bimodal": x
        + 10 * (random.random(both) < 1 / (1 + np.exp(-2 * x)))
        + random.normal(size=both),
        "counts": random.poisson(np.exp(x - 1), both) * 1.0,
        "lognormal": np.exp(x + 1.2 * random.normal(size=both)),
    }[shape]


@pytest.mark.filterwarnings("ignore:.*0 is taken as the floor")
@pytest.mark.parametrize("shape", ["bimodal", "counts", "lognormal"])
def test_a_calibrated_ensemble_comes_to_no_harm(shape):
    old, new = np.split(calibrated(shape), 2)
    repair, outcome, members = (
        howsure.fit(outcome=old[:, 0], members=old[:, 1:]),
        new[:, 0],
        new[:, 1:],
    )
    own = np.quantile(members, [0.05, 0.5, 0.95], axis=1, method="weibull")
    if shape != "lognormal":  # there a log scale is the true model, and beats 50 draws from it
        assert repair.method == "none"
        repaired = repair.quantiles(members=members, levels=[0.05, 0.5, 0.95])
        np.testing.assert_allclose(repaired, own.T, atol=1e-7)
    after = scores.crps_ensemble(repair.quantiles(members=members, levels=LEVELS), outcome)
    assert after.mean() < 1.01 * scores.crps_ensemble(members, outcome).mean()
    _, lower, upper = repair.intervals(members=members)
    stated = scores.interval_score(own[0], own[2], 0.9, outcome).mean()
    assert scores.interval_score(lower, upper, 0.9, outcome).mean() < 1.01 * stated
    assert repair.sample(members=members, n=50, seed=0).mean() == pytest.approx(
        members.mean(), rel=0.2
    )
    assert "worse" not in str(repair)


@pytest.mark.filterwarnings("ignore:.*0 is taken as the floor")
@pytest.mark.parametrize("size", [2, 5])
def test_levels_beyond_the_reach_of_few_members_hold(size):
    old, new = np.split(calibrated("lognormal", 12_000, size), 2)
    repair = howsure.fit(outcome=old[:, 0], members=old[:, 1:], method="members")
    for level in (0.5, 0.9, 0.99):
        _, lower, upper = repair.intervals(members=new[:, 1:], level=level)
        missed = np.mean((new[:, 0] < lower) | (new[:, 0] > upper))
        error = np.sqrt(level * (1 - level) * (1 / len(old) + 1 / len(new)))
        assert missed == pytest.approx(1 - level, abs=3.5 * error)
    for level in (0.01, 0.1, 0.9, 0.99):
        below = new[:, :1] <= repair.quantiles(members=new[:, 1:], levels=[level])
        error = np.sqrt(level * (1 - level) * (1 / len(old) + 1 / len(new)))
        assert below.mean() == pytest.approx(level, abs=3.5 * error)


def test_without_a_contest_an_ensemble_is_not_taken_on_trust():
    random = np.random.default_rng(0)
    repair = howsure.fit(outcome=random.normal(0, 5, 35), members=random.normal(size=(35, 20)))
    assert repair.method == "conformal"


def test_it_stands_beside_other_methods_in_groups_and_in_joint_bands(tmp_path):
    def table(seed):
        random, group = np.random.default_rng(seed), np.arange(4000) % 2
        columns = {"g": group}
        for name, bias in (("u", 30), ("v", 30 * group)):
            drawn = calibrated("bimodal", 4000, 20, random)
            columns |= {name: drawn[:, 0] + bias}
            columns |= {f"{name}_m{i}": member for i, member in enumerate(drawn.T[1:])}
        return pl.DataFrame(columns)

    fitted = howsure.fit(table(0), outcome=["u", "v"], members="{}_m*", by="g")
    fitted.save(tmp_path / "r.json")
    repair, new = howsure.load(tmp_path / "r.json"), table(1)
    methods = [[each.step.name for each in part.outputs] for part in repair.fitted.parts[1:]]
    assert [[each in ("none", "padded") for each in own] for own in methods] == [
        [False, True],
        [False, False],
    ]
    outcome = new["u", "v"].to_numpy()
    for joint in (False, True):
        median, lower, upper = repair.intervals(new, 0.8, joint=joint)
        inside = (lower <= outcome) & (outcome <= upper)
        for own in (inside[::2], inside[1::2]):
            covered = own.all(axis=1).mean() if joint else own.mean(axis=0)
            assert covered == pytest.approx(0.8, abs=0.05)
    np.testing.assert_allclose(median[::2, 1], np.median(new.select("^v_m.*$")[::2], axis=1))


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
@pytest.mark.parametrize("rows", [20, 50, 100])
@pytest.mark.parametrize("fault", ["none", "narrow", "biased"])
def test_few_rows_keep_a_right_ensemble_and_mend_a_wrong_one(rows, fault):
    random = np.random.default_rng(rows)

    def drawn(count):
        z = random.normal(size=(count, 51))
        z[:, 1:] = {"none": z, "narrow": z / 5, "biased": z - 2}[fault][:, 1:]
        return np.exp(z[:, 0]), np.exp(z[:, 1:])

    outcome, members = drawn(4000)
    stated = np.quantile(members, [0.05, 0.95], axis=1, method="weibull")
    new, found = pl.DataFrame(members, [f"members_{i}" for i in range(50)]), []
    for _ in range(30):
        past = dict(zip(("outcome", "members"), drawn(rows), strict=True))
        repair = howsure.fit(**past, floor=0)
        assert fault == "none" or repair.method != "padded"
        _, lower, upper = repair.intervals(new)
        score = scores.interval_score(lower, upper, 0.9, outcome).mean()
        found.append((score, np.mean(outcome < lower), np.mean(outcome > upper)))
    score, below, above = np.mean(found, axis=0)
    before = scores.interval_score(*stated, 0.9, outcome).mean()
    assert below + above < 0.13
    assert score < before * (1 + 2 / rows if fault == "none" else 0.9)
    assert fault != "none" or abs(below - above) < 0.02
