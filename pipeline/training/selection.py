"""Which epoch was best, and whether to stop early. Both follow from the history."""

import math
from collections.abc import Mapping

from pipeline.training.schedules import History

SCORE = "validation_score"


def not_finite(row: Mapping[str, float]) -> str | None:
    """The first training statistic that is not a finite number."""
    return next((name for name, x in row.items() if not (name.startswith("validation_") or math.isfinite(x))), None)


def best_epoch(history: History) -> int | None:
    """The first with the highest score, or None if none was scored."""
    scored = [row for row in history if math.isfinite(row.get(SCORE, math.nan))]
    return int(max(scored, key=lambda row: row[SCORE])["epoch"]) if scored else None


def early_stop(history: History, patience: int | None, since: int = 0) -> str:
    """Why the run is over, or nothing. Epochs up to `since` belong to the run that this one extends."""
    if patience is None or len(history) <= since:
        return ""
    if not_finite(history[-1]):
        return "divergence"
    return "a plateau" if len(history) - max(best_epoch(history) or 0, since) >= patience else ""
