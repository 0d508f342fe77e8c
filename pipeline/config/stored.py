"""Settings that earlier releases stored, as today's code takes them."""

from collections.abc import Mapping
from typing import Any

DROPPED = ("edition", "uses_projections")
# Release 0.1.0 had one architecture for each family, and did not record it. These settings show which it was.
FIRST_ARCHITECTURES = {"remaining_frames": {"architecture": "tokens"}, "lstm_width": {"architecture": "lstm"}}


def known(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of any file, without those that no longer exist."""
    return {key: value for key, value in stored.items() if key not in DROPPED}


def recorded(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a run or a model file recorded.

    Release 0.1.0 always pooled. That decided which steps it held out, and so on which steps its models may be scored.
    """
    was_pooled = "by_place" not in stored or stored.get("edition") == 1
    first = next((implied for key, implied in FIRST_ARCHITECTURES.items() if key in stored), {})
    return first | known(stored) | ({"by_place": "no"} if was_pooled else {})
