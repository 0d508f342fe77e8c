"""How a trained model draws samples, and how it fills gaps. None of it retrains anything."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import PositiveFloat, model_validator

from pipeline.config.application import OutputConfig
from pipeline.config.section import AsText, CommaList, Duration, Integers, Names, Section, redefault, setting
from pipeline.config.translation import TranslationConfig
from pipeline.errors import ConfigError


def _instead_setting() -> Any:
    help = (
        "A baseline in place of the network: linear, anomalies or flow for FillGaps, and gaussian for a TGAN's Sample."
    )
    return setting(None, help, hashed="if changed")


class SamplingConfig(Section):
    noise_seed: int = redefault(TranslationConfig, "noise_seed", 0)
    mid_t: Annotated[tuple[PositiveFloat, ...], CommaList] = setting(
        (), "For a consistency model: the noise level of each step after the first, such as 0.821."
    )
    instead: Literal["gaussian"] | None = _instead_setting()

    def require_baseline_among(self, held: Collection[str]) -> None:
        if self.instead and self.instead not in held:
            raise ConfigError("This model holds no Gaussian field. Leave out --instead, or train a default TGAN.")


class SampleChoice(Section):
    count: int = setting(16, "Samples to draw.", ge=1)
    classes: Annotated[Names, AsText] = setting(
        (), "For a conditional model: the classes to draw in turn. Default: all."
    )
    sample_length: int | None = setting(
        None, "For a TGAN: frames of each clip. Default: as in training.", ge=1, le=10**5
    )
    sample_size: Integers = setting(
        (), "For a consistency model: height and width of the samples, in cells. Default: as in training.", max_length=2
    )


class FillingConfig(Section):
    noise_seed: int = redefault(TranslationConfig, "noise_seed", 0)
    decoding: Literal["mean", "greedy", "top_k"] = setting(
        "mean", "mean has the least error, top_k draws a frame as sharp as real ones, and greedy takes the likeliest."
    )
    draws: int = setting(16, "With mean decoding of tokens: the frames that are averaged.", ge=1, le=1024)
    top_k: int | None = setting(
        None, "With top_k decoding of tokens: the likeliest codes to draw from. Default: all.", ge=1
    )
    temperature: float = setting(1.0, "With top_k decoding: below 1 the draws are safer, and above it bolder.", gt=0)
    instead: Literal["linear", "anomalies", "flow"] | None = _instead_setting()

    @model_validator(mode="after")
    def _check_decoding(self) -> Self:
        if self.decoding != "top_k":
            self.refuse_changed(("top_k", "temperature"), "unless decoding is top_k")
        if self.decoding != "mean":
            self.refuse_changed(("draws",), "unless decoding is mean")
        if self.instead:
            self.refuse_changed(("decoding", "draws"), "on a baseline")
        return self


class GapConfig(Section):
    time_step: Duration | None = setting(None, "The step of the output, as in 3h or 1d. Default: the one learned.")
    longest_gap: int | None = setting(
        None, "Most missing steps in a row to fill. Longer gaps stay missing. Default: the longest learned.", ge=1
    )
    holes: bool = setting(True, "Also fill the cells that a step lacks and a nearby step has.", hashed="if changed")
    members: int = redefault(OutputConfig, "members", 1)


_READ_BY: dict[str, type[Section]] = {"translate": TranslationConfig, "sample": SamplingConfig, "fill": FillingConfig}


class UsageConfig(TranslationConfig, SamplingConfig, FillingConfig):
    """How a model of any family is used while it is scored."""

    instead: Literal["linear", "anomalies", "flow", "gaussian"] | None = _instead_setting()  # type: ignore[assignment]

    def plain_for(self, *operations: str) -> dict[str, Any]:
        """The settings that these operations read."""
        read = {name for each in operations for name in _READ_BY.get(each, Section).model_fields}
        return {name: value for name, value in self.plain().items() if name in read}
