"""One training step of the field generator."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.config.generation import SamplingConfig
from pipeline.datasets.clips import converted_patches, find_clips
from pipeline.datasets.patches import Patches
from pipeline.datasets.source import Timeline
from pipeline.datasets.tiling import Window
from pipeline.datasets.views import Converter
from pipeline.errors import DataError
from pipeline.models.shared.anomalies import Anomalies
from pipeline.models.shared.augmentation import draw_moves, moved
from pipeline.models.shared.climate import DomainClimate
from pipeline.models.shared.network_inputs import smoothly_filled
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.critic import Level
from pipeline.models.tgan.field.gaussian import GaussianField
from pipeline.models.tgan.field.generator import FieldGenerator, gaussian_part, noise_of, time_features
from pipeline.models.tgan.field.sampler import FieldSampler
from pipeline.models.tgan.field.texture import TextureLoss, distance, squared_differences
from pipeline.models.tgan.recipe import TGANRecipe
from pipeline.models.tgan.thinning import draw_thinnings, pyramid
from pipeline.training.device import upload
from pipeline.training.device_patches import DevicePatches
from pipeline.training.recipe import Phase, Setup, Statistics

MOST_CLIPS, AT_ONCE = 2048, 32  # that stand for a split
SCORED_CLIPS = 256
CLIPS_PER_CRITIC_CLIP = 4  # the critics see one clip in so many, since they cost most
TEXTURE_WEIGHT, NORMAL_WEIGHT = 30.0, 10.0
SOFTNESS = 0.2  # in normal scores: the slope of the tables is taken over twice this, so a dry cell can feel the rain


class FieldRecipe(TGANRecipe):
    def __init__(self, config: TGANConfig, setup: Setup) -> None:
        super().__init__(config, setup, DomainClimate.of(setup.store))
        self.source, climate = setup.store.source(self.shape.domain, "train"), self.climate
        self.anomalies, self.crop = Anomalies.fit(self.source, climate), self.shape.size
        if climate:
            self.shape = self.shape.model_copy(update={"size": self.source.shape[2:]})
        self.field = GaussianField.fit(map(smoothly_filled, self._all_clips("train", self.encoded)))
        sizes = len(setup.store.schema.names), len(self.shape.classes), self.shape.size if climate else None
        self.generator = FieldGenerator(config, *sizes).to(setup.device)
        self.add_critics(self.generator)
        self._clips = find_clips(setup.store, "train", self.shape)
        self._real = DevicePatches(self._patches("train", self._for_critic, self.crop), setup.device)
        self.texture = TextureLoss(self._statistics(self._all_clips("train", self._for_critic)), bool(climate))
        self.extras["texture"] = self.texture

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        config, count, device = self.config, self.config.batch_size, self.setup.device
        origins = rng.integers(self._real.origins, size=(count, 3))
        window = slice(0, self.crop[0]), slice(0, self.crop[1])
        if self.climate:  # one place for the batch, and the edges of the map as often as its middle
            corner = rng.integers(np.array(self.shape.size)) - np.array(self.crop) // 2
            origins[:, 1:] = y, x = corner.clip(0, self._real.origins[1:] - 1)
            window = slice(y, y + self.crop[0]), slice(x, x + self.crop[1])
        real = moved(self._real.cut(origins), draw_moves(count, self.crop, () if self.climate else config.augment, rng))
        steps, classes = (each[origins[:, 0]] for each in self._clips)
        times = self.source.timeline.take(steps.ravel()) if self.climate else Timeline.unknown(steps.size)
        noise, labels = noise_of(self.field, rng, count, self.shape.length, window), upload(classes, device)
        thinnings, learns, mask = draw_thinnings(config, rng), step % config.n_critic == 0, real.isfinite().float()
        with torch.set_grad_enabled(learns):
            scores = self.generator(upload(noise, device), upload(time_features(times, count), device), labels, window)
            fake = self._rendered(scores, times, window)
            some = slice(max(count // CLIPS_PER_CRITIC_CLIP, min(count, 2)))
            fakes = pyramid(self.padded(fake[some]), thinnings)
            levels = self.levels(real[some].nan_to_num(), mask[some], fakes, labels[some], thinnings)
        yield self.critics_phase(levels, step)
        if learns:
            drawn = upload(np.ascontiguousarray(gaussian_part(noise)), device)
            yield Phase("generator", partial(self._generator_loss, levels, scores, drawn, fake, mask, window))

    def sampler(self) -> FieldSampler:
        return self._sampler(self._contents())

    def export(self) -> dict[str, Any]:
        contents = self._contents()
        sampler = self._sampler(contents)
        real = self._real_frames(2 * sampler.calibration_clips) if self.climate else None
        contents |= sampler.calibrated(real, self._anomalies_of)
        with suppress(DataError):  # a validation split without clips
            contents["validation_errors"] = self._validation_errors(self._sampler(contents))
        return contents

    def _generator_loss(
        self, levels: list[Level], scores: Tensor, drawn: Tensor, fake: Tensor, mask: Tensor, window: Window
    ) -> tuple[Tensor, Statistics]:
        texture = self.texture(fake, mask, window)
        # Against the Gaussian clips' own moments, in which the chance of this batch cancels.
        axes = (0, 1) if self.climate else (0, 1, 3, 4)
        gaps = (((scores**power - drawn**power) * mask).mean(axes) / power for power in (1, 2))
        normal = torch.stack([gap.square().mean() for gap in gaps]).sum()
        loss = self.adversarial(levels) + TEXTURE_WEIGHT * texture + NORMAL_WEIGHT * normal
        return loss, {"texture_error": texture, "normality_error": normal}

    def _for_critic(self, values: np.ndarray, times: Timeline) -> np.ndarray:
        """The critics and the statistics see fields as they come out, with their dry cells, and with tamed tails."""
        return np.arcsinh(self._anomalies_of(values, times))

    def _anomalies_of(self, values: np.ndarray, times: Timeline) -> np.ndarray:
        seen = self.coding.transforms.physics.without_clear(values, self.shape.domain)
        return self.anomalies.of(seen, times).astype("f4")

    def _rendered(self, scores: Tensor, times: Timeline, window: Window) -> Tensor:
        climate, given = self.climate and self.climate.window(window), scores.detach().flatten(0, 1).cpu().numpy()
        marginals, anomalies = (
            self.coding.transforms.marginals[self.shape.domain],
            replace(self.anomalies, climate=climate),
        )
        usual, given = anomalies.usual(times), np.nan_to_num(given).clip(-9, 9)
        values = (
            climate.values(given + by, times) if climate else marginals.from_scores(given + by)
            for by in (-SOFTNESS, 0, SOFTNESS)
        )
        judged = np.nan_to_num(np.arcsinh((np.stack(list(values)) - usual) / anomalies.spread), copy=False)
        below, at, above = upload(judged.astype("f4"), scores.device).view(3, *scores.shape)
        return at + (above - below) / (2 * SOFTNESS) * (scores - scores.detach())

    def _patches(self, split: str, convert: Converter, size: tuple[int, int]) -> Patches:
        return converted_patches(self.setup.store, split, self.shape.model_copy(update={"size": size}), convert)

    def _real_frames(self, count: int) -> np.ndarray:
        return self._patches("train", self._anomalies_of, self.shape.size).spread(count).values[:, 0]

    def _all_clips(self, split: str, convert: Converter) -> Iterator[np.ndarray]:
        clips = (
            self._patches(split, convert, self.shape.size)
            .spread(min(MOST_CLIPS, self.config.steps * self.config.batch_size))
            .values
        )
        return (clips[first : first + AT_ONCE] for first in range(0, len(clips), AT_ONCE))

    def _statistics(self, batches: Iterable[np.ndarray]) -> tuple[Tensor, Tensor]:
        sums = counts = torch.zeros((), device=self.setup.device)
        for clips in (upload(each, self.setup.device) for each in batches):
            more_sums, more_counts = squared_differences(clips.nan_to_num(), clips.isfinite().float())
            sums, counts = sums + more_sums, counts + more_counts
        return sums, counts

    def _contents(self) -> dict[str, Any]:
        own = {"field": self.field.plain(), "reshaper": self.groups["generator"].saved.state_dict()}
        return self.data_contents() | own | {"gains": None, "calibration": None, "validation_errors": {}}

    def _sampler(self, contents: dict[str, Any]) -> FieldSampler:
        return FieldSampler(contents | {"settings": self.config.plain()}, self.setup.device)

    def _validation_errors(self, sampler: FieldSampler) -> dict[str, float]:
        wanted, shape = self._statistics(self._all_clips("validation", self._for_critic)), self.shape

        def drawn(config: SamplingConfig) -> Iterator[np.ndarray]:
            for number in range(min(SCORED_CLIPS, self.config.steps)):
                own = sampler.starts.class_of(number)
                (clip,) = sampler.sample(config, shape, np.array([own]), number)
                yield self._for_critic(clip, sampler.times(config, shape.length, own, number))[None]

        configs = {"model": SamplingConfig(), "gaussian": SamplingConfig(instead="gaussian")}
        return {name: distance(self._statistics(drawn(config)), wanted) for name, config in configs.items()}
