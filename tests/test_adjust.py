"""pipeline.load(...).adjust(...), with quantile mapping between Gaussians, whose answer is known."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from tests.fields import fit, holding, maps, save
from tests.helpers import TINY_TRAINING, build, environment

SHAPE = 20, 24
EXACT = {"keep_signal": False}


def truth(kelvin):
    """From N(280 K, 5) to N(10 °C, 10)."""
    return 10 + 2 * (kelvin - 280)


def assert_mapped(adapted, given):
    assert np.nanmedian(np.abs(adapted - truth(given))) < 0.3
    assert_array_equal(np.isnan(adapted), np.isnan(given))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    sim, obs = maps(steps=20, shape=SHAPE), maps(units="degC", steps=20, shape=SHAPE, mean=10, spread=10, seed=1)
    return pipeline.load(fit(tmp_path_factory.mktemp("model"), sim, obs))


@pytest.mark.parametrize(("steps", "shape"), [(7, SHAPE), (33, SHAPE), (1, (37, 53)), (3, (1, 9))])
def test_any_length_and_any_grid(model, steps, shape):
    data = maps(steps=steps, shape=shape, seed=2)
    adapted = model.adjust(data, **EXACT)
    for step in range(steps):
        assert_mapped(adapted["tas"][step].values, data["tas"][step].values)
    xr.testing.assert_identical(adapted.coords.to_dataset().drop_attrs(deep=False), data.coords.to_dataset())
    assert adapted["tas"].attrs["units"] == "degC"


def test_masks_and_the_input_itself_are_kept(model):
    data = xr.decode_cf(maps(seed=2)).assign(other=lambda d: d["tas"] * 2)
    data["tas"][:, 2, 3] = data["tas"][4, 0, 0] = data["tas"][1] = np.nan
    before = data.copy(deep=True)
    adapted = model.adjust(data)
    assert_mapped(adapted["tas"].values, data["tas"].values)
    xr.testing.assert_identical(data, before)
    assert list(adapted.data_vars) == ["tas"]
    assert adapted.sel(time="2001-01-03").sizes == {"lat": 6, "lon": 8}


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda d: d.isel(lat=np.s_[::-1], time=[3, 0, 5, 1, 2, 4]),
        lambda d: d.roll(lon=3, roll_coords=True).transpose("lon", "time", "lat"),
        lambda d: d.expand_dims(height=[2.0], axis=1),
        lambda d: d.isel(time=2),
        lambda d: xr.decode_cf(d).convert_calendar("noleap"),
        lambda d: d.astype("f8"),
    ],
)
def test_the_result_is_arranged_like_the_input(model, rearrange):
    data = maps(seed=2, world=True)
    xr.testing.assert_allclose(
        model.adjust(rearrange(data), **EXACT), rearrange(model.adjust(data, **EXACT)), atol=0.05
    )


def test_a_repeated_longitude_comes_back(model):
    data = maps(seed=2, world=True).pad(lon=(0, 1), mode="wrap")
    data["lon"] = np.arange(9) * 45.0 + 30
    assert_mapped(model.adjust(data)["tas"].values, data["tas"].values)


def test_decoded_or_not_makes_no_difference(model, tmp_path):
    data = maps(seed=2)
    data["tas"][0, 0, :2] = [np.nan, 320]
    data["tas"].attrs["valid_range"] = np.array([-3000, 3000], "i2")
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32000}
    data.to_netcdf(tmp_path / "a.nc", encoding={"tas": packing})
    with xr.open_dataset(tmp_path / "a.nc") as decoded, xr.open_dataset(tmp_path / "a.nc", decode_cf=False) as raw:
        adapted = model.adjust(decoded)
        assert_allclose(adapted["tas"], model.adjust(raw)["tas"], atol=1e-3)
    assert adapted["tas"].isnull().sum() == 2
    xr.testing.assert_equal(xr.load_dataset(save(adapted, tmp_path / "b.nc")), adapted)


def test_other_names_and_units(model):
    data = maps(seed=2)
    celsius = holding(data, T2M=(data["tas"] - 273.15, "degC"))
    assert_mapped(model.adjust(celsius, sim_names={"tas": "t2m"})["tas"].values, data["tas"].values)
    assert_mapped(model.adjust(celsius)["tas"].values, data["tas"].values)
    with pytest.raises(pipeline.DataError, match="no gridded variable 'tas'"):
        model.adjust(celsius.rename(T2M="warmth"))
    with pytest.raises(pipeline.DataError, match="incompatible"):
        model.adjust(maps(units="m"))
    with pytest.raises(pipeline.DataError, match="like degrees Celsius"):
        model.adjust(maps(units=None, mean=7))
    assert_mapped(
        model.adjust(maps(units=None, mean=6.85, seed=2), sim_units={"tas": "degC"})["tas"].values, data["tas"].values
    )


def test_the_model_remembers_how_its_files_were_read(tmp_path):
    def levels(data):
        return xr.concat([data * 0, data], xr.DataArray([500, 850], dims="plev"), combine_attrs="override")

    sim, obs = maps("t", "1", steps=20, shape=SHAPE), maps(units="degC", steps=20, shape=SHAPE, mean=10, spread=10)
    model = pipeline.load(fit(tmp_path, levels(sim), obs, sim_names={"tas": "t"}, sim_units={"t": "K"}, level=850))
    adapted = model.adjust(levels(sim))
    assert adapted["plev"].values.tolist() == [850]
    assert_mapped(adapted["tas"].values[0], sim["t"].values)
    # Units that were stated for the training files must not overrule those of other files.
    for name in ("t", "tas"):
        assert_mapped(model.adjust(holding(sim, **{name: (sim["t"] - 273.15, "degC")}))["tas"].values, sim["t"].values)


def test_obs_to_sim_gives_the_units_of_the_simulation(model):
    data = maps(seed=2)
    back = model.adjust(model.adjust(data), direction="obs2sim")["tas"]
    assert back.attrs["units"] == "K"
    assert np.median(np.abs(back - data["tas"])) < 0.05


def test_a_data_array(model):
    data = maps(seed=2)
    xr.testing.assert_identical(model.adjust(data["tas"].rename(None)), model.adjust(data)["tas"])


def test_mistakes(model, tmp_path):
    with pytest.raises(pipeline.ConfigError, match="Did you mean 'noise_seed'"):
        model.adjust(maps(), noise_sed=1)
    with pytest.raises(pipeline.DataError, match="needs an xarray Dataset"):
        model.adjust(np.ones((3, 4, 4)))
    with pytest.raises(pipeline.DataError, match=r"absent\.pt"):
        pipeline.load(tmp_path / "absent.pt")
    with pytest.raises(pipeline.ConfigError, match="GPUs"):
        pipeline.load(model.path, device="cuda:99")


def test_a_finer_input_on_its_own_grid_or_on_the_models(model, caplog):
    fine = maps(shape=(8, 12), seed=2).assign_coords(lat=40.25 + np.arange(8) / 2, lon=10.25 + np.arange(12) / 2)
    assert model.adjust(fine)["tas"].shape == (6, 8, 12)
    assert "2.0 times finer" in caplog.text
    coarse = model.adjust(fine, keep_grid=False)
    means = fine.coarsen(lat=2, lon=2).mean()
    assert_mapped(coarse["tas"].values, means["tas"].values)
    assert_allclose(coarse["lat"], means["lat"])


def test_unstructured_cells_come_back_as_they_were(model):
    data = maps(seed=2)
    cells = data.stack(ncells=["lat", "lon"], create_index=False).isel(ncells=np.random.default_rng(0).permutation(48))
    cells["tas"][:, 5] = np.nan
    adapted = model.adjust(cells)
    assert adapted["tas"].dims == ("time", "ncells")
    assert_mapped(adapted["tas"].values, cells["tas"].values)
    assert model.adjust(cells, keep_grid=False)["tas"].dims == ("time", "lat", "lon")


def test_crowded_cells_among_missing_ones_keep_their_values(model):
    rng = np.random.default_rng(0)
    lat, lon = 45 + rng.standard_normal((2, 400)) ** 3 / 4
    given = np.where(rng.random(400) < 0.1, 280.0, np.nan)
    cells = xr.Dataset({"tas": ("ncol", given, {"units": "K"})}, {"lat": ("ncol", lat), "lon": ("ncol", lon)})
    assert_mapped(model.adjust(cells)["tas"].values, given)


def test_members_of_a_network(tmp_path):
    task = pipeline.TrainCycleGAN(
        folder=tmp_path, scene_steps=16, scene_size=16, variables="tsurf", threads=1, **TINY_TRAINING
    )
    model, data = pipeline.load(build(task).model_path), maps("tsurf", shape=(37, 53), mean=295, spread=2)
    ensemble = model.adjust(data, members=3)["tsurf"]
    assert ensemble.dims == ("time", "member", "lat", "lon")
    assert_array_equal(ensemble[:, 0], model.adjust(data)["tsurf"])
    assert (ensemble[:, 1] != ensemble[:, 2]).any()
    assert (model.adjust(data, noise_seed=1)["tsurf"] != ensemble[:, 0]).any()
    of_ensemble = model.adjust(xr.concat([data, data], "member"), members=2)["tsurf"]
    assert of_ensemble.sizes == {"member": 2, "noise_member": 2, **data.sizes}
    assert of_ensemble.notnull().all()


def test_adjusting_loads_no_ray(model):
    script = f"import pipeline, sys, tests.fields as f; pipeline.load({str(model.path)!r}).adjust(f.maps()); "
    script += "sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], env=environment(), check=True)
