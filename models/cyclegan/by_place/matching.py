"""Fit the redrawing to a network's output, and to its error, if the simulation has the observed weather."""

from dataclasses import replace
from math import prod

import numpy as np
import torch

from pipeline.models.cyclegan.by_place.batches import Batches
from pipeline.models.cyclegan.by_place.calibration import output_of
from pipeline.models.cyclegan.by_place.network import Reordering
from pipeline.models.cyclegan.by_place.redrawing import Patterns
from pipeline.models.translation.local.pairs import (
    FEWEST_PAIRS,
    has_same_weather,
    paired_steps,
    report_spread,
    spread_over_error,
    spread_steps,
)

MOST_PATTERNS, PATTERN_VALUES = 256, 2**23
LONGEST_MEMORY = 0.95
ROUNDS, LEVELS = 8, (0.05, 1e3)


def matched_patterns(reordering: Reordering, batches: Batches) -> Patterns | None:
    """The patterns to redraw, so that members differ as much as they err. None unless the input is a reanalysis."""
    sim, obs, area, rng = batches.origin, batches.goal, reordering.area, np.random.default_rng(0)
    ours, theirs = paired_steps(sim.record.times, obs.record.times, sim.record.places.time_step)
    if len(ours) < FEWEST_PAIRS or not has_same_weather(
        *(x.cpu().numpy() for x in (sim.scores[..., ours], obs.scores[..., theirs]))
    ):
        return None
    # In twos, from which the patterns' memory is measured.
    some = spread_steps(len(ours) // 2, 2 * prod(reordering.strengths.shape))
    ours, theirs = (each[(2 * some[:, None] + [0, 1]).ravel()] for each in (ours, theirs))
    parts = np.array_split(ours, len(ours) // max(1, sim.record.spans()[0].stop // 3) + 1)
    members = []
    for _ in range(2):
        made = np.concatenate([output_of(reordering, sim.record, part, rng)[1] for part in parts if len(part)])
        for c, found in enumerate(reordering.outputs):
            made[:, c] = found.at(sim.record.times.take(ours)).scores(made[:, c])
        members.append(made)
    follows = np.r_[sim.record.around[ours[:-1], 2] == ours[1:], False]
    patterns = patterns_of(area.listed(members[0]), np.arange(len(ours)) + follows)
    noises = rng.standard_normal((2, len(ours), len(patterns.maps)), dtype="f4")
    truth = obs.scores[..., theirs].permute(2, 0, 1).cpu().numpy()[:, :, None]
    for _ in range(ROUNDS):
        redrawn = (each + patterns.change(each, area.known, noise) for each, noise in zip(members, noises, strict=True))
        scores = [area.listed(each)[:, :, None, sim.training.cells] for each in redrawn]
        quantiles = [each.at(obs.record.times.take(theirs)) for each in obs.distributions]
        values = np.stack([each.values(np.nan_to_num(truth[:, c])) for c, each in enumerate(quantiles)], axis=1)
        reached = spread_over_error(scores, np.where(np.isnan(truth), np.nan, values), quantiles)
        patterns = replace(patterns, levels=(patterns.levels / reached.clip(0.5, 2) ** 2).clip(*LEVELS).astype("f4"))
    report_spread(reached, sim.record.tables)
    return patterns


def patterns_of(scores: np.ndarray, after: np.ndarray) -> Patterns:
    """The leading principal components of (steps, variables, cells), turned so that each has a memory of its own."""
    rows = scores.reshape(len(scores), -1)
    count = min(MOST_PATTERNS, max(1, PATTERN_VALUES // rows.shape[1]), *rows.shape)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        _, spreads, axes = (each.numpy() for each in torch.svd_lowrank(torch.from_numpy(rows), count, niter=2))
    axes = axes[:, spreads > 1e-3 * spreads[0]].T
    amplitudes = rows @ axes.T
    amplitudes /= (spreads := np.sqrt(np.mean(amplitudes**2, axis=0)))
    firsts = np.flatnonzero(after != np.arange(len(rows)))
    lagged = amplitudes[firsts].T @ amplitudes[after[firsts]] / max(len(firsts), 1)
    memory, turn = np.linalg.eigh((lagged + lagged.T) / 2)
    maps = (turn.T @ (spreads[:, None] * axes)).reshape(len(axes), *scores.shape[1:])
    return Patterns(maps.astype("f4"), memory.clip(0, LONGEST_MEMORY), np.ones(scores.shape[1], "f4"))
