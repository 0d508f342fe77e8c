"""Downscale the NCEP reanalysis to E-OBS from the raw files, and score ensembles day by day on the even years.

    python -m benchmarks.downscaling --families cyclegan,consistency --seeds 0,1,2

The scores and the baselines share no code with sim2obs.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

import pipeline
from benchmarks import local_peers
from benchmarks.local_cases import case_folder, iberia, is_test_year
from benchmarks.local_referee import score, summarised
from benchmarks.stored import by_seed, load, save
from benchmarks.tables import ROOT
from benchmarks.tasks import built, training_minutes

MEMBERS = 10
POWERS, FACTORS = {"tas": (1,), "pr": (1, 1 / 2, 1 / 3)}, (0.7, 0.85, 1.0)
FAMILIES = {"cyclegan": "sim2obs, default", "consistency": "sim2obs consistency model"}
DRESSED = "QDM with noise"
Ensemble = list[xr.Dataset]


def crps(members: np.ndarray, truth: np.ndarray) -> float:
    """Of the members as they are, along the first axis."""
    weights = 2 * np.arange(len(members)) - len(members) + 1
    apart = np.nanmean(np.tensordot(weights, np.sort(members, axis=0), 1)) / len(members) ** 2
    return float(np.nanmean(np.abs(members - truth)) - apart)


def spread_over_error(members: np.ndarray, truth: np.ndarray) -> float:
    """It is 1 if the truth is like a further member (Fortin et al., 2014)."""
    variance = (1 + 1 / len(members)) * np.nanmean(members.var(axis=0, ddof=1))
    return float(np.sqrt(variance / np.nanmean((members.mean(axis=0) - truth) ** 2)))


def rank_shares(members: np.ndarray, truth: np.ndarray) -> list[float]:
    """Ties are broken at random."""
    below, equal = ((compare(members, truth)).sum(axis=0)[np.isfinite(truth)] for compare in (np.less, np.equal))
    ranks = below + np.random.default_rng(0).integers(equal + 1)
    return (np.bincount(ranks, minlength=len(members) + 1) / len(ranks)).round(4).tolist()


def noisy(given: np.ndarray, errors: np.ndarray, power: float, is_rain: bool, rng: np.random.Generator) -> np.ndarray:
    made = given**power + errors * rng.standard_normal((MEMBERS, *given.shape), dtype="f4")
    return made.clip(min=0) ** (1 / power) if is_rain else made


def dressed(past: xr.Dataset, obs: xr.Dataset, test: xr.Dataset, rng: np.random.Generator) -> Ensemble:
    """With each cell's error on the training days. The power and the factor are those with the best CRPS there."""
    made = {}
    for name in obs.data_vars:
        given, truth, is_rain = past[name].values, obs[name].values, name == "pr"
        ways = [(f * (given**p - truth**p).std(axis=0), p, is_rain) for p, f in product(POWERS[name], FACTORS)]
        best = min(ways, key=lambda way: crps(noisy(given, *way, np.random.default_rng(0)), truth))
        made[name] = noisy(test[name].values, *best, rng)
    return [test.copy(data={name: each[member] for name, each in made.items()}) for member in range(MEMBERS)]


def by_analogues(obs: xr.Dataset, test: xr.Dataset, rng: np.random.Generator) -> Ensemble:
    """Each member takes its analogues from another half of the training days."""
    halves = (rng.permutation(obs.sizes["time"])[::2] for _ in range(MEMBERS))
    return [local_peers.reordered(test, obs.isel(time=half)) for half in halves]


def scores(case: Path, ensemble: Ensemble) -> dict:
    sim, obs, training = (xr.load_dataset(case / f"{name}.nc") for name in ("sim_test", "obs_test", "obs"))
    found = summarised(score(sim, obs, ensemble[0]), floor=score(training, obs, training))
    row = {key: found[key] for key in ("marginals", "dependence", "kept")}
    for name, truth in obs.data_vars.items():
        members = np.stack([each[name].values for each in ensemble])
        members[:, np.isnan(truth.values)] = np.nan
        row |= {
            f"crps_{name}": crps(members, truth.values),
            f"spread_{name}": spread_over_error(members, truth.values),
            f"ranks_{name}": rank_shares(members, truth.values),
        }
    return row


def record(case: Path, method: str, ensembles: list[Ensemble], **more: list[float]) -> None:
    found = [scores(case, each) for each in ensembles]
    ranks = {key: value for key, value in found[0].items() if key.startswith("ranks")}
    save("downscaling", [{"method": method} | by_seed(found, found[0].keys() - ranks.keys()) | ranks | more])


