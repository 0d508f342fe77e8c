"""From a model file, and the user's input if it takes any, to the user's output files."""

from pathlib import Path

from pipeline.application.apply import Filling, Predicting, Translating, Whole
from pipeline.application.outputs import Outputs
from pipeline.application.sampling import Sampling
from pipeline.config.application import OutputConfig, PredictionConfig
from pipeline.config.generation import FillingConfig, GapConfig, SampleChoice, SamplingConfig
from pipeline.config.layers import Merged
from pipeline.config.reading import ReadingConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.translation import TranslationConfig
from pipeline.models.family import Operation
from pipeline.models.model_file import ModelFile, read_model
from pipeline.training.device import select_device


def apply(operation: Operation, model_path: Path, given: Merged, outputs: Outputs, whole: Whole | None) -> None:
    outputs.make_room()
    model = read_model(model_path, select_device(given.section(RuntimeConfig)))
    if operation == "translate":
        return adjust(model, given, outputs, whole)
    {"predict": predict, "fill": fill_gaps, "sample": sample}[operation](model, given, outputs)


def adjust(model: ModelFile, given: Merged, outputs: Outputs, whole: Whole | None) -> None:
    translation, output = given.section(TranslationConfig), given.section(OutputConfig)
    Translating(model, given.section(ReadingConfig), translation, output, whole).to_files(outputs)


def predict(model: ModelFile, given: Merged, outputs: Outputs) -> None:
    Predicting(model, given.section(ReadingConfig), given.section(PredictionConfig)).to_files(outputs)


def fill_gaps(model: ModelFile, given: Merged, outputs: Outputs) -> None:
    filling, gaps = given.section(FillingConfig), given.section(GapConfig)
    Filling(model, given.section(ReadingConfig), filling, gaps).to_files(outputs)


def sample(model: ModelFile, given: Merged, outputs: Outputs) -> None:
    sampling = Sampling(model, given.section(SamplingConfig), given.section(SampleChoice))
    if not outputs.is_picture:
        return sampling.to_netcdf(outputs)
    from pipeline.reporting.samples import column_titles, write_picture  # only pictures need matplotlib

    units = {name: goal.units for name, goal in sampling.goals.items()}
    with outputs.writing(outputs.path) as aside:
        write_picture(aside, sampling.clips(), units, column_titles(sampling.shape.classes, sampling.classes))
