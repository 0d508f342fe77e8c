"""What the scores by place show, in plain words. All of them are errors, so a difference below zero is a gain."""

import textwrap
from collections.abc import Iterator, Sequence

from pipeline.evaluation.results import Estimate, PlaceResult
from pipeline.metrics.bootstrap import FEWEST_BLOCKS
from pipeline.reporting.wording import Outcome, Verdict, counted, interval, listing, number, outcome_of, units_text

LITTLE_KEPT = 0.7
NOTABLE = 1.1  # times the other error, for a score to be named; among dozens of scores some differ by chance
_SUMMARIES = {"marginals": "the distributions", "dependence": "dependence"}
_FEW_YEARS = 8
_LOST = 0.001
_MOST_NAMED = 6


def judge_places(result: PlaceResult) -> Verdict:
    """Of several models, the headline is on the one with the least error among those that keep the weather."""
    ranked = sorted(result.models, key=lambda m: (_loses_weather(result, m), _value(result, m, "overall")))
    outcome, headline = _headline(result, ranked[0])
    findings = [_summaries(result, ranked), _against_rival(result, ranked[0])]
    findings += [_what_got_worse(result, model) for model in ranked] + [_signal(result, model) for model in ranked]
    return Verdict(outcome, _capital(headline), list(filter(None, findings)), list(_cautions(result)))


def terminal_text(result: PlaceResult, verdict: Verdict, further: Sequence[str] = ()) -> str:
    labels = {series: label for series, label in result.about.labels.items() if series != "reference"}
    width, columns = max(map(len, labels.values())), {"marginals": "distributions", "dependence": "dependence"}
    table = [" " * width + "".join(title.rjust(15) for title in columns.values())] + [
        label.ljust(width) + "".join(number(_value(result, series, key), ".2f").rjust(15) for key in columns)
        for series, label in labels.items()
    ]
    paragraphs = [f"{_scale(result)} {verdict.headline}", *verdict.findings[1:], *further, *verdict.cautions]
    return "\n".join([*table, *(textwrap.fill(paragraph, 100) for paragraph in paragraphs)])


def _scale(result: PlaceResult) -> str:
    return f"Errors are taken cell by cell, and 1 is as good as {result.about.labels['floor']}."


def _value(result: PlaceResult, series: str, key: str) -> float:
    value = result.estimates[series].get(key, Estimate()).value
    return float("nan") if value is None else value


def _capital(sentence: str) -> str:
    """A file's name stays as it is."""
    return sentence[0].upper() + sentence[1:] if sentence.startswith(("the ", "quantile ", "pooled ")) else sentence


def _outcome(result: PlaceResult, model: str, other: str, key: str) -> Outcome:
    return outcome_of(result.estimates[f"{model} - {other}"][key], lower_is_better=True)


def _least_kept(result: PlaceResult, model: str) -> tuple[float, str]:
    """A variable that never varies has no weather to keep."""
    kept = ((result.estimates[model][f"kept/{name}"].value, name) for name in result.variables)
    return min(((value, name) for value, name in kept if value is not None), default=(0.0, "every variable"))


def _loses_weather(result: PlaceResult, model: str) -> bool:
    return _least_kept(result, model)[0] < LITTLE_KEPT


def _headline(result: PlaceResult, model: str) -> tuple[Outcome, str]:
    name, over_raw = result.about.labels[model], _outcome(result, model, "identity", "overall")
    has_rival = "quantile" in result.about.labels
    simpler = " Use quantile mapping by cell, which is simpler." * has_rival
    if _loses_weather(result, model):
        return "worse", f"{name} does not keep the weather of its input.{simpler}"
    if result.estimates[f"{model} - identity"]["overall"].low is None:
        return "unclear", f"the scored years are too few to tell whether {name} helps.{simpler}"
    if has_rival and not _value(result, "quantile", "overall") < _value(result, "identity", "overall"):
        simpler = " Quantile mapping does not help either."
    if over_raw == "worse":
        return "worse", f"{name} is worse than its input.{simpler}"
    if over_raw == "unclear":
        return "unclear", f"{name} does not clearly improve on its input.{simpler}"
    if not has_rival:
        return "better", f"{name} improves on its input."
    outcome = _outcome(result, model, "quantile", "overall")
    weaker = [words for key, words in _SUMMARIES.items() if _outcome(result, model, "quantile", key) == "worse"]
    if outcome == "better" and weaker:
        return "unclear", f"{name} beats quantile mapping overall, but is worse in {listing(weaker)}."
    if outcome == "better":
        return outcome, f"{name} beats quantile mapping."
    return (
        outcome,
        f"{name} {'is worse than' if outcome == 'worse' else 'does not clearly beat'} quantile mapping.{simpler}",
    )


