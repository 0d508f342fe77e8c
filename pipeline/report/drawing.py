"""What all figures share: the style, the axes of variables, and their form inside the page."""

import base64
import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from pipeline.evaluation.results import AdjustmentResult, ClipResult
from pipeline.report.wording import series_names, variable_labels

WIDTH = 10  # inches, which the page shows at 100 pixels each
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # finding a place for each title would take a tenth of the time
    "figure.labelsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "svg.hashsalt": "sim2obs",
    "text.parse_math": False,  # a user's name may hold a dollar sign
}
# Okabe and Ito's colours, which colour-blind readers tell apart; the dashes do the same in print.
ORANGE, GREEN, BLUE, VERMILION, GREY = "#E69F00", "#009E73", "#0072B2", "#D55E00", "#8A8A8A"
VALUES = colormaps["viridis"].with_extremes(bad="0.75")
LINES: dict[str, dict[str, Any]] = {
    "identity": {"color": ORANGE, "linestyle": "--"},
    "quantile": {"color": GREEN, "linestyle": "-.", "linewidth": 1.1},
    "persistence": {"color": ORANGE, "linestyle": "--"},
    "blend": {"color": GREEN, "linestyle": "-.", "linewidth": 1.1},
    "anomalies": {"color": GREEN, "linestyle": ":"},
    "flow": {"color": VERMILION, "linestyle": "--", "linewidth": 1.1},
    "gaussian": {"color": GREEN, "linestyle": "-.", "linewidth": 1.1},
    "round_trip": {"color": VERMILION, "linestyle": ":"},
    "model": {"color": BLUE, "zorder": 3},
    "reference": {"color": "black", "linewidth": 4, "alpha": 0.25, "zorder": 1},
    "floor": {"color": "black", "linestyle": ":", "linewidth": 1.1},
}


@dataclass(frozen=True)
class VariableAxis:
    """The axis on which a variable is drawn. It may be logarithmic."""

    name: str
    label: str
    edges: np.ndarray  # of its histogram
    logarithmic: bool

    def place(self, values: Any) -> np.ndarray:
        """Where these values lie on the axis."""
        return np.log1p(np.maximum(values, 0)) if self.logarithmic else np.asarray(values)

    def mark(self, axis: Axis, low: float, high: float) -> None:
        """Put ticks in the variable's own units on an axis that runs from `place(low)` to `place(high)`."""
        ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))
        if self.logarithmic and (factor := (1 + high) / (1 + low)) > 4:
            leads = (1, 2, 5) if factor < 30 else (1, 3) if factor < 150 else (1,)
            ticks = np.array([0, *np.outer(10.0 ** np.arange(math.log10(high) + 1), leads).ravel()])
        start, end = self.place([low, high])
        # A tick that just misses the axis, as zero often does, moves on to its end.
        ticks = ticks[np.abs(self.place(ticks) - (start + end) / 2) <= 0.505 * (end - start)]
        ticks = ticks[ticks >= 0] if self.logarithmic else ticks
        axis.set_ticks(self.place(ticks).clip(start, end), [f"{tick:g}".replace("-", "−") for tick in ticks])
        axis.set_label_text(self.label)


@dataclass(frozen=True)
class PooledPlotData:
    """An evaluation, with the histograms, spectra and maps of its evaluation.npz."""

    result: AdjustmentResult | ClipResult
    arrays: Mapping[str, np.ndarray]

    @property
    def names(self) -> dict[str, str]:
        return series_names(self.result)

    @property
    def quantities(self) -> list[VariableAxis]:
        scales = zip(
            variable_labels(self.result).items(), self.arrays["edges"], self.arrays["logarithmic"], strict=True
        )
        return [VariableAxis(name, label, edges, bool(logarithmic)) for (name, label), edges, logarithmic in scales]

    def of(self, kind: str, *without: str) -> dict[str, np.ndarray]:
        """The array of this kind for each series that has one."""
        keys = {series: f"{series}.{kind}" for series in self.names if series not in without}
        return {series: self.arrays[key] for series, key in keys.items() if key in self.arrays}


def panels(count: int, columns: int = 3, height: float = 2.3) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes in rows. A single one is drawn larger."""
    size = (6.5, 3.6) if count == 1 else (WIDTH, height * math.ceil(count / columns) + 0.4)
    figure = Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(math.ceil(count / columns), min(count, columns), i + 1) for i in range(count)]


def legend_above(figure: Figure) -> None:
    entries = {label: line for ax in figure.axes for line, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    columns = 6 if figure.get_figwidth() == WIDTH else 5
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns, handlelength=2.6)


def log_axis(ax: Axes, which: Literal["x", "y"]) -> None:
    """A logarithmic scale with a few labels, in plain text."""
    axis, set_scale = (ax.xaxis, ax.set_xscale) if which == "x" else (ax.yaxis, ax.set_yscale)
    set_scale("log")
    low, high = sorted(axis.get_view_interval())
    if high / low < 100:
        axis.set_major_locator(LogLocator(subs=(1, 3)) if high / low > 10 else MaxNLocator(3))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def embedded(figure: Figure, kind: Literal["svg", "png"] = "svg") -> dict[str, Any]:
    """The attributes of an <img> that holds the figure."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None)
    return image_attributes(figure, buffer.getvalue(), "svg+xml" if kind == "svg" else kind)


def image_attributes(figure: Figure, content: bytes, kind: str) -> dict[str, Any]:
    width, height = (round(100 * inches) for inches in figure.get_size_inches())
    return {"src": f"data:image/{kind};base64,{base64.b64encode(content).decode()}", "width": width, "height": height}
