"""The settings that every family has."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import field_validator

from pipeline.config.section import AbsolutePath, AsText, CommaList, Section, YamlText, setting
from pipeline.errors import ConfigError

WHOLE_PASS = -1
# Blocks that are long enough to hold clips, and folders of images that are clips.
FOR_CLIPS = {"split_blocks": 16, "image_folders": "clips", "split_years": "all"}
Conditions = Annotated[tuple[Literal["latitude", "season"], ...], CommaList]
Flips = Annotated[tuple[Literal["flip", "turn"], ...], CommaList]
Settings = Annotated[dict[str, Any], YamlText]


def penalty_name(mode: Any) -> Any:
    return {"r1": "meschederreal", "r2": "meschederfake"}.get(str(mode).lower(), mode)


def conditions_setting() -> Any:
    return setting((), "Further inputs, for what depends on them: latitude, season or both.")


def flips_setting() -> Any:
    return setting((), "Random changes to the patches: flip, turn or both.")


def decay_start_setting(default: float) -> Any:
    return setting(default, "Share of the run after which learning rates fall linearly to zero.", ge=0, le=1)


def warmup_setting(default: int) -> Any:
    return setting(default, "Steps over which the learning rate rises from zero.", ge=0)


def conditional_setting() -> Any:
    return setting(False, "Learn each class of the steps' labels, so that Sample can be asked for one.")


def clip_length_setting(default: int, least: int) -> Any:
    return setting(default, "Consecutive time steps in a training clip.", ge=least, le=1024)


def feature_model_setting(use: str) -> Any:
    return setting(None, f"A supervised model.pt {use}.", hashed=False)


def micro_batch_setting() -> Any:
    return setting(None, "Most samples in a forward pass. A larger batch accumulates its gradient.", ge=1)


def settings_of(key: str, run: str) -> Any:
    """Define a setting that holds the settings of a prerequisite. A run's name covers those through that run's name."""
    return setting({}, f"Settings of {run}, as in --set '{key}.epochs=4'.", hashed=False)


class FamilyConfig(Section):
    """The settings of a family, and what they imply for a run's name and requirements."""

    suffix: Annotated[str, AsText] = setting(
        "default", "A label in the name of the run's folder.", hashed=False, pattern=r"^[\w.+-]{1,80}$"
    )

    def domains_read(self, given: Collection[str]) -> tuple[str, ...]:
        """The domains that a run learns from, and so hashes."""
        return "sim", "obs"

    def files_read(self) -> tuple[Path, ...]:
        """Files besides the store whose content shapes the result."""
        return ()

    def identity(self) -> dict[str, Any]:
        """The settings that a run's hash covers."""
        return self.hashed()

    @property
    def prerequisite(self) -> str | None:
        """The key, such as `surrogate`, of the settings of a model that has to be trained first."""
        return None


class TrainingConfig(FamilyConfig):
    """The settings that the trainer reads. The config of a family with a network extends it."""

    seed: int = setting(0, "Seed of the initial weights, the batches and the training noise.", ge=0, lt=2**32)
    epochs: int = setting(9, "Planned length of the run. It shapes the schedules.", ge=1)
    steps_per_epoch: int = setting(400, "Batches in an epoch. -1 is one pass over the training split.", ge=WHOLE_PASS)
    batch_size: int = setting(16, "Samples in a batch.", ge=1)
    ema_decay: float = setting(0.998, "Decay of the average of weights that is saved. 0 saves the last.", ge=0, lt=1)
    clip_norm: float | None = setting(None, "Largest norm of an update's gradient. Default: no clipping.", gt=0)
    precision: Literal["fp32", "bf16", "fp16"] = setting("fp32", "fp32, or mixed precision with bf16 or fp16.")
    patience: int | None = setting(
        None,
        "Stop after this many epochs without a better validation score, or on divergence. Default: 4 by place.",
        ge=1,
    )
    until_epoch: int | None = setting(None, "Pause after this epoch; a later call goes on.", hashed=False, ge=1)
    snapshot_every: int | None = setting(
        None, "Keep a model file after every n-th epoch, with a picture if it draws samples.", hashed=False, ge=1
    )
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
        """The samples of a batch that each of `processes` draws."""
        if self.batch_size % processes:
            raise ConfigError(
                f"{processes} processes cannot share a batch of {self.batch_size} evenly. Change --batch-size."
            )
        return self.batch_size // processes

    @property
    def steps(self) -> int:
        """The planned number of batches in the whole run."""
        return self.epochs * self.steps_per_epoch

    @property
    def last_epoch(self) -> int:
        return min(self.until_epoch or self.epochs, self.epochs)


class OneDomainConfig(TrainingConfig):
    """The settings of a family that learns the observed fields alone, or the simulated ones if no others are given."""

    patch_size: int = setting(16, "Height and width of the training patches, in cells.", ge=4, le=512)
    augment: Flips = flips_setting()
    lr: float = setting(2e-3, "Peak learning rate.", gt=0)
    beta1: float = setting(0.9, "Adam's decay of the mean gradient.", ge=0, lt=1)
    beta2: float = setting(0.99, "Adam's decay of the mean squared gradient.", ge=0, lt=1)

    def domains_read(self, given: Collection[str]) -> tuple[str, ...]:
        return ("obs",) if "obs" in given else ("sim",)

    @property
    def frames_in_a_clip(self) -> int:
        return 1

    @property
    def has_classes(self) -> bool:
        return False


class SurrogateConfig(Section):
    surrogate: Settings = settings_of("surrogate", "the radiative surrogate, a supervised model")
