"""Every family, by the name that `--family` takes."""

from pipeline.models.cyclegan import CYCLEGAN
from pipeline.models.quantile import QUANTILE

FAMILIES = {family.name: family for family in (CYCLEGAN, QUANTILE)}
