"""From a store to a model file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.config.runtime import RuntimeConfig
from pipeline.config.training import FamilyConfig, TrainingConfig
from pipeline.config.yaml_text import dump_yaml
from pipeline.datasets.store import Store
from pipeline.files import write_text
from pipeline.models.family import Family
from pipeline.models.model_file import write_model
from pipeline.training.device import select_device
from pipeline.training.randomness import INITIALISATION, seeded
from pipeline.training.run_folder import RunFolder
from pipeline.training.trainer import Trainer


def train_model(
    family: Family,
    settings: Mapping[str, Any],
    config: FamilyConfig,
    runtime: RuntimeConfig,
    store_path: Path,
    run: RunFolder,
) -> None:
    assert family.recipe is not None
    assert isinstance(config, TrainingConfig)
    device = select_device(runtime)
    write_text(run.config, dump_yaml(dict(settings)))
    with Store(store_path) as store:
        with seeded(config.seed, INITIALISATION):
            recipe = family.recipe(config, store, device)
        Trainer(recipe, config, run).train()
        write_model(run.model(config.last_epoch), settings, config.last_epoch, recipe.export())


def fit_quantile_mapping(settings: Mapping[str, Any], store_path: Path, model_path: Path) -> None:
    with Store(store_path) as store:
        write_model(model_path, settings, 0, {"transforms": store.transforms.plain()})
