"""A predictor's part of the report: its table and its picture."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from pipeline.evaluation.results import PredictionResult
from pipeline.metrics.distances import ratio
from pipeline.report.drawing import VERMILION, panels
from pipeline.report.tables import Cell, Table, estimate_cell
from pipeline.report.wording import series_names, units_text

MOST_NAMED_CLASSES = 20


def scores_table(result: PredictionResult) -> Table:
    targets, series = result.targets, series_names(result)
    rows = {
        "accuracy": ("accuracy", ".1%"),
        "balanced_accuracy": ("balanced accuracy", ".1%"),
        "cross_entropy": ("cross-entropy (nats)", ".3f"),
    }
    if not targets.classes:
        rows = {}
        for name, units in zip(targets.names, map(units_text, targets.units), strict=True):
            rows[f"r2/{name}"] = f"R² of {name}", ".3f"
            rows |= {
                f"{key}/{name}": (f"{words} of {name} ({units})", "#.3g")
                for key, words in (("rmse", "RMSE"), ("bias", "bias"))
            }
    cells = [
        [Cell(label), *(estimate_cell(result.estimates[s][key], form) for s in series)]
        for key, (label, form) in rows.items()
    ]
    return Table(["", *series.values()], cells)


def predictions_figure(result: PredictionResult, arrays: Mapping[str, np.ndarray]) -> Figure:
    targets = result.targets
    if targets.classes:
        return _confusion(arrays["confusion"], targets.classes)
    figure, axes = panels(len(targets.names), height=2.8)
    for c, (ax, name, units) in enumerate(zip(axes, targets.names, map(units_text, targets.units), strict=True)):
        truth, predicted = arrays["truth"][:, c], arrays["predicted"][:, c]
        ends = min(truth.min(), predicted.min()), max(truth.max(), predicted.max())
        density = ax.hist2d(truth, predicted, bins=60, range=[ends, ends], norm=LogNorm(1), cmap="cividis_r")[3]
        ax.axline((ends[0], ends[0]), slope=1, color=VERMILION, linewidth=0.6)
        ax.set(xlabel=f"true {name} ({units})", ylabel=f"predicted {name} ({units})", box_aspect=1)
        figure.colorbar(density, label="examples", shrink=0.7, format="{x:g}").minorticks_off()
    return figure


def _confusion(counts: np.ndarray, classes: tuple[str, ...]) -> Figure:
    figure = Figure(figsize=(6.5, 5.2), layout="constrained")
    ax, shares = figure.add_subplot(), 100 * ratio(counts, counts.sum(axis=1, keepdims=True))
    figure.colorbar(ax.imshow(shares, cmap="Blues", vmin=0, vmax=100), label="share of the true class (%)")
    ax.set(xlabel="predicted class", ylabel="true class")
    if len(classes) <= MOST_NAMED_CLASSES:
        ax.set_xticks(range(len(classes)), classes, rotation=90 * (sum(map(len, classes)) > 50))
        ax.set_yticks(range(len(classes)), classes)
        for true, predicted in np.argwhere(counts):
            colour = "white" if shares[true, predicted] > 60 else "black"
            ax.text(predicted, true, f"{counts[true, predicted]:,}", ha="center", va="center", color=colour, size=7)
    return figure
