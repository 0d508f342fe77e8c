"""The distributions of a generator's output, by which an input that is too short to be ranked stays standard normal."""

from dataclasses import replace
from math import prod

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.cyclegan.by_place.network import Reordering
from pipeline.models.cyclegan.by_place.records import Record
from pipeline.models.translation.local.distribution import KNOTS, Distribution
from pipeline.models.translation.local.examples import CALIBRATION
from pipeline.models.translation.local.quantity import Channel
from pipeline.models.translation.local.seasons import MONTHS
from pipeline.models.translation.local.shapes import fit_distribution
from pipeline.models.translation.noise import autoregressive

MOST_VALUES, FEWEST_STEPS = 2**23, 512
FINE_SERIES = 2**14  # cells × variables. With more, the tables get a twelfth of their nodes, to save memory


def calibration(reordering: Reordering, record: Record) -> list[Distribution]:
    """For each variable, the distribution of the changed scores in each cell and season."""
    (count, channels, *grid), rng = record.maps.shape, np.random.default_rng(0)
    spans = record.spans()[:: -(-count // max(FEWEST_STEPS, MOST_VALUES // (channels * prod(grid))))]
    steps = np.concatenate([np.arange(count)[span] for span in spans])
    changes, times, start = record.on_disk(len(steps)), record.times.take(steps), 0
    for span in spans:
        before, after = output_of(reordering, record, span, rng)
        changes[start : (start := start + len(after))] = after - before
    together = 1 if channels * prod(grid) <= FINE_SERIES else MONTHS
    whole: list[dict[str, np.ndarray]] = [{} for _ in range(channels)]
    for tile in record.tiles():
        for c, tables in enumerate(whole):
            given = record.maps[steps, c, *tile].astype("f4")
            found = _relative(given + changes[:, c, *tile], given, times, record.tables.hours)
            for name, table in found.tables.items():
                nodes = table.reshape(-1, together, *table.shape[1:]).mean(axis=1)
                if name not in tables:
                    tables[name] = np.zeros((*nodes.shape[:2], *grid, *nodes.shape[4:]), "f4") + _NORMAL[name]
                tables[name][:, :, *tile] = nodes
    return [Distribution(Channel(name="scores"), **tables) for tables in whole]


def output_of(
    reordering: Reordering, record: Record, steps: slice | np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Maps of the scores at some steps of a record, before and after the change."""
    needed, around = np.unique(record.around[steps], return_inverse=True)
    white = autoregressive(rng.standard_normal((len(around), *reordering.noise_shape), dtype="f4"), reordering.memory)
    return reordering.changed(record.maps[needed].astype("f4"), around, white, record.times.season[steps])


_NORMAL = {"mean": np.float32(0), "deviation": np.float32(1), "shape": KNOTS.astype("f4")}


def _relative(made: np.ndarray, given: np.ndarray, times: Timeline, hours: int) -> Distribution:
    """The distribution of `made`, less what `given` has by chance beyond a standard normal one."""
    ours, theirs = (fit_distribution(each, times, Channel(name="scores"), hours, CALIBRATION) for each in (made, given))
    spread = (ours.deviation + 1e-3) / (theirs.deviation + 1e-3)
    shape = np.sort(ours.shape - theirs.shape + _NORMAL["shape"], axis=-1)
    return replace(ours, mean=ours.mean - spread * theirs.mean, deviation=spread, shape=shape)
