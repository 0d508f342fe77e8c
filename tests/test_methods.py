"""The methods paragraph says what was done, and nothing that was not."""

import numpy as np
import pytest
import xarray as xr

import pipeline
from pipeline.config.translation import TranslationConfig
from pipeline.models.methods import methods_paragraph
from pipeline.models.model_file import read_model
from tests.helpers import ROOT, build
from tests.regions import Region, train

RELEASED = ROOT / "tests/released/0.1.0"
DEFAULTS = TranslationConfig()


def weather(seed):
    region = Region(seed, years=3, shape=(2, 3))
    tas = 280 + region.weather()
    return region.fields(tas=tas, tasmax=tas + 5, pr=region.rain(0.5, 3))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("methods")


def fitted(folder, family="quantile", **settings):
    return read_model(train(folder, weather(0), weather(1), family, **settings).model_path)


def test_years_that_were_held_out_are_not_said_to_be_learned_from(folder):
    assert "obs.nc, 1991-1992" in methods_paragraph(fitted(folder, holdout_period="1993/1993"), DEFAULTS)


def test_quantile_mapping_by_place_names_its_data_signal_and_rules_and_no_network(folder):
    text = methods_paragraph(fitted(folder), DEFAULTS)
    for part in (
        "sim.nc, 1991-1993",
        "obs.nc",
        "its cell and season",
        "additive for tas and tasmax",
        "relative for pr",
    ):
        assert part in text
    assert "tas <= tasmax" in text
    assert text.endswith("The settings of the method had their defaults.")
    assert "network" not in text
    assert str(folder) not in text


def test_the_network_by_place_is_not_called_a_cyclegan_and_changed_settings_are_listed(folder):
    model = fitted(folder, "cyclegan", seed=7, dependence_lambda=2, suffix="label")
    text = methods_paragraph(model, TranslationConfig(noise_seed=3, signal_years=20))
    for part in ("A neural network", "seed 7", "noise seed 3", "20 years", "dependence_lambda=2.0", "df_gen=4"):
        assert part in text
    assert "CycleGAN" not in text
    assert "label" not in text


def test_it_follows_the_settings_of_the_translation(folder):
    text = methods_paragraph(fitted(folder), TranslationConfig(direction="obs2sim", keep_signal=False))
    assert "back through the simulated distributions" in text
    assert "No climate signal was kept" in text
    assert "bias-adjusted" not in text


def test_pooling_is_told(folder):
    assert "all cells and seasons." in methods_paragraph(fitted(folder, by_place="no"), DEFAULTS)


@pytest.mark.parametrize(
    ("name", "config", "part"),
    [
        ("cyclegan", DEFAULTS, "one distribution for all cells and seasons"),
        ("calibrated", DEFAULTS, "redrew their small scales at the noise level"),
        ("reference", DEFAULTS, "No climate signal was kept"),
        ("consistency", None, "a consistency model"),
        ("frames", None, "a transformer"),
        ("supervised", None, "a supervised"),
        ("tgan", None, "a TGANv2"),
        ("vqgan", None, "a VQGAN"),
    ],
)
def test_every_kind_of_released_model_has_a_paragraph(name, config, part):
    text = methods_paragraph(read_model(RELEASED / f"{name}.pt"), config)
    assert part in text
    assert "synthetic" in text


def test_an_output_holds_its_own_paragraph_and_not_that_of_its_input(folder, tmp_path):
    model, given = fitted(folder), weather(2).assign_attrs(sim2obs_methods="Made earlier.")
    given.to_netcdf(tmp_path / "in.nc")
    paths = {"input_path": tmp_path / "in.nc", "output_path": tmp_path / "out.nc", "folder": tmp_path}
    build(pipeline.ApplyModel(model=model.path, noise_seed=4, **paths))
    wanted = methods_paragraph(model, TranslationConfig(noise_seed=4))
    assert xr.load_dataset(tmp_path / "out.nc").attrs["sim2obs_methods"] == wanted
    assert pipeline.load(model.path).adjust(given, noise_seed=4).attrs["sim2obs_methods"] == wanted


def test_samples_predictions_and_filled_gaps_hold_a_paragraph():
    def paragraph(dataset):
        return dataset.attrs["sim2obs_methods"]

    clip = pipeline.load(RELEASED / "tgan.pt").sample(count=1, noise_seed=5)
    assert "noise_seed=5" in paragraph(clip)
    region = Region(0, years=1, shape=(12, 12))
    for name, use, part in (("supervised", "predict", "a supervised"), ("frames", "fill_gaps", "a transformer")):
        model = pipeline.load(RELEASED / f"{name}.pt")
        fields = region.fields(**{each: np.exp(region.weather()) for each in model.variables}).isel(time=slice(5))
        units = {each.name: each.units for each in read_model(model.path).model.schema.variables}
        assert part in paragraph(getattr(model, use)(fields.assign_attrs(clip.attrs), sim_units=units, obs_units=units))
