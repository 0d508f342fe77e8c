"""What is scored, and how sure the scores are made."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveFloat

from pipeline.config.indices import Indices
from pipeline.config.section import AbsolutePath, CommaList, Paths, Section, absolute_path, setting

TWO_SAMPLE_STEPS = 300
OWN_NETWORK = re.compile(r"(.+):([A-Za-z_]\w*)")  # a file or module, and a function in it


def _locate_extractor(extractor: Any) -> str:
    if not (own := OWN_NETWORK.fullmatch(str(extractor))):
        return str(absolute_path(str(extractor)))
    return f"{absolute_path(own[1])}:{own[2]}" if own[1].endswith(".py") else own[0]


class ValidationConfig(Section):
    validation_steps: int | None = setting(
        1024, "Most time steps of the validation split that a trial is scored on. null scores all.", ge=1
    )
    cross_validate: bool = setting(
        True,
        "Take the place_error of a model by place from all years, in two folds. If false, from the validation split.",
        hashed="if changed",
    )


class EvaluationConfig(Section):
    test_steps: int | None = setting(None, "Most time steps of the test split to score. Default: all.", ge=1)
    test_samples: int = setting(
        512, "Most patches or clips that stand for a split, unless adjusting or predicting.", ge=4
    )
    resamples: int = setting(100, "Bootstrap resamples behind each interval.", ge=20, le=10_000)
    confidence: float = setting(0.95, "Confidence level of the intervals.", ge=0.5, lt=1)
    two_sample_steps: int | None = setting(
        None,
        f"Most training steps of the two-sample classifier. Default: {TWO_SAMPLE_STEPS}, or 0 where places are scored.",
        ge=0,
    )
    extractor: Annotated[str, BeforeValidator(_locate_extractor)] | None = setting(
        None, "For scores in a network's features: a supervised model.pt, or your own as FILE.py:FUNCTION."
    )
    extractor_patch: int = setting(32, "Height and width of the patches that the extractor is given.", ge=1)
    denoising_levels: Annotated[tuple[PositiveFloat, ...], CommaList] = setting(
        (1, 2, 3, 4), "For a consistency model: the noise levels of the denoising Fréchet distance."
    )
    radiation: bool | None = setting(
        None, "Score radiative consistency, and train the surrogate if need be. Default: if training used it."
    )
    scenario: Paths = setting(
        (),
        "The simulation's future, given like --sim. The report then maps its change before and after adjusting.",
        hashed="if changed",
    )
    indices: Indices = setting(
        (),
        "Indicators of xclim for the report by place, as in frost_days,'tx_days_above(thresh=35 degC)'.",
        hashed="if changed",
    )


class SavedModelChoice(Section):
    model: AbsolutePath | None = setting(None, "A model file to score. Default: the model that the settings describe.")


class SweepChoice(Section):
    sweep: str | None = setting(None, "A finished sweep to report on: its name, or its folder.")
