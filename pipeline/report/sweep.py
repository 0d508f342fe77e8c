"""A sweep's part of the report: its trials, their rungs, and the settings that mattered."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipeline.config.sweep import BY_PLACE_METRIC
from pipeline.errors import DataError
from pipeline.report.drawing import BLUE, GREY, VERMILION, legend_above, log_axis, panels
from pipeline.report.tables import Cell, Table
from pipeline.report.wording import number

FEWEST_TRIALS = 5  # with fewer, no order of trials is unlikely enough to mean anything
_SHUFFLES = 2000
_PREFIX = "config/"
_POOLED = "score", "jsd", "joint", "spectrum", "kept"
_BY_PLACE = "marginals", "dependence", "kept_area", "kept_local", "kept_signal"


@dataclass(frozen=True)
class Effect:
    """How much one setting mattered in a sweep."""

    setting: str
    explained: float  # share of the variance of the trials' ranks
    chance: float  # how often shuffled ranks give as much
    better: str  # "higher", "lower" or the best choice


@dataclass(frozen=True)
class Sweep:
    """A finished sweep, as its files record it."""

    name: str
    summary: dict[str, Any]
    trials: pd.DataFrame  # by trial number
    rungs: pd.DataFrame
    repeats: pd.DataFrame | None

    @classmethod
    def read(cls, folder: Path) -> "Sweep":
        # Only an empty cell is missing: "None" and "null" can be choices.
        options: dict[str, Any] = {"keep_default_na": False, "na_values": [""]}
        try:
            summary = json.loads((folder / "sweep.json").read_bytes())
            trials = pd.read_csv(folder / "trials.csv", index_col="trial", **options)
            repeats = pd.read_csv(path, **options) if (path := folder / "repeats.csv").exists() else None
            return cls(folder.name, summary, trials, pd.read_csv(folder / "rungs.csv", **options), repeats)
        except (OSError, ValueError) as error:
            raise DataError(f"{folder}: cannot read the sweep: {error}. Run TuneSweep again to restore it.") from None

    @property
    def metric(self) -> str:
        return self.summary["metric"]

    @property
    def settings(self) -> dict[str, pd.Series]:
        return {key.removeprefix(_PREFIX): self.trials[key] for key in self.trials if key.startswith(_PREFIX)}

    @cached_property
    def families(self) -> pd.Series:
        """The family of each trial. All are "" unless the sweep tried several."""
        return self.settings.get("family", pd.Series("", self.trials.index))

    @cached_property
    def most_searched(self) -> pd.DataFrame:
        """The scored rungs of the family that has most trials. Other families have other settings."""
        scored = self.rungs.dropna(subset=self.metric)
        families = scored["trial"].map(self.families)
        return scored[families == self.families[scored["trial"].unique()].mode()[0]]

    @cached_property
    def common_epoch(self) -> int:
        """The last rung that as many trials reached as any. Final scores would mix a setting with a run's length."""
        reached = self.most_searched["epoch"].value_counts()
        return int(reached[reached == reached.max()].index.max())

    @cached_property
    def common_scores(self) -> pd.Series:
        return self.most_searched[self.most_searched["epoch"] == self.common_epoch].set_index("trial")[self.metric]

    @cached_property
    def varied(self) -> dict[str, pd.Series]:
        """The settings that differ among the trials of `common_scores`."""
        tried = {name: values[self.common_scores.index] for name, values in self.settings.items()}
        return {name: values for name, values in tried.items() if values.nunique(dropna=False) > 1}

    @cached_property
    def effects(self) -> list[Effect]:
        """The effect of each varied setting, strongest first."""
        merit = self.common_scores.rank(ascending=self.summary["mode"] == "max")
        if len(merit) < FEWEST_TRIALS or merit.nunique() < 2:
            return []
        effects = [_effect(name, values, merit) for name, values in self.varied.items()]
        return sorted(effects, key=lambda effect: (effect.chance, -effect.explained))

    @property
    def clear_effects(self) -> list[Effect]:
        """The effects that chance would not give once in twenty sweeps, given how many settings were looked at."""
        return [effect for effect in self.effects if effect.chance * len(self.effects) < 0.05]

    @property
    def failures(self) -> dict[int, str]:
        return dict(self.trials["cause"][self.trials["status"] == "failed"].fillna("no cause was recorded"))


