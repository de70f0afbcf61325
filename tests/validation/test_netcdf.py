"""netCDF's fills, valid ranges, packing and calendars, and the files that `apply` writes."""

import subprocess
import sys
from datetime import datetime

import h5netcdf
import numpy as np
import polars as pl
import pytest
import xarray as xr

import howsure
from howsure import HowsureWarning, InputError
from tests.commands import run

ROLES = {"outcome": "y", "members": "ens"}
FILL = 9.969209968386869e36
ROWS, GAPS = 200, 10
PACKED = {"scale_factor": 0.01, "add_offset": 280.0}
# The stored type, what stands in the gaps, and the attributes.
MISSING = {
    "default fill": ("f4", FILL, {}),
    "default fill, double": ("f8", FILL, {}),
    "default fill beside another": ("f4", FILL, {"_FillValue": np.float32("nan")}),
    "default fill, short": ("i2", -32767, {}),
    "default fill, packed": ("i2", -32767, PACKED),
    "default fill beside a code": ("i4", -2147483647, {"missing_value": np.int32(-9)}),
    "code in another precision": ("f4", 1e20, {"missing_value": 1e20}),
    "two codes": ("f4", -8, {"missing_value": np.float32([-9, -8])}),
    "valid_range": ("f4", -999, {"valid_range": np.float32([150, 350])}),
    "valid_min": ("f4", -999, {"valid_min": np.float32(150)}),
    "valid_max": ("i2", 9999, {"valid_max": np.int16(350)}),
    "packed range": ("i2", 9001, PACKED | {"valid_range": np.int16([-9000, 9000])}),
    "unpacked range": ("i2", 9001, PACKED | {"valid_range": np.float32([150, 350])}),
}
pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


def values(seed=0):
    random = np.random.default_rng(seed)
    return np.rint(280 + 5 * random.normal(size=ROWS)), 280 + 5 * random.normal(size=(ROWS, 6))


def write(path, y, ens, attributes=(), time=None, time_attributes=()):
    """As a program other than xarray would: with no attribute but those given."""
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"time": ROWS, "member": ens.shape[1]}
        file.create_variable("y", ("time",), data=y).attrs.update(dict(attributes))
        file.create_variable("ens", ("time", "member"), data=ens)
        if time is not None:
            file.create_variable("time", ("time",), data=time).attrs.update(dict(time_attributes))
    return path


def with_gaps(path, name):
    (dtype, code, attributes), (y, ens) = MISSING[name], values()
    stored = np.rint((y - 280) * 100) if "scale_factor" in attributes else y.copy()
    stored[:GAPS], y[:GAPS] = code, np.nan
    return write(path, stored.astype(dtype), ens, attributes), y, ens


def summary(report):
    result = report.results[0]
    return result.rows, pytest.approx(result.metrics["crps"].value)


@pytest.mark.parametrize("name", MISSING)
def test_what_a_file_marks_as_missing_is_missing_however_it_is_opened(tmp_path, name):
    path, y, ens = with_gaps(tmp_path / "x.nc", name)
    expected = summary(howsure.audit(outcome=y, members=ens))
    assert expected[0] == ROWS - GAPS
    opened, raw = xr.load_dataset(path), xr.load_dataset(path, decode_cf=False)
    for data in (path, opened, raw):
        assert summary(howsure.audit(data, **ROLES)) == expected
    assert summary(howsure.audit(outcome=opened.y, members=opened.ens)) == expected
    assert summary(howsure.audit(opened[["ens"]], truth=path, **ROLES)) == expected


def test_a_fill_reaches_no_repair_and_no_reference(tmp_path):
    path, y, ens = with_gaps(tmp_path / "x.nc", "default fill")
    clean = xr.Dataset({"y": ("time", y), "ens": (("time", "member"), ens)})
    repair, expected = (howsure.fit(d, method="scale", **ROLES) for d in (path, clean))
    np.testing.assert_allclose(repair.intervals(clean), expected.intervals(clean))
    watched, usual = (howsure.monitor(clean, reference=d, every=20, **ROLES) for d in (path, clean))
    assert watched.to_frame().equals(usual.to_frame())
    ens[0] = FILL
    upper = repair.intervals(write(path, y, ens))[2]
    assert np.isnan(upper).to_numpy().nonzero()[0].tolist() == [0]


def test_a_fill_is_missing_in_a_dict_of_columns(tmp_path):
    data = xr.load_dataset(with_gaps(tmp_path / "x.nc", "default fill")[0])
    columns = {"y": data.y, "m1": data.ens[:, 0], "m2": data.ens[:, 1]}
    assert howsure.audit(columns, members="m*").results[0].rows == ROWS - GAPS


def test_percentiles_are_levels_in_the_fit_and_in_new_rows():
    y, ens = values()
    stated = np.percentile(ens, [10, 50, 90], axis=1)
    data = xr.Dataset(
        {"y": ("time", y), "q": (("percentile", "time"), stated)}, {"percentile": [10, 50, 90]}
    )
    repair = howsure.fit(data, quantiles="q", method="conformal")
    assert repair.fitted.schema.spec.levels == (0.1, 0.5, 0.9)
    np.testing.assert_array_equal(
        repair.intervals(data.isel(percentile=[2, 1, 0])), repair.intervals(data)
    )
    with pytest.raises(InputError, match="fitted levels"):
        repair.intervals(data.assign_coords(percentile=[25, 50, 75]))


