"""Show that preparing, training, evaluating and applying stream: python -m benchmarks.streaming

Each task runs in a process of its own, on synthetic NetCDF files of two sizes. The larger size needs three times its
gigabytes of free disk. The exit status is 1 if memory or time grows more than it may.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from benchmarks.cost import Cost, cost_of
from benchmarks.stored import Row, save

SIZES = [1, 10]  # those of the table in the docs
SHAPE = 180, 360
STEPS_PER_FILE = 120
UNITS = {"cwp": "g m-2", "lwp": "g m-2", "iwp": "g m-2", "tsurf": "K"}
TASKS = "PrepareData", "TrainCycleGAN", "Evaluate", "ApplyModel"
SMALL_NETWORK = "--epochs 1 --steps-per-epoch 50 --df-gen 4 --df-disc 4"
MAX_GB, MAX_MEMORY_GROWTH, MAX_TIME_GROWTH = 2.0, 1.2, 1.2  # the last is on top of the growth in size


def write_side(folder: Path, domain: str, steps: int) -> None:
    """Daily global maps, mixed from a few random patterns, since only their size matters here."""
    rng = np.random.default_rng(domain == "obs")
    blur = 1.5 if domain == "obs" else 3
    patterns = gaussian_filter(rng.standard_normal((16, *SHAPE), "f4"), (0, blur, blur), mode="wrap")
    patterns /= 4 * patterns.std()
    folder.mkdir(parents=True)
    for start in range(0, steps, STEPS_PER_FILE):
        days = np.arange(start, min(start + STEPS_PER_FILE, steps))
        low, high, warmth = np.tensordot(rng.standard_normal((3, len(days), 16), "f4"), patterns, 1)
        lwp, iwp = (scale * np.maximum(field + 0.5, 0) ** 2 for scale, field in ((30 * blur, low), (40, high)))
        fields = {"cwp": lwp + iwp, "lwp": lwp, "iwp": iwp, "tsurf": 285 + blur + 8 * warmth}
        xr.Dataset(
            {name: (("time", "lat", "lon"), values, {"units": UNITS[name]}) for name, values in fields.items()},
            {
                "time": ("time", days, {"units": "days since 2000-01-01"}),
                "lat": np.arange(SHAPE[0]) - 89.5,
                "lon": np.arange(SHAPE[1]) + 0.5,
            },
        ).to_netcdf(folder / f"{start}.nc")


def run(task: str, folder: Path) -> Cost:
    flags = "--sim sim --obs obs --folder runs"
    flags += f" {SMALL_NETWORK}" * (task != "PrepareData") + " --input sim --output adapted.nc" * (task == "ApplyModel")
    return cost_of(task, flags.split(), folder, threads=1)


def measure(gigabytes: float, scratch: Path | None, tasks: list[str]) -> dict[str, Cost]:
    steps = round(gigabytes * 1e9 / (2 * 4 * len(UNITS) * SHAPE[0] * SHAPE[1]))
    costs = {}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for domain in ("sim", "obs"):
            write_side(Path(folder, domain), domain, steps)
        for task in tasks:
            costs[task] = run(task, Path(folder))
            print(f"{gigabytes:g} GB, {task}: {costs[task]}", file=sys.stderr, flush=True)
    return costs


def as_row(task: str, small: Cost, large: Cost) -> Row:
    growth = large.cpu_seconds / small.cpu_seconds
    return {
        "Task": f"`{task}`",
        "Peak memory, GB": f"{small.peak_gb:.2f} → {large.peak_gb:.2f}",
        "CPU seconds": f"{small.cpu_seconds:.0f} → {large.cpu_seconds:.0f} ({growth:.1f} times)",
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=float, nargs=2, default=SIZES, help="gigabytes of input, both sides together")
    parser.add_argument("--scratch", type=Path, help="where the files go until the benchmark ends")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    small, large = (measure(size, arguments.scratch, arguments.tasks) for size in arguments.sizes)

    misses = []
    for task in arguments.tasks:
        if arguments.sizes == SIZES:
            save("memory", [as_row(task, small[task], large[task])])
        if large[task].peak_gb >= min(MAX_GB, MAX_MEMORY_GROWTH * small[task].peak_gb):
            misses.append(f"the memory of {task}")
        allowed = MAX_TIME_GROWTH * arguments.sizes[1] / arguments.sizes[0] * small[task].cpu_seconds
        if task in ("PrepareData", "ApplyModel") and large[task].cpu_seconds > allowed:
            misses.append(f"the CPU time of {task}")
    print(f"Grew too much: {', '.join(misses)}." if misses else "Every task streams.")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