def trials_table(sweep: Sweep) -> Table:
    trials = sweep.trials.assign(reach=sweep.trials["epochs"].mask(sweep.trials["status"] == "finished", np.inf))
    ranked = trials.sort_values(["reach", sweep.metric], ascending=[False, sweep.summary["mode"] == "min"])
    wanted = dict.fromkeys([sweep.metric, *(_BY_PLACE if sweep.metric == BY_PLACE_METRIC else _POOLED)])
    metrics = [key for key in wanted if key in ranked and ranked[key].notna().any()]
    has_it = {name: values.notna().groupby(sweep.families).transform("any") for name, values in sweep.settings.items()}
    rows = [
        [Cell(str(trial)), Cell(row["status"]), Cell(str(row["epochs"]))]
        + [Cell(number(row[key])) for key in metrics]
        + [Cell(_setting_text(row[_PREFIX + name]) if has_it[name][trial] else "") for name in sweep.settings]
        for trial, row in ranked.iterrows()
    ]
    best = list(ranked.index).index(sweep.summary["best_trial"])
    return Table(["trial", "status", "epochs", *metrics, *sweep.settings], rows, marked=best)


def repeats_table(sweep: Sweep) -> Table | None:
    if sweep.repeats is None or sweep.repeats["trial"].nunique() < 2:
        return None
    scores = sweep.repeats.pivot(index="trial", columns="repeat", values=sweep.metric)
    rows = [
        [Cell(f"trial {trial}" if trial else "base settings"), *(Cell(number(value)) for value in row)]
        for trial, row in scores.iterrows()
    ]
    winner = sweep.summary["best_trial"]
    marked = list(scores.index).index(winner) if winner in scores.index else None
    return Table(["settings", *(f"repeat {nth}" for nth in scores)], rows, marked=marked)


def effects_table(sweep: Sweep) -> Table | None:
    rows = [
        [Cell(e.setting), Cell(e.better), Cell(number(e.explained, ".0%")), Cell(number(max(e.chance, 0.001)))]
        for e in sweep.effects
    ]
    return Table(["setting", "better when", "share of rank variance", "p"], rows) if rows else None


def rungs_figure(sweep: Sweep) -> Figure:
    figure, (ax,) = panels(1)
    for trial, rungs in sweep.rungs.groupby("trial"):
        status = sweep.trials["status"][trial]
        style: dict[str, Any] = (
            {"color": BLUE, "marker": "o"} if status == "finished" else {"color": GREY, "marker": "x"}
        )
        if trial == sweep.summary["best_trial"]:
            status, style = (
                f"winner (trial {trial})",
                {"color": VERMILION, "marker": "D", "linewidth": 2.4, "zorder": 3},
            )
        ax.plot(rungs["epoch"], rungs[sweep.metric], label=status, markersize=5, **style)
    ax.set(xlabel="epoch", ylabel=f"{sweep.metric} (validation)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_above(figure)
    return figure


def settings_figure(sweep: Sweep) -> Figure | None:
    names, scores = [effect.setting for effect in sweep.effects] or list(sweep.varied), sweep.common_scores
    if not names:
        return None
    figure, axes = panels(len(names), columns=4, height=2.1)
    best = scores.index == sweep.summary["best_trial"]
    for ax, name in zip(axes, names, strict=True):
        values = sweep.settings[name][scores.index]
        x = values.to_numpy() if _is_ordered(values) else np.array([_setting_text(value)[:24] for value in values])
        ax.plot(x[~best], scores[~best], "o", color=BLUE, markersize=4, label="trial")
        ax.plot(x[best], scores[best], "D", color=VERMILION, markersize=6, label="winner")
        ax.set(xlabel=name, ylabel=sweep.metric)
        if not _is_ordered(values):
            ax.margins(x=0.3)
        elif values.min() > 0 and values.max() > 8 * values.min():
            log_axis(ax, "x")
        else:
            ax.xaxis.set_major_locator(MaxNLocator(3, integer=values.dtype.kind == "i"))
    legend_above(figure)
    return figure


def _effect(name: str, values: pd.Series, merit: pd.Series) -> Effect:
    """The share of the variance of the trials' ranks that one setting explains, with a permutation test."""
    ranks = (merit - merit.mean()).to_numpy()
    if _is_ordered(values):
        design = (values.rank() - values.rank().mean()).to_numpy()[:, None]
        better = "higher" if design[:, 0] @ ranks > 0 else "lower"
    else:
        choices = values.map(_setting_text)
        design, better = pd.get_dummies(choices).to_numpy(float), str(merit.groupby(choices).mean().idxmax())
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)
    explained = ((np.vstack([ranks, shuffled]) @ design) ** 2 / (design**2).sum(axis=0)).sum(axis=1) / (ranks @ ranks)
    return Effect(name, float(explained[0]), float((explained >= explained[0] - 1e-9).mean()), better)


def _is_ordered(values: pd.Series) -> bool:
    return values.dtype.kind in "if" and bool(values.notna().all())


def _setting_text(value: Any) -> str:
    if isinstance(value, float):
        return "null" if np.isnan(value) else number(value, ".3g")
    return str(value)
