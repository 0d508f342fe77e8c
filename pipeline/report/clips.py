"""The tables and pictures of a sampler, a filler or an autoencoder."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipeline.evaluation.results import ClipScores
from pipeline.report.drawing import LINES, PooledPlotData, embedded, image_attributes, legend_above, panels
from pipeline.report.samples import Mosaic
from pipeline.report.tables import Cell, Table
from pipeline.report.wording import clip_series, number, variable_labels

_ROWS = {
    "explained_variance": ("explained variance", ".1%"),
    "relative_rmse": ("RMSE / spread", ".3f"),
    "middle_rmse": ("the same, in the middle of the gap", ".3f"),
    "psnr": ("PSNR (dB)", ".1f"),
    "ssim": ("SSIM", ".3f"),
    "code_usage": ("codes in use", ".0%"),
    "perplexity": ("perplexity of the codes", ".0f"),
    "jsd_distance": ("marginal JSD (nats)", "#.3g"),
    "joint_distance": ("pairwise JSD (nats)", "#.3g"),
    "spectrum_distance": ("spectral distance (log ratio)", "#.3g"),
    "tail": ("worst error of a 99.9th percentile", ".3f"),
    "lag_correlation": ("lag-1 correlation", ".3f"),
    "frechet_distance": ("Fréchet {video}distance", "#.3g"),
    "kid": ("kernel {video}distance", "#.3g"),
    "precision": ("precision", ".2f"),
    "recall": ("recall", ".2f"),
    "inception_score": ("Inception Score", ".2f"),
    "nearest_training_clip": ("distance to the nearest training example", ".3f"),
}
_BY_VARIABLE = {"rmse": "#.3g", "jsd_distance": ".4f", "lag_correlation": ".3f", "p99.9": "#.4g"}


def clip_tables(result: ClipScores, operation: str) -> dict[str, Table | None]:
    video = "video " if result.data.clips.length > 1 else ""
    rows = {key: (label.format(video=video), form) for key, (label, form) in _ROWS.items()}
    for key in (key for key in result.scores if key.startswith("denoising_frechet_distance/")):
        rows[key] = f"Fréchet distance after denoising from t = {key.partition('/')[2]}", "#.3g"
    labels = variable_labels(result)
    by_variable = {
        key: _table(result, operation, {f"{key}/{name}": (label, form) for name, label in labels.items()})
        for key, form in _BY_VARIABLE.items()
    }
    return {"clips": _table(result, operation, rows), **by_variable}


def _table(result: ClipScores, operation: str, rows: dict[str, tuple[str, str]]) -> Table | None:
    """A table with a column for each series, without the rows and columns that would be empty."""
    names = clip_series(result, operation)
    values = {series: {key: result.value(series, key) for key in rows} for series in names}
    shown = [series for series in names if any(value is not None for value in values[series].values())]
    cells = [
        [Cell(label), *(Cell(number(values[series][key], form)) for series in shown)]
        for key, (label, form) in rows.items()
        if values["model"][key] is not None
    ]
    return Table(["", *(names[series] for series in shown)], cells) if cells else None


def examples(data: PooledPlotData) -> dict[str, Any]:
    """Example clips of each series, as the attributes of an <img>. It plays if they have several frames."""
    clips, each = data.of("clips", "floor"), 1 if "ends" in data.arrays else 3
    shown = np.concatenate([series[:each] for series in clips.values()])
    if (ends := data.arrays.get("ends")) is not None:
        first, last = ends.repeat(len(shown), axis=0).swapaxes(0, 1)
        shown = np.concatenate([first[:, None], shown, last[:, None]], axis=1)
    titles = [data.names[name] for name, series in clips.items() for _ in series[:each]]
    mosaic = Mosaic(shown, data.result.data.variables, titles)
    return (
        embedded(mosaic.figure, "png") if shown.shape[1] == 1 else image_attributes(mosaic.figure, mosaic.gif(), "gif")
    )


def error_by_lead(data: PooledPlotData) -> Figure | None:
    if not (errors := data.of("rmse")):
        return None
    figure, axes = panels(len(data.quantities))
    for c, (ax, quantity) in enumerate(zip(axes, data.quantities, strict=True)):
        for series, rmse in errors.items():
            leads = np.arange(len(rmse)) + 1
            ax.plot(leads, rmse[:, c], label=data.names[series], marker="o", markersize=3, **LINES[series])
        ax.set(xlabel="steps after the first frame", ylabel=f"RMSE of {quantity.label}", ylim=(0, None))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_above(figure)
    return figure
