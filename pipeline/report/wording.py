"""How verdicts, series, scores, units and numbers are written."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pipeline.evaluation.results import AnyResult, ClipScores, Estimate

Outcome = Literal["better", "worse", "unclear"]
VERBS: dict[Outcome, str] = {"better": "beats", "worse": "is worse than", "unclear": "does not clearly beat"}
OTHER_DATA = (
    "The model was trained with other data settings. If its training data overlap this test split, "
    "the scores flatter it."
)
SYNTHETIC = "The data are synthetic. They show that the method works as built, not how it does on real fields."
ASPECTS = {"jsd": "distributions", "spectrum": "texture", "joint": "dependence between variables"}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    headline: str
    findings: list[str]
    cautions: list[str]


def outcome_of(difference: Estimate, lower_is_better: bool = False) -> Outcome:
    """Whether a difference is a gain or a loss. It is unclear unless its interval leaves out zero."""
    _, low, high = difference
    if low is None or high is None or low <= 0 <= high:
        return "unclear"
    return "better" if (low > 0) != lower_is_better else "worse"


def series_names(result: AnyResult) -> dict[str, str]:
    """The series that a report shows, in order. A model that is itself the baseline is shown once."""
    if result.operation == "predict":
        return {
            "model": "the network",
            "baseline": "the commonest class" if result.targets.classes else "linear regression",
        }
    if result.operation != "translate":
        return clip_series(result, result.operation)
    own, other = (result.data.series[key].domain for key in ("identity", "reference"))
    names = {"identity": own, "quantile": "quantile mapping", "model": "adjusted", "reference": other}
    if result.is_baseline:
        del names["quantile"]
    return names | {"floor": f"other {other}"}


def clip_series(result: ClipScores, operation: str) -> dict[str, str]:
    domain = result.data.clips.domain
    names = {
        "model": {"sample": "generated", "fill": "filled", "reconstruct": "round trip"}[operation],
        "blend": "linear blend",
        "anomalies": "blend of anomalies",
        "flow": "optical flow",
        "gaussian": "Gaussian field",
        "persistence": "persistence",
        "round_trip": "round trip",
        "floor": f"training {domain}",
        "reference": f"held-out {domain}",
    }
    return {series: name for series, name in names.items() if series in result.estimates}


def units_text(units: str) -> str:
    if units in ("", "1"):
        return "unitless" if units else "units unknown"
    raised = re.sub(r"(?<=[A-Za-z])(?:\^|\*\*)?(-?\d)\b", lambda power: power[1].translate(_SUPERSCRIPTS), units)
    return re.sub(r"\bum\b", "µm", raised).replace(" ", "\N{NO-BREAK SPACE}")


def variable_labels(result: AnyResult | ClipScores) -> dict[str, str]:
    return {name: f"{name} ({units_text(units)})" for name, units in result.data.variables.items()}


def number(value: float | None, form: str = ".3f") -> str:
    """A number as text, with a true minus sign. A dash stands for one that is not defined."""
    if value is None or not math.isfinite(value):
        return "–"
    text = format(value, form)
    if "g" in form and 999.5 <= abs(value) < 1e6:
        text = format(value, ".0f")
    return re.sub(r"^[-+](?=[0.]+%?$)", "", text).removesuffix(".").replace("-", "−")


def interval(estimate: Estimate, form: str = ".3f") -> str:
    _, low, high = estimate
    return "" if low is None else f"{number(low, form)} to {number(high, form)}"


def listing(words: Sequence[str]) -> str:
    """The words as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
