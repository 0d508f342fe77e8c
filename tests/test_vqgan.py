"""The VQGAN's quantiser, its adaptive weight and its losses."""

import numpy as np
import pandas as pd
import pytest
import torch

from pipeline import ConfigError, Report, TrainSupervised, TrainVQGAN
from pipeline.evaluation.records import read_record
from pipeline.models.model_file import read_contents
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.tiles import by_windows
from pipeline.models.vqgan.networks import Quantiser
from pipeline.models.vqgan.recipe import adaptive_weight
from pipeline.training.tensor_file import load_state
from tests.arrays import fit
from tests.helpers import TINY_CLIPS, TINY_VQGAN, build


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return TINY_VQGAN | {"folder": tmp_path_factory.mktemp("work")}


def test_the_quantiser_finds_the_nearest_codes_and_has_the_analytic_gradients():
    torch.manual_seed(0)
    quantiser, latents, beta = Quantiser(50, 3), (0.05 * torch.randn(2, 3, 4, 5)).requires_grad_(), 0.25
    output, loss, tokens = quantiser(latents, beta)
    rows = latents.detach().movedim(1, -1).reshape(-1, 3)
    assert torch.equal(tokens.flatten(), torch.cdist(rows, quantiser.codes).argmin(dim=1))
    gap = quantiser.codes.detach()[tokens.flatten()] - rows
    torch.testing.assert_close(output.movedim(1, -1).reshape(-1, 3), rows + gap)

    pull = torch.randn_like(output)
    assert torch.equal(torch.autograd.grad(output, latents, pull)[0], pull)
    at_latents, at_codes = torch.autograd.grad(loss, [latents, quantiser.codes])
    torch.testing.assert_close(at_latents.movedim(1, -1).reshape(-1, 3), -2 * beta * gap / gap.numel())
    torch.testing.assert_close(at_codes, torch.zeros(50, 3).index_add(0, tokens.flatten(), 2 * gap / gap.numel()))


def test_the_adaptive_weight_undoes_a_factor():
    kernel = torch.linspace(1, 2, 9, requires_grad=True)
    fit = kernel.square().sum()
    weight = adaptive_weight(fit, 4 * fit, kernel, share=0.8)
    assert float(weight) == pytest.approx(0.8 / 4, rel=1e-4)
    assert not weight.requires_grad


def test_the_critic_is_untouched_until_it_starts(tiny):
    critics = []
    for epoch in (1, 2, 3):
        task = build(TrainVQGAN(**tiny | {"epochs": 4}, until_epoch=epoch))
        critics.append(load_state(task.run_folder)["parts"]["critic"])
    torch.testing.assert_close(critics[0], critics[1], rtol=0, atol=0)
    assert not torch.equal(critics[1]["layers.0.weight"], critics[2]["layers.0.weight"])


def test_it_learns_and_reviving_keeps_the_codebook_in_use(tiny):
    longer = tiny | {"codes": 64, "width": 8, "steps_per_epoch": 60, "gan_start": 1, "lr": 1e-2, "revive_after": 5}
    report = build(Report(**longer, family="vqgan"))
    scores = read_record(report.evaluation.evaluation_path)["scores"]
    assert scores["explained_variance"] > 0.4
    assert f"explains {scores['explained_variance']:.1%}" in report.report_path.read_text()
    without = build(TrainVQGAN(**longer | {"revive_after": 0})).run_folder.history
    assert scores["code_usage"] > 0.9 > 0.6 > pd.read_csv(without)["validation_code_usage"].iloc[-1]


def test_the_perceptual_loss_and_its_settings_have_an_effect(tiny):
    features = build(TrainSupervised(**TINY_CLIPS, folder=tiny["folder"])).model_path
    changes = [
        {},
        *({"feature_model": features} | more for more in ({}, {"perceptual_lambda": 50}, {"perceptual_loss": "gram"})),
    ]
    models = [read_contents(build(TrainVQGAN(**tiny | change)).model_path)["autoencoder"] for change in changes]
    assert len({model["encoder.0.weight"].numpy().tobytes() for model in models}) == 4
    with pytest.raises(ConfigError, match="without a feature_model"):
        TrainVQGAN(**tiny, perceptual_lambda=4)


def test_decoded_fields_keep_to_the_training_range_and_to_its_exact_zeros():
    rain = np.random.default_rng(0).gamma(0.5, 4, (40, 16, 16))
    rain[rain < 1] = 0
    coding = Coding(fit({"pr": rain}, {"pr": rain}).transforms, "obs", as_scores=False)
    wanted = np.array([0, 0.6, 2, 10, 1e6], dtype="f4").reshape(1, 1, 1, -1)
    np.testing.assert_allclose(coding.decode(coding.encode(wanted)).ravel(), [0, 0, 2, 10, rain.max()], rtol=1e-4)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (8, 8), (9, 30), (41, 17)])
def test_windows_cover_a_map_and_know_their_sample(shape, periodic):
    maps = torch.randn(3, 2, *shape)

    def network(windows, samples):
        assert max(windows.shape[2:]) <= 8
        return 2 * windows + samples[:, None, None, None]

    expected = 2 * maps + torch.arange(3)[:, None, None, None]
    np.testing.assert_allclose(by_windows(network, maps, (8, 8), periodic), expected, atol=1e-5)
