"""Time training steps, on a CPU or a GPU. It needs neither Ray nor a network.

python -m benchmarks.steps --device cuda --batch-size 800
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pipeline
from benchmarks import plain
from benchmarks.tasks import Row, built
from pipeline.config.runtime import RuntimeConfig
from pipeline.datasets.store import Store
from pipeline.models.cyclegan.recipe import CycleGANRecipe
from pipeline.training.device import select_device
from pipeline.training.ranks import Ranks
from pipeline.training.recipe import Setup
from pipeline.training.stepper import Stepper

REFERENCE = {"config": "reference", "segmentation_consistency_lambda": 0, "pretrain": 0, "steps_per_epoch": 100}
ROUNDS = 7


def alone(function: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
    """In a new process, so that our allocator settings and caches do not reach a baseline."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **settings).result()


def seconds_for(step: Callable[[int], object], steps: int, device: torch.device) -> float:
    """The median of several rounds of `steps` steps, after two to warm up."""
    times = []
    for first in range(0, (ROUNDS + 2) * steps, steps):
        started = time.perf_counter()
        for each in range(first, first + steps):
            step(each)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - started)
    return float(np.median(times[2:]))


@contextmanager
def stepper(**settings: Any) -> Iterator[Stepper]:
    task = pipeline.TrainCycleGAN(**settings)
    runtime = task.settings(RuntimeConfig)
    device = select_device(runtime)
    with Store(built(task.data).store_path) as store:
        recipe = CycleGANRecipe(task.training, Setup(store, device, compile=runtime.compile))
        yield Stepper(recipe, task.training, Ranks(device))


def plain_reference(batch_size: int, device: str) -> float:
    return seconds_for(plain.Training(batch_size, torch.device(device)).step, plain.N_CRITIC, torch.device(device))


def our_reference(**settings: Any) -> float:
    with stepper(**REFERENCE, **settings) as ours:
        return seconds_for(ours.step, plain.N_CRITIC, ours.ranks.device)


def default_rates(**settings: Any) -> tuple[float, float, float]:
    """GFLOP/s of the default step's convolutions and products, and of a large matrix product; and a step's seconds."""
    # The counter sees only its own thread, and on one thread the step makes the same operations.
    with stepper(**settings | {"threads": 1}) as ours, Arithmetic() as counter:
        ours.step(0)
        ours.step(1)
    with stepper(**settings) as ours:
        seconds = seconds_for(ours.step, 20, ours.ranks.device) / 20
    matrix = torch.randn(2048, 2048, device=ours.ranks.device)
    product = 2 * 2048**3 / seconds_for(lambda _: matrix @ matrix, 1, matrix.device)
    return counter.flops / 2 / seconds / 1e9, product / 1e9, seconds


def default_step(**settings: Any) -> float:
    with stepper(**settings) as ours:
        return seconds_for(ours.step, 20, ours.ranks.device) / 20


class Arithmetic(TorchDispatchMode):
    """Counts convolutions and matrix products. torch's own counter refuses gradient penalties, and ignores groups."""

    flops = 0

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), settings: Any = None) -> Any:
        result, name = operation(*arguments, **settings or {}), operation.overloadpacket.__name__
        if name == "convolution":
            is_transposed = arguments[6]
            self.flops += 2 * (arguments[0] if is_transposed else result).numel() * arguments[1][0].numel()
        elif name == "convolution_backward":
            self.flops += 2 * arguments[0].numel() * arguments[2][0].numel() * sum(arguments[10][:2])
        elif name in ("mm", "addmm"):
            self.flops += 2 * result.numel() * len(arguments[-1])
        return result


def waiting_for_data(**settings: Any) -> tuple[float, float]:
    """Seconds in drawing batches, and in all, with a store of which only a pool of tiles is in memory."""
    with stepper(**settings, scene_steps=512, scene_size=128) as ours:
        batches, waits = ours.recipe.batches, []
        assert batches.rotates or ours.ranks.device.type == "cuda"
        draw = batches.draw

        def timed(*arguments: Any) -> Any:
            started, batch = time.perf_counter(), draw(*arguments)
            waits.append(time.perf_counter() - started)
            return batch

        batches.draw, started = timed, time.perf_counter()
        for step in range(200):
            ours.step(step)
        return sum(waits), time.perf_counter() - started


def measure(folder: Path, device: str = "cpu", batch_size: int = 16) -> Iterator[Row]:
    shared = {"folder": folder, "device": device}
    theirs = alone(plain_reference, batch_size, device)
    variants = [{}, {"precision": "bf16"}, {"precision": "bf16", "compile": True}] if device != "cpu" else [{}]
    for variant in variants:
        ours = alone(our_reference, **shared, **variant, batch_size=batch_size, scene_steps=64)
        name = ", ".join(["Five steps of the reference recipe", *(f"{key} {value}" for key, value in variant.items())])
        yield name, f"{ours:.3f} s", f"{theirs:.3f} s in plain PyTorch", f"{theirs / ours:.1f} times as fast"
    rate, product, seconds = alone(default_rates, **shared, scene_steps=64)
    ours = f"{rate:.0f} GFLOP/s, {1000 * seconds:.0f} ms"
    yield "A step of the default recipe", ours, f"{product:.0f} GFLOP/s in a matrix product", f"{rate / product:.0%}"
    if device == "cpu":
        with ThreadPoolExecutor(cores := torch.get_num_threads()) as pool:
            each = pool.map(lambda _: alone(default_step, **shared, scene_steps=64, threads=1), range(cores))
        apart = sum(1 / one for one in each)
        together = f"{1 / seconds:.1f} steps/s for one on {cores} threads"
        yield (
            "A trial on each core",
            f"{apart:.1f} steps/s",
            together,
            f"{apart * seconds:.2f} times as fast",
        )
    waited, total = alone(waiting_for_data, **shared)
    yield (
        "Waiting for data from a large store",
        f"{waited:.2f} s",
        f"{total:.1f} s for 200 steps",
        f"{waited / total:.1%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench/speed"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, default=16, help="of the reference recipe")
    for row in measure(**vars(parser.parse_args())):
        print(" | ".join(row))


if __name__ == "__main__":
    main()
