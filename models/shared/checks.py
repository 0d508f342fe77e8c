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


class RangeWatch:
    """Warns of values beyond the training range once every step has been seen, in whatever order."""

    def __init__(self, names: Sequence[str], source: Source) -> None:
        self._names, self._source = names, source
        self._is_seen, self._counts = np.zeros(source.shape[0], bool), np.zeros(len(names), int)

    def count(self, start: int, beyond: np.ndarray) -> None:
        """Count the values that `beyond`, a mask of (steps, variables, y, x), marks in steps not yet seen."""
        is_new = ~self._is_seen[start : start + len(beyond)]
        self._counts += [np.count_nonzero(each) for each in beyond[is_new].swapaxes(0, 1)]
        self._is_seen[start : start + len(beyond)] = True
        if is_new.any() and self._is_seen.all():
            warn_beyond_training(self._names, self._source, self._counts)


def warn_beyond_training(names: Sequence[str], source: Source, counts: np.ndarray) -> None:
    if counts.any():
        steps, _, height, width = source.shape
        total = steps * height * width
        listed = ", ".join(f"{n:,} of {name}" for name, n in zip(names, counts, strict=True) if n)
        advice = " That is a large share, so check the input's units." * bool(counts.max() > total / 4)
        log.warning("Input values beyond the training range: %s, out of %s each.%s", listed, f"{total:,}", advice)
