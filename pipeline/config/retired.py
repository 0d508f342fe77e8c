"""Keys of the reference study's scripts that have another name now, or whose work a task does. All are accepted."""

from typing import Annotated

from pipeline.config.section import AsText, Section, setting

RENAMED = {"drop": "dropout"}


class RetiredConfig(Section):
    drop: float | None = setting(None, "The reference study's name for --dropout.", hashed=False)
    appl: bool = setting(False, "Has no effect. Apply a model with the task ApplyModel.", hashed=False)
    tune: bool = setting(False, "Has no effect. Tune with the task TuneSweep.", hashed=False)
    tune_name: Annotated[str, AsText] = setting("", "Has no effect. Name a sweep with TuneSweep --name.", hashed=False)
