"""Files that are damaged, that change, that are something else, or that lead to other files."""

import gzip
import os
import pickle
import sys
import zipfile

import dask
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from tests.netcdf.conftest import CHUNKS, DIMS, VALUES, create, opened, write_weather
from xr_backend.errors import (
    CorruptDataError,
    LimitError,
    NotFoundError,
    StoreError,
    UnsupportedError,
    XrBackendError,
)
from xr_backend.stores import files


def write(path, format="NETCDF4", **storage):
    with create(path, format) as file:
        file.createVariable("t", "f4", DIMS, **storage)[:] = VALUES
    return path.read_bytes()


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_cut_off_file(path, format):
    content = write(path, format)
    for length in (3, 9, 60, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(XrBackendError, match=r"file\.nc'.*cut off") as caught:
            opened(path)
    assert caught.value.variable == ("t" if format == "NETCDF3_CLASSIC" else None)
    (finding,) = xb.verify(path).damaged
    assert "cut off" in finding.reason


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xef\xbb\xbf<!DOCTYPE html><title>Sign in</title>" + b" " * 2000, "web page"),
        (b"<?xml version='1.0'?><Error>AccessDenied</Error>", "web page"),
        (b"", "empty"),
        (gzip.compress(b"CDF\1", mtime=0), "gzip"),
        (b"GRIB....", "cfgrib"),
        (b"\x1b[2Jno", r"starts with b'\\x1b"),
    ],
    ids=range(6),
)
def test_something_else_under_the_name(web, path, content, cause):
    path.write_bytes(content)
    for source in (path, f"{web.url}/file.nc"):
        with pytest.raises(NotFoundError, match=rf"file\.nc'.*{cause}"):
            opened(source)


