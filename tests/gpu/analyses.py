"""The computation methods of DataArray and Dataset, as analysts call them.

Each takes a field over (time, lat, lon) that has gaps, and whose days span two Januaries.
"""

import math

import numpy as np
import xarray as xr

MAP = ("lat", "lon")
REDUCTIONS = ("count", "max", "mean", "median", "min", "prod", "std", "sum", "var")


def weights(a):
    return np.cos(np.deg2rad(a.lat))


def land(a):
    return (a.lat + a.lon) % 3 == 0


def pair(a):
    return xr.Dataset({"t": a, "u": a.isel(lon=0) - 280, "host": weights(a)})


def stations():
    places = {"lat": [3.0, 41.0], "lon": [7.0, 200.0]}
    return {name: xr.DataArray(values, dims="station") for name, values in places.items()}


def whole(a, dim):
    return a.chunk({dim: -1}) if a.chunks else a


def in_place(a):
    b = a + 0
    b *= weights(a)
    b -= 1
    return b


def assigned(a):
    b = a + 0
    b[{"lat": [1, 3]}] = np.arange(a.sizes["lon"])
    b.loc[{"lon": 30.0}] = 0
    return b


def each(prefix, make, names=REDUCTIONS, *args):
    """One case for each of those methods of what `make` gives."""
    return {
        f"{prefix}-{name}": lambda a, name=name: getattr(make(a), name)(*args) for name in names
    }


