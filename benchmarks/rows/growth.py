"""Other rows again, on fewer cores or with ten times the data, to see how their time changes."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import xarray as xr

from ..readers import OURS
from ..row import Row
from ..stores import FIELDS, Field, Store
from . import analyses, reads

BASES = reads.ROWS | analyses.ROWS
CORES = {"1 core": 1} | {f"{2**n} cores": 2**n for n in range(1, 10)}


def on_cores(base: Row) -> Row:
    """Ours alone, as one contender for each number of cores."""
    return replace(base, contenders=dict.fromkeys(CORES, base.contenders[OURS]), cores=CORES)


def write_tenfold(field: Field, path: Path) -> None:
    once = field.dataset().chunk(time=field.shards[0])
    whole = xr.concat([once] * 10, "time")
    field.save(whole.assign_coords(time=xr.date_range("2020", periods=whole.time.size)), path)


def tenfold(base: Row) -> Row:
    name = base.store.name
    store = Store(f"{name}-tenfold", partial(write_tenfold, FIELDS[name]))
    return replace(base, store=store, on_request=True)


ON_CORES = ["load-zstd", "load-blosc", "mean-packed", "reduce-climatology"]
TENFOLD = ["load-zstd", "mean-packed", "pick-stations"]
ROWS = {
    **{f"cores-{name}": on_cores(BASES[name]) for name in ON_CORES if sys.platform == "linux"},
    **{f"tenfold-{name}": tenfold(BASES[name]) for name in TENFOLD},
}
