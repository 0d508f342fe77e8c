"""Keys of the reference study's scripts that have another name now, or whose work a task does. All are accepted."""

from typing import Annotated, Any

from pipeline.config.section import AsText, Section, setting


def renamed(key: str, value: Any) -> tuple[str, Any]:
    if key == "wstein":
        return "gan_loss", "wasserstein" if RetiredConfig.parse({key: value}).wstein else "logistic"
    return {"drop": "dropout"}.get(key, key), value


class RetiredConfig(Section):
    drop: float | None = setting(None, "The reference study's name for --dropout.", hashed=False)
    wstein: bool = setting(True, "The reference study's switch for --gan-loss wasserstein.", hashed=False)
    appl: bool = setting(False, "Has no effect. Apply a model with the task ApplyModel.", hashed=False)
    tune: bool = setting(False, "Has no effect. Tune with the task TuneSweep.", hashed=False)
    tune_name: Annotated[str, AsText] = setting("", "Has no effect. Name a sweep with TuneSweep --name.", hashed=False)
