"""Kill training with SIGKILL at random moments, and compare the end with a run that was left alone.

Every other kill is aimed at the writing of a checkpoint. Run: python -m benchmarks.kills --kills 50
"""

import argparse
import csv
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from pipeline import TrainCycleGAN
from pipeline.tasks.base import build

SETTINGS = {
    "scene_steps": 32,
    "scene_size": 16,
    "epochs": 6,
    "steps_per_epoch": 5,
    "batch_size": 4,
    "patch_size": 8,
    "df_gen": 4,
    "df_disc": 4,
    "n_critic": 2,
    "threads": 1,
    "device": "cpu",
    "checkpoint_every": "0.02s",
}


def start(task: TrainCycleGAN) -> multiprocessing.process.BaseProcess:
    """A fork, so that torch is imported only once."""
    process = multiprocessing.get_context("fork").Process(target=build_quietly, args=(task,))
    process.start()
    return process


def build_quietly(task: TrainCycleGAN) -> None:
    with open(os.devnull, "w") as sys.stdout, open(os.devnull, "w") as sys.stderr:
        build(task.step)


def partial_checkpoints(task: TrainCycleGAN) -> set[Path]:
    return set(task.run_folder.half_written())


def train_under_fire(task: TrainCycleGAN, seconds: float, kills: int, rng: np.random.Generator) -> Counter[str]:
    """Kill up to `kills` times, each within `seconds` of a start, and let the run finish."""
    counts: Counter[str] = Counter()
    while not task.is_current():
        before, process = partial_checkpoints(task), start(task)
        process.join(rng.uniform(0, seconds) if counts["kills"] < kills else None)
        aims = counts["kills"] % 2 == 0
        while aims and process.is_alive() and not partial_checkpoints(task) - before:
            time.sleep(0.0002)
        process.kill()
        process.join()
        if process.exitcode not in (0, -9):
            raise SystemExit(f"Training failed with exit code {process.exitcode}.")
        counts["kills"] += process.exitcode == -9
        counts["during a checkpoint write"] += bool(partial_checkpoints(task) - before)
    return counts


def result(task: TrainCycleGAN) -> tuple[bytes, list[dict[str, str]]]:
    with task.run_folder.history.open(newline="") as file:
        return task.model_path.read_bytes(), [row | {"seconds": ""} for row in csv.DictReader(file)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, rng, counts = parser.parse_args().kills, np.random.default_rng(0), Counter[str]()
    for module in ("pipeline.workflow.fitting", "pipeline.datasets.staging", "torch._dynamo"):
        importlib.import_module(module)
    with tempfile.TemporaryDirectory() as folder:
        alone = TrainCycleGAN(**SETTINGS, folder=f"{folder}/alone")
        started = time.monotonic()
        start(alone).join()
        seconds = time.monotonic() - started
        while counts["kills"] < wanted:
            killed = TrainCycleGAN(**SETTINGS, folder=f"{folder}/{counts['runs']}")
            counts.update(train_under_fire(killed, seconds / 3, wanted - counts["kills"], rng))
            counts.update({"runs": 1, "identical runs": int(result(killed) == result(alone))})
    print(json.dumps(counts))
    if counts["identical runs"] != counts["runs"]:
        raise SystemExit("A killed run ended differently.")


if __name__ == "__main__":
    main()
