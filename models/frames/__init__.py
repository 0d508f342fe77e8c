"""Frame models, which fill gaps: one that follows the motion, and a transformer on tokens (after Abdalla, 2022)."""

from pipeline.config.training import FOR_CLIPS
from pipeline.models.family import Family, ImportedOnUse, Prerequisite
from pipeline.models.frames.config import SPACE, TOKEN_SPACE, FrameConfig
from pipeline.models.vqgan.config import VQGANConfig


def _autoencoder(_: object) -> list[Prerequisite]:
    return [Prerequisite("vqgan", "vqgan", VQGANConfig)]


FRAMES = Family(
    "frames",
    "fill",
    FrameConfig,
    called="a network that corrects a motion-compensated interpolation",
    task="TrainFrameModel",
    restore=ImportedOnUse(f"{__name__}.architectures", "restore_filler"),
    recipe=ImportedOnUse(f"{__name__}.architectures", "recipe_for"),
    pass_size=ImportedOnUse("pipeline.models.shared.one_domain", "clips_in_a_pass"),
    space=SPACE,
    other_architectures={"tokens": {"called": "a transformer on the tokens of a VQGAN", "space": TOKEN_SPACE}},
    data_defaults=FOR_CLIPS,
    prerequisites=_autoencoder,
)
