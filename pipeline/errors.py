"""Failures that users can act on. They are shown as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class Sim2ObsError(Exception):
    """A failure whose message names the cause and the fix."""


class ConfigError(Sim2ObsError):
    """A setting is unknown, malformed or out of bounds."""


class DataError(Sim2ObsError):
    """A file is missing or unreadable, or does not hold what was asked for."""


class DivergedError(Sim2ObsError):
    """Training or a model's output stopped being finite."""


def nearest_hint(unknown: str, known: Iterable[str]) -> str:
    """A sentence that names the known word most like `unknown`."""
    by_lowercase = {word.lower(): word for word in known}
    nearest = get_close_matches(unknown.lower(), by_lowercase, n=1, cutoff=0)
    return f"Did you mean '{by_lowercase[nearest[0]]}'?" if nearest else ""
