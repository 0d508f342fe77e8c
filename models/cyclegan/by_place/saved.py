"""The trained generators as a stage, and as the contents of a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import View, times_of
from pipeline.models.cyclegan.by_place.inputs import Area, Surroundings, steps_around, steps_last
from pipeline.models.cyclegan.by_place.networks import Generator
from pipeline.models.cyclegan.by_place.redrawing import Patterns, Redrawn
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.shared.checks import require_finite
from pipeline.models.translation.chain import DIRECTIONS, Job, Stage
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.examples import calibration_from, calibration_of, plain_calibration
from pipeline.models.translation.local.regridding import OwnCells
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.translator import LocalTranslator

AT_ONCE = 2**16  # cells × steps


@dataclass(frozen=True)
class Network(Stage):
    generators: nn.ModuleDict  # by direction
    area: Area
    tables: LocalTables
    memory: Mapping[str, np.ndarray]  # of the noise, by the domain that is imitated and by variable
    config: CycleGANConfig
    device: torch.device
    outputs: Mapping[str, Sequence[Distribution]] = field(default_factory=dict)  # by direction, for calibration

    def fit(self, scores: Mapping[str, Source], transforms: Transforms) -> "Network":
        """Measure what the generators make of each domain's training scores."""
        outputs = {
            way: calibration_of(self, scores[origin], self.tables, transforms, way)
            for way, (origin, _) in DIRECTIONS.items()
        }
        return replace(self, outputs=outputs)

    def plain(self) -> dict[str, Any]:
        return {
            "generators": self.generators.state_dict(),
            "area": {"known": self.area.known, "periodic": self.area.periodic},
            "memory_by_variable": dict(self.memory),
            "outputs": {way: plain_calibration(own) for way, own in self.outputs.items()},
        }

    def forward(self, given: Source, job: Job) -> Source:
        known = self.area.known
        own = OwnCells.of(self.tables.positions, known, given)
        around = steps_around(given.timeline.days, self.tables.time_step)
        noise = job.noises.of(given.timeline, stream=2, observed_memory=self.memory[job.goal])
        given = View(given)
        given.kept_steps = int((around[:, 0] - around.min(axis=1)).max())
        shape = given.shape[1], self.config.noise_channels, *known.shape

        def changed(fields: Fields) -> np.ndarray:
            steps = around[fields.start : fields.start + len(fields.values)]
            scores = own.inward(given.read(steps.min(), steps.max() + 1).values)
            change = self._change(scores, steps - steps.min(), noise.draw(fields, shape), fields, given, job)
            return fields.values + own.outward(change)

        return View(given, changed)

    @torch.no_grad()
    def _change(
        self, scores: np.ndarray, around: np.ndarray, white: np.ndarray, fields: Fields, given: Source, job: Job
    ) -> np.ndarray:
        area, direction, times = self.area, job.config.direction, times_of(fields, given)
        layers, districts, season, noise, rows = (
            torch.from_numpy(each).to(self.device)
            for each in (*area.layers(scores), times.season.astype("f4"), area.noise(white), np.arange(len(around)))
        )
        before, after = np.zeros((2, len(around), scores.shape[1], *area.known.shape), dtype="f4")
        for cells in np.array_split(np.arange(area.size), min(area.size, 1 + area.size * len(around) // AT_ONCE)):
            own_noise = steps_last(noise[..., cells[0] : cells[-1] + 1], rows)
            inputs = Surroundings(area, layers, districts, around, cells).inputs(rows, season, own_noise)
            for maps, listed in ((before, inputs.scores), (after, self.generators[direction](inputs))):
                maps[..., *area.cells[:, cells]] = require_finite(listed.permute(2, 0, 1).cpu().numpy())
        for c, found in enumerate(self.outputs[direction] if job.config.calibrate else ()):
            after[:, c] = found.at(times).scores(after[:, c])
        return after - before


def area_of(tables: LocalTables, periodic: bool) -> Area:
    return Area(np.asarray(tables.known.any(axis=0)), periodic)


def make_generators(area: Area, variables: int, config: CycleGANConfig, device: torch.device) -> nn.ModuleDict:
    return nn.ModuleDict({direction: Generator(area, variables, config) for direction in DIRECTIONS}).to(device)


def restore_by_place(contents: Mapping[str, Any], config: CycleGANConfig, device: torch.device) -> LocalTranslator:
    transforms = Transforms.from_plain(contents["transforms"])
    tables = LocalTables.from_plain(contents["local"], transforms.physics)
    area = Area(np.asarray(contents["area"]["known"]), contents["area"]["periodic"])
    generators = make_generators(area, len(tables.ranges.quantities), config, device)
    generators.load_state_dict(contents["generators"])
    memory = {domain: np.asarray(each) for domain, each in contents["memory_by_variable"].items()}
    outputs = {way: calibration_from(own) for way, own in contents["outputs"].items()}
    network = Network(generators, area, tables, memory, config, device, outputs)
    patterns = contents.get("patterns")
    redrawn = Redrawn(network, Patterns.from_plain(patterns), tables) if patterns else None
    return LocalTranslator(transforms, tables, network, redrawn)
