"""Every family, by the name that `--family` takes, and the roles that some have. General code knows only the roles."""

from pipeline.models.consistency import CONSISTENCY
from pipeline.models.cyclegan import CYCLEGAN
from pipeline.models.family import Family, ImportedOnUse, Operation, Prerequisite
from pipeline.models.frames import FRAMES
from pipeline.models.quantile import QUANTILE
from pipeline.models.supervised import SUPERVISED
from pipeline.models.supervised.config import SupervisedConfig
from pipeline.models.tgan import TGAN
from pipeline.models.vqgan import VQGAN

FAMILIES = {family.name: family for family in (CYCLEGAN, QUANTILE, SUPERVISED, CONSISTENCY, VQGAN, FRAMES, TGAN)}
DEFAULT_FOR: dict[Operation, Family] = {
    "translate": CYCLEGAN,
    "sample": CONSISTENCY,
    "fill": FRAMES,
    "predict": SUPERVISED,
}
BASELINE = QUANTILE  # what every translator is compared with
TWO_SAMPLE_CLASSIFIER = ImportedOnUse("pipeline.models.supervised.two_sample", "TwoSampleClassifier")
SURROGATE = Prerequisite(
    "surrogate", SUPERVISED.name, SupervisedConfig, {"suffix": "surrogate", "targets": "radiation"}
)
