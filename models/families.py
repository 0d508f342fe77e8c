"""Every family, by the name that `--family` takes."""

from pipeline.models.consistency import CONSISTENCY
from pipeline.models.cyclegan import CYCLEGAN
from pipeline.models.frames import FRAMES
from pipeline.models.quantile import QUANTILE
from pipeline.models.supervised import SUPERVISED
from pipeline.models.tgan import TGAN
from pipeline.models.vqgan import VQGAN

FAMILIES = {family.name: family for family in (CYCLEGAN, QUANTILE, SUPERVISED, CONSISTENCY, VQGAN, FRAMES, TGAN)}
