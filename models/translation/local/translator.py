"""The stages of a translation by place, fitted to a store, and the choice between them and pooled ones for an input."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.physics import Physics
from pipeline.datasets.places import NoPlaces, Places, TimeStepsDiffer, find_places
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Source, provenance_of
from pipeline.datasets.store import WHOLE, Store
from pipeline.datasets.succession import are_alike, regular_step, step_text
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import Selection, View
from pipeline.errors import DataError
from pipeline.models.protocols import Translator
from pipeline.models.translation.chain import Chain, Stage
from pipeline.models.translation.local.borrowing import Borrowing, choose_borrowing
from pipeline.models.translation.local.planned import described
from pipeline.models.translation.local.ranges import Ranges
from pipeline.models.translation.local.scores import LocalScores
from pipeline.models.translation.pooled import PooledScores
from pipeline.models.translation.rules import Rules

log = logging.getLogger(__name__)

MONTH = 27  # days, at least


def places_to_fit(store: Store) -> Places | None:
    """None if the distributions are pooled. The log says which, and why."""
    try:
        places = find_places(store)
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
        if store.transforms.edition > 1:
            log.info("Distributions are pooled over cells and seasons, because %s.", reason)
            _warn_if_steps_differ(store)
        return None
    log.info("Distributions are fitted %s, because both sides are dated records of one region.", places)
    return places


@dataclass(frozen=True)
class LocalTables:
    """The two stages that are fitted by place."""

    ranges: Ranges
    scores: LocalScores

    @classmethod
    def fit(cls, store: Store, places: Places) -> "LocalTables":
        """To the training split. The validation years help to choose how far to borrow."""
        training = {domain: places.source(store, domain, "train") for domain in store.domains}
        ranges = Ranges.fit(training, store.transforms.physics)
        chosen_on = [
            described(ranges.forward(_without_test(store, places, domain)), ranges.physics, domain)
            for domain in store.domains
        ]
        borrowing = choose_borrowing(chosen_on, ranges.quantities, places.hours)
        for quantity, chosen in zip(ranges.quantities, borrowing, strict=True):
            log.info("%s borrows over %s, which predicts held-out years best.", quantity.name, chosen)
        return cls._fitted(training, places, ranges, borrowing)

    def refitted(self, store: Store, places: Places, split: str) -> "LocalTables":
        sources = {domain: places.source(store, domain, split) for domain in store.domains}
        refitted = self._fitted(sources, places, self.ranges, self.scores.borrowing)
        # A network has weights for the cells that were known to it.
        return replace(refitted, scores=replace(refitted.scores, known=self.scores.known))

    @classmethod
    def _fitted(
        cls, sources: Mapping[str, Source], places: Places, ranges: Ranges, borrowing: Sequence[Borrowing]
    ) -> "LocalTables":
        seen = {d: described(ranges.forward(source), ranges.physics, d).hold() for d, source in sources.items()}
        scores = LocalScores.fit(seen, ranges.physics, ranges.quantities, borrowing, places.hours, places.time_step)
        return cls(ranges, scores)

    def plain(self) -> dict[str, Any]:
        return {"ranges": [list(pair) for pair in self.ranges.pairs], "scores": self.scores.plain()}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], physics: Physics) -> "LocalTables":
        ranges = Ranges(physics, [(low, high) for low, high in plain["ranges"]])
        return cls(ranges, LocalScores.from_plain(plain["scores"], physics))


@dataclass(frozen=True)
class LocalTranslator(Translator):
    transforms: Transforms
    tables: LocalTables
    network: Sequence[Stage] = ()  # none in quantile mapping

    @property
    def schema(self) -> Schema:
        return self.transforms.schema

    def translation(self, source: Source, config: TranslationConfig, member: int = 0) -> Source:
        stages = [self.tables.ranges, self.tables.scores, *self.network]
        if lack := self.lack(source):
            stages = [PooledScores(self.transforms, spreads_ties=True)]
            if member == 0:
                log.warning("The input %s, so it gets pooled quantile mapping, and nothing by place.", lack)
        else:
            self._check_time_step(source, warns=member == 0)
        return Chain(self.transforms, [Rules(self.transforms), *stages]).translation(source, config, member)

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


def _without_test(store: Store, places: Places, domain: str) -> Source:
    steps = np.union1d(*(store.source(domain, split).steps for split in ("train", "validation")))
    return View(Selection(places.source(store, domain, WHOLE), steps))


def _warn_if_steps_differ(store: Store) -> None:
    sim, obs = map(store.time_step, ("sim", "obs"))
    if np.isfinite(sim + obs) and not are_alike(sim, obs):
        log.warning(
            "sim has steps of %s, and obs has steps of %s. If those are means, their distributions are not comparable.",
            step_text(sim),
            step_text(obs),
        )
