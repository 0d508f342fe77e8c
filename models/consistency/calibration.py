"""Fit a trained network to one simulation."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri

from pipeline.config.local import LocalConfig
from pipeline.datasets.places import NoPlaces, Places, find_places
from pipeline.datasets.source import ArraySource, Source
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Store
from pipeline.datasets.succession import adjacent_steps
from pipeline.datasets.transforms import Transforms
from pipeline.datasets.views import Selection, times_of
from pipeline.errors import ConfigError
from pipeline.metrics.correlation import WEATHER_CELLS
from pipeline.metrics.distances import ratio
from pipeline.metrics.spectra import ring_power, wavenumbers
from pipeline.models.consistency.by_place import NetworkByPlace
from pipeline.models.consistency.config import ConsistencyConfig
from pipeline.models.consistency.levels import DATA_SPREAD
from pipeline.models.consistency.sampler import ConsistencySampler
from pipeline.models.consistency.translator import ConsistencyRefiner
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.translation.calibration import thinned
from pipeline.models.translation.delivery import delivered
from pipeline.models.translation.local.examples import calibration_of, examples_of, output_of
from pipeline.models.translation.local.fitting import fit_tables, refitted
from pipeline.models.translation.local.pairs import Pairs
from pipeline.models.translation.local.ranges import Ranges
from pipeline.models.translation.noise import LONGEST_MEMORY, residual_memory
from pipeline.models.translation.refining import Calibrating, Refining

log = logging.getLogger(__name__)

DIFFERENT_POWER = 1.25  # the ratio at which two spectra count as different
SMALLEST_SIDE = 4
FIRST_LEVEL, LEVELS, ROUNDS = 2.0, (0.01, 80.0), 4  # of the search for the level of --true-spread


def calibrate(
    contents: Mapping[str, Any], config: ConsistencyConfig, store: Store, device: torch.device
) -> dict[str, Any]:
    paused = config.last_epoch < config.epochs
    if contents.get("climate") and (places := _places(store)):
        return _by_place(ConsistencySampler(contents, device), config.noise_level, store, places, paused)
    pooled = delivered(store, {})  # not refitted, since the network also samples through these quantiles
    level = config.noise_level or _from_spectra(
        {domain: _pooled_scores(store, domain) for domain in store.domains},
        [store.source(d, "train") for d in store.domains],
    )
    log.info("Adjusting at the noise level %.3g.", level)
    refiner = ConsistencyRefiner(ConsistencySampler({**contents, **pooled}, device), level)
    calibrating = Calibrating.fit(
        Refining({"sim2obs": refiner}),
        store,
        "train",
        store.transforms,
        paused,
        filters_all=True,
    )
    return pooled | {"noise_level": level, "calibration": calibrating.calibrations["sim2obs"].plain()}


def _places(store: Store) -> Places | None:
    try:
        return find_places(store, may_be_short=True)
    except NoPlaces as reason:
        if store.by_place == "yes":
            files = " and ".join(store.files.values())
            raise NoPlaces(
                f"{files}: they cannot be fitted by place, because {reason}. Give --by-place auto."
            ) from None
        log.warning(
            "The network has learned anomalies by place, but this pair is pooled, because %s. A network that is"
            " trained with --by-place no suits it better.",
            reason,
        )
        return None


def _by_place(
    sampler: ConsistencySampler, level: float | None, store: Store, places: Places, paused: bool
) -> dict[str, Any]:
    transforms, config = store.transforms, LocalConfig()
    tables = fit_tables(store, places, config, ranges=Ranges(transforms.physics, []))
    examples = {d: examples_of(places.source(store, d, "train"), d, tables, transforms) for d in store.domains}
    scores = {domain: each.scores for domain, each in examples.items()}
    network = NetworkByPlace(sampler, tables, places.periodic, 0, residual_memory(scores["obs"]))

    def as_learned(own: Source) -> Iterable[np.ndarray]:
        return (network.as_learned(fields.values, times_of(fields, own)) for fields in thinned(own, 1))

    level = level or _from_spectra({domain: as_learned(each) for domain, each in scores.items()}, scores.values())
    log.info("Adjusting %s, at the noise level %.3g.", places, level)

    def calibrated(own: NetworkByPlace) -> dict[str, Any]:
        return replace(own, outputs=calibration_of(own, scores["sim"], tables, transforms)).plain()

    pairs = None if paused else Pairs.of(examples, tables)
    trained = {
        "local": tables.plain(),
        "noise_level": level,
        "by_place": calibrated(replace(network, level=level)),
        "redrawing": pairs and calibrated(_matched(network, pairs, scores, transforms)),
    }
    return delivered(
        store, trained, None if paused else lambda _: {"local": refitted(tables, store, places, config, SPLITS).plain()}
    )


def _matched(
    network: NetworkByPlace, pairs: Pairs, scores: Mapping[str, ArraySource], transforms: Transforms
) -> NetworkByPlace:
    """The network at the noise level where two members are as far from each other as from the observations.

    Its noise stands for whole weather patterns, and so lasts as long as the observed scores do.
    """
    obs, given = scores["obs"], Selection(scores["sim"], pairs.steps)
    after = adjacent_steps(obs.timeline.days, network.tables.time_step)[1]
    firsts = np.flatnonzero(after != np.arange(len(after)))
    products = obs.values[firsts] * obs.values[after[firsts]]
    memory = np.nansum(products, axis=(0, 2, 3)) / np.isfinite(products).sum(axis=(0, 2, 3)).clip(min=1)
    network = replace(network, level=FIRST_LEVEL, memory=memory.clip(0, LONGEST_MEMORY))
    for _ in range(ROUNDS):
        made = (output_of(network, given, transforms, m).read(0, len(pairs.steps)).values for m in (0, 1))
        reached = pairs.spread_over_error([ndtri((np.argsort(np.argsort(x, 0), 0) + 0.5) / len(x)) for x in made])
        network = replace(network, level=float(np.clip(network.level / np.mean(reached) ** 1.5, *LEVELS)))
    pairs.report(reached)
    return network


def _pooled_scores(store: Store, domain: str) -> Iterable[np.ndarray]:
    return (store.transforms.to_scores(fields.values, domain) for fields in thinned(store.source(domain, "train"), 1))


def _from_spectra(scores: Mapping[str, Iterable[np.ndarray]], sources: Iterable[Source]) -> float:
    if (side := min(side for source in sources for side in source.shape[2:])) < SMALLEST_SIDE:
        raise ConfigError(f"Maps with a side of {side} cells have no spectrum to choose from. Give --noise-level.")
    spectra = {}
    for domain, own in scores.items():
        powers, maps = zip(*(ring_power(DATA_SPREAD * fill_missing(each), side) for each in own), strict=True)
        spectra[domain] = np.sum(powers, axis=0) / np.sum(maps, axis=0)[:, None]
    return choose_level(spectra["sim"], spectra["obs"], side)


def choose_level(sim: np.ndarray, obs: np.ndarray, side: int) -> float:
    """√P(k*) of the observed spectrum P, where the simulated one parts from it for good. The median over variables.

    Spectra are (variables, rings). k* is never among the scales that count as weather.
    """
    alike = np.abs(np.log(ratio(sim, obs))) < np.log(DIFFERENT_POWER)
    agree_up_to = np.where(alike.any(axis=1), alike.shape[1] - alike[:, ::-1].argmax(axis=1), 0)
    rings = np.maximum(agree_up_to, np.searchsorted(wavenumbers(side), 1 / (2 * WEATHER_CELLS)))
    return float(np.sqrt(np.median(obs[np.arange(len(obs)), rings.clip(max=obs.shape[1] - 1)])))
