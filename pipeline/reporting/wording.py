"""How series, scores, units and numbers are written."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

Record = Mapping[str, Any]  # the contents of evaluation.json
Estimate = Sequence[float | None]  # a value and the ends of its interval

ASPECTS = {"jsd": "distributions", "spectrum": "texture", "joint": "dependence between variables"}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def series_names(record: Record) -> dict[str, str]:
    """The series that a report shows, in order. A model that is itself the baseline is shown once."""
    if record["operation"] == "predict":
        return {
            "model": "the network",
            "baseline": "the commonest class" if record["targets"]["classes"] else "linear regression",
        }
    if record["operation"] != "translate":
        return clip_series(record, record["operation"])
    own, other = (record["data"]["series"][key]["domain"] for key in ("identity", "reference"))
    names = {"identity": own, "quantile": "quantile mapping", "model": "adapted", "reference": other}
    if record["model"]["family"] == "quantile":
        del names["quantile"]
    return names | {"floor": f"other {other}"}


def clip_series(record: Record, operation: str) -> dict[str, str]:
    domain = record["data"]["clips"]["domain"]
    names = {
        "model": {"sample": "generated", "fill": "filled", "reconstruct": "round trip"}[operation],
        "blend": "linear blend",
        "persistence": "persistence",
        "round_trip": "round trip",
        "floor": f"training {domain}",
        "reference": f"held-out {domain}",
    }
    return {series: name for series, name in names.items() if series in record["estimates"]}


def units_text(units: str) -> str:
    if units in ("", "1"):
        return "unitless" if units else "units unknown"
    raised = re.sub(r"(?<=[A-Za-z])(?:\^|\*\*)?(-?\d)\b", lambda power: power[1].translate(_SUPERSCRIPTS), units)
    return re.sub(r"\bum\b", "µm", raised).replace(" ", "\N{NO-BREAK SPACE}")


def variable_labels(record: Record) -> dict[str, str]:
    return {name: f"{name} ({units_text(units)})" for name, units in record["data"]["variables"].items()}


def number(value: float | None, form: str = ".3f") -> str:
    """A dash stands for what is not defined."""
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
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
