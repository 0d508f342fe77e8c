"""Measure what a refiner puts out on the training split, so that it can be mapped onto the goal's distributions."""

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.marginals import Marginals
from pipeline.datasets.source import Source, batches
from pipeline.datasets.transforms import sample_cells
from pipeline.models.translation.noise import StepNoise
from pipeline.models.translation.translator import DIRECTIONS, ScoreTranslator

MAX_CELLS = 4_000_000  # a longer split is thinned to evenly spread steps,
MIN_STEPS = 64  # but never to fewer than these


def fit_calibration(translator: ScoreTranslator, training: Source, direction: str) -> Marginals:
    steps, _, height, width = training.shape
    count = min(steps, max(MIN_STEPS, MAX_CELLS // (height * width)))
    chosen = np.linspace(0, steps - 1, count).round().astype(int)
    pieces = batches(training) if count == steps else (training.read(step, step + 1) for step in chosen)
    noise = StepNoise(training.timeline, TranslationConfig(), member=0)
    refined = (translator.refine(fields, direction, noise, training.periodic) for fields in pieces)
    sample = sample_cells(refined, count * height * width)

    # A variable such as cerl is calibrated only where the calibrated output has cloud.
    goal, transforms = DIRECTIONS[direction][1], translator.transforms
    everywhere = Marginals.fit(sample)
    if not transforms.physics.needs:
        return everywhere
    translated = transforms.physics.impose(transforms.marginals[goal].from_scores(everywhere.to_scores(sample)), goal)
    return Marginals.fit(np.where(transforms.physics.clear_cells(translated, goal), np.nan, sample))
