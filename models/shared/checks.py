"""What every model checks when it is applied."""

import logging
from collections.abc import Sequence

import numpy as np

from pipeline.datasets.source import Source
from pipeline.errors import DivergedError

log = logging.getLogger(__name__)


def require_finite(output: np.ndarray) -> np.ndarray:
    if not np.isfinite(output).all():
        raise DivergedError("The network's output is not finite. Train it again with a lower lr.")
    return output


def warn_beyond_training(names: Sequence[str], beyond: np.ndarray, source: Source) -> None:
    """`beyond` has a count for each variable."""
    steps, _, height, width = source.shape
    if counts := ", ".join(f"{name} {count:,}" for name, count in zip(names, beyond, strict=True) if count):
        log.warning(
            "Input values beyond the training range, of %s a variable: %s.", f"{steps * height * width:,}", counts
        )
