"""What an evaluation shows, in plain words."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace

from pipeline.evaluation.comparisons.pooled_scores import ENOUGH_KEPT
from pipeline.evaluation.results import AdjustmentResult, AnyResult, ClipResult, PredictionResult
from pipeline.evaluation.summary import score_table
from pipeline.report.by_place.verdict import judge_places, terminal_text
from pipeline.report.clip_verdict import judge_clips
from pipeline.report.wording import (
    ASPECTS,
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

_NEAR_FLOOR = 3  # a raw distance under this many noise floors makes an improvement unstable
_POOR_TAIL = 0.1
_LAG_SLACK = 0.1
_UNEQUAL_COVER = 0.05
_MUCH_BEYOND = 0.001


def judge(result: AnyResult) -> Verdict:
    if result.operation == "predict":
        return _judge_prediction(result)
    if result.operation != "translate":
        return judge_clips(result)
    if result.by_place:
        verdict = judge_places(result.by_place)
        return replace(verdict, cautions=[*_about_the_data(result), *verdict.cautions])
    rival = "identity" if result.is_baseline else "quantile"
    outcome, headline = _headline(result, rival)
    findings = [
        _margin(result, rival),
        _by_aspect(result, rival),
        _against_floor(result),
        _time_and_weather(result),
        _two_sample(result),
    ]
    return Verdict(outcome, headline, list(filter(None, findings)), list(_cautions(result)))


def terminal_summary(result: AnyResult) -> str:
    verdict = judge(result)
    if result.operation == "translate" and result.by_place:
        return terminal_text(result.by_place, verdict, _further(result))
    rows = {
        label: {key: estimate.value for key, estimate in result.estimates[series].items()}
        for series, label in series_names(result).items()
        if series != "reference" or isinstance(result, ClipResult)
    }
    paragraphs = [f"{verdict.headline} {verdict.findings[0]}", *_further(result), *verdict.cautions]
    return "\n".join(
        [score_table(rows, result.operation), *(textwrap.fill(paragraph, 100) for paragraph in paragraphs)]
    )


def _judge_prediction(result: PredictionResult) -> Verdict:
    estimates, rival = result.estimates, series_names(result)["baseline"]
    outcome = outcome_of(estimates["model - baseline"]["score"])
    measure, form = ("accuracy", ".1%") if result.targets.classes else ("mean R²", ".3f")
    ours, theirs = (number(estimates[series]["score"].value, form) for series in ("model", "baseline"))
    cautions = [SYNTHETIC] * result.data.synthetic
    if (share := result.data.beyond_training) >= _MUCH_BEYOND:
        cautions.append(f"{share:.1%} of the input values are beyond the training range.")
    finding = f"On the test split its {measure} is {ours}, and that of {rival} is {theirs}."
    return Verdict(outcome, f"The network {VERBS[outcome]} {rival}.", [finding], cautions)


def _two_sample(result: AnyResult) -> str:
    if result.operation != "translate" or not result.two_sample:
        return ""
    names, found = series_names(result), result.two_sample
    others = listing(
        [f"{number(found[s].value, '.0%')} for {names[s]}" for s in ("quantile", "identity") if s in names]
    )
    return (
        f"A classifier tells adjusted patches from {names['reference']} with {number(found['model'].value, '.0%')}"
        f" accuracy, against {others}. 50% is chance."
    )


def _further(result: AnyResult) -> list[str]:
    """Lines for the terminal on the scores from networks, if those were taken."""
    words = {
        "frechet_distance": "Fréchet distance",
        "kid": "KID",
        "precision": "precision",
        "recall": "recall",
        "inception_score": "Inception Score",
        "radiative_error": "radiative error (W m-2)",
    }
    found = [f"{label} {number(result.scores[key], '#.3g')}" for key, label in words.items() if key in result.scores]
    return list(filter(None, [_two_sample(result), ", ".join(found)]))


def _rival_name(rival: str) -> str:
    return "quantile mapping" if rival == "quantile" else "the unadjusted input"


def _headline(result: AdjustmentResult, rival: str) -> tuple[Outcome, str]:
    subject, name = "The network" if rival == "quantile" else "Quantile mapping", _rival_name(rival)
    difference, gain = (result.estimates[f"model - {other}"]["score"] for other in (rival, "identity"))
    outcome = outcome_of(difference)
    if outcome == "worse":
        return outcome, f"{subject} does not beat {name}: it is worse."
    if outcome == "better" and outcome_of(gain) != "better":
        return "unclear", f"{subject} beats {name}, but does not clearly beat the unadjusted input."
    if outcome == "better":
        return outcome, f"{subject} beats {name}."
    if (difference.value or 0) <= 0:
        return outcome, f"{subject} does not beat {name}."
    if difference.low is None:
        return outcome, f"{subject} scores above {name}, but the test data are too few to show that it is better."
    return outcome, f"{subject} does not clearly beat {name}."


def _margin(result: AdjustmentResult, rival: str) -> str:
    estimates = result.estimates
    ours, theirs, difference = (estimates[series]["score"] for series in ("model", rival, f"model - {rival}"))
    spread = interval(difference, "+.3f")
    return (
        f"On the test split it scores {number(ours[0])} against {number(theirs[0])}, a difference of "
        f"{number(difference.value, '+.3f')}"
        + (f" ({100 * result.settings['confidence']:g}% interval {spread})." if spread else ".")
    )


def _aspects(result: AdjustmentResult, other: str) -> dict[Outcome, list[str]]:
    """The aspects that have an interval, by how the model compares with `other`."""
    grouped: dict[Outcome, list[str]] = {"better": [], "worse": [], "unclear": []}
    for key, words in ASPECTS.items():
        if (difference := result.estimates[f"model - {other}"][key]).low is not None:
            grouped[outcome_of(difference)].append(words)
    return grouped


def _by_aspect(result: AdjustmentResult, rival: str) -> str:
    phrases = {"better": "better in", "worse": "worse in", "unclear": "not distinguishable in"}
    parts = [f"{phrases[outcome]} {listing(words)}" for outcome, words in _aspects(result, rival).items() if words]
    return f"Against {_rival_name(rival)} it is {'; '.join(parts)}." if parts else ""


def _against_floor(result: AdjustmentResult) -> str:
    names, aspects = series_names(result), _aspects(result, "floor")
    ours, floor = (result.estimates[series]["score"].value for series in ("model", "floor"))
    sentences = [f"A score of 1 is a perfect match, but sampling noise holds even {names['floor']} to {number(floor)}."]
    if ours is not None and floor is not None and ours > floor:
        sentences.append("A higher score comes by chance, or from weather that the two sides share.")
    if aspects["worse"]:
        sentences.append(f"The adjusted fields fall short of that noise floor in {listing(aspects['worse'])}.")
    if reached := aspects["better"] + aspects["unclear"]:
        sentences.append(f"In {listing(reached)}, a test of this size shows no error beyond sampling noise.")
    return " ".join(sentences)


def _time_and_weather(result: AdjustmentResult) -> str:
    names, scores = series_names(result), result.scores
    sentences = []
    if scores["kept"] is not None:
        sentences.append(f"The adjusted weather correlates with the input's at {number(scores['kept'])}.")
    if scores["lag_correlation"] is not None:
        lag = [number(result.estimates[s]["lag_correlation"].value, ".2f") for s in ("model", "identity", "reference")]
        sentences.append(
            f"From one time step to the next, the adjusted fields correlate at {lag[0]}, "
            f"{names['identity']} at {lag[1]} and {names['reference']} at {lag[2]}."
        )
    return " ".join(sentences)


def _about_the_data(result: AdjustmentResult) -> Iterator[str]:
    if result.data.synthetic:
        yield SYNTHETIC
    if not result.data.as_trained:
        yield f"{OTHER_DATA} Quantile mapping was fitted to the present data."


def _cautions(result: AdjustmentResult) -> Iterator[str]:
    data, scores, estimates = result.data, result.scores, result.estimates
    yield from _about_the_data(result)
    if data.by_place:
        yield (
            "The model is fitted by place, but too few years are held out to score it so. These scores pool all cells "
            "and seasons, and do not show its errors in single cells, nor in the dependence between distant ones."
        )
    if estimates["model - identity"]["score"].low is None:
        blocks = min(data.series[key].blocks for key in ("identity", "reference"))
        yield (
            f"The test split has {counted(blocks, 'block')} of time, too few for intervals, so any difference may be "
            "chance. Give more data, or raise test_share."
        )
    own, other = (data.series[key] for key in ("identity", "reference"))
    if abs(own.missing - other.missing) > _UNEQUAL_COVER:
        yield (
            f"{own.missing:.0%} of {own.domain} is missing, and {other.missing:.0%} of {other.domain}. "
            "Distributions take all the cells that each side has, so part of their distance may be one of coverage."
        )
    if scores["kept"] is not None and scores["kept"] < ENOUGH_KEPT:
        yield f"The adjustment changes the weather: kept is {number(scores['kept'])}, under {ENOUGH_KEPT}."
    if unstable := _near_floor(result):
        yield (
            f"The input was already within {_NEAR_FLOOR} times the noise floor in {listing(unstable)}. "
            "Improvements are unstable there, so read the absolute distances."
        )
    if tails := [name for name in data.variables if _poor_tail(result, name)]:
        yield f"The 99.9th percentile of {listing(tails)} is off by over {_POOR_TAIL:.0%} of the range."
    if restless := [name for name in data.variables if _flickers(result, name)]:
        yield (
            f"In {listing(restless)}, the adjusted fields change faster from step to step than either side's own. "
            "If that matters, raise noise_memory."
        )


def _near_floor(result: AdjustmentResult) -> list[str]:
    raw, floor = (result.estimates[series] for series in ("identity", "floor"))
    keys = {f"{key}_distance": ASPECTS[key] for key in ("spectrum", "joint")}
    keys |= {f"jsd_distance/{name}": f"the distribution of {name}" for name in result.data.variables}
    pairs = {words: (raw[key].value, floor[key].value) for key, words in keys.items()}
    return [words for words, (a, b) in pairs.items() if a is not None and b is not None and a <= _NEAR_FLOOR * b]


def _poor_tail(result: AdjustmentResult, name: str) -> bool:
    """Whether the error of a variable's 99.9th percentile is large, and more than sampling explains."""
    (error, least, _), (noise, _, _) = (result.estimates[series][f"tail/{name}"] for series in ("model", "floor"))
    return (error or 0) > max(_POOR_TAIL, noise or 0) and least != 0


def _flickers(result: AdjustmentResult, name: str) -> bool:
    lag, *natural = (result.value(s, f"lag_correlation/{name}") for s in ("model", "identity", "reference"))
    return lag is not None and all(own is not None and lag < own - _LAG_SLACK for own in natural)
