"""Lazy results, Zarr stores, and outputs that take after their input."""

import os
import pickle

import cloudpickle
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from pipeline import ConfigError
from tests.conformance import cf_problems
from tests.fields import apply, load, save
from tests.regions import Region, train


def climate(seed, **options):
    region = Region(seed, years=3, shape=(3, 4), **options)
    return region.fields(tas=280 + seed - 5 * region.winter + 2 * region.weather(), pr=region.rain(0.5, 3 + seed))


def as_cordex(fields):
    about = {
        "units": "kg m-2 s-1",
        "standard_name": "precipitation_flux",
        "comment": "at the surface",
        "valid_max": 1.0,
    }
    fields = fields.assign(pr=(fields["pr"] / 86400).assign_attrs(about)).rename(tas="t2m")
    return fields.assign_attrs(project_id="CORDEX", tracking_id="abc", institute_id="KNMI", product="output")


@pytest.fixture(scope="module")
def sim():
    return as_cordex(climate(0))


@pytest.fixture(scope="module")
def model(sim, tmp_path_factory):
    obs = climate(1).assign_attrs(title="Gridded gauges")
    obs["tas"] = (obs["tas"] - 273.15).assign_attrs(units="degC")
    return train(tmp_path_factory.mktemp("forms"), sim, obs, "cyclegan", sim_names={"tas": "t2m"}).model_path


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("pipeline.datasets.io.blocks.BATCH_VALUES", 24 * 200)


@pytest.mark.parametrize("chunks", [None, {"time": 97}, {"lat": 1, "lon": 3}])
def test_a_lazy_result_has_the_same_values_however_the_input_is_chunked(model, sim, chunks, small_blocks):
    loaded = pipeline.load(model)
    eager, lazy = loaded.adjust(sim), loaded.adjust(sim.chunk(chunks) if chunks else sim, lazy=True)
    assert eager["pr"].chunks is None
    assert lazy["pr"].chunks
    xr.testing.assert_allclose(lazy.compute(), eager, rtol=1e-5, atol=1e-4)
    assert lazy.attrs == eager.attrs


def test_blocks_can_be_computed_backwards_and_in_another_process(model, sim, small_blocks):
    loaded = pipeline.load(model)
    eager = loaded.adjust(sim, members=2)
    lazy = pickle.loads(cloudpickle.dumps(loaded.adjust(sim, members=2, lazy=True)))
    for steps in (slice(900, 1000), slice(390, 410), slice(0, 5)):
        assert_allclose(lazy["tas"][steps], eager["tas"][steps], atol=1e-4)


def test_nothing_of_a_lazy_input_is_read_but_a_sample_until_values_are_asked_for(model, sim, monkeypatch):
    monkeypatch.setattr("pipeline.datasets.io.blocks.BATCH_VALUES", 24 * 20)
    steps_read = []

    def counted(block):
        steps_read.append(len(block))
        return block

    given = sim.chunk(time=10)
    given["t2m"].data = given["t2m"].data.map_blocks(counted, meta=np.empty((0, 0, 0), "f4"))
    lazy = pipeline.load(model).adjust(given, lazy=True)
    before = sum(steps_read)
    lazy.compute()
    assert before < sum(steps_read) - before == sim.sizes["time"]


def test_a_zarr_store_holds_what_the_netcdf_file_does_and_is_ours_until_it_is_changed(model, sim, tmp_path):
    source, store = save(sim, tmp_path / "in" / "sim.nc").parent, tmp_path / "in" / "out.zarr"
    apply(model, source, tmp_path / "out.nc")
    apply(model, source, store)
    xr.testing.assert_equal(xr.open_zarr(store).load(), xr.load_dataset(tmp_path / "out.nc"))
    assert not apply(model, source, f"{store}/").has_worked
    assert apply(model, source, store, noise_seed=1).has_worked
    assert [name for name in os.listdir(source) if "partial" in name] == []
    xr.Dataset({"mine": 1}).to_zarr(store, mode="a", zarr_format=2)
    with pytest.raises(ConfigError, match="changed since"):
        apply(model, source / "sim.nc", store)
    assert "mine" in xr.open_zarr(store)
    apply(model, source / "sim.nc", store, overwrite=True)
    assert "mine" not in xr.open_zarr(store)


def test_a_zarr_store_that_holds_an_input_is_never_replaced(model, sim, tmp_path):
    sim.to_zarr(tmp_path / "a.zarr", zarr_format=2)
    for source in (tmp_path / "a.zarr", save(sim, tmp_path / "a.zarr" / "sim.nc")):
        with pytest.raises(ConfigError, match="the input"):
            apply(model, source, tmp_path / "a.zarr", overwrite=True)


def test_like_input_keeps_names_units_attributes_and_files(model, sim, tmp_path):
    for name in sim.data_vars:
        for year, part in sim[[name]].groupby("time.year"):
            save(part, tmp_path / "in" / f"{name}_EUR-44_{year}.nc")
    apply(model, tmp_path / "in", tmp_path / "plain")
    apply(model, tmp_path / "in", tmp_path / "archive", like_input=True)
    assert sorted(path.name for path in (tmp_path / "archive").glob("*.nc")) == sorted(os.listdir(tmp_path / "in"))
    (rain, usual_rain), (heat, usual_heat) = (
        [load(tmp_path / folder / f"{name}_EUR-44_1992.nc") for folder in ("archive", "plain")]
        for name in ("pr", "t2m")
    )
    assert_allclose(rain["pr"] * 86400, usual_rain["pr"], rtol=1e-5)
    assert_allclose(heat["t2m"], usual_heat["tas"] + 273.15, atol=1e-4)
    assert_array_equal(heat["time"], load(tmp_path / "in" / "t2m_EUR-44_1992.nc")["time"])
    assert (rain["pr"].units, rain["pr"].comment, heat["t2m"].units) == ("kg m-2 s-1", "at the surface", "K")
    assert "valid_max" not in rain["pr"].attrs
    assert {key: rain.attrs[key] for key in rain.attrs if key.startswith(("bc_", "input_", "pro"))} == {
        "bc_method": f"sim2obs {pipeline.__version__}, cyclegan",
        "bc_method_id": "sim2obs-cyclegan",
        "bc_observation": "Gridded gauges; obs.nc",
        "bc_observation_id": "obs",
        "bc_period": "1991-1993",
        "bc_info": "sim2obs-cyclegan-obs-1991-1993",
        "input_tracking_id": "abc",
        "input_institute_id": "KNMI",
        "product": "bias-adjusted-output",
        "project_id": "CORDEX-Adjust",
    }
    assert (usual_rain.bc_period, usual_rain.project_id) == ("1991-1993", "CORDEX")
    assert not cf_problems(tmp_path / "archive" / "pr_EUR-44_1992.nc")
