"""Optional logs of each epoch, and the record of what a run was trained with."""

import json
import os
import platform
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import cache
from importlib import metadata, util
from typing import Any

from pipeline.cluster.slurm import job_id
from pipeline.errors import ConfigError
from pipeline.files import write_text
from pipeline.training.run_folder import RunFolder
from pipeline.version import VERSION

RECORD_FORMAT = 1
PACKAGES = ("torch", "numpy", "scipy", "h5py", "xarray", "luigi", "ray", "hyperopt")

Listener = Callable[[Mapping[str, float]], None]  # takes a row of the history


def record_session(run: RunFolder, seed: int, hardware: Mapping[str, Any]) -> None:
    """Add the host, hardware and versions to run.json. A run that is cut and resumed has an entry for each piece."""
    try:
        sessions = json.loads(run.record.read_bytes())["sessions"]
    except (OSError, ValueError, KeyError):
        sessions = []
    sessions.append(
        {
            "started": datetime.now().astimezone().isoformat(timespec="seconds"),
            "host": socket.gethostname(),
            "job_id": job_id(),
            **hardware,
            "versions": {"sim2obs": VERSION, "python": platform.python_version(), **_versions()},
        }
    )
    write_text(run.record, json.dumps({"format": RECORD_FORMAT, "seed": seed, "sessions": sessions}, indent=1))


@cache
def _versions() -> dict[str, str]:
    return {name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}


def check_loggers(names: tuple[str, ...]) -> None:
    if "wandb" in names and not util.find_spec("wandb"):
        raise ConfigError("loggers: Weights & Biases is not installed. Run: pip install 'wandb>=0.19'")


def open_logger(name: str, run: RunFolder, settings: Mapping[str, Any]) -> AbstractContextManager[Listener]:
    return _tensorboard(run) if name == "tensorboard" else _wandb(run, settings)


@contextmanager
def _tensorboard(run: RunFolder) -> Iterator[Listener]:
    from tensorboardX import SummaryWriter  # it comes with Ray Tune

    def write(row: Mapping[str, float]) -> None:
        for name in row.keys() - {"step"}:
            writer.add_scalar(name, row[name], int(row["step"]))
        writer.flush()

    # Event files are named by the second, in which a sweep can begin two rungs.
    with SummaryWriter(str(run.path / "tensorboard"), filename_suffix=f".{os.urandom(4).hex()}") as writer:
        yield write


@contextmanager
def _wandb(run: RunFolder, settings: Mapping[str, Any]) -> Iterator[Listener]:
    import wandb

    try:
        # One id for all of a run's sessions, so that they draw one curve.
        session = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "sim2obs"),
            id=run.path.name,
            name=run.path.name,
            resume="allow",
            dir=str(run.path),
            config=dict(settings),
            settings=wandb.Settings(silent=True, console="off"),
        )
    except wandb.Error as error:
        raise ConfigError(f"Weights & Biases: {error} Log in, or set WANDB_MODE=offline.") from None
    try:
        yield lambda row: session.log(dict(row), step=int(row["step"]))
    finally:
        session.finish()