def _summaries(result: PlaceResult, models: list[str]) -> str:
    labels = result.about.labels
    shown = [series for series in (*models, "quantile", "identity") if series in labels]
    sentences = [
        f"In {words}, the error is "
        + listing([f"{number(_value(result, series, key), '.2f')} for {labels[series]}" for series in shown])
        + "."
        for key, words in _SUMMARIES.items()
    ]
    return " ".join([_scale(result), *sentences])


def _against_rival(result: PlaceResult, model: str) -> str:
    rival = "quantile" if "quantile" in result.about.labels else "identity"
    differences, labels = result.estimates[f"{model} - {rival}"], result.about.labels
    if differences["overall"].low is None:
        return ""
    phrases = {"better": "better", "worse": "worse", "unclear": "not distinguishable"}
    parts = [
        f"{phrases[_outcome(result, model, rival, key)]} in {words} ({interval(differences[key], '+.2f')})"
        for key, words in _SUMMARIES.items()
        if differences[key].low is not None
    ]
    return (
        f"Against {labels[rival]}, {labels[model]} is {listing(parts)}."
        f" Those are {100 * result.confidence:g}% intervals of the difference."
    )


def worse_than(result: PlaceResult, model: str, other: str) -> list[str]:
    """The scores in which a model is clearly and notably worse, and above the floor. The worst comes first."""
    excess = {}
    for key, label in result.scores.items():
        difference = result.estimates[f"{model} - {other}"].get(key)
        if difference and label.group not in ("weather", "signal") and (difference.low is None or difference.low > 0):
            ours, theirs, floor = (_value(result, series, key) for series in (model, other, "floor"))
            if ours > NOTABLE * max(theirs, floor):
                excess[key] = max(theirs, floor) / ours
    return sorted(excess, key=excess.__getitem__)


def _what_got_worse(result: PlaceResult, model: str) -> str:
    labels = result.about.labels

    def named(keys: list[str], other: str) -> str:
        def amounts(key: str) -> str:
            ours, theirs = (number(_value(result, series, key), "#.2g") for series in (model, other))
            units = result.scores[key].units
            return f"{ours} against {theirs}" + (f" {units_text(units)}" if units not in ("", "1") else "")

        more = [f"{len(keys) - _MOST_NAMED} more"] * (len(keys) > _MOST_NAMED)
        return listing([f"{result.scores[key].title} ({amounts(key)})" for key in keys[:_MOST_NAMED]] + more)

    if harmed := worse_than(result, model, "identity"):
        text = f"What got worse: {labels[model]} has larger errors than its input in {named(harmed, 'identity')}."
    else:
        text = f"No score of {labels[model]} got clearly worse than its input's."
    if "quantile" in labels and (behind := worse_than(result, model, "quantile")):
        text += f" It is behind quantile mapping in {named(behind, 'quantile')}."
    return text


def _signal(result: PlaceResult, model: str) -> str:
    changes = [
        f"{number(_value(result, model, key), '#.2g')} {units_text(result.scores[key].units)} for {name}"
        for name in result.variables
        if (key := f"signal/{name}") in result.scores
    ]
    subject = result.about.labels[model]
    return (
        f"In a typical cell, {subject} alters the simulated change of the mean by {listing(changes)}."
        if changes
        else ""
    )


def _cautions(result: PlaceResult) -> Iterator[str]:
    yield from result.about.cautions
    if (years := min(result.years["identity"], result.years["reference"])) < FEWEST_BLOCKS:
        yield f"With {counted(years, 'scored year')} there are no intervals, so any difference may be chance."
    elif years < _FEW_YEARS:
        yield f"With {years} scored years only large errors stand out. --holdout-period can name more."
    for model in result.models:
        name, (kept, variable) = result.about.labels[model], _least_kept(result, model)
        if kept < LITTLE_KEPT:
            yield (
                f"The area mean of {variable} in {name} correlates with its input's at only {number(kept, '.2f')}."
                " Fields that ignore their input can score well, and are no adjustment of it."
            )
        if result.lost[model] > _LOST:
            yield _capital(f"{name} lacks {result.lost[model]:.1%} of its input's values, which are not scored.")
    if result.stride > 1:
        yield f"The record is large, so one cell in {result.stride} is scored along each side of the grid."
