"""How a fitted model adjusts. None of it retrains anything."""

from typing import Literal, Self

from pydantic import model_validator

from pipeline.config.section import Section, setting


class TranslationConfig(Section):
    direction: Literal["sim2obs", "obs2sim"] = setting("sim2obs", "sim2obs, or obs2sim to make obs look simulated.")
    noise_seed: int = setting(
        0, "Seed of the added texture, or of the samples. The same seed gives the same output.", ge=0
    )
    noise_memory: float | None = setting(
        None, "Correlation of the noise from one time step to the next. Default: as observed.", ge=0, lt=1
    )
    keep_signal: bool = setting(
        True, "Carry the input's change of climate, against the training period, to the output."
    )
    signal_years: float = setting(30.0, "Length of the periods in which that change is measured, in years.", gt=0)
    calibrate: bool = setting(True, "Map the network's output onto the observed distributions.")
    true_spread: bool | None = setting(
        None,
        "Redraw so much weather that members differ as much as they err. Default: for --members of a reanalysis.",
        hashed="if changed",
    )

    @model_validator(mode="after")
    def _check_direction(self) -> Self:
        if self.direction != "sim2obs" and self.true_spread:
            self.refuse_changed(("true_spread",), "in the direction obs2sim")
        return self

    def for_ensemble(self, members: int, can_redraw: bool) -> Self:
        """With `true_spread` turned on, if it was left open and the members of this model can have it."""
        is_wanted = self.true_spread is None and members > 1 and can_redraw and self.direction == "sim2obs"
        return self.model_copy(update={"true_spread": True}) if is_wanted else self
