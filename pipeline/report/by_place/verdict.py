"""What the scores by place show, in three sentences. All of them are errors, so a difference below zero is a gain."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.evaluation.results import Estimate, PlaceResult
from pipeline.report.wording import VERBS, Outcome, Verdict, counted, listing, number, outcome_of, units_text

LITTLE_KEPT = 0.7
NOTABLE = 1.1  # times the other error, for a score to be named; among dozens of scores some differ by chance
MARGIN = 1.05  # times the other error, for two summaries to differ at all
LARGE = 1.5  # times the floor, for a bias that remains
GROSS = 2.0  # times the other error, at which an extreme counts although its interval is wide
RUINED = 3.0  # floors
SUMMARIES = {"marginals": "distributions", "dependence": "dependence", "extremes": "extremes"}
_FEW_YEARS = 8
_LOST = 0.001


class Fault(NamedTuple):
    """A flaw for which the verdict does not call a method better, however good its averages are."""

    clause: str  # completes "but …"
    sentence: str  # with the figures


def judge_places(result: PlaceResult) -> Verdict:
    """The verdict. With several methods, its headline ranks all, and the rest is on the best of the user's."""
    ranked = sorted(scored_series(result), key=lambda each: (_loses_weather(result, each), _rank_of(result, each)))
    ranked.remove("floor")
    best = next(series for series in ranked if series in result.models)
    faults = list(_faults(result, best))
    outcome, judgement = _judgement(result, best, faults)
    sentences = [_capital(judgement), *(fault.sentence for fault in faults[:1])]
    if not faults or faults[0].sentence == _worst_place(result, best):
        sentences.append(_weakness(result, best))
    sentences += filter(None, [_worst_place(result, best)])
    if len(result.models) > 1:
        sentences.insert(0, f"From best to worst: {listing([result.about.labels[series] for series in ranked])}.")
    of_others = [
        f"{result.about.labels[model]} {listing(clauses[:3])}."
        for model in result.models
        if model != best and (clauses := list(dict.fromkeys(fault.clause for fault in _faults(result, model))))
    ]
    return Verdict(outcome, sentences[0], sentences[1:3], [*of_others, *_cautions(result)])


def scored_series(result: PlaceResult) -> dict[str, str]:
    return {series: label for series, label in result.about.labels.items() if series != "reference"}


def summary_columns(result: PlaceResult) -> dict[str, str]:
    """The titles of those summaries that these data have."""
    titles = SUMMARIES | {"overall": "overall", "training": "training bias"}
    return {key: title for key, title in titles.items() if result.estimates["model"][key].value is not None}


def terminal_text(result: PlaceResult, verdict: Verdict, further: Sequence[str] = ()) -> str:
    columns = summary_columns(result)
    rows = [["", *columns.values(), "worst place"]]
    for series, label in scored_series(result).items():
        worst = result.worst[series].error if series in result.worst else None
        rows.append([label, *(number(x, ".2f") for x in (*(_value(result, series, key) for key in columns), worst))])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    scale = f"These are errors, and 1 is as good as {result.about.labels['floor']}."
    above, below = (
        [verdict.headline, *verdict.findings],
        [scale, result.about.scored_years, *further, *verdict.cautions],
    )
    return "\n".join([*map(_filled, above), "", *table, "", *map(_filled, below)])


def worse_than(result: PlaceResult, model: str, other: str) -> list[str]:
    """The scores in which a model is clearly and notably worse, and above the floor. The worst comes first."""
    excess = {}
    for key, label in result.scores.items():
        if (difference := result.estimates[f"{model} - {other}"].get(key)) and label.group not in ("weather", "signal"):
            ours, theirs, floor = (_value(result, series, key) for series in (model, other, "floor"))
            is_clear = difference.low is None or difference.low > 0
            factor = NOTABLE if is_clear else GROSS if label.group == "extremes" else float("inf")
            if ours > factor * max(theirs, floor):
                excess[key] = max(theirs, floor) / ours
    return sorted(excess, key=excess.__getitem__)


def _filled(paragraph: str) -> str:
    return textwrap.fill(paragraph, 100)


def _value(result: PlaceResult, series: str, key: str) -> float:
    value = result.estimates[series].get(key, Estimate()).value
    return float("nan") if value is None else value


def _rank_of(result: PlaceResult, series: str) -> float:
    value = result.estimates[series]["overall"].value
    return float("inf") if value is None else value


def _capital(sentence: str) -> str:
    """The sentence with a capital letter, unless it starts with a file's name."""
    return sentence[0].upper() + sentence[1:] if sentence.startswith(("the ", "quantile ", "pooled ")) else sentence


def _outcome(result: PlaceResult, model: str, other: str, key: str) -> Outcome:
    ours, theirs = (_value(result, series, key) for series in (model, other))
    if max(ours, theirs) < MARGIN * min(ours, theirs):
        return "unclear"
    return outcome_of(result.estimates[f"{model} - {other}"][key], lower_is_better=True)


def _references(result: PlaceResult) -> dict[str, str]:
    names = {"identity": "its input", "quantile": "quantile mapping"}
    return {series: name for series, name in names.items() if series in result.about.labels}


