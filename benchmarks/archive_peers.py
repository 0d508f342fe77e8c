"""What the benchmark of archives runs beside sim2obs, from NetCDF to NetCDF. Each gives its seconds.

The peers work on dask arrays that are chunked in space alone, as their manuals advise, and xsdba's fitted factors are
loaded before adjusting. Imports and compiling are not timed, and the peers write without compression.
"""

import time
from pathlib import Path

import dask
import xarray as xr

TRACE = "0.01 mm/d"
COMPRESSION = {"zlib": True, "shuffle": True, "complevel": 1}
CHUNKS = {"time": -1, "lat": 25, "lon": 25}
FILES = "obs", "sim", "sim_test"
WARM_UP = {"lat": slice(2), "lon": slice(2)}


def qdm(case: Path, output: Path, threads: int, window: dict[str, slice]) -> float:
    """xsdba's quantile delta mapping by month, in each cell of `window`."""
    with dask.config.set(scheduler="threads", num_workers=threads):
        _qdm(case, output, WARM_UP)
        started = time.perf_counter()
        _qdm(case, output, window)
    return time.perf_counter() - started


def _qdm(case: Path, output: Path, window: dict[str, slice]) -> None:
    import xsdba
    from xsdba.processing import jitter_under_thresh

    sides, adjusted = _opened(case, window, CHUNKS), xr.Dataset()
    for name, kind in (("tas", "+"), ("pr", "*")):
        obs, sim, given = (jitter_under_thresh(side[name], TRACE) if kind == "*" else side[name] for side in sides)
        fit = xsdba.QuantileDeltaMapping.train(obs, sim, nquantiles=50, group="time.month", kind=kind)
        fit.ds.load()
        adjusted[name] = fit.adjust(given, interp="nearest").transpose(*given.dims)
    adjusted["pr"] = adjusted["pr"].where(adjusted["pr"] >= float(TRACE.split()[0]), 0)
    adjusted.to_netcdf(output)


def cmethods_qdm(case: Path, output: Path, threads: int, window: dict[str, slice]) -> float:
    """The quantile delta mapping of python-cmethods, which takes the whole year at once and refuses groups."""
    from cmethods import adjust

    started = time.perf_counter()
    with dask.config.set(scheduler="threads", num_workers=threads):
        sides = _opened(case, window, CHUNKS)
        adjusted = [
            adjust("quantile_delta_mapping", *(side[name] for side in sides), n_quantiles=250, kind=kind)
            for name, kind in (("tas", "+"), ("pr", "*"))
        ]
        xr.merge(adjusted, combine_attrs="drop").astype("f4").to_netcdf(output)
    return time.perf_counter() - started


def mbcn(case: Path, output: Path, threads: int, window: dict[str, slice]) -> float:
    """In each cell of `window`, with the settings of the benchmark on real data."""
    with dask.config.set(scheduler="threads", num_workers=threads):
        _mbcn(case, output, {"lat": slice(1), "lon": slice(1)}, {"time": -1})
        started = time.perf_counter()
        _mbcn(case, output, window, {"time": -1, "lat": 5, "lon": 10})
    return time.perf_counter() - started


def _mbcn(case: Path, output: Path, window: dict[str, slice], chunks: dict[str, int]) -> None:
    import xsdba

    obs, sim, given = (xsdba.stack_variables(side).chunk(multivar=-1) for side in _opened(case, window, chunks))
    fit = xsdba.MBCn.train(obs, sim, base_kws={"nquantiles": 50, "group": "time"}, n_iter=20)
    fit.ds.load()
    adjusted = fit.adjust(given, obs, sim, base_kws_vars={"pr": {"kind": "*", "jitter_under_thresh_value": TRACE}})
    xsdba.unstack_variables(adjusted).drop_attrs().to_netcdf(output)


def plain_copy(case: Path, output: Path, threads: int, window: dict[str, slice], compress: bool = False) -> float:
    """Read the three files with xarray, and write one of that size. It may be compressed as sim2obs's outputs are."""
    started = time.perf_counter()
    with dask.config.set(scheduler="threads", num_workers=threads):
        *fitted_to, given = _opened(case, window, {"time": "auto"})
        dask.compute([side[name].data.max() for side in fitted_to for name in side])
        how = COMPRESSION | {"chunksizes": (1, given.sizes["lat"], given.sizes["lon"])} if compress else {}
        given.to_netcdf(output, encoding=dict.fromkeys(given, how))
    return time.perf_counter() - started


def _opened(case: Path, window: dict[str, slice], chunks: dict) -> list[xr.Dataset]:
    return [xr.open_dataset(case / f"{name}.nc").isel(window).chunk(chunks) for name in FILES]
