"""What identifies a domain's data without opening them. It must import quickly: every task calls it."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from pipeline.config.data import DataConfig
from pipeline.config.reading import ReadingConfig
from pipeline.errors import DataError, nearest_hint
from pipeline.files import digest
from pipeline.folders import Trail, entries, files_of, matches

DOMAINS = ("sim", "obs")
DATA_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".he5", ".npy", ".npz")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
TILE_FILES = ("ESAvsICON.hdf5", "ESAvsICON_middle.hdf5", "ESAvsICON_small.hdf5")
LISTING = "sim2obs-outputs.json"  # marks a folder of outputs

Filter = Callable[[Path], bool]


def domain_digests(config: DataConfig) -> dict[str, str]:
    """For each domain that is given, a hash of its files and of the settings that shape its fields."""
    files = {domain: stamps(paths) for domain, paths in domain_files(config).items()}
    settings = {key: value for key, value in config.hashed().items() if key not in (*DOMAINS, "dataset_folder")}
    settings["cell_positions"] = cell_positions_stamp(config)
    if config.labels_file:
        settings["labels"] = stamps(find_files([config.labels_file], "--labels"))
    if not files:
        return {domain: digest(domain, settings) for domain in DOMAINS}
    digests = {}
    for domain, other in (DOMAINS, DOMAINS[::-1]):
        if domain in files:
            own = {key: value for key, value in settings.items() if not key.startswith((f"{other}_", "scene_"))}
            # Left to themselves, the choice of variables and the common grid depend on both sides.
            coupled = domain == "sim" if config.grid == "obs" else not config.variables or config.grid == "auto"
            digests[domain] = digest(domain, files, settings) if coupled else digest(domain, files[domain], own)
    return digests


def domain_files(config: DataConfig) -> dict[str, list[Path]]:
    """The files of each domain that is given. Empty for the built-in scenes."""
    if config.dataset_folder:
        return {domain: [_tile_file(config.dataset_folder)] for domain in DOMAINS}
    return {domain: find_files(getattr(config, domain), f"--{domain}") for domain in DOMAINS if getattr(config, domain)}


def files_read(config: DataConfig) -> list[Path]:
    """Every file that goes into the store."""
    fields = (path for paths in domain_files(config).values() for path in paths)
    labels = find_files(filter(None, [config.labels_file]), "--labels")
    return list(dict.fromkeys([*fields, *labels, *cell_positions_files(config)]))


def find_files(patterns: Iterable[Path], flag: str, ignored: Filter = lambda path: False) -> list[Path]:
    """The files and Zarr stores that paths, folders and globs stand for: each once, with 2 before 10."""
    found = {os.path.realpath(path): path for pattern in patterns for path in _expand(pattern, flag, ignored)}
    return sorted(found.values(), key=natural_order)


def stamps(paths: Iterable[Path]) -> str:
    """A hash of the path, size and modification time of every file."""
    states = ((os.path.realpath(part), part.stat()) for path in paths for part in files_of(path))
    return digest([(name, state.st_size, state.st_mtime_ns) for name, state in states])


def cell_positions_files(config: ReadingConfig) -> list[Path]:
    return find_files(filter(None, [config.cell_positions]), "--cell-positions")


def cell_positions_stamp(config: ReadingConfig) -> str | None:
    return stamps(cell_positions_files(config)) if config.cell_positions else None


def is_zarr(path: Path) -> bool:
    return any(os.path.exists(path / marker) for marker in (".zgroup", "zarr.json", ".zarray"))


def is_image(name: str) -> bool:
    """Whether a name is that of an image, other than the hidden copies that macOS leaves."""
    return name.lower().endswith(IMAGE_SUFFIXES) and not re.search(r"(^|/)(\.|__MACOSX/)", name)


def _expand(pattern: Path, flag: str, ignored: Filter) -> list[Path]:
    if os.path.lexists(pattern) or not glob.has_magic(str(pattern)):
        found = [pattern]
    elif not (found := matches(pattern)):
        raise DataError(f"{flag}: no file matches {pattern}. Check the folder and the pattern.")
    for path in found:
        if not os.path.exists(path):
            raise DataError(f"{flag}: {path} does not exist. {_why_absent(path)}")
    if not (files := [file for path in found for file in _contents(path, ignored)]):
        raise DataError(
            f"{flag}: {pattern} holds no NetCDF, HDF5, GRIB, Zarr or NumPy file, and no image."
            " Name the files, or use a glob."
        )
    return files


def _contents(path: Path, ignored: Filter) -> list[Path]:
    """The data files that a path stands for. A folder of images counts as one file."""
    if not _is_folder(path):
        return [] if ignored(path) else [path]
    names = (file.relative_to(path).as_posix() for file in path.rglob("*"))
    found = _inside(path, ignored) or ([path] if any(map(is_image, names)) else [])
    return found or _inside(path, ignored, suffixes=GRIB_SUFFIXES)  # GRIB often lies beside its conversion


def _why_absent(path: Path) -> str:
    if os.path.islink(path):
        return f"It is a link to {os.readlink(path)}, which is gone."
    siblings = os.listdir(path.parent) if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK) else []
    return nearest_hint(path.name, [name for name in siblings if name.endswith(path.suffix)]) or "Check the path."


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not is_zarr(path)


def _inside(folder: Path, ignored: Filter, trail: Trail = (), suffixes: tuple[str, ...] = DATA_SUFFIXES) -> list[Path]:
    """The data files in `folder`. Only if it has none are its subfolders searched, as in a CMIP tree."""
    found, trail = entries(folder, trail)
    data = (path for path in found if is_zarr(path) or (path.suffix.lower() in suffixes and not _is_folder(path)))
    if files := [path for path in data if not ignored(path)]:
        if absent := [path for path in files if not os.path.exists(path)]:
            raise DataError(f"{absent[0]} does not exist. {_why_absent(absent[0])}")
        return files
    files = [file for path in found if _is_folder(path) for file in _inside(path, ignored, trail, suffixes)]
    # Adapted fields that lie beside raw ones are not more of the same.
    adapted = {parent for parent in {file.parent for file in files} if os.path.exists(parent / LISTING)}
    return [file for file in files if file.parent not in adapted] or files


def natural_order(path: Path | str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


def _tile_file(location: Path) -> Path:
    others = list(location.glob("*.hdf5"))
    for path in (location, *(location / name for name in TILE_FILES), *(others if len(others) == 1 else [])):
        if os.path.isfile(path):
            return path
    raise DataError(f"--dataset-folder: found none of {', '.join(TILE_FILES)} in {location}. Name the file itself.")
