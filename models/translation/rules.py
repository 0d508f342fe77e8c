"""The outermost stage: whatever comes back is made to obey the physical rules."""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.source import Source
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import View, alongside
from pipeline.models.translation.chain import Job, Stage

RECORDS = 2.0  # times the observed record that an adjustment may reach by itself


@dataclass(frozen=True)
class Rules(Stage):
    """The stage that imposes bounds, sums, orders, night and clear sky on adjusted values."""

    transforms: Transforms

    def inverse(self, result: Source, given: Source, job: Job) -> Source:
        return View(result, lambda fields: self.imposed(fields.values, alongside(fields, given).values, job))

    def imposed(self, values: np.ndarray, given: np.ndarray, job: Job) -> np.ndarray:
        physics = self.transforms.physics
        values = self._within_reach(values, given, job)
        for c in map(physics.at, physics.dark_at_night):
            values[:, c][given[:, c] <= 0] = 0
        values = physics.impose(values, job.goal)
        if physics.needs:
            undecided = np.isnan(values)[:, [physics.at(physics.needs.get(name, name)) for name in physics.names]]
            # Where the variable that decides on clear sky is missing, the input's own state stands.
            values = physics.with_clear(values, physics.clear_cells(given, job.origin) & undecided, job.goal)
        return values

    def _within_reach(self, values: np.ndarray, given: np.ndarray, job: Job) -> np.ndarray:
        """Amounts limited to a few records plus the input's own excess. A ratio of two extremes can be anything."""
        values, physics = values.copy(), self.transforms.physics
        known, wanted = (self.transforms.marginals[domain].high for domain in (job.origin, job.goal))
        for c, name in enumerate(physics.names):
            if physics.limits(name) == (0, np.inf):
                ceiling = RECORDS * wanted[c] + np.fmax(given[:, c] - known[c], 0)
                np.minimum(values[:, c], ceiling, out=values[:, c])
        return values
