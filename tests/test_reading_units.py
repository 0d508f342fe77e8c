"""Names and units: presets, the user's own mapping, conversions, and what is refused rather than guessed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pipeline import ConfigError
from pipeline.config.quantities import CLOUD
from pipeline.datasets.io.units import conversion, spelled
from tests.fields import holding, maps, read, read_sides, refusal, save

FLUX = "W m-2"
EXPECTED = {"cwp": 130, "lwp": 100, "iwp": 30, "cerl": 12, "ceri": 40, "cod": 9, "ptop": 700, "tsurf": 290, "clt": 0.6}
PRESETS = {
    "cmip": {
        "clwvi": (0.13, "kg m-2"),
        "clivi": (0.03, "kg m-2"),
        "reffclwtop": (12e-6, "m"),
        "cod": (9, "1"),
        "pctisccp": (7e4, "Pa"),
        "ts": (290, "K"),
        "clt": (60, "%"),
        "rlut": (1, FLUX),
        "rsut": (2, FLUX),
        "rsdt": (3, FLUX),
        "rsutcs": (4, FLUX),
        "rlutcs": (5, FLUX),
    },
    "icon": {
        "tqc_dia": (0.1, "kg m**-2"),
        "tqi_dia": (0.03, "kg m**-2"),
        "t_s": (290, "K"),
        "clct": (60, "%"),
        "thb_t": (-1, FLUX),
        "sou_t": (2, FLUX),
        "sod_t": (3, FLUX),
        "swflx_up_clr": (4, FLUX),
        "lwflx_up_clr": (5, FLUX),
    },
    "cloud_cci": {
        "lwp": (999, "g/m2"),
        "lwp_allsky": (100, "g/m2"),
        "iwp_allsky": (30, "g/m2"),
        "cer_liq": (12, "um"),
        "cer_ice": (40, "um"),
        "cot": (9, "1"),
        "ctp": (700, "hPa"),
        "stemp_asc": (290, "K"),
        "cfc": (0.6, "1"),
        "toa_lwup": (1, FLUX),
        "toa_swup": (2, FLUX),
        "toa_swdn": (3, FLUX),
        "toa_swup_clr": (4, FLUX),
        "toa_lwup_clr": (5, FLUX),
    },
}


def pair(tmp_path, sim, obs):
    return {"sim": save(sim, tmp_path / "sim.nc"), "obs": save(obs, tmp_path / "obs.nc")}


@pytest.mark.parametrize(
    ("given", "wanted", "value", "expected"),
    [
        ("kg m-2 s-1", "mm day-1", 1e-5, 0.864),
        ("mm s-1", "kg/m2/s", 2, 2),
        ("m", "mm", 1, 1000),
        ("kg m-2", "mm", 3, 3),
        ("mm/3h", "mm day-1", 1, 8),
        ("deg_C", "K", 0, 273.15),
        ("Degrees C", "K", 0, 273.15),
        ("C", "K", 0, 273.15),
        ("°F", "degC", 212, 100),
        ("deg K", "K", 5, 5),
        ("mb", "Pa", 1, 100),
        ("%", "fraction", 50, 0.5),
        ("(0 - 1)", "%", 1, 100),
        ("m s**-1", "km/h", 1, 3.6),
        ("W m⁻²", "W/m^2", 1, 1),
        ("µm", "m", 1, 1e-6),
        ("0.1 °C", "K", 120, 285.15),
        ("tenths of mm", "mm", 5, 0.5),
        ("mph", "km/h", 1, 1.609344),
    ],
)
def test_conversions(given, wanted, value, expected):
    assert_allclose(conversion(spelled(given), spelled(wanted))(np.array(value)), expected, rtol=1e-9)


@pytest.mark.parametrize(("given", "wanted"), [("K", "m"), ("mm", "mm day-1"), ("s", "Hz"), ("psu", "1"), ("", "K")])
def test_units_without_a_conversion(given, wanted):
    assert conversion(given, wanted) is None


@pytest.mark.parametrize(
    ("preset", "lacking"), [("cmip", {"ceri"}), ("icon", {"cerl", "ceri", "cod", "ptop"}), ("cloud_cci", set())]
)
def test_presets_are_recognised(tmp_path, preset, lacking):
    ours = holding(maps(), **{name: (value, CLOUD[name]) for name, value in EXPECTED.items()})
    seen = read_sides(**pair(tmp_path, holding(maps(), **PRESETS[preset]), ours))["sim"]
    assert seen.units == {name: units for name, units in CLOUD.items() if name not in lacking}
    for name in seen.units:
        assert_allclose(seen[name], EXPECTED[name], rtol=1e-6)
    assert_array_equal(seen.fluxes[0, :, 0, 0], [1, 2, 3, 4, 5])
    assert f"{preset} names" in seen.notes


def test_the_in_cloud_water_path_of_cloud_cci_never_stands_in(tmp_path):
    path = save(holding(maps(), lwp=(999, "g/m2"), cfc=(0.5, "1")), tmp_path / "a.nc")
    assert "looked for lwp_allsky" in refusal(path, variables="lwp")
    assert_array_equal(read(path, variables="lwp", sim_preset="none")["lwp"], 999)
    assert_array_equal(read_sides(obs=path, variables="lwp", obs_preset="cmip")["obs"]["lwp"], 999)


def test_own_mapping_with_sums_differences_and_hyphens(tmp_path):
    path = save(holding(maps(), **{"a-b": (5, "km"), "a": (2, "km"), "b": (500, "m")}), tmp_path / "a.nc")
    names = {"p": "a-b", "q": "a - b", "r": "-a + a-b+b", "s": "B"}
    assert_array_equal(read(path, sim_names=names, variables="p,q,r,s").values[0, :, 0, 0], [5, 1.5, 3.5, 500])
    assert_array_equal(read_sides(obs=path, obs_names="{p: b}", variables="p")["obs"]["p"], 500)
    assert "no gridded variable 'p'" in refusal(path, sim_names={"p": "__import__('os').getpid()"})


def test_names_in_another_case(tmp_path):
    paths = pair(tmp_path, maps("Temp"), maps("TEMP"))
    assert read_sides(**paths)["obs"].units == {"Temp": "K"}
    assert read_sides(**paths, variables="temp")["obs"].units == {"Temp": "K"}
    assert "no gridded variable" in refusal(
        save(holding(maps(), ab=(1, "K"), AB=(2, "K")), tmp_path / "a.nc"), variables="Ab"
    )
    assert "Did you mean 'Temp'" in refusal(paths["sim"], variables="tmep")


def test_default_variables_leave_out_what_does_not_fit(tmp_path):
    data = maps()
    data["orog"], data["ta"] = data["tas"].isel(time=0, drop=True), data["tas"].expand_dims(plev=[1, 2], axis=1)
    paths = pair(tmp_path, data.assign(only_here=data["tas"]), data)
    seen = read_sides(**paths)["sim"]
    assert list(seen.units) == ["tas"]
    assert "left out orog, ta" in seen.notes
    assert "share no variable" in refusal(paths["sim"], obs=save(maps("other"), tmp_path / "other.nc"))


@pytest.mark.parametrize(
    ("name", "sim", "obs", "working", "factor"),
    [
        ("pr", "kg m-2 s-1", "mm s-1", "mm day-1", 86400),
        ("pr", "m", "mm/day", "mm day-1", 1000),
        ("wind", "m/s", "km/h", "km/h", 3.6),
    ],
)
def test_working_units(tmp_path, name, sim, obs, working, factor):
    data = maps(name, sim, mean=5 / factor, spread=1 / factor)
    observed = conversion(working, obs)(data[name].values * factor)
    seen = read_sides(**pair(tmp_path, data, holding(data, **{name: (observed, obs)})))["sim"]
    assert seen.units == {name: working}
    assert_allclose(seen[name], data[name] * factor, rtol=1e-6)


def test_incompatible_units(tmp_path):
    paths = pair(tmp_path, maps("pr", "mm/day"), maps("pr", "K"))
    assert f"{paths['obs']}: 'pr' is in 'K', which cannot be converted" in refusal(paths["sim"], obs=paths["obs"])
    assert read_sides(**paths, obs_units="{pr: mm/day}")["sim"].units == {"pr": "mm day-1"}
    with pytest.raises(ConfigError, match="Did you mean 'pr'"):
        read_sides(**paths, sim_units="{rp: mm/day}")


@pytest.mark.parametrize(
    ("unitless", "declared", "cause", "truth"),
    [
        ({"mean": 10}, {"units": "K", "mean": 283.15}, "like degrees Celsius", "degC"),
        ({"mean": 283.15}, {"units": "degC", "mean": 10}, "like kelvin", "K"),
        ({"mean": 50}, {"units": "1", "mean": 0.5, "spread": 0.1}, "like per cent", "%"),
        ({"mean": 1e5}, {"units": "hPa", "mean": 1000}, "like pascals", "Pa"),
    ],
)
def test_missing_units_are_not_guessed(tmp_path, unitless, declared, cause, truth):
    paths = pair(tmp_path, maps("q", **declared), maps("q", None, **unitless))
    assert f"{paths['obs']}: 'q' has no units" in refusal(paths["sim"], obs=paths["obs"])
    assert cause in refusal(paths["sim"], obs=paths["obs"])
    seen = read_sides(**paths, obs_units={"q": truth})
    assert_allclose(seen["sim"].values.mean(), seen["obs"].values.mean(), rtol=0.01)


def test_missing_units_that_the_values_bear_out(tmp_path):
    seen = read_sides(**pair(tmp_path, maps(units=None, mean=283), maps()))["sim"]
    assert seen.units == {"tas": "K"}
    assert "fit 'K'" in seen.notes
    assert read(save(maps("ts", None), tmp_path / "a.nc"), variables="tsurf").units == {"tsurf": "K"}
    assert "cannot be in 'g m-2'" in refusal(save(maps("lwp", None, mean=0.1, spread=0.01), tmp_path / "b.nc"))


def test_files_of_one_side_in_different_units(tmp_path):
    save(maps(), tmp_path / "a.nc"), save(maps(units="degC", mean=280 - 273.15, start=6), tmp_path / "b.nc")
    values = read(tmp_path)["tas"]
    assert_allclose(values[6:], values[:6], rtol=1e-6)
    assert "has no units, but is joined with or added to values in K" in refusal(
        save(maps(units=None, start=6), tmp_path / "b.nc").parent
    )
