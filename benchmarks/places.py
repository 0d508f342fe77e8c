"""Compare sim2obs with its peers on real daily data, place by place.

    python -m benchmarks.places --cases racmo,ncep,germany --seeds 0,1,2 --peers qdm,isimip,mbcn,shuffled,r2d2,dotc

Finished runs, and the peers' outputs, are reused.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path
from typing import Any

import xarray as xr

import pipeline
from benchmarks.impact_referee import change_errors, impact_errors
from benchmarks.local_cases import CASES, case_folder
from benchmarks.local_referee import SUMMARIES, score, summarised
from benchmarks.stored import by_seed, save
from benchmarks.tasks import built

SIGNAL = "signal_tas", "signal_pr", "change_low_tas", "change_high_tas", "change_high_pr"
SCORES = (*SUMMARIES, "kept", "local", *SIGNAL)
NAMES = {
    "raw": "the simulation",
    "qdm": "xsdba QDM",
    "isimip": "ibicus ISIMIP",
    "mbcn": "xsdba MBCn",
    "shuffled": "QDM, reordered by analogues",
    "r2d2": "SBCK R2D2",
    "dotc": "SBCK dOTC",
    "quantile": "sim2obs quantile mapping",
    "default": "sim2obs, default",
}


def by_sim2obs(case: Path, label: str, **settings: Any) -> Path:
    for given in case.glob("sim_*.nc"):
        files = {"input_path": given, "output_path": case / label / given.name}
        built(pipeline.ApplyModel(sim=case / "sim.nc", obs=case / "obs.nc", **files, **settings))
    return case / label


def by_peer(case: Path, method: str) -> Path:
    if missing := [given for given in case.glob("sim_*.nc") if not (case / method / given.name).exists()]:
        from benchmarks.local_peers import METHODS

        (case / method).mkdir(exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            adjust = METHODS[method](xr.load_dataset(case / "sim.nc"), xr.load_dataset(case / "obs.nc"))
            for given in missing:
                data = xr.load_dataset(given)
                adjust(data).assign_coords(time=data["time"]).drop_attrs().to_netcdf(case / method / given.name)
    return case / method


def refereed(case: Path, folder: Path) -> dict[str, float]:
    sim, obs, training = (xr.load_dataset(case / f"{name}.nc") for name in ("sim_test", "obs_test", "obs"))
    future = [xr.load_dataset(each / "sim_future.nc") for each in (case, folder) if (folder / "sim_future.nc").exists()]
    adjusted = xr.load_dataset(folder / "sim_test.nc")
    errors = score(sim, obs, adjusted, future) | impact_errors(obs, adjusted)
    if future:
        errors |= change_errors(obs, sim, future[0], adjusted, future[1])
    scores = summarised(errors, floor=score(training, obs, training) | impact_errors(obs, training))
    print(case.name, folder.name, json.dumps(scores), file=sys.stderr)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", default="0,1,2", help="With none, only the peers run.")
    parser.add_argument("--peers", default="qdm,isimip,mbcn,shuffled,r2d2,dotc")
    parser.add_argument("--threads")
    parser.add_argument("--set", help="Score these settings instead of the defaults, as in 'noise_channels=0'.")
    args = parser.parse_args()

    shared, seeds = {"folder": args.folder, "threads": args.threads}, list(filter(None, args.seeds.split(",")))
    for name in args.cases.split(","):
        case = case_folder(args.folder, name)
        methods = {"raw": [case]} | {peer: [by_peer(case, peer)] for peer in filter(None, args.peers.split(","))}
        methods["quantile"] = [
            by_sim2obs(case, f"quantile{s}", family="quantile", noise_seed=s, **shared) for s in seeds
        ]
        methods["default"] = [
            by_sim2obs(case, f"default{s}", seed=s, noise_seed=s, set=args.set, **shared) for s in seeds
        ]
        names = NAMES | ({"default": f"sim2obs with `{args.set}`"} if args.set else {})
        for method, folders in methods.items():
            if runs := [refereed(case, folder) for folder in folders]:
                save("places", [{"case": name, "method": names[method], **by_seed(runs, SCORES)}], labels=2)


if __name__ == "__main__":
    main()
