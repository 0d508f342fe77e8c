"""What users would run instead, cell by cell and season by season. Each takes sim and obs, and gives a function."""

import numpy as np
import xarray as xr
import xsdba
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from xsdba.processing import jitter_under_thresh

TRACE = 0.01  # mm/day
NOT_NEGATIVE = ("pr", "hurs", "rsds", "sfcWind")


def _on_days(data: xr.Dataset) -> xr.Dataset:
    """xsdba wants the same time axis on both sides."""
    return data.assign_coords(time=data["time"].dt.floor("D"))


def qdm(sim: xr.Dataset, obs: xr.Dataset):
    """xsdba's quantile delta mapping."""
    sim, obs = xr.align(_on_days(sim), _on_days(obs))
    group = xsdba.Grouper("time.month") if len(np.unique(obs["time"].dt.month)) == 12 else xsdba.Grouper("time")

    def wetted(field):
        return jitter_under_thresh(field, f"{TRACE} mm/d") if field.name == "pr" else field

    fits = {
        name: xsdba.QuantileDeltaMapping.train(
            wetted(obs[name]), wetted(sim[name]), nquantiles=50, group=group, kind="*" if name == "pr" else "+"
        )
        for name in obs.data_vars
    }

    def adjust(data: xr.Dataset) -> xr.Dataset:
        fields = {name: fit.adjust(wetted(data[name]), interp="nearest") for name, fit in fits.items()}
        out = xr.Dataset({name: field.transpose(*data[name].dims) for name, field in fields.items()})
        return out.assign(pr=out["pr"].where(~(out["pr"] < TRACE), 0)) if "pr" in out else out

    return adjust


def shuffled(sim: xr.Dataset, obs: xr.Dataset):
    """QDM, reordered by analogues."""
    marginals = qdm(sim, obs)
    return lambda data: reordered(marginals(data), obs)


def reordered(data: xr.Dataset, obs: xr.Dataset) -> xr.Dataset:
    """So that each day has the ranks of the observed day with the nearest area means."""
    names, out = list(obs.data_vars), data.copy(deep=True)
    keep = obs.to_dataarray().notnull().all(["time", "variable"]).values

    def area_ranks(side):
        return np.stack([rankdata(side[name].values[:, keep].mean(axis=1)) / side.sizes["time"] for name in names], 1)

    days = np.resize(np.arange(obs.sizes["time"]), out.sizes["time"])
    analogue = days[linear_sum_assignment(cdist(area_ranks(out), area_ranks(obs)[days], "sqeuclidean"))[1]]
    for name in names:
        order = rankdata(obs[name].values[analogue][:, keep], axis=0, method="ordinal") - 1
        out[name].values[:, keep] = np.take_along_axis(np.sort(out[name].values[:, keep], axis=0), order, 0)
    return out


def mbcn(sim: xr.Dataset, obs: xr.Dataset):
    """xsdba's MBCn in each cell. It returns zeros past the training length, so longer input goes in pieces."""
    sim, obs = xr.align(_on_days(sim), _on_days(obs))
    keep = obs.to_dataarray().notnull().all(["time", "variable"]).values
    steps = obs.sizes["time"]

    def cells(data):
        return xsdba.stack_variables(
            xr.Dataset(
                {name: (("time", "cell"), data[name].values[:, keep], obs[name].attrs) for name in obs.data_vars},
                coords={"time": obs["time"]},
            )
        )

    reference, history = cells(obs), cells(sim)
    fit = xsdba.MBCn.train(reference, history, base_kws={"nquantiles": 50, "group": "time"}, n_iter=20)
    rain = {"pr": {"kind": "*", "jitter_under_thresh_value": f"{TRACE} mm/d"}} if "pr" in obs else {}

    def adjust(data: xr.Dataset) -> xr.Dataset:
        out = data.copy(deep=True)
        for start in range(0, data.sizes["time"], steps):
            piece = np.arange(start, start + steps) % data.sizes["time"]
            done = fit.adjust(cells(data.isel(time=piece)), reference, history, base_kws_vars=dict(rain))
            count = min(steps, data.sizes["time"] - start)
            for name in obs.data_vars:
                out[name].values[start : start + count, keep] = done.sel(multivar=name).transpose("time", ...)[:count]
        return out

    return adjust


