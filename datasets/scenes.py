"""The built-in scenes: a made-up climate model and a made-up satellite, looking at different days.

The model is smooth, has too few and too bright clouds, a nearly fixed droplet radius and cloud tops on
discrete levels. The satellite sees fine texture, misses thin cloud, counts liquid under ice as ice and saturates.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from pipeline.config.quantities import CLEAR_PTOP
from pipeline.datasets.source import Fields, Timeline
from pipeline.datasets.weather import EPISODE_STEPS, Episode, SceneFields

STEP_DAYS = 1 / 8
EPISODE_DAYS = 6  # episodes are apart in time, so that nothing takes two of them for one clip


@dataclass(frozen=True)
class Scenes:
    """A source whose every step follows from the domain, the seed and its index."""

    domain: str
    names: tuple[str, ...]
    steps: int
    size: int
    seed: int = 0
    periodic: bool = False

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.steps, len(self.names), self.size, self.size

    @property
    def timeline(self) -> Timeline:
        episode, step = np.divmod(np.arange(self.steps), EPISODE_STEPS)
        days = episode * EPISODE_DAYS + step * STEP_DAYS
        return Timeline(days, days % 365 / 365)

    def read(self, start: int, stop: int) -> Fields:
        episodes = [self._episode(i) for i in range(start // EPISODE_STEPS, (stop - 1) // EPISODE_STEPS + 1)]
        wanted = slice(start % EPISODE_STEPS, start % EPISODE_STEPS + stop - start)

        def series(name: str) -> np.ndarray:
            return np.concatenate([episode[name] for episode in episodes])[wanted].astype("f4")

        values = np.stack([series(name) for name in self.names], axis=1)
        return Fields(values, series("latitude"), self.timeline.season[start:stop], start)

    def _episode(self, index: int) -> SceneFields:
        episode = Episode(np.random.default_rng([self.seed, self.domain == "obs", index]), self.size)
        state = episode.state()
        cloud = _satellite_view(state, episode) if self.domain == "obs" else _model_view(state)
        return cloud | fluxes_of(cloud, state["latitude"]) | {"latitude": state["latitude"]}


def _model_view(state: SceneFields) -> SceneFields:
    low, high = _smooth(state["low"], 1.4), _smooth(state["high"], 1.4)
    lwp, iwp = _water_path(low, -0.35, 120), _water_path(high, -0.2, 35)
    cerl = np.where(lwp > 0, 6 + 7 * expit(4 * (state["aerosol"] - 0.7)) + 0.3 * low, 0)
    ceri = np.where(iwp > 0, 30 + 9 * np.log1p(iwp), 0)
    ice_top = expit((iwp - 3) / 1.5) * (iwp > 0)
    ptop = ice_top * (300 - 45 * high) + (1 - ice_top) * (900 - 45 * low)
    return _cloud(lwp, iwp, cerl, ceri, np.round(ptop / 25) * 25, max_cod=200) | {
        "tsurf": _smooth(state["tsurf"], 1) + 1.5,
        "clt": -np.expm1(-(lwp + 2 * iwp) / 12),
    }


def _satellite_view(state: SceneFields, episode: Episode) -> SceneFields:
    low = state["low"] + 0.15 * episode.texture(1.2)
    high = state["high"] + 0.10 * episode.texture(1.6)
    liquid, ice = _water_path(low, -0.9, 42), _water_path(high, -0.3, 60)
    hidden = -0.8 * np.expm1(-ice / 60) * liquid
    lwp, iwp = liquid - hidden, ice + hidden
    lwp, iwp = np.where(lwp > 1.5, lwp, 0), np.where(iwp > 2.5, iwp, 0)
    scatter = np.exp(0.08 * episode.texture(1))
    cerl = np.where(lwp > 0, (8.5 + 1.3 * np.log1p(lwp)) * np.exp(0.15 * state["aerosol"]) * scatter, 0)
    ceri = np.where(iwp > 0, (14 + 4 * np.log1p(iwp) + 0.3 * (296 - state["tsurf"])) * scatter, 0)
    ice_top = iwp / (iwp + 25 + 0.4 * lwp)
    ptop = ice_top * (290 - 30 * high) + (1 - ice_top) * (830 - 55 * low)
    return _cloud(lwp, iwp, cerl, ceri, ptop, max_cod=100) | {
        "tsurf": state["tsurf"] + 2.5 * np.expm1(-(lwp + iwp) / 50) + 0.3 * episode.texture(1),
        "clt": -np.expm1(-np.sqrt((lwp + iwp) / 14)),
    }


def _cloud(
    lwp: np.ndarray, iwp: np.ndarray, cerl: np.ndarray, ceri: np.ndarray, ptop: np.ndarray, max_cod: float
) -> SceneFields:
    cod = 1.5 * lwp / np.maximum(cerl, 1) + 1.6 * iwp / np.maximum(ceri, 1)
    return {
        "cwp": lwp + iwp,
        "lwp": lwp,
        "iwp": iwp,
        "cerl": cerl,
        "ceri": ceri,
        "cod": np.minimum(cod, max_cod),
        "ptop": np.where(lwp + iwp > 0, ptop, CLEAR_PTOP),
    }


def fluxes_of(cloud: SceneFields, latitude: np.ndarray) -> SceneFields:
    rsdt = 430 * np.cos(np.radians(latitude))
    rlutcs = 2.1 * (cloud["tsurf"] - 160)
    albedo = cloud["clt"] * cloud["cod"] / (cloud["cod"] + 7.7)
    greenhouse = cloud["clt"] * -np.expm1(-cloud["cod"] / 2) * np.maximum(1 - cloud["ptop"] / 1000, 0)
    return {
        "rlut": rlutcs * (1 - 0.6 * greenhouse),
        "rsut": rsdt * (0.1 + 0.7 * albedo),
        "rsdt": rsdt,
        "rsutcs": 0.1 * rsdt,
        "rlutcs": rlutcs,
    }


def _smooth(field: np.ndarray, sigma: float) -> np.ndarray:
    return gaussian_filter(field, (0, sigma, sigma), mode="nearest")


def _water_path(driver: np.ndarray, onset: float, scale: float) -> np.ndarray:
    return scale * np.maximum(driver - onset, 0) ** 1.8
