"""Which steps of a series have values, and which of those lack cells that a nearby step has."""

import numpy as np

from pipeline.datasets.source import Source, batches


def survey(source: Source, positions: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the steps that have values, and that have holes. Nearby is within `reach` of a step's position."""
    has_values, has_holes = np.zeros((2, len(positions)), dtype=bool)
    last_seen = np.full(source.shape[1:], -reach - 1)
    for fields in batches(source):
        for step, is_known in enumerate(np.isfinite(fields.values), fields.start):
            if not is_known.any():
                continue
            now, has_values[step] = positions[step], True
            has_holes[step] = (last_seen[~is_known] >= now - reach).any()
            # Every step since a cell was last seen has lacked it.
            has_holes[positions.searchsorted(max(last_seen[is_known].min() + 1, now - reach)) : step] = True
            last_seen[is_known] = now
    return has_values, has_holes & has_values
