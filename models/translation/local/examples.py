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
from pipeline.models.translation.local.borrowing import Borrowing
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import collect_sums
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import Reach
from pipeline.models.translation.local.shapes import Sampled
from pipeline.models.translation.local.tables import second_pass
from pipeline.models.translation.local.translator import LocalTables
from pipeline.parallel.scratch import NETWORK_COPIES, Scratch, bytes_for_maps

MOST_VALUES, MOST_STEPS = 2**26, 2**14  # of each domain; a larger split is thinned to stretches that are spread over it
STRETCH, FEWEST_STRETCHES = 32, 16
CALIBRATION = Borrowing(cycle=Reach(70), shape=Reach(70))


@dataclass(frozen=True)
class Examples:
    scores: ArraySource  # as a network is given them
    values: np.ndarray  # of the same steps


def examples_of(source: Source, domain: str, tables: LocalTables, transforms: Transforms) -> Examples:
    config = TranslationConfig(direction="sim2obs" if domain == "sim" else "obs2sim")
    job, ranged = Chain(transforms, ()).job(source, config, member=1), tables.ranges.forward(source)
    scratch, steps = Scratch(), source.shape[0]
    stretches = -(-steps // STRETCH)
    fitting = max(FEWEST_STRETCHES, min(MOST_VALUES // prod(ranged.shape[1:]), MOST_STEPS) // STRETCH)
    chosen = np.random.default_rng(0).permutation(stretches)[:fitting]
    kept = np.flatnonzero(np.isin(np.arange(steps) // STRETCH, chosen))
    scores = tables.at_work(source, job, scratch).scores(scratch, kept)
    of_scores, values = (each.read(0, len(kept)).values for each in (scores, Selection(ranged, kept)))
    timeline = source.timeline.take(kept)
    return Examples(ArraySource(of_scores, timeline, None, source.periodic, provenance_of(source)), values)


def output_of(network: Stage, scores: Source, transforms: Transforms, member: int = 0, **settings: Any) -> Source:
    """Computed on the workers, with these settings of a translation."""
    job = Chain(transforms, ()).job(scores, TranslationConfig.parse(settings), member)
    scratch, needed = Scratch(is_local=True), bytes_for_maps(scores, NETWORK_COPIES)
    made = scratch.planned("network", scores, [whole_map(scores.shape[2:])])
    return scratch.make("Calibrating", made, lambda _: network.forward(scores, job), needed)


def calibration_of(
    network: Stage, scores: Source, tables: LocalTables, transforms: Transforms, direction: str = "sim2obs"
) -> list[Distribution]:
    """The distributions of its output, by which that becomes standard normal again."""
    quantities = [Quantity(name=each.name) for each in tables.ranges.quantities]
    made = Sampled(output_of(network, scores, transforms, direction=direction, calibrate=False))
    sums = collect_sums(made, quantities, hours=tables.scores.hours)
    samples = second_pass(made, sums, quantities, [CALIBRATION] * len(quantities), shape_nodes=4)
    return [sample.distribution(CALIBRATION.shape) for sample in samples]


def plain_calibration(distributions: Sequence[Distribution]) -> dict[str, Any]:
    return {str(c): each.plain() for c, each in enumerate(distributions)}


def calibration_from(plain: Mapping[str, Any]) -> list[Distribution]:
    return [Distribution.from_plain(each) for each in plain.values()]
