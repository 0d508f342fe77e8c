"""The kinds of score by place: their titles and units, and how they are averaged."""

from dataclasses import dataclass

from pipeline.evaluation.results import ScoreGroup
from pipeline.evaluation.statistics.extremes import RETURN_PERIODS
from pipeline.evaluation.statistics.indices import INDICES


@dataclass(frozen=True)
class ScoreKind:
    title: str  # with a place for the variable
    group: ScoreGroup
    units: str | None = None  # None for the variable's own
    squared: bool = True  # an RMS over cells and seasons, and not a mean of absolute errors
    summarised: bool = True  # whether it is a part of its group's summary
    negligible: float = 0.0  # the least that a floor counts as: with few cells it can be near zero by chance


KINDS = {
    "cell": ScoreKind("the distribution of {}", "marginals", squared=False),
    "mean": ScoreKind("the mean of {}", "marginals"),
    "high": ScoreKind("the 98th percentile of {}", "marginals"),
    "low": ScoreKind("the 2nd percentile of {}", "marginals", summarised=False),
    "wet": ScoreKind("the wet share of {}", "marginals", "1"),
    "annual": ScoreKind("the annual cycle of {}", "marginals", summarised=False),
    "daily": ScoreKind("the daily cycle of {}", "marginals", summarised=False),
    "space": ScoreKind("the correlation of {} between cells", "dependence", "1", squared=False, negligible=0.02),
    "grain": ScoreKind("the fine structure of {}", "dependence", "1", squared=False, negligible=0.05),
    "lag": ScoreKind("the persistence of {}", "dependence", "1", squared=False, negligible=0.02),
    "dry": ScoreKind("dry spells of {}", "dependence", "steps", negligible=0.15),
    "wet_spell": ScoreKind("wet spells of {}", "dependence", "steps", summarised=False),
    "high_spell": ScoreKind("spells of high {}", "dependence", "steps", summarised=False),
    "cross": ScoreKind("the correlation between variables", "dependence", "1", squared=False, negligible=0.02),
    "compound": ScoreKind("the compound event", "dependence", "1", summarised=False),
    "maximum": ScoreKind("the yearly maximum of {}", "extremes"),
    "minimum": ScoreKind("the yearly minimum of {}", "extremes"),
    "rx1day": ScoreKind("the wettest day of a year", "extremes", "mm"),
    "rx5day": ScoreKind("the wettest five days of a year", "extremes", "mm"),
    **{f"return_{n}": ScoreKind(f"the {n}-year rain", "extremes", "mm") for n in RETURN_PERIODS},
    "variability": ScoreKind("the variability of {} from year to year", "years", summarised=False),
    "training": ScoreKind("the mean of {} in the training years", "years", summarised=False),
    **{key: ScoreKind(index.title, "indices", index.units, summarised=False) for key, index in INDICES.items()},
    "indicator": ScoreKind("{}", "indices", summarised=False),
    "signal": ScoreKind("the change of the mean of {}", "signal", summarised=False),
    "signal_high": ScoreKind("the change of the 98th percentile of {}", "signal", summarised=False),
    "kept": ScoreKind("the area mean of {}", "weather", "1", summarised=False),
    "local": ScoreKind("{} in single cells", "weather", "1", summarised=False),
}
SUMMARIES = ("marginals", "dependence", "extremes")


def kind_of(key: str) -> ScoreKind:
    return KINDS[key.partition("/")[0]]
