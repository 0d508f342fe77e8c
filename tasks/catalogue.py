"""Every Luigi task. What it requires, writes and does is stated by its step, in pipeline/workflow."""

from pipeline.models.consistency import CONSISTENCY
from pipeline.models.cyclegan import CYCLEGAN
from pipeline.models.frames import FRAMES
from pipeline.models.quantile import QUANTILE
from pipeline.models.supervised import SUPERVISED
from pipeline.models.tgan import TGAN
from pipeline.models.vqgan import VQGAN
from pipeline.tasks.base import Task, build
from pipeline.workflow.ablations import AblationStep
from pipeline.workflow.batch import BatchStep
from pipeline.workflow.evaluate import EvaluateStep, ValidateAdjusterStep, ValidateStep
from pipeline.workflow.prepare import PrepareStep
from pipeline.workflow.report import ReportStep
from pipeline.workflow.sweep import SweepStep
from pipeline.workflow.train import CalibrateStep, DirectFitStep, TrainStep
from pipeline.workflow.use import AdjustStep, FillStep, PredictStep, SampleStep


class PrepareData(Task):
    """Read both sides into one store, split them and fit the transforms."""

    kind = PrepareStep


class TrainCycleGAN(Task):
    """Train the default model."""

    kind, trains = TrainStep, CYCLEGAN


class FitQuantileMapping(Task):
    """Write quantile mapping as a model file. It needs no training."""

    kind, trains = DirectFitStep, QUANTILE


class TrainSupervised(Task):
    """Train a classifier or a regression. With the default settings, it is the radiative surrogate."""

    kind, trains = TrainStep, SUPERVISED


class TrainConsistency(Task):
    """Train a consistency model on the observations alone, after the stages that come before --stage."""

    kind, trains = TrainStep, CONSISTENCY


class CalibrateConsistency(Task):
    """Fit a trained consistency model to one simulation: its quantiles, the noise level and the calibration."""

    kind, trains = CalibrateStep, CONSISTENCY


class TrainVQGAN(Task):
    """Train the autoencoder that turns fields into tokens."""

    kind, trains = TrainStep, VQGAN


class TrainFrameModel(Task):
    """Train the model that fills gaps in time."""

    kind, trains = TrainStep, FRAMES


class TrainTGAN(Task):
    """Train the generator of clips."""

    kind, trains = TrainStep, TGAN


class Validate(Task):
    """Score a model of any family on the validation split, as a sweep does for each trial."""

    kind, _visible_in_registry = ValidateStep, False


class EvaluateJSD(Task):
    """Score a model that adjusts on the validation split, as a sweep does for each trial."""

    kind = ValidateAdjusterStep


class Evaluate(Task):
    """Score a model on the test split, with intervals, beside its baselines."""

    kind = EvaluateStep


class Report(Task):
    """Write one self-contained HTML page on a model, or on a finished sweep and its winner."""

    kind = ReportStep


class _SweepOnLuigi(SweepStep):
    build = staticmethod(build)


class TuneSweep(Task):
    """Search a family's settings with Ray Tune, and score the winner on the test split."""

    kind = _SweepOnLuigi


class RunAblations(Task):
    """Train the CycleGAN in full and with losses left out, and compare the five on the test split."""

    kind, trains = AblationStep, CYCLEGAN


class ApplyModel(Task):
    """Adjust --input with --model, or with the model that the other settings train, and write --output."""

    kind = AdjustStep


class RunBatch(Task):
    """Fit a model to each of --simulations, adjust all their experiments into --output, and write one table."""

    kind = BatchStep


class Predict(Task):
    """Put --input through a supervised model, and write --output: NetCDF, or CSV if it predicts whole fields."""

    kind = PredictStep


class FillGaps(Task):
    """Fill the missing time steps of --input with a frame model, and write the complete series to --output."""

    kind = FillStep


class Sample(Task):
    """Draw fields from a consistency model or clips from a TGAN, and write --output: NetCDF, PNG or GIF."""

    kind = SampleStep
