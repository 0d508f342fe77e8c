"""A run's saved state, and the one before it in case that is damaged."""

import logging
from typing import Any

from pipeline.training.run_folder import RunFolder
from pipeline.training.tensor_file import DamagedFile, load_tensors, save_tensors

log = logging.getLogger(__name__)

FORMAT = 1
State = dict[str, Any]


def save_state(run: RunFolder, state: State) -> None:
    save_tensors(run.state, "checkpoint", FORMAT, state, backup=run.previous_state)


def load_state(run: RunFolder) -> State | None:
    """The newest state that is whole."""
    for path in (run.state, run.previous_state):
        if path.exists():
            try:
                return load_tensors(path, "checkpoint", FORMAT)
            except DamagedFile:
                # Out of the way, or the next save would make it the backup.
                aside = path.replace(path.with_suffix(".damaged"))
                log.warning("%s is damaged, and is now %s. Going back to what came before it.", path, aside.name)
    return None
