"""Train, apply and time every family on a GPU: plain, in mixed precision and compiled. Then run the tests for a GPU.

It needs neither Ray nor a network. A row passes if training stays finite, and if its model gives on the device what it
gives on the CPU. With --device cpu it checks only the check.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from torch._dynamo.utils import counters

import pipeline
from benchmarks.steps import alone
from pipeline.config.runtime import RuntimeConfig
from pipeline.models.families import FAMILIES
from pipeline.models.model_file import read_model
from pipeline.training.device import named_device

ROOT = Path(__file__).resolve().parent.parent
SIDE, YEARS, APPLIED_STEPS = 16, 5, 64
EPOCHS = 3  # the last is timed, so that compiling and cuDNN's trials are over
# Rounding can tip a cell over a threshold, or to another token. So a few values may differ by much.
TOLERANCE, MOST_OFF = 0.01, 0.02  # a share of a variable's spread, and a share of the values

CASES: dict[str, dict[str, Any]] = {
    "by-place": {"family": "cyclegan", "by_place": "yes"},
    "pooled": {"family": "cyclegan", "by_place": "no"},
    "quantile": {"family": "quantile", "by_place": "yes"},
    "supervised": {"family": "supervised", "targets": "pr"},
    **{family: {"family": family} for family in ("consistency", "vqgan", "frames", "tgan")},
}
VARIANTS: dict[str, dict[str, Any]] = {
    "fp32": {},
    "bf16": {"precision": "bf16"},
    "fp16": {"precision": "fp16"},
    "compile": {"compile": True},
}
# Quantile mapping has no network, and nothing is compiled by place.
WITHOUT_EFFECT = {("by-place", "compile"), *(("quantile", variant) for variant in VARIANTS if variant != "fp32")}
COLUMNS = {"Case": 11, "Variant": 7, "Fit, s": 7, "Step, ms": 8, "Apply, s": 8, "GPU, MB": 7, "Off": 6, "Result": 0}

Cells = dict[str, str]


def weather(seed: int, bias: float) -> xr.Dataset:
    """Daily maps of one region, with dry days."""
    days, rng = xr.date_range("2001-01-01", periods=365 * YEARS), np.random.default_rng(seed)
    smooth = gaussian_filter(rng.normal(size=(2, len(days), SIDE, SIDE)), (0, 1, 1 + bias, 1 + bias))
    warmth, wetness = (smooth / smooth.std()).astype("f4")
    coords = {
        "time": days,
        "lat": ("lat", 40.0 + np.arange(SIDE), {"units": "degrees_north"}),
        "lon": ("lon", 0.0 + np.arange(SIDE), {"units": "degrees_east"}),
    }
    fields = {"tas": (283 + bias + 3 * warmth - wetness, "K"), "pr": (np.expm1(wetness + bias).clip(0), "mm day-1")}
    return xr.Dataset({name: (tuple(coords), x, {"units": units}) for name, (x, units) in fields.items()}, coords)


def applying(path: Path, device: str, given: xr.Dataset) -> Callable[[], list[np.ndarray]]:
    """What a model is for. It gives an array for each variable."""
    file = read_model(path, device)
    if file.operation == "reconstruct":
        values = np.stack([given[name].values for name in file.model.schema.names], axis=1)
        return lambda: list(file.autoencoder.round_trip(values)[0].swapaxes(0, 1))
    model = pipeline.load(path, device)
    use = {
        "translate": partial(model.adjust, given),
        "predict": partial(model.predict, given),
        "sample": model.sample,
        "fill": partial(model.fill_gaps, given.isel(time=slice(0, 16, 3)), decoding="greedy"),
    }[file.operation]
    return lambda: [each.values for name, each in use().data_vars.items() if name in given]


def share_off(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Of the worst variable. What is not finite is off."""
    pairs = zip(found, expected, strict=True)
    return max(1 - float(np.mean(np.abs(a - b) <= TOLERANCE * b.std())) for a, b in pairs)


@contextmanager
def without_tf32() -> Iterator[None]:
    before = torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before[0]
        torch.set_float32_matmul_precision(before[1])


