"""A model's pooled scores on a split: of all cells and seasons together."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.quantities import WATER_PATHS
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import Fields, batches
from pipeline.datasets.store import Store
from pipeline.errors import DataError, DivergedError
from pipeline.evaluation.bootstrap import ORIGINAL, UNBOUNDED, SeriesScores, bootstrap, difference, merged_blocks
from pipeline.evaluation.comparisons.pooled_scores import DISTANCES, MeasureNames, score_series
from pipeline.evaluation.cross_validation import final_model
from pipeline.evaluation.excerpts import Excerpt, FieldStream, excerpt, quietly, unadjusted
from pipeline.evaluation.results import Estimates
from pipeline.evaluation.statistics.scale import extent_of
from pipeline.evaluation.statistics.tally import CommonBasis, Tally
from pipeline.evaluation.summary import flat_scores
from pipeline.metrics.distances import improvement, jensen_shannon, mean_of_defined
from pipeline.metrics.histograms import marginal_counts
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.translator import LocalTranslator

_IMPROVEMENTS = ("score", *DISTANCES)
_BOUNDS = {
    **dict.fromkeys(_IMPROVEMENTS, (-np.inf, 1)),
    **dict.fromkeys(("tail", "closure", *(f"{key}_distance" for key in DISTANCES)), (0, np.inf)),
    **dict.fromkeys(("kept", "lag_correlation"), (-1, 1)),
    "zeros": (0, 1),
}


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
        for fields, values in series or unadjusted(self.source):
            tally.add(values, fields.latitude, fields.values)
        return tally

    def adjusted(self, model: Translator, usage: TranslationConfig) -> Iterator[tuple[Fields, np.ndarray]]:
        # A model by place leaves out the cells and months that were not observed, and the scores by place say so.
        is_by_place = isinstance(final_model(model), LocalTranslator)
        for fields, values in model.translate(self.source, usage):
            # Histograms skip what is missing, so a model that lost cells could otherwise score well.
            wrong = np.isfinite(values) == np.isnan(fields.values)
            if wrong.any() and not (is_by_place and np.isfinite(values).any()):
                name = model.schema.names[np.argmax(wrong.any(axis=(0, 2, 3)))]
                raise DivergedError(
                    f"The model's {name} is not finite exactly where its input is. Train it again with a lower lr."
                )
            yield fields, values


@dataclass(frozen=True)
class PooledComparison:
    names: MeasureNames
    raw: ScoredFields  # what is adjusted
    reference: ScoredFields  # what it should look like
    floor: ScoredFields  # as many other fields of the reference's domain, which stand for a perfect adjustment

    @classmethod
    def of(
        cls, store: Store, split: str, direction: str, most_blocks: int, steps: int | None, device: torch.device
    ) -> "PooledComparison":
        own, other = direction.split("2")
        if lacking := {own, other} - set(store.domains):
            domain = lacking.pop()
            raise DataError(f"Scores compare sim with obs, and there are no {domain} fields. Give --{domain}.")
        sources = store.source(own, split), store.source(other, split), store.source(other, "train")
        raw, reference = (excerpt(source, source.blocks, steps) for source in sources[:2])
        floor = excerpt(sources[2], sources[2].blocks, len(raw.steps), len(np.unique(raw.blocks)))
        extents = [extent_of((fields.values for fields in batches(each)), each.shape) for each in (raw, reference)]

        variables, sums = store.schema.names, dict(store.transforms.physics.sums)
        if set(WATER_PATHS) <= set(variables):
            sums.setdefault(WATER_PATHS[0], WATER_PATHS[1:])
        channels = tuple((variables.index(total), tuple(map(variables.index, parts))) for total, parts in sums.items())
        gpu = None if device.type == "cpu" else device
        ours, theirs = (CommonBasis.between(first, second, channels, gpu) for first, second in (extents, extents[::-1]))
        sides = zip((own, other, other), sources, (raw, reference, floor), (ours, theirs, theirs), strict=True)
        scored = (
            ScoredFields(
                domain, part, np.r_[False, whole.successors[part.steps[:-1]] == part.steps[1:]], basis, most_blocks
            )
            for domain, whole, part, basis in sides
        )
        return cls(MeasureNames(variables, tuple(sums)), *scored)

    @property
    def unadjusted(self) -> dict[str, ScoredFields]:
        return {"identity": self.raw, "reference": self.reference, "floor": self.floor}

    @property
    def series(self) -> dict[str, ScoredFields]:
        """The fields behind each series of a final evaluation."""
        return self.unadjusted | {"model": self.raw, "quantile": self.raw}

    @property
    def domains(self) -> tuple[str, str]:
        return self.raw.domain, self.reference.domain

    def flat_scores(
        self, tallies: Mapping[str, Tally], uncalibrated: float, resample: int = ORIGINAL
    ) -> dict[str, float]:
        """The model's scores as metrics.json holds them."""
        scores = score_series({key: tally.total(resample) for key, tally in tallies.items()}, self.names)
        return flat_scores(scores, self.names.variables, uncalibrated, self.domains) | {
            "steps": len(self.raw.source.steps)
        }

    def uncalibrated_jsd(self, model: Translator, usage: TranslationConfig, tallies: Mapping[str, Tally]) -> float:
        """The mean JSD improvement of the network alone. Calibration makes nearly any network's perfect."""
        series, scale = self.raw.adjusted(model, usage.model_copy(update={"calibrate": False})), self.raw.basis.scale
        counts = reduce(np.add, (marginal_counts(scale.position(values).clip(0, 1)) for _, values in quietly(series)))
        raw, reference = (tallies[key].total()["marginal"] for key in ("identity", "reference"))
        return mean_of_defined(improvement(jensen_shannon(counts, reference), jensen_shannon(raw, reference)))


def block_count(tallies: Mapping[str, Tally]) -> int:
    return min(tallies[key].block_count for key in ("identity", "reference"))


def estimates(tallies: Mapping[str, Tally], names: MeasureNames, config: EvaluationConfig) -> Estimates:
    """Every pooled score of every series, and the model's gains over the others, with intervals."""

    def score(resample: int) -> SeriesScores:
        scores = score_series({key: tally.total(resample) for key, tally in tallies.items()}, names)
        ours = {"model": {key: scores["model"][key] for key in _IMPROVEMENTS}}
        for other in ("quantile", "identity", "floor"):
            scores |= difference(scores | ours, "model", other)
        return scores

    return bootstrap(score, block_count(tallies), config, lambda key: _BOUNDS.get(key.partition("/")[0], UNBOUNDED))
