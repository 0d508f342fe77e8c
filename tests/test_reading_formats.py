"""Every container gives the same numbers, and broken or foreign files get a message."""

import json
import os
import pickle
import zipfile
from itertools import product

import h5py
import netCDF4
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from pipeline import ConfigError, DataError
from pipeline.config.data import DataConfig
from pipeline.datasets.identity import domain_digests
from pipeline.datasets.io.arrays import of_npz
from tests.fields import maps, read, read_sides, refusal, save

CLASSIC = "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"


def write_netcdf(path, values, kind, unlimited=False):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        file.title = "an odd length"
        for dim, size in zip(("time", "y", "x"), values.shape, strict=True):
            file.createDimension(dim, None if unlimited and dim == "time" else size)
        file.createVariable("tas", values.dtype, ("time", "y", "x"))[:] = values
    return path


@pytest.mark.parametrize("kind", [*CLASSIC, "NETCDF4_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("unlimited", [False, True])
def test_netcdf_is_read_whole_and_refused_with_one_value_cut_off(tmp_path, kind, unlimited):
    values = maps()["tas"].values
    path = write_netcdf(tmp_path / "no suffix", values, kind, unlimited)
    assert_array_equal(read(path)["tas"], values)
    for size in (path.stat().st_size - 4, path.stat().st_size // 2, 20):
        os.truncate(path, size)
        assert f"{path}: " in refusal(path)
        assert "truncated" in refusal(path)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    data = maps()
    data["tas"][0, 0, 0] = np.nan
    data.to_zarr(tmp_path / "a.zarr", zarr_format=version, consolidated=False, encoding={"tas": {"_FillValue": -5.0}})
    zarr.create_array(tmp_path / "bare" / "b.zarr", data=data["tas"].values, zarr_format=version)
    assert_array_equal(read(tmp_path / "a.zarr")["tas"], data["tas"])
    assert_array_equal(read(tmp_path / "bare", variables="tas")["tas"], data["tas"])


def test_plain_hdf5_with_groups_attributes_and_lzf(tmp_path):
    data = maps(units="degC", mean=10)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("fields/tsurf", data=data["tas"].values[:, ::-1].astype(">f4"), compression="lzf")
        stored.attrs["units"] = np.bytes_("degC")
        file["grid/lat"], file["grid/lon"] = data["lat"].values[::-1], data["lon"].values
    seen = read(tmp_path / "a.h5")
    assert_allclose(seen["tsurf"], data["tas"] + 273.15, rtol=1e-6)
    assert_array_equal(seen.latitude[0, :, 0], data["lat"])


def test_netcdf_groups(tmp_path):
    data = maps()
    save(data.transpose("time", "lon", "lat"), tmp_path / "a.nc", group="Grid")
    assert_array_equal(read(tmp_path / "a.nc")["tas"], data["tas"])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_bare_arrays_take_the_names_of_the_variables(tmp_path, write, order):
    values = np.asarray(np.random.default_rng(0).random((5, 2, 4, 6), "f4"), order=order)
    with (tmp_path / "a").open("wb") as file:
        write(file, values)
    assert_array_equal(read(tmp_path / "a", variables="u,v").values, values)
    assert read(tmp_path / "a").inputs.schema.names == ("field0", "field1")
    assert "holds 2 variable(s), not the 3" in refusal(tmp_path / "a", variables="u,v,w")


def test_arrays_split_by_variable_and_time_are_ordered_by_number(tmp_path):
    values = np.random.default_rng(0).random((6, 2, 4, 6), "f4")
    for channel, name in enumerate("uv"):
        np.save(tmp_path / f"{name}_2.npy", values[:3, channel])
        np.save(tmp_path / f"{name}_10.npy", values[3:, channel])
    assert_array_equal(read(tmp_path, variables="u,v").values, values)


def test_npz_with_coordinates(tmp_path):
    data = maps()
    dates = np.datetime64("2001-01-01") + np.arange(6)[::-1]
    np.savez(
        tmp_path / "a.npz", tas=data["tas"].values[::-1].swapaxes(1, 2), lat=data["lat"], lon=data["lon"], time=dates
    )
    seen = read(tmp_path / "a.npz")
    assert_array_equal(seen["tas"], data["tas"])
    assert_allclose(seen.timeline.season, np.arange(6) / 365)


class Marker:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    marker = Marker(tmp_path / "unpickled")
    objects = np.full((3, 4, 4), marker, dtype=object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "b.npz", tas=objects)
    (tmp_path / "c.npy").write_bytes(pickle.dumps(marker))
    maps().to_zarr(tmp_path / "d.zarr", zarr_format=2, consolidated=False)
    metadata = tmp_path / "d.zarr/tas/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"compressor": {"id": "pickle"}}))
    (tmp_path / "d.zarr/tas/0.0.0").write_bytes(pickle.dumps(marker))
    for name in ("a.npy", "b.npz", "c.npy", "d.zarr"):
        assert "never loaded" in refusal(tmp_path / name)
    assert not os.path.exists(marker.path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"GRIB\0\0", "GRIB"),
        (b"<html>", "web page"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"a,b\n1,2", "not a NetCDF"),
    ],
)
def test_foreign_files(tmp_path, content, cause):
    (tmp_path / "a.nc").write_bytes(content)
    assert refusal(tmp_path / "a.nc").startswith(f"{tmp_path / 'a.nc'}: ")
    assert cause in refusal(tmp_path / "a.nc")


@pytest.mark.parametrize("write", [np.save, np.savez_compressed])
def test_truncated_arrays(tmp_path, write):
    with (tmp_path / "a").open("wb") as file:
        write(file, maps()["tas"].values)
        file.truncate(file.tell() - 30)
    assert "truncated" in refusal(tmp_path / "a")


def test_damage_inside_a_compressed_chunk_names_the_file(tmp_path):
    path = save(maps(steps=40, shape=(30, 30)), tmp_path / "a.nc", encoding={"tas": {"zlib": True}})
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(2000))
    assert refusal(path).startswith(f"{path}: cannot be read")


