"""The held-out fields that translations are measured against."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch

from pipeline.config.quantities import WATER_PATHS
from pipeline.config.translation import TranslationConfig
from pipeline.console import silenced
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source, batches
from pipeline.datasets.store import Store
from pipeline.datasets.views import Selection
from pipeline.errors import DataError, DivergedError
from pipeline.evaluation.cross_validation import final_model
from pipeline.metrics.bootstrap import merged_blocks
from pipeline.metrics.distances import improvement, jensen_shannon, mean_of_defined
from pipeline.metrics.histograms import marginal_counts
from pipeline.metrics.scale import survey
from pipeline.metrics.scores import Names
from pipeline.metrics.tally import CommonBasis, Sums, Tally
from pipeline.models.model_file import ModelFile
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.translator import LocalTranslator

FieldStream = Iterable[tuple[Fields, np.ndarray]]  # each batch of a source, with the values that stand for it


@dataclass(frozen=True)
class Excerpt(Selection):
    """A part of a split that still covers its whole period."""

    blocks: np.ndarray  # each step's block of time


def excerpt(source: Source, blocks: np.ndarray, steps: int | None = None, runs: int | None = None) -> Excerpt:
    """No more than `steps` steps, from the start of evenly spread blocks: of `runs` blocks if those hold enough."""
    every = np.arange(len(blocks))
    if steps is None or steps >= len(blocks):
        return Excerpt(source, every, blocks)
    _, starts, lengths = np.unique(blocks, return_index=True, return_counts=True)
    for count in range(min(runs or len(starts), len(starts), steps), len(starts) + 1):
        chosen = ((np.arange(count) + 0.5) * len(starts) / count).astype(int)
        if lengths[chosen].sum() >= steps:
            break
    depth = np.concatenate([np.arange(length) for length in lengths[chosen]])
    candidates = np.repeat(starts[chosen], lengths[chosen]) + depth
    taken = np.sort(candidates[np.argsort(depth, kind="stable")[:steps]])
    return Excerpt(source, taken, blocks[taken])


@dataclass(frozen=True)
class ScoredFields:
    domain: str
    source: Excerpt
    follows: np.ndarray  # whether each step comes one time step after the one before it
    basis: CommonBasis
    most_blocks: int

    def tally(self, series: FieldStream | None = None) -> Tally:
        """The tally of `series`, or else of these fields as they are."""
        tally = Tally(self.basis, merged_blocks(self.source.blocks, self.most_blocks), self.follows)
        for fields, values in self.unchanged() if series is None else series:
            tally.add(values, fields.latitude, fields.values)
        return tally

    def unchanged(self) -> Iterator[tuple[Fields, np.ndarray]]:
        return ((fields, fields.values) for fields in batches(self.source))

    def translated(self, translator: Translator, config: TranslationConfig) -> Iterator[tuple[Fields, np.ndarray]]:
        # A model by place leaves out the cells and months that were not observed, and the scores by place say so.
        is_by_place = isinstance(final_model(translator), LocalTranslator)
        for fields, values in translator.translate(self.source, config):
            # Histograms skip what is missing, so a model that lost cells could otherwise score well.
            wrong = np.isfinite(values) == np.isnan(fields.values)
            if wrong.any() and not (is_by_place and np.isfinite(values).any()):
                name = translator.schema.names[np.argmax(wrong.any(axis=(0, 2, 3)))]
                raise DivergedError(
                    f"The model's {name} is not finite exactly where its input is. Train it again with a lower lr."
                )
            yield fields, values

    def uncalibrated_jsd(self, translator: Translator, config: TranslationConfig, sums: Mapping[str, Sums]) -> float:
        """The mean JSD improvement of the network alone. Calibration makes nearly any network's perfect."""
        series = self.translated(translator, config.model_copy(update={"calibrate": False}))
        scale = self.basis.scale
        counts = reduce(np.add, (marginal_counts(scale.position(values).clip(0, 1)) for _, values in quietly(series)))
        after, before = (
            jensen_shannon(c, sums["reference"]["marginal"]) for c in (counts, sums["identity"]["marginal"])
        )
        return mean_of_defined(improvement(after, before))


@dataclass(frozen=True)
class Comparison:
    names: Names
    raw: ScoredFields  # what is translated
    reference: ScoredFields  # what it should look like
    floor: ScoredFields  # other fields of the reference's domain, as many as `raw`: what a perfect translation would be

    @property
    def series(self) -> dict[str, ScoredFields]:
        return {"identity": self.raw, "reference": self.reference, "floor": self.floor}

    @property
    def domains(self) -> tuple[str, str]:
        return self.raw.domain, self.reference.domain


def quietly(series: FieldStream) -> Iterator[tuple[Fields, np.ndarray]]:
    """A further translation of the same input, whose warnings the user has already seen."""
    with silenced("pipeline.models"):
        yield from series


def compare_on(
    store: Store, split: str, direction: str, most_blocks: int, steps: int | None, device: torch.device
) -> Comparison:
    own, other = direction.split("2")
    for domain in {own, other} - set(store.domains):
        raise DataError(f"Scores compare sim with obs, and there are no {domain} fields. Give --{domain}.")
    raw, reference = (_excerpt(store, domain, split, steps) for domain in (own, other))
    floor = _excerpt(store, other, "train", len(raw.steps), len(np.unique(raw.blocks)))
    surveys = [survey((fields.values for fields in batches(source)), source.shape) for source in (raw, reference)]

    variables = store.schema.names
    sums = dict(store.transforms.physics.sums)
    if set(WATER_PATHS) <= set(variables):
        sums.setdefault(WATER_PATHS[0], WATER_PATHS[1:])
    channels = tuple((variables.index(total), tuple(map(variables.index, parts))) for total, parts in sums.items())
    gpu = None if device.type == "cpu" else device
    ours, theirs = (CommonBasis.between(first, second, channels, gpu) for first, second in (surveys, surveys[::-1]))

    def scored(domain: str, split: str, source: Excerpt, basis: CommonBasis) -> ScoredFields:
        follows = np.r_[False, store.source(domain, split).successors[source.steps[:-1]] == source.steps[1:]]
        return ScoredFields(domain, source, follows, basis, most_blocks)

    parts = (
        scored(own, split, raw, ours),
        scored(other, split, reference, theirs),
        scored(other, "train", floor, theirs),
    )
    return Comparison(Names(variables, tuple(sums)), *parts)


def check_variables(model: ModelFile, data: Schema) -> None:
    schema = model.model.schema
    held, wanted = ([f"{v.name} ({v.units or 'no units'})" for v in each.variables] for each in (data, schema))
    if held != wanted:
        raise DataError(
            f"{model.path}: the model takes {', '.join(wanted)}, but the data hold {', '.join(held)}. "
            f"Give --variables {','.join(schema.names)}, from files in those units."
        )


def _excerpt(store: Store, domain: str, split: str, steps: int | None, runs: int | None = None) -> Excerpt:
    source = store.source(domain, split)
    return excerpt(source, source.blocks, steps, runs)
