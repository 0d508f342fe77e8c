"""Fit to and adjust synthetic archives, from NetCDF to NetCDF, beside xsdba: python -m benchmarks.archives

The parts are quantile, default, scaling and tables. All of them take about 50 minutes, and 30 GB of disk.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import pipeline
from benchmarks import archive_peers as peers
from benchmarks.archive_cases import SCORED, UNITS, archive
from benchmarks.cost import Cost, cost_of
from benchmarks.steps import alone
from benchmarks.stored import Row, save

YEARS, CELLS = 30, (2_500, 25_000)
BUDGET = "2G"
LEVELS = np.linspace(0.02, 0.98, 25)
MBCN_CELLS = {"lat": slice(15, 25), "lon": slice(15, 35)}  # among the scored ones
GLOBE = 720, 1440


def errors(adjusted: Path, case: Path) -> dict[str, float]:
    """The RMS error of each cell's quantiles in each season, against a second sample of the observations."""
    with xr.open_dataset(case / "obs_test.nc") as observed, xr.open_dataset(adjusted) as found:
        sides = [side[list(UNITS)].load() for side in xr.align(observed, found, exclude=["time"])]
    assert sides[0].sizes["lat"] * sides[0].sizes["lon"] >= 200
    wanted, got = (side.groupby("time.season").quantile(LEVELS, skipna=False) for side in sides)
    return {name: float(np.sqrt(np.mean((got[name] - wanted[name]).data ** 2))) for name in UNITS}


def ours(case: Path, threads: int, family: str, budget: str = BUDGET) -> tuple[Cost, dict[str, float]]:
    """One command, from an empty work folder."""
    flags = [f"--{flag}={case / name}.nc" for flag, name in (("sim", "sim"), ("obs", "obs"), ("input", "sim_test"))]
    flags += [f"--family={family}", f"--limit-memory={budget}", "--folder=work", "--output=adjusted.nc"]
    with tempfile.TemporaryDirectory(dir=case) as work:
        os.sync()  # or this run would wait for the writing of the last
        return cost_of("ApplyModel", flags, Path(work), threads), errors(Path(work, "adjusted.nc"), case)


def theirs(method: Callable[..., float], case: Path, threads: int, *arguments: Any) -> tuple[float, dict[str, float]]:
    with tempfile.TemporaryDirectory(dir=case) as work:
        os.sync()
        seconds = alone(method, case, output := Path(work, "adjusted.nc"), threads, *arguments)
        return seconds, errors(output, case)


def _row(cells: int, method: str, seconds: float, found: dict[str, float], ours: float) -> Row:
    return {"case": f"{cells:,}", "method": method, "seconds": seconds, "ratio": seconds / ours, **found}


def _cells_in(window: dict[str, slice]) -> int:
    return prod(part.stop - part.start for part in window.values())


def quantile(folder: Path, threads: int, sizes: list[int]) -> Iterator[Row]:
    for cells in sizes:
        case = archive(folder, cells, YEARS)
        cost, found = ours(case, threads, "quantile")
        yield _row(cells, "sim2obs quantile mapping", cost.seconds, found, cost.seconds) | {"peak": cost.peak_gb}
        yield _row(cells, "a plain read and write", *theirs(peers.plain_copy, case, threads), cost.seconds)
        yield _row(cells, "xsdba QDM by month", *theirs(peers.qdm, case, threads, "by month"), cost.seconds)
        if cells == CELLS[0]:
            seconds, found = theirs(peers.qdm, case, threads, "by day of the year", SCORED)
            scaled = seconds * cells / _cells_in(SCORED)
            yield _row(cells, "xsdba QDM by day of the year, scaled", scaled, found, cost.seconds)


def default(folder: Path, threads: int, sizes: list[int]) -> Iterator[Row]:
    for cells in sizes:
        case = archive(folder, cells, YEARS)
        cost, found = ours(case, threads, "cyclegan", "4G")
        yield _row(cells, "sim2obs, default", cost.seconds, found, cost.seconds) | {"peak": cost.peak_gb}
        seconds, found = theirs(peers.mbcn, case, threads, MBCN_CELLS)
        yield _row(cells, "xsdba MBCn, scaled", seconds * cells / _cells_in(MBCN_CELLS), found, cost.seconds)


def scaling(folder: Path, threads: int, sizes: list[int]) -> Iterator[Row]:
    """Quantile mapping, against its first row."""
    small, large, first = *CELLS, None
    for cells, years, count in (
        (small, YEARS, threads),
        (large, YEARS, threads),
        (small, 10 * YEARS, threads),
        (large, YEARS, 1),
    ):
        cost, _ = ours(archive(folder, cells, years), count, "quantile")
        first = first or cost.seconds
        job = {"job": f"{cells:,} cells, {years} years, {count} thread{'s' * (count > 1)}"}
        yield job | {"seconds": cost.seconds, "ratio": cost.seconds / first, "peak": cost.peak_gb}


def tables(folder: Path, threads: int, sizes: list[int]) -> Iterator[Row]:
    """The size of a model file with five variables. It grows with the cells alone, so the globe's is scaled."""
    sides = [xr.load_dataset(archive(folder, CELLS[0], 10) / f"{name}.nc") for name in ("sim", "obs")]
    for side in sides:
        warmth = (side["tas"] - 284) / 20
        side["hurs"] = (70 - 30 * warmth).clip(0, 100).assign_attrs(units="%")
        side["rsds"] = (150 * np.exp(warmth)).assign_attrs(units="W m-2")
        side["sfcWind"] = (4 * np.exp(-warmth)).assign_attrs(units="m s-1")
    with tempfile.TemporaryDirectory(dir=folder) as work:
        pipeline.fit(*sides, family="quantile", threads=threads).save(path := Path(work, "model.pt"))
        each = path.stat().st_size / CELLS[0]
    yield {"grid": f"{CELLS[0]:,} cells", "gigabytes": each * CELLS[0] / 1e9}
    yield {"grid": "The globe at a quarter degree, scaled", "gigabytes": each * prod(GLOBE) / 1e9}


PARTS = {"quantile": quantile, "default": default, "scaling": scaling, "tables": tables}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--cells", nargs="+", type=int, choices=CELLS, default=list(CELLS))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, default=Path("runs/bench/archives"))
    options = parser.parse_args()
    folder = options.folder.resolve()
    ours(archive(folder, CELLS[0], 3), options.threads, "quantile")  # numba compiles once for an installation
    for part in options.parts:
        for row in PARTS[part](folder, options.threads, options.cells):
            save(f"archives_{part}", [row], labels=1 + ("method" in row))


if __name__ == "__main__":
    main()
