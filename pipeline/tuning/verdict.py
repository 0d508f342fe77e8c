"""A sweep's decision in words, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from pipeline.evaluation.summary import BY_PLACE
from pipeline.tuning.ledger import Ledger
from pipeline.tuning.repeats import Decision


def decision_text(decision: Decision, ledger: Ledger, rotates: bool) -> str:
    metric, base, rival = ledger.metric, ledger.trials[0], decision.rival
    if decision.outcome == "not repeated":
        cause = "The base settings did not finish" if base.status != "finished" else "No trial was run again"
        return f"Trial {decision.winner.number} wins by its own {metric}. {cause}, so a small gain may be chance."
    if rival and decision.outcome == "unclear":
        return (
            f"The base settings are kept. Trial {rival.number} had a better {metric}, but other years could reverse"
            " that. By place, only a clear gain replaces the base settings."
        )
    if not rival:
        others = len(ledger.with_status("finished")) - 1
        cause = f"no other trial finished with a better {metric}" if others else "no other trial ran to its end"
        is_cut = ledger.spent_budget and ledger.with_status("unfinished")
        advice = " The search ended early, to leave time for repeats. Raise --time-budget, and it goes on from here."
        return f"The base settings are kept, because {cause}.{advice if is_cut else ''}"
    replaces = decision.outcome == "replaced"
    opening = f"Trial {rival.number} replaces the base settings." if replaces else "The base settings are kept."
    loser, name = (base, "The base settings") if replaces else (rival, f"Trial {rival.number}")
    if failed := [each for each in ledger.repeats_of(loser) if each.status == "failed"]:
        return f"{opening} {name} failed with another seed: {failed[0].cause}"
    assert decision.gain is not None
    assert decision.noise is not None
    return (
        f"{opening} In {len(decision.rounds)} repeats with other seeds{' and validation data' * rotates}, trial"
        f" {rival.number} had a {metric} that was {_better_by(decision.gain)} on average. The noise between repeats"
        f" is {decision.noise:.3g}, and the gain {'exceeds' if replaces else 'does not exceed'} it."
    )


def gain_text(tested: Mapping[str, Any], metric: str, rival: int) -> str:
    data = "On the test split" if metric in BY_PLACE else "On the test split, which chose nothing"
    if tested["cross_validated"]:
        data = "In cross-validation over all years, which also made the choice and so flatters it"
    found = (
        f"{data}, trial {rival} has a {metric} of {tested['rival']:.4g} against"
        f" {tested['base']:.4g} for the base settings, which is {_better_by(tested['gain'])}."
    )
    if tested["low"] is None:
        return found
    reading = "The gain is clear" if tested["low"] > 0 else "The loss is clear" if tested["high"] < 0 else ""
    return (
        f"{found} The {tested['confidence']:.0%} interval of the gain, from {' and '.join(tested['covers'])}, is"
        f" {tested['low']:.3g} to {tested['high']:.3g}. {reading or 'So these data cannot tell the two apart'}."
    )


def _better_by(gain: float) -> str:
    return f"{'better' if gain > 0 else 'worse'} by {abs(gain):.3g}"