def test_a_byte_has_no_default_fill(tmp_path):
    y, ens = values()
    path = write(tmp_path / "x.nc", np.r_[255, y[1:] - 100].astype("u1"), ens - 100)
    assert howsure.audit(path, **ROLES).results[0].rows == ROWS


def test_a_range_is_not_held_against_values_in_new_units(tmp_path):
    y, ens = values()
    data = xr.load_dataset(write(tmp_path / "x.nc", y, ens, {"valid_range": [150.0, 350.0]}))
    with xr.set_options(keep_attrs=True):
        celsius = data - 273.15
    with pytest.warns(HowsureWarning, match="out of date"):
        assert summary(howsure.audit(celsius, **ROLES)) == summary(howsure.audit(data, **ROLES))


def times_read(tmp_path, time, **attributes):
    path = write(tmp_path / "x.nc", *values(), (), np.resize(time, ROWS), attributes)
    repair = howsure.fit(path, method="scale", time="", **ROLES)
    repair.save(tmp_path / "r.json")
    assert run("apply", tmp_path / "r.json", path, "-o", tmp_path / "out.parquet").code == 0
    return pl.read_parquet(tmp_path / "out.parquet")["time"][: len(time)].to_list()


@pytest.mark.parametrize(
    ("units", "calendar", "count", "date"),
    [
        ("days since 2020-01-01", "standard", 59.5, "2020-02-29 12:00"),
        ("hours since 2020-1-1 06:00:00 +06:00", "gregorian", 24, "2020-01-02"),
        ("hours since 1-1-1 00:00:0.0", "standard", 17067072, "1948-01-01"),
        ("days since 2020-01-01", "noleap", 59, "2020-03-01"),
        ("days since 0001-01-01", "365_day", 365 * 2400, "2401-01-01"),
        ("days since 2021-01-01", "360_day", -1, "2020-12-30"),
        ("days since 2021-01-01", "360_day", 59, "2021-02-28 16:00"),
        ("days since 2021-01-01", "all_leap", 60, "2021-03-01"),
        ("months since 1980-01-01", "standard", 14, "1981-03-01"),
    ],
)
def test_times_are_the_dates_of_their_calendar(tmp_path, units, calendar, count, date):
    read = times_read(tmp_path, [count], units=units, calendar=calendar)
    assert read == [datetime.fromisoformat(date)]


def test_days_that_no_real_year_has_keep_their_order(tmp_path):
    read = times_read(
        tmp_path, np.arange(ROWS) / 2, units="days since 2021-01-01", calendar="360_day"
    )
    assert read == sorted(set(read))


def test_a_time_that_was_never_written_is_missing(tmp_path):
    read = times_read(tmp_path, np.int32([0, -2147483647]), units="seconds since 1970-01-01")
    assert read == [datetime(1970, 1, 1), None]


def test_a_number_of_days_is_a_number(tmp_path):
    y, ens = values()
    path = write(tmp_path / "x.nc", y, ens, {"units": "days"})
    assert summary(howsure.audit(path, **ROLES)) == summary(howsure.audit(outcome=y, members=ens))


@pytest.fixture
def grouped(tmp_path):
    path = with_gaps(tmp_path / "x.nc", "default fill")[0]
    xr.Dataset({"q": ("z", [1, 2])}).to_netcdf(path, group="extra", mode="a", engine="h5netcdf")
    howsure.fit(path, method="scale", **ROLES).save(tmp_path / "r.json")
    return tmp_path / "r.json", path


def test_netcdf_output_is_the_input_with_new_variables(tmp_path, grouped):
    assert run("apply", *grouped, "-o", tmp_path / "out.nc").code == 0
    before, after = (xr.load_dataset(p, decode_cf=False) for p in (grouped[1], tmp_path / "out.nc"))
    xr.testing.assert_identical(after.drop_vars(["y_lower", "y_median", "y_upper"]), before)
    assert xr.load_dataset(tmp_path / "out.nc", group="extra").q.to_numpy().tolist() == [1, 2]


def test_npz_output_has_nan_for_fills_and_names_the_groups_it_lacks(tmp_path, grouped):
    ran = run("apply", *grouped, "-o", tmp_path / "out.npz")
    assert "'extra'" in ran.err
    assert np.isnan(np.load(tmp_path / "out.npz")["y"]).sum() == GAPS


def test_a_write_that_fails_exits_2_and_leaves_nothing(tmp_path, grouped):
    resource = pytest.importorskip("resource")
    done = subprocess.run(
        [sys.executable, "-m", "howsure", "apply", *grouped, "-o", tmp_path / "out.nc"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert done.returncode == 2
    assert "Cannot write" in done.stderr
    assert "Traceback" not in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"r.json", "x.nc"}


@pytest.mark.parametrize("depths", [slice(None), 0])
@pytest.mark.parametrize("variables", [["y", "ens"], ["ens"]])
def test_one_station_is_told_to_keep_its_dimension(depths, variables):
    random = np.random.default_rng(0)
    data = xr.Dataset(
        {
            "y": (("station", "depth"), random.normal(size=(99, 3))),
            "ens": (("station", "depth", "member"), random.normal(size=(99, 3, 5))),
        }
    ).isel(depth=depths)
    repair = howsure.fit(data, method="scale", **ROLES)
    with pytest.raises(InputError, match=r"none for the rows.*isel\(station=\[0\]\)"):
        repair.intervals(data[variables].isel(station=0))
    assert len(repair.intervals(data[variables].isel(station=[0]))[0]) == 1
