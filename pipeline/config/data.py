"""Which data are read, and how they are split."""

from typing import Self

from pydantic import model_validator

from pipeline.config.section import Names, Paths, Section, setting


class DataConfig(Section):
    sim: Paths = setting((), "Simulated fields: a file, a folder, a glob or a comma list. Default: built-in scenes.")
    obs: Paths = setting((), "Observed fields, given like --sim.")
    variables: Names = setting(
        (), "Variables to translate. Default: the nine cloud variables if they exist, else all that both sides have."
    )
    scene_steps: int = setting(512, "Time steps of each side of the built-in scenes.", ge=3)
    scene_size: int = setting(64, "Height and width of the built-in scenes, in cells.", ge=8, le=512)
    validation_share: float = setting(0.125, "Share of the time steps that is held out for validation.", gt=0, lt=1)
    test_share: float = setting(0.125, "Share of the time steps that is held out for the final test.", gt=0, lt=1)
    split_blocks: int = setting(64, "Blocks of time that the period is cut into and dealt out to the splits.", ge=3)

    @model_validator(mode="after")
    def _leave_data_to_train_on(self) -> Self:
        if self.validation_share + self.test_share > 0.9:
            raise ValueError("validation_share and test_share leave under a tenth of the data to train on. Lower them")
        return self
