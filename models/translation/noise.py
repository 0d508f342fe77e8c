"""Noise that follows from the seed, the member and the time step, however a source is cut into batches."""

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import Fields, Timeline


class StepNoise:
    """Standard normal fields for the batches of one source, which must come in order."""

    def __init__(self, timeline: Timeline, config: TranslationConfig, member: int) -> None:
        self._seed = [config.noise_seed, member]
        self._memory = np.float32(config.noise_memory)
        self._previous: np.ndarray | None = None
        # By date where there are dates, so that yearly files do not all get the same texture.
        seconds = np.nan_to_num(timeline.days * 86400).round().astype("i8").view("u8")
        self._keys = seconds if len(np.unique(seconds)) == len(seconds) else np.arange(len(seconds))

    def draw(self, fields: Fields, shape: tuple[int, ...]) -> np.ndarray:
        """(steps, *shape)."""
        noise = np.empty((len(fields.values), *shape), dtype="f4")
        for step, key in zip(noise, self._keys[fields.start :], strict=False):
            np.random.default_rng([*self._seed, int(key)]).standard_normal(dtype="f4", out=step)
            if self._memory and self._previous is not None:
                step[...] = self._memory * self._previous + np.sqrt(1 - self._memory**2) * step
            self._previous = step
        return noise
