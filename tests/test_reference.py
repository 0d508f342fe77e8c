"""The reference recipe, against values that are worked out in numpy, and the scripts of its users."""

import logging

import luigi
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.ndimage import correlate
from torch import nn

import pipeline
from benchmarks import exam_scenes
from pipeline import ConfigError, DataError, Evaluate, EvaluateJSD, RunAblations, TrainCycleGAN, TuneSweep
from pipeline.config.quantities import CLOUD
from pipeline.datasets.source import Fields
from pipeline.datasets.store import Store
from pipeline.evaluation.records import read_record
from pipeline.models.cyclegan import losses
from pipeline.models.cyclegan.recipe import CycleGANRecipe
from pipeline.models.cyclegan.spaces import MinMaxSpace
from pipeline.models.model_file import read_model
from pipeline.models.shared import tiles
from pipeline.models.shared.adversarial import critic_loss
from pipeline.training.recipe import Setup
from pipeline.workflow.request import warn_once
from tests.arrays import write_netcdf
from tests.helpers import TINY, TINY_TRAINING, build

REFERENCE = TINY_TRAINING | {"config": "reference", "threads": 1, "surrogate": {"width": 4}}
SEARCHED = {
    "gradient_penalty_mode": "gulrajani",
    "gradient_penalty_weight": 0.3,
    "df_gen": np.int64(4),
    "df_disc": 4.0,
    "identity_lambda": 2.5,
    "cycled_lambda": 3,
    "gan_lambda": np.float64(7),
    "segmentation_consistency_lambda": 0.4,
    "n_critic": 1,
    "normtype": "no",
    "pretrain": 1,
    "activation": "softplus",
    "reg": 1,
    "clr": True,
    "const": 0.05,
    "lr": 1e-4,
    "water_path_lambda": 0.02,
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("legacy")
    exam_scenes.write(folder, tiles=16, seed=0, test_tiles=2)
    return REFERENCE | {"folder": folder, "dataset_folder": folder}


@pytest.fixture
def recipe(settings):
    """Makes a recipe, and a batch for it. Its networks have no dropout and no batch statistics to differ by."""
    stores = []

    def make(**more):
        task = TrainCycleGAN(**settings | {"drop": 0, "normtype": "no"} | more)
        surrogate = build(task.prerequisite).model_path if task.prerequisite else None
        stores.append(Store(build(task.data).store_path))
        torch.manual_seed(0)
        made = CycleGANRecipe(task.training, Setup(stores[-1], torch.device("cpu"), prerequisite=surrogate))
        return made, made.batches.draw(np.random.default_rng(0), 4)

    yield make
    for store in stores:
        store.__exit__()


def array(tensor):
    return tensor.detach().double().numpy()


def physical(recipe, scaled):
    scaling = MinMaxSpace(recipe.store.transforms).scaling
    return np.expm1(scaled * scaling.spread[:, None, None] + scaling.centre[:, None, None])


def test_the_scaling_is_log1p_and_the_range_of_both_training_splits(recipe):
    store = recipe()[0].store
    train = {domain: store.source(domain, "train").read(0, 99).values for domain in ("sim", "obs")}
    both = np.log1p(np.concatenate(list(train.values())))
    low, high = both.min(axis=(0, 2, 3), keepdims=True), both.max(axis=(0, 2, 3), keepdims=True)
    found = MinMaxSpace(store.transforms).for_critic(train["sim"], "sim")
    np.testing.assert_allclose(found, (np.log1p(train["sim"]) - low) / (high - low), atol=2e-5)


@pytest.mark.parametrize("normtype", ["no", "batchnorm", "instancenorm"])
def test_the_generator_is_as_published(recipe, normtype):
    made, batch = recipe(normtype=normtype)
    generator = made.generators["sim2obs"]

    def pointwise(conv, x):
        return np.einsum("oi,nihw->nohw", array(conv.weight)[..., 0, 0], x) + (
            0 if conv.bias is None else array(conv.bias)[:, None, None]
        )

    def block(layers, x, dilation):
        convs = [layers.spreading, layers.mixing, *(layer for layer in layers.rest if isinstance(layer, nn.Conv2d))]
        for depthwise, mixing in zip(convs[::2], convs[1::2], strict=True):
            kernels = np.zeros((x.shape[1], 1, 2 * dilation + 1, 2 * dilation + 1))
            kernels[..., ::dilation, ::dilation] = array(depthwise.weight)
            x = pointwise(mixing, np.stack([correlate(x[:, c], k, mode="constant") for c, k in enumerate(kernels)], 1))
            if axes := {"no": (), "batchnorm": (0, 2, 3), "instancenorm": (2, 3)}[normtype]:
                x = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
            x = np.maximum(x, 0)
        return x

    x = array(batch.inputs["sim"])
    h = np.concatenate([x, block(generator.first, x, 1)], axis=1)
    expected = np.logaddexp(0, pointwise(generator.last, np.concatenate([block(generator.second, h, 2), h], axis=1)))
    np.testing.assert_allclose(array(generator(batch.inputs["sim"])), expected, atol=1e-3)


@pytest.mark.parametrize("wstein", [True, False])
@pytest.mark.parametrize("pretrains", [True, False])
def test_each_loss_of_the_generators_and_their_sum(recipe, wstein, pretrains):
    made, batch = recipe(**SEARCHED, wstein=wstein, diagnose_clt=False)
    translations = made.objective.translate(batch, made.generators, pretrains)
    (total, there), (other, back) = (
        loss() for loss in made.objective.of_each_direction(batch, translations, pretrains, 0)
    )
    total, terms = total + other, {name: there[name] + back[name] for name in there}
    expected = dict.fromkeys(("adversarial", "identity", "cycled", "water_path"), 0)
    for origin, goal in (("sim", "obs"), ("obs", "sim")):
        given = batch.inputs[origin]
        fake = made.generators[f"{origin}2{goal}"](given)
        verdict = array(made.critics[goal](fake, batch.conditions[origin]))
        expected["adversarial"] += -verdict.mean() if wstein else -np.log(1 / (1 + np.exp(-verdict))).mean()
        weights = np.array([1, 1, 1, 1.1, 2, 1.1, 2, 1, 5])[:, None, None]
        expected["identity"] += (weights * np.abs(array(fake - given))).mean()
        expected["cycled"] += np.abs(array(made.generators[f"{goal}2{origin}"](fake) - given)).mean()
        cwp, lwp, iwp = physical(made, array(fake))[:, :3].swapaxes(0, 1)
        expected["water_path"] += np.sqrt(np.mean((cwp - lwp - iwp) ** 2))
    kernels = [array(p) for p in made.generators.parameters() if p.ndim == 4]
    expected["l2"] = sum(np.square(kernel).sum() for kernel in kernels)
    consistency = terms.pop("consistency").item() if not pretrains else 0
    assert {name: value.item() for name, value in terms.items()} == pytest.approx(expected, rel=1e-3)
    kept = (2.5 * expected["identity"] + 3 * expected["cycled"]) / (100 if pretrains else 1)
    others = 7 * expected["adversarial"] + 0.02 * expected["water_path"] + 1e-4 * expected["l2"] + 0.4 * consistency
    assert total.item() == pytest.approx(kept + others, rel=1e-3)


def test_consistency_is_the_surrogates_error_on_the_original_radiation(recipe, tmp_path):
    made, batch = recipe(patch_size=64, augment=[], dataset_folder=None, scene_steps=3, scene_size=8)
    surrogate, store = made.radiation.surrogate, made.store
    fake = physical(made, array(made.generators["sim2obs"](batch.inputs["sim"])))
    rlut, rsut, rsdt, rsutcs, rlutcs = store.fluxes("sim", "train").read(0, 1).values[0]
    truth = np.stack([rlut - rlutcs, rsut - rsutcs, store.source("sim", "train").read(0, 1).values[0, 8]])
    inputs = np.concatenate([fake[:, :8], np.broadcast_to(rsdt, fake[:, :1].shape)], axis=1).astype("f4")
    predicted = surrogate.predict(Fields(inputs, None, np.zeros(4), 0), "obs")
    translation = made.objective.translate(batch, made.generators, pretrains=False)["obs"]
    spread = surrogate.encoding.target_scaling.spread[:, None, None]
    assert translation.radiative_error.item() == pytest.approx(
        np.sqrt(np.mean(((predicted - truth) / spread) ** 2)), rel=1e-3
    )
    np.testing.assert_allclose(physical(made, array(translation.fields))[:, 8], predicted[:, 2], atol=1e-4)
    translation.radiative_error.backward()
    assert made.generators["sim2obs"].last.weight.grad.abs().sum() > 0
    assert all(parameter.grad is None for parameter in surrogate.network.parameters())


def test_fluxes_are_flipped_with_their_clouds(recipe):
    made, batch = recipe()
    cover = made.radiation.of_targets.invert(batch.radiation["sim"][:, -3:])[:, 2]
    np.testing.assert_allclose(cover, physical(made, array(batch.fields["sim"]))[:, 8], atol=1e-4)


def test_the_critics_losses():
    on_real, on_fake = torch.tensor([2.0, 0]), torch.tensor([-1.0, 0.5])
    assert critic_loss(on_real, on_fake, "wasserstein") == -1.25
    entropy = nn.BCEWithLogitsLoss()
    expected = entropy(on_real, torch.ones(2)) + entropy(on_fake, torch.zeros(2))
    torch.testing.assert_close(critic_loss(on_real, on_fake, "logistic"), expected)


@pytest.mark.parametrize("patches", [1, 7])
def test_the_penalties_of_a_linear_critic(patches):
    weights, fields = torch.randn(2, 4, 4), torch.randn(patches, 2, 4, 4)
    for mode, expected in (("gulrajani", (weights.norm() - 1) ** 2), ("meschederreal", weights.square().sum())):
        torch.testing.assert_close(
            losses.gradient_penalty(lambda x: (x * weights).sum((1, 2, 3)), fields, mode), expected
        )


def test_gulrajani_blends_each_patch_by_itself_and_r1_takes_the_real_one():
    torch.manual_seed(0)
    real, fake = torch.ones(20_000, 1, 2, 2), torch.zeros(20_000, 1, 2, 2)

    def penalty(mode):
        patches = losses.penalised_patches(real, fake, mode)
        return losses.gradient_penalty(lambda x: x.square().sum((1, 2, 3)) / 2, patches, mode).item()

    assert penalty("gulrajani") == pytest.approx(1 / 3, rel=0.03)  # the mean of (2u − 1)²
    assert penalty("meschederreal") == 4


def test_critics_are_clipped_and_generators_learn_on_every_nth_batch(recipe, settings):
    made, _ = recipe()
    groups = [[phase.group for phase in made.phases(step, np.random.default_rng(0))] for step in range(6)]
    assert groups == [["critic", "generator"], *[["critic"]] * 4, ["critic", "generator"]]
    state = torch.load(build(TrainCycleGAN(**settings)).run_folder.state)["parts"]["critic"]
    largest = {name: tensor.abs().max().item() for name, tensor in state.items() if name.endswith("weight")}
    assert all((value == pytest.approx(0.01)) == ("convolutions" in name) for name, value in largest.items())


def test_applying_clips_diagnoses_clt_and_leaves_no_seam(settings, monkeypatch):
    task = build(TrainCycleGAN(**settings))
    given = xr.load_dataset(settings["folder"] / "sim_test.nc")
    adapted = pipeline.load(task.model_path).adjust(given[list(CLOUD)])
    assert all(adapted[name].min() >= 0 for name in CLOUD)
    surrogate = read_model(task.prerequisite.model_path).predictor
    insolation = surrogate.encoding.input_scaling.centre[-1] * xr.ones_like(given["rsdt"])
    predicted = pipeline.load(task.prerequisite.model_path).predict(
        adapted.assign(rsdt=insolation.assign_attrs(units="W m-2")), domain="obs"
    )
    np.testing.assert_allclose(adapted["clt"], predicted["clt"].clip(0, 1), atol=1e-4)
    monkeypatch.setattr(tiles, "TILE_SIDE", 20)
    xr.testing.assert_allclose(pipeline.load(task.model_path).adjust(given), adapted, rtol=1e-3, atol=1e-4)


def test_a_script_of_the_study_runs_with_all_its_keys(settings, caplog):
    config = (
        settings
        | SEARCHED
        | {
            "seed": 123,
            "suffix": 7,
            "explog": "first try",
            "variables": [0, 1, 2, 8],
            "gen_groups": 2,
            "disc_groups": 2,
            "patch_size": 32,
            "drop": True,
            "batch_size": np.int64(4),
            "epochs": 2,
            "resume": False,
            "timelimit": "02:00:00",
            "wstein": True,
            "full": False,
            "dummy": False,
            "appl": False,
            "tune": True,
            "tune_name": "old",
        }
    )
    warn_once.cache_clear()
    with caplog.at_level(logging.WARNING, "pipeline"):
        logging.getLogger("pipeline").addHandler(caplog.handler)
        scored = EvaluateJSD(**config)
        assert luigi.build([TrainCycleGAN(**config), scored], local_scheduler=True)
        logging.getLogger("pipeline").removeHandler(caplog.handler)
    assert all(task in caplog.text for task in ("ApplyModel", "TuneSweep --name"))
    metrics = read_record(scored.metrics_path)
    assert np.load(scored.jsd_path).tolist() == [metrics[key] for key in ("cwp", "lwp", "iwp", "clt", "CWP_const")]
    assert metrics["CWP_const"] > 1
    assert "first try" in scored.trained.run_folder.log.read_text()
    rates = [TrainCycleGAN(**config | {"drop": drop}).resolved()["dropout"] for drop in (True, np.False_, "true", 0.2)]
    assert rates == [0.1, 0, 0.1, 0.2]
    assert TrainCycleGAN(**config | {"variables": np.arange(3)}).resolved()["variables"] == ["cwp", "lwp", "iwp"]


def test_resume_extends_the_longest_finished_run(settings):
    def run(epochs, **more):
        return TrainCycleGAN(**settings | {"epochs": epochs, "suffix": "resumed"} | more)

    first = build(run(1, resume=True))
    assert first.run_folder == run(1).run_folder
    second = build(run(2, resume=True))
    third = build(run(3, resume=True))
    assert "from step 6 to 9" in third.run_folder.log.read_text()
    assert third.prerequisite.run_folder == first.prerequisite.run_folder
    assert run(2, resume=True).run_folder == second.run_folder != run(2).run_folder
    assert (
        EvaluateJSD(**settings | {"epochs": 3, "suffix": "resumed"}, resume=True).trained.run_folder == third.run_folder
    )
    assert run(3, resume=True, lr=1e-3).training.extend is None


def test_the_surrogate_inherits_only_the_data_and_the_users_length():
    def surrogate(**given):
        return TrainCycleGAN(config="reference", **given).prerequisite

    on_the_same_data = pipeline.TrainSupervised(targets="radiation", split_years="common")
    assert surrogate(lr=1e-5, seed=1, batch_size=8).run_hash == on_the_same_data.run_hash
    assert (surrogate(epochs=2).training.epochs, surrogate(epochs=2, set="surrogate.epochs=3").training.epochs) == (
        2,
        3,
    )
    assert surrogate(segmentation_consistency_lambda=0) is None
    trials = TuneSweep(config="reference", set="space.steps_per_epoch=[1, 2]").plan.runs
    assert (
        EvaluateJSD(set=trials.settings | {"steps_per_epoch": 2}).trained.prerequisite.run_hash == surrogate().run_hash
    )
    with pytest.raises(ConfigError, match=r"surrogate: there is no setting 'widht'\. Did you mean 'width'"):
        surrogate(set="surrogate.widht=3")


def test_the_space_has_the_seventeen_settings():
    plan = TuneSweep(config="reference").plan
    assert (plan.space.keys(), plan.config.metric, plan.mode) == (SEARCHED.keys(), "mean_JSD_impr", "max")


def test_consistency_without_fluxes_is_a_clear_error(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", {"a": np.random.default_rng(0).normal(size=(8, 8, 8))}, "m")
    with pytest.raises(DataError, match=r"a\.nc: lwcre needs the fluxes.*--segmentation-consistency-lambda 0"):
        build(TrainCycleGAN(**TINY_TRAINING, sim=path, obs=path, folder=tmp_path, segmentation_consistency_lambda=1))


def test_settings_of_the_other_networks_are_refused():
    with pytest.raises(ConfigError, match="normtype has no effect unless generator is separable"):
        TrainCycleGAN(normtype="batchnorm")


def test_the_ablations_share_a_surrogate_and_end_in_a_table(tmp_path):
    settings = TINY | REFERENCE | {"folder": tmp_path, "resamples": 20, "two_sample_steps": 5, "pretrain": 0}
    settings |= {"variables": "cerl,ceri,cod,ptop,clt", "water_path_lambda": 0}  # fewer pairs are quicker to score
    table = pd.read_csv(build(RunAblations(**settings)).table_path, index_col="name")
    assert len(list(tmp_path.glob("runs/supervised-*"))) == 1
    assert table["run"].nunique() == len(list(tmp_path.glob("runs/cyclegan-*"))) == 5
    alone = Evaluate(**settings, cycled_lambda=0, segmentation_consistency_lambda=0, radiation=True)
    assert alone.complete()
    scores = read_record(alone.evaluation_path)["scores"]
    for key in ("jsd", "radiative_error"):
        assert table.loc["no cycle, no consistency", key] == pytest.approx(scores[key])
    with pytest.raises(ConfigError, match="nothing to leave out"):
        RunAblations()
