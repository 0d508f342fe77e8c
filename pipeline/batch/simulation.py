"""One member of one climate model, with the files of each of its experiments."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.datasets.identity import natural_order
from pipeline.errors import ConfigError
from pipeline.folders import real

HISTORICAL = ("historical", "hist", "esm-hist", "evaluation")  # the last is CORDEX's, driven by a reanalysis
SUMMARY, MODEL, REPORT = "summary.csv", "model.pt", "report.html"

Found = Mapping[str, Mapping[str, Sequence[Path]]]  # by simulation, then by experiment


@dataclass(frozen=True)
class Simulation:
    name: str
    training: str
    experiments: Mapping[str, Sequence[Path]]  # with `training` first


def simulations_of(found: Found, historical: Collection[str]) -> list[Simulation]:
    """Check and order what was found. `historical` has the lower-case names of an experiment to learn from."""
    _check_names({name: next(iter(experiments.values()))[0] for name, experiments in found.items()})
    return [_simulation(name, found[name], historical) for name in sorted(found, key=natural_order)]


def _simulation(name: str, experiments: Mapping[str, Sequence[Path]], historical: Collection[str]) -> Simulation:
    _check_names({experiment: files[0] for experiment, files in experiments.items()})
    candidates = [experiment for experiment in experiments if experiment.lower() in historical]
    if len(candidates) != 1:
        examples = " and ".join(f"{each} ({experiments[each][0]})" for each in candidates or list(experiments)[:3])
        cause = "several runs to learn from:" if candidates else f"no {next(iter(historical))} run to learn from, only"
        raise ConfigError(
            f"{name} has {cause} {examples}. Name the right one with --training-experiment, or give --simulations a"
            " glob or a YAML list that has one for each simulation."
        )
    order = sorted(experiments, key=lambda each: (each != candidates[0], natural_order(each)))
    return Simulation(name, candidates[0], {each: _each_once(experiments[each]) for each in order})


def _each_once(files: Sequence[Path]) -> list[Path]:
    """`files` without links to the same file. Two files of one name are refused, since they would have one output."""
    by_name: dict[str, Path] = {}
    for file in {real(file): file for file in files}.values():
        if (other := by_name.setdefault(file.name, file)) != file:
            raise ConfigError(
                f"{other} and {file} belong to one experiment, and have one name. If they are two versions, give"
                " --simulations a glob or a YAML list that has only one. Otherwise rename them."
            )
    return list(by_name.values())


def _check_names(examples: Mapping[str, Path]) -> None:
    """Refuse names that cannot be folders of their own, even on a disk that ignores case."""
    taken = {name: name for name in (SUMMARY, MODEL, REPORT)}
    for name, file in examples.items():
        if not (0 < len(name.encode(errors="replace")) < 200 and name.isprintable()) or name[0] == "." or "/" in name:
            raise ConfigError(f"{file} belongs to {name!r}, which cannot be a folder's name. Rename it in a YAML list.")
        if name.casefold() in taken:
            raise ConfigError(f"{file} belongs to '{name}', too like '{taken[name.casefold()]}'. Rename one of them.")
        taken[name.casefold()] = name
