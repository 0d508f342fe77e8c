"""Run sim2obs and each baseline side by side, and print the ratios: make bench, or make bench ARGS="steps mbcn".

The parts are steps, mbcn, imports, overhead and asha. The last two are sweeps, and take about an hour.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import xarray as xr

import pipeline
from benchmarks import classical, referee, steps, sweeps
from benchmarks.cases import case_folder
from benchmarks.tasks import Row, built, print_ratios
from pipeline.config.runtime import RuntimeConfig
from pipeline.training.device import select_device

LUIGI = [sys.executable, "-m", "luigi", "--module", "pipeline"]
RUN_LENGTHS = (400, 600, 800, 1200, 1600, 2400)  # steps; each is tried afresh until one is enough


def _loaded(case: Path, name: str) -> referee.Fields:
    return referee.load(case / f"{name}.nc", referee.CLOUD)


def _mbcn(case: Path) -> tuple[dict[str, float], float, float]:
    """Its scores, and its seconds in all and in xsdba's adjust alone. Its data are already in memory."""
    sim, obs, test = (_loaded(case, name) for name in ("sim", "obs", "sim_test"))
    started, adjusting = time.perf_counter(), list[float]()
    adjusted = classical.adjust(partial(classical.mbcn, seconds_adjusting=adjusting), sim, obs, test)
    seconds = time.perf_counter() - started
    return referee.score(test, _loaded(case, "obs_test"), adjusted), seconds, adjusting[0]


def _applying(model_path: Path, case: Path) -> float:
    select_device(RuntimeConfig())  # as ApplyModel does
    model, test, times = pipeline.load(model_path), xr.load_dataset(case / "sim_test.nc"), []
    for _ in range(3):
        started = time.perf_counter()
        model.adjust(test)
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def mbcn(folder: Path) -> Iterator[Row]:
    case = case_folder(folder, "scenes")
    wanted, theirs, adjusting = steps.alone(_mbcn, case)
    with tempfile.TemporaryDirectory(dir=folder) as work:
        for length in RUN_LENGTHS:
            run, files = Path(work, str(length)), {"sim": "sim", "obs": "obs", "input": "sim_test"}
            flags = [f"--{flag}={case / name}.nc" for flag, name in files.items()]
            flags += [f"--folder={run}", f"--output={run}.nc", "--epochs=1", f"--steps-per-epoch={length}"]
            started = time.perf_counter()
            subprocess.run([*LUIGI, "ApplyModel", "--local-scheduler", *flags], check=True, capture_output=True)
            ours, adapted = time.perf_counter() - started, _loaded(Path(work), str(length))
            found = referee.score(_loaded(case, "sim_test"), _loaded(case, "obs_test"), adapted)
            print(f"{length} steps, {ours:.0f} s: {found}", file=sys.stderr)
            if reached := all(found[key] >= wanted[key] for key in ("joint", "spectrum")):
                break
        ratio = f"{ours / theirs:.0%} of the time" if reached else "not reached"
        yield (
            "From files to MBCn's joint and spectrum",
            f"{ours:.0f} s, {length} steps",
            f"{theirs:.0f} s for MBCn",
            ratio,
        )
        ours = steps.alone(_applying, next(run.glob("runs/*/*/model.pt")), case)
    yield (
        "Applying to 512 tiles",
        f"{ours:.2f} s",
        f"{adjusting:.0f} s in MBCn's adjust",
        f"{adjusting / ours:.0f} times as fast",
    )


def imports(folder: Path) -> Iterator[Row]:
    tiny = {"scene_steps": 8, "scene_size": 8, "epochs": 1, "steps_per_epoch": 1, "folder": folder}
    built(pipeline.EvaluateJSD(**tiny))
    done = [f"--{key.replace('_', '-')}={value}" for key, value in tiny.items()]
    for name, flags in (("`--help`", ["--help"]), ("A run whose targets exist", ["--local-scheduler", *done])):
        command, started = [LUIGI[0], "-X", "importtime", *LUIGI[1:], "EvaluateJSD", *flags], time.perf_counter()
        heavy = re.findall(
            r"\| +(torch|ray)$", subprocess.run(command, capture_output=True, text=True, check=True).stderr, re.M
        )
        yield (
            name,
            f"{time.perf_counter() - started:.2f} s",
            "",
            f"imports {' and '.join(heavy) or 'neither torch nor Ray'}",
        )


PARTS = {"steps": steps.measure, "mbcn": mbcn, "imports": imports, "overhead": sweeps.overhead, "asha": sweeps.asha}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--folder", type=Path, default=Path("runs/bench/speed"))
    args = parser.parse_args()
    for part in set(args.parts) - PARTS.keys():
        parser.error(f"there is no part '{part}'")
    print_ratios(list(chain.from_iterable(PARTS[part](args.folder.resolve()) for part in args.parts)))


if __name__ == "__main__":
    main()
