"""The settings of the radiative surrogate: the supervised family's defaults, with `surrogate.*` on top."""

from collections.abc import Mapping
from typing import Any

from pipeline.config.layers import PRESETS, Layer, Merged, merge
from pipeline.config.training import SurrogateConfig
from pipeline.models.supervised.config import SupervisedConfig

LENGTH = ("epochs", "steps_per_epoch")


def surrogate_config(settings: Mapping[str, Any]) -> SupervisedConfig:
    given = {"suffix": "surrogate", "targets": "radiation", **settings}
    return merge([Layer("surrogate", given)], SupervisedConfig.model_fields).section(SupervisedConfig)


def pin_surrogate_length(given: Merged) -> None:
    """It inherits the length that the user gave, and not a preset's. Once written down, no trial can change it."""
    by_user = {
        key: given.values[key]
        for key in LENGTH
        if key in given.values and not (PRESETS / f"{given.origins[key]}.yaml").exists()
    }
    own = given.section(SurrogateConfig).surrogate
    surrogate_config(own)  # so that its own faults are named as such
    length = SupervisedConfig.parse(
        by_user | {k: v for k, v in own.items() if k in (*LENGTH, "milestones")}, given.origins
    )
    given.values["surrogate"] = own | {key: getattr(length, key) for key in LENGTH}
