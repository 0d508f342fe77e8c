"""Every score of an evaluation, with its interval."""

from collections.abc import Mapping

import numpy as np

from pipeline.config.evaluation import EvaluationConfig
from pipeline.metrics.bootstrap import FEWEST_BLOCKS, half_width, resamples
from pipeline.metrics.scores import DISTANCES, Names, Scores, score_series
from pipeline.metrics.tally import Sums, Tally

Estimate = tuple[float, float, float]  # the value, and the ends of its interval

# Differences are resampled as such: both methods see the same blocks, so much of their noise cancels.
DIFFERENCES = {"model - quantile": "quantile", "model - identity": "identity", "model - floor": "floor"}
_COMPARED = ("score", *DISTANCES)
_LIMITS = {
    **dict.fromkeys(_COMPARED, (-np.inf, 1)),
    **dict.fromkeys(("tail", "closure", *(f"{key}_distance" for key in DISTANCES)), (0, np.inf)),
    **dict.fromkeys(("kept", "lag_correlation"), (-1, 1)),
    "zeros": (0, 1),
}


def estimates(tallies: Mapping[str, Tally], names: Names, config: EvaluationConfig) -> dict[str, dict[str, Estimate]]:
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
    result: dict[str, dict[str, Estimate]] = {}
    for ((series, key), value), width in zip(values.items(), widths, strict=True):
        limits = (-np.inf, np.inf) if series in DIFFERENCES else _LIMITS.get(key.split("/")[0], (-np.inf, np.inf))
        low, high = np.clip([value - width, value + width], *limits)
        result.setdefault(series, {})[key] = value, float(low), float(high)
    return result


def _scores(sums: Mapping[str, Sums], names: Names) -> dict[tuple[str, str], float]:
    scores: dict[str, Scores] = score_series(sums, names)
    for label, other in DIFFERENCES.items():
        scores[label] = {key: scores["model"][key] - scores[other][key] for key in _COMPARED}
    return {(series, key): value for series, named in scores.items() for key, value in named.items()}
