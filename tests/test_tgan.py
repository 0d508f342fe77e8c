"""TGAN's levels, penalties and classes."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import pipeline
from pipeline import ConfigError, Report, TrainSupervised, TrainTGAN
from pipeline.config.layers import file_layers
from pipeline.evaluation.records import read_record
from pipeline.models.shared.adversarial import adversarial_loss
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.critic import ClipCritic, Level, critics_loss
from pipeline.models.tgan.lstm.generator import LSTMGenerator
from pipeline.models.tgan.thinning import Thinning, draw_thinnings, pyramid
from tests.helpers import TINY_CLIPS, TINY_TGAN, build

NO_CLASS = torch.zeros(2, dtype=torch.long)


def narrow(classes=0, **settings):
    """The published layout, with few channels."""
    torch.manual_seed(0)
    config = TGANConfig.among(file_layers("tganv2")[0].values | {"lstm_width": 4, "df_gen": 1, "df_disc": 1} | settings)
    return config, LSTMGenerator(config, 3, classes, (64, 64)).eval()


def test_real_and_generated_pyramids_have_the_published_shapes():
    config, generator = narrow()
    thinnings, shapes = (
        draw_thinnings(config, np.random.default_rng(0)),
        [(2, 16 >> n, 3, 8 << n, 8 << n) for n in range(4)],
    )
    assert [level.shape for level in generator(generator.latents(2), NO_CLASS, thinnings)] == shapes
    levels = pyramid(torch.randn(2, 16, 3, 64, 64), thinnings)
    assert [level.shape for level in levels] == shapes
    assert all(ClipCritic(config, 3, 0)(level, NO_CLASS).shape == (2,) for level in levels)


def test_the_thinned_top_level_is_part_of_the_dense_clip_and_a_longer_clip_starts_with_it():
    config, generator = narrow(lstm_layers=2)
    latents, thinnings = generator.latents(2), draw_thinnings(config, np.random.default_rng(3))
    dense, longer = (
        generator.render(torch.stack(list(islice(generator.states(latents), n)), 1), NO_CLASS) for n in (16, 20)
    )
    frames = pyramid(torch.arange(16.0).view(1, 16, 1, 1, 1).expand(1, 16, 1, 8, 8), thinnings)[-1][
        0, :, 0, 0, 0
    ].long()
    assert frames.diff().tolist() == [8]
    torch.testing.assert_close(generator(latents, NO_CLASS, thinnings)[-1], dense[:, frames])
    torch.testing.assert_close(longer[:, :16], dense)
    assert (dense.diff(dim=1).flatten(2).norm(dim=2) > 0).all()


def test_thinning_reaches_every_frame_of_an_odd_length():
    clips = torch.arange(5.0)[None]
    assert [Thinning(2, 1, place, False)(clips)[0].tolist() for place in (0, 0.5, 0.99)] == [[0, 2], [1, 3], [2, 4]]
    assert Thinning(2, 1, 0, True)(clips).tolist() == [[0.5, 2.5]]


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize(("mode", "expected"), [("R1", 25), ("R2", 25), ("gulrajani", 16)])
def test_the_penalty_of_a_linear_critic_is_analytic_at_any_batch_size(mode, expected, count):
    weights = torch.tensor([3.0, 4.0])
    levels = [Level(lambda x: x @ weights, torch.randn(n, 2), torch.randn(n, 2)) for n in (count, 2)]
    settings = {"gradient_penalty_weight": 10, "gradient_penalty_every": 1}
    penalised, plain = (
        critics_loss(levels, TGANConfig(**settings, gradient_penalty_mode=m), 0)[0] for m in (mode, "none")
    )
    assert (penalised - plain).item() == pytest.approx(10 * expected, rel=1e-5)


@pytest.mark.parametrize(("mode", "converges"), [("R1", True), ("none", False)])
def test_the_dirac_gan_converges_only_with_the_penalty(mode, converges):
    theta, psi = (nn.Parameter(torch.ones(1)) for _ in range(2))
    config = TGANConfig(gradient_penalty_mode=mode, gradient_penalty_weight=0.3, gradient_penalty_every=1)
    level = Level(lambda x: psi * x[:, 0], torch.zeros(1, 1), theta[None])
    path = []
    for _ in range(400):
        psi.data -= 0.2 * torch.autograd.grad(critics_loss([level], config, 0)[0], psi)[0]
        theta.data -= 0.2 * torch.autograd.grad(adversarial_loss(level.critic(level.fake), "logistic"), theta)[0]
        path.append(complex(theta.item(), psi.item()))
    late = np.array(path[-150:])
    is_circling = np.abs(late).min() > 0.1 and abs(np.diff(np.unwrap(np.angle(late))).sum()) > 2 * np.pi
    assert abs(path[-1]) < 1e-3 if converges else is_circling


def test_the_class_changes_the_clip_and_the_verdict():
    config, generator = narrow(classes=2)
    latents, thinnings = generator.latents(1).expand(2, -1), draw_thinnings(config, np.random.default_rng(0))
    for level in generator(latents, torch.arange(2), thinnings):
        assert not torch.equal(level[0], level[1])
    verdicts = ClipCritic(config, 3, 2)(level[:1].expand_as(level), torch.arange(2))
    assert verdicts[0] != verdicts[1]


def test_conditioning_is_learned(tmp_path):
    labels = np.arange(64) % 2
    clips = np.random.default_rng(0).normal(size=(64, 4, 1, 8, 8)) + 6 * labels[:, None, None, None, None]
    np.savez(tmp_path / "clips.npz", clips=clips, label=labels)
    settings = {key: value for key, value in TINY_TGAN.items() if not key.startswith(("scene", "variables"))}
    settings |= {
        "obs": tmp_path / "clips.npz",
        "folder": tmp_path,
        "steps_per_epoch": 100,
        "lr": 1e-2,
        "df_gen": 4,
        "df_disc": 4,
    }
    means = pipeline.load(build(TrainTGAN(**settings, conditional=True)).model_path).sample(count=32)["field"]
    assert means[means["label"] == "0"].mean() < 1.5 < 4.5 < means[means["label"] == "1"].mean()


def test_snapshots_previews_and_the_inception_score_come_during_training(tmp_path):
    data = {"folder": tmp_path, "labels": "month", "scene_steps": 64}
    classifier, regression = (
        build(TrainSupervised(**TINY_CLIPS | data, targets=t)).model_path for t in ("label", "rlut")
    )
    tasks = [
        build(TrainTGAN(**TINY_TGAN | data, feature_model=classifier, inception_samples=n, snapshot_every=2))
        for n in (4, 8)
    ]
    scores = [pd.read_csv(task.run_folder.history)["validation_inception_score"] for task in tasks]
    assert all(each.between(1, 2).all() for each in scores)
    assert not scores[0].equals(scores[1])
    assert sorted(path.name for path in tasks[0].run_folder.snapshot(2).parent.iterdir()) == [
        "epoch-0002.gif",
        "epoch-0002.pt",
    ]
    with pytest.raises(ConfigError, match="classifies whole fields"):
        build(TrainTGAN(**TINY_TGAN | data, feature_model=regression))

    report = build(Report(model=tasks[0].run_folder.snapshot(2), folder=tmp_path, extractor=classifier))
    record = read_record(report.evaluation.evaluation_path)
    assert record["features"]["dimensions"] == 16  # twice the classifier's: means, and changes
    assert record["estimates"]["floor"]["jsd_distance"][0] < record["scores"]["jsd_distance"]
    assert record["estimates"]["reference"]["lag_correlation"][0] > 0.3
    assert "Fréchet video distance" in report.report_path.read_text()
    assert "clearly differ from the held-out data in distributions" in report.summary()


def test_a_dumped_config_names_the_same_run(tmp_path):
    task = build(TrainTGAN(**TINY_TGAN, folder=tmp_path, config="wgan-gp", explog="a note"))
    assert TrainTGAN(config=task.run_folder.config, folder=tmp_path, snapshot_every=1).run_folder == task.run_folder
    with pytest.raises(ConfigError, match="Did you mean 'lstm_layers'"):
        TrainTGAN(set="lstm_layer=2")


def test_the_critics_convolutions_avoid_bf16_on_a_cpu():
    critic, dtypes = ClipCritic(TGANConfig(df_disc=2, disc_layers=1), channels=1, classes=0), set()
    for layer in (layer for layer in critic.modules() if isinstance(layer, torch.nn.Conv3d)):
        layer.register_forward_hook(lambda _layer, _inputs, output: dtypes.add(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        critic(torch.ones(2, 2, 1, 4, 4, dtype=torch.bfloat16), torch.zeros(2, dtype=torch.long))
    assert dtypes == {torch.float32}
