"""TGANv2 (Saito et al., 2020): a generator of clips, which in training drops frames as its resolution grows."""

from pipeline.config.training import FOR_CLIPS
from pipeline.models.family import Family, ImportedOnUse
from pipeline.models.tgan.config import SPACE, TGANConfig

TGAN = Family(
    "tgan",
    "sample",
    TGANConfig,
    called="a TGANv2",
    task="TrainTGAN",
    restore=ImportedOnUse(f"{__name__}.sampler", "TGANSampler"),
    recipe=ImportedOnUse(f"{__name__}.recipe", "TGANRecipe"),
    pass_size=ImportedOnUse("pipeline.models.shared.one_domain", "clips_in_a_pass"),
    space=SPACE,
    data_defaults=FOR_CLIPS,
)
