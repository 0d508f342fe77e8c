"""The gate that every input passes: impossible values, units that do not fit, and biases that are real."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from pipeline import DataError
from pipeline.datasets.io import blocks
from tests.fields import fit, holding, maps, read, read_sides, refusal, save

YEARS = maps(steps=730, shape=(3, 4))
FLUX = "kg m-2 s-1"


def celsius(seed=0, mean=10):
    season = np.cos(2 * np.pi * np.arange(730) / 365)[:, None, None]
    return (mean - 8 * season + np.random.default_rng(seed).normal(0, 3, (730, 3, 4))).round(1)


def rain(seed=0, chance=0.4, mean=6):
    random = np.random.default_rng(seed)
    return random.exponential(mean, (730, 3, 4)) * (random.random((730, 3, 4)) < chance)


def pair(folder, sim, obs):
    sides = {"sim": holding(YEARS, **sim), "obs": holding(YEARS, **obs)}
    return {key: save(fields, folder / f"{key}.nc") for key, fields in sides.items()}


@pytest.mark.parametrize(
    ("sim", "obs", "units"),
    [("tas", "tg", "degC"), ("t2m", "TAVG", "degC"), ("tasmax", "TX", "degC"), ("pr", "prcp", "mm/day")],
)
def test_known_names_pair_up(tmp_path, sim, obs, units):
    values = rain() if sim == "pr" else celsius()
    seen = read_sides(**pair(tmp_path, {sim: (values, units)}, {obs: (values, units), "x": (1, "1")}))["obs"]
    assert_allclose(seen[sim], values, rtol=1e-6)
    assert seen.inputs.schema.sides["obs"].found[sim].origin == obs


def test_a_name_does_not_pair_twice_or_against_its_units(tmp_path):
    sim = {"tas": (celsius(), "degC"), "t2m": (celsius(), "degC"), "psl": (1000 + celsius(), "hPa")}
    paths = pair(tmp_path, sim, {"tas": (celsius(), "degC"), "pp": (rain(), "mm")})
    assert list(read_sides(**paths)["sim"].units) == ["tas"]


@pytest.mark.parametrize(
    ("name", "units", "mark"),
    [
        *[("tas", "degC", mark) for mark in (-99, -99.9, 99.9, 999.9, 9999, -133)],
        *[("pr", "mm", mark) for mark in (-1, -99.9, 999.9, 9999)],
        ("tas", "degF", -99),
        ("tas", "", 5555),
        ("pr", "", -1),
        *[("unknown", "m", mark) for mark in (-99.9, 9999, -888, 7777)],
    ],
)
def test_marks_of_gaps_are_missing_and_counted(tmp_path, name, units, mark):
    values = rain() if name == "pr" else celsius()
    gaps = np.random.default_rng(1).random(values.shape) < 0.05
    seen = read(save(holding(YEARS, **{name: (np.where(gaps, mark, values), units)}), tmp_path / "a.nc"))
    assert_allclose(seen[name], np.where(gaps, np.nan, values), rtol=1e-6)
    (note,) = seen.inputs.tallies["sim"].notes()
    assert f"{gaps.sum()} values" in note


@pytest.mark.parametrize(
    ("name", "units", "values"),
    [
        ("psl", "hPa", np.minimum(990 + celsius(), 999.9)),
        ("hurs", "%", 85 + celsius()),
        ("pr", "mm/day", np.where(rain() > 50, 1200, rain())),
        ("unknown", "m", np.where(celsius() > 10, 0, 1000 + celsius())),
    ],
)
def test_real_extremes_stay(tmp_path, name, units, values):
    assert_allclose(read(save(holding(YEARS, **{name: (values, units)}), tmp_path / "a.nc"))[name], values, rtol=1e-6)


def test_a_mark_is_found_beside_a_wilder_value(tmp_path):
    values = rain()
    values[:2, 0, 0] = 999.9, 5000
    assert np.isnan(read(save(holding(YEARS, pr=(values, "mm")), tmp_path / "a.nc"))["pr"]).sum() == 2


def test_rain_a_hair_below_zero_is_zero(tmp_path):
    path = save(holding(YEARS, pr=(np.where(rain() > 0, rain() / 86400, -1e-9), FLUX)), tmp_path / "a.nc")
    assert_array_equal(read(path)["pr"] == 0, rain() == 0)


def test_zero_survives_packing(tmp_path):
    data, step = holding(YEARS, pr=(rain().round(1), "mm/day")), 100 / 65533
    data["pr"].encoding = {"dtype": "i2", "scale_factor": step, "add_offset": 50 - 0.2 * step, "_FillValue": -32768}
    assert_array_equal(read(save(data, tmp_path / "a.nc"))["pr"] == 0, rain().round(1) == 0)


def test_mostly_impossible_values_are_refused(tmp_path):
    path = save(holding(YEARS, pr=(np.where(rain() > 0, rain(), -1), "mm/day")), tmp_path / "a.nc")
    assert "--missing-values=-1" in refusal(path)
    assert np.isnan(read(path, missing_values="-1")["pr"]).sum() == (rain() == 0).sum()


SOUND = {
    "tas": (celsius(1) + 273.15, "K"),
    "pr": (rain(1, 0.6, 4) / 86400, FLUX),
    "hurs": (70 + celsius(1), "%"),
    "sfcWind": (celsius(1, 30) / 8, "m s-1"),
}


@pytest.mark.parametrize("side", ["sim", "obs"])
@pytest.mark.parametrize(
    ("name", "values", "units", "cause"),
    [
        ("tas", celsius(), "K", "degrees Celsius"),
        ("tas", celsius() * 10, "degC", "tenths of a degree"),
        ("tas", celsius(0, 2) * 1.8 + 32, "degC", "Fahrenheit"),
        ("tas", celsius(), "degF", "degrees Celsius"),
        ("pr", rain() * 10, "mm", "tenths of a millimetre"),
        ("pr", rain() * 10, "", "tenths of a millimetre"),
        ("pr", rain() / 24, "mm", "an hourly mean"),
        ("pr", rain(), FLUX, "millimetres a day"),
        ("hurs", 0.7 + celsius() / 100, "%", "a fraction"),
        ("sfcWind", celsius(0, 30) * 10 / 8, "m s-1", "tenths of a metre"),
    ],
)
def test_wrong_units_are_refused_and_the_advice_mends_them(tmp_path, side, name, values, units, cause):
    sides = {key: {name: (values, units) if key == side else SOUND[name]} for key in ("sim", "obs")}
    paths = pair(tmp_path, **sides)
    message = refusal(paths["sim"], obs=paths["obs"])
    assert message.startswith(f"{paths[side]}: ")
    assert re.search(f"look like [^:]*{cause}", message)
    seen = read_sides(**paths, **{f"{side}_units": re.search(rf"--{side}-units '(.*?)'", message)[1]})
    assert seen["sim"].values.mean() == pytest.approx(seen["obs"].values.mean(), rel=0.2, abs=15 * (name == "tas"))


@pytest.mark.parametrize(
    ("sim", "obs"),
    [
        ({"pr": (rain(0, 0.1, 6) / 86400, FLUX)}, {"pr": (rain(1, 0.1, 2), "mm")}),
        ({"pr": (rain(0, 0.9, 1) / 86400, FLUX)}, {"pr": (rain(1, 0.02, 3), "mm")}),
        ({"tas": (celsius(0, -8) + 273.15, "K")}, {"tas": (celsius(1), "degC")}),
    ],
)
def test_large_real_biases_pass(tmp_path, sim, obs):
    assert np.isfinite(read_sides(**pair(tmp_path, sim, obs))["sim"].values).all()


def test_sides_are_compared_where_they_overlap(tmp_path):
    world = maps("pr", "mm/day", steps=400, shape=(18, 36), mean=30, world=True)
    world["pr"][:, 12:16, :4] /= 30
    desert = maps("pr", "mm/day", steps=400, mean=1, spread=0.1)
    assert read_sides(sim=save(world, tmp_path / "sim.nc"), obs=save(desert, tmp_path / "obs.nc"), grid="obs")


def test_a_record_of_dry_seasons_passes_against_whole_years(tmp_path):
    is_dry = (np.arange(730) % 365 < 90)[:, None, None]
    years = holding(YEARS, pr=(rain() * np.where(is_dry, 0.02, 1), "mm/day"))
    dry = years.isel(time=is_dry.ravel())
    assert read_sides(sim=save(years, tmp_path / "sim.nc"), obs=save(dry, tmp_path / "obs.nc"))


def test_the_user_may_vouch_for_the_units(tmp_path):
    paths = pair(tmp_path, {"tas": (celsius(0, 0), "K")}, {"tas": (celsius(1, 0), "K")})
    assert "--trust-units" in refusal(paths["sim"], obs=paths["obs"])
    assert_allclose(read_sides(**paths, trust_units=True)["sim"]["tas"], celsius(0, 0), rtol=1e-6)


def test_one_file_in_other_units_among_many_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "ENOUGH_SPANS", 1)
    monkeypatch.setattr(blocks, "ENOUGH_STEPS", 1)
    for index in range(3):
        save(maps(start=6 * index, mean=10 if index == 1 else 283), tmp_path / f"{index}.nc")
    assert refusal(tmp_path).startswith(f"{tmp_path / '1.nc'}: ")


@pytest.mark.parametrize(("name", "attrs"), [("wdir", {}), ("x", {"standard_name": "sea_surface_wave_to_direction"})])
def test_a_direction_is_refused(tmp_path, name, attrs):
    data = holding(YEARS, **{name: (celsius() * 10 % 360, "degree")})
    data[name].attrs |= attrs
    assert "components" in refusal(save(data, tmp_path / "a.nc"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    obs = holding(YEARS, tg=(celsius(), "degC"), rr=(rain(), "mm"))
    sim = holding(YEARS, tas=SOUND["tas"], pr=SOUND["pr"])
    sim["tas"][5, 1, 1] = 140
    return fit(tmp_path_factory.mktemp("gate"), sim, obs), sim


def test_the_summary_shows_the_pairing_and_the_count(model):
    summary = next(model[0].parents[3].glob("data/*/summary.txt")).read_text()
    assert "pr: read as rr, converted from mm in 1 day to mm day-1" in summary
    assert "'tas': 1 value outside the possible 176 to 345 K" in summary


def test_an_impossible_value_of_an_input_moves_no_other(model, caplog):
    adjust, clean = pipeline.load(model[0]).adjust, model[1].copy(deep=True)
    clean["tas"][5, 1, 1], spiked = np.nan, clean.copy(deep=True)
    spiked["tas"][5, 1, 1] = 5000
    assert_array_equal(adjust(spiked)["tas"], adjust(clean)["tas"])
    assert "1 value outside" in caplog.text


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("pr", lambda pr: pr / 1000, "metres a second"),
        ("pr", lambda pr: pr * 24, "a factor of 24"),
        ("tas", lambda tas: tas - 273.15, "degrees Celsius"),
        ("tas", lambda tas: tas * np.nan, "missing everywhere"),
    ],
)
def test_an_input_unlike_the_training_data_is_refused(model, name, change, cause):
    changed = model[1].assign({name: change(model[1][name]).assign_attrs(model[1][name].attrs)})
    with pytest.raises(DataError, match=f"'{name}'.*{cause}"):
        pipeline.load(model[0]).adjust(changed)


def test_a_dry_week_and_a_much_warmer_future_pass(model):
    adjust, sim = pipeline.load(model[0]).adjust, model[1]
    assert adjust(sim.assign(pr=sim["pr"].copy(data=sim["pr"] / 1e4)).isel(time=slice(7)))["pr"].max() < 1
    assert adjust(sim.assign(tas=sim["tas"].copy(data=sim["tas"] + 15)))["tas"].mean() == pytest.approx(25, abs=1)
