"""Every family, by the name that `--family` takes."""

from pipeline.models.cyclegan import CYCLEGAN
from pipeline.models.quantile import QUANTILE
from pipeline.models.supervised import SUPERVISED

FAMILIES = {family.name: family for family in (CYCLEGAN, QUANTILE, SUPERVISED)}
