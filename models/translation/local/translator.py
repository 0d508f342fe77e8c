"""A model that adjusts by place, for a whole input or a part of it, and whether a store allows one."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import dask.array as da
import numpy as np

from pipeline.cluster.lock import locked
from pipeline.config.local import LocalConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.places import NoPlaces, Places, TimeStepsDiffer, find_places
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Source
from pipeline.datasets.store import Store
from pipeline.datasets.succession import COARSEN_IN_TIME, are_alike, step_text
from pipeline.datasets.tiling import tiles_of
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import Selection
from pipeline.errors import ConfigError, DataError
from pipeline.files import digest
from pipeline.models.protocols import Translator
from pipeline.models.translation.chain import DIRECTIONS, Chain, Job, Stage
from pipeline.models.translation.local.adjustment import NETWORK_STEPS, Adjustment, Measurements
from pipeline.models.translation.local.admission import shows_its_climate
from pipeline.models.translation.local.graph import adjusted_graph
from pipeline.models.translation.local.rounds import Rounds
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.rules import Rules
from pipeline.parallel.scratch import Scratch

log = logging.getLogger(__name__)

KNOWN = "train", "validation"


def places_to_fit(store: Store, config: LocalConfig) -> Places | None:
    """The places of a fit by place, or None if the distributions are pooled. The log says which, and why."""
    try:
        places = find_places(store)
    except NoPlaces as reason:
        files = " and ".join(store.files.values())
        if isinstance(reason, TimeStepsDiffer):
            raise DataError(
                f"{files}: {reason}. Their distributions are not comparable. {COARSEN_IN_TIME}."
                " Or give --by-place no to pool them as they are."
            ) from None
        if store.by_place == "yes":
            raise DataError(
                f"{files}: they cannot be fitted by place, because {reason}. Give --by-place auto."
            ) from None
        log.info("Distributions are pooled over cells and seasons, because %s.", reason)
        _warn_if_steps_differ(store)
        if idle := config.changed_by_place:
            log.warning("These have no effect on pooled distributions: %s.", ", ".join(idle))
        return None
    log.info("Distributions are fitted %s, because both sides are dated records of one region.", places)
    return places


@dataclass(frozen=True)
class LocalTranslator(Translator):
    """A model that adjusts each cell and season by its own tables, with or without a network."""

    transforms: Transforms
    tables: LocalTables
    network: Stage | None = None  # none in quantile mapping
    redrawing: Stage | None = None  # in place of the network, if that is asked for and the model knows its error
    # By the fold that each learned from, the networks of cross-validation. Empty if held-out splits score the model.
    folds: Mapping[str, Stage | None] = field(default_factory=dict)
    directions: Collection[str] = tuple(DIRECTIONS)  # that it was fitted for
    remark: str = ""  # on where the network is turned down

    @property
    def schema(self) -> Schema:
        return self.transforms.schema

    def translation(
        self, source: Source, config: TranslationConfig, member: int = 0, scratch: Scratch | None = None
    ) -> Source:
        scratch = scratch or Scratch()
        measurements = Measurements(scratch.folder / "climate") if self._is_measured(source, config) else None
        return self._adjusted(source, self.job(source, config, member), scratch, measurements)

    def graph(self, source: Source, values: da.Array, config: TranslationConfig, members: int) -> da.Array:
        """(members, steps, variables, y, x): the adjustment of `source`, whose `values` these are, as a dask array."""
        measurements = Measurements() if self._is_measured(source, config) else None
        jobs = [self.job(source, config, member) for member in range(members)]
        return adjusted_graph([self._adjustment(source, job, measurements) for job in jobs], values, source)

    def part(
        self, whole: Source, steps: np.ndarray, config: TranslationConfig, member: int, scratch: Scratch, folder: Path
    ) -> Source:
        """Some steps of the adjustment of `whole`. What is measured of it is kept in `folder`, for its other parts."""
        job, measurements = self.job(whole, config, member), None
        if self._is_measured(whole, config):
            climate = folder / f"climate-{digest(config.direction, config.signal_years)}"
            measurements = Measurements(climate, folder / f"member-{digest(config.plain(), member)}")
            with locked(folder / ".lock"):
                if not measurements.are_sealed():
                    log.info("Measuring the climate of the whole simulation. It is kept in %s.", folder)
                    self._adjusted(whole, job, Scratch(), measurements)
                    measurements.seal()
        slow = self.network.variability(job) if self.network and measurements else None
        reach, days = (NETWORK_STEPS + 0.5) * self.tables.time_step + (slow.reach if slow else 0), whole.timeline.days
        wanted = np.sort(days[steps])
        read = np.flatnonzero(wanted.searchsorted(days - reach) < wanted.searchsorted(days + reach))
        complete = measurements and replace(measurements, is_complete=True)
        adjusted = self._adjusted(Selection(whole, read), job, scratch, complete, like=whole)
        return Selection(adjusted, read.searchsorted(steps))

    def job(self, source: Source, config: TranslationConfig, member: int) -> Job:
        if config.direction not in self.directions:
            raise ConfigError(
                f"This model has no network for {config.direction}. Fit it again with --direction {config.direction},"
                " and it will adjust both ways."
            )
        return Chain(self.transforms, ()).job(source, config, member, self.tables.time_step)

    def _is_measured(self, source: Source, config: TranslationConfig) -> bool:
        """Whether the input is ranked in its own climate, and not in that of the training years."""
        return config.keep_signal and shows_its_climate(source.timeline, self.tables)

    def _adjusted(
        self, source: Source, job: Job, scratch: Scratch, measurements: Measurements | None, like: Source | None = None
    ) -> Source:
        adjustment = replace(self._adjustment(source, job, measurements), tiles=tiles_of((like or source).shape))
        return Rounds.of(adjustment, source, scratch).values(scratch)

    def _adjustment(self, source: Source, job: Job, measurements: Measurements | None) -> Adjustment:
        network = self.redrawing if self.redrawing and job.config.true_spread else self.network
        return Adjustment.of(self.tables, Rules(self.transforms), network, job, measurements, source)


def _warn_if_steps_differ(store: Store) -> None:
    sim, obs = map(store.time_step, ("sim", "obs"))
    if np.isfinite(sim + obs) and not are_alike(sim, obs):
        log.warning(
            "sim has steps of %s, and obs has steps of %s. If those are means, their distributions are not comparable.",
            step_text(sim),
            step_text(obs),
        )
