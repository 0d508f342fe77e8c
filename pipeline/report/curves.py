"""Line plots: histograms, spectra, zonal bias and training. A function returns None if it has nothing to draw."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipeline.metrics.distances import ratio
from pipeline.report.drawing import BLUE, LINES, PooledPlotData, legend_above, log_axis, panels


def histograms(data: PooledPlotData) -> Figure:
    figure, axes = panels(len(data.quantities))
    for i, (ax, quantity) in enumerate(zip(axes, data.quantities, strict=True)):
        edges = quantity.place(quantity.edges)
        for series, counts in data.of("marginal", "floor").items():
            share = np.where(counts[i] > 0, 100 * ratio(counts[i], counts[i].sum()), np.nan)
            # A bin between empty ones has no line to either side, and point masses are such bins.
            alone = np.convolve(counts[i] > 0, [1, 0, 1], "same") == 0
            dots = {"marker": "o", "markevery": alone.tolist(), "markersize": 8 if series == "reference" else 3.5}
            style: dict[str, Any] = LINES[series] | dots | {"markeredgewidth": 0}
            ax.plot((edges[1:] + edges[:-1]) / 2, share, label=data.names[series], **style)
        quantity.mark(ax.xaxis, *quantity.edges[[0, -1]])
        ax.set_ylabel("cells in bin (%)")
        log_axis(ax, "y")
    legend_above(figure)
    return figure


def spectra(data: PooledPlotData) -> Figure | None:
    if not len(wavenumbers := data.arrays["wavenumbers"]):
        return None
    figure, axes = panels(len(data.quantities))
    for i, (ax, quantity) in enumerate(zip(axes, data.quantities, strict=True)):
        for series, power in data.of("spectrum", "floor").items():
            style: dict[str, Any] = LINES[series] | ({"marker": "o"} if len(wavenumbers) == 1 else {})
            ax.plot(1 / wavenumbers, np.where(power[i] > 0, power[i], np.nan), label=data.names[series], **style)
        ax.set(title=quantity.name, xlabel="wavelength (cells)", ylabel="power (range² cell²)")
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.invert_xaxis()
        log_axis(ax, "y")
    legend_above(figure)
    return figure


def zonal_bias(data: PooledPlotData) -> Figure | None:
    means, edges = data.of("zonal"), data.arrays["latitude_edges"]
    reference = means.pop("reference")
    if np.isfinite(means["identity"] - reference).any(axis=0).sum() < 3:
        return None
    figure, axes = panels(len(data.quantities), height=2.1)
    latitude = (edges[1:] + edges[:-1]) / 2
    for i, (ax, quantity) in enumerate(zip(axes, data.quantities, strict=True)):
        ax.axhline(0, color="0.8", linewidth=0.8)
        for series, mean in means.items():
            bias = mean[i] - reference[i]
            known = np.isfinite(bias)
            ax.plot(latitude[known], bias[known], label=data.names[series], **LINES[series])
        ax.set(xlabel="latitude (°N)", ylabel=f"bias of {quantity.label}")
    legend_above(figure)
    return figure


def training(history_path: Path | None, last_epoch: int) -> Figure | None:
    if history_path is None or not history_path.exists():
        return None
    history = pd.read_csv(history_path).query("epoch <= @last_epoch").set_index("epoch")
    losses = history.drop(columns=["step", "seconds"]).select_dtypes("number").dropna(axis=1, how="all")
    if losses.empty:
        return None
    figure, axes = panels(losses.shape[1], columns=4, height=1.8)
    for ax, (name, loss) in zip(axes, losses.items(), strict=True):
        ax.plot(loss, color=BLUE, marker="o" if len(loss) < 30 else "", markersize=3)
        ax.set(title=str(name).replace("_", " "), xlabel="epoch", ylabel="mean (unitless)")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure
