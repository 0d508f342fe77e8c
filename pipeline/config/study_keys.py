"""Keys of the reference study's scripts that have another name now, or whose work a task does. All are accepted."""

from typing import Annotated, Any

from pipeline.config.section import AsText, Section, setting

DROPOUT = 0.1  # what the study's switch `drop` turns on
OF_FLAGS = {"input": "input_path", "output": "output_path"}  # the commands' short names for two settings


def renamed(key: str, value: Any) -> tuple[str, Any]:
    """Today's name and value for a key of the reference study, or for a command's short flag."""
    if key == "wstein":
        return "gan_loss", "wasserstein" if StudyKeys.parse({key: value}).wstein else "logistic"
    if key == "drop":
        drop = StudyKeys.parse({key: value}).drop
        return "dropout", DROPOUT if drop == 1 else float(drop)
    return OF_FLAGS.get(key, key), value


class StudyKeys(Section):
    drop: bool | float = setting(False, "The reference study's switch for --dropout 0.1, or a rate.", hashed=False)
    wstein: bool = setting(True, "The reference study's switch for --gan-loss wasserstein.", hashed=False)
    appl: bool = setting(False, "Has no effect. Apply a model with the task ApplyModel.", hashed=False)
    tune: bool = setting(False, "Has no effect. Tune with the task TuneSweep.", hashed=False)
    tune_name: Annotated[str, AsText] = setting("", "Has no effect. Name a sweep with TuneSweep --name.", hashed=False)
