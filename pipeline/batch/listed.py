"""A list of simulations that a user has typed: YAML, with the files of each experiment under each simulation."""

import os
from pathlib import Path

from pipeline.batch.search import FileSearch
from pipeline.batch.simulation import Found
from pipeline.config.yaml_text import read_yaml
from pipeline.errors import ConfigError

SUFFIXES = (".yaml", ".yml")


def read_list(path: Path, search: FileSearch) -> Found:
    found: dict[str, dict[str, list[Path]]] = {}
    for name, experiments in read_yaml(path).items():
        if not (experiments and isinstance(experiments, dict)):
            raise ConfigError(
                f"{path}: '{name}' has no experiments. Indent a line such as 'historical: FILES' below it."
            )
        found[name] = {key: _files(path, f"{key} of {name}", given, search) for key, given in experiments.items()}
    return found


def _files(path: Path, what: str, given: object, search: FileSearch) -> list[Path]:
    files = []
    for text in given if given and isinstance(given, list) else [given]:
        if not (text and isinstance(text, str) and text.isprintable()):
            raise ConfigError(f"{path}: {what} needs a file, a folder or a glob, or several as [a.nc, b.nc].")
        pattern = Path(os.path.abspath(path.parent / os.path.expanduser(os.path.expandvars(text))))
        if not (own := [pattern] if os.path.isfile(pattern) else search.files(pattern)):
            raise ConfigError(
                f"{path}: {what} has no data file at {pattern}. Paths start from the list's folder, and several are"
                " written as [a.nc, b.nc]."
            )
        files += own
    return files
