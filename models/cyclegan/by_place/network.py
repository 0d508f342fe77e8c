"""A trained generator as the stage between the tables of the two sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.views import View, times_of
from pipeline.models.cyclegan.by_place.area import Area
from pipeline.models.cyclegan.by_place.generator import PlaceGenerator
from pipeline.models.cyclegan.by_place.inputs import Layers, steps_around, steps_last
from pipeline.models.shared.checks import require_finite
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.regridding import OwnCells
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.variability import Variability

AT_ONCE = 2**16  # cells × steps
NOISE_STREAM = 2


@dataclass(frozen=True)
class Reordering:
    """All that changes the order of the steps in one direction."""

    generator: PlaceGenerator
    area: Area
    memory: np.ndarray  # of the noise, by variable
    strengths: np.ndarray  # (variables, cells): the share of the generator's change that is applied
    variability: Variability | None = None
    outputs: Sequence[Distribution] = ()  # of the changed scores, by which they become standard normal again

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return len(self.memory), self.generator.noises, *self.area.known.shape

    @torch.no_grad()
    def changed(
        self, scores: np.ndarray, around: np.ndarray, white: np.ndarray, season: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Maps of the scores at the steps of `around`, with their gaps filled, before and after the change."""
        area, device = self.area, self.generator.shared.device
        listed = area.layers(scores)
        own, *others = (steps_last([each], device) for each in listed)
        layers = Layers(np.arange(area.size), own, torch.from_numpy(area.neighbours.T).to(device), *others)
        noise, change = area.noise(white).reshape(len(white), -1, area.size), np.empty_like(listed[0][around[:, 0]])
        for cells in np.array_split(layers.cells, min(area.size, 1 + area.size * len(around) // AT_ONCE)):
            part = slice(cells[0], cells[-1] + 1)
            made = self.generator(layers.inputs(cells, around, season), steps_last([noise[..., part]], device))
            change[..., part] = made.transpose(0, 2).cpu().numpy()
        before = listed[0][around[:, 0]]
        return area.mapped(before), area.mapped(before + require_finite(change) * self.strengths)


@dataclass(frozen=True)
class Network(Stage):
    by_direction: Mapping[str, Reordering]
    tables: LocalTables

    def variability(self, job: Job) -> Variability | None:
        return self.by_direction[job.config.direction].variability

    def forward(self, given: Source, job: Job) -> Source:
        reordering = self.by_direction[job.config.direction]
        if not reordering.strengths.any():
            return given
        own = OwnCells.of(self.tables.positions, reordering.area.known, given)
        around = steps_around(given.timeline.days, self.tables.time_step)
        noise = job.noises.of(given.timeline, NOISE_STREAM, reordering.memory)
        given = View(given)
        given.kept_steps = int((around[:, 0] - around.min(axis=1)).max())

        def changed(fields: Fields) -> np.ndarray:
            steps, times = around[fields.start : fields.start + len(fields.values)], times_of(fields, given)
            scores = own.inward(given.read(steps.min(), steps.max() + 1).values)
            white = noise.draw(fields, reordering.noise_shape)
            before, after = reordering.changed(scores, steps - steps.min(), white, times.season)
            for c, found in enumerate(reordering.outputs if job.config.calibrate else ()):
                after[:, c] = found.at(times).scores(after[:, c])
            return fields.values + own.outward(after - before)

        return View(given, changed)
