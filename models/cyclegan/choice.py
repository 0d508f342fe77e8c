"""Which of the two recipes trains: the one for data with places, or the one for pooled patches."""

import logging

from pipeline.errors import ConfigError
from pipeline.models.cyclegan.by_place.recipe import RecipeByPlace
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.recipe import CycleGANRecipe
from pipeline.models.translation.local.translator import LocalTables, places_to_fit
from pipeline.training.recipe import Recipe, Setup

log = logging.getLogger(__name__)


def recipe_for(config: CycleGANConfig, setup: Setup) -> Recipe:
    if config.needs_pooling and setup.store.by_place != "no":
        reason = f"the given {' and '.join(config.needs_pooling)} can only be trained on pooled patches"
        if setup.store.by_place == "yes":
            raise ConfigError(f"--by-place yes: {reason}. Leave out the one or the other.")
        log.info("Distributions are pooled over cells and seasons, because %s.", reason)
    elif places := places_to_fit(setup.store):
        if idle := config.idle_by_place:
            log.warning("By place, these have no effect: %s. --by-place no trains on patches.", ", ".join(idle))
        return RecipeByPlace(config, setup, places, LocalTables.fit(setup.store, places))
    return CycleGANRecipe(config, setup)
