"""A trained field generator, which draws clips of any length."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr

from pipeline.config.generation import SamplingConfig
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.source import Timeline
from pipeline.datasets.tiling import Window
from pipeline.datasets.views import Converter
from pipeline.errors import ConfigError
from pipeline.models.shared.checks import require_finite
from pipeline.models.shared.one_domain import OneDomainModel
from pipeline.models.shared.tiles import TILE_SIDE
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.field.gaussian import GaussianField
from pipeline.models.tgan.field.generator import PAST, FieldGenerator, gaussian_part, noise_of, time_features
from pipeline.models.translation.local.distribution import KNOTS
from pipeline.models.translation.spectral_filter import apply_gains, fit_gains

CALIBRATION_VALUES, CALIBRATION_CLIPS = 2**21, (8, 2048)


@dataclass(frozen=True)
class ScoreCalibration:
    """Makes the generator's output standard normal again, so that it takes on the distributions that were fitted."""

    mean: np.ndarray  # (variables, y, x), like the next
    deviation: np.ndarray
    quantiles: np.ndarray  # (variables, KNOTS)

    @classmethod
    def fit(cls, made: np.ndarray, drawn: np.ndarray, known: np.ndarray | None) -> "ScoreCalibration":
        """Fit to `made` (frames, variables, y, x), leaving alone the sampling error of the `drawn` Gaussian frames."""
        axes = (0, 2, 3) if known is None else 0
        deviation = (made.std(axes, keepdims=True) + 1e-6) / (drawn.std(axes, keepdims=True) + 1e-6)
        mean = made.mean(axes, keepdims=True) - deviation * drawn.mean(axes, keepdims=True)
        quantiles = []
        for c, (ours, theirs) in enumerate(
            zip(*(x.swapaxes(0, 1) for x in ((made - mean) / deviation, drawn)), strict=True)
        ):
            ours, theirs = (np.quantile(x if known is None else x[:, known[c]], ndtr(KNOTS)) for x in (ours, theirs))
            quantiles.append(np.sort(KNOTS + ours - theirs))
        return cls(mean[0], deviation[0], np.array(quantiles))

    def __call__(self, made: np.ndarray) -> np.ndarray:
        standard = (made - self.mean) / self.deviation
        return np.stack([np.interp(standard[:, c], own, KNOTS) for c, own in enumerate(self.quantiles)], 1, dtype="f4")


class FieldSampler(OneDomainModel):
    baselines = ("gaussian",)

    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(contents, device, as_scores=True)
        self.field, self.validation_errors = GaussianField.from_plain(contents["field"]), contents["validation_errors"]
        sizes = len(self.schema.names), len(self.clips.classes), self.clips.size if self.climate else None
        generator = FieldGenerator(TGANConfig.among(contents["settings"]), *sizes)
        generator.load_state_dict(contents["reshaper"])
        self.generator = generator.to(device).eval()
        found = contents["calibration"]
        self.calibration = found and ScoreCalibration(**{name: np.asarray(each) for name, each in found.items()})
        self.gains = None if contents["gains"] is None else np.asarray(contents["gains"])

    def sample(self, config: SamplingConfig, shape: ClipShape, classes: np.ndarray, first: int = 0) -> np.ndarray:
        if config.mid_t or shape.size != self.clips.size:
            raise ConfigError(
                "A TGAN draws in one step, at the size that it learned. Leave out --mid-t and --sample-size."
            )
        clips = []
        for number, own in enumerate(classes, first):
            times = self.times(config, shape.length, own, number)
            noise = self._noise(config, shape.length, number)
            (scores,) = gaussian_part(noise) if config.instead else self._reshaped(noise, times, [own])
            is_calibrated = self.calibration and not config.instead
            clips.append(
                self.decoded(self.calibration(_filtered(scores, self.gains)) if is_calibrated else scores, times)
            )
        return np.stack(clips)

    @property
    def calibration_clips(self) -> int:
        """The number of clips, of two frames each, that the calibration draws."""
        values = 2 * len(self.schema.names) * np.prod(self.clips.size)
        return int(np.clip(CALIBRATION_VALUES // values, *CALIBRATION_CLIPS))

    def calibrated(self, real: np.ndarray | None, anomalies_of: Converter) -> dict[str, Any]:
        """The calibration for a model file. It also gives the anomalies the spectrum of any `real` frames."""
        made, drawn, times = self._calibration_frames()
        known = self.climate.known if self.climate else None

        def rendered(scores: np.ndarray) -> np.ndarray:
            return anomalies_of(self.decoded(ScoreCalibration.fit(scores, drawn, known)(scores), times), times)

        gains = None if real is None else fit_gains(made, real, rendered, periodic=False)
        return {"gains": gains, "calibration": asdict(ScoreCalibration.fit(_filtered(made, gains), drawn, known))}

    def _calibration_frames(self) -> tuple[np.ndarray, np.ndarray, Timeline]:
        """Frames that the generator made, the Gaussian frames that it made them from, and their times."""
        config, made, drawn, times = SamplingConfig(), [], [], []
        numbers = range(2**31, 2**31 + self.calibration_clips)
        at_once = max(1, self._frames_at_once // 2)
        for first in range(0, len(numbers), at_once):
            classes = {number: self.starts.class_of(number) for number in numbers[first : first + at_once]}
            noise = self._noise(config, 2, numbers[first], len(classes))
            times.append(Timeline.joined([self.times(config, 2, own, number) for number, own in classes.items()]))
            made += list(self._reshaped(noise, times[-1], list(classes.values())))
            drawn += list(gaussian_part(noise))
        return np.concatenate(made), np.concatenate(drawn), Timeline.joined(times)

    @property
    def _frames_at_once(self) -> int:
        return max(1, 4 * TILE_SIDE**2 // int(np.prod(self.clips.size)))

    @property
    def _window(self) -> Window:
        return slice(0, self.clips.size[0]), slice(0, self.clips.size[1])

    def _noise(self, config: SamplingConfig, length: int, number: int, count: int = 1) -> np.ndarray:
        return noise_of(self.field, np.random.default_rng([config.noise_seed, number]), count, length, self._window)

    @torch.no_grad()
    def _reshaped(self, noise: np.ndarray, times: Timeline, classes: list[int]) -> np.ndarray:
        """The generator's scores, as (clips, frames, variables, y, x)."""
        given, phases = (torch.from_numpy(each).to(self.device) for each in (noise, time_features(times, len(classes))))
        at_once, labels = self._frames_at_once, torch.tensor(classes, device=self.device)
        parts = [
            self.generator(given[:, t : t + PAST + at_once], phases[:, t : t + at_once], labels, self._window)
            for t in range(0, phases.shape[1], at_once)
        ]
        return require_finite(torch.cat(parts, dim=1).cpu().numpy())


def _filtered(scores: np.ndarray, gains: np.ndarray | None) -> np.ndarray:
    return scores if gains is None else apply_gains(scores, gains, periodic=False)