ON_DEVICE = {
    # Arithmetic with what xarray keeps on the host
    "anomaly": lambda a: a - a.mean("time"),
    "times-host-weights": lambda a: a * weights(a),
    "host-weights-times": lambda a: weights(a) * (a - 273.15),
    "host-comparison": lambda a: (a > 250 + a.lat) & land(a),
    "ufunc": lambda a: np.hypot(a, a.lon),
    "xarray-ufunc": lambda a: xr.ufuncs.maximum(a, a.lon),
    "in-place": in_place,
    "assignment": assigned,
    "clip": lambda a: a.clip(270 + weights(a), 290),
    "round": lambda a: (a / 7).round(1),
    "astype": lambda a: a.astype("float32"),
    "complex": lambda a: (a * 1j + a.lon).conj().imag,
    "isin": lambda a: a.round().isin([280, 281]),
    "zeros-like": lambda a: a + xr.zeros_like(a),
    "full-like": lambda a: xr.full_like(a, 3, dtype="int32") * a,
    "dot": lambda a: a.fillna(0) @ weights(a),
    "dot-of-one": lambda a: xr.dot(a.fillna(0), dim="time"),
    "dot-of-three": lambda a: xr.dot(a.fillna(0), weights(a), a.lon, dim=MAP),
    "cross": lambda a: xr.cross(whole(a, "lat")[:, :3], a.lat[:3], dim="lat"),
    "polyval": lambda a: xr.polyval(a, xr.DataArray([1.0, 2, 3], {"degree": [0, 1, 2]})),
    "apply-ufunc": lambda a: xr.apply_ufunc(np.add, a, a.lon, dask="parallelized"),
    # Gaps
    "fillna": lambda a: (a + 1).fillna(0),
    "fillna-host": lambda a: a.fillna(a.lat),
    "notnull": lambda a: a.notnull(),
    "where-other": lambda a: a.where(a > 280, 0),
    "where-host-mask": lambda a: a.where(land(a)).mean(MAP),
    "where-scalars": lambda a: xr.where(a > 280, 1, 0),
    "where-host-values": lambda a: a.lat.where(a > 280),
    "where-drop": lambda a: a.where(a.lat > 0, drop=True),
    "where-drop-by-value": lambda a: a.where((a > 305).compute(), drop=True),
    "dropna": lambda a: a.dropna("time", thresh=92),
    "combine-first": lambda a: a[:, :4].combine_first(a[:, 2:] + 1),
    # Reductions
    **each("time", lambda a: a / 280, REDUCTIONS, "time"),
    **each("map", lambda a: a / 280, REDUCTIONS, MAP),
    **each("warm", lambda a: a > 265, ("all", "any", "sum", "mean"), "time"),
    **each("time", lambda a: a / 280, ("argmax", "argmin", "cumsum", "cumprod"), "time"),
    "mean-of-all": lambda a: a.mean(),
    "mean-with-gaps": lambda a: a.mean("lat", skipna=False),
    "median-with-gaps": lambda a: a.median("lat", skipna=False),
    "sum-min-count": lambda a: a.sum("time", min_count=66),
    "std-ddof": lambda a: a.std("time", ddof=1),
    "quantile": lambda a: a.quantile([0.1, 0.9], "time"),
    "quantile-of-map": lambda a: a.quantile(0.3, MAP, method="nearest"),
    "quantile-with-gaps": lambda a: a.quantile(0.3, "lat", skipna=False),
    "reduce": lambda a: a.reduce(np.nanmax, "time"),
    "cumulative": lambda a: a.cumulative("lat").sum(),
    "correlation": lambda a: xr.corr(a, a.shift(time=1), "time"),
    "covariance": lambda a: xr.cov(a, a.lat * a.lon, MAP, weights=weights(a)),
    **each(
        "weighted",
        lambda a: a.weighted(weights(a)),
        ("mean", "std", "sum", "sum_of_squares", "sum_of_weights", "var"),
        MAP,
    ),
    "weighted-by-device": lambda a: a.weighted(a.fillna(0)).mean("time"),
    # Windows and calculus
    **each("rolling", lambda a: (a / 280).rolling(time=5, center=True, min_periods=2)),
    "rolling": lambda a: a.rolling(time=5, center=True).mean(),
    "rolling-map": lambda a: a.rolling(lat=3, lon=3).mean(),
    "rolling-construct": lambda a: a.rolling(time=3).construct("w", stride=2),
    **each("coarsen", lambda a: (a / 280).coarsen(lat=3, lon=4, boundary="pad")),
    "coarsen": lambda a: a.coarsen(lat=2, lon=4).mean(),
    "coarsen-construct": lambda a: a.coarsen(lon=4).construct(lon=("x", "y")),
    "diff": lambda a: a.diff("time", 2),
    "differentiate": lambda a: a.differentiate("lat"),
    "differentiate-time": lambda a: a.differentiate("time", datetime_unit="D"),
    "integrate": lambda a: a.integrate("lon"),
    "cumulative-integrate": lambda a: a.cumulative_integrate("lon"),
    # Selecting, joining and reshaping
    "stations": lambda a: (a - 273.15).sel(stations(), method="nearest"),
    "mask-of-days": lambda a: (a + 1).sel(time=a.time.dt.day < 9),
    "reindex": lambda a: a.reindex(lat=[*a.lat.values[:3], 89.0]),
    "align": lambda a: sum(xr.align(a[:, :5] + 1, a[:, 3:], join="outer", fill_value=0)),
    "sortby": lambda a: (a + 1).sortby(-a.lat),
    "shift": lambda a: a.shift(time=2, lon=-1),
    "roll": lambda a: (a + 1).roll(lon=3),
    **{
        f"pad-{mode}": lambda a, mode=mode: a.pad(lon=2, mode=mode)
        for mode in ("constant", "edge", "maximum", "mean", "reflect", "symmetric", "wrap")
    },
    "concat": lambda a: xr.concat([a, a + 1], "member"),
    "concat-with-host": lambda a: xr.concat([a, a.copy(data=np.ones(a.shape))], "member"),
    "concat-after-host": lambda a: xr.concat([a.copy(data=np.ones(a.shape)), a], "time"),
    "merge": lambda a: xr.merge([a[:9], a[5:]], join="outer", compat="no_conflicts").t2m,
    "broadcast": lambda a: a.mean("lat").broadcast_like(a).transpose("lon", ...),
    "stack": lambda a: a.stack(cell=MAP).unstack(),
    "unstack-with-holes": lambda a: a.stack(cell=MAP)[:, 3:].unstack(),
    # Datasets
    "dataset-mean": lambda a: pair(a).mean("time")[["t", "u"]],
    "dataset-arithmetic": lambda a: (pair(a) * weights(a)).where(land(a))[["t", "u"]],
    "dataset-weighted": lambda a: pair(a)[["t", "u"]].weighted(weights(a)).mean("lat"),
    "dataset-rolling": lambda a: pair(a).rolling(time=3).max()[["t", "u"]],
    "dataset-to-array": lambda a: pair(a).to_dataarray(),
    "dataset-eval": lambda a: pair(a).eval("t * host + u"),
}

