"""The settings that every family has."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import field_validator

from pipeline.config.section import AbsolutePath, AsText, CommaList, Section, YamlText, setting
from pipeline.errors import ConfigError

WHOLE_PASS = -1
Conditions = Annotated[tuple[Literal["latitude", "season"], ...], CommaList]


def conditions_setting() -> Any:
    return setting((), "Further inputs, for what depends on them: latitude, season or both.")


class FamilyConfig(Section):
    suffix: Annotated[str, AsText] = setting(
        "default", "A label in the name of the run's folder.", hashed=False, pattern=r"^[\w.+-]{1,80}$"
    )

    def domains_read(self, given: Collection[str]) -> tuple[str, ...]:
        """The domains that a run learns from, and so hashes."""
        return "sim", "obs"

    def files_read(self) -> tuple[Path, ...]:
        """Files besides the store whose content shapes the result."""
        return ()

    @property
    def needs_surrogate(self) -> bool:
        return False


class TrainingConfig(FamilyConfig):
    """What the trainer reads. A family's config extends it."""

    seed: int = setting(0, "Seed of the initial weights, the batches and the training noise.", ge=0, lt=2**32)
    epochs: int = setting(9, "Planned length of the run. It shapes the schedules.", ge=1)
    steps_per_epoch: int = setting(400, "Batches in an epoch. -1 is one pass over the training split.", ge=WHOLE_PASS)
    batch_size: int = setting(16, "Samples in a batch.", ge=1)
    ema_decay: float = setting(0.998, "Decay of the average of weights that is saved. 0 saves the last.", ge=0, lt=1)
    clip_norm: float | None = setting(None, "Largest norm of an update's gradient. Default: no clipping.", gt=0)
    precision: Literal["fp32", "bf16", "fp16"] = setting("fp32", "fp32, or mixed precision with bf16 or fp16.")
    patience: int | None = setting(
        None, "Stop after this many epochs without a better validation score, or on divergence. Default: never.", ge=1
    )
    until_epoch: int | None = setting(None, "Pause after this epoch; a later call goes on.", hashed=False, ge=1)
    explog: Annotated[str, AsText] = setting("", "A note for the run's log.", hashed=False)
    # A run's hash covers the run that these name, wherever that lies.
    extend: AbsolutePath | None = setting(
        None, "The folder of a finished run to train on, up to --epochs, with its settings and state.", hashed=False
    )
    resume: bool = setting(False, "Extend the longest finished run that differs only in its epochs.", hashed=False)
    init_from: AbsolutePath | None = setting(None, "The folder of a run whose weights to start from.", hashed=False)

    @field_validator("steps_per_epoch")
    @classmethod
    def _some_steps(cls, steps: int) -> int:
        if not steps:
            raise ValueError("an epoch needs a step")
        return steps

    def batch_share(self, processes: int) -> int:
        if self.batch_size % processes:
            raise ConfigError(
                f"{processes} processes cannot share a batch of {self.batch_size} evenly. Change --batch-size."
            )
        return self.batch_size // processes

    @property
    def last_epoch(self) -> int:
        return min(self.until_epoch or self.epochs, self.epochs)


class SurrogateConfig(Section):
    surrogate: Annotated[dict[str, Any], YamlText] = setting(
        {}, "Settings of the radiative surrogate, a supervised model, as in --set 'surrogate.epochs=4'.", hashed=False
    )
