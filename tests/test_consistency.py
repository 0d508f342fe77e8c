"""The consistency family against analytic answers, and as a translator."""

import math
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import xarray as xr
from scipy import stats
from torch import nn

import pipeline
from pipeline import ApplyModel, ConfigError, DataError, EvaluateJSD, Report, TrainConsistency
from pipeline.config.training import TrainingConfig
from pipeline.datasets.store import Store
from pipeline.evaluation.records import read_record
from pipeline.metrics.spectra import wavenumbers
from pipeline.models.consistency.calibration import choose_level
from pipeline.models.consistency.config import ConsistencyConfig
from pipeline.models.consistency.continuous import ContinuousCoding
from pipeline.models.consistency.edm2 import NormalisedConv
from pipeline.models.consistency.levels import DATA_SPREAD, LEAST_R, draw_t, r_for, ratio_at
from pipeline.models.consistency.networks import Conditioning, Consistency, make_network
from pipeline.models.consistency.objective import ConsistencyObjective
from pipeline.models.consistency.recipe import ConsistencyRecipe, power_decay
from pipeline.models.consistency.warping import warped
from pipeline.models.model_file import read_contents, read_model
from pipeline.models.shared.coding import Coding
from pipeline.training.recipe import OptimiserGroup, Phase, Setup
from pipeline.training.stepper import Stepper
from pipeline.training.trainer import ALONE
from tests.conformance import cf_problems
from tests.helpers import TINY_CONSISTENCY, build

BACKBONES = ("small", "ddpmpp", "adm", "edm2-s")


def untold(count):
    return Conditioning(torch.zeros(count, dtype=torch.long))


def random_network(network="small", **settings):
    """With no weight at zero, so that every part shows in the output."""
    torch.manual_seed(0)
    made = make_network(ConsistencyConfig(network=network, width=8, multipliers="1,2", blocks=1, **settings), 2, 0, 8)
    for parameter in made.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return made


def some_pairs(objective, ratio=0.9, count=4):
    clean = DATA_SPREAD * torch.randn(count, 2, 8, 8)
    return objective.pairs(clean, torch.ones_like(clean), untold(count), ratio, np.random.default_rng(0))


class Perceptron(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(9, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 8))

    def forward(self, x, noise, classes, warps):
        return self.layers(torch.cat([x.flatten(1), noise[:, None]], dim=1)).view_as(x)