def test_a_refusal_in_json_and_a_zip_file_under_the_name(path):
    content = write(path)
    path.write_text('{"error": "log in first"}')
    with pytest.raises(NotFoundError, match="holds JSON"):
        opened(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data_0.nc", content)
    with pytest.raises(NotFoundError, match=r"file\.nc/data_0\.nc"):
        opened(path)
    np.testing.assert_array_equal(opened(path / "data_0.nc").t, VALUES)


@pytest.mark.parametrize("storage", [{"fletcher32": True}, {"compression": "zlib"}], ids=str)
def test_a_damaged_chunk_is_named(path, storage):
    content = bytearray(write(path, chunksizes=CHUNKS, **storage))
    with h5py.File(path) as file:
        content[file["t"].id.get_chunk_info_by_coord((3, 4, 10)).byte_offset + 9] ^= 0x10
    path.write_bytes(content)
    ds = opened(path)
    np.testing.assert_array_equal(ds.t[:3], VALUES[:3])
    for step in (1, -1):
        with pytest.raises(CorruptDataError, match=r"file\.nc', variable 't', key 't/1\.1\.2'"):
            ds.t[::step].load()
    (finding,) = xb.verify(path).damaged
    assert (finding.key, finding.region) == ("t/1.1.2", np.s_[3:6, 4:8, 10:11])


@pytest.mark.filterwarnings("ignore")
def test_any_changed_byte_of_a_classic_header_gives_values_or_our_error(path):
    content = write(path, "NETCDF3_CLASSIC")
    failures = 0
    for at in range(4, content.index(VALUES.astype(">f4").tobytes()) - 200):
        try:
            xb.open_array(content[:at] + b"\xf3" + content[at + 1 :], "t")[...]
        except XrBackendError:
            failures += 1
    assert failures > 50


@pytest.mark.parametrize("how", ["written", "replaced", "time restored", "removed"])
@pytest.mark.parametrize("layout", ["deflated", "classic"])
def test_a_file_that_changes(path, layout, how):
    write_weather(path, layout, days=6)
    ds, before = opened(path, chunks={}), path.stat()
    ds.t.compute()
    if how == "removed":
        path.unlink()
    elif how == "replaced":
        path.with_name("new").write_bytes(path.read_bytes())
        path.with_name("new").replace(path)
    else:
        with netCDF4.Dataset(path, "r+") as file:
            file["t"][0, 0, 0] = 0
    if how in ("replaced", "time restored"):
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for name in "tp":
        with pytest.raises(StoreError, match=f"variable '{name}'.*Open it again"):
            ds[name].compute()


def test_another_machine_knows_the_file_by_size_and_time(path, monkeypatch):
    content, before = write(path), path.stat()
    ds = pickle.loads(pickle.dumps(opened(path)))
    path.unlink()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    monkeypatch.setattr(files, "_MACHINE", "elsewhere")
    np.testing.assert_array_equal(ds.t[0], VALUES[0])
    os.utime(path)
    with pytest.raises(StoreError):
        ds.t[1].load()


@pytest.mark.parametrize("chunks", [None, {}])
def test_saving_over_the_file_that_is_being_read_is_refused(path, chunks):
    content = write(path)
    ds = opened(path, chunks=chunks)
    ds["t"] = ds.t[::-1] if chunks is None else ds.t + 1
    for lazy in (ds, ds.t, xr.DataTree(ds)):
        with pytest.raises(PermissionError, match=r"\.load\(\)"):
            lazy.to_netcdf(path)
    for write_zarr in (
        lambda: xb.to_zarr(ds, path, mode="w"),
        lambda: xb.open_array(path, "t", mode="r+"),
    ):
        with pytest.raises(XrBackendError, match="writes only Zarr"):
            write_zarr()
    assert path.read_bytes() == content
    ds.load().to_netcdf(path)
    xr.testing.assert_equal(opened(path), ds)


@pytest.mark.parametrize("kind", ["link", "soft link to one", "storage", "virtual"])
def test_other_files_are_read_only_when_asked(web, path, kind):
    with h5py.File(other := path.with_name("other.h5"), "w") as file:
        file["g/secret"] = VALUES
    (raw := path.with_name("raw")).write_bytes(VALUES.tobytes())
    with h5py.File(path, "w") as file:
        file["own"] = [1, 2]
        if kind == "link":
            file["x"] = h5py.ExternalLink("other.h5", "/g/secret")
        elif kind == "storage":
            file.create_dataset("x", VALUES.shape, "f4", external=[(str(raw), 0, VALUES.nbytes)])
        elif kind == "virtual":
            layout = h5py.VirtualLayout(VALUES.shape, "f4")
            layout[...] = h5py.VirtualSource(other, "/g/secret", VALUES.shape)
            file.create_virtual_dataset("x", layout)
        else:
            file["inner/way"] = h5py.ExternalLink(str(other), "/g")
            file["x"] = h5py.SoftLink("inner/way/secret")
    refusal = "variable 'x'.*external_files=True.*drop_variables"
    for source, asked in [(path, None), (f"{web.url}/file.nc", True)]:
        with pytest.raises(UnsupportedError, match=refusal):
            opened(source, external_files=asked)
    assert list(opened(path, drop_variables="x")) == list(opened(path, variables="own")) == ["own"]
    assert "x" in [finding.variable for finding in xb.verify(path).unsupported]
    np.testing.assert_array_equal(opened(path, external_files=True).x, VALUES)
    np.testing.assert_array_equal(xb.open_array(path, "x", external_files=True)[1], VALUES[1])


def test_a_filter_that_is_not_installed(path):
    with h5py.File(path, "w") as file:
        t = file.create_dataset("t", (4,), "i1", compression=54321, allow_unknown_filter=True)
        t.id.write_direct_chunk((0,), b"abcd")
    with pytest.raises(UnsupportedError, match=r"variable 't'.*filter 54321.*hdf5plugin"):
        opened(path).load()


def test_without_the_extra_only_netcdf3_opens(path, monkeypatch):
    write(classic := path.with_name("classic.nc"), "NETCDF3_CLASSIC")
    write(path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    np.testing.assert_array_equal(opened(classic).t, VALUES)
    with pytest.raises(UnsupportedError, match="pip install h5py h5netcdf"):
        opened(path)


@pytest.mark.parametrize(
    ("format", "limit", "value"),
    [
        ("NETCDF4", "chunk_bytes", 200),
        ("NETCDF4", "index_bytes", 100),
        ("NETCDF4", "dimensions", 2),
        ("NETCDF4", "codecs", 1),
        ("NETCDF4", "metadata_bytes", 2000),
        ("NETCDF4", "coordinate_bytes", 60),
        ("NETCDF3_CLASSIC", "metadata_bytes", 100),
    ],
)
def test_limits(path, format, limit, value):
    write(path, format, **({"chunksizes": CHUNKS, "zlib": True} if format == "NETCDF4" else {}))
    with (
        dask.config.set({f"xr_backend.limits.{limit}": value}),
        pytest.raises(LimitError, match=limit),
    ):
        opened(path).load()


def test_a_vast_variable_that_was_hardly_written(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("t", (10**8, 10**8), "i1", chunks=(10, 10), fillvalue=3)[-1, -1] = 9
    assert opened(path).t[-1, -2:].values.tolist() == [3, 9]


def test_an_open_file_that_changes(path):
    write(path)
    with path.open("rb") as stream:
        ds = opened(stream)
        with netCDF4.Dataset(path, "r+") as file:
            file["t"][0] = 0
        with pytest.raises(StoreError, match="Open it again"):
            ds.load()


def test_a_member_that_is_listed_but_cannot_be_found_is_damage(path):
    with h5py.File(path, "w") as file:
        file["first"], file["second"] = [1], [2]
    path.write_bytes(path.read_bytes().replace(b"first", b"third"))  # now out of order
    with pytest.raises(CorruptDataError):
        opened(path)
    assert not xb.verify(path).ok


def test_a_linked_file_has_its_own_dimensions_and_may_change(path):
    def write_map(path, dims, length):
        xr.Dataset({"m": (dims, np.ones((length, 3)))}).to_netcdf(path, engine="netcdf4")

    write_map(path, ("lat", "lon"), 3)
    write_map(other := path.with_name("other.nc"), ("lon", "lat"), 3)
    with h5py.File(path, "r+") as file:
        file["x"] = h5py.ExternalLink("other.nc", "m")
    ds = opened(path, external_files=True)
    assert ds.x.dims != ("lat", "lon")
    write_map(other, ("lon", "lat"), 2)
    with pytest.raises(StoreError, match="Open it again"):
        ds.x.load()
