"""Figures with a row for each variable or pair, a column for each series, and one colour scale along a row."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pipeline.metrics.distances import ratio
from pipeline.report.drawing import VALUES, WIDTH, PooledPlotData

SHOWN_PAIRS = 4
_DIFFERENCES = colormaps["RdBu_r"].with_extremes(bad="0.75")


def examples(data: PooledPlotData) -> Figure:
    fields, latitudes = data.of("example", "floor"), data.of("example_latitude")
    figure, rows = _map_rows(len(data.quantities), [data.names[s] for s in fields], fields["identity"].shape)
    for i, (axes, quantity) in enumerate(zip(rows, data.quantities, strict=True)):
        low, high = _limits((field[i] for field in fields.values()), 0.1, 99.9)
        colours = {"cmap": VALUES, "vmin": quantity.place(low), "vmax": quantity.place(high)}
        for ax, (series, field) in zip(axes, fields.items(), strict=True):
            corner = data.arrays[f"{series}.corner"]
            image = _draw_map(ax, quantity.place(field[i]), latitudes.get(series), corner, 1, colours)
        quantity.mark(_colour_bar(figure, image, axes).ax.yaxis, low, high)
    return figure


def bias_maps(data: PooledPlotData) -> Figure | None:
    """Maps of each series' mean less the reference's. None if the two sides have different grids."""
    assert data.result.operation == "translate"
    about = data.result.data.series
    if about["identity"].grid != about["reference"].grid:
        return None
    means, latitudes = data.of("mean"), data.of("mean_latitude")
    reference, stride = means.pop("reference"), int(data.arrays["reference.stride"])
    titles = [f"{data.names[series]} − {data.names['reference']}" for series in means]
    figure, rows = _map_rows(len(data.quantities), titles, reference.shape)
    for i, (axes, quantity) in enumerate(zip(rows, data.quantities, strict=True)):
        biases = [mean[i] - reference[i] for mean in means.values()]
        _, limit = _limits(map(np.abs, biases), 0, 99)
        colours = {"cmap": _DIFFERENCES, "vmin": -limit, "vmax": limit}
        for ax, bias in zip(axes, biases, strict=True):
            image = _draw_map(ax, bias, latitudes.get("reference"), np.zeros(2), stride, colours)
        _colour_bar(figure, image, axes).set_label(f"bias of {quantity.label}")
    return figure


def joint_plots(data: PooledPlotData) -> Figure | None:
    """Joint histograms of the pairs of variables whose input is furthest from the reference. None for one variable."""
    pairs, raw = list(combinations(data.quantities, 2)), data.result.estimates["identity"]
    if not pairs:
        return None
    distances = [raw[f"joint_distance/{first.name},{second.name}"].value or 0 for first, second in pairs]
    shown, counts = np.argsort(distances)[::-1][:SHOWN_PAIRS], data.of("joint", "floor")
    figure = Figure(figsize=(WIDTH, 2.4 * len(shown)), layout="constrained")
    rows = figure.subplots(len(shown), len(counts), squeeze=False, sharey="row")
    for axes, pair in zip(rows, shown, strict=True):
        x, y = pairs[pair]
        extent = *x.place(x.edges[[0, -1]]), *y.place(y.edges[[0, -1]])
        for ax, (series, joint) in zip(axes, counts.items(), strict=True):
            share = 100 * ratio(joint[pair].T, joint[pair].sum())
            image = ax.imshow(share, "viridis_r", LogNorm(1e-3, 10), origin="lower", extent=extent, aspect="auto")
            ax.spines[:].set_visible(False)
            ax.set(title=data.names[series], facecolor="0.96")
            x.mark(ax.xaxis, *x.edges[[0, -1]])
        y.mark(axes[0].yaxis, *y.edges[[0, -1]])
        bar = _colour_bar(figure, image, axes)
        bar.set_label("cells in bin (%)")
        bar.formatter = FuncFormatter(lambda value, _: f"{value:g}")
        bar.minorticks_off()
    return figure


def _map_rows(count: int, titles: list[str], shape: tuple[int, ...]) -> tuple[Figure, list[list[Axes]]]:
    """A figure with a row of axes for each variable. Wide maps get two lines, so that their texture can be seen."""
    aspect = float(np.clip(shape[-2] / shape[-1], 0.25, 1.4))
    lines = 2 if aspect < 0.7 and len(titles) == 4 else 1
    columns = len(titles) // lines
    height = (WIDTH - 1.8) / columns * aspect + 0.5
    figure = Figure(figsize=(WIDTH, count * lines * height + 0.55), layout="constrained")
    grid = figure.subplots(count * lines, columns, squeeze=False)
    rows = [list(row) for row in grid.reshape(count, -1)]
    for row in rows:
        for ax, title in zip(row, titles, strict=True):
            ax.set_title(title)
    for ax in grid[:, 0]:
        ax.set_ylabel("y (cells)")
    for ax in grid[-1]:
        ax.set_xlabel("x (cells)")
    return figure, rows


def _draw_map(
    ax: Axes, field: np.ndarray, latitude: np.ndarray | None, corner: np.ndarray, stride: int, colours: dict
) -> AxesImage:
    (top, left), (height, width) = corner, np.multiply(field.shape, stride)
    image = ax.imshow(
        field,
        origin="lower",
        extent=(left, left + width, top, top + height),
        interpolation="nearest",
        aspect="equal" if 0.25 <= height / width <= 1.4 else "auto",
        **colours,
    )
    if latitude is not None and latitude[0, 0] > latitude[-1, 0]:
        ax.invert_yaxis()  # north is up
    ax.spines[:].set_visible(False)
    ax.tick_params(labelsize=7, length=2, pad=1)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    return image


def _colour_bar(figure: Figure, image: AxesImage, axes: list[Axes]) -> Colorbar:
    return figure.colorbar(image, ax=axes, pad=0.015, aspect=18, shrink=0.85)


def _limits(fields: Iterable[np.ndarray], *percentiles: float) -> tuple[float, float]:
    values = np.concatenate([field[np.isfinite(field)] for field in fields])
    low, high = np.percentile(values, percentiles) if len(values) else (0, 0)
    return float(low), float(high if high > low else low + 1)
