"""sim2obs: make climate-model fields look like observations.

The names in `__all__` are the public interface. Every submodule is private.
"""

from pipeline.application.model import Model, load
from pipeline.errors import ConfigError, DataError, DivergedError, Sim2ObsError
from pipeline.tasks import luigi_setup
from pipeline.tasks.ablations import RunAblations
from pipeline.tasks.apply import ApplyModel, FillGaps, Predict, Sample
from pipeline.tasks.evaluate import Evaluate, EvaluateJSD
from pipeline.tasks.prepare import PrepareData
from pipeline.tasks.report import Report
from pipeline.tasks.sweep import TuneSweep
from pipeline.tasks.train import (
    CalibrateConsistency,
    FitQuantileMapping,
    TrainConsistency,
    TrainCycleGAN,
    TrainFrameModel,
    TrainSupervised,
    TrainTGAN,
    TrainVQGAN,
)
from pipeline.version import VERSION as __version__

__all__ = [
    "ApplyModel",
    "CalibrateConsistency",
    "ConfigError",
    "DataError",
    "DivergedError",
    "Evaluate",
    "EvaluateJSD",
    "FillGaps",
    "FitQuantileMapping",
    "Model",
    "Predict",
    "PrepareData",
    "Report",
    "RunAblations",
    "Sample",
    "Sim2ObsError",
    "TrainConsistency",
    "TrainCycleGAN",
    "TrainFrameModel",
    "TrainSupervised",
    "TrainTGAN",
    "TrainVQGAN",
    "TuneSweep",
    "__version__",
    "load",
]

luigi_setup.configure()
