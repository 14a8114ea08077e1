"""Stores that earlier releases wrote. They are never written again.

To add this release's: `python -m tests.write.test_releases`.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.write.oracles import assert_stored, files

FIXTURES = Path(__file__).parent.parent / "fixtures"
ENCODING = {
    "packed": {"dtype": "int16", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -1},
    "plain": {"chunks": (2, 2), "shards": (4, 4), "compressors": ["blosc"]},
}


def content():
    values = 280 + np.arange(18.0).reshape(6, 3) / 4
    values[1, 1] = np.nan
    return xr.Dataset(
        {"packed": (("time", "x"), values, {"units": "K"}), "plain": (("time", "x"), -values)},
        {"time": xr.date_range("2020-01-01", periods=6), "x": ["a", "b", "ü"], "height": 2.0},
        {"title": "A small store"},
    )


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_it_still_opens(release):
    assert_stored(FIXTURES / f"{release}.zarr", content())


def test_it_takes_an_append_after_a_kill_that_left_a_record(tmp_path):
    """The record has each file as it was, and the digest of what it was to become."""
    store = shutil.copytree(FIXTURES / "0.1.0.zarr", tmp_path / "s")
    before = files(store)
    grown = before["plain/zarr.json"].replace(b'"shape": [6, 3]', b'"shape": [9, 3]', 1)
    assert grown != before["plain/zarr.json"]
    (store / "plain/zarr.json").write_bytes(grown)
    record = [
        ["plain/zarr.json", before["plain/zarr.json"].decode(), hashlib.sha256(grown).hexdigest()],
        ["zarr.json", before["zarr.json"].decode(), "0" * 64],
    ]
    (store / ".unfinished.json").write_text(json.dumps(record))
    more = content().assign_coords(time=xr.date_range("2021", periods=6))
    xb.to_zarr(more, store, append_dim="time")
    assert_stored(store, xr.concat([content(), more], "time"))


if __name__ == "__main__":
    xb.to_zarr(content(), FIXTURES / f"{xb.__version__}.zarr", encoding=ENCODING)
