"""The settings that every family has."""

from pipeline.config.section import AbsolutePath, Section, setting
from pipeline.errors import ConfigError


class FamilyConfig(Section):
    suffix: str = setting(
        "default", "A label in the name of the run's folder.", hashed=False, pattern=r"^[\w.+-]{1,40}$"
    )


class TrainingConfig(FamilyConfig):
    """What the trainer reads. A family's config extends it."""

    seed: int = setting(0, "Seed of the initial weights, the batches and the training noise.", ge=0, lt=2**32)
    epochs: int = setting(9, "Planned length of the run. It shapes the schedules.", ge=1)
    steps_per_epoch: int = setting(250, "Batches in an epoch.", ge=1)
    batch_size: int = setting(16, "Samples in a batch.", ge=1)
    decay_start: float = setting(0.5, "Share of the run after which learning rates fall linearly to zero.", ge=0, le=1)
    ema_decay: float = setting(0.99, "Decay of the average of weights that is saved. 0 saves the last.", ge=0, lt=1)
    clip_norm: float | None = setting(None, "Largest norm of an update's gradient. Default: no clipping.", gt=0)
    until_epoch: int | None = setting(None, "Pause after this epoch; a later call goes on.", hashed=False, ge=1)
    # A run's hash covers the run that these name, wherever that lies.
    extend: AbsolutePath | None = setting(
        None, "The folder of a finished run to train on, up to --epochs, with its settings and state.", hashed=False
    )
    init_from: AbsolutePath | None = setting(None, "The folder of a run whose weights to start from.", hashed=False)

    def batch_share(self, processes: int) -> int:
        if self.batch_size % processes:
            raise ConfigError(
                f"{processes} processes cannot share a batch of {self.batch_size} evenly. Change --batch-size."
            )
        return self.batch_size // processes

    @property
    def last_epoch(self) -> int:
        return min(self.until_epoch or self.epochs, self.epochs)
