"""Fit to and adjust synthetic archives, from NetCDF to NetCDF, beside other tools: python -m benchmarks.archives

The parts are race, limits, lazy and tables. All of them take about half an hour, and 40 GB of disk.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
import xarray as xr

import pipeline
from benchmarks import archive_peers as peers
from benchmarks.archive_cases import GRIDS, SCORED, UNITS, archive
from benchmarks.cost import cost_of
from benchmarks.steps import alone
from benchmarks.stored import Row, save

YEARS = {2_500: 30, 25_000: 30, 250_000: 3}  # by the number of cells
RACED = 2_500, 25_000
BUDGET = "2G"
LEVELS = np.linspace(0.02, 0.98, 25)
GLOBE = 720, 1440
FAMILIES = {"quantile": "sim2obs quantile mapping", "cyclegan": "sim2obs, default"}
# A slow method is timed on the cells of a window, which has scored ones in it, and its time is scaled to the grid.
PEERS: dict[str, tuple[Callable[..., float], dict[str, slice]]] = {
    "a plain read and write": (peers.plain_copy, {}),
    "the same, compressed": (partial(peers.plain_copy, compress=True), {}),
    "python-cmethods QDM, no seasons": (peers.cmethods_qdm, {"lat": slice(50), "lon": slice(100)}),
    "xsdba QDM by month": (peers.qdm, {"lat": slice(50), "lon": slice(100)}),
    "xsdba MBCn": (peers.mbcn, {"lat": slice(15, 25), "lon": slice(15, 35)}),
}


def errors(adjusted: Path, case: Path) -> dict[str, float]:
    """The RMS error of each cell's quantiles in each season, against a second sample of the observations."""
    with xr.open_dataset(case / "obs_test.nc") as observed, xr.open_dataset(adjusted) as found:
        sides = [side[list(UNITS)].load() for side in xr.align(observed, found, exclude=["time"])]
    assert sides[0].sizes["lat"] * sides[0].sizes["lon"] >= 200
    wanted, got = (side.groupby("time.season").quantile(LEVELS, skipna=False) for side in sides)
    return {name: float(np.sqrt(np.mean((got[name] - wanted[name]).data ** 2))) for name in UNITS}


def ours(case: Path, threads: int, family: str, members: int = 1) -> dict[str, float]:
    """One command from an empty work folder: its seconds, peak memory, scratch space over the input, and errors."""
    flags = [f"--{flag}={case / name}.nc" for flag, name in (("sim", "sim"), ("obs", "obs"), ("input", "sim_test"))]
    flags += [f"--family={family}", f"--limit-memory={BUDGET}", f"--members={members}"]
    with tempfile.TemporaryDirectory(dir=case) as work, ThreadPoolExecutor(1) as pool:
        os.sync()  # or this run would wait for the writing of the last
        output, scratch = Path(work, "adjusted.nc"), 0
        run = pool.submit(cost_of, "ApplyModel", [*flags, "--folder=work", f"--output={output}"], Path(work), threads)
        while wait([run], timeout=0.25).not_done:
            scratch = max(scratch, _bytes_of_pieces(output))
        found = {"seconds": run.result().seconds, "peak": run.result().peak_gb}
        found["scratch"] = scratch / (case / "sim_test.nc").stat().st_size
        return found | (errors(output, case) if members == 1 else {})


def _bytes_of_pieces(output: Path) -> int:
    """The unfinished output lies among them, and does not count."""
    with suppress(OSError):  # a piece may be removed at this moment
        files = output.with_name(f".{output.name}.pieces").rglob("*.*")
        return sum(file.stat().st_size for file in files if file.parent.name != "output")
    return 0


def race(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    for cells in (each for each in options.cells if each in RACED):
        case = archive(folder, cells, YEARS[cells])
        found = {FAMILIES[family]: ours(case, options.threads, family) for family in options.families}
        for name, (method, window) in PEERS.items():
            with tempfile.TemporaryDirectory(dir=case) as work:
                os.sync()
                seconds = alone(method, case, output := Path(work, "adjusted.nc"), options.threads, window)
                timed = prod(
                    len(range(n)[window.get(dim, slice(None))]) for dim, n in zip(SCORED, GRIDS[cells], strict=True)
                )
                found[name + ", scaled" * (timed < cells)] = {
                    "seconds": seconds * cells / timed,
                    **errors(output, case),
                }
        first = next(iter(found.values()))["seconds"]
        for name, row in found.items():
            yield {"case": f"{cells:,}", "method": name, **row, "ratio": row["seconds"] / first}


def limits(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    """Memory and scratch space with many members, and on the largest grid."""
    for cells, members in ((2_500, 5), (250_000, 1)):
        for family in options.families if cells in options.cells else ():
            found = ours(archive(folder, cells, YEARS[cells]), options.threads, family, members)
            job = f"{cells:,} cells, {YEARS[cells]} years" + f", {members} members" * (members > 1)
            yield {"job": job, "method": FAMILIES[family], **found}


def lazy(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    """`adjust(lazy=True)` from NetCDF to Zarr, on a local dask.distributed cluster with a thread in each worker."""
    from distributed import Client

    case = archive(folder, 2_500, YEARS[2_500])
    with tempfile.TemporaryDirectory(dir=case) as work:
        pipeline.fit(case / "sim.nc", case / "obs.nc", family="quantile").save(path := Path(work, "model.pt"))
        model, given = pipeline.load(path), xr.open_dataset(case / "sim_test.nc", chunks={"time": 730})
        for workers in (1, 2):
            with Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
                for _ in range(2):  # the first time, the workers import sim2obs
                    started = time.perf_counter()
                    model.adjust(given, lazy=True).to_zarr(Path(work, "adjusted.zarr"), mode="w", zarr_format=2)
                    seconds = time.perf_counter() - started
            yield {"workers": str(workers), "seconds": seconds}


def tables(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    """The size of a model file with five variables. It grows with the cells alone, so the globe's is scaled."""
    sides = [xr.load_dataset(archive(folder, 2_500, 30) / f"{name}.nc") for name in ("sim", "obs")]
    for side in sides:
        warmth = (side["tas"] - 284) / 20
        side["hurs"] = (70 - 30 * warmth).clip(0, 100).assign_attrs(units="%")
        side["rsds"] = (150 * np.exp(warmth)).assign_attrs(units="W m-2")
        side["sfcWind"] = (4 * np.exp(-warmth)).assign_attrs(units="m s-1")
    with tempfile.TemporaryDirectory(dir=folder) as work:
        pipeline.fit(*sides, family="quantile", threads=options.threads).save(path := Path(work, "model.pt"))
        each = path.stat().st_size / 2_500
    yield {"grid": "2,500 cells", "gigabytes": each * 2_500 / 1e9}
    yield {"grid": "The globe at a quarter degree, scaled", "gigabytes": each * prod(GLOBE) / 1e9}


PARTS = {"race": race, "limits": limits, "lazy": lazy, "tables": tables}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--cells", nargs="+", type=int, choices=YEARS, default=list(YEARS))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, default=Path("runs/bench/archives"))
    options = parser.parse_args()
    folder = options.folder.resolve()
    ours(archive(folder, 2_500, 3), options.threads, "quantile")  # numba compiles once for an installation
    for part in options.parts:
        for row in PARTS[part](folder, options):
            save(f"archives_{part}", [row], labels=1 + ("method" in row))


if __name__ == "__main__":
    main()