# With flox and without.
GROUPED = {
    **each(
        "monthly", lambda a: (a / 280).groupby("time.month"), sorted({*REDUCTIONS} - {"median"})
    ),
    "monthly-median": lambda a: whole(a, "time").groupby("time.month").median(),
    **each("resampled", lambda a: a.resample(time="90D"), ("count", "max", "mean", "std", "sum")),
    **each("warm-seasons", lambda a: (a > 265).groupby("time.season"), ("all", "any", "sum")),
    "monthly-anomaly": lambda a: a.groupby("time.month") - a.groupby("time.month").mean(),
    "monthly-quantile": lambda a: whole(a, "time").groupby("time.month").quantile([0.2, 0.5]),
    "monthly-cumsum": lambda a: a.groupby("time.month").cumsum(),
    "monthly-with-gaps": lambda a: a.groupby("time.month").max(skipna=False),
    "monthly-min-count": lambda a: a.groupby("time.month").sum(min_count=6),
    "monthly-map": lambda a: a.groupby("time.season").map(lambda x: x - x.mean("time")),
    "resampled-with-holes": lambda a: a[:12].resample(time="4D").mean(),
    "resampled-min-count": lambda a: (a[:12] > 280).resample(time="9D").sum(min_count=2),
    "resampled-integers": lambda a: a[:12].fillna(0).astype("i2").resample(time="4D").max(),
    "resampled-forward": lambda a: a[:12].resample(time="4D").ffill(),
    "bands": lambda a: a.groupby_bins("lat", [-60, 0, 5, 90]).mean(),
    "regions": lambda a: a.groupby(((a.lat + a.lon) % 3).rename("region")).mean(),
    "two-groupers": lambda a: a.groupby(["time.year", "time.season"]).mean(),
    "dataset-monthly": lambda a: pair(a).groupby("time.month").mean()[["t", "u"]],
}

# These look labels up, or call a library that takes NumPy arrays. docs/gpu.md lists them.
ON_HOST = {
    "idxmax": lambda a: a.idxmax("lat"),
    "idxmin": lambda a: a.idxmin("time"),
    "interp": lambda a: a.interp(lat=[1.5, 22.5], lon=[10.0, 99.0]),
    "interpolate-na": lambda a: whole(a, "lon").interpolate_na("lon"),
    "resampled-interpolate": lambda a: a[:12].resample(time="4D").interpolate(),
    "polyfit": lambda a: a.polyfit("lon", 1).polyfit_coefficients,
    "polyfit-without-gaps": lambda a: a.fillna(0).polyfit("lon", 1, skipna=False),
    "curvefit": lambda a: whole(a, "lon")[:2, :2].curvefit("lon", lambda x, p, q: p * x + q),
    "weighted-quantile": lambda a: (
        whole(a, "lat")[:3].weighted(weights(a)).quantile(0.4, dim="lat")
    ),
    "apply-python": lambda a: xr.apply_ufunc(np.vectorize(math.erf), a / 300, dask="parallelized"),
    "first-of-group": lambda a: a.groupby("time.month").first(),
    "group-by-value": lambda a: a.groupby_bins(a.compute().rename("v"), [250, 280, 310]).mean(),
}