@pytest.mark.parametrize("shape", [(10**12, 4, 4), (2 * 10**7, 4, 4), (3, 10**5, 10**5), (10**6, 10**4, 10**4)])
def test_declared_sizes_beyond_the_limits(tmp_path, shape):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for dim, size in zip(("time", "y", "x"), shape, strict=True):
            file.createDimension(dim, size)
        file.createVariable("tas", "f4", ("time", "y", "x"), chunksizes=(1, 4, 4))
    assert "beyond the limits" in refusal(tmp_path / "a.nc")


def test_an_archive_that_declares_more_than_it_holds(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("tas.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": True, "shape": (9999,) * 3})
    assert "truncated" in refusal(tmp_path / "a.npz")


def test_files_without_maps(tmp_path):
    assert "holds no grid" in refusal(save(maps().isel(time=0, lat=0, lon=0), tmp_path / "series.nc"))
    assert "holds no grid" in refusal(save(maps().isel(lon=0), tmp_path / "section.nc"))
    with h5py.File(tmp_path / "swath.he5", "w") as file:
        file["HDFEOS/SWATHS/IWC/Data Fields/L2gpValue"] = np.ones((50, 29))
    assert "holds no grid" in refusal(tmp_path / "swath.he5")


def test_paths_as_people_type_them(tmp_path, monkeypatch):
    data = maps()
    save(data.isel(time=slice(3)), tmp_path / "données été" / "a [1].nc")
    save(data.isel(time=slice(3, 6)), tmp_path / "données été" / "b.nc")
    (tmp_path / "données été" / "notes.txt").write_text("not data")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DATA", str(tmp_path / "données été"))
    for paths in ("~/données été", "$DATA/*.nc", "${DATA}/b.nc,  $DATA/a [1].nc", "~/**/*.nc", "~", "$DATA,$DATA/b.nc"):
        assert_array_equal(read(paths)["tas"], data["tas"])


def test_missing_files_are_found_without_opening_any(tmp_path):
    save(maps(), tmp_path / "model.nc")
    (tmp_path / "empty").mkdir()
    for name, cause in {"modle.nc": "Did you mean 'model.nc'", "*.nc4": "no file matches", "empty": "holds no"}.items():
        with pytest.raises(DataError, match=cause) as caught:
            domain_digests(DataConfig(obs=tmp_path / name))
        assert f"{tmp_path / name}" in str(caught.value)


