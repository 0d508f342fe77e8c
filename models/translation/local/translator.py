"""The stages of a translation by place, fitted to a store, and the choice between them and pooled ones for an input."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch

from pipeline.config.local import LocalConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.physics import Physics
from pipeline.datasets.places import NoPlaces, Places, TimeStepsDiffer, TooManyPlaces, find_places
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Source, provenance_of
from pipeline.datasets.store import Split, Store
from pipeline.datasets.succession import are_alike, regular_step, step_text
from pipeline.datasets.tiling import Window
from pipeline.datasets.transforms import Transforms
from pipeline.errors import DataError
from pipeline.models.protocols import Translator
from pipeline.models.translation.chain import Chain, Job, Stage
from pipeline.models.translation.local.borrowing import Borrowing, busiest_window, choose_borrowing
from pipeline.models.translation.local.climates import described
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.ranges import Ranges
from pipeline.models.translation.local.scores import Fitting, LocalScores
from pipeline.models.translation.local.tiled import Tiled
from pipeline.models.translation.pooled import PooledScores
from pipeline.models.translation.rules import Rules
from pipeline.parallel.scratch import Scratch
from pipeline.training.shared_stages import shared_stage

log = logging.getLogger(__name__)

KNOWN = "train", "validation"
MONTH = 27  # days, at least


def table_count(store: Store, places: Places) -> int:
    return prod(places.grid) * len(store.schema.names) * places.hours


def places_to_fit(store: Store, config: LocalConfig, most_tables: float = np.inf) -> Places | None:
    """None if the distributions are pooled. The log says which, and why."""
    try:
        places = find_places(store)
        if (tables := table_count(store, places)) > most_tables:
            raise TooManyPlaces(
                f"cells × variables × steps of a day come to {tables:,}, and this family's limit is {most_tables:,}"
                " (--family quantile has none, and --region and --variables lower the count)"
            )
    except NoPlaces as reason:
        files = " and ".join(store.files.values())
        if isinstance(reason, TimeStepsDiffer):
            raise DataError(
                f"{files}: {reason}. Their distributions are not comparable. Average the finer one first, as with"
                " `cdo daymean`, or give --by-place no to pool them as they are."
            ) from None
        if store.by_place == "yes":
            raise DataError(
                f"{files}: they cannot be fitted by place, because {reason}. Give --by-place auto."
            ) from None
        level = logging.WARNING if isinstance(reason, TooManyPlaces) else logging.INFO
        log.log(level, "Distributions are pooled over cells and seasons, because %s.", reason)
        _warn_if_steps_differ(store)
        if idle := config.changed_by_place:
            log.warning("These have no effect on pooled distributions: %s.", ", ".join(idle))
        return None
    log.info("Distributions are fitted %s, because both sides are dated records of one region.", places)
    return places


@dataclass(frozen=True)
class LocalTables:
    """The two stages that are fitted by place."""

    ranges: Ranges
    scores: LocalScores

    @classmethod
    def shared(cls, store: Store, places: Places, config: LocalConfig) -> "LocalTables":
        """Fitted once for all runs on this store that have these settings."""
        settings = LocalConfig.among(config.plain()).plain()
        plain = shared_stage(store.path, "tables", settings, lambda: cls.fit(store, places, config, True).plain())
        return cls.from_plain(plain, store.transforms.physics)

    @classmethod
    def fit(
        cls, store: Store, places: Places, config: LocalConfig, shares_choice: bool = False, with_ranges: bool = True
    ) -> "LocalTables":
        """To the training split. The validation years help to choose how far to borrow, whatever the settings."""
        sources, physics = {d: places.source(store, d, "train") for d in store.domains}, store.transforms.physics
        ranges = Ranges.fit(sources, physics) if with_ranges else Ranges(physics, [])
        choose = partial(_best_borrowing, store, places, ranges)
        choice = shared_stage(store.path, "borrowing", None, choose) if shares_choice else choose()
        best = [Borrowing.from_plain(each) for each in choice["by_variable"]]
        borrowing = [each.as_given(config) for each in best]
        for quantity, chosen, used in zip(ranges.quantities, best, borrowing, strict=True):
            reason = "which predicts held-out years best" if used == chosen else "as the settings ask"
            log.info("%s borrows over %s, %s.", quantity.name, used, reason)
        quantities = [each.model_copy(update={"pareto_tail": config.pareto_tails}) for each in ranges.quantities]
        return cls(ranges, LocalScores.fit(_fitting(store, places, ranges, "train", quantities, borrowing)))

    def refitted(self, store: Store, places: Places, split: str) -> "LocalTables":
        """On the same cells, for which a network has weights."""
        fitting = _fitting(store, places, self.ranges, split, self.scores.quantities, self.scores.borrowing)
        return replace(self, scores=LocalScores.fit(fitting, self.scores.known))

    def at_work(self, source: Source, job: Job, scratch: Scratch, has_network: bool = False) -> Tiled:
        ways = self.scores.interpolations(source)
        assert ways
        return Tiled.of(self.ranges, self.scores, ways, job, source, scratch, has_network)

    def plain(self) -> dict[str, Any]:
        return {"ranges": [list(pair) for pair in self.ranges.pairs], "scores": self.scores.plain()}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], physics: Physics) -> "LocalTables":
        ranges = Ranges(physics, [(low, high) for low, high in plain["ranges"]])
        return cls(ranges, LocalScores.from_plain(plain["scores"]))


@dataclass(frozen=True)
class LocalTranslator(Translator):
    transforms: Transforms
    tables: LocalTables
    network: Stage | None = None  # none in quantile mapping
    device: torch.device | None = None  # the network's, if that is not the CPU
    redrawing: Stage | None = None  # in place of the network, if that is asked for and the model knows its error

    @property
    def schema(self) -> Schema:
        return self.transforms.schema

    def translation(
        self, source: Source, config: TranslationConfig, member: int = 0, scratch: Scratch | None = None
    ) -> Source:
        rules = Rules(self.transforms)
        pooled = Chain(self.transforms, [rules, PooledScores(self.transforms, spreads_ties=True)])
        if lack := self.lack(source):
            if member == 0:
                log.warning("The input %s, so it gets pooled quantile mapping, and nothing by place.", lack)
            return pooled.translation(source, config, member, scratch)
        job, scratch = pooled.job(source, config, member), scratch or Scratch()
        self._check_time_step(source, job.warns)
        tiled = replace(self.tables.at_work(source, job, scratch, self.network is not None), device=self.device)
        if job.warns:
            self.tables.scores.warn_of_the_unseen(tiled.given, tiled.ways)
            pooled.warn_beyond_training(tiled.given, job)
        network = self.redrawing if self.network and self.redrawing and config.true_spread else self.network
        return tiled.translation(scratch, rules, network)

    def lack(self, source: Source) -> str | None:
        """Why an input gets pooled quantile mapping, if it does."""
        if not source.timeline.is_dated:
            return "has no dates"
        if not provenance_of(source).is_fixed:
            return "is not a record of a fixed region"
        if not (ways := self.tables.scores.interpolations(source)):
            return "is on another grid, and latitudes and longitudes are lacking"
        return None if any(way.is_reached.any() for way in ways) else "lies outside the region that was observed"

    def _check_time_step(self, source: Source, warns: bool) -> None:
        ours, theirs = self.tables.scores.time_step, regular_step(source.timeline.days)
        if np.isnan(theirs) or are_alike(ours, theirs):
            return
        both = f"The input has steps of {step_text(theirs)}, and the model was trained on steps of {step_text(ours)}."
        if theirs < ours or (ours < MONTH < theirs < 32 and source.shape[0] > 2):
            raise DataError(f"{both} Their distributions differ. Give steps like the model's, or train on the input's.")
        if warns:
            log.warning("%s They are taken to be a selection of such steps, and not means over several.", both)


def _best_borrowing(store: Store, places: Places, ranges: Ranges) -> dict[str, Any]:
    window = busiest_window([places.source(store, domain, KNOWN) for domain in store.domains], places.hours)
    chosen_on = [_seen(store, places, ranges, KNOWN, domain, window) for domain in store.domains]
    return {"by_variable": [asdict(each) for each in choose_borrowing(chosen_on, ranges.quantities, places.hours)]}


def _seen(store: Store, places: Places, ranges: Ranges, split: Split, domain: str, window: Window) -> Source:
    return described(ranges.forward(places.source(store, domain, split, window)), ranges.physics, domain)


def _fitting(
    store: Store,
    places: Places,
    ranges: Ranges,
    split: str,
    quantities: Sequence[Quantity],
    borrowing: Sequence[Borrowing],
) -> Fitting:
    source_of = partial(_seen, store, places, ranges, split)
    return Fitting(source_of, places.grid, places.positions, quantities, borrowing, places.hours, places.time_step)


def _warn_if_steps_differ(store: Store) -> None:
    sim, obs = map(store.time_step, ("sim", "obs"))
    if np.isfinite(sim + obs) and not are_alike(sim, obs):
        log.warning(
            "sim has steps of %s, and obs has steps of %s. If those are means, their distributions are not comparable.",
            step_text(sim),
            step_text(obs),
        )
