"""A trained CycleGAN as a translator, and as the contents of a model file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import Fields
from pipeline.datasets.store import Store
from pipeline.datasets.transforms import Transforms
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.networks import HALO, Generator
from pipeline.models.translation.calibration import Calibration, fit_calibration
from pipeline.models.translation.network_inputs import CHANNELS_PER_CONDITION, condition_channels, fill_missing
from pipeline.models.translation.noise import StepNoise
from pipeline.models.translation.translator import DIRECTIONS, ScoreTranslator

TILE_SIDE = 128  # the network sees about this many cells squared at once, which bounds its memory


@dataclass(frozen=True)
class GeneratorRefiner:
    generator: nn.Module
    config: CycleGANConfig
    device: torch.device

    @torch.no_grad()
    def __call__(self, scores: Fields, noise: StepNoise, periodic: bool) -> np.ndarray:
        steps, _, height, width = scores.values.shape
        # Noise is drawn for the halo too: repeated edge values would be smoother than anything seen in training.
        drawn = noise.draw(scores, (self.config.noise_channels, height + 2 * HALO, width + 2 * HALO))
        inputs = (
            fill_missing(_with_halo(scores.values, periodic)),
            _with_halo(condition_channels(scores, self.config.conditions), periodic),
            _with_halo(drawn[..., HALO:-HALO], periodic)[:, :, HALO:-HALO] if periodic else drawn,
        )
        refined = np.empty_like(scores.values)
        count = max(1, TILE_SIDE**2 // (height * width))
        for t, y, x in product(range(0, steps, count), range(0, height, TILE_SIDE), range(0, width, TILE_SIDE)):
            window = np.s_[t : t + count, :, y : y + TILE_SIDE + 2 * HALO, x : x + TILE_SIDE + 2 * HALO]
            tile = self.generator(*(torch.from_numpy(array[window]).to(self.device) for array in inputs))
            refined[t : t + count, :, y : y + TILE_SIDE, x : x + TILE_SIDE] = tile.cpu().numpy()
        return refined


def _with_halo(values: np.ndarray, periodic: bool) -> np.ndarray:
    halo, none = (HALO, HALO), (0, 0)
    taller = np.pad(values, (none, none, halo, none), mode="edge")
    return np.pad(taller, (none, none, none, halo), mode="wrap" if periodic else "edge")


def make_generators(config: CycleGANConfig, variables: int, device: torch.device) -> nn.ModuleDict:
    """By direction."""
    sizes = variables, CHANNELS_PER_CONDITION * len(config.conditions), config.noise_channels, config.df_gen
    generators = nn.ModuleDict({direction: Generator(*sizes) for direction in DIRECTIONS})
    return generators.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def export_translator(
    generators: nn.ModuleDict, config: CycleGANConfig, store: Store, device: torch.device
) -> dict[str, Any]:
    uncalibrated = ScoreTranslator(store.transforms, _refiners(generators, config, device))
    calibration = {}
    for direction, (origin, goal) in DIRECTIONS.items():
        given, wanted = store.source(origin, "train"), store.source(goal, "train")
        noise = StepNoise(given.timeline, TranslationConfig(), member=0)
        refine = partial(uncalibrated.refine, direction=direction, noise=noise, periodic=given.periodic)
        calibration[direction] = fit_calibration(refine, given, wanted, store.transforms, goal).plain()
    return {"transforms": store.transforms.plain(), "generators": generators.state_dict(), "calibration": calibration}


def restore_translator(contents: Mapping[str, Any], device: torch.device) -> ScoreTranslator:
    settings = contents["settings"]
    config = CycleGANConfig.parse({key: settings[key] for key in CycleGANConfig.model_fields if key in settings})
    transforms = Transforms.from_plain(contents["transforms"])
    with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random numbers alone
        generators = make_generators(config, len(transforms.schema.variables), device)
    generators.load_state_dict(contents["generators"])
    calibration = {direction: Calibration.from_plain(plain) for direction, plain in contents["calibration"].items()}
    return ScoreTranslator(transforms, _refiners(generators, config, device), calibration)


def _refiners(generators: nn.ModuleDict, config: CycleGANConfig, device: torch.device) -> dict[str, GeneratorRefiner]:
    return {direction: GeneratorRefiner(generator, config, device) for direction, generator in generators.items()}
