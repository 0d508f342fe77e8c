"""What the evaluation of a sampler, a filler or an autoencoder shows, in plain words."""

from collections.abc import Iterator
from math import inf

from pipeline.evaluation.results import ClipResult
from pipeline.report.wording import (
    OTHER_DATA,
    SYNTHETIC,
    VERBS,
    Outcome,
    Verdict,
    counted,
    interval,
    listing,
    number,
    outcome_of,
    series_names,
)

_NEAR_FLOOR = 3
_ASPECTS = {"jsd_distance": "distributions", "spectrum_distance": "texture", "frechet_distance": "features"}
_INSTEAD = {"blend": "linear", "anomalies": "anomalies", "flow": "flow"}
_COPYING = 0.5  # of the held-out clips' distance from the training clips
_COLLAPSED = 0.1  # of the codes


def judge_clips(result: ClipResult) -> Verdict:
    by_operation = {"sample": _of_sampler, "fill": _of_filler, "reconstruct": _of_autoencoder}
    outcome, headline, findings = by_operation[result.operation](result)
    return Verdict(outcome, headline, findings, list(_cautions(result)))


def _of_sampler(result: ClipResult) -> tuple[Outcome, str, list[str]]:
    names = series_names(result)
    ours, floor = (result.value(series, "frechet_distance") for series in ("model", "floor"))
    findings = [
        f"Their Fréchet distance from {names['reference']} is {number(ours, '#.3g')}, and that of {names['floor']} is"
        f" {number(floor, '#.3g')}."
    ]
    if (lag := result.value("model", "lag_correlation")) is not None:
        real = number(result.value("reference", "lag_correlation"), ".2f")
        findings.append(f"From one step to the next they correlate at {number(lag, '.2f')}, and real clips at {real}.")
    if ours is None or floor is None:
        return "unclear", "The held-out data are too few to judge the samples.", findings
    distances = {key: [result.value(series, key) or 0 for series in ("model", "floor")] for key in _ASPECTS}
    if far := [_ASPECTS[key] for key, (own, noise) in distances.items() if own > _NEAR_FLOOR * noise]:
        return "worse", f"The samples clearly differ from the held-out data in {listing(far)}.", findings
    return "unclear", f"The samples are within {_NEAR_FLOOR} times the noise floor of the held-out data.", findings


def _of_filler(result: ClipResult) -> tuple[Outcome, str, list[str]]:
    difference = result.estimates["model - blend"]["middle_rmse"]
    ours, blend, still = (number(result.value(series, "middle_rmse")) for series in ("model", "blend", "persistence"))
    outcome, spread = outcome_of(difference, lower_is_better=True), interval(difference, "+.3f")
    findings = [
        f"In the middle of a gap of {counted(result.data.clips.length - 2, 'step')}, its RMSE is {ours} of a"
        f" variable's spread, against {blend} for the blend and {still} for persistence."
        + (f" The difference from the blend lies in {spread}." if spread else " The gaps are too few for an interval.")
    ]
    names = series_names(result)
    others = {name: result.value(name, "middle_rmse") for name in ("anomalies", "flow") if name in names}
    findings += [f"The {names[name]} has {number(error)}." for name, error in others.items()]
    if "round_trip" in names:
        floor = number(result.value("round_trip", "middle_rmse"))
        findings.append(f"The autoencoder alone, given the true frame, has {floor}.")
    return outcome, f"The network {VERBS[outcome]} a linear blend.", findings


def _of_autoencoder(result: ClipResult) -> tuple[Outcome, str, list[str]]:
    scores, perplexity = result.scores, number(result.scores["perplexity"], ".0f")
    finding = f"It uses {number(scores['code_usage'], '.0%')} of its codes, with a perplexity of {perplexity}."
    headline = f"The autoencoder explains {number(scores['explained_variance'], '.1%')} of the held-out variance."
    return "unclear", headline, [finding]


def _cautions(result: ClipResult) -> Iterator[str]:
    if result.data.synthetic:
        yield SYNTHETIC
    if not result.data.as_trained:
        yield OTHER_DATA
    ours, theirs = (result.value(series, "nearest_training_clip") for series in ("model", "reference"))
    if ours is not None and theirs and ours < _COPYING * theirs:
        yield "The output is much nearer to training data than held-out data are. The model may be copying them."
    if (result.scores.get("code_usage") or 1) < _COLLAPSED:
        yield "Few codes are in use. Lower revive_after, or the number of codes."
    if result.operation == "fill" and not result.settings.get("instead"):
        errors = {
            name: result.value(name, "relative_rmse") or inf
            for name in ("model", *_INSTEAD)
            if name in result.estimates
        }
        if (best := min(errors, key=errors.__getitem__)) != "model":
            yield f"The {series_names(result)[best]} has a lower RMSE. To use it, give --instead {_INSTEAD[best]}."
    if result.operation == "fill" and not result.settings.get("instead") and result.settings["decoding"] == "mean":
        yield "Mean decoding gives the least error, and smoother fields than real ones. For texture, use top_k."
    if result.operation == "sample" and (result.scores["samples"] or 0) < 2 * result.features.dimensions:
        yield "The samples are few for a Fréchet distance, which is then too high for every series. Prefer KID."
