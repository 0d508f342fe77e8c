"""The flat set of scores that trials and evaluations share, and its form on a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

HEADLINE = ("score", "jsd", "emd", "joint", "spectrum", "kept", "tail", "closure")
BY_PLACE = ("place_error", "marginals", "dependence", "kept_area", "kept_local", "kept_signal")
_OF_PREDICTIONS = ("accuracy", "balanced_accuracy", "cross_entropy", "r2", "rmse", "mae", "bias")
_OF_CLIPS = (
    "score",
    "explained_variance",
    "code_usage",
    "relative_rmse",
    "middle_rmse",
    "jsd_distance",
    "spectrum_distance",
    "lag_correlation",
    "frechet_distance",
)
_RESERVED = ("duration", "epoch", "steps", "stopped_early", "format_version", "fingerprint", *BY_PLACE)


def flat_scores(
    methods: Mapping[str, Mapping[str, float]], variables: Sequence[str], uncalibrated: float, domains: Sequence[str]
) -> dict[str, float]:
    """The scores under their keys in metrics.json. `methods` has the model, the identity, floor and reference."""
    model, raw, floor = methods["model"], methods["identity"], methods["floor"]
    scores = {key: model[key] for key in HEADLINE} | {
        "mean_JSD_impr": model["jsd"],
        "mean_JSD_impr_uncalibrated": uncalibrated,
        "total improvement": sum(model[f"jsd/{name}"] > 0 for name in variables),
        "CWP_const": model.get("closure/cwp", float("nan")),
        "lag_correlation": model["lag_correlation"],
        f"lag_correlation_{domains[0]}": raw["lag_correlation"],
        f"lag_correlation_{domains[1]}": methods["reference"]["lag_correlation"],
    }
    suffixes = {"": model, "_raw": raw, "_floor": floor}
    for key in ("jsd_distance", "emd_distance", "joint_distance", "spectrum_distance"):
        scores |= {key + suffix: method[key] for suffix, method in suffixes.items()}
    taken = {*scores, *_RESERVED}
    scores |= {f"jsd/{name}" if name in taken else name: model[f"jsd/{name}"] for name in variables}
    for suffix, method in suffixes.items():
        scores |= {f"jsd_distance{suffix}/{name}": method[f"jsd_distance/{name}"] for name in variables}
    return scores


def score_table(rows: Mapping[str, Mapping[str, Any]], operation: str) -> str:
    """The headline scores of each row, less those that no row has."""
    by_target = [key for key in next(iter(rows.values())) if key.startswith(("r2/", "rmse/"))]
    of_predictions = *_OF_PREDICTIONS, *(by_target if len(by_target) > 2 else ())
    shown = {"predict": of_predictions, "translate": (*BY_PLACE[:3], *HEADLINE)}.get(operation, _OF_CLIPS)
    keys = [key for key in shown if any(scores.get(key) is not None for scores in rows.values())]
    width, widths = max(map(len, rows)), [max(10, len(key) + 2) for key in keys]
    lines = [" " * width + "".join(map(str.rjust, keys, widths))]
    for label, scores in rows.items():
        cells = ("-" if scores.get(key) is None else f"{scores[key]:.3f}" for key in keys)
        lines.append(label.ljust(width) + "".join(map(str.rjust, cells, widths)))
    return "\n".join(lines)
