"""Fit the redrawing to a network's output, and to its error."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pipeline.datasets.succession import adjacent_steps
from pipeline.datasets.transforms import Transforms
from pipeline.models.cyclegan.by_place.redrawing import Patterns
from pipeline.models.translation.chain import Stage
from pipeline.models.translation.local.examples import Examples, output_of
from pipeline.models.translation.local.pairs import Pairs, spread_steps
from pipeline.models.translation.local.tables import LocalTables

MOST_PATTERNS, PATTERN_VALUES = 256, 2**23
LONGEST_MEMORY = 0.95
ROUNDS, LEVELS = 10, (0.05, 1e3)


def matched_patterns(
    network: Stage, examples: Mapping[str, Examples], tables: LocalTables, transforms: Transforms
) -> Patterns | None:
    """With the levels at which two members are as far from each other as from the observations."""
    if not (pairs := Pairs.of(examples, tables)):
        return None
    sim, known = examples["sim"].scores, np.asarray(tables.known.any(axis=0))
    made = [output_of(network, sim, transforms, member).read(0, sim.shape[0]).values for member in (0, 1)]
    after = adjacent_steps(sim.timeline.days, tables.time_step)[1]
    patterns, members = patterns_of(np.nan_to_num(made[0][..., known]), after), [each[pairs.steps] for each in made]
    noises = np.random.default_rng(0).standard_normal((2, len(pairs.steps), len(patterns.maps)), dtype="f4")
    for _ in range(ROUNDS):
        reached = pairs.spread_over_error(
            [each + patterns.change(each, known, noise) for each, noise in zip(members, noises, strict=True)]
        )
        patterns = replace(patterns, levels=(patterns.levels / reached.clip(0.5, 2) ** 2).clip(*LEVELS).astype("f4"))
    pairs.report(reached)
    return patterns


def patterns_of(scores: np.ndarray, after: np.ndarray) -> Patterns:
    """The leading principal components of (steps, variables, cells), turned so that each has a memory of its own."""
    rows = scores.reshape(len(scores), -1)
    _, spreads, axes = np.linalg.svd(rows[spread_steps(*rows.shape)], full_matrices=False)
    count = min(MOST_PATTERNS, PATTERN_VALUES // rows.shape[1], int((spreads > 1e-3 * spreads[0]).sum()))
    amplitudes = rows @ axes[:count].T
    amplitudes /= (spreads := np.sqrt(np.mean(amplitudes**2, axis=0)))
    firsts = np.flatnonzero(after != np.arange(len(rows)))
    lagged = amplitudes[firsts].T @ amplitudes[after[firsts]] / max(len(firsts), 1)
    memory, turn = np.linalg.eigh((lagged + lagged.T) / 2)
    maps = (turn.T @ (spreads[:, None] * axes[:count])).reshape(count, *scores.shape[1:])
    return Patterns(maps.astype("f4"), memory.clip(0, LONGEST_MEMORY), np.ones(scores.shape[1], "f4"))
