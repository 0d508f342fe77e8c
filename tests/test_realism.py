"""The two-sample test, and distances between features."""

import numpy as np
import pytest
import torch
from scipy import linalg, special, stats

from pipeline import ConfigError, DataError, Evaluate, Report, TrainSupervised
from pipeline.config.evaluation import EvaluationConfig
from pipeline.evaluation.comparisons.two_sample import accuracy
from pipeline.evaluation.records import read_record
from pipeline.metrics.features import frechet_distance, inception_score, kernel_distance
from pipeline.models.supervised.two_sample import TwoSampleClassifier
from tests.arrays import write_netcdf
from tests.helpers import build

PAIRS = 6000


def told_apart(make):
    rng = np.random.default_rng(0)
    train, test = (make(rng.normal(size=(PAIRS, 2, 2)))[..., None, None].astype("f4") for _ in range(2))
    return TwoSampleClassifier(train, 300, torch.device("cpu")).is_right(test).mean()


@pytest.mark.parametrize("shift", [0, 1])
def test_shifted_normals_are_told_apart_as_theory_says(shift):
    error = 3 * 0.5 / np.sqrt(2 * PAIRS)
    found = told_apart(lambda x: x[..., :1] + np.array([[0], [shift]]))
    assert found == pytest.approx(stats.norm.cdf(shift / 2), abs=error)


def test_opposite_correlations_are_told_apart_although_marginals_match():
    def correlated(x):
        return np.stack([x[..., 0], np.array([0.8, -0.8]) * x[..., 0] + 0.6 * x[..., 1]], axis=-1)

    assert told_apart(correlated) == pytest.approx(0.795, abs=0.015)


def test_the_interval_comes_from_blocks_and_not_from_patches():
    blocks, config = np.arange(1000) // 100, EvaluationConfig(resamples=2000)
    value, low, high = accuracy(np.stack([blocks % 2] * 2, axis=1), [blocks, blocks], config)
    assert value == 0.5
    assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, 9) * stats.sem(np.arange(10) % 2), rel=0.05)


def test_frechet_distance_of_normals_and_against_scipy():
    rng, shift = np.random.default_rng(0), np.array([1.0, 2, 0, 0])
    first, second = rng.normal(size=(2, 100_000, 4))
    assert frechet_distance(first, 3 * second + shift) == pytest.approx(5 + 4 * 4, rel=0.01)
    first, second = (rng.normal(size=(50, 4)) @ rng.normal(size=(4, 4)) for _ in range(2))
    a, b = np.cov(first.T), np.cov(second.T)
    expected = np.square(first.mean(0) - second.mean(0)).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    assert frechet_distance(first, second) == pytest.approx(expected)
    assert frechet_distance(first[:2], first[:2]) == pytest.approx(0, abs=1e-6)  # a singular covariance


def test_kid_is_the_unbiased_estimate():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(5, 3)), rng.normal(size=(7, 3))

    def mean(xs, ys):
        return np.mean(
            [(x @ y / 3 + 1) ** 3 for i, x in enumerate(xs) for j, y in enumerate(ys) if xs is not ys or i != j]
        )

    assert kernel_distance(a, b) == pytest.approx(mean(a, a) + mean(b, b) - 2 * mean(a, b))
    assert kernel_distance(*rng.normal(size=(2, 3000, 8))) == pytest.approx(0, abs=0.01)


def test_inception_score():
    assert inception_score(1000 * np.eye(7).repeat(2, axis=0), splits=2) == pytest.approx((7, 0))
    assert inception_score(np.tile([1.0, 2, 3], (9, 1)))[0] == pytest.approx(1)
    p = special.softmax(logits := np.random.default_rng(0).normal(size=(30, 4)), axis=1)
    assert inception_score(logits)[0] == pytest.approx(np.exp(stats.entropy(p, p.mean(axis=0), axis=1).mean()))


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """Quantile mapping is perfect here. The sides have gaps in different places, which must not give it away."""
    folder, (sim, obs) = tmp_path_factory.mktemp("shifted"), np.random.default_rng(0).normal(size=(2, 256, 16, 32))
    sim[:, :2], obs[:, -3:] = np.nan, np.nan
    files = {
        "sim": write_netcdf(folder / "s.nc", {"a": sim + 2}, "m"),
        "obs": write_netcdf(folder / "o.nc", {"a": obs}, "m"),
    }
    return files | {"folder": folder, "threads": 1}


def evaluated(shifted, **settings):
    return read_record(build(Evaluate(**shifted, family="quantile", resamples=20, **settings)).evaluation_path)


def test_evaluate_tells_the_input_from_obs_but_not_a_perfect_translation(shifted):
    record = evaluated(shifted, two_sample_steps=100)
    assert record["two_sample"]["identity"][0] == 1
    assert record["scores"]["two_sample_accuracy"] == pytest.approx(0.5, abs=0.14)
    assert "two_sample" not in evaluated(shifted, two_sample_steps=0)


def test_features_of_a_supervised_model_reach_the_report(shifted):
    extractor = build(TrainSupervised(**shifted, labels="season", epochs=1, steps_per_epoch=20, width=4)).model_path
    settings = {"extractor": extractor, "two_sample_steps": 0, "extractor_patch": 8}
    features = evaluated(shifted, **settings)["features"]
    assert (features["dimensions"], features["series"]["model"]["samples"]) == (8, 32 * 8)
    for score in ("frechet_distance", "kid"):
        assert abs(features["series"]["model"][score]) < 0.2 * features["series"]["identity"][score]
    assert 1 <= features["series"]["model"]["inception_score"] <= 4
    page = build(Report(**shifted, family="quantile", resamples=20, **settings)).report_path.read_text()
    assert features["hash"][:10] in page


def test_a_users_own_network_and_a_change_to_its_weights(shifted, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pathlib, torch\n"
        "class Mean(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return self.gain * x.nanmean(dim=(2, 3))\n"
        "def network():\n"
        "    mean = Mean()\n"
        "    mean.register_buffer('gain', torch.tensor(float(pathlib.Path(__file__).with_name('gain').read_text())))\n"
        "    return mean\n"
        "def broken():\n"
        "    return torch.nn.Conv2d(5, 1, 1)\n"
    )
    for gain in (1, 3):
        (tmp_path / "gain").write_text(str(gain))
        found = evaluated(shifted, extractor=f"{tmp_path}/mine.py:network", two_sample_steps=0)["features"]["series"]
        assert found["identity"]["frechet_distance"] == pytest.approx((2 * gain) ** 2, rel=0.03)
    for name, message in (("mine.py:broken", "fails on patches"), ("mine.py:absent", "KeyError"), ("no.pt", "no file")):
        with pytest.raises((ConfigError, DataError), match=message):
            evaluated(shifted, extractor=f"{tmp_path}/{name}", two_sample_steps=0)
