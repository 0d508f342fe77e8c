"""The stage that takes each value to a normal score by its place, season and hour, and back by the other domain's."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pipeline.datasets.physics import Physics
from pipeline.datasets.source import Source, batches, provenance_of
from pipeline.errors import DataError
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.borrowing import Borrowing
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import collect_sums
from pipeline.models.translation.local.planned import Planned
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import DAYS, Reach, rows_of
from pipeline.models.translation.local.tables import Interpolation, grids_of, second_pass

log = logging.getLogger(__name__)

FEWEST_VALUES = 20  # on each side, for a cell to have tables of its own


@dataclass(frozen=True)
class LocalScores(Stage):
    physics: Physics
    distributions: Mapping[str, Sequence[Distribution]]  # by domain, then by variable
    borrowing: Sequence[Borrowing]
    known: np.ndarray  # (variables, y, x): the cells that have tables
    covered: np.ndarray  # (DAYS,): the parts of the year that both domains have data for
    positions: np.ndarray | None
    time_step: float

    @classmethod
    def fit(
        cls,
        sources: Mapping[str, Source],
        physics: Physics,
        quantities: Sequence[Quantity],
        borrowing: Sequence[Borrowing],
        hours: int,
        time_step: float,
    ) -> "LocalScores":
        """`sources` are on the same cells, and as `described` gives them."""
        distributions, counts = {}, []
        for domain, source in sources.items():
            sums = collect_sums(source, quantities, hours)
            samples = zip(second_pass(source, sums, quantities, borrowing), borrowing, strict=True)
            distributions[domain] = [sample.distribution(reach.shape) for sample, reach in samples]
            counts.append(np.stack([each["count"].sum(axis=1) for each in sums]))
        by_cell = np.sum(counts, axis=2).min(axis=0)
        known = by_cell >= np.clip(by_cell.max(axis=(1, 2), keepdims=True), 1, FEWEST_VALUES)
        for quantity in (quantity for quantity, mask in zip(quantities, known, strict=True) if not mask.any()):
            raise DataError(
                f"No cell has '{quantity.name}' in both sim and obs. Check the masks, or give --by-place no."
            )
        covered = np.any(counts, axis=(1, 3, 4)).all(axis=0)
        positions = provenance_of(sources["sim"]).positions
        return cls(physics, distributions, borrowing, known, covered, positions, time_step)

    @property
    def hours(self) -> int:
        return self.distributions["sim"][0].mean.shape[1]

    def plain(self) -> dict[str, Any]:
        return {
            "distributions": {
                domain: {str(c): each.plain() for c, each in enumerate(own)}
                for domain, own in self.distributions.items()
            },
            "borrowing": [asdict(each) for each in self.borrowing],
            "known": self.known,
            "covered": self.covered,
            "positions": self.positions,
            "time_step": self.time_step,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], physics: Physics) -> "LocalScores":
        return cls(
            physics,
            {d: [Distribution.from_plain(each) for each in own.values()] for d, own in plain["distributions"].items()},
            [Borrowing(Reach(**each["cycle"]), Reach(**each["shape"])) for each in plain["borrowing"]],
            np.asarray(plain["known"]),
            np.asarray(plain["covered"]),
            None if plain["positions"] is None else np.asarray(plain["positions"]),
            plain["time_step"],
        )

    def interpolations(self, source: Source) -> list[Interpolation] | None:
        """For each variable, to the cells of `source`."""
        grids = grids_of(self.positions, self.known.shape[1:], source)
        return grids and [Interpolation.between(grids[0], known, grids[1]) for known in self.known]

    def planned(self, given: Source, job: Job) -> Stage:
        ways = self.interpolations(given)
        assert ways
        past, goal = (
            [each.mapped(way) for each, way in zip(self.distributions[domain], ways, strict=True)]
            for domain in (job.origin, job.goal)
        )
        if job.warns:
            self._warn_of_the_unseen(given, ways)
        return Planned(self.physics, past, goal, self.borrowing, self.time_step, given, job)

    def _warn_of_the_unseen(self, given: Source, ways: Sequence[Interpolation]) -> None:
        has_values = np.isfinite(next(batches(given)).values).any(axis=0)
        if outside := int((has_values & ~np.stack([way.is_reached for way in ways])).any(axis=0).sum()):
            log.warning(
                "%s of the input's %s cells have no observed cell nearby. They are adjusted by the tables of the whole"
                " region, pooled.",
                f"{outside:,}",
                f"{has_values.any(axis=0).sum():,}",
            )
        nearly = self.covered | np.roll(self.covered, 1) | np.roll(self.covered, -1)
        if self.time_step < 10 and (unseen := int((~nearly[rows_of(given.timeline, DAYS, 1)]).sum())):
            log.warning(
                "%s of the input's steps are in seasons that the model was not trained on. They get the correction of"
                " the seasons that it knows.",
                f"{unseen:,}",
            )
