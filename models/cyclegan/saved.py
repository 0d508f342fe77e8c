"""A trained CycleGAN as a translator, and as the contents of a model file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Split, Store
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import View
from pipeline.models.cyclegan.by_place.saved import restore_by_place
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.generators import Generator, make_generators
from pipeline.models.cyclegan.radiation import CLOUD_COVER
from pipeline.models.cyclegan.spaces import MinMaxSpace
from pipeline.models.family import NetworkRole
from pipeline.models.protocols import Translator
from pipeline.models.shared.network_inputs import condition_channels, fill_missing
from pipeline.models.shared.tiles import by_tiles
from pipeline.models.supervised.predictor import NetworkPredictor, restore_predictor
from pipeline.models.translation.calibration import Calibration
from pipeline.models.translation.chain import DIRECTIONS, Chain, Job, Stage
from pipeline.models.translation.delivery import delivered
from pipeline.models.translation.local.translator import LocalTranslator
from pipeline.models.translation.noise import Noise
from pipeline.models.translation.pooled import PooledScores
from pipeline.models.translation.refining import Calibrating, Refining
from pipeline.models.translation.rules import Rules


@dataclass(frozen=True)
class MinMax(Stage):
    """The reference study's way back: the generator's output, clipped, and nothing else."""

    space: MinMaxSpace
    surrogate: NetworkPredictor | None  # if it diagnoses the cloud cover

    def forward(self, given: Source, job: Job) -> Source:
        return View(given, lambda fields: self.space.for_generator(fields.values, job.origin))

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        def values(output: Fields) -> np.ndarray:
            translated = self.space.scaling.invert(output.values.clip(0, 1))
            if self.surrogate:
                self._diagnose(self.surrogate, replace(output, values=translated), job.goal, given.periodic)
            return self.space.transforms.physics.clip(translated)

        return View(result, values)

    def _diagnose(self, surrogate: NetworkPredictor, translated: Fields, domain: str, periodic: bool) -> None:
        """Replace the cloud cover in place. What is not at hand, such as the insolation, counts as its mean."""
        maps = dict(zip(self.space.transforms.schema.names, translated.values.swapaxes(0, 1), strict=True))
        cover = maps[CLOUD_COVER]
        given = np.stack([maps.get(name, np.full_like(cover, np.nan)) for name in surrogate.schema.names], axis=1)
        means = surrogate.encoding.input_scaling.invert(np.zeros_like(given[:1, :, :1, :1]))
        inputs = replace(translated, values=np.where(np.isnan(given), means, given))
        predicted = surrogate.predict(inputs, domain, periodic)[:, surrogate.targets.names.index(CLOUD_COVER)]
        np.copyto(cover, predicted, where=~np.isnan(cover))


@dataclass(frozen=True)
class GeneratorRefiner:
    generator: Generator
    config: CycleGANConfig
    device: torch.device

    def __call__(self, scores: Fields, noise: Noise, periodic: bool) -> np.ndarray:
        (height, width), halo = scores.values.shape[2:], self.generator.halo
        # Noise is drawn for the halo too: repeated edge values would be smoother than anything seen in training.
        drawn = noise.draw(scores, (self.config.noise_channels, height + 2 * halo, width + 2 * halo))
        inputs = (
            fill_missing(_with_halo(scores.values, halo, halo, periodic)),
            _with_halo(condition_channels(scores, self.config.conditions), halo, halo, periodic),
            _with_halo(drawn[..., halo : halo + width], 0, halo, periodic) if periodic else drawn,
        )
        return by_tiles(
            self.generator, np.concatenate(inputs, axis=1), self.device, periodic, halo, self.generator.reach
        )


def _with_halo(values: np.ndarray, rows: int, columns: int, periodic: bool) -> np.ndarray:
    none = 0, 0
    taller = np.pad(values, (none, none, (rows, rows), none), mode="edge")
    return np.pad(taller, (none, none, none, (columns, columns)), mode="wrap" if periodic else "edge")


def export_translator(
    generators: nn.ModuleDict,
    surrogate: NetworkPredictor | None,
    config: CycleGANConfig,
    store: Store,
    device: torch.device,
) -> dict[str, Any]:
    weights, paused = {"generators": generators.state_dict()}, config.last_epoch < config.epochs
    if config.scaling == "minmax":  # the weights belong to the training split's range, so nothing is refitted
        return delivered(store, weights | {"surrogate": surrogate and surrogate.plain()})

    def calibrated(split: Split, transforms: Transforms) -> dict[str, Any]:
        stage = Calibrating.fit(_refining(generators, config, device), store, split, transforms, paused)
        return {"calibration": {direction: each.plain() for direction, each in stage.calibrations.items()}}

    trained = weights | calibrated("train", store.transforms)
    return delivered(store, trained, None if paused else partial(calibrated, SPLITS))


def restore_translator(contents: Mapping[str, Any], device: torch.device) -> Translator:
    config = CycleGANConfig.among(contents["settings"])
    if "local" in contents:
        return restore_by_place(contents, device)
    transforms, memory = Transforms.from_plain(contents["transforms"]), contents.get("noise_memory", {})
    generators = make_generators(config, len(transforms.schema.variables), device)
    generators.load_state_dict(contents["generators"])
    refining = _refining(generators.eval(), config, device)
    if config.scaling == "minmax":
        surrogate = restore_predictor(contents["surrogate"], device) if contents["surrogate"] else None
        return Chain(transforms, [MinMax(MinMaxSpace(transforms), surrogate), refining], memory)
    calibrations = {
        direction: Calibration.from_plain(contents["calibration"][direction], transforms.marginals[goal])
        for direction, (_, goal) in DIRECTIONS.items()
    }
    return Chain(transforms, [Rules(transforms), PooledScores(transforms), refining, Calibrating(calibrations)], memory)


def network_role(translator: Chain | LocalTranslator) -> NetworkRole:
    if isinstance(translator, LocalTranslator):
        deed = "then moved the scores toward the {goal} dependence in space, in time and between variables"
        return NetworkRole("A neural network", deed)
    if isinstance(translator.stages[0], MinMax):
        return NetworkRole("A CycleGAN", "translated the log-scaled fields, within the training range", on_scores=False)
    return NetworkRole("A CycleGAN", "then moved the scores toward the {goal} texture and joint distribution")


def _refining(generators: nn.ModuleDict, config: CycleGANConfig, device: torch.device) -> Refining:
    return Refining({way: GeneratorRefiner(cast(Generator, each), config, device) for way, each in generators.items()})
