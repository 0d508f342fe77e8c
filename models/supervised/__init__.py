"""Classification and regression, of fields or of their cells."""

from pipeline.models.family import Family, Later
from pipeline.models.prerequisite import Prerequisite
from pipeline.models.supervised.config import SPACE, SupervisedConfig

SUPERVISED = Family(
    "supervised",
    "predict",
    SupervisedConfig,
    restore=Later(f"{__name__}.predictor", "restore_predictor"),
    recipe=Later(f"{__name__}.recipe", "SupervisedRecipe"),
    pass_size=Later(f"{__name__}.examples", "examples_in_a_pass"),
    space=SPACE,
)
SURROGATE = Prerequisite(
    "surrogate", SUPERVISED.name, SupervisedConfig, {"suffix": "surrogate", "targets": "radiation"}
)