def test_digests_follow_files_and_settings(tmp_path):
    sim, obs = save(maps(), tmp_path / "sim.nc"), save(maps(), tmp_path / "obs.nc")
    free, fixed = DataConfig(sim=sim, obs=obs), DataConfig(sim=sim, obs=obs, variables="tas", grid="native")
    before = domain_digests(free), domain_digests(fixed)
    assert domain_digests(DataConfig(sim=tmp_path / "s*.nc", obs=obs)) == before[0]
    assert domain_digests(DataConfig(sim=sim, obs=obs, period="2001"))["obs"] != before[0]["obs"]
    assert domain_digests(DataConfig(obs=obs, variables="tas", grid="native")) == {"obs": before[1]["obs"]}
    os.utime(sim, ns=(1, 1))
    assert domain_digests(free)["obs"] != before[0]["obs"]  # a new simulation may change the common grid
    assert domain_digests(fixed)["sim"] != before[1]["sim"]
    assert domain_digests(fixed)["obs"] == before[1]["obs"]


def test_a_rewritten_zarr_chunk_changes_the_digest(tmp_path):
    maps().to_zarr(tmp_path / "a.zarr", zarr_format=2, consolidated=False)
    before = domain_digests(DataConfig(sim=tmp_path / "a.zarr"))
    os.utime(tmp_path / "a.zarr/tas/0.0.0", ns=(1, 1))
    assert domain_digests(DataConfig(sim=tmp_path / "a.zarr")) != before


@pytest.mark.parametrize(
    "settings",
    [
        {"period": "June"},
        {"period": "2010/2001"},
        {"period": "2001-13"},
        {"region": "50,40,0,10"},
        {"region": "1,2"},
        {"grid": "fine"},
        {"grid": "0"},
        {"level": "top"},
        {"missing_values": "none"},
        {"period": "2001"},
        {"sim": "a.nc", "dataset_folder": "b"},
    ],
)
def test_settings_that_cannot_apply(settings):
    with pytest.raises(ConfigError):
        read_sides(**settings)


def test_the_arrays_of_an_uncompressed_archive_can_be_read_in_turns_and_with_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.datasets.io.blocks.BATCH_VALUES", 40 * 40)
    stored = dict(zip("abc", np.arange(3 * 9 * 40 * 40.0).reshape(3, 9, 40, 40), strict=True))
    np.savez(tmp_path / "a.npz", **stored)
    arrays = of_npz(tmp_path / "a.npz")
    for step, name in product([1, 4, 2, 8], stored):
        np.testing.assert_array_equal(arrays[name][step], stored[name][step])


def write_grib(path, values, hours):
    """Two-metre temperatures from north to south, as forecasts from one start."""
    import eccodes

    corners = {"latitudeOfFirst": 45.5, "latitudeOfLast": 40.5, "longitudeOfFirst": 10.5, "longitudeOfLast": 17.5}
    keys = {f"{key}GridPointInDegrees": degrees for key, degrees in corners.items()}
    keys |= {"iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1, "Ni": 8, "Nj": 6}
    keys |= {"shortName": "2t", "dataDate": 20010101, "dataTime": 0, "bitsPerValue": 24}
    with path.open("wb") as file:
        for field, hour in zip(values, hours, strict=True):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            eccodes.codes_set_key_vals(message, keys | {"step": hour})
            eccodes.codes_set_values(message, field[::-1].ravel().astype("f8"))
            eccodes.codes_write(message, file)
    return path


def test_grib_is_dated_by_when_it_is_valid_and_leaves_no_index(tmp_path):
    data = maps()
    seen = read(write_grib(tmp_path / "a.grib", data["tas"].values, range(0, 144, 24)))
    np.testing.assert_allclose(seen["t2m"], data["tas"], atol=1e-3)
    np.testing.assert_array_equal(seen.timeline.days, 11323 + np.arange(6))
    assert [path.name for path in tmp_path.iterdir()] == ["a.grib"]


def test_a_truncated_grib_file_is_refused(tmp_path):
    path = write_grib(tmp_path / "a.grib", maps()["tas"].values, range(6))
    path.write_bytes(path.read_bytes()[:-40])
    assert "truncated" in refusal(path)
