"""The reference study's ablations: the CycleGAN in full, and with losses left out."""

from typing import Any

from pipeline.config.data import DataConfig
from pipeline.errors import ConfigError
from pipeline.models.cyclegan.config import CycleGANConfig

IDENTITY, CONSISTENCY, CYCLE = "identity_lambda", "segmentation_consistency_lambda", "cycled_lambda"
LEFT_OUT = {
    "full": (),
    "no identity": (IDENTITY,),
    "no consistency": (CONSISTENCY,),
    "no identity, no consistency": (IDENTITY, CONSISTENCY),
    "no cycle, no consistency": (CYCLE, CONSISTENCY),
}


def ablations(config: CycleGANConfig, data: DataConfig) -> dict[str, dict[str, Any]]:
    """The settings that each variant changes, by its name."""
    for name in (name for name in (IDENTITY, CONSISTENCY, CYCLE) if not getattr(config, name)):
        raise ConfigError(f"{name} is 0, so there is nothing to leave out. Raise it, or give --config reference.")
    shared: dict[str, Any] = {}
    if data.sim and data.edition != 1 and data.by_place == "auto" and config.needs_pooling == [CONSISTENCY]:
        shared["by_place"] = "no"  # or else only the runs without consistency would be by place
    return {name: shared | dict.fromkeys(off, 0) for name, off in LEFT_OUT.items()}
