"""The work of the steps in train.py that need torch. They import it only when they work."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import seconds
from pipeline.config.training import WHOLE_PASS, TrainingConfig
from pipeline.config.yaml_text import dump_yaml
from pipeline.datasets.store import Store
from pipeline.errors import ConfigError, DivergedError
from pipeline.files import write_text
from pipeline.models.family import Family
from pipeline.models.model_file import read_contents, write_model
from pipeline.parallel.allocator import return_freed_memory
from pipeline.training.device import select_device
from pipeline.training.logs import Listener, open_logger, record_session
from pipeline.training.randomness import INITIALISATION, seeded
from pipeline.training.ranks import Ranks, join_ranks
from pipeline.training.recipe import Recipe, Setup
from pipeline.training.run_folder import RunFolder
from pipeline.training.trainer import Trainer, best_epoch, not_finite


@dataclass(frozen=True)
class Training:
    """One training run, with all that each of its processes needs."""

    family: Family
    settings: Mapping[str, Any]  # all that define the run, as they are recorded
    config: TrainingConfig
    runtime: RuntimeConfig
    store_path: Path
    run: RunFolder
    prerequisite: Path | None = None  # the model file of the run that this one builds on

    def on_rank(self, ranks: Ranks, listeners: Sequence[Listener] = ()) -> None:
        assert self.family.recipe is not None
        run = self.run
        if len(set(ranks.gather((run.path.name, self.config.last_epoch)))) > 1:
            raise ConfigError(
                "The launched processes have different settings. To train apart, give each --processes 1."
            )
        with ExitStack() as stack:
            store = stack.enter_context(Store(self.store_path))
            config = self._with_counted_steps(store)
            config = self.family.as_trained(config, store) if self.family.as_trained else config
            own_share = config.model_copy(update={"batch_size": config.batch_share(ranks.size)})
            with seeded(config.seed, INITIALISATION):  # the same on every rank, and so are the weights
                recipe = self.family.recipe(
                    own_share,
                    Setup(store, ranks.device, ranks.rank, ranks.size, self.prerequisite, self.runtime.compile),
                )
            if ranks.leads:
                self._open_session(ranks)
                loggers = (stack.enter_context(open_logger(name, run, self.settings)) for name in self.runtime.loggers)
                listeners = [*listeners, *loggers, partial(self._keep_snapshot, recipe)]
            trainer = Trainer(recipe, config, run, ranks)
            trainer.train(seconds(self.runtime.checkpoint_every), listeners)
            if ranks.leads:
                self._write_models(trainer)
            ranks.gather("done")  # a launched rank's own Luigi looks for the model file next

    def _with_counted_steps(self, store: Store) -> TrainingConfig:
        if self.config.steps_per_epoch != WHOLE_PASS:
            return self.config
        assert self.family.pass_size is not None
        steps = -(-self.family.pass_size(self.config, store) // self.config.batch_size)
        return self.config.model_copy(update={"steps_per_epoch": steps})

    def _open_session(self, ranks: Ranks) -> None:
        for leftover in self.run.half_written():
            leftover.unlink()
        write_text(self.run.config, dump_yaml(dict(self.settings)))
        hardware = {"device": str(ranks.device), "threads": torch.get_num_threads(), "processes": ranks.size}
        record_session(self.run, self.config.seed, hardware)

    def _keep_snapshot(self, recipe: Recipe, row: Mapping[str, float]) -> None:
        epoch, every = int(row["epoch"]), self.config.snapshot_every
        if every and epoch % every == 0 and not not_finite(row):
            write_model(self.run.snapshot(epoch), self.settings, epoch, recipe.export())
            if self.family.operation == "sample":
                from pipeline.report.samples import write_preview  # only pictures need matplotlib

                write_preview(self.run.snapshot(epoch))

    def _write_models(self, trainer: Trainer) -> None:
        planned, last, stopped = self.config.last_epoch, len(trainer.history), bool(trainer.stopped_by)
        best = best_epoch(trainer.history) or last
        if best != last:
            with suppress(DivergedError):  # then there is no last model worth having
                if not not_finite(trainer.history[-1]):
                    write_model(self.run.last_model(planned), self.settings, last, trainer.recipe.export(), stopped)
            trainer.go_back_to_best()
        write_model(self.run.model(planned), self.settings, best, trainer.recipe.export(), stopped)


def train(training: Training, listeners: Sequence[Listener] = ()) -> None:
    """Train a network up to its last epoch, from its checkpoint if it has one. `listeners` hear of each epoch."""
    with join_ranks(training.runtime, follow=training.on_rank) as ranks:
        training.on_rank(ranks, listeners)
    return_freed_memory()


def calibrate(
    family: Family,
    settings: Mapping[str, Any],
    trained: Path,
    store_path: Path,
    model_path: Path,
    runtime: RuntimeConfig,
) -> None:
    """Write a model file that adjusts, from one that has learned the observations alone."""
    assert family.calibrate is not None
    contents, device = read_contents(trained), select_device(runtime)
    with Store(store_path) as store, seeded(0, INITIALISATION):
        added = family.calibrate(contents, family.config.among(settings), store, device)
    write_model(model_path, settings, contents["epoch"], contents | added | {"settings": settings})
