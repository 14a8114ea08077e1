"""On a cluster of worker processes."""

import logging

import dask
import numpy as np
import xarray as xr
import zarr

import xr_backend as xb
from tests import cases


def test_a_mean_is_right_and_counted(tmp_path, client):
    reference = cases.write_climate(
        tmp_path, dtype="int16", scale_factor=0.01, add_offset=270.0, _FillValue=-32768
    )
    lazy = xb.open_zarr(tmp_path).t2m.mean("time")
    with xb.counters() as counted:
        xr.testing.assert_allclose(lazy.compute(scheduler=client), reference.t2m.mean("time"))
    assert counted.chunks_decoded == xb.explain(lazy).chunks == 192


def test_opening_again_after_a_write_gives_the_new_values(tmp_path, client):
    reference = cases.write_climate(tmp_path)
    old = client.persist(xb.open_zarr(tmp_path).t2m)
    xr.testing.assert_identical(old.compute(scheduler=client), reference.t2m)
    array = xb.open_array(tmp_path, "t2m")
    held = client.persist(array.to_dask())
    held.compute(scheduler=client)
    zarr.open_array(tmp_path / "t2m")[:] = 7
    assert (xb.open_zarr(tmp_path).t2m.compute(scheduler=client) == 7).all()
    assert (array.to_dask().compute(scheduler=client) == 7).all()


def test_a_shared_read_means_the_same_in_every_graph(tmp_path, client, caplog):
    reference = cases.write_climate(tmp_path).t2m
    ours = xb.open_zarr(tmp_path).t2m
    picks = [
        {"time": 0, "lat": 0, "lon": 0},
        {"time": 1, "lat": 0, "lon": [0, 23]},
        {"time": slice(32)},
        {},
    ]
    logger = logging.getLogger("distributed.scheduler")
    logger.addHandler(caplog.handler)
    try:
        with dask.config.set(scheduler=client):
            held = [client.persist(ours.isel(pick) + 1) for pick in picks] + [client.persist(ours)]
            for lazy, pick in zip(held, picks, strict=False):
                np.testing.assert_array_equal(lazy, reference.isel(pick) + 1)
    finally:
        logger.removeHandler(caplog.handler)
    assert "run_spec" not in caplog.text
