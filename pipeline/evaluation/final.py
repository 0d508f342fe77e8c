"""Score a model on the test split, beside no translation, quantile mapping and the noise floor."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.store import Store
from pipeline.evaluation.comparison import Comparison, Side, compare_on, open_model, quietly
from pipeline.evaluation.intervals import estimates
from pipeline.evaluation.pictures import LATITUDE_EDGES, Pictures
from pipeline.evaluation.records import FORMAT_VERSION
from pipeline.evaluation.summary import flat_scores
from pipeline.files import atomic
from pipeline.metrics.bootstrap import MOST_BLOCKS
from pipeline.metrics.histograms import MARGINAL_BINS
from pipeline.metrics.scores import spectrum
from pipeline.metrics.spectra import wavenumbers
from pipeline.metrics.tally import Sums, Tally
from pipeline.models.quantile.mapping import quantile_mapping


def evaluate(
    model_path: Path, store_path: Path, translation: TranslationConfig, config: EvaluationConfig, runtime: RuntimeConfig
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The scores with what they were measured on, and the arrays that a report draws."""
    started = time.monotonic()
    with Store(store_path) as store:
        model = open_model(model_path, store.schema, runtime)
        comparison = compare_on(store, "test", translation.direction, MOST_BLOCKS)
        raw = comparison.raw
        baseline = raw.translated(quantile_mapping(store), translation)
        series = {name: (side, side.unchanged()) for name, side in comparison.sides.items()}
        series |= {"model": (raw, raw.translated(model.translator, translation)), "quantile": (raw, quietly(baseline))}
        pictures = {name: Pictures(side.ruler.cells) for name, (side, _) in series.items()}
        tallies = {name: side.tally(pictures[name].watch(batches)) for name, (side, batches) in series.items()}
        sums = {name: tally.total() for name, tally in tallies.items()}
        uncalibrated = raw.uncalibrated_jsd(model.translator, translation, sums)
        data = _describe_data(store, comparison, tallies)

    table = estimates(tallies, comparison.names, config)
    values = {name: {key: estimate[0] for key, estimate in row.items()} for name, row in table.items()}
    scores = flat_scores(values, comparison.names.variables, uncalibrated, comparison.domains)
    record = {
        "scores": scores
        | {"epoch": model.epoch, "steps": len(raw.source.steps), "duration": time.monotonic() - started},
        "model": {"family": model.family, "epoch": model.epoch, "settings": model.settings},
        "data": data,
        "settings": translation.plain() | config.plain(),
        "estimates": table,
    }
    return record, _arrays(raw, sums, pictures)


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
                "domain": side.domain,
                "label": store.labels[side.domain],
                "steps": len(side.source.steps),
                "blocks": tallies[name].block_count,
                "missing": 1 - float(tallies[name].total()["marginal"].sum()) / math.prod(side.source.shape),
                "grid": [int(size) for size in side.source.shape[2:]],
            }
            for name, side in comparison.sides.items()
        },
    }


def _arrays(raw: Side, sums: Mapping[str, Sums], pictures: Mapping[str, Pictures]) -> dict[str, np.ndarray]:
    arrays = {
        "edges": raw.ruler.scale.edges(MARGINAL_BINS),
        "logarithmic": raw.ruler.scale.logarithmic,
        "wavenumbers": wavenumbers(raw.ruler.side),
        "latitude_edges": LATITUDE_EDGES,
    }
    for name, total in sums.items():
        drawn = {"marginal": total["marginal"], "joint": total["joint"], "spectrum": spectrum(total)}
        arrays |= {f"{name}.{key}": array for key, array in (drawn | pictures[name].arrays()).items()}
    return arrays
