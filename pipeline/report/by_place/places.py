"""Tables and figures of single places: all stations, or the worst cells of a grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from pipeline.evaluation.results import PlaceResult, array_name
from pipeline.report.by_place.figures import PlaceFigures, shortened
from pipeline.report.by_place.verdict import RUINED, scored_series
from pipeline.report.drawing import legend_above, panels
from pipeline.report.tables import Cell, Table
from pipeline.report.wording import number, units_text

WORST_CELLS = 10
MOST_ROWS = 50  # of stations, in all tables but the first
MOST_PANELS = 16
ALL = "mean of all places"


@dataclass(frozen=True)
class SinglePlaces:
    """Makes the tables and figures in which each station, or each of the worst cells, is shown by itself."""

    result: PlaceResult
    arrays: xr.Dataset
    draw: PlaceFigures

    @cached_property
    def errors(self) -> xr.DataArray:
        """The error of each distribution over that of the floor, as (variable, series, y, x)."""
        names = list(self.result.variables)
        return xr.concat([self.arrays[f"place_error_{name}"] for name in names], "variable").assign_coords(
            variable=names
        )

    @cached_property
    def worst_of_models(self) -> np.ndarray:
        """(y, x): the largest error of any of the user's methods."""
        return np.fmax.reduce(self.errors.sel(series=self.result.models).to_numpy(), axis=(0, 1))

    @cached_property
    def shown(self) -> list[dict[str, int]]:
        """The places that get a row in the first table, and a name on the map."""
        return self._worst_first(self.worst_of_models)

    def error_table(self) -> Table:
        labels, names = scored_series(self.result), list(self.result.variables)
        errors = self.errors.sel(series=list(labels)).transpose("y", "x", "series", "variable").to_numpy()

        def cell(series: str, own: np.ndarray) -> Cell:
            if np.isnan(own).all():
                return Cell(number(None))
            mark = "▲ " * bool(series in self.result.models and np.nanmax(own) > RUINED)
            return Cell(mark + number(np.nanmax(own), ".1f"), names[np.nanargmax(own)] * (len(names) > 1))

        rows = [[Cell(self._name(at)), *map(cell, labels, errors[at["y"], at["x"]])] for at in self.shown]
        return Table(["", *labels.values()], rows)

    def value_table(self, key: str) -> Table:
        """The statistic behind a score, with a row for each place and a column for each series."""
        values = self._array(key).drop_sel(series="floor")
        values = values.drop_sel(series="reference") if self.result.scores[key].group == "signal" else values
        values = values.mean("season") if "season" in values.dims else values
        maps, labels = values.transpose("y", "x", "series").to_numpy(), self.result.about.labels
        aim = values.sel(series="identity" if self.result.scores[key].group == "signal" else "reference")
        rows = {self._name(at): maps[at["y"], at["x"]] for at in self._furthest(values, aim)[:MOST_ROWS]}
        rows = {ALL: values.mean(("y", "x")).to_numpy()} | rows if self.result.cells > 1 else rows
        # As many decimals as show the differences between the series.
        spread = np.nan_to_num(float(values.std("series").mean())) or 1
        form = f".{int(np.clip(1 - np.floor(np.log10(spread)), 1, 6))}f"
        cells = [[Cell(name), *(Cell(number(float(x), form)) for x in row)] for name, row in rows.items()]
        return Table(["", *(labels[each] for each in values["series"].values)], cells, 0 if ALL in rows else None)

    def quantiles(self) -> Figure:
        """Q-Q plots of each variable, for the mean over places and for the worst place."""
        shown = [(name, at) for name in self.result.variables for at in self._mean_and_worst(name)]
        figure, axes = panels(len(shown), columns=4, height=2.5)
        for ax, (name, at) in zip(axes, shown, strict=True):
            self._quantiles(ax, name, at)
            ax.set(xlabel=f"observed {self._with_units(name)}", ylabel=self._with_units(name))
        legend_above(figure)
        return figure

    def quantiles_by_place(self, name: str) -> Figure:
        shown = self._worst_first(self._errors_of(name))[:MOST_PANELS]
        figure, axes = panels(len(shown), columns=4, height=2.1)
        for ax, at in zip(axes, shown, strict=True):
            self._quantiles(ax, name, at)
        # Positions are set by hand: a layout engine takes longer than the drawing.
        figure.set_layout_engine(None)
        margin = 0.6 / figure.get_figheight()
        figure.subplots_adjust(left=0.08, right=0.98, bottom=margin, top=1 - margin, wspace=0.25, hspace=0.45)
        figure.supxlabel(f"observed {self._with_units(name)}")
        figure.supylabel(self._with_units(name))
        legend_above(figure)
        return figure

    def years(self) -> Figure:
        """The yearly means and maxima over the whole run, with a row for each variable."""
        shown = [
            (name, kind, at)
            for name in self.result.variables
            for kind, at in (*(("mean", at) for at in self._mean_and_worst(name)), ("maximum", None))
        ]
        figure, axes = panels(len(shown), columns=len(shown) // len(self.result.variables))
        for ax, (name, kind, at) in zip(axes, shown, strict=True):
            yearly = self.arrays[f"yearly_{kind}_{name}"]
            # About each place's own mean, so that a place which lacks a year makes no jump.
            usual = yearly.mean("year")
            curve = yearly.isel(at) if at else (yearly - usual).mean(("y", "x")) + usual.mean(("y", "x"))
            curve = curve.reindex(year=np.arange(curve["year"].values[0], curve["year"].values[-1] + 1))
            self.draw.lines(ax, curve["year"].values, curve)
            ax.set(title=self._title(at), ylabel=f"yearly {kind} of {self._with_units(name)}")
            ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        legend_above(figure)
        return figure

    def return_levels(self) -> Figure | None:
        """Return levels of rain: their mean over places, and where the user's methods miss the 10-year rain most."""
        if "return_levels" not in self.arrays:
            return None
        levels, periods = self.arrays["return_levels"], self.arrays["period"].values
        ten = levels.sel(period=10)
        shown = [*[None] * (self.result.cells > 1), *self._furthest(ten, ten.sel(series="reference"))[:2]]
        figure, axes = panels(len(shown))
        for ax, at in zip(axes, shown, strict=True):
            self.draw.lines(ax, periods, levels.isel(at) if at else levels.mean(("y", "x")))
            ax.set(title=self._title(at), xscale="log", xlabel="return period (years)", ylabel="daily rain (mm)")
            ax.set_xticks(periods, list(map(str, periods)))
            ax.xaxis.set_minor_locator(NullLocator())
        legend_above(figure)
        return figure

    def _quantiles(self, ax: Axes, name: str, at: dict[str, int] | None) -> None:
        levels = self.arrays[f"quantiles_{name}"]
        levels = levels.isel(at) if at else levels.mean(("y", "x"))
        self.draw.lines(ax, levels.sel(series="reference").values, levels)
        ax.set_title(self._title(at))

    def _mean_and_worst(self, name: str) -> list[dict[str, int] | None]:
        """The panels of a variable: None for the mean over places, and then its worst place."""
        return [*[None] * (self.result.cells > 1), self._worst_first(self._errors_of(name))[0]]

    def _errors_of(self, name: str) -> np.ndarray:
        return np.fmax.reduce(self.errors.sel(variable=name, series=self.result.models).to_numpy())

    def _furthest(self, values: xr.DataArray, aim: xr.DataArray) -> list[dict[str, int]]:
        return self._worst_first(np.fmax.reduce(abs(values.sel(series=self.result.models) - aim).to_numpy()))

    def _worst_first(self, errors: np.ndarray) -> list[dict[str, int]]:
        """All scored stations, or the worst cells of a grid."""
        means = self._array(f"mean/{next(iter(self.result.variables))}")
        cells = np.argwhere(means.notnull().any(("series", "season")).to_numpy())
        cells = cells[np.argsort(-np.nan_to_num(errors[tuple(cells.T)]), kind="stable")]
        return [{"y": y, "x": x} for y, x in cells[: None if self.result.has_stations else WORST_CELLS].tolist()]

    def _array(self, key: str) -> xr.DataArray:
        return self.arrays[array_name(key)]

    def _name(self, at: dict[str, int]) -> str:
        return str(self.arrays["place"].values[at["y"], at["x"]])

    def _title(self, at: dict[str, int] | None) -> str:
        return shortened(self._name(at)) if at else ALL

    def _with_units(self, name: str) -> str:
        return f"{name} ({units_text(self.result.variables[name])})"