@pytest.mark.slow
def test_tuning_finds_the_exact_function_of_gaussian_data():
    torch.manual_seed(0)
    config, network, rng, steps = (
        ConsistencyConfig(weighting="gap"),
        Consistency(Perceptron()),
        np.random.default_rng(0),
        4000,
    )
    objective, optimizer = ConsistencyObjective(config, network), torch.optim.Adam(network.parameters(), fused=True)
    for step in range(steps):
        clean = DATA_SPREAD * torch.randn(512, 8, 1, 1)
        pairs = objective.pairs(clean, torch.ones_like(clean), untold(512), ratio_at(config, 8 * step // steps), rng)
        optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / steps)
        optimizer.zero_grad()
        objective.loss(pairs)[0].backward()
        optimizer.step()
    for t in (0.1, 1, 10, 80):
        noisy = math.hypot(t, DATA_SPREAD) * torch.randn(4096, 8, 1, 1)
        exact = noisy * DATA_SPREAD / math.hypot(t, DATA_SPREAD)
        assert (network(noisy, torch.full((4096,), t), untold(4096)) - exact).norm() / exact.norm() < 0.05


def test_the_second_level_follows_its_formula():
    config, t = ConsistencyConfig(), np.log(7) + np.array([-1e-3, 1e-3])
    assert list(r_for(t, 0.5, config) == LEAST_R) == [True, False]
    assert r_for(np.ones(1), 0.999, config) == pytest.approx(0.996848, abs=1e-6)
    assert [ratio_at(config, level) for level in (-1, 0, 1, 20)] == [0, 0.5, 0.75, 0.999]


@pytest.mark.parametrize("network", BACKBONES)
def test_any_weights_leave_clean_fields_alone_and_both_passes_drop_the_same(network):
    made, x = random_network(network, dropout=0.5), torch.randn(3, 2, 7, 9)
    torch.testing.assert_close(made(x, torch.full((3,), 1e-7), untold(3)), x, atol=1e-4, rtol=0)
    assert not torch.equal(*(made(x, torch.ones(3), untold(3)) for _ in range(2)))
    objective = ConsistencyObjective(ConsistencyConfig(squared=True, weighting="one"), made)
    pairs = some_pairs(objective)
    assert objective.loss(pairs)[0] > 0
    pairs.r[:] = pairs.t
    assert objective.loss(pairs)[0] == 0


@pytest.mark.parametrize(
    ("network", "side", "classes", "millions"),
    [("ddpmpp", 32, 0, 55.7), ("adm", 64, 1000, 295.9), ("edm2-s", 64, 1000, 280.2), ("edm2-xl", 64, 1000, 1119.3)],
)
def test_the_backbones_have_their_published_sizes(network, side, classes, millions):
    with torch.device("meta"):
        made = make_network(ConsistencyConfig(network=network), 3, classes, side)
    assert sum(p.numel() for p in made.parameters()) / 1e6 == pytest.approx(millions, abs=0.1)


def test_the_exact_denoiser_gives_the_closed_form_distillation_step():
    def denoiser(noisy, t, told):
        return noisy * (DATA_SPREAD**2 / (DATA_SPREAD**2 + t**2)).view(-1, 1, 1, 1)

    objective = ConsistencyObjective(ConsistencyConfig(), random_network(), denoiser=denoiser)
    pairs, noisy = some_pairs(objective), torch.randn(4, 2, 8, 8)
    factor = (DATA_SPREAD**2 + pairs.t * pairs.r) / (DATA_SPREAD**2 + pairs.t**2)
    torch.testing.assert_close(objective.less_noisy(pairs, noisy), noisy * factor.view(-1, 1, 1, 1))


def test_the_boundary_term_reaches_the_student_at_a_transition_that_floats_round():
    student = random_network()
    config = ConsistencyConfig(stage="truncated", transition=0.7, boundary_lambda=2)
    objective = ConsistencyObjective(config, student, teacher=deepcopy(student).requires_grad_(False))
    pairs = some_pairs(objective, count=8)
    assert pairs.t[:2].tolist() == [np.float32(0.7)] * 2
    assert (pairs.t[2:] > 0.7).all()
    assert pairs.from_teacher[:2].all()
    objective.loss(pairs[:2])[0].backward()
    assert student.backbone.head.weight.grad.norm() > 0
    with pytest.raises(ConfigError, match="no sample at the boundary"):
        objective.boundary_count(3)


def test_missing_cells_do_not_count():
    objective = ConsistencyObjective(
        ConsistencyConfig(stage="denoising"), lambda noisy, t, told: torch.zeros_like(noisy)
    )
    pairs = some_pairs(objective)
    pairs.mask[..., :4] = 0
    before = objective.loss(pairs)[0]
    pairs.clean[..., :4] = 99
    assert objective.loss(pairs)[0] == before


def test_the_power_average_of_a_ramp_is_analytic():
    network, gamma, steps = nn.Linear(1, 1, bias=False).double(), 6.94, 10_000
    network.weight.data.zero_()
    group = OptimiserGroup(
        network,
        torch.optim.SGD(network.parameters(), 1),
        average=deepcopy(network),
        average_decay=lambda step: power_decay(step + 1, gamma),
    )
    climbing = SimpleNamespace(
        groups={"all": group}, phases=lambda *_: iter([Phase("all", lambda: (-network.weight.sum(), {}))])
    )
    stepper = Stepper(climbing, TrainingConfig(), ALONE)
    for step in range(steps):
        stepper.step(step)
    assert network.weight.item() == steps
    assert group.average.weight.item() == pytest.approx(steps * (gamma + 1) / (gamma + 2), rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "law", "least"),
    [
        ({"t_mean": -1.1, "t_std": 2}, stats.norm(-1.1, 2), 0.002),
        ({"t_mean": -1.1, "t_std": 2, "t_df": 2}, stats.t(2, -1.1, 2), 0.002),
        ({"stage": "truncated"}, stats.t(0.01, 0, 0.2), 1),
    ],
)
def test_drawn_levels_have_their_distribution(settings, law, least):
    config, rng, (low, high) = ConsistencyConfig(**settings), np.random.default_rng(0), law.cdf(np.log([least, 80]))
    drawn = np.log([draw_t(config, rng, 3)[0] for _ in range(2000)])
    assert stats.kstest(drawn, lambda x: (law.cdf(x) - low) / (high - low)).pvalue > 0.01


def test_a_warp_is_what_its_labels_say():
    maps = torch.randn(400, 1, 8, 8)
    moved, labels = warped(maps, 0.15, np.random.default_rng(0))
    plain, only_flipped = ~labels.any(dim=1), ~labels[:, 1:].any(dim=1) & (labels[:, 0] == 1)
    assert min(plain.sum(), only_flipped.sum()) > 3
    torch.testing.assert_close(moved[plain], maps[plain], atol=1e-5, rtol=0)
    torch.testing.assert_close(moved[only_flipped], maps[only_flipped].flip(-1), atol=1e-5, rtol=0)
    assert ((moved - maps)[~plain].flatten(1).norm(dim=1) > 1e-3).all()


