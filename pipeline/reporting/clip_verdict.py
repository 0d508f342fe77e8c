"""What the evaluation of a sampler, a filler or an autoencoder shows, in plain words."""

from collections.abc import Iterator

from pipeline.reporting.outcome import OTHER_DATA, SYNTHETIC, VERBS, Outcome, Verdict, outcome_of
from pipeline.reporting.wording import Record, counted, interval, listing, number, series_names

_NEAR_FLOOR = 3
_ASPECTS = {"jsd_distance": "distributions", "spectrum_distance": "texture", "frechet_distance": "features"}
_COPYING = 0.5  # of the held-out clips' distance from the training clips
_COLLAPSED = 0.1  # of the codes


def judge_clips(record: Record) -> Verdict:
    by_operation = {"sample": _of_sampler, "fill": _of_filler, "reconstruct": _of_autoencoder}
    outcome, headline, findings = by_operation[record["operation"]](record)
    return Verdict(outcome, headline, findings, list(_cautions(record)))


def _value(record: Record, series: str, key: str) -> float | None:
    return record["estimates"][series].get(key, [None])[0]


def _of_sampler(record: Record) -> tuple[Outcome, str, list[str]]:
    names = series_names(record)
    ours, floor = (_value(record, series, "frechet_distance") for series in ("model", "floor"))
    findings = [
        f"Their Fréchet distance from {names['reference']} is {number(ours, '#.3g')}, and that of {names['floor']} is"
        f" {number(floor, '#.3g')}."
    ]
    if (lag := _value(record, "model", "lag_correlation")) is not None:
        real = number(_value(record, "reference", "lag_correlation"), ".2f")
        findings.append(f"From one step to the next they correlate at {number(lag, '.2f')}, and real clips at {real}.")
    if ours is None or floor is None:
        return "unclear", "The held-out data are too few to judge the samples.", findings
    distances = {key: [_value(record, series, key) or 0 for series in ("model", "floor")] for key in _ASPECTS}
    if far := [_ASPECTS[key] for key, (own, noise) in distances.items() if own > _NEAR_FLOOR * noise]:
        return "worse", f"The samples clearly differ from the held-out data in {listing(far)}.", findings
    return "unclear", f"The samples are within {_NEAR_FLOOR} times the noise floor of the held-out data.", findings


def _of_filler(record: Record) -> tuple[Outcome, str, list[str]]:
    difference = record["estimates"]["model - blend"]["middle_rmse"]
    ours, blend, still = (number(_value(record, series, "middle_rmse")) for series in ("model", "blend", "persistence"))
    outcome, spread = outcome_of(difference, lower_is_better=True), interval(difference, "+.3f")
    findings = [
        f"In the middle of a gap of {counted(record['data']['clips']['length'] - 2, 'step')}, its RMSE is {ours} of a"
        f" variable's spread, against {blend} for the blend and {still} for persistence."
        + (f" The difference from the blend lies in {spread}." if spread else " The gaps are too few for an interval.")
    ]
    if (floor := _value(record, "round_trip", "middle_rmse")) is not None:
        findings.append(f"The autoencoder alone, given the true frame, has {number(floor)}.")
    return outcome, f"The network {VERBS[outcome]} a linear blend.", findings


def _of_autoencoder(record: Record) -> tuple[Outcome, str, list[str]]:
    scores = record["scores"]
    finding = f"It uses {scores['code_usage']:.0%} of its codes, with a perplexity of {scores['perplexity']:.0f}."
    headline = f"The autoencoder explains {number(scores['explained_variance'], '.1%')} of the held-out variance."
    return "unclear", headline, [finding]


def _cautions(record: Record) -> Iterator[str]:
    if record["data"]["synthetic"]:
        yield SYNTHETIC
    if not record["data"]["as_trained"]:
        yield OTHER_DATA
    ours, theirs = (_value(record, series, "nearest_training_clip") for series in ("model", "reference"))
    if ours is not None and theirs and ours < _COPYING * theirs:
        yield "The output is much nearer to training data than held-out data are. The model may be copying them."
    if record["scores"].get("code_usage", 1) < _COLLAPSED:
        yield "Few codes are in use. Lower revive_after, or the number of codes."
    if record["operation"] == "fill" and record["settings"]["decoding"] == "mean":
        yield "Mean decoding gives the least error, and smoother fields than real ones. For texture, use top_k."
    if record["operation"] == "sample" and record["scores"]["samples"] < 2 * record["features"]["dimensions"]:
        yield "The samples are few for a Fréchet distance, which is then too high for every series. Prefer KID."
