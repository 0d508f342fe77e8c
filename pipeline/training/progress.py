"""A progress bar on a terminal, plain lines everywhere, and history.csv."""

import csv
import io
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Self

from tqdm import tqdm

from pipeline.config.training import TrainingConfig
from pipeline.console import time_left
from pipeline.files import write_text
from pipeline.training.run_folder import RunFolder

log = logging.getLogger(__name__)

LONGEST_SILENCE = 60.0  # seconds, in a log that has no bar
_SHOWN = ("_loss", "validation_score", "validation_explained_variance")


class TrainingProgress:
    def __init__(self, run: RunFolder, config: TrainingConfig, step: int, silent: bool = False) -> None:
        self._run, self._epochs, self._silent = run, config.epochs, silent
        total = config.last_epoch * config.steps_per_epoch
        self._first, self._step, self._total = step, step, total
        self._started = self._said_at = time.monotonic()
        # With disable=None, tqdm draws only on a terminal.
        disable = silent or None
        self._bar = tqdm(initial=step, total=total, unit="step", disable=disable, leave=False, dynamic_ncols=True)
        self.say(f"Training {run.path.name} from step {step} to {total}")
        if config.explog:
            self.say(config.explog)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def step_done(self) -> None:
        self._bar.update()
        self._step += 1
        if self._bar.disable and time.monotonic() - self._said_at >= LONGEST_SILENCE:
            self.say(f"step {self._step}/{self._total}{self._time_left()}")

    def epoch_done(self, row: Mapping[str, float]) -> None:
        losses = "  ".join(f"{name} {value:.4g}" for name, value in row.items() if name.endswith(_SHOWN))
        self.say(f"epoch {row['epoch']}/{self._epochs}  {row['seconds']:.1f} s  {losses}{self._time_left()}")

    def _time_left(self) -> str:
        """The time left as text, at the pace since this process started, with validation and checkpoints."""
        pace = (time.monotonic() - self._started) / (self._step - self._first)
        return f"  ({time_left(pace * (self._total - self._step))})" if self._step < self._total else ""

    def say(self, line: str) -> None:
        if self._silent:
            return
        self._said_at = time.monotonic()
        self._bar.clear()
        log.info(line)
        # On a full disk, the checkpoint's error is the one to show.
        with suppress(OSError), self._run.log.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {line}\n")


def write_history(path: Path, rows: Sequence[Mapping[str, float]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())
