"""ApplyModel: the files that it writes, and when it writes them."""

import os
import subprocess
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from tests.conformance import cf_problems, nco
from tests.fields import apply, fit, holding, load, maps, save
from tests.helpers import build, environment, run_cli


def model_output(steps=6, start=0, seed=2):
    """Two variables, with what a CMIP file has around them."""
    data = maps(steps=steps, start=start + 0.5, seed=seed, world=True)
    data["pr"] = np.abs(
        maps("pr", "kg m-2 s-1", steps=steps, start=start + 0.5, seed=seed + 9, mean=0, spread=1e-4, world=True)["pr"]
    )
    data["pr"].attrs = {"units": "kg m-2 s-1", "cell_methods": "time: mean", "grid_mapping": "crs"}
    data["tas"][:, 0, 0] = np.nan
    data["crs"] = (), 0, {"grid_mapping_name": "latitude_longitude"}
    for dim, half in {"time": 0.5, "lat": 15, "lon": 22.5}.items():
        data[f"{dim}_bnds"] = (dim, "bnds"), data[dim].values[:, None] + [-half, half]
        data[dim].attrs["bounds"] = f"{dim}_bnds"
    data["time"].attrs["calendar"] = "360_day"
    return data.isel(lat=np.s_[::-1]).assign_attrs(history="made by a model", tracking_id="abc", source="a model")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    obs = model_output(steps=12, seed=1)
    obs = holding(obs, tas=(obs["tas"] - 270, "degC"), pr=(obs["pr"] * 5e4, "mm day-1"))
    return fit(tmp_path_factory.mktemp("model"), model_output(steps=40, seed=0), obs)


def test_the_output_is_the_inputs_file_with_adapted_values(model, tmp_path):
    data = model_output()
    apply(model, save(data, tmp_path / "in.nc", format="NETCDF3_CLASSIC"), tmp_path / "out.nc", noise_seed=3)
    adapted = load(tmp_path / "out.nc")
    xr.testing.assert_equal(adapted.drop_vars(["tas", "pr"]), data.drop_vars(["tas", "pr"]))
    xr.testing.assert_equal(adapted, pipeline.load(model).adjust(data, noise_seed=3))
    assert_array_equal(adapted["tas"].isnull(), data["tas"].isnull())
    assert adapted["time"].attrs["calendar"] == "360_day"
    assert (
        adapted["pr"].attrs.items()
        >= {"units": "mm day-1", "grid_mapping": "crs", "cell_methods": "time: mean"}.items()
    )
    assert adapted["pr"].encoding["zlib"]
    newest, earlier = adapted.attrs["history"].split("\n")
    assert all(part in newest for part in (str(model), "quantile", "noise_seed=3"))
    assert earlier == "made by a model"
    assert adapted.attrs["tracking_id"] != "abc"


@pytest.mark.parametrize("members", [1, 2])
def test_the_cf_checker_and_nco_accept_the_output(model, tmp_path, members):
    source = save(model_output(), tmp_path / "in.nc")
    apply(model, source, tmp_path / "out.nc", members=members)
    assert cf_problems(source)
    assert [problem for problem in cf_problems(tmp_path / "out.nc") if members == 1 or "order" not in problem] == []
    nco("ncra", tmp_path / "out.nc", tmp_path / "mean.nc")
    assert_allclose(load(tmp_path / "mean.nc")["tas"][0], load(tmp_path / "out.nc")["tas"].mean("time"), rtol=1e-5)


def split(data, folder):
    """A file for each variable and each third of the period, named in reverse and each with its own time units."""
    for name, other in (("tas", "pr"), ("pr", "tas")):
        for part, start in enumerate((4, 2, 0)):
            piece = data.drop_vars(other).isel(time=slice(start, start + 2))
            attrs = piece["time"].attrs | {"units": f"days since 2001-01-0{start + 1}"}
            piece = piece.assign(time_bnds=piece["time_bnds"] - start)
            save(piece.assign_coords(time=("time", piece["time"].values - start, attrs)), folder / f"{name}_{part}.nc")
    return folder


