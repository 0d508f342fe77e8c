"""sim2obs: make climate-model fields look like observations.

The names in `__all__` are the public interface. Every submodule is private.
"""

from pipeline.errors import ConfigError, DataError, DivergedError, Sim2ObsError
from pipeline.tasks import luigi_setup
from pipeline.tasks.prepare import PrepareData
from pipeline.tasks.train import FitQuantileMapping, TrainCycleGAN
from pipeline.version import VERSION as __version__

__all__ = [
    "ConfigError",
    "DataError",
    "DivergedError",
    "FitQuantileMapping",
    "PrepareData",
    "Sim2ObsError",
    "TrainCycleGAN",
    "__version__",
]

luigi_setup.configure()
