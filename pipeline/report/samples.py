"""Clips side by side, as a picture or an animation. They are (clips, frames, variables, y, x)."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from PIL import Image

from pipeline.config.generation import SamplingConfig
from pipeline.files import atomic
from pipeline.models.model_file import read_model
from pipeline.report.drawing import STYLE, VALUES, WIDTH
from pipeline.report.wording import number, units_text

COLUMNS = 10
COLOURS = ("red", "green", "blue")
LEFT, RIGHT, TOP, BETWEEN = 0.5, 0.85, 0.5, 0.08  # inches
FRAME_MILLISECONDS = 350


class Mosaic:
    """A panel for each variable, with one colour scale. Images are shown as images."""

    def __init__(
        self, clips: np.ndarray, units: Mapping[str, str], titles: Sequence[str] = (), columns: int = COLUMNS
    ) -> None:
        (count, _, _, height, width), names = clips.shape, tuple(units)
        self.clips, self.in_colour = clips, names == COLOURS
        self.is_image = self.in_colour or names == ("gray",)
        self.columns, panels = min(count, columns), 1 if self.in_colour else len(names)
        # Laid out by hand, in inches, so that nothing shifts from frame to frame.
        wide = min(1.6 * self.columns, WIDTH - LEFT - RIGHT)
        tall = -(-count // self.columns) * wide / self.columns * height / width
        size = np.array([LEFT + wide + RIGHT, TOP + panels * (tall + BETWEEN)])
        self.figure, self.images = Figure(figsize=tuple(size)), []
        for c in range(panels):
            bottom = size[1] - TOP - c * BETWEEN - (c + 1) * tall
            ax = self.figure.add_axes(tuple(np.array([LEFT, bottom, wide, tall]) / np.tile(size, 2)), frame_on=False)
            norm, colours = (Normalize(0, 1), "gray") if self.is_image else (_norm(clips[:, :, c]), VALUES)
            self.images.append(ax.imshow(self._panel(0, c), colours, norm, interpolation="nearest"))
            shown = titles[: self.columns] if c == 0 else ()
            ax.set_xticks([(width + 1) * (i + 0.5) - 1 for i in range(len(shown))], shown)
            ax.tick_params(length=0, labeltop=True, labelbottom=False, labelleft=False)
            if not self.is_image:
                ax.set_ylabel(f"{names[c]}\n({units_text(units[names[c]])})")
                place = np.array([LEFT + wide + 0.08, bottom + 0.1 * tall, 0.1, 0.8 * tall]) / np.tile(size, 2)
                ticks = norm.inverse(np.array([0, 0.5, 1.0]))
                bar = self.figure.colorbar(self.images[-1], cax=self.figure.add_axes(tuple(place)))
                bar.set_ticks(ticks, labels=[number(tick, ".3g") for tick in ticks])

    def gif(self) -> bytes:
        first, *others = self._frames()
        first.save(
            buffer := io.BytesIO(), "gif", save_all=True, append_images=others, duration=FRAME_MILLISECONDS, loop=0
        )
        return buffer.getvalue()

    def _frames(self) -> Iterator[Image.Image]:
        canvas, length = FigureCanvasAgg(self.figure), self.clips.shape[1]
        for frame in range(length):
            self.figure.suptitle(f"step {frame + 1} of {length}", size=9, y=1 - 0.08 / self.figure.get_figheight())
            for c, image in enumerate(self.images):
                image.set_data(self._panel(frame, c))
            canvas.draw()
            yield Image.fromarray(np.array(canvas.buffer_rgba())[..., :3])

    def _panel(self, frame: int, c: int) -> np.ndarray:
        maps = np.moveaxis(self.clips[:, frame, slice(None) if self.in_colour else [c]], 1, -1)
        maps = maps if self.is_image else maps[:, ::-1]  # north is up
        maps = np.pad(maps, ((0, -len(maps) % self.columns), (0, 1), (0, 1), (0, 0)), constant_values=np.nan)
        panel = np.vstack([np.hstack(list(row)) for row in np.split(maps, len(maps) // self.columns)])[:-1, :-1]
        return np.nan_to_num(panel, nan=1).clip(0, 1) if self.in_colour else panel[..., 0]


def film_strip(clips: np.ndarray) -> np.ndarray:
    """Each clip's frames as samples of their own: all, or some that are evenly spread."""
    frames = np.unique(np.linspace(0, clips.shape[1] - 1, COLUMNS).round().astype(int))
    return clips[:, frames].reshape(-1, 1, *clips.shape[2:])


def write_picture(path: Path, clips: np.ndarray, units: Mapping[str, str], titles: Sequence[str] = ()) -> None:
    """Write clips as a .gif that plays them, or as a .png with a row of frames for each."""
    with matplotlib.style.context(["default", STYLE]), atomic(path) as aside:
        if path.suffix.lower() == ".gif":
            aside.write_bytes(Mosaic(clips, units, titles).gif())
        elif clips.shape[1] == 1:
            Mosaic(clips, units, titles).figure.savefig(aside, dpi=150)
        else:
            strip = film_strip(clips)
            Mosaic(strip, units, columns=len(strip) // len(clips)).figure.savefig(aside, dpi=150)


def write_preview(model_path: Path) -> None:
    """Write a picture of some samples beside a model file. They always come from the same noise."""
    sampler = read_model(model_path).sampler
    shape, units = sampler.clips, {variable.name: variable.units for variable in sampler.schema.variables}
    classes = np.arange(COLUMNS * (4 if len(units) == 1 or tuple(units) == COLOURS else 1)) % max(1, len(shape.classes))
    path = model_path.with_suffix(".gif" if shape.length > 1 else ".png")
    write_picture(path, sampler.sample(SamplingConfig(), shape, classes), units, column_titles(shape.classes, classes))


def column_titles(names: Sequence[str], classes: np.ndarray) -> list[str]:
    """The class of each column, if each has one."""
    by_column = (classes == np.resize(classes[:COLUMNS], len(classes))).all()
    return [names[index] for index in classes[:COLUMNS]] if names and by_column else []


def _norm(values: np.ndarray) -> Normalize:
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, [0.1, 99.9]) if known.size else (0, 1)
    is_skewed = low >= 0 and known.size and known.mean() < 1.5 * known.std()
    return PowerNorm(0.4 if is_skewed else 1, low, high if high > low else low + 1)
