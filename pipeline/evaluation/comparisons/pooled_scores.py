"""The pooled scores: distances between the sums of a series and of its reference, and their improvement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pipeline.evaluation.bootstrap import SeriesScores
from pipeline.evaluation.statistics.tally import CommonBasis, Sums
from pipeline.metrics.correlation import correlation
from pipeline.metrics.distances import earth_movers, improvement, jensen_shannon, mean_of_defined, ratio
from pipeline.metrics.histograms import MARGINAL_BINS, quantiles
from pipeline.metrics.spectra import spectral_distance, wavenumbers

Measures = dict[str, np.ndarray]  # each has a value per variable, per pair of variables or per sum

DISTANCES = ("jsd", "emd", "joint", "spectrum")
ENOUGH_KEPT = 0.95
_TAIL_LEVELS = np.array([0.001, 0.999])


@dataclass(frozen=True)
class MeasureNames:
    variables: Sequence[str]
    totals: Sequence[str] = ()

    @property
    def pairs(self) -> list[str]:
        return [f"{first},{second}" for first, second in combinations(self.variables, 2)]

    def of(self, measure: str) -> Sequence[str]:
        if measure.startswith(("emd", "joint")):
            return self.pairs
        return self.totals if measure == "closure" else self.variables


def spectrum(sums: Sums) -> np.ndarray:
    return ratio(sums["power"], sums["maps"][:, None])


def curves(sums: Mapping[str, Sums], basis: CommonBasis) -> dict[str, np.ndarray]:
    """The histograms and spectra of each series, with their axes, for a report to draw."""
    scale = basis.scale
    arrays = {
        "edges": scale.edges(MARGINAL_BINS),
        "logarithmic": scale.logarithmic,
        "wavenumbers": wavenumbers(basis.side),
    }
    for name, own in sums.items():
        arrays |= {
            f"{name}.marginal": own["marginal"],
            f"{name}.joint": own["joint"],
            f"{name}.spectrum": spectrum(own),
        }
    return arrays


def describe(sums: Sums) -> Measures:
    """The measures that need no reference."""
    return {
        "mean": ratio(*sums["area"]),
        "p99.9": quantiles(sums["fine"], _TAIL_LEVELS)[:, 1],
        "zeros": ratio(sums["zeros"], sums["marginal"].sum(axis=1)),
        "lag_correlation": correlation(sums["lag_places"], sums["lag_products"]),
        "closure": np.sqrt(ratio(*sums["residuals"])),
    }


def measure(sums: Sums, reference: Sums) -> Measures:
    """The description of a series, and its distances from `reference`."""
    own = describe(sums)
    low, high = quantiles(reference["fine"], _TAIL_LEVELS).T
    if "kept_places" in sums:
        own["kept"] = correlation(sums["kept_places"], sums["kept_products"])
    return own | {
        "jsd_distance": jensen_shannon(sums["marginal"], reference["marginal"]),
        "emd_distance": earth_movers(sums["emd"], reference["emd"]),
        "joint_distance": jensen_shannon(sums["joint"], reference["joint"]),
        "spectrum_distance": spectral_distance(spectrum(sums), spectrum(reference)),
        "tail": ratio(np.abs(own["p99.9"] - high), high - low),
        "bias": own["mean"] - ratio(*reference["area"]),
    }


def named(measures: Measures, names: MeasureNames) -> dict[str, float]:
    """Each value as `measure/name`, and under `measure` the worst or the mean of those that share a unit."""
    scores = {}
    for key, values in measures.items():
        if key in ("tail", "closure"):
            scores[key] = float(np.fmax.reduce(values, initial=np.nan))
        elif key not in ("mean", "p99.9", "zeros", "bias"):
            scores[key] = mean_of_defined(values)
        scores |= {f"{key}/{name}": float(value) for name, value in zip(names.of(key), values, strict=True)}
    return scores


def compare(measures: Measures, raw: Measures, names: MeasureNames) -> dict[str, float]:
    """Every score of a series whose measures before adjusting were `raw`."""
    gains = {key: improvement(measures[f"{key}_distance"], raw[f"{key}_distance"]) for key in DISTANCES}
    scores = named(gains | measures, names)
    pooled = {
        key: float(improvement(scores[f"{key}_distance"], mean_of_defined(raw[f"{key}_distance"])))
        for key in ("jsd", "joint", "spectrum")
    }
    # Pooled ratios, unlike means of ratios, are not upset by a variable that was right to begin with.
    skill = mean_of_defined(list(pooled.values()))
    if np.isnan(skill):  # the input was perfect, so all that counts is the harm done
        skill = -mean_of_defined([scores[f"{key}_distance"] for key in pooled])
    return scores | {
        "joint": pooled["joint"],
        "spectrum": pooled["spectrum"],
        "score": skill - weather_penalty(scores.get("kept", np.nan)),
    }


def score_series(sums: Mapping[str, Sums], names: MeasureNames) -> SeriesScores:
    """The scores of each series against the one named "reference", relative to the one named "identity"."""
    reference = sums["reference"]
    measures = {key: measure(series, reference) for key, series in sums.items() if key != "reference"}
    if "floor" in measures:  # other observations have no input
        measures["floor"].pop("kept", None)
    scores = {key: compare(series, measures["identity"], names) for key, series in measures.items()}
    return scores | {"reference": named(describe(reference), names)}


def weather_penalty(kept: float) -> float:
    """What a score loses for weather that is not kept: from 0 up to 1, which is all that a perfect match earns."""
    return 0.0 if np.isnan(kept) else 1 - float(np.clip(kept / ENOUGH_KEPT, 0, 1)) ** 4
