"""The earlier run that --extend or --init-from names, which is called the origin of the new one."""

from pathlib import Path
from typing import Any

from pipeline.config import stored
from pipeline.config.training import TrainingConfig
from pipeline.config.yaml_text import read_yaml
from pipeline.errors import ConfigError
from pipeline.files import content_digest
from pipeline.training.run_folder import RunFolder


def origin_settings(path: Path) -> dict[str, Any]:
    """The settings that an extension inherits from the run in `path`."""
    if not RunFolder(path).config.is_file():
        raise ConfigError(f"{path}: this is not the folder of a run. Name one under FOLDER/runs.")
    recorded = stored.recorded(read_yaml(RunFolder(path).config))
    return {key: value for key, value in recorded.items() if key not in ("extend", "init_from")}


def origin_identity(family: str, config: TrainingConfig) -> list[str | None]:
    """The parts that the origin adds to a run's hash. There are none if it has no origin."""
    if config.extend and config.init_from:
        raise ConfigError("Give either --extend or --init-from, not both.")
    if not (path := config.extend or config.init_from):
        return []
    origin, settings = RunFolder(path), origin_settings(path)
    if settings["family"] != family:
        raise ConfigError(f"{path}: this is a run of the {settings['family']} family, not of {family}.")
    epochs = int(settings["epochs"])
    if config.extend:
        _check_extension(origin, epochs, int(settings["steps_per_epoch"]), config)
    if origin.model(epochs).exists():
        return ["extend" if config.extend else "init_from", content_digest(origin.model(epochs))]
    # An unfinished run may go on, so only its present state identifies its weights.
    if state := next(filter(Path.exists, (origin.state, origin.previous_state)), None):
        return ["init_from", content_digest(state)]
    raise ConfigError(f"{path}: this run has no checkpoint. Train it again first.")


def _check_extension(origin: RunFolder, epochs: int, steps_per_epoch: int, config: TrainingConfig) -> None:
    if not origin.model(epochs).exists():
        raise ConfigError(f"{origin.path}: this run is not finished. Finish it with --config {origin.config}")
    if config.last_epoch <= epochs:
        raise ConfigError(f"{origin.path}: this run has {epochs} epochs already. Give more with --epochs.")
    if config.steps_per_epoch != steps_per_epoch:
        raise ConfigError(f"An extension keeps its run's steps_per_epoch, {steps_per_epoch}. Or use --init-from.")
