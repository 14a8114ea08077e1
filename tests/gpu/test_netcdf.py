"""A file's variables as CuPy blocks."""

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb

h5py = pytest.importorskip("h5py")
pytest.importorskip("h5netcdf")

pytestmark = pytest.mark.gpu

STORAGE = {
    "contiguous": {},
    "deflated": {"chunks": (5, 16, 25), "compression": "gzip", "shuffle": True},
    "plain chunks": {"chunks": (1, 40, 60)},
    "by the library": {"chunks": (5, 16, 25), "compression": "lzf"},
}


@pytest.mark.parametrize("chunks", [None, {}], ids=str)
@pytest.mark.parametrize("storage", STORAGE)
def test_packed_values_are_unpacked_on_the_device(cupy, where, tmp_path, storage, chunks):
    raw = np.random.default_rng(0).integers(-999, 999, (12, 40, 60)).astype(">i2")
    with h5py.File(path := tmp_path / "file.nc", "w") as file:
        packed = file.create_dataset("t", data=raw, **STORAGE[storage])
        packed.attrs.update(scale_factor=np.float32(0.25), _FillValue=np.int16(7))
    expected = np.where(raw == 7, np.nan, raw * 0.25).astype("f4")
    options = {"prototype": "cupy", "decompress": where, "chunks": chunks, "cache": False}
    field = xr.open_dataset(path, engine="xr_backend", **options).t
    for key in (..., np.s_[::-2, 3, 10:50]):
        found = field[key].compute().data
        assert isinstance(found, cupy.ndarray)
        np.testing.assert_array_equal(found.get(), expected[key], strict=True)
    masks = xr.DataArray(np.ones((1, 40, 60)), dims=("region", *field.dims[1:]))
    sums = xb.to_host(xb.apply_masks(field, masks, how="sum").compute())
    np.testing.assert_allclose(sums.values.ravel(), np.nansum(expected, (1, 2)), rtol=1e-6)
