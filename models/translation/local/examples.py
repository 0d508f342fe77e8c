"""The scores that a network is fitted with, and what it makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import ArraySource, Source, provenance_of
from pipeline.datasets.tiling import whole_map
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import Selection
from pipeline.models.translation.chain import Chain, Stage
from pipeline.models.translation.local.adjustment import Adjustment, Measurements
from pipeline.models.translation.local.admission import shows_its_climate
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.rounds import Rounds
from pipeline.models.translation.local.seasons import Smoothing
from pipeline.models.translation.local.shapes import fit_distribution
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.rules import Rules
from pipeline.parallel.scratch import NETWORK_COPIES, Scratch, bytes_for_maps

MOST_VALUES, MOST_STEPS = 2**26, 2**14  # of each domain; a larger split is thinned to stretches that are spread over it
STRETCH, FEWEST_STRETCHES = 32, 16
CALIBRATION = Smoothing(narrow_days=45, wide_days=45, shape_days=70)


@dataclass(frozen=True)
class ScoredSteps:
    """Some steps of one side, as normal scores and as values."""

    scores: ArraySource  # as a network is given them
    values: np.ndarray  # of the same steps


def examples_of(source: Source, domain: str, tables: LocalTables, transforms: Transforms) -> ScoredSteps:
    config = TranslationConfig(direction="sim2obs" if domain == "sim" else "obs2sim")
    job, scratch, steps = Chain(transforms, ()).job(source, config, member=1), Scratch(), source.shape[0]
    values_of_a_step = len(tables.ranges.quantities) * prod(source.shape[2:])
    stretches = -(-steps // STRETCH)
    fitting = max(FEWEST_STRETCHES, min(MOST_VALUES // values_of_a_step, MOST_STEPS) // STRETCH)
    chosen = np.random.default_rng(0).permutation(stretches)[:fitting]
    kept = np.flatnonzero(np.isin(np.arange(steps) // STRETCH, chosen))
    measurements = Measurements() if shows_its_climate(source.timeline, tables) else None
    adjustment = Adjustment.of(tables, Rules(transforms), None, job, measurements, source)
    scores = Selection(Rounds.of(adjustment, source, scratch).scores(scratch), kept)
    of_scores, values = (each.read(0, len(kept)).values for each in (scores, Selection(source, kept)))
    as_given = ArraySource(of_scores, scores.timeline, None, source.periodic, provenance_of(source))
    return ScoredSteps(as_given, tables.ranges.added(values))


def output_of(network: Stage, scores: Source, transforms: Transforms, member: int = 0, **settings: Any) -> Source:
    """What a network makes of `scores` with these settings. The workers compute it."""
    job = Chain(transforms, ()).job(scores, TranslationConfig.parse(settings), member)
    scratch, needed = Scratch(is_local=True), bytes_for_maps(scores, NETWORK_COPIES)
    made = scratch.planned("network", scores, [whole_map(scores.shape[2:])])
    return scratch.make("Calibrating", made, lambda _: network.forward(scores, job), needed)


def calibration_of(
    network: Stage, scores: Source, tables: LocalTables, transforms: Transforms, direction: str = "sim2obs"
) -> list[Distribution]:
    """The distributions of a network's output, by which that becomes standard normal again."""
    made = output_of(network, scores, transforms, direction=direction, calibrate=False).read(0, scores.shape[0]).values
    return [
        fit_distribution(made[:, c], scores.timeline, Channel(name=each.name), tables.hours, CALIBRATION)
        for c, each in enumerate(tables.ranges.quantities)
    ]


def plain_calibration(distributions: Sequence[Distribution]) -> dict[str, Any]:
    return {str(c): each.plain() for c, each in enumerate(distributions)}


def calibration_from(plain: Mapping[str, Any]) -> list[Distribution]:
    return [Distribution.from_plain(each) for each in plain.values()]
