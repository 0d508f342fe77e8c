"""Run sim2obs and each baseline side by side, and store the ratios: make bench, or make bench ARGS="steps mbcn".

The parts are steps, mbcn, imports, overhead and asha. The last two are sweeps, and take about an hour.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

import pipeline
from benchmarks import classical, referee, steps, sweeps
from benchmarks.cases import case_folder, with_validation_pair
from benchmarks.peers import with_our_rules
from benchmarks.quality import load, refereed
from benchmarks.tables import number
from benchmarks.tasks import Row, built, save_ratios
from pipeline.config.runtime import RuntimeConfig
from pipeline.training.device import select_device

LUIGI = [sys.executable, "-m", "luigi", "--module", "pipeline"]
RACED = ("joint", "spectrum")
RUN_LENGTHS = (400, 600, 800, 1200, 1600, 2400)  # steps; each is tried afresh until one is enough


def _mbcn(case: Path, split: str) -> tuple[dict[str, float], Counter]:
    """Its scores, with our rules or without, whichever is higher; and its seconds. Its data are already in memory."""
    sides, seconds = [load(case, name) for name in ("sim", "obs", f"sim_{split}")], Counter()
    adapted = classical.adjust(classical.mbcn, *sides, seconds)
    both = [refereed(case, each, split) for each in (adapted, with_our_rules(case, adapted))]
    return {key: max(scores[key] for scores in both) for key in RACED}, seconds


def _ours(case: Path, work: Path, steps: int, seed: int, split: str) -> tuple[dict[str, float], float]:
    """The scores and CPU seconds of a whole command, from an empty folder."""
    run, files = work / f"{split}-{steps}-{seed}", {"sim": "sim", "obs": "obs", "input": f"sim_{split}"}
    flags = [f"--{flag}={case / name}.nc" for flag, name in files.items()]
    flags += [f"--folder={run}", f"--output={run}.nc", "--epochs=1", f"--steps-per-epoch={steps}", f"--seed={seed}"]
    before = os.times()
    subprocess.run([*LUIGI, "ApplyModel", "--local-scheduler", "--threads=1", *flags], check=True, capture_output=True)
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    scores = refereed(case, referee.load(f"{run}.nc", referee.CLOUD), split)
    print(f"{split}, {steps} steps, seed {seed}: {seconds:.0f} s, {[scores[key] for key in RACED]}", file=sys.stderr)
    return scores, seconds


def _applying(model_path: Path, case: Path) -> float:
    select_device(RuntimeConfig(threads=1))
    model, test, times = pipeline.load(model_path), xr.load_dataset(case / "sim_test.nc"), []
    for _ in range(3):
        started = time.process_time()
        model.adjust(test)
        times.append(time.process_time() - started)
    return float(np.median(times))


def mbcn(folder: Path) -> Iterator[Row]:
    """The length of training is chosen on a validation pair, and the test pair is scored once for each seed."""
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
    case = with_validation_pair(case_folder(folder, "scenes"))
    wanted, _ = steps.alone(_mbcn, case, "validation")
    with tempfile.TemporaryDirectory(dir=folder) as work:
        for length in RUN_LENGTHS:
            found, _ = _ours(case, Path(work), length, 0, "validation")
            if all(found[key] >= wanted[key] for key in RACED):
                break
        runs = [_ours(case, Path(work), length, seed, "test") for seed in range(3)]
        applying = steps.alone(_applying, next(Path(work).glob("test-*-0/runs/*/*/model.pt")), case)
    theirs, seconds = steps.alone(_mbcn, case, "test")
    times = [each for _, each in runs]
    yield (
        "From files to MBCn's validation scores, CPU seconds",
        f"{number(times, '.0f', spread=True)}, with {length} steps",
        f"{seconds.total():.0f} in MBCn",
        f"{np.median(times) / seconds.total():.0%}",
    )
    for key in RACED:
        ours = [scores[key] for scores, _ in runs]
        difference = number(np.median(ours) - theirs[key], "+.3f")
        yield f"Their `{key}` on the test pair", number(ours, ".3f", spread=True), f"{theirs[key]:.3f}", difference
    yield (
        "Applying to 512 tiles, CPU seconds",
        f"{applying:.1f}",
        f"{seconds['adjust']:.0f} in MBCn's `adjust`",
        f"{seconds['adjust'] / applying:.0f} times as fast",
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
    for part in args.parts:
        save_ratios(PARTS[part](args.folder.resolve()))


if __name__ == "__main__":
    main()
