"""Noise that follows from the seed, the simulation, the member and the date, however a source is cut into batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.ndimage import correlate1d, uniform_filter

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema, Side
from pipeline.datasets.source import SHORTEST_MONTH, Fields, Source, Timeline
from pipeline.datasets.succession import adjacent_steps, members, regular_step
from pipeline.datasets.views import Selection
from pipeline.files import digest

FORGOTTEN = 1e-6  # what may be left of the noise at which a series was started
LONGEST_START = 2000  # steps

SMOOTH_CELLS = 5
MOST_VALUES, MOST_PAIRS, FEWEST_PAIRS = 2**22, 512, 8
LONGEST_MEMORY = 0.9


class Noise(Protocol):
    """A supply of random fields for the steps of one source."""

    def draw(self, fields: Fields, shape: tuple[int, ...]) -> np.ndarray:
        """Standard normal noise of (steps, *shape)."""


@dataclass(frozen=True)
class Noises:
    """What the noise of one adjustment follows from, besides the dates."""

    config: TranslationConfig
    member: int
    observed_memory: float
    schema: Schema
    simulation: str
    time_step: float  # days; the model's if it has one, since a single step does not show it

    def seed(self, stream: int) -> tuple[int, ...]:
        # A model file stands for the simulation that it was fitted to, whose typical values its schema holds.
        fitted_to = [found.typical for found in self.schema.sides.get("sim", Side()).found.values()]
        return self.config.noise_seed, self.member, stream, int(digest(fitted_to, self.simulation), 16)

    def of(self, timeline: Timeline, stream: int = 0, observed_memory: np.ndarray | None = None) -> Noise:
        """The noise of one of several independent streams. A memory by variable goes with the first axis drawn."""
        memory = self.observed_memory if observed_memory is None else observed_memory
        memory = memory if self.config.noise_memory is None else self.config.noise_memory
        return DatedNoise(timeline, self.seed(stream), memory, self.time_step)


class DatedNoise:
    """A first-order autoregression on fields that belong to dates.

    It is started well before the first step, so a date's noise does not depend on where an input begins.
    """

    def __init__(
        self, timeline: Timeline, seed: tuple[int, ...], memory: float | np.ndarray, time_step: float = 1
    ) -> None:
        self._seed, self._memory = seed, np.asarray(memory, dtype="f4")
        days = timeline.days if timeline.is_dated else np.arange(len(timeline.days), dtype="f8")
        self._seconds, self._step_seconds = np.round(days * 86400).astype("i8"), round(time_step * 86400)
        if time_step > SHORTEST_MONTH:  # months differ in length, so they are counted
            self._seconds, self._step_seconds = timeline.step_numbers(time_step), 1
        self._members, self._before = members(days), adjacent_steps(days, time_step)[0]
        self._start = steps_to_forget(float(self._memory.max()))
        self._latest: dict[int, tuple[int, np.ndarray]] = {}  # by member: a step, and its noise

    def draw(self, fields: Fields, shape: tuple[int, ...]) -> np.ndarray:
        noise = np.empty((len(fields.values), *shape), dtype="f4")
        memory = self._memory.reshape(-1, *[1] * (len(shape) - 1))
        renewal = np.sqrt(1 - memory**2)
        for i, step in enumerate(range(fields.start, fields.start + len(noise))):
            member, second = int(self._members[step]), int(self._seconds[step])
            latest, state = self._latest.get(member, (-1, noise[i]))
            seconds = [second]
            if latest == step or latest != self._before[step]:
                first, *seconds = range(second - self._start * self._step_seconds, second + 1, self._step_seconds or 1)
                state = self._white(member, first, shape)
            for each in seconds:
                state = memory * state + renewal * self._white(member, each, shape)
            noise[i], self._latest[member] = state, (step, state)
        return noise

    def _white(self, member: int, second: int, shape: tuple[int, ...]) -> np.ndarray:
        return np.random.default_rng([*self._seed, member, second % 2**64]).standard_normal(shape, dtype="f4")


def autoregressive(white: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """From white noise (steps, variables, ...) to standard normal noise with each variable's `memory`."""
    memory = memory.reshape(-1, *[1] * (white.ndim - 2))
    noise = white * np.sqrt(1 - memory**2)
    noise[0] = white[0]
    for step in range(1, len(noise)):
        noise[step] += memory * noise[step - 1]
    return noise


def steps_to_forget(memory: float) -> int:
    return min(math.ceil(math.log(FORGOTTEN) / math.log(max(memory, FORGOTTEN))), LONGEST_START) - 1


def blurred(white: np.ndarray, cells: float, periodic: bool = False) -> np.ndarray:
    """Maps of white noise, smoothed over about so many cells and still standard normal, at the edges too."""
    if not cells:
        return white
    for axis, mode in ((-2, "constant"), (-1, "wrap" if periodic else "constant")):
        size = white.shape[axis]
        reach = min(math.ceil(3 * cells), (size - 1) // 2 if mode == "wrap" else size)
        kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / cells) ** 2)
        spread = np.sqrt(correlate1d(np.ones(size, dtype="f4"), kernel**2, mode=mode))
        white = correlate1d(white, kernel, axis, mode=mode) / (spread if axis == -1 else spread[:, None])
    return white


def residual_memory(source: Source, standardise: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """For each variable, the correlation from step to step of what a running mean over a few cells leaves.

    Added noise stands for that fine structure, and should last as long.
    """
    days, variables = source.timeline.days, source.shape[1]
    if not source.timeline.is_dated:
        return np.zeros(variables, dtype="f4")
    after = adjacent_steps(days, regular_step(days))[1]
    if len(firsts := np.flatnonzero(after != np.arange(len(days)))) < FEWEST_PAIRS:
        return np.zeros(variables, dtype="f4")
    count = min(len(firsts), np.clip(MOST_VALUES // np.prod(source.shape[1:]), FEWEST_PAIRS, MOST_PAIRS))
    firsts = firsts[np.arange(count) * len(firsts) // count]
    early, late = (_residual(standardise(Selection(source, s).read(0, count).values)) for s in (firsts, after[firsts]))
    both = np.isfinite(early + late)
    early, late = (np.where(both, each, 0) for each in (early, late))
    early, late = (both * (each - each.sum(axis=0) / np.maximum(both.sum(axis=0), 1)) for each in (early, late))
    product, power = ((each).sum(axis=(0, 2, 3)) for each in (early * late, (early**2 + late**2) / 2))
    return (product / np.maximum(power, 1e-20)).clip(0, LONGEST_MEMORY).astype("f4")


def _residual(maps: np.ndarray) -> np.ndarray:
    total, count = (
        uniform_filter(each, SMOOTH_CELLS, mode="constant", axes=(2, 3))
        for each in (np.nan_to_num(maps), np.isfinite(maps).astype("f4"))
    )
    return maps - total / np.maximum(count, 1e-6)
