"""A folder or zip file of images, with classes from its subfolders or from a dataset.json. Images may be frames."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import xarray as xr
from PIL import Image, ImageOps

from pipeline.config.reading import Reading
from pipeline.datasets.identity import is_image, natural_order
from pipeline.datasets.io.blocks import lazy_rows
from pipeline.datasets.io.damage import damage_reported
from pipeline.errors import DataError

EntryReader = Callable[[str], bytes]
LISTING = "dataset.json"
SPLIT_FOLDERS = {"train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "validation")
_GRAY_TOPS = {"1": 255, "L": 255, "LA": 255, "I;16": 65535, "I;16B": 65535, "I": 65535, "F": 1}


def holds_images(archive: Path) -> bool:
    with zipfile.ZipFile(archive) as file:
        names = file.namelist()
    return any(map(is_image, names)) and not any(name.endswith(".npy") for name in names)


def read_images(path: Path, reading: Reading) -> xr.Dataset:
    """Open images as the variables `gray`, or `red`, `green` and `blue`, from 0 to 1."""
    entries, read = _entries(path)
    side, are_frames = reading.image_size, reading.image_folders == "clips"
    names = sorted(filter(is_image, entries), key=partial(_order, are_frames=are_frames))
    (width, height), is_gray = _survey(path, names, read, side)
    channels = ["gray"] if is_gray else ["red", "green", "blue"]

    def pixels(name: str) -> np.ndarray:
        with damage_reported(path), _opened(path, name, read) as image:
            return _pixels(image, side, len(channels))

    shape = len(names), len(channels), height, width
    values = lazy_rows(lambda rows: np.stack(list(map(pixels, names[rows]))), shape, "f4")
    variables = {name: (("image", "y", "x"), values[:, c], {"units": "1"}) for c, name in enumerate(channels)}
    listed = _listed_classes(path, entries, read)
    splits, classes = zip(*(_place(name, are_frames) for name in names), strict=True)
    about = {"file": names, "label": [listed.get(name, "") for name in names] if listed else classes, "split": splits}
    about["clip"] = [str(PurePosixPath(name).parent) for name in names] if are_frames else []
    return xr.Dataset(variables, {key: ("image", np.array(texts)) for key, texts in about.items() if any(texts)})


def _entries(path: Path) -> tuple[list[str], EntryReader]:
    if path.is_dir():
        return [file.relative_to(path).as_posix() for file in path.rglob("*")], lambda name: (path / name).read_bytes()
    archive = xr.backends.CachingFileManager(zipfile.ZipFile, path)
    names = [name for name in archive.acquire().namelist() if is_image(name) or PurePosixPath(name).name == LISTING]
    # Zipping a folder puts everything under its name.
    tops = {name.partition("/")[0] for name in names}
    prefix = f"{tops.pop()}/" if len(tops) == 1 and "/" in names[0] and not tops & SPLIT_FOLDERS.keys() else ""
    return [name.removeprefix(prefix) for name in names], lambda name: archive.acquire().read(prefix + name)


@contextmanager
def _opened(path: Path, name: str, read: EntryReader) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(read(name))) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise DataError(f"{path}: {name} is damaged, too large or no image. Replace or remove it.") from None


def _survey(path: Path, names: list[str], read: EntryReader, side: int | None) -> tuple[tuple[int, int], bool]:
    """The size that all images have, and whether all are gray."""
    sizes, is_gray = {}, True
    for name in names:
        with _opened(path, name, read) as image:
            sizes[image.size] = name
            is_gray &= image.mode in _GRAY_TOPS
    if side:
        return (side, side), is_gray
    if len(sizes) > 1:
        examples = " and ".join(f"{name} is {w} x {h}" for (w, h), name in list(sizes.items())[:2])
        raise DataError(f"{path}: the images differ in size: {examples}. Give --image-size.")
    return next(iter(sizes)), is_gray


def _pixels(image: Image.Image, side: int | None, channels: int) -> np.ndarray:
    top = _GRAY_TOPS.get(image.mode, 255)
    upright = ImageOps.exif_transpose(image) if side else image
    converted = upright.convert("F" if image.mode in _GRAY_TOPS else "RGB")
    fitted = ImageOps.fit(converted, (side, side), Image.Resampling.BILINEAR) if side else converted
    layers = np.atleast_3d(np.asarray(fitted, dtype="f4") / top).transpose(2, 0, 1)
    return np.broadcast_to(layers, (channels, *layers.shape[1:]))


def _order(name: str, are_frames: bool) -> tuple[bytes, list[str | int]]:
    """A key that shuffles images or clips. In the order of their names, a class would fall whole into one split."""
    shuffled = name.rpartition("/")[0] if are_frames else name
    return hashlib.sha256(shuffled.encode(errors="replace")).digest(), natural_order(name)


def _place(name: str, is_frame: bool) -> tuple[str, str]:
    """The split and the class that an image's folders name. Either may be empty."""
    folders = PurePosixPath(name).parts[: -1 - is_frame]
    split = SPLIT_FOLDERS.get(folders[0].lower(), "") if folders else ""
    return split, next(iter(folders[bool(split) :]), "")


def _listed_classes(path: Path, entries: list[str], read: EntryReader) -> Mapping[str, str]:
    if LISTING not in entries:
        return {}
    try:
        return {name: str(label) for name, label in json.loads(read(LISTING))["labels"] or ()} or {"": ""}
    except (ValueError, KeyError, TypeError):
        raise DataError(f'{path}: {LISTING} is not of the form {{"labels": [["a.png", 3], ...]}}. Mend it.') from None
