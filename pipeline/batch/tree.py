"""Sort the files of a folder tree into simulations and experiments."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from pipeline.adjusting.ownership import netcdf_attributes
from pipeline.batch.labels import MEMBER, FileLabel, label_of
from pipeline.batch.search import FileSearch, root_of
from pipeline.batch.simulation import Found
from pipeline.errors import ConfigError

_SCENARIO = re.compile(r"(ssp|rcp)\d+", re.IGNORECASE)


def read_tree(pattern: Path, search: FileSearch, historical: Collection[str]) -> Found:
    root = root_of(pattern)
    by_folder: dict[str, dict[Path, FileLabel]] = defaultdict(dict)
    for file in search.files(pattern):
        label = label_of(file, attrs := netcdf_attributes(file))
        if "sim2obs_fingerprint" in attrs:
            search.left_out["written by sim2obs"].add(file)
        elif label.frequency == "fx":
            search.left_out["a field without time"].add(file)
        else:
            by_folder[file.relative_to(root).parts[0]][file] = label
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    frequencies: dict[str, tuple[str, Path]] = {}
    for labels in by_folder.values():
        for file, name, experiment in _placed(root, labels, historical):
            found[name][experiment].append(file)
            if own := labels[file].frequency:
                frequency, other = frequencies.setdefault(name, (own, file))
                if frequency != own:
                    raise ConfigError(
                        f"{name} has files of two frequencies: {other} and {file}. Choose one with a glob, as in"
                        f" --simulations '{root}/**/*{frequency}_*.nc', or with a YAML list."
                    )
    return found


def _placed(
    root: Path, labels: Mapping[Path, FileLabel], historical: Collection[str]
) -> Iterator[tuple[Path, str, str]]:
    """The simulation and the experiment of each file under one folder of `root`.

    If that folder is laid out as MODEL/EXPERIMENT, the folders' names hold, and otherwise the files' labels.
    """
    folders = {file: file.relative_to(root).parts[:-1] for file in labels}
    members = {
        file: label.member or "".join(re.findall(MEMBER, "/".join(folders[file][1:]))[-1:])
        for file, label in labels.items()
    }
    has_historical = any(parts[1].lower() in historical for parts in folders.values() if len(parts) > 1)
    is_one_model = has_historical and len({label.model for label in labels.values()} - {""}) <= 1
    has_members = len(set(members.values()) - {""}) > 1
    for file, label in labels.items():
        parts, is_labelled = folders[file], label.model and label.experiment
        if len(parts) > 1 and (is_one_model or not is_labelled):
            model, member, experiment = parts[0], members[file] * has_members, parts[1]
        elif is_labelled:
            model, member, experiment = label.model, members[file], label.experiment
        else:
            raise ConfigError(
                f"{file}: neither its name nor its attributes say which model and experiment it is. Move it to"
                f" {root}/MODEL/EXPERIMENT/ or out of the tree, or give --simulations a YAML list."
            )
        # A scenario must not slip into the training. The reverse is common: a series joined onto its historical years.
        scenario = next(filter(_SCENARIO.fullmatch, (*parts, label.experiment)), None)
        if scenario and experiment.lower() in historical and not _SCENARIO.fullmatch(experiment):
            raise ConfigError(
                f"{file}: its folder and its name or attributes disagree on whether it is {experiment} or {scenario}."
                " Move it, or say what it is in a YAML list for --simulations."
            )
        yield file, "_".join(filter(None, [model, member])), experiment
