"""What an evaluation found, as evaluation.json holds it. It imports no heavy library, so that --help is quick."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from pipeline.datasets.schema import ClipShape, Targets
from pipeline.errors import DataError
from pipeline.evaluation.records import read_record
from pipeline.models.families import FAMILIES


def _defined(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


Number = Annotated[int | float | None, BeforeValidator(_defined)]  # None where it is not defined


class Estimate(NamedTuple):
    """A value, and the ends of its interval."""

    value: Annotated[float | None, BeforeValidator(_defined)] = None
    low: Annotated[float | None, BeforeValidator(_defined)] = None
    high: Annotated[float | None, BeforeValidator(_defined)] = None


Estimates = dict[str, dict[str, Estimate]]  # by series, then by score


class JsonModel(BaseModel):
    def plain(self) -> dict[str, Any]:
        """The contents as JSON holds them, without the parts that were never given."""
        return self.model_dump(mode="json", exclude_unset=True)


class ScoredModel(JsonModel):
    family: str
    epoch: int
    settings: dict[str, Any]


class ScoredData(JsonModel):
    variables: dict[str, str]  # with their units
    synthetic: bool
    notes: list[str]
    as_trained: bool = True  # whether the model was trained with these data settings


class ScoreTable(JsonModel):
    scores: dict[str, Number]  # the model's
    estimates: Estimates

    def value(self, series: str, key: str) -> float | None:
        return self.estimates[series].get(key, Estimate()).value


class ModelResult(ScoreTable):
    """What the evaluation of every kind of model holds."""

    model: ScoredModel
    settings: dict[str, Any]  # of using and scoring it
    methods: str | None = None  # the paragraph, which 0.1.0 did not write


class FeatureSpace(JsonModel):
    extractor: str | None  # None for a random network
    hash: str | None
    patch: tuple[int, ...]
    dimensions: int


class FeatureDistances(FeatureSpace):
    series: dict[str, dict[str, Number]]


class RadiativeErrors(JsonModel):
    targets: dict[str, str]  # with their units
    series: dict[str, dict[str, Number]]


class ScoredClips(ClipShape):
    count: int


class ClipData(ScoredData):
    files: str
    clips: ScoredClips


class ClipScores(ScoreTable):
    data: ClipData
    features: FeatureSpace
    ranges: dict[str, tuple[Number, Number]] | None = None  # behind PSNR and SSIM
    training_clips_searched: int | None = None


class ClipResult(ModelResult, ClipScores):
    operation: Literal["sample", "fill", "reconstruct"]


class ScoredFiles(JsonModel):
    files: str
    steps: int


class PredictionData(ScoredData):
    series: dict[str, ScoredFiles]  # by domain
    beyond_training: float  # share of the input values


class PredictionResult(ModelResult):
    operation: Literal["predict"]
    data: PredictionData
    targets: Targets


class ScoredSeries(ScoredFiles):
    domain: str
    blocks: int
    missing: float  # share of the values
    grid: tuple[int, int]


class AdjustmentData(ScoredData):
    totals: list[str]
    series: dict[str, ScoredSeries]
    by_place: bool = False  # whether the model was fitted so


ScoreGroup = Literal["marginals", "dependence", "extremes", "years", "indices", "signal", "weather"]


class ScoreLabel(JsonModel):
    title: str
    units: str
    group: ScoreGroup
    summarised: bool  # whether it is a part of its group's summary


class SeriesDescription(JsonModel):
    """What the series of a comparison by place are."""

    labels: dict[str, str]  # by series, in the order in which they are shown
    origins: dict[str, str]  # by series, in words
    scored_years: str = ""  # which years were scored, and how, in words
    held_out: bool  # whether quantile mapping learned from other years than are scored
    cautions: list[str]
    methods: dict[str, str]  # by series: how it was made, where it says so


class WorstPlace(JsonModel):
    """Where a series' distributions are furthest from the observed ones."""

    place: str
    variable: str
    error: float  # over that of the floor


class PlaceResult(JsonModel):
    """A comparison by place. Its scores are errors, but for those of the weather that is kept."""

    about: SeriesDescription
    variables: dict[str, str]  # with their units
    scores: dict[str, ScoreLabel]
    estimates: Estimates  # of the scores, and of the summaries, `training` and `overall`
    years: dict[str, int]  # by series
    floor_is_of_halves: bool
    folds: int = 1  # 2 in cross-validation
    extremes_are_held_out: bool = True  # or else the scored years are too few, and all years are taken together
    cells: int
    stride: int
    time_step: float  # days
    lost: dict[str, float]  # by series: the share of the input's values that it lacks
    compound: str | None  # the event, in words
    worst: dict[str, WorstPlace] = {}  # by series
    has_stations: bool = False
    periods: dict[str, str] = {}  # the years behind extremes, training, past and future, in words
    left_out: list[str]
    confidence: float
    resamples: int

    @property
    def models(self) -> list[str]:
        return [series for series in self.about.labels if series.startswith("model")]


class AdjustmentResult(ModelResult):
    operation: Literal["translate"]
    data: AdjustmentData
    two_sample: dict[str, Estimate] | None = None
    features: FeatureDistances | None = None
    radiation: RadiativeErrors | None = None
    sampling: ClipScores | None = None
    by_place: PlaceResult | None = None

    @property
    def is_baseline(self) -> bool:
        """Whether the model is itself the method that networks have to beat, which trains nothing."""
        return FAMILIES[self.model.family].recipe is None


AnyResult = AdjustmentResult | PredictionResult | ClipResult


def array_name(key: str) -> str:
    """The name of a score's map or curve in evaluation.nc."""
    return key.replace("/", "_")


def as_result(contents: dict[str, Any]) -> AnyResult:
    return TypeAdapter(Annotated[AnyResult, Field(discriminator="operation")]).validate_python(contents)


def read_result(path: Path) -> AnyResult:
    try:
        return as_result(read_record(path))
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"][1:]))
        raise DataError(
            f"{path}: its entry '{where}' is damaged. Delete it, and the model is evaluated again."
        ) from None
