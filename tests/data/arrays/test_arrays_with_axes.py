"""Arrays as scientists keep them: .npz, xarray and netCDF, several axes, and NaN padding."""

import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import xarray as xr

import howsure
from howsure import HowsureWarning, InputError

ROLES = {"outcome": "y", "members": "samples"}
pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def arrays(rows=200, axes=(4,), seed=0):
    random = np.random.default_rng(seed)
    scale = 1.0 + np.arange(np.prod(axes)).reshape(axes)
    y = random.normal(size=(rows, *axes)) * scale
    return y, random.normal(size=(rows, *axes, 5)) * scale[..., None]


def dataset(seed=0):
    y, samples = arrays(axes=(3, 2), seed=seed)
    dims = ("station", "depth", "kind")
    coords = {"depth": [0.5, 10, 20], "kind": ["a", "b"], "station": np.arange(200) + 100}
    return xr.Dataset({"y": (dims, y), "samples": ((*dims, "member"), samples)}, coords)


def metrics(report):
    return [result.metrics for result in report.results]


def run(*words):
    return subprocess.run(
        [sys.executable, "-m", "howsure", *map(str, words)], capture_output=True, text=True
    )


@pytest.mark.parametrize("axes", [(), (4,), (3, 2)])
def test_an_npz_is_its_arrays(tmp_path, axes):
    y, samples = arrays(axes=axes)
    path, site = tmp_path / "x.npz", np.arange(200) % 2
    np.savez_compressed(path, y=y, samples=samples, site=site, note=np.arange(7))
    direct = howsure.audit(outcome=y, members=samples, by=site)
    assert metrics(howsure.audit(path, by="site", **ROLES)) == metrics(direct)
    repair = howsure.fit(path, method="scale", **ROLES)
    repair.save(tmp_path / "r.json")
    loaded = howsure.load(tmp_path / "r.json")
    assert loaded.fitted.schema.roles.format == (2 if len(axes) > 1 else 1)
    lower = loaded.intervals(path)[1]
    assert lower.shape == y.shape
    np.testing.assert_array_equal(lower, repair.intervals(members=samples)[1])
    np.testing.assert_array_equal(lower, loaded.apply(path)["y_lower"])
    assert loaded.quantiles(members=samples).shape == (*y.shape, 3)
    assert loaded.sample(members=samples, n=2).shape == (2, *y.shape)


def test_axes_are_matched_by_name_and_label(tmp_path):
    data = dataset()
    turned = data.transpose("member", "kind", "depth", "station").isel(depth=[2, 0, 1])
    plain = howsure.audit(outcome=data.y.values, members=data.samples.values)
    assert metrics(howsure.audit(data, **ROLES)) == metrics(plain)
    assert metrics(howsure.audit(outcome=data.y, members=turned.samples)) == metrics(plain)
    howsure.fit(data, method="scale", **ROLES).save(tmp_path / "r.json")
    repair = howsure.load(tmp_path / "r.json")
    lower = repair.intervals(data)[1]
    np.testing.assert_array_equal(lower, repair.intervals(members=data.samples.values)[1])
    for found in (
        repair.intervals(turned[["samples"]])[1],
        repair.intervals(members=turned.samples)[1],
    ):
        assert found.dims == ("station", "kind", "depth")
        xr.testing.assert_equal(found.sortby("depth").transpose(*lower.dims), lower)
    assert repair.quantiles(data).dims[-1] == "quantile"
    assert repair.sample(data, n=2).dims == ("draw", *lower.dims)
    with pytest.raises(InputError, match="only one side has"):
        repair.intervals(data.assign_coords(depth=[1, 10, 20]))
    with pytest.raises(InputError, match="has no names"):
        howsure.audit(outcome=data.y.values, members=turned.samples)


def test_rows_in_doubt_are_refused():
    data = dataset().rename(kind="time")
    with pytest.raises(InputError, match="which holds the rows"):
        howsure.audit(data, **ROLES)
    assert howsure.audit(data, rows="station", **ROLES).results[0].rows == 200


