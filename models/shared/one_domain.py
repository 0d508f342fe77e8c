"""What the families that learn one domain share: their batches, and the bases of their recipes and models."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.config.generation import SamplingConfig
from pipeline.config.training import OneDomainConfig
from pipeline.datasets.clips import clip_patches, clip_shape, converted_patches, patches_in_a_pass
from pipeline.datasets.schema import ClipShape, Schema
from pipeline.datasets.source import Timeline
from pipeline.datasets.store import Store
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import Converter
from pipeline.models.shared.augmentation import draw_moves, moved
from pipeline.models.shared.checks import require_finite
from pipeline.models.shared.climate import DomainClimate
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.shared.start_dates import StartDates
from pipeline.training.device import upload
from pipeline.training.device_patches import DevicePatches
from pipeline.training.recipe import Setup

VALIDATION_BATCHES, VALIDATION_BATCH = 16, 16

Config = TypeVar("Config", bound=OneDomainConfig)


@dataclass(frozen=True)
class ClipBatch:
    values: Tensor  # (clips, frames, variables, y, x), coded and without holes
    mask: Tensor  # the same shape: 1 where a value is real
    classes: Tensor

    def __getitem__(self, part: slice) -> "ClipBatch":
        return ClipBatch(self.values[part], self.mask[part], self.classes[part])


class ClipBatches:
    def __init__(
        self, setup: Setup, split: str, shape: ClipShape, coding: Coding, by_place: Converter | None = None
    ) -> None:
        if by_place:
            patches = converted_patches(setup.store, split, shape, by_place)
        else:
            patches = clip_patches(setup.store, split, shape, coding.encode)
        self._patches = DevicePatches(patches, setup.device)

    def draw(self, rng: np.random.Generator, count: int, augment: Collection[str] = ()) -> ClipBatch:
        """Draw a batch of clips, flipped and turned as `augment` allows."""
        clips, missing, classes = self._patches.draw(rng, count)
        clips = moved(clips, moves := draw_moves(count, clips.shape[3:], augment, rng))
        if missing is None:
            return ClipBatch(clips, torch.ones_like(clips), upload(classes, clips.device))
        filled = _filled(clips, moved(torch.from_numpy(missing), moves).numpy())
        return ClipBatch(filled, (~clips.isnan()).float(), upload(classes, clips.device))


def encoded(coding: Coding, climate: DomainClimate | None, values: np.ndarray, times: Timeline) -> np.ndarray:
    """Values as a network sees them. With a `climate`, they are coded by place."""
    if not climate:
        return coding.encode(values)
    physics = coding.transforms.physics
    scores = climate.scores(physics.without_clear(values, coding.domain), times)
    return np.where(physics.clear_cells(values, coding.domain), np.float32(0), scores)


def _filled(clips: Tensor, missing: np.ndarray) -> Tensor:
    """Fill each hole from its nearest valid cell. The host finds that cell from the mask, without the values."""
    cells = np.arange(missing[0, 0, 0].size, dtype="f4").reshape(missing.shape[3:])
    holes = np.flatnonzero(missing)
    nearest = fill_missing(np.where(missing, np.float32("nan"), cells)).take(holes).astype(int)
    to, source = upload(np.stack([holes, holes - holes % cells.size + nearest]), clips.device)
    return clips.put(to, clips.take(source).nan_to_num())  # a map without a valid cell gets zeros


class OneDomainRecipe(Generic[Config]):
    """The data of a recipe: clips of the shape that its settings ask for, in the form that `coding` gives them."""

    def __init__(self, config: Config, setup: Setup, coding: Coding, climate: DomainClimate | None = None) -> None:
        self.config, self.setup, self.coding, self.climate = config, setup, coding, climate
        self.shape, self.encoded = shape_for(config, setup.store), partial(encoded, coding, climate)
        self.starts = StartDates.of(setup.store, self.shape)
        self.extras: dict[str, nn.Module] = {}

    @cached_property
    def batches(self) -> ClipBatches:
        return ClipBatches(self.setup, "train", self.shape, self.coding, self.as_trained if self.climate else None)

    def as_trained(self, values: np.ndarray, times: Timeline) -> np.ndarray:
        """What a batch by place holds."""
        return self.encoded(values, times)

    def training_batch(self, rng: np.random.Generator) -> ClipBatch:
        return self.batches.draw(rng, self.config.batch_size, self.config.augment)

    def validation_batches(self) -> Iterator[ClipBatch]:
        """Always the same."""
        rng = np.random.default_rng(0)
        return (self._validation.draw(rng, VALIDATION_BATCH) for _ in range(VALIDATION_BATCHES))

    def data_contents(self) -> dict[str, Any]:
        """What `OneDomainModel` reads from a model file."""
        by_place = {"climate": self.climate and self.climate.plain(), "starts": self.starts.plain()}
        return {"transforms": self.coding.transforms.plain(), "clips": self.shape.model_dump_json()} | by_place

    @cached_property
    def _validation(self) -> ClipBatches:
        return ClipBatches(self.setup, "validation", self.shape, self.coding, self.as_trained if self.climate else None)


def shape_for(config: OneDomainConfig, store: Store) -> ClipShape:
    return clip_shape(store, config.frames_in_a_clip, config.patch_size, config.has_classes)


def clips_in_a_pass(config: OneDomainConfig, store: Store) -> int:
    return patches_in_a_pass(store, shape_for(config, store))


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Over the valid cells of each sample."""
    return (values * mask).flatten(1).sum(dim=1) / mask.flatten(1).sum(dim=1).clamp(min=1)


class OneDomainModel:
    baselines: tuple[str, ...] = ()
    validation_errors: Mapping[str, float] = MappingProxyType({})

    def __init__(self, contents: Mapping[str, Any], device: torch.device, as_scores: bool) -> None:
        self.device, self.clips = device, ClipShape.model_validate_json(contents["clips"])
        self.coding = Coding(Transforms.from_plain(contents["transforms"]), self.clips.domain, as_scores)
        self.climate, self._starts = DomainClimate.from_plain(contents.get("climate")), contents.get("starts")

    @property
    def schema(self) -> Schema:
        return self.coding.transforms.schema

    @cached_property
    def starts(self) -> StartDates:
        assert self._starts
        return StartDates.from_plain(self._starts)

    def times(self, config: SamplingConfig, length: int, own: int, number: int) -> Timeline:
        if not self.climate:
            return Timeline.unknown(length)
        rng = np.random.default_rng([config.noise_seed, number, 1])
        return self.starts.drawn(rng, own, length, self.clips.time_step or 0)

    def decoded(self, coded: np.ndarray, times: Timeline) -> np.ndarray:
        """Coded (frames, variables, y, x) in working units again. By place, the frames must be whole maps."""
        if not self.climate:
            return self.coding.decode(coded)
        return self.coding.transforms.physics.impose(
            self.climate.values(require_finite(coded), times), self.clips.domain
        )