def isimip(sim: xr.Dataset, obs: xr.Dataset):
    """ibicus's ISIMIP3BASD, month by month."""
    from ibicus.debias import ISIMIP

    keep = obs.to_dataarray().notnull().all(["time", "variable"]).values
    whole_year = len(np.unique(obs["time"].dt.month)) == 12

    def adjust(data: xr.Dataset) -> xr.Dataset:
        out = data.copy(deep=True)
        for name in obs.data_vars:
            shift, scale = {"pr": (0, 86400), "tas": (273.15, 1)}.get(name, (0, 1))
            arrays = [(d[name].values[:, keep][..., None].astype("f8") + shift) / scale for d in (obs, sim, data)]
            dates = [d["time"].values.astype("M8[D]").astype(object) for d in (obs, sim, data)]
            if not whole_year:  # it cannot skip a month, so deal the days out over all twelve
                dates = [(np.datetime64("2001-01-01") + np.arange(len(d))).astype(object) for d in dates]
            debiaser = ISIMIP.from_variable(name.lower(), running_window_mode=False)
            if not whole_year:
                debiaser = ISIMIP.from_variable(
                    name.lower(), running_window_length=365, running_window_step_length=365, detrending=False
                )
            done = debiaser.apply(
                *arrays, progressbar=False, time_obs=dates[0], time_cm_hist=dates[1], time_cm_future=dates[2]
            )
            out[name].values[:, keep] = done[..., 0] * scale - shift
        return out

    return adjust


def _by_sbck(make, sim: xr.Dataset, obs: xr.Dataset):
    """One of SBCK's methods on all cells and variables at once, season by season, in units of the observed spread."""
    names, keep = list(obs.data_vars), obs.to_dataarray().notnull().all(["time", "variable"]).values
    spreads = np.repeat([float(obs[name].std()) for name in names], keep.sum())

    def table(data, season):
        days = (data["time"].dt.season == season).values
        return days, np.hstack([data[name].values[days][:, keep] for name in names]).astype("f8") / spreads

    def adjust(data: xr.Dataset) -> xr.Dataset:
        np.random.seed(0)
        out = data.copy(deep=True)
        for season in np.unique(data["time"].dt.season):
            (_, observed), (_, simulated), (days, given) = (table(side, season) for side in (obs, sim, data))
            method = make(len(spreads))
            method.fit(observed, simulated, given)
            for name, columns in zip(names, np.hsplit(method.predict(given) * spreads, len(names)), strict=True):
                maps = out[name].values[days]
                maps[:, keep] = columns.clip(min=0) if name in NOT_NEGATIVE else columns
                out[name].values[days] = maps
        return out

    return adjust


def r2d2(sim: xr.Dataset, obs: xr.Dataset):
    """SBCK's R2D2, after its CDF-t. The first variable in the middle cell keeps the simulation's order."""
    from SBCK import R2D2

    return _by_sbck(lambda columns: R2D2(refs=[columns // len(obs.data_vars) // 2]), sim, obs)


def dotc(sim: xr.Dataset, obs: xr.Dataset):
    """SBCK's dynamical optimal transport. Its own choice of bins is too coarse for hundreds of dimensions."""
    from SBCK import dOTC

    return _by_sbck(lambda columns: dOTC(bin_width=np.full(columns, 0.01), cov_factor="std"), sim, obs)


METHODS = {"qdm": qdm, "shuffled": shuffled, "mbcn": mbcn, "isimip": isimip, "r2d2": r2d2, "dotc": dotc}
