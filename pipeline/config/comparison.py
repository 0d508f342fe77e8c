"""What a comparison of adjusted fields takes, whether `sim2obs evaluate` or Python asks for it."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.config.reading import ReadingConfig
from pipeline.errors import ConfigError
from pipeline.folders import real

MOST_METHODS = 4  # a page has room for no more columns of maps
SETTINGS = (
    *("variables", "period", "sim_period", "obs_period", "holdout_period", "region", "grid"),
    *("indices", "resamples", "confidence", *ReadingConfig.model_fields),
)


def check_counts(methods: int, futures: int) -> None:
    if methods > MOST_METHODS:
        raise ConfigError(
            f"--adapted names {methods} methods, and the limit is {MOST_METHODS}. If these are the files of one"
            " method, give their folder, or a glob in quotes."
        )
    if futures not in (0, 1 + methods):
        raise ConfigError(
            f"--scenario takes {1 + methods} entries here, and has {futures}. Give the raw future, and then"
            " an adjusted one for each of --adapted, in the same order."
        )


def by_name(paths: Sequence[Path]) -> dict[str, Path]:
    """The paths by name. A name has as few of its path's last parts as tell it from the others."""
    if len(set(map(real, paths))) < len(paths):
        raise ConfigError("--adapted names a file twice. Give each once.")
    ends = (["/".join(path.parts[-count:]) for path in paths] for count in range(1, len(paths[0].parts)))
    return dict(
        zip(next((names for names in ends if len(set(names)) == len(names)), map(str, paths)), paths, strict=True)
    )