def test_the_noise_level_is_the_root_of_the_power_where_the_spectra_part():
    k = wavenumbers(64)
    obs = 1e-3 * k[None] ** -3.0
    assert choose_level(np.where(k < 0.25, obs, obs / 10), obs, 64) == pytest.approx((1e-3 * 0.25**-3) ** 0.5)
    assert choose_level(obs / 10, obs, 64) == pytest.approx((1e-3 * 16**3) ** 0.5)  # the weather stays
    assert choose_level(obs, obs, 64) == pytest.approx(obs[0, -1] ** 0.5)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return TINY_CONSISTENCY | {"folder": tmp_path_factory.mktemp("work")}


def test_the_stages_are_chained_and_the_teacher_never_changes(tiny):
    first = build(TrainConsistency(**tiny, t_mean=0))
    second = build(TrainConsistency(**tiny, t_mean=0, stage="truncated", transition=0.7))
    assert second.prerequisite.run_folder == first.run_folder
    assert first.prerequisite.training.stage == "denoising"
    assert read_contents(second.model_path)["clock"] == {"steps": 12, "level": first.training.ratio_levels + 1}
    scores, noise = np.random.default_rng(0).standard_normal((2, 2, 3, 8, 8), dtype="f4")
    for level, is_same in ((0.69, True), (0.7, False)):
        outputs = [
            read_model(t.model_path).model.redraw(scores, noise, level, np.zeros(2, int)) for t in (first, second)
        ]
        assert np.array_equal(*outputs) == is_same


def test_a_teacher_stands_in_for_the_stage_before(tiny):
    chained = build(TrainConsistency(**tiny, distill=True))
    from_teacher = build(TrainConsistency(**tiny, distill=True, teacher=chained.prerequisite.model_path))
    assert from_teacher.prerequisite is None
    torch.testing.assert_close(
        *(read_contents(task.model_path)["networks"] for task in (chained, from_teacher)), rtol=0, atol=0
    )
    with pytest.raises(ConfigError, match="not a model of the denoising stage"):
        build(TrainConsistency(**tiny, teacher=chained.model_path))
    with pytest.raises(ConfigError, match="its width is 4"):
        build(TrainConsistency(**tiny | {"width": 6}, teacher=chained.prerequisite.model_path))


def test_weights_transfer_to_other_data_without_a_warm_up(tiny):
    origin = build(TrainConsistency(**tiny, ema_decay=0))
    moved = build(TrainConsistency(**tiny | {"scene_steps": 40, "lr": 1e-12}, init_from=origin.run_folder.path))
    assert moved.prerequisite is None
    torch.testing.assert_close(*(read_contents(task.model_path)["networks"] for task in (origin, moved)))


def test_a_trial_changes_the_warm_up_only_through_the_network(tiny):
    sweep = pipeline.TuneSweep(**tiny, family="consistency")

    def warm_up(**values):
        return EvaluateJSD(set=sweep.plan.runs.settings | values).trained.prerequisite.prerequisite.run_hash

    assert warm_up(lr=1e-4, dropout=0.3) == warm_up() != warm_up(width=6)
    assert warm_up() in [task.run_hash for task in sweep.requires()[1:]]


def test_micro_batches_give_the_update_of_the_whole_batch(tiny):
    task, gradients = build(TrainConsistency(**tiny, stage="truncated")), []
    for most in (None, 3):
        config = task.training.model_copy(update={"micro_batch": most})
        with Store(task.data.store_path) as store:
            recipe = ConsistencyRecipe(
                config, Setup(store, torch.device("cpu"), prerequisite=task.prerequisite.model_path)
            )
            assert len(next(recipe.phases(0, np.random.default_rng(0))).losses) == (2 if most else 1)
            Stepper(recipe, config, ALONE).step(0)
        gradients.append([parameter.grad for parameter in recipe.network.parameters()])
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_edm2_keeps_its_filters_at_unit_norm(tiny):
    task = build(
        TrainConsistency(**tiny, stage="denoising", network="edm2-s", multipliers="1,2", blocks=1, ema_decay=0)
    )
    for layer in read_model(task.model_path).model.networks["student"].modules():
        if isinstance(layer, NormalisedConv):
            np.testing.assert_allclose(layer.weight.detach().flatten(1).square().mean(dim=1), 1, rtol=1e-4)


def write_rain(path, degrees, seed, longitudes=(0, 16)):
    latitude, longitude = (np.arange(low + degrees / 2, high, degrees) for low, high in ((0, 12), longitudes))
    rain = np.random.default_rng(seed).gamma(2, 0.2, (24, len(latitude), len(longitude))) + latitude[:, None]
    coords = {
        "time": xr.date_range("2001-01-01", periods=24),
        "lat": ("lat", latitude, {"units": "degrees_north"}),
        "lon": ("lon", longitude, {"units": "degrees_east"}),
    }
    xr.Dataset({"pr": (("time", "lat", "lon"), rain, {"units": "mm day-1"})}, coords).to_netcdf(path)
    return path


