"""Score a model on the test split. A translator stands beside no translation, quantile mapping and the noise floor."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
import xarray as xr

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.store import Store
from pipeline.evaluation.by_place.of_model import score_by_place
from pipeline.evaluation.clip_scores import score_clips
from pipeline.evaluation.clip_sets import Testbed
from pipeline.evaluation.comparison import Comparison, FieldStream, ScoredFields, check_variables, compare_on, quietly
from pipeline.evaluation.cross_validation import baseline, held_out
from pipeline.evaluation.features import FeatureScores
from pipeline.evaluation.pictures import LATITUDE_EDGES, Pictures
from pipeline.evaluation.prediction import evaluate_predictor
from pipeline.evaluation.radiation import RadiationScores
from pipeline.evaluation.records import FORMAT_VERSION
from pipeline.evaluation.results import Estimate, Estimates
from pipeline.evaluation.summary import flat_scores
from pipeline.evaluation.two_sample import TwoSampleTest
from pipeline.files import atomic
from pipeline.metrics.bootstrap import FEWEST_BLOCKS, MOST_BLOCKS, half_width, resamples
from pipeline.metrics.histograms import MARGINAL_BINS
from pipeline.metrics.scores import DISTANCES, Names, Scores, score_series, spectrum
from pipeline.metrics.spectra import wavenumbers
from pipeline.metrics.tally import Sums, Tally
from pipeline.models.methods import methods_paragraph
from pipeline.models.model_file import CANNOT_REDRAW, ModelFile, read_model
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.translator import LocalTranslator

log = logging.getLogger(__name__)

_ALSO_FLAT = ("frechet_distance", "kid", "precision", "recall", "inception_score", "radiative_error")
# Differences are resampled as such: both methods see the same blocks, so much of their noise cancels.
DIFFERENCES = {"model - quantile": "quantile", "model - identity": "identity", "model - floor": "floor"}
_COMPARED = ("score", *DISTANCES)
_LIMITS = {
    **dict.fromkeys(_COMPARED, (-np.inf, 1)),
    **dict.fromkeys(("tail", "closure", *(f"{key}_distance" for key in DISTANCES)), (0, np.inf)),
    **dict.fromkeys(("kept", "lag_correlation"), (-1, 1)),
    "zeros": (0, 1),
}


class Watcher(Protocol):
    def watch(self, name: str, series: FieldStream) -> FieldStream:
        """Pass a series on, and take what is needed from it."""


class Findings(NamedTuple):
    record: dict[str, Any]  # the scores, with what they were measured on
    arrays: dict[str, np.ndarray]  # that a report draws
    maps: xr.Dataset | None  # behind the scores by place


@dataclass(frozen=True)
class Evaluation:
    usage: UsageConfig
    config: EvaluationConfig
    device: torch.device
    surrogate: Path | None = None
    scenario: Path | None = None  # a store of the simulation's future

    def of(self, model_path: Path, store_path: Path, data_settings: Mapping[str, Any]) -> Findings:
        """`data_settings` are those of the store, where they may differ from the model's."""
        started, model, maps = time.monotonic(), read_model(model_path, self.device, held_out=True), None
        as_trained = all(model.settings.get(key) == value for key, value in data_settings.items())
        with Store(store_path) as store:
            if model.operation == "predict":
                record, arrays = evaluate_predictor(model, store, self.config)
            elif model.operation == "translate":
                check_variables(model, store.schema)
                # On other data the file's own model is scored, since folds would be fitted to those data.
                translator = held_out(model, store) if as_trained else model.translator
                record, arrays = self._of_translator(model, translator, store)
                if found := score_by_place(model, translator, store, self.scenario, self.usage, self.config):
                    record["by_place"], maps = found[0].plain(), found[1]
            else:
                record, arrays = self._of_clips(model, model.operation, store)
        translation = TranslationConfig.among(self.usage.plain()) if model.operation == "translate" else None
        record |= {
            "operation": model.operation,
            "settings": self.usage.plain_for(*model.operations) | self.config.plain(),
            "methods": methods_paragraph(model, translation),
        }
        record["data"]["as_trained"] = as_trained
        record["scores"] |= {"epoch": model.epoch, "duration": time.monotonic() - started}
        record["model"] = {"family": model.family, "epoch": model.epoch, "settings": model.settings}
        return Findings(record, arrays, maps)

    def _of_clips(self, model: ModelFile, operation: str, store: Store) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return score_clips(model, operation, Testbed(store, "test", self.config, self.device), self.usage).record()

    def _of_translator(
        self, model: ModelFile, translator: Translator, store: Store
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        config, translation = self.config, self.usage
        if translation.true_spread and not model.can_redraw:
            log.warning("--true-spread has no effect: %s", CANNOT_REDRAW)
        comparison = compare_on(store, "test", translation.direction, MOST_BLOCKS, config.test_steps, self.device)
        raw, translators = comparison.raw, {"model": translator, "quantile": baseline(store, translator)}
        series: dict[str, tuple[ScoredFields, FieldStream]] = {
            name: (held, held.unchanged()) for name, held in comparison.series.items()
        }
        series["model"] = raw, raw.translated(translator, translation)
        series["quantile"] = raw, quietly(raw.translated(translators["quantile"], translation))
        two_sample = TwoSampleTest(store, comparison, config, self.device) if config.two_sample_steps else None
        further = self._further_scores(store, comparison)
        watchers: list[Watcher] = [*further.values(), *filter(None, [two_sample])]
        pictures, tallies = {name: Pictures(held.basis.cells) for name, (held, _) in series.items()}, {}
        for name, (held, batches) in series.items():
            for watcher in watchers:
                batches = watcher.watch(name, batches)
            tallies[name] = held.tally(pictures[name].watch(batches))
        sums = {name: tally.total() for name, tally in tallies.items()}

        table = estimates(tallies, comparison.names, config)
        values = {
            name: {key: cast(float, estimate.value) for key, estimate in row.items()} for name, row in table.items()
        }
        uncalibrated = raw.uncalibrated_jsd(translator, translation, sums)
        record: dict[str, Any] = {
            "scores": flat_scores(values, comparison.names.variables, uncalibrated, comparison.domains),
            "data": _describe_data(store, comparison, tallies),
            "estimates": table,
        }
        record["data"]["by_place"] = isinstance(model.translator, LocalTranslator)
        record["scores"]["steps"] = len(raw.source.steps)
        if two_sample:
            record["two_sample"] = two_sample.accuracies(translators, translation)
            record["scores"]["two_sample_accuracy"] = record["two_sample"]["model"][0]
        for name, scores in further.items():
            record[name] = scores.result()
            record["scores"] |= {key: x for key, x in record[name]["series"]["model"].items() if key in _ALSO_FLAT}
        if "sample" in model.operations:
            record["sampling"] = self._of_clips(model, "sample", store)[0]
        return record, _arrays(raw, sums, pictures)

    def _further_scores(self, store: Store, comparison: Comparison) -> dict[str, FeatureScores | RadiationScores]:
        further: dict[str, FeatureScores | RadiationScores] = {}
        if self.config.extractor:
            further["features"] = FeatureScores(self.config.extractor, comparison, self.config, self.device)
        if self.surrogate:
            further["radiation"] = RadiationScores(read_model(self.surrogate, self.device).predictor, store, comparison)
        return further


def estimates(tallies: Mapping[str, Tally], names: Names, config: EvaluationConfig) -> Estimates:
    """By series or difference, then by score. With too few blocks of time, the ends are NaN."""
    values = _scores({key: tally.total() for key, tally in tallies.items()}, names)
    blocks = min(tallies[key].block_count for key in ("identity", "reference"))
    widths = np.full(len(values), np.nan)
    if blocks >= FEWEST_BLOCKS:
        replicates = [
            list(_scores({key: t.total(repeats[t.block_count]) for key, t in tallies.items()}, names).values())
            for repeats in resamples([tally.block_count for tally in tallies.values()], config.resamples)
        ]
        widths = half_width(np.array(replicates), blocks, config.confidence)
    result: Estimates = {}
    for ((series, key), value), width in zip(values.items(), widths, strict=True):
        limits = (-np.inf, np.inf) if series in DIFFERENCES else _LIMITS.get(key.split("/")[0], (-np.inf, np.inf))
        low, high = np.clip([value - width, value + width], *limits)
        result.setdefault(series, {})[key] = Estimate(value, float(low), float(high))
    return result


def _scores(sums: Mapping[str, Sums], names: Names) -> dict[tuple[str, str], float]:
    scores: dict[str, Scores] = score_series(sums, names)
    for label, other in DIFFERENCES.items():
        scores[label] = {key: scores["model"][key] - scores[other][key] for key in _COMPARED}
    return {(series, key): value for series, named in scores.items() for key, value in named.items()}


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic(path) as aside:
        np.savez_compressed(aside, format_version=FORMAT_VERSION, **arrays)


def _describe_data(store: Store, comparison: Comparison, tallies: Mapping[str, Tally]) -> dict[str, Any]:
    return {
        "variables": {variable.name: variable.units for variable in store.schema.variables},
        "totals": list(comparison.names.totals),
        "synthetic": bool(store.synthetic),
        "notes": list(store.notes),
        "series": {
            name: {
                "domain": held.domain,
                "files": store.files[held.domain],
                "steps": len(held.source.steps),
                "blocks": tallies[name].block_count,
                "missing": 1 - float(tallies[name].total()["marginal"].sum()) / math.prod(held.source.shape),
                "grid": [int(size) for size in held.source.shape[2:]],
            }
            for name, held in comparison.series.items()
        },
    }


def _arrays(raw: ScoredFields, sums: Mapping[str, Sums], pictures: Mapping[str, Pictures]) -> dict[str, np.ndarray]:
    arrays = {
        "edges": raw.basis.scale.edges(MARGINAL_BINS),
        "logarithmic": raw.basis.scale.logarithmic,
        "wavenumbers": wavenumbers(raw.basis.side),
        "latitude_edges": LATITUDE_EDGES,
    }
    for name, total in sums.items():
        drawn = {"marginal": total["marginal"], "joint": total["joint"], "spectrum": spectrum(total)}
        arrays |= {f"{name}.{key}": array for key, array in (drawn | pictures[name].arrays()).items()}
    return arrays