def check_model(settings: dict[str, Any], device: str, steps: int) -> Cells:
    family, sim, obs = FAMILIES[settings["family"]], weather(0, 0.5), weather(1, 0)
    length, translates = {"epochs": EPOCHS, "steps_per_epoch": steps}, family.operation == "translate"
    with tempfile.TemporaryDirectory(prefix="sim2obs-") as folder:
        settings = settings | (length if family.recipe else {}) | {"folder": folder, "device": device}
        started = time.perf_counter()
        path = pipeline.fit(sim if translates else None, obs, **settings).path
        cells = {"Fit, s": f"{time.perf_counter() - started:.1f}"}
        assert path
        if settings.get("compile") and not counters["stats"]["unique_graphs"]:
            return cells | {"Result": "FAILED: nothing was compiled"}
        if family.recipe:
            seconds = pd.read_csv(path.parent.parent / "history.csv")["seconds"].iloc[-1]
            cells["Step, ms"] = f"{1000 * seconds / steps:.1f}"
        given = (sim if translates else obs).isel(time=slice(APPLIED_STEPS))
        on_device, on_cpu = (applying(path, each, given) for each in (device, "cpu"))
    with without_tf32():
        off = share_off(on_device(), on_cpu())
    on_device()  # cuDNN tries its algorithms again
    started = time.perf_counter()
    on_device()
    cells["Apply, s"] = f"{time.perf_counter() - started:.2f}"
    if device != "cpu":
        cells["GPU, MB"] = f"{torch.cuda.max_memory_allocated(device) / 1e6:.0f}"
    return cells | {"Off": f"{off:.1%}", "Result": "ok" if off <= MOST_OFF else "FAILED: it differs from the CPU"}


def check_tests(device: str) -> Cells:
    """Only the files that have tests for a GPU, since others import Ray."""
    files = [path for path in sorted(ROOT.glob("tests/test_*.py")) if "from tests.devices " in path.read_text("utf-8")]
    command = [sys.executable, "-m", "pytest", "-q", "-k", "cpu" if device == "cpu" else "cuda or gpu", *files]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    return {"Result": f"{'FAILED' if done.returncode else 'ok'}: {done.stdout.splitlines()[-1]}"}


def attempted(check: Callable[[], Cells]) -> Cells:
    try:
        return check()
    except Exception as error:
        traceback.print_exc()
        return {"Result": f"FAILED: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"}


def show(cells: Cells) -> None:
    print(" | ".join(cells.get(name, "").ljust(width) for name, width in COLUMNS.items()), flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or cpu")
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "tests"], default=[*CASES, "tests"])
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--steps", type=int, default=100, help=f"in each of {EPOCHS} epochs")
    args = parser.parse_args(arguments)
    if args.device != "cpu" and not torch.cuda.is_available():
        sys.exit(
            f"PyTorch {torch.__version__} sees no GPU, so nothing was checked. --device cpu tries the check itself."
        )
    try:
        device = named_device(RuntimeConfig.parse({"device": args.device}).device)
    except pipeline.ConfigError as error:
        parser.error(str(error))
    # Each in a process of its own: after an error on a GPU, all later work in that process fails too.
    checks = {
        (case, variant): partial(alone, check_model, CASES[case] | VARIANTS[variant], str(device), args.steps)
        for case in args.cases
        for variant in args.variants
        if case in CASES and (case, variant) not in WITHOUT_EFFECT
    }
    if "tests" in args.cases:
        checks["tests", ""] = partial(check_tests, device.type)
    if not checks:
        parser.error("these variants have no effect on these cases")
    print(f"{'The CPU' if device.type == 'cpu' else torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    show({name: name for name in COLUMNS})
    failures = 0
    for (case, variant), check in checks.items():
        show(cells := {"Case": case, "Variant": variant} | attempted(check))
        failures += not cells["Result"].startswith("ok")
    if failures:
        sys.exit(f"{failures} of {len(checks)} rows failed.")


if __name__ == "__main__":
    main()