def test_one_network_downscales_any_simulation_to_the_observed_grid(tmp_path):
    settings = {key: value for key, value in TINY_CONSISTENCY.items() if not key.startswith(("scene", "variables"))}
    settings |= {"folder": tmp_path, "obs": write_rain(tmp_path / "obs.nc", 1, 0)}
    alone = build(TrainConsistency(**settings))
    with pytest.raises(DataError, match="has not met a simulation"):
        pipeline.load(alone.model_path).adjust(xr.load_dataset(settings["obs"]))
    with pytest.raises(ConfigError, match="Give both --sim and --obs"):
        ApplyModel(**settings, family="consistency", input_path=settings["obs"], output_path=tmp_path / "no.nc")
    for degrees in (2, 4):
        sim, out = write_rain(tmp_path / f"sim{degrees}.nc", degrees, degrees), tmp_path / f"out{degrees}.nc"
        task = build(
            ApplyModel(
                config=alone.run_folder.config,
                folder=tmp_path,
                sim=sim,
                input_path=sim,
                output_path=out,
                members=2,
                noise_level=0.05,
            )
        )
        assert task.training.run_folder == alone.run_folder
        adapted, obs = xr.load_dataset(out), xr.load_dataset(settings["obs"])
        xr.testing.assert_equal(adapted["lat"], obs["lat"])
        assert adapted["pr"].shape == (24, 2, 12, 16)
        assert not adapted["pr"].isel(member=0).equals(adapted["pr"].isel(member=1))
        np.testing.assert_allclose(
            adapted["pr"].mean(("time", "member", "lon")), obs["pr"].mean(("time", "lon")), atol=0.8
        )
    assert alone.run_folder.log.read_text().count("Training") == 1
    assert not cf_problems(out)
    model = pipeline.load(task.model_path)
    assert model.adjust(xr.load_dataset(sim), keep_grid=True)["pr"].shape == (24, 3, 4)
    with pytest.raises(ConfigError, match="use the CycleGAN"):
        model.adjust(obs, direction="obs2sim")


def test_more_noise_keeps_less_weather_and_retrains_nothing(tiny):
    tasks = [build(EvaluateJSD(**tiny, family="consistency", noise_level=level)) for level in (0.01, 3)]
    little, much = (read_record(task.metrics_path) for task in tasks)
    assert little["kept"] > 0.9 > much["kept"]
    assert max(little["closure"], much["closure"]) < 1e-3
    assert tasks[0].trained.run_folder == tasks[1].trained.run_folder


def test_the_report_has_it_as_a_translator_and_as_a_generator(tiny):
    report = build(Report(**tiny, family="consistency", resamples=20, two_sample_steps=0, denoising_levels="0.01,80"))
    scores = read_record(report.evaluation.evaluation_path)["sampling"]["scores"]
    assert scores["denoising_frechet_distance/0.01"] < scores["denoising_frechet_distance/80"] / 10
    assert {"frechet_distance", "kid", "precision", "recall"} <= scores.keys()
    assert "As a generator" in report.report_path.read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transition": 2}, "no effect when stage is tuning"),
        ({"stage": "denoising", "ratio_q": 4}, "no effect when stage is denoising"),
        ({"patience": 2}, "cannot rank"),
        ({"set": "denoising.width=4"}, "always the same as width"),
        ({"set": "denoising.epocs=4"}, "Did you mean 'epochs'"),
        ({"denoising": "4"}, "holds settings"),
        ({"t_lower": 90}, "below t_upper"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        TrainConsistency(**settings)


def test_lists_take_ranges():
    assert ConsistencyConfig(dropout_resolutions="1,2,5-8").dropout_resolutions == (1, 2, 5, 6, 7, 8)


def test_scores_have_no_jump_at_the_edge_of_a_cloud(tiny):
    with Store(build(TrainConsistency(**tiny | {"variables": "lwp,cerl"})).step.data.store_path) as store:
        transforms, values = store.transforms, store.source("obs", "train").read(0, 16).values
    plain, continuous = (kind(transforms, "obs", as_scores=True) for kind in (Coding, ContinuousCoding))
    is_edge = np.diff(values[:, 0] > 0, axis=-1)
    before, after = (
        np.abs(np.diff(each.encode(values), axis=-1)).swapaxes(0, 1)[:, is_edge] for each in (plain, continuous)
    )
    assert (after.mean(axis=1) < 0.7 * before.mean(axis=1)).all()
    np.testing.assert_allclose(*(each.decode(each.encode(values)) for each in (plain, continuous)), rtol=1e-5)