def test_many_inputs_to_one_file_or_to_a_folder(model, tmp_path):
    data = model_output()
    apply(model, save(data, tmp_path / "in.nc"), tmp_path / "whole.nc")
    whole, parts = xr.load_dataset(tmp_path / "whole.nc"), split(data, tmp_path / "parts")
    apply(model, parts, tmp_path / "joined.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "joined.nc"), whole)

    task = apply(model, parts, tmp_path / "adapted")
    assert sorted(path.name for path in (tmp_path / "adapted").glob("*.nc")) == sorted(os.listdir(parts))
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "adapted/pr_0.nc"), whole.drop_vars("tas").isel(time=[4, 5]))
    (tmp_path / "adapted/tas_1.nc").unlink()
    assert not task.complete()
    apply(model, parts, tmp_path / "adapted")
    xr.testing.assert_equal(
        xr.load_dataset(tmp_path / "adapted/tas_1.nc"), whole.drop_vars(["pr", "crs"]).isel(time=[2, 3])
    )

    (parts / "pr_1.nc").unlink()
    with pytest.raises(pipeline.DataError, match="only 4 steps have all variables"):
        apply(model, parts, tmp_path / "joined.nc")


def test_files_of_one_step_with_a_scalar_time(model, tmp_path):
    data = model_output()
    for step in range(6):
        save(data.isel(time=step), tmp_path / "in" / f"{9 - step}.nc")
    apply(model, tmp_path / "in", tmp_path / "out.nc")
    xr.testing.assert_equal(load(tmp_path / "out.nc"), pipeline.load(model).adjust(data))


def test_tiles_in_several_files_keep_their_positions(model, tmp_path):
    data = model_output()[["tas", "pr"]].drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    data.coords["lat"] = data["tas"].dims, np.indices(data["tas"].shape).sum(axis=0) * 1.0
    save(data.isel(time=slice(4, 6)), tmp_path / "in/a.nc"), save(data.isel(time=slice(4)), tmp_path / "in/b.nc")
    apply(model, tmp_path / "in", tmp_path / "out.nc")
    xr.testing.assert_equal(load(tmp_path / "out.nc"), pipeline.load(model).adjust(data))


@pytest.mark.parametrize("names", [("ssp126", "ssp585"), ("r1i1p1", "r2i1p1")])
def test_inputs_with_the_same_dates_need_a_folder(model, tmp_path, names):
    for seed, name in enumerate(names):
        save(model_output(seed=seed), tmp_path / "in" / f"{name}.nc")
    with pytest.raises(pipeline.DataError, match=r"duplicate times|Give a folder"):
        apply(model, tmp_path / "in", tmp_path / "out.nc")
    apply(model, tmp_path / "in", tmp_path / "out", keep_signal=False)
    for seed, name in enumerate(names):
        expected = pipeline.load(model).adjust(model_output(seed=seed), keep_signal=False)
        xr.testing.assert_allclose(load(tmp_path / "out" / f"{name}.nc"), expected, atol=0.1)


def test_icon_time_is_written_as_cf_time(model, tmp_path):
    data = model_output(steps=2).drop_vars("time_bnds")
    data["time"] = "time", [20200201.0, 20200301.0], {"units": "day as %Y%m%d.%f", "calendar": "proleptic_gregorian"}
    apply(model, save(data, tmp_path / "in.nc"), tmp_path / "out.nc")
    assert xr.load_dataset(tmp_path / "out.nc")["time"].dt.month.values.tolist() == [1, 2]


def test_zarr_and_arrays_as_input(model, tmp_path):
    data = model_output()
    data.to_zarr(tmp_path / "a.zarr", consolidated=False)
    np.save(tmp_path / "b.npy", np.stack([data[name] for name in pipeline.load(model).variables], axis=1))
    dates = np.datetime64("2001-01-01") + np.arange(6)
    np.savez(tmp_path / "c.npz", tas=data["tas"], pr=data["pr"], time=dates)
    apply(model, tmp_path, tmp_path / "out", keep_signal=False)
    assert_array_equal(xr.load_dataset(tmp_path / "out/c.nc")["time"], dates)
    assert_allclose(load(tmp_path / "out/a.nc")["pr"], load(tmp_path / "out/b.nc")["pr"], atol=0.1)


def test_nothing_stale_is_served(model, tmp_path):
    source, output = save(model_output(), tmp_path / "in.nc"), tmp_path / "out.nc"
    copy = tmp_path / "model.pt"
    copy.write_bytes(model.read_bytes())

    def task(**settings):
        return pipeline.ApplyModel(model=copy, input_path=source, output_path=output, folder=tmp_path, **settings)

    written = build(task(threads=1)).outputs.path.stat().st_mtime_ns
    assert build(task(threads=2)).outputs.path.stat().st_mtime_ns == written
    for settings in ({"noise_seed": 1}, {"members": 2}, {"sim_units": "{tas: degC}"}, {"keep_grid": False}):
        assert not task(**settings).complete()
    for spoil in (
        lambda: os.utime(source, ns=(1, 1)),
        lambda: os.utime(copy, ns=(1, 1)),
        lambda: os.truncate(output, 999),
    ):
        spoil()
        assert not task().complete()
        build(task(threads=1))


