"""From the user's data to a store."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import xarray as xr

from pipeline.config.data import DataConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.datasets import staging
from pipeline.datasets.summary import write_summary
from pipeline.files import remove_partials
from pipeline.parallel.workers import side_by_side


def prepare(
    data: DataConfig,
    physics: PhysicsConfig,
    digests: Mapping[str, str],
    store_path: Path,
    summary_path: Path,
    datasets: Mapping[str, xr.Dataset] | None = None,
) -> None:
    """Write the store, and say in words what it holds. `datasets`, by domain, take the place of files."""
    remove_partials([store_path, summary_path])
    if not store_path.exists():
        staging.stage(data, physics, digests, store_path, datasets, partial(side_by_side, "Preparing"))
    write_summary(store_path, summary_path)
