"""Classification and regression, of fields or of their cells."""

from pipeline.models.family import Family, ImportedOnUse
from pipeline.models.supervised.config import SPACE, SupervisedConfig

SUPERVISED = Family(
    "supervised",
    "predict",
    SupervisedConfig,
    called="a supervised convolutional network",
    task="TrainSupervised",
    restore=ImportedOnUse(f"{__name__}.predictor", "restore_predictor"),
    recipe=ImportedOnUse(f"{__name__}.recipe", "SupervisedRecipe"),
    pass_size=ImportedOnUse(f"{__name__}.examples", "examples_in_a_pass"),
    space=SPACE,
    data_defaults={"split_years": "all"},
)
