"""A generator of clips, under the critics of TGANv2 (Saito et al., 2020): the finer one sees, the fewer frames."""

from pipeline.config.training import FOR_CLIPS
from pipeline.models.family import Family, ImportedOnUse
from pipeline.models.tgan.config import LSTM_SPACE, SPACE, TGANConfig

TGAN = Family(
    "tgan",
    "sample",
    TGANConfig,
    called="a temporal GAN that reshapes a Gaussian field",
    task="TrainTGAN",
    restore=ImportedOnUse(f"{__name__}.architectures", "restore_sampler"),
    recipe=ImportedOnUse(f"{__name__}.architectures", "recipe_for"),
    pass_size=ImportedOnUse("pipeline.models.shared.one_domain", "clips_in_a_pass"),
    space=SPACE,
    other_architectures={"lstm": {"called": "a TGANv2", "space": LSTM_SPACE}},
    data_defaults=FOR_CLIPS,
)
