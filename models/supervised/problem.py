"""Work out from the settings and the store what is predicted, and from what."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pipeline.config.quantities import FLUXES, RADIATIVE_EFFECTS
from pipeline.datasets.channels import Channels, channel_units
from pipeline.datasets.io.naming import same_name
from pipeline.datasets.schema import OF_STEPS, Granularity, Targets
from pipeline.datasets.source import batches
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Store
from pipeline.datasets.targets import MOST_CLASSES, as_number, found_labels
from pipeline.errors import ConfigError, DataError, nearest_hint
from pipeline.models.supervised.config import SupervisedConfig


@dataclass(frozen=True)
class Problem:
    inputs: dict[str, str]  # names and units
    targets: Targets
    domains: tuple[str, ...]


def find_problem(config: SupervisedConfig, store: Store) -> Problem:
    domains = config.domains_read(store.domains)
    labelled = tuple(domain for domain in domains if store.step_labels(domain, "train") is not None)
    radiation = (*RADIATIVE_EFFECTS, *["clt"] * ("clt" in store.schema.names))
    names = config.targets or ("label" if labelled else "radiation",)
    names = tuple(name for given in names for name in (radiation if given == "radiation" else [given]))
    if set(names) & set(OF_STEPS):
        domains = labelled if "label" in names else domains
        targets = _of_steps(config, store, names, domains)
    else:
        targets = _of_maps(config, store, _channels(store, domains, names, "--targets"), domains)
    insolation = ["rsdt"] * ("swcre" in targets.names and "rsdt" in channel_units(store, domains[0]))
    others = [name for name in (*store.schema.names, *insolation) if name not in targets.names]
    inputs = _channels(store, domains, config.predictors or others, "--predictors")
    if not inputs or inputs.keys() & set(targets.names):
        raise ConfigError(f"A model needs predictors other than its targets, {', '.join(names)}. Check --predictors.")
    if targets.classes and config.regression_loss != "l1":
        raise ConfigError("regression_loss has no effect on a classification. Leave it out, or give --problem.")
    return Problem(inputs, targets, domains)


def _channels(store: Store, domains: Iterable[str], names: Iterable[str], flag: str) -> dict[str, str]:
    found = {}
    for domain in domains:
        units = channel_units(store, domain)
        for name in names:
            if known := same_name(name, units):
                found[known] = units[known]
            elif name in FLUXES | RADIATIVE_EFFECTS:
                raise DataError(
                    f"{store.files[domain]}: {name} needs the fluxes {', '.join(FLUXES)}, and they are not all there."
                    " Add them to the files. Or else give other --targets, or for a CycleGAN"
                    " --segmentation-consistency-lambda 0."
                )
            else:
                raise DataError(f"{flag}: {domain} has no '{name}' among its --variables. {nearest_hint(name, units)}")
    return found


def _of_steps(config: SupervisedConfig, store: Store, names: tuple[str, ...], domains: tuple[str, ...]) -> Targets:
    if len(names) > 1 or config.class_edges:
        raise ConfigError("label and domain go with neither other --targets nor --class-edges. Leave those out.")
    if not domains:
        raise DataError("--targets label: the data have no labels. Give --labels, or images in a folder per class.")
    ordered = found_labels(store, domains) if names == ("label",) else sorted(domains)
    numbers = [as_number(label) for label in ordered]
    are_measured = None not in numbers and any(number and number % 1 for number in numbers)
    classifies = config.problem == "classification" or (config.problem == "auto" and not are_measured)
    granularity: Granularity = "pixel" if config.granularity == "pixel" else "field"
    return Targets(
        names=names, units=("",), granularity=granularity, classes=_checked(ordered, names[0]) if classifies else ()
    )


def _of_maps(config: SupervisedConfig, store: Store, units: Mapping[str, str], domains: tuple[str, ...]) -> Targets:
    granularity: Granularity = "field" if config.granularity == "field" else "pixel"
    targets = Targets(names=tuple(units), units=tuple(units.values()), granularity=granularity)
    if not (config.class_edges or config.problem == "classification"):
        return targets
    if len(units) > 1:
        raise ConfigError(f"A classification has one target, not {', '.join(units)}. Give one in --targets.")
    (name,), edges = units, config.class_edges
    classes = (
        [f"below {edges[0]:g}", *(f"{a:g} to {b:g}" for a, b in pairwise(edges)), f"from {edges[-1]:g}"]
        if edges
        else []
    )
    if not edges:
        values = _whole_values(store, domains, targets)
        classes, edges = [f"{value:.9g}" for value in values], tuple((a + b) / 2 for a, b in pairwise(values))
    return targets.model_copy(update={"classes": _checked(classes, name), "edges": edges})


def _whole_values(store: Store, domains: Iterable[str], targets: Targets) -> list[float]:
    found: set[float] = set()
    for source in (Channels(store, domain, split, targets.names) for domain in domains for split in SPLITS):
        for fields in batches(source):
            values = np.unique(targets.truth(fields.values))
            found |= set(values[~np.isnan(values)].tolist())
            if len(found) > MOST_CLASSES or any(value % 1 for value in found):
                raise DataError(f"'{targets.names[0]}' does not hold a few whole numbers. Cut it with --class-edges.")
    return sorted(found)


def _checked(classes: list[str], name: str) -> tuple[str, ...]:
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise DataError(
            f"'{name}' has {len(classes):,} classes, and a classification takes 2 to {MOST_CLASSES:,}."
            " Check the data, or give --problem regression."
        )
    return tuple(classes)
