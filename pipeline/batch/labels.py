"""What a CMIP or CORDEX file says of itself, in its name or else in its global attributes."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

MEMBER = r"r\d+i\d+p\d+(?:f\d+)?"
_FREQUENCY = r"fx|yr|sem|mon|day|\d+hr"
_CMIP_NAME = re.compile(rf"[^_]+_[A-Za-z]*?({_FREQUENCY})[A-Za-z]*_([^_]+)_([^_]+)_({MEMBER})(?:_.*)?")
_CORDEX_NAME = re.compile(rf"[^_]+_([A-Z]+-\d+i?_[^_]+)_([^_]+)_({MEMBER})_(.+?)_({_FREQUENCY})(?:_.*)?")
# The attributes that make up the same name as a file's name does: for CORDEX on CMIP6, and on CMIP5.
_OF_A_REGIONAL_MODEL = (
    ("domain_id", "driving_source_id", "institution_id", "source_id", "version_realization"),
    ("CORDEX_domain", "driving_model_id", "model_id", "rcm_version_id"),
)


class FileLabel(NamedTuple):
    """Whose output a file is. A part that is unknown is empty."""

    model: str
    member: str
    experiment: str
    frequency: str


def label_of(path: Path, attrs: Mapping[str, Any]) -> FileLabel:
    """The label in a file's name, or else in its attributes. Tools that join files keep only the first's attributes."""
    if name := _CORDEX_NAME.fullmatch(path.stem):
        return FileLabel(f"{name[1]}_{name[4]}", name[3], name[2], name[5])
    if name := _CMIP_NAME.fullmatch(path.stem):
        return FileLabel(name[2], name[4], name[3], name[1])

    def first(*keys: str) -> str:
        return next((re.sub(r"[\s/]+", "-", str(attrs[key]).strip()) for key in keys if key in attrs), "")

    regional = ("_".join(filter(None, map(first, keys))) for keys in _OF_A_REGIONAL_MODEL if keys[1] in attrs)
    numbered = "r{}i{}p{}".format(*map(first, ("realization", "initialization_method", "physics_version")))
    members = f"{path.name} {first('driving_variant_label', 'driving_model_ensemble_member', 'variant_label')}"
    return FileLabel(
        next(regional, first("source_id", "model_id")),
        next(iter(re.findall(MEMBER, f"{members} {numbered}")), ""),
        first("driving_experiment_id", "experiment_id"),
        next(iter(re.findall(_FREQUENCY, first("frequency"))), ""),
    )
