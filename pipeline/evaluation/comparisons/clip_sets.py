"""Sets of clips, (clips, frames, variables, y, x), scored against held-out ones. A field is a clip of one frame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pipeline.config.evaluation import EvaluationConfig
from pipeline.datasets.clips import clip_patches
from pipeline.datasets.patches import Spread
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.store import Store
from pipeline.errors import DataError
from pipeline.evaluation.comparisons.extractors import extractor_hash, open_extractor
from pipeline.evaluation.comparisons.features import BATCH, feature_scores, random_features
from pipeline.evaluation.comparisons.pooled_scores import MeasureNames, curves, describe, measure, named
from pipeline.evaluation.results import Estimate, Estimates
from pipeline.evaluation.statistics.scale import UnitScale, extent_of
from pipeline.evaluation.statistics.tally import CommonBasis, Sums, Tally
from pipeline.metrics.reconstruction import nearest_distances
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.features import Features

LARGEST_SIDE = 128  # larger maps are scored in pieces
SHOWN_CLIPS = 4
COMPARED_CLIPS = 32  # of each set, with the training clips


@dataclass(frozen=True)
class HeldOutClips:
    """Cuts the clips that a model is scored on from a split of a store."""

    store: Store
    split: str
    config: EvaluationConfig
    device: torch.device

    def clips(self, shape: ClipShape, split: str | None = None, count: int | None = None) -> Spread:
        if shape.domain not in self.store.domains:
            raise DataError(f"The model learned from {shape.domain}, and is scored on that. Give --{shape.domain}.")
        most = min(self.config.test_samples, self.config.test_steps or self.config.test_samples)
        return clip_patches(self.store, split or self.split, shape).spread(count or most)

    def whole_maps(self, shape: ClipShape) -> tuple[ClipShape, bool]:
        """`shape` at the size of the store's maps, and whether its clips then go round the globe."""
        if shape.domain not in self.store.domains:
            return shape, False
        source = self.store.source(shape.domain, self.split)
        size = tuple(min(LARGEST_SIDE, side) for side in source.shape[2:])
        return shape.model_copy(update={"size": size}), source.periodic and size[1] == source.shape[3]


@dataclass
class ClipSets:
    """Gathers scores and pictures. The set "reference" is held out, and the set "floor" is of the training split."""

    held_out: HeldOutClips
    shape: ClipShape
    sets: Mapping[str, np.ndarray]
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by set
    intervals: Estimates = field(default_factory=dict)  # of the differences between sets
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)

    def add(self, name: str, scores: Mapping[str, float]) -> None:
        self.scores.setdefault(name, {}).update(scores)

    def add_field_scores(self) -> None:
        """Score the distributions, the spectra and the persistence."""
        real = [self.sets[name].reshape(-1, *self.sets[name].shape[2:]) for name in ("reference", "floor")]
        scale = UnitScale.covering(*(extent_of([maps], maps.shape) for maps in real))
        everywhere, names = np.ones(real[0].shape[1:], bool), MeasureNames(self.held_out.store.schema.names)
        basis = CommonBasis(scale, min(everywhere.shape[1:]), ~everywhere[None], everywhere, ())
        sums = {name: _sums(clips, basis) for name, clips in self.sets.items()}
        self.arrays |= curves(sums, basis)
        for name, own in sums.items():
            scores = named(describe(own) if name == "reference" else measure(own, sums["reference"]), names)
            self.add(name, {key: value for key, value in scores.items() if "," not in key and key != "closure"})

    def add_feature_scores(
        self, more: Mapping[str, np.ndarray] | None = None, side: int | None = None
    ) -> dict[str, Any]:
        """Score the features of the clips, cut into patches of `side`. The scores of `more` sets are returned."""
        store, extractor, more = self.held_out.store, self.held_out.config.extractor, more or {}
        extract: Callable[[np.ndarray], Features] = self._random_features
        if extractor:
            extract = open_extractor(extractor, store.schema.names, self.shape.domain, self.held_out.device)
        patches = {name: _cut(clips, side) for name, clips in {**self.sets, **more}.items()}
        found = feature_scores(
            {name: [extract(each[i : i + BATCH]) for i in range(0, len(each), BATCH)] for name, each in patches.items()}
        )
        for name in self.sets:
            self.add(name, found["series"][name])
        self.about["features"] = {
            "extractor": extractor,
            "hash": extractor and extractor_hash(extractor),
            "patch": patches["reference"].shape[3:],
            "dimensions": found["dimensions"],
        }
        return {name: found["series"][name] for name in more}

    def add_nearest_training_clip(self, frames: slice = slice(None)) -> None:
        """Score the distance from the nearest training clip, over every shift of its `frames`, in scaled values."""
        training = self.held_out.clips(self.held_out.whole_maps(self.shape)[0], "train", count=10**6).values[:, frames]

        def flat(clips: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self._scaled(clips)).reshape(len(clips), -1, *clips.shape[3:])

        searched = flat(training)
        for name in ("model", "reference"):
            some = self.sets[name][:: -(-len(self.sets[name]) // COMPARED_CLIPS)]
            some = some[..., : searched.shape[2], : searched.shape[3]]
            self.add(name, {"nearest_training_clip": float(np.median(nearest_distances(flat(some), searched)))})
        self.about["training_clips_searched"] = len(training)

    def results(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What evaluation.json and evaluation.npz hold."""
        estimates = {name: {key: Estimate(x) for key, x in own.items()} for name, own in self.scores.items()}
        clips = self.shape.plain() | {"count": len(self.sets["reference"])}
        data = {"files": self.held_out.store.files[self.shape.domain], "clips": clips}
        shown = {
            f"{name}.clips": clips[:: max(1, len(clips) // SHOWN_CLIPS)][:SHOWN_CLIPS]
            for name, clips in self.sets.items()
        }
        contents = {"scores": dict(self.scores["model"]), "data": data, "estimates": estimates | self.intervals}
        return contents | self.about, shown | self.arrays

    def _scaled(self, clips: np.ndarray) -> np.ndarray:
        return Coding(self.held_out.store.transforms, self.shape.domain, as_scores=False).encode(clips)

    def _random_features(self, clips: np.ndarray) -> Features:
        return random_features(self._scaled(clips))


def _sums(clips: np.ndarray, basis: CommonBasis) -> Sums:
    count, length = clips.shape[:2]
    tally = Tally(basis, np.zeros(count * length, dtype=int), np.tile(np.arange(length) > 0, count))
    for first in range(0, count, BATCH):
        tally.add(clips[first : first + BATCH].reshape(-1, *clips.shape[2:]))
    return tally.total()


def _cut(clips: np.ndarray, side: int | None) -> np.ndarray:
    rows, columns = (min(side or length, length) for length in clips.shape[3:])
    corners = np.ndindex(clips.shape[3] // rows, clips.shape[4] // columns)
    return np.concatenate([clips[..., y * rows : (y + 1) * rows, x * columns : (x + 1) * columns] for y, x in corners])
