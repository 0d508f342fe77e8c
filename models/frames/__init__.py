"""The frame model (after Abdalla, 2022): a transformer on a VQGAN's tokens, which fills the gap between two frames."""

from pipeline.config.training import FOR_CLIPS
from pipeline.models.family import Family, ImportedOnUse, Prerequisite
from pipeline.models.frames.config import SPACE, FrameConfig
from pipeline.models.vqgan.config import VQGANConfig


def _autoencoder(_: object) -> list[Prerequisite]:
    return [Prerequisite("vqgan", "vqgan", VQGANConfig)]


FRAMES = Family(
    "frames",
    "fill",
    FrameConfig,
    called="a transformer on the tokens of a VQGAN",
    task="TrainFrameModel",
    restore=ImportedOnUse(f"{__name__}.filler", "FrameFiller"),
    recipe=ImportedOnUse(f"{__name__}.recipe", "FrameRecipe"),
    pass_size=ImportedOnUse("pipeline.models.shared.one_domain", "clips_in_a_pass"),
    space=SPACE,
    data_defaults=FOR_CLIPS,
    prerequisites=_autoencoder,
)