def test_a_refusal_lists_the_variables():
    for roles in ({}, {"members": "draws"}):
        with pytest.raises(InputError, match="'samples'"):
            howsure.audit(dataset(), **roles)


def test_a_regime_does_not_hide_the_outcomes():
    data = dataset().assign(heat=("station", np.random.default_rng(0).random(200)))
    assert howsure.monitor(data, reference=data, every=20, regime="heat", **ROLES).results


def test_levels_come_from_the_coordinate():
    data = dataset()
    data["q"] = data.samples.quantile([0.9, 0.1, 0.5], "member")
    repair = howsure.fit(data, outcome="y", quantiles="q", method="conformal")
    assert repair.fitted.schema.spec.levels == (0.1, 0.5, 0.9)
    xr.testing.assert_equal(repair.intervals(data)[2], repair.intervals(data.sortby("quantile"))[2])


def test_classes_and_events_keep_their_labels():
    random = np.random.default_rng(0)
    p = random.dirichlet([1, 1, 1], 300)
    y = np.array(["x", "y", "z"])[p.argmax(axis=1)]
    data = xr.Dataset({"p": (("kind", "case"), p.T), "y": ("case", y)}, {"kind": ["x", "y", "z"]})
    repair = howsure.fit(data, outcome="y", classes="p", method="temperature")
    found = repair.probabilities(data.isel(kind=[2, 0, 1]))
    assert (found.idxmax("class") == y).all()
    assert repair.apply(data)["p_repaired"].shape == (300, 3)
    data["y"] = data.p > random.random((3, 300))
    repair = howsure.fit(data, outcome="y", prob="p", method="platt")
    xr.testing.assert_equal(repair.apply(data)["p_repaired"], repair.probabilities(data))
    assert howsure.decide(data, outcome="y", prob="p", max_error=0.3).act(data).dims == (
        "case",
        "kind",
    )


def test_the_commands_read_and_write_netcdf(tmp_path):
    log, new, saved = tmp_path / "log.nc", tmp_path / "new.nc", tmp_path / "r.json"
    dataset().transpose("depth", "member", ...).to_netcdf(log, engine="scipy")
    repair = howsure.fit(log, method="scale", **ROLES)
    repair.save(saved)
    done = run("apply", saved, log, "-o", new)
    assert done.returncode == 0, done.stderr
    xr.testing.assert_equal(xr.load_dataset(new)["y_upper"], repair.intervals(log)[2])
    assert (
        howsure.audit(new, outcome="y", lower="y_lower", upper="y_upper", level=0.9).verdict
        != "fail"
    )
    assert run("apply", saved, new, "-o", tmp_path / "again.npz").returncode == 2
    assert howsure.monitor(log, reference=dataset(1), every=20, **ROLES).verdict != "fail"


def test_netcdf_names_its_extra(tmp_path, monkeypatch):
    dataset().to_netcdf(tmp_path / "x.nc", engine="scipy")
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(InputError, match=r"howsure\[xarray\]"):
        howsure.audit(tmp_path / "x.nc", **ROLES)


def test_pickled_damaged_and_huge_files_are_refused(tmp_path, monkeypatch):
    y, samples = arrays()
    path = tmp_path / "x.npz"
    np.savez(path, y=y.astype(object), samples=samples)
    with pytest.warns(HowsureWarning, match="pickled"), pytest.raises(InputError):
        howsure.audit(path, **ROLES)
    with zipfile.ZipFile(path, "w") as archive, archive.open("y.npy", "w") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 4)}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(InputError, match="cut short"):
        howsure.audit(path, **ROLES)
    np.savez_compressed(path, y=0 * y, samples=0 * samples)
    netcdf = tmp_path / "x.nc"
    dataset().to_netcdf(netcdf, engine="h5netcdf")
    for whole in (path, netcdf):
        (tmp_path / "cut").write_bytes(whole.read_bytes()[:-100])
        with pytest.raises(InputError, match="Cannot read"):
            howsure.audit(tmp_path / "cut", **ROLES)
    monkeypatch.setattr("howsure.tables.formats.arrays.MOST_BYTES", 10_000)
    with pytest.raises(InputError, match="unpacks to more"):
        howsure.audit(path, **ROLES)