def raw_files(case: Path) -> dict[str, Path]:
    if not (case / "raw_test.nc").exists():
        ncep, eobs = iberia("ncep"), iberia("eobs")
        ncep.isel(time=~is_test_year(ncep)).to_netcdf(case / "raw_sim.nc")
        eobs.isel(time=~is_test_year(eobs)).to_netcdf(case / "raw_obs.nc")
        ncep.isel(time=is_test_year(ncep)).to_netcdf(case / "raw_test.nc")
    return {"sim": case / "raw_sim.nc", "obs": case / "raw_obs.nc"}


def draw(case: Path, ensemble: Ensemble) -> None:
    """The test day whose observed area mean of rain is the 95th percentile, and the first seed's rank histograms."""
    coarse, obs = xr.load_dataset(case / "raw_test.nc"), xr.load_dataset(case / "obs_test.nc")
    day = np.argsort(obs["pr"].mean(("lat", "lon")).values)[round(0.95 * obs.sizes["time"])]
    maps = {
        "NCEP": coarse["pr"] * 86400,
        "sim2obs, member 0": ensemble[0]["pr"],
        "member 1": ensemble[1]["pr"],
        "E-OBS": obs["pr"],
    }
    figure = Figure(figsize=(8.5, 4.4), layout="constrained")
    above, below = figure.subfigures(2, 1, height_ratios=(1, 1.25))
    for ax, (title, rain) in zip(above.subplots(1, 4), maps.items(), strict=True):
        image = ax.pcolormesh(rain["lon"], rain["lat"], rain[day], cmap="YlGnBu", norm=PowerNorm(0.5, 0, 50))
        ax.set(xticks=[], yticks=[], xlim=(-10, 4.5), ylim=(35, 44.5), aspect=1.3)
        ax.set_title(title, fontsize="medium")
    above.colorbar(image, ax=above.axes, label="rain, mm/day", extend="max", shrink=0.8)
    for ax, name in zip(below.subplots(1, 2, sharey=True), POWERS, strict=True):
        for row in load("downscaling"):
            ax.plot(row[f"ranks_{name}"], marker=".", label=row["method"].replace("`", ""))
        ax.axhline(1 / (MEMBERS + 1), color="grey", linestyle=":")
        ax.set(xlabel=f"rank of the observed {name}", xticks=range(0, MEMBERS + 1, 2), ylim=0)
    below.axes[0].set_ylabel("share of values")
    below.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize="small")
    figure.savefig(ROOT / "docs" / "downscaling.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--families", default=",".join(FAMILIES))
    parser.add_argument("--seeds", default="0,1,2")
    args = parser.parse_args()
    case, seeds = case_folder(args.folder, "ncep"), [int(seed) for seed in args.seeds.split(",")]

    warnings.simplefilter("ignore")  # of the cells in the sea
    sim, obs, test = (xr.load_dataset(case / f"{name}.nc") for name in ("sim", "obs", "sim_test"))
    past, mapped = (each.load() for each in map(local_peers.qdm(sim, obs), (sim, test)))
    record(case, DRESSED, [dressed(past, obs, mapped, np.random.default_rng(seed)) for seed in seeds])
    record(case, "QDM, reordered by analogues", [by_analogues(obs, mapped, np.random.default_rng(s)) for s in seeds])

    settings = raw_files(case) | {"grid": "obs", "folder": case / "work-downscaling", "threads": 1}
    given = xr.load_dataset(case / "raw_test.nc")
    for family in args.families.split(","):
        task = {"cyclegan": pipeline.TrainCycleGAN, "consistency": pipeline.CalibrateConsistency}[family]
        runs = [built(task(**settings, seed=seed)) for seed in seeds]
        for redraw in (False, True):
            outputs = (
                pipeline.load(run.model_path).adjust(given, members=MEMBERS, noise_seed=seed, true_spread=redraw)
                for seed, run in zip(seeds, runs, strict=True)
            )
            ensembles = [[output.isel(member=member) for member in range(MEMBERS)] for output in outputs]
            method = FAMILIES[family] + " with `--true-spread false`" * (not redraw)
            record(case, method, ensembles, minutes=list(map(training_minutes, runs)))
        if family == "cyclegan":
            shown = ensembles[0]
    if "cyclegan" in args.families:
        draw(case, shown)


if __name__ == "__main__":
    main()
