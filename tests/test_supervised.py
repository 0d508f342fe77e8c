"""The supervised family, from files to predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import pipeline
from pipeline import ApplyModel, ConfigError, DataError, Evaluate, EvaluateJSD, Predict, Report, TrainSupervised
from pipeline.datasets.store import Store
from pipeline.evaluation.records import read_record
from pipeline.models.shared import tiles
from pipeline.models.shared.augmentation import disturb, draw_moves, moved
from pipeline.models.supervised.config import SupervisedConfig
from pipeline.models.supervised.examples import balanced_choice
from pipeline.models.supervised.networks import SupervisedNetwork
from pipeline.models.supervised.recipe import SupervisedRecipe
from pipeline.training.recipe import Setup
from tests.arrays import write_netcdf
from tests.conformance import cf_problems
from tests.helpers import TINY_SUPERVISED, build, run_cli
from tests.images import write_bars

SHORT = {"epochs": 2, "steps_per_epoch": 60, "width": 8, "threads": 1}
NOISE = 0.5


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    """y = 2a − b + noise, with some cells missing."""
    folder = tmp_path_factory.mktemp("linear")
    a, b, noise = np.random.default_rng(0).normal(size=(3, 64, 12, 12))
    a[:, 0, :3] = np.nan
    fields = {"a": a, "b": b, "y": 2 * a - b + NOISE * noise, "kind": (b > 0) * 4.0 + 1}
    return SHORT | {"folder": folder, "obs": write_netcdf(folder / "obs.nc", fields, "m"), "predictors": "a,b"}


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    return SHORT | {"folder": folder, "obs": write_bars(folder / "images")}


def evaluated(**settings):
    return read_record(build(Evaluate(family="supervised", **settings)).evaluation_path)


def weights(task, part=""):
    network = torch.load(task.model_path)["network"]
    return torch.cat([tensor.flatten().float() for name, tensor in network.items() if name.startswith(part)])


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("18", 11_176_512), ("34", 21_284_672), ("50", 23_508_032), ("101", 42_500_160), ("152", 58_143_808)],
)
def test_the_resnets_have_the_published_sizes(name, parameters):
    with torch.device("meta"):
        network = SupervisedNetwork(f"resnet{name}", None, "linear", 3, 1000, pooled=True)
    assert sum(parameter.numel() for parameter in network.backbone.parameters()) == parameters


@pytest.mark.parametrize("backbone", ["fcn", "resnet9", "resnet18", "resnet50"])
@pytest.mark.parametrize("size", [(3, 5), (33, 20)])
def test_every_backbone_takes_any_size_for_fields_and_for_pixels(backbone, size):
    inputs = torch.randn(2, 3, *size)
    assert SupervisedNetwork(backbone, 2, "mlp", 3, 4, pooled=True)(inputs).shape == (2, 4, 1, 1)
    assert SupervisedNetwork(backbone, 2, "linear", 3, 4, pooled=False)(inputs).shape == (2, 4, *size)


def test_a_linear_target_is_learned_down_to_its_noise(linear):
    record = evaluated(**linear, targets="y")
    assert record["scores"]["rmse"] == pytest.approx(NOISE, rel=0.15)
    assert record["estimates"]["baseline"]["rmse"][0] == pytest.approx(NOISE, rel=0.07)
    assert record["scores"]["r2"] == pytest.approx(1 - NOISE**2 / (5 + NOISE**2), abs=0.02)
    assert evaluated(**linear, targets="y", test_steps=2)["scores"]["steps"] == 2


def test_predict_writes_cf_maps_with_the_inputs_mask_and_no_seams(linear, tmp_path, monkeypatch):
    task = build(Predict(**linear, targets="y", input_path=linear["obs"], output_path=tmp_path / "y.nc"))
    given, predicted = xr.load_dataset(linear["obs"]), xr.load_dataset(tmp_path / "y.nc")["y"]
    assert predicted.units == "m"
    xr.testing.assert_equal(predicted.isnull(), given["a"].isnull())
    assert float(xr.corr(predicted, 2 * given["a"] - given["b"])) > 0.99
    assert not cf_problems(tmp_path / "y.nc")
    monkeypatch.setattr(tiles, "TILE_SIDE", 5)
    in_kilometres = xr.Dataset({name: (given[name] / 1000).assign_attrs(units="km") for name in "ab"})
    xr.testing.assert_allclose(pipeline.load(task.model_path).predict(in_kilometres)["y"], predicted, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "meanings"),
    [
        ({"targets": "kind", "problem": "classification"}, "1 5"),
        ({"targets": "y", "class_edges": "0"}, "below_0 from_0"),
    ],
)
def test_pixels_are_classified(linear, tmp_path, settings, meanings):
    assert evaluated(**linear, **settings)["scores"]["accuracy"] > 0.88
    build(Predict(**linear, **settings, input_path=linear["obs"], output_path=tmp_path / "c.nc"))
    predicted = xr.load_dataset(tmp_path / "c.nc")
    assert predicted[settings["targets"]].flag_meanings == meanings
    assert predicted["probability"].min() >= 0.5
    assert not cf_problems(tmp_path / "c.nc")


def test_field_means_are_regressed_and_written_by_date(linear, tmp_path):
    settings = linear | {"targets": "y", "granularity": "field", "input_path": linear["obs"]}
    for name in ("means.csv", "means.nc"):
        build(Predict(**settings, output_path=tmp_path / name))
    table, truth = pd.read_csv(tmp_path / "means.csv"), xr.load_dataset(linear["obs"])["y"].mean(["lat", "lon"])
    assert table["time"][1].startswith("2001-01-02")
    assert np.corrcoef(table["y"], truth)[0, 1] > 0.8
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "means.nc")["y"], table["y"], rtol=1e-6)
    assert not cf_problems(tmp_path / "means.nc")
    (tmp_path / "means.csv").write_text("edited")
    assert not Predict(**settings, output_path=tmp_path / "means.csv").complete()


def test_images_are_classified_and_reported(bars, tmp_path):
    record = evaluated(**bars)
    assert record["scores"]["accuracy"] == 1
    assert record["estimates"]["baseline"]["accuracy"][0] < 0.6
    build(Predict(**bars, input_path=bars["obs"], output_path=tmp_path / "classes.csv"))
    table = pd.read_csv(tmp_path / "classes.csv")
    assert (table["predicted_label"] == table["file"].str.split("/").str[0]).all()
    np.testing.assert_allclose(table.filter(like="probability_").sum(axis=1), 1, rtol=1e-5)
    assert (
        "The network beats the commonest class." in build(Report(**bars, family="supervised")).report_path.read_text()
    )


def test_the_domain_is_a_target_that_the_network_is_not_told(tmp_path):
    rng = np.random.default_rng(0)
    files = {
        side: write_netcdf(tmp_path / f"{side}.nc", {"a": rng.normal(size=(200, 4, 4))}, "m") for side in ("sim", "obs")
    }
    accuracy = evaluated(**SHORT, **files, folder=tmp_path, targets="domain")["scores"]["accuracy"]
    assert accuracy == pytest.approx(0.5, abs=0.2)


def test_a_model_of_both_domains_predicts_by_domain(tmp_path):
    a = np.random.default_rng(0).normal(size=(40, 8, 8))
    files = {
        side: write_netcdf(tmp_path / f"{side}.nc", {"a": a, "y": sign * a}, "m")
        for side, sign in (("sim", 1), ("obs", -1))
    }
    model = pipeline.load(build(TrainSupervised(**SHORT, **files, folder=tmp_path, targets="y")).model_path)
    given = xr.load_dataset(files["sim"])["a"]
    assert float(xr.corr(model.predict(given)["y"], given)) > 0.95
    assert float(xr.corr(model.predict(given, domain="obs")["y"], given)) < -0.95


def test_validation_is_exact_for_any_batch_and_leaves_the_statistics_alone(linear):
    with Store(build(TrainSupervised(**linear, targets="y")).data.store_path) as store, torch.no_grad():
        found = []
        for batch_size, valid_iters in ((3, -1), (8, 1), (1000, 50), (3, 1)):
            torch.manual_seed(0)
            config = SupervisedConfig(targets="y", batch_size=batch_size, valid_iters=valid_iters)
            recipe = SupervisedRecipe(config, Setup(store, torch.device("cpu")))
            before = [buffer.clone() for buffer in recipe.network.buffers()]
            found.append(recipe.validate())
            assert recipe.validate() == found[-1]
            assert all(map(torch.equal, before, recipe.network.buffers()))
    assert found[0] == pytest.approx(found[1], rel=1e-5)
    assert found[0] == pytest.approx(found[2], rel=1e-5)
    assert found[0] != pytest.approx(found[3], rel=1e-5)


def test_a_pass_takes_each_example_once_and_ranks_share_it(bars):
    task = build(TrainSupervised(**bars | {"steps_per_epoch": -1, "batch_size": 10}))
    with Store(task.data.store_path) as store:
        count = store.source("obs", "train").shape[0]
        examples = SupervisedRecipe(task.training, Setup(store, torch.device("cpu"))).examples["train"]
        first, second = (
            examples.training(n * count, count, np.random.default_rng(0))[0].numpy().sum(axis=(1, 2, 3)) for n in (0, 1)
        )
    assert pd.read_csv(task.run_folder.history)["step"][0] == -(-count // 10)
    assert len(set(first)) == count
    assert sorted(first) == sorted(second)
    assert list(first) != list(second)


def test_a_restore_in_a_new_process_keeps_weights_rate_best_score_and_stopping_epoch(tmp_path):
    settings = TINY_SUPERVISED | {"epochs": 30, "patience": 2, "lr": 0.5, "lr_scheduler": "ReduceLROnPlateau"}
    settings["lr_scheduler_args"] = "{patience: 0, factor: 0.9}"
    straight = build(TrainSupervised(**settings, folder=tmp_path / "a"))
    build(TrainSupervised(**settings, folder=tmp_path / "b", until_epoch=2))
    assert run_cli("TrainSupervised", cwd=tmp_path, **settings, folder=tmp_path / "b").returncode == 0
    resumed = TrainSupervised(**settings, folder=tmp_path / "b")
    first, second = (pd.read_csv(task.run_folder.history).drop(columns="seconds") for task in (straight, resumed))
    pd.testing.assert_frame_equal(first, second)
    assert torch.equal(weights(straight), weights(resumed))
    best = first["epoch"][first["validation_score"].idxmax()]
    assert len(first) == best + 2 < 30
    assert [torch.load(path)["epoch"] for path in (resumed.model_path, resumed.run_folder.last_model(30))] == [
        best,
        best + 2,
    ]


def test_a_backbone_is_loaded_strictly_and_can_stay_frozen(linear):
    donor = build(TrainSupervised(**linear, targets="y"))
    settings = linear | {
        "targets": "kind",
        "problem": "classification",
        "pretrained": donor.model_path,
        "steps_per_epoch": 2,
    }
    for more, stays in (({"finetune": False}, True), ({"head_steps": 4}, True), ({}, False)):
        assert (
            torch.equal(weights(build(TrainSupervised(**settings, **more)), "backbone"), weights(donor, "backbone"))
            == stays
        )
    with pytest.raises(ConfigError, match="its backbone is fcn of width 8 on 2 input channels"):
        build(TrainSupervised(**settings | {"width": 4}))


def test_label_subsets_are_balanced():
    classes = np.repeat([0, 1, 2], [50, 20, 2])
    assert np.bincount(classes[balanced_choice(classes, 12, np.random.default_rng(0))]).tolist() == [5, 5, 2]


def test_augmentations_move_all_channels_together():
    rng = np.random.default_rng(0)
    patches = np.tile(np.arange(64.0).reshape(8, 8), (200, 2, 1, 1))
    for kinds, variants in ((["flip"], 2), (["turn"], 4), (["flip", "turn"], 8), (["crop"], 9)):
        changed = moved(torch.from_numpy(patches), draw_moves(200, (8, 8), kinds, rng)).nan_to_num(-1).numpy()
        np.testing.assert_array_equal(changed[:, 0], changed[:, 1])
        assert len(np.unique(changed, axis=0)) == variants
    disturb(torch.from_numpy(patches), ["cutout", "colour"], rng)
    assert (np.isnan(patches).sum(axis=(2, 3)) == 4).all()
    assert len(np.unique(np.nanmax(patches, axis=(2, 3)))) == 400


def test_milestones_set_the_length_and_the_presets_hold_the_published_rates():
    config = TrainSupervised(config="resnet9").training
    assert (config.epochs, config.rates, config.milestone_steps) == (25, (0, 0.01, 1e-6), [500, 2500])
    assert config.optimizer_args == {"betas": [0.8, 0.999]}
    assert TrainSupervised(config="resnet50").training.epochs == 800
    assert SupervisedConfig(target_lrs="0.1").rates == (0, 0.1, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": "yy"}, "Did you mean 'y'"),
        ({"targets": "a"}, "predictors other than its targets"),
        ({"targets": "label"}, "no labels"),
        ({}, "needs the fluxes"),
        ({"targets": "y", "problem": "classification"}, "--class-edges"),
        ({"targets": "y", "label_count": 1000}, "only 48 training steps"),
        ({"targets": "y", "lr_scheduler": "ReduceLROnPlateau", "plateau_metric": "loss"}, "no 'loss'"),
        ({"targets": "y", "lr_scheduler": "StepLR", "exp_factor": 1}, "exp_factor has no effect"),
        ({"targets": "y", "milestones": "2,1"}, "must rise"),
        ({"targets": "y", "domains": "sim"}, "Give --sim"),
    ],
)
def test_what_cannot_be_learned_is_refused(linear, settings, message):
    with pytest.raises((ConfigError, DataError), match=message):
        build(TrainSupervised(**linear | settings))


def test_tasks_for_translators_name_the_one_to_use(linear, tmp_path):
    files = {"input_path": linear["obs"], "output_path": tmp_path / "out.nc"}
    model = build(TrainSupervised(**linear, targets="y")).model_path
    for make, instead in (
        (lambda: EvaluateJSD(family="supervised"), "Use Evaluate"),
        (lambda: ApplyModel(family="supervised", **files), "Use Predict"),
        (lambda: ApplyModel(model=model, **files), "Use Predict"),
        (lambda: Predict(family="cyclegan", **files), "Use ApplyModel"),
        (lambda: Predict(model=model, **files | {"output_path": tmp_path / "out.csv"}), "gives maps"),
    ):
        with pytest.raises((ConfigError, DataError), match=instead):
            build(make())
