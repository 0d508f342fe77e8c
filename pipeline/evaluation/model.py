"""The final evaluation of a model of any kind, on data that it has not learned from."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.config.evaluation import TWO_SAMPLE_STEPS, EvaluationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.places import NoPlaces
from pipeline.datasets.schema import Schema
from pipeline.datasets.store import Store
from pipeline.errors import DataError
from pipeline.evaluation.bootstrap import MOST_BLOCKS
from pipeline.evaluation.comparisons.assessment import assess
from pipeline.evaluation.comparisons.clip_sets import HeldOutClips
from pipeline.evaluation.comparisons.clips import score_clips
from pipeline.evaluation.comparisons.features import FeatureScores
from pipeline.evaluation.comparisons.pooled import PooledComparison, estimates
from pipeline.evaluation.comparisons.pooled_scores import curves
from pipeline.evaluation.comparisons.predictions import evaluate_predictor
from pipeline.evaluation.comparisons.radiation import RadiationScores
from pipeline.evaluation.comparisons.two_sample import TwoSampleTest
from pipeline.evaluation.cross_validation import baseline, baseline_by_place, held_out
from pipeline.evaluation.excerpts import quietly, unadjusted
from pipeline.evaluation.from_store import places_to_score, records_of_model
from pipeline.evaluation.results import PlaceResult
from pipeline.evaluation.statistics.pictures import LATITUDE_EDGES, MapSummary
from pipeline.evaluation.statistics.tally import Tally
from pipeline.models.families import FAMILIES
from pipeline.models.methods import methods_paragraph
from pipeline.models.model_file import CANNOT_REDRAW, ModelFile, read_model
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.translator import LocalTranslator

log = logging.getLogger(__name__)

_ALSO_FLAT = ("frechet_distance", "kid", "precision", "recall", "inception_score", "radiative_error")
Contents = dict[str, Any]  # of evaluation.json
Arrays = dict[str, np.ndarray]  # of evaluation.npz, which a report draws


@dataclass(frozen=True)
class ModelEvaluation:
    model: ModelFile
    store: Store
    usage: UsageConfig
    config: EvaluationConfig
    as_trained: bool = True  # whether the store is the one that the model was fitted to
    surrogate: Path | None = None
    scenario: Path | None = None  # a store of the simulation's future

    def results(self) -> tuple[Contents, Arrays, xr.Dataset | None]:
        """What evaluation.json, evaluation.npz and evaluation.nc hold. The last exists only for scores by place."""
        started, model, maps = time.monotonic(), self.model, None
        if model.operation == "predict":
            contents, arrays = evaluate_predictor(model, self.store, self.config)
        elif model.operation == "translate":
            check_variables(model, self.store.schema)
            # On other data the file's own model is scored, since the folds' tables would be fitted to those data.
            adjuster = held_out(model, self.store) if self.as_trained else model.translator
            by_place = self._by_place(adjuster)
            contents, arrays = self._pooled(adjuster, is_alone=by_place is None)
            if by_place:
                contents["by_place"], maps = by_place[0].plain(), by_place[1]
        else:
            contents, arrays = self._of_clips(model.operation)
        adjusting = TranslationConfig.among(self.usage.plain()) if model.operation == "translate" else None
        contents["data"] |= self._about_data()
        contents["scores"] |= {"epoch": model.epoch, "duration": time.monotonic() - started}
        contents |= {
            "operation": model.operation,
            "model": {"family": model.family, "epoch": model.epoch, "settings": model.settings},
            "settings": self.usage.plain_for(*model.operations) | self.config.plain(),
            "methods": methods_paragraph(model, adjusting),
        }
        return contents, arrays, maps

    def _about_data(self) -> Contents:
        variables = {variable.name: variable.units for variable in self.model.model.schema.variables}
        about = {"synthetic": bool(self.store.synthetic), "notes": list(self.store.notes)}
        return about | {"variables": variables, "as_trained": self.as_trained}

    def _of_clips(self, operation: str) -> tuple[Contents, Arrays]:
        check_variables(self.model, self.store.schema)
        clips = HeldOutClips(self.store, "test", self.config, self.model.device)
        return score_clips(self.model, operation, clips, self.usage).results()

    def _by_place(self, adjuster: Translator) -> tuple[PlaceResult, xr.Dataset] | None:
        """The scores by place and their maps, or None if the two sides are not records of the same places."""
        has_network = FAMILIES[self.model.family].recipe is not None
        models, labels = {"model": adjuster}, {"model": "quantile mapping"}
        try:
            if has_network or not isinstance(self.model.translator, LocalTranslator):
                models = {"quantile": baseline_by_place(self.store, places_to_score(self.store), adjuster)} | models
                subject = "the network" if has_network else "pooled quantile mapping"
                labels = {"quantile": "quantile mapping", "model": subject}
            records = records_of_model(self.store, models, labels, self.usage, self.scenario, self.config.test_steps)
            return assess(*records, self.config)
        except NoPlaces as reason:
            if self.scenario:
                raise DataError(f"--scenario: its change cannot be mapped, because {reason}. Leave it out.") from None
            if self.config.indices:
                raise DataError(f"--indices: they cannot be computed, because {reason}. Leave it out.") from None
            return None

    def _pooled(self, adjuster: Translator, is_alone: bool) -> tuple[Contents, Arrays]:
        """The pooled scores and their arrays. `is_alone` says that there are no scores by place."""
        store, usage, config, device = self.store, self.usage, self.config, self.model.device
        if usage.true_spread and not self.model.can_redraw:
            log.warning("--true-spread has no effect: %s", CANNOT_REDRAW)
        comparison = PooledComparison.of(store, "test", usage.direction, MOST_BLOCKS, config.test_steps, device)
        models = {"model": adjuster, "quantile": baseline(store, adjuster)}
        streams = {name: unadjusted(fields.source) for name, fields in comparison.unadjusted.items()}
        streams["model"] = comparison.raw.adjusted(adjuster, usage)
        streams["quantile"] = quietly(comparison.raw.adjusted(models["quantile"], usage))

        # Each series is read once, and these take what they need from it as it streams by.
        watchers: dict[str, TwoSampleTest | FeatureScores | RadiationScores] = {}
        if steps := TWO_SAMPLE_STEPS * is_alone if config.two_sample_steps is None else config.two_sample_steps:
            watchers["two_sample"] = TwoSampleTest(store, comparison, models, usage, config, steps, device)
        if config.extractor:
            watchers["features"] = FeatureScores(config.extractor, comparison, config, device)
        if self.surrogate:
            watchers["radiation"] = RadiationScores(read_model(self.surrogate, device).predictor, store, comparison)
        tallies, arrays = {}, {"latitude_edges": LATITUDE_EDGES}
        for name, fields in comparison.series.items():
            maps, stream = MapSummary(fields.basis.cells), streams[name]
            for watcher in watchers.values():
                stream = watcher.watch(name, stream)
            tallies[name] = fields.tally(maps.watch(stream))
            arrays |= {f"{name}.{key}": array for key, array in maps.arrays().items()}
        arrays |= curves({name: tally.total() for name, tally in tallies.items()}, comparison.raw.basis)

        contents: Contents = {name: watcher.result() for name, watcher in watchers.items()}
        scores = comparison.flat_scores(tallies, comparison.uncalibrated_jsd(adjuster, usage, tallies))
        if "two_sample" in contents:
            scores["two_sample_accuracy"] = contents["two_sample"]["model"].value
        for name in contents.keys() - {"two_sample"}:
            scores |= {key: x for key, x in contents[name]["series"]["model"].items() if key in _ALSO_FLAT}
        contents |= {"scores": scores, "estimates": estimates(tallies, comparison.names, config)}
        contents["data"] = self._about_series(comparison, tallies)
        if "sample" in self.model.operations:
            contents["sampling"] = self._of_clips("sample")[0]
            contents["sampling"]["data"] |= self._about_data()
        return contents, arrays

    def _about_series(self, comparison: PooledComparison, tallies: Mapping[str, Tally]) -> Contents:
        series = {
            name: {
                "domain": fields.domain,
                "files": self.store.files[fields.domain],
                "steps": len(fields.source.steps),
                "blocks": tallies[name].block_count,
                "missing": 1 - float(tallies[name].total()["marginal"].sum()) / math.prod(fields.source.shape),
                "grid": [int(size) for size in fields.source.shape[2:]],
            }
            for name, fields in comparison.unadjusted.items()
        }
        by_place = isinstance(self.model.translator, LocalTranslator)
        return {"totals": list(comparison.names.totals), "series": series, "by_place": by_place}


def check_variables(model: ModelFile, data: Schema) -> None:
    schema = model.model.schema
    held, wanted = ([f"{v.name} ({v.units or 'no units'})" for v in each.variables] for each in (data, schema))
    if held != wanted:
        raise DataError(
            f"{model.path}: the model takes {', '.join(wanted)}, but the data hold {', '.join(held)}. "
            f"Give --variables {','.join(schema.names)}, from files in those units."
        )
