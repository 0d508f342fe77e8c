"""VQGAN (Esser et al., 2021): an autoencoder that turns a field into a grid of tokens, and back."""

from pipeline.config.training import FOR_CLIPS
from pipeline.models.family import Family, ImportedOnUse
from pipeline.models.vqgan.config import SPACE, VQGANConfig

VQGAN = Family(
    "vqgan",
    "reconstruct",
    VQGANConfig,
    called="a VQGAN",
    task="TrainVQGAN",
    restore=ImportedOnUse(f"{__name__}.tokeniser", "Tokeniser"),
    recipe=ImportedOnUse(f"{__name__}.recipe", "VQGANRecipe"),
    pass_size=ImportedOnUse("pipeline.models.shared.one_domain", "clips_in_a_pass"),
    space=SPACE,
    data_defaults=FOR_CLIPS,  # so that the frame model finds this run
)