def _least_kept(result: PlaceResult, model: str) -> tuple[float, str]:
    """The lowest correlation of an area mean with the input's, and its variable. Constant ones are left out."""
    kept = ((result.estimates[model][f"kept/{name}"].value, name) for name in result.variables)
    return min(((value, name) for value, name in kept if value is not None), default=(0.0, "every variable"))


def _loses_weather(result: PlaceResult, series: str) -> bool:
    return series in result.models and _least_kept(result, series)[0] < LITTLE_KEPT


def _judgement(result: PlaceResult, model: str, faults: Sequence[Fault]) -> tuple[Outcome, str]:
    name, over_raw = result.about.labels[model], _outcome(result, model, "identity", "overall")
    has_rival = "quantile" in result.about.labels
    rival_helps = has_rival and _value(result, "quantile", "overall") < _value(result, "identity", "overall")
    advice = ", so use quantile mapping by cell." if rival_helps else "."
    if _loses_weather(result, model):
        return "worse", f"{name} does not keep the weather of its input{advice}"
    if result.estimates[f"{model} - identity"]["overall"].low is None:
        return "unclear", f"the scored years are too few to tell whether {name} helps."
    if over_raw != "better":
        verb = "is worse than" if over_raw == "worse" else "does not clearly improve on"
        return over_raw, f"{name} {verb} its input{advice}"
    if has_rival and (outcome := _outcome(result, model, "quantile", "overall")) != "better":
        return outcome, f"{name} {VERBS[outcome]} quantile mapping by cell, so use that."
    praise = f"{name} beats quantile mapping" if has_rival else f"{name} improves on its input"
    rival = "quantile" if has_rival else "identity"
    weaker = [words for key, words in SUMMARIES.items() if _outcome(result, model, rival, key) == "worse"]
    if faults or weaker:
        clause = faults[0].clause if faults else f"is worse in {listing(weaker)}"
        return "unclear", f"{praise} overall, but {clause}."
    return "better", f"{praise}."


def _faults(result: PlaceResult, model: str) -> Iterator[Fault]:
    if (worst := result.worst.get(model)) and worst.error > RUINED:
        yield Fault(f"fails at {worst.place}", _worst_place(result, model))
    for other, name in _references(result).items():
        for key in (key for key in worse_than(result, model, other) if result.scores[key].group == "extremes"):
            yield Fault(f"is worse in {result.scores[key].title}", _compared(result, model, key, other, f"for {name}"))
    for key in (f"training/{name}" for name in result.variables if f"training/{name}" in result.scores):
        is_large = _value(result, model, key) > LARGE * _value(result, "floor", key)
        if is_large and _value(result, model, "training") > LARGE and _outcome(result, model, "floor", key) == "worse":
            yield Fault("leaves a bias in the training years", _compared(result, model, key, "floor", "by chance"))


def _weakness(result: PlaceResult, model: str) -> str:
    for other, name in _references(result).items():
        if keys := worse_than(result, model, other):
            return _compared(result, model, keys[0], other, f"for {name}")
    return f"In no score is it clearly worse than {' or '.join(_references(result).values())}."


def _compared(result: PlaceResult, model: str, key: str, other: str, words: str) -> str:
    ours, theirs = (number(_value(result, series, key), "#.2g") for series in (model, other))
    label = result.scores[key]
    units = "" if label.units in ("", "1") else f" {units_text(label.units)}"
    return f"Its error in {label.title} is {ours}{units}, against {theirs} {words}."


def _worst_place(result: PlaceResult, model: str) -> str:
    if not (worst := result.worst.get(model)):
        return ""
    times = number(worst.error, ".1f")
    return f"Its worst place is {worst.place}, where the error of {worst.variable} is {times} times that of chance."


def _cautions(result: PlaceResult) -> Iterator[str]:
    yield from result.about.cautions
    years = min(result.years["identity"], result.years["reference"])
    if result.estimates["model"]["overall"].low is None:
        yield f"With {counted(years, 'scored year')} there are no intervals, so any difference may be chance."
    elif years < _FEW_YEARS:
        advice = " --holdout-period can name more." if result.folds == 1 else ""
        yield f"With {years} scored years only large errors stand out.{advice}"
    for model in result.models:
        name, (kept, variable) = result.about.labels[model], _least_kept(result, model)
        if kept < LITTLE_KEPT:
            yield (
                f"The area mean of {variable} in {name} correlates with its input's at only {number(kept, '.2f')}."
                " Fields that ignore their input can score well, and are no adjustment of it."
            )
        if result.lost[model] > _LOST:
            yield _capital(f"{name} lacks {result.lost[model]:.1%} of its input's values, which are not scored.")
        if changes := [
            f"{number(_value(result, model, key), '#.2g')} {units_text(result.scores[key].units)} for {each}"
            for each in result.variables
            if (key := f"signal/{each}") in result.scores
        ]:
            yield f"In a typical place, {name} alters the simulated change of the mean by {listing(changes)}."
    if result.stride > 1:
        yield f"The record is large, so one cell in {result.stride} is scored along each side of the grid."