def test_an_input_is_never_overwritten(model, tmp_path):
    source = save(model_output(), tmp_path / "in" / "a.nc")
    model_output().to_zarr(tmp_path / "b.zarr", consolidated=False)
    (tmp_path / "link.nc").symlink_to(source)
    os.link(source, tmp_path / "hard.nc")
    for output in (source, source.parent, tmp_path / "link.nc", tmp_path / "hard.nc", tmp_path / "b.zarr" / "out.nc"):
        with pytest.raises(pipeline.ConfigError, match="would overwrite the input"):
            apply(model, [source, tmp_path / "b.zarr"], output)
    with pytest.raises(pipeline.ConfigError, match="would overwrite the input"):
        pipeline.ApplyModel(sim=tmp_path / "b.zarr", obs=source, input_path=tmp_path / "b.zarr", output_path=source)
    with pytest.raises(pipeline.ConfigError, match="several inputs would be written to"):
        apply(model, [source, save(model_output(), tmp_path / "other" / "a.nc")], tmp_path / "out")


def test_a_failure_leaves_the_earlier_output_whole(model, tmp_path):
    data = model_output(steps=20)
    apply(model, save(data, tmp_path / "in.nc"), tmp_path / "out" / "a.nc")
    before = (tmp_path / "out" / "a.nc").read_bytes()
    data["pr"][9, 1, 1] = np.inf
    with pytest.raises(pipeline.DataError, match="'pr' holds infinite values"):
        apply(model, save(data, tmp_path / "in.nc"), tmp_path / "out" / "a.nc", keep_signal=False)
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [before]


def test_mistakes(model, tmp_path, caplog):
    source = save(model_output(), tmp_path / "in.nc")
    with pytest.raises(pipeline.ConfigError, match="needs --input"):
        pipeline.ApplyModel(model=model, input_path=source)
    with pytest.raises(pipeline.DataError, match="--model: there is no file"):
        pipeline.ApplyModel(model=tmp_path / "absent.pt", input_path=source, output_path=tmp_path / "out.nc")
    with pytest.raises(pipeline.ConfigError, match=r"must end in \.nc"):
        apply(model, source, tmp_path / "out.grib")
    apply(model, source, tmp_path / "out.nc", epochs=3, region="0,1,0,1", noise_seed=1)
    assert "no effect: --epochs, --region." in caplog.text


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "missing"), (283.0, "constant")])
def test_a_variable_with_nothing_to_learn(tmp_path, value, cause):
    with pytest.raises(pipeline.DataError, match=rf"obs\.nc: 'tas' .*{cause}"):
        fit(tmp_path, maps(), holding(maps(), tas=(value, "K")))


def test_from_the_command_line_with_unequal_sides(tmp_path):
    sim = model_output(steps=40)
    save(holding(sim, precip=(sim["pr"], "kg m-2 s-1")), tmp_path / "my sim.nc")
    save(holding(sim.isel(time=slice(12)), pr=(sim["pr"][:12] * 5e4, "mm/day")), tmp_path / "obs.nc")
    flags = {
        "family": "quantile",
        "sim": "my sim.nc",
        "obs": "obs.nc",
        "sim_names": "{pr: precip}",
        "level": 0,
        "grid": "auto",
        "region": "-90,90,0,360",
        "period": "2001",
        "input": "my sim.nc",
        "output": "out.nc",
        "members": 2,
        "threads": 1,
        "folder": "runs",
    }
    result = run_cli(
        "ApplyModel", *(f"--{key.replace('_', '-')}={value}" for key, value in flags.items()), cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    summary = next(tmp_path.glob("runs/data/*/summary.txt")).read_text()
    assert summary in result.stdout
    assert "pr: read as precip, converted from kg m-2 s-1 to mm day-1" in summary
    assert "30 train, 5 validation, 5 test" in summary
    assert "8 train, 2 validation, 2 test" in summary
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert (file["pr"].shape, file["pr"].units) == ((40, 2, 6, 8), "mm/day")


def test_checking_an_output_loads_no_torch(model, tmp_path):
    task = apply(model, save(model_output(), tmp_path / "in.nc"), tmp_path / "out.nc")
    settings = {"model": str(model), "input_path": str(tmp_path / "in.nc"), "output_path": str(task.outputs.path)}
    script = f"import pipeline, sys; assert pipeline.ApplyModel(**{settings}).complete(); "
    script += "assert not {'torch', 'xarray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], env=environment(), check=True)
