"""Synthetic weather: random fields that drift with the wind and slowly change shape."""

import numpy as np

EPISODE_STEPS = 8  # the wind, the place and the weather are drawn anew after this many steps
PERSISTENCE = 0.9  # correlation of the largest scales from one step to the next
MAX_WIND = 2.0  # cells per step

SceneFields = dict[str, np.ndarray]


class Episode:
    """Consecutive steps over one place. Every field has the shape (steps, y, x)."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        self.rng, self.size = rng, size
        self.wind = rng.uniform(-MAX_WIND, MAX_WIND, 2)
        self.centre = rng.uniform(-28, 28)

    def texture(self, slope: float) -> np.ndarray:
        """A field of unit variance whose power falls as wavenumber ** -slope."""
        n = self.size + self.size // 2  # cut from a larger square, so that it is not periodic
        kx, ky = np.meshgrid(np.fft.rfftfreq(n), np.fft.fftfreq(n))
        k = np.maximum(np.hypot(kx, ky), 2 / n)
        memory = PERSISTENCE ** np.sqrt(k * n / 2)  # small eddies die sooner
        drift = np.exp(-2j * np.pi * (kx * self.wind[0] + ky * self.wind[1]))
        modes = np.fft.rfft2(self.rng.standard_normal((EPISODE_STEPS, n, n)))
        for step in range(1, EPISODE_STEPS):
            modes[step] = memory * drift * modes[step - 1] + np.sqrt(1 - memory**2) * modes[step]
        amplitude = k ** (-slope / 2)
        spread = np.sqrt(np.sum(np.fft.irfft2(amplitude, s=(n, n)) ** 2))
        return np.fft.irfft2(modes * amplitude, s=(n, n))[:, : self.size, : self.size] / spread

    def state(self) -> SceneFields:
        latitude = self.centre + np.linspace(-31.5, 31.5, self.size)[:, None]
        lift = self.texture(3.2)
        tsurf = 301 - 34 * np.sin(np.radians(latitude)) ** 2 + 2.5 * self.texture(4)
        return {
            "latitude": np.broadcast_to(latitude, lift.shape),
            "tsurf": tsurf,
            "low": 0.5 * lift + 0.85 * self.texture(3) - 0.025 * (tsurf - 292),
            "high": 0.7 * lift + 0.7 * self.texture(3.4),
            "aerosol": self.texture(3.6),
        }
