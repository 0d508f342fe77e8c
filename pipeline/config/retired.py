"""Keys of the reference study's scripts that a task now does the work of. They are accepted, with a notice."""

from typing import Annotated

from pipeline.config.section import AsText, Section, setting


class RetiredConfig(Section):
    appl: bool = setting(False, "Has no effect. Apply a model with the task ApplyModel.", hashed=False)
    tune: bool = setting(False, "Has no effect. Tune with the task TuneSweep.", hashed=False)
    tune_name: Annotated[str, AsText] = setting("", "Has no effect. Name a sweep with TuneSweep --name.", hashed=False)
