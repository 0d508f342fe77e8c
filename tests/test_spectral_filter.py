import numpy as np
import pytest

from pipeline.models.translation.spectral_filter import apply_gains, fit_gains

HALVE_SHORT_WAVES = np.array([[0, 0.1, 0.2, 0.5], [1, 1, 0.5, 0.5]])


@pytest.mark.parametrize("periodic", [False, True])
def test_each_wave_gets_its_gain_and_holes_stay(periodic):
    long, short = (np.cos(2 * np.pi * k * (np.arange(32) + 0.5)) * np.ones((1, 1, 6, 1)) for k in (1 / 16, 1 / 4))
    np.testing.assert_allclose(
        apply_gains(3 + long + short, HALVE_SHORT_WAVES, periodic), 3 + long + short / 2, atol=1e-6
    )
    long[..., 2, 3] = np.nan
    np.testing.assert_array_equal(np.isnan(apply_gains(long, HALVE_SHORT_WAVES, periodic)), np.isnan(long))


def test_fitting_recovers_a_known_filter():
    scores, other = np.random.default_rng(0).normal(size=(2, 300, 1, 32, 32))
    wanted = apply_gains(other, np.array([[0, 0.5], [1.5, 0.7]]), periodic=False)
    wavenumber, gain = fit_gains(scores, wanted, lambda fields: fields, periodic=False)[:, 2:]
    np.testing.assert_allclose(gain, 1.5 - 1.6 * wavenumber, rtol=0.06)


def test_sampling_noise_is_hardly_corrected():
    scores, other = np.random.default_rng(0).normal(size=(2, 20, 1, 32, 32))
    assert np.mean(fit_gains(scores, other, lambda fields: fields, periodic=False)[1] == 1) > 0.5