def test_values_in_another_file_are_not_read(tmp_path):
    (tmp_path / "other").write_bytes(bytes(80))
    with h5py.File(tmp_path / "x.nc", "w") as file:
        file.create_dataset("y", (10,), "f8", external=[(str(tmp_path / "other"), 0, 80)])
    with pytest.raises(InputError, match="another file"):
        howsure.audit(tmp_path / "x.nc", **ROLES)


def padded(rows, seed):
    """No row has every output, and shallow rows are the noisier."""
    y, samples = arrays(rows, (8,), seed)
    depth = np.random.default_rng(seed + 1).integers(2, 9, rows)[:, None]
    gap = (np.arange(8) >= depth) | ((depth == 8) & (np.arange(8) == 0))
    y[gap], samples[gap] = np.nan, np.nan
    return y * (1 + 2 / depth), samples


def test_a_joint_band_is_over_a_rows_own_outputs():
    (y, samples), covered = padded(2000, 99), []
    for seed in range(20):
        past, members = padded(300, seed)
        repair = howsure.fit(outcome=past, members=members, joint=True, method="scale")
        _, lower, upper = repair.intervals(members=samples)
        covered.append(1 - ((y < lower) | (y > upper)).any(axis=1).mean())
    assert 0.885 < np.mean(covered) < 0.925
    np.testing.assert_array_equal(np.isnan(lower), np.isnan(y))
    whole = howsure.audit(outcome=y, lower=lower, upper=upper, level=0.9, joint=True).results[-1]
    assert whole.rows == 2000
    assert whole.metrics["coverage"].value == pytest.approx(covered[-1])


class Tracked:
    def __init__(self, values):
        self.values, self.shape, self.ndim = values, values.shape, values.ndim

    def detach(self):
        return self.values

    def __array__(self, *_, **__):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad.")


def test_a_tensor_that_requires_grad_is_its_values():
    y, samples = arrays(axes=())
    given = {"outcome": y, "members": samples, "weight": np.ones(200)}
    tracked = {role: Tracked(values) for role, values in given.items()}
    assert metrics(howsure.audit(**tracked)) == metrics(howsure.audit(**given))
    repair = howsure.fit(**tracked, method="scale")
    for members in (Tracked(samples), list(map(Tracked, samples))):
        np.testing.assert_array_equal(
            repair.intervals(members=members), repair.intervals(members=samples)
        )


def test_many_ordered_outputs_are_drawn_against_depth(tmp_path):
    y, samples = arrays(axes=(30,))
    outcome = xr.DataArray(y, {"depth": np.arange(30) * 2.5}, ("case", "depth"))
    report = howsure.audit(
        outcome=outcome, members=xr.DataArray(samples, dims=(*outcome.dims, "m"))
    )
    report.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Does it hold all along depth?" in page
    assert "How far off is each output?" not in page


def test_padded_rows_are_watched_and_adapted_to():
    (y, samples), time = padded(2000, 0), np.arange(2000)
    repair = howsure.fit(outcome=y, members=samples, joint=True, method="scale")
    _, lower, upper = repair.intervals(members=samples)
    log = {"outcome": y, "lower": lower, "upper": upper}
    report = howsure.monitor(reference=log, every=100, level=0.9, joint=True, **log)
    assert report.to_frame()["rows"].sum() == 2000
    assert report.verdict != "fail"
    wider = repair.apply(outcome=2 * y, members=samples, time=time, adapt=True, delay=1)
    assert wider["outcome_1_upper"][1000:].mean() > 1.3 * upper[1000:, 1].mean()


def test_a_reference_is_matched_by_its_coordinates():
    log = dataset().isel(kind=0)
    same, turned = (
        howsure.monitor(
            outcome=log.y,
            members=log.samples,
            reference={"outcome": each.y, "members": each.samples},
            every=10,
        )
        for each in (log, log.isel(depth=[2, 1, 0]))
    )
    assert same.to_dict() == turned.to_dict()
