"""From a store to a model file."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import seconds
from pipeline.config.training import FamilyConfig, TrainingConfig
from pipeline.config.yaml_text import dump_yaml
from pipeline.datasets.store import Store
from pipeline.errors import ConfigError
from pipeline.files import write_text
from pipeline.models.family import Family
from pipeline.models.model_file import write_model
from pipeline.training.logs import Listener, open_logger, record_session
from pipeline.training.randomness import INITIALISATION, seeded
from pipeline.training.ranks import Ranks, join_ranks
from pipeline.training.run_folder import RunFolder
from pipeline.training.trainer import Trainer


def train_model(
    family: Family,
    settings: Mapping[str, Any],
    config: FamilyConfig,
    runtime: RuntimeConfig,
    store_path: Path,
    run: RunFolder,
    listeners: Sequence[Listener] = (),
) -> None:
    assert isinstance(config, TrainingConfig)
    train = partial(_train_on_rank, family, settings, config, runtime, store_path, run)
    with join_ranks(runtime, follow=train) as ranks:
        train(ranks, listeners)


def _train_on_rank(
    family: Family,
    settings: Mapping[str, Any],
    config: TrainingConfig,
    runtime: RuntimeConfig,
    store_path: Path,
    run: RunFolder,
    ranks: Ranks,
    listeners: Sequence[Listener] = (),
) -> None:
    assert family.recipe is not None
    if len(set(ranks.gather((run.path.name, config.last_epoch)))) > 1:
        raise ConfigError("The launched processes have different settings. To train apart, give each --processes 1.")
    with ExitStack() as stack:
        if ranks.leads:
            for leftover in run.half_written():
                leftover.unlink()
            write_text(run.config, dump_yaml(dict(settings)))
            hardware = {"device": str(ranks.device), "threads": torch.get_num_threads(), "processes": ranks.size}
            record_session(run, config.seed, hardware)
            loggers = (stack.enter_context(open_logger(name, run, settings)) for name in runtime.loggers)
            listeners = [*listeners, *loggers]
        store = stack.enter_context(Store(store_path))
        own_share = config.model_copy(update={"batch_size": config.batch_share(ranks.size)})
        with seeded(config.seed, INITIALISATION):  # the same on every rank, and so are the weights
            recipe = family.recipe(own_share, store, ranks.device)
        Trainer(recipe, config, run, ranks).train(seconds(runtime.checkpoint_every), listeners)
        if ranks.leads:
            write_model(run.model(config.last_epoch), settings, config.last_epoch, recipe.export())
        ranks.gather("done")  # a launched rank's own Luigi looks for the model file next


def fit_quantile_mapping(settings: Mapping[str, Any], store_path: Path, model_path: Path) -> None:
    with Store(store_path) as store:
        write_model(model_path, settings, 0, {"transforms": store.transforms.plain()})
