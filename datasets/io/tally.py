"""The count of the values that reading takes for missing."""

import logging
from collections import defaultdict
from collections.abc import Hashable

log = logging.getLogger(__name__)


class MissingCounts:
    """Counts of dropped values, by block, since a block may be read many times. The first of each kind warns."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], dict[Hashable, int]] = defaultdict(dict)

    def add(self, file: str, name: str, what: str, block: Hashable, count: int) -> None:
        """Record a block's count. `what` follows the word "values" in the message, as in "of -99.9"."""
        if (name, what) not in self._counts:
            log.warning("%s: '%s' has values %s. They count as missing.", file, name, what)
        self._counts[name, what][file, block] = count

    def notes(self) -> list[str]:
        totals = {key: sum(counts.values()) for key, counts in self._counts.items()}
        return [
            f"'{name}': {total:,} value{'s' * (total > 1)} {what}, taken for missing"
            for (name, what), total in totals.items()
        ]
