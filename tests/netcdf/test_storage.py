"""The less usual ways in which HDF5 and NetCDF-3 store values."""

import io
import itertools
import zlib

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xr_backend as xb
from tests.netcdf.conftest import CHUNKS, DIMS, SHAPE, VALUES, create, opened
from tests.netcdf.oracle import assert_reads_as_netcdf4
from xr_backend.catalog.netcdf.strided import stretches


def is_ours(path, name):
    """Whether we decode it, and not HDF5."""
    return not xb.open_array(path, name)._stored.meta.layout.by_library


@pytest.mark.parametrize(
    "compression", ["zlib", "zstd", "bzip2", "blosc_lz", "blosc_lz4", "blosc_zstd", "szip"]
)
def test_netcdfs_compressors(path, compression):
    with create(path) as file:
        name = compression.partition("_")[0]
        if name != "zlib" and not getattr(file, f"has_{name}_filter")():
            pytest.skip(f"This netCDF4 cannot write {name}.")
        t = file.createVariable("t", "i4", DIMS, compression=compression, chunksizes=(4, 9, 11))
        t[:] = VALUES // 10
    assert_reads_as_netcdf4(path)
    assert is_ours(path, "t") == (compression != "szip")


def test_skipped_filters(path):
    with create(path) as file:
        storage = {"compression": "zlib", "shuffle": True, "chunksizes": (1, 9, 11)}
        file.createVariable("t", "f4", DIMS, **storage)[:] = VALUES
    with h5py.File(path, "r+") as file:
        write = file["t"].id.write_direct_chunk
        write((1, 0, 0), VALUES[1].tobytes(), filter_mask=0b11)
        write((3, 0, 0), zlib.compress(VALUES[3].tobytes()), filter_mask=0b01)
    np.testing.assert_array_equal(opened(path).t, VALUES)
    assert xb.verify(path).ok


@pytest.mark.parametrize("fill", [-999, None, False])
@pytest.mark.parametrize("written", [0, 3, 4])
def test_a_variable_with_fewer_records_than_its_dimension(path, written, fill):
    with create(path, unlimited=True) as file:
        late = file.createVariable("late", "f4", DIMS, chunksizes=CHUNKS, fill_value=fill)
        late[:written] = VALUES[:written]
    assert_reads_as_netcdf4(path)


def test_what_a_chunk_holds_past_the_variables_end_is_not_read(path):
    with create(path, unlimited=True) as file:
        file.createVariable("t", "f4", DIMS, chunksizes=(3, 9, 11), fill_value=-9)[:1] = VALUES[:1]
    with h5py.File(path, "r+") as file:
        file["t"].id.write_direct_chunk((0, 0, 0), VALUES[:3].tobytes())
    assert opened(path).t.notnull().any(["lat", "lon"]).values.tolist() == [True] + [False] * 6


def test_unwritten_chunks(path):
    with create(path) as file:
        file.createVariable("t", "f4", DIMS, chunksizes=CHUNKS, fill_value=-999)[:2] = VALUES[:2]
        file.createVariable("count", "i2", DIMS, chunksizes=CHUNKS)[:2] = 5
        file.createVariable("never", "f4", DIMS, contiguous=True)
    assert_reads_as_netcdf4(path)
    with pytest.raises(xb.errors.MissingChunkError, match=r"key 'count/1\.0\.0'"):
        opened(path, missing_chunks="raise")["count"].load()
    assert opened(path, missing_chunks="nan").never.isnull().all()


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_every_kind_of_chunk_table(path, libver):
    """HDF5 lists the chunks of one kind under wrong positions."""
    with h5py.File(path, "w", libver=libver) as file:
        for n, more in enumerate(itertools.product((0, 20, None), repeat=3)):
            maxshape = [None if m is None else m + n for m, n in zip(more, SHAPE, strict=True)]
            file.create_dataset(str(n), data=VALUES, chunks=CHUNKS, maxshape=maxshape)
    for n in range(27):
        np.testing.assert_array_equal(xb.open_array(path, str(n))[...], VALUES)
    assert sum(is_ours(path, str(n)) for n in range(27)) == (27 if libver == "earliest" else 19)


def test_what_only_hdf5_can_read(path):
    with h5py.File(path, "w") as file:
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=VALUES, dcpl=compact)
        file.create_dataset("lzf", data=VALUES, chunks=CHUNKS, compression="lzf")
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        narrow.set_offset(2)
        h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple((3,)))
        file["narrow"][:] = [-5, 0, 1000]
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2, 3]
    ds = opened(path, chunks={})
    np.testing.assert_array_equal(ds.compact, VALUES)
    np.testing.assert_array_equal(ds.lzf[::-2, [8, 0]], VALUES[::-2, [8, 0]])
    assert ds.narrow.values.tolist() == [-5, 0, 1000]
    assert [each.tolist() for each in ds.ragged.values] == [[1, 2, 3], []]


@pytest.mark.parametrize("auto_complex", [None, True])
def test_booleans_and_complex_numbers(path, auto_complex):
    with h5py.File(path, "w") as file:
        file["wave"], file["land"] = VALUES[0] + 1j * VALUES[1], VALUES[0] > 280
    assert_reads_as_netcdf4(path, auto_complex=auto_complex)


def test_a_microscopes_file(tmp_path):
    """As EMD has them: axes of a start and a step, some attached, and types that NetCDF lacks."""
    with h5py.File(path := tmp_path / "scan.emd", "w") as file:
        group = file.create_group("experiment/scan")
        group.create_dataset("data", data=VALUES[:, :7], chunks=CHUNKS, compression="gzip")
        group["dim1"], group["dim2"] = [0.0, 0.5], np.arange(7.0)
        for axis, name in enumerate(["dim1", "dim2"]):
            group[name].make_scale()
            group["data"].dims[axis].attach_scale(group[name])
        group["pointer"], group["loop"] = group.ref, file["experiment"]
        group["nowhere"], group["nothing"] = h5py.SoftLink("/gone"), h5py.Empty("f4")
    with pytest.warns(UserWarning, match="is left out") as caught:
        tree = xr.open_datatree(path, engine="xr_backend")
    assert len(caught) == 2
    data = tree["experiment/scan/data"]
    assert data.dims[1] == "dim2"
    np.testing.assert_array_equal(data, VALUES[:, :7])
    np.testing.assert_array_equal(xb.open_array(path, "experiment/scan/data")[2], VALUES[2, :7])


def test_a_group_alone_has_the_dimensions_that_it_has_in_the_tree(path):
    with create(path, unlimited=True) as file:
        file.createGroup("a").createVariable("t", "f4", DIMS)[:9] = 1
        file.createGroup("b").createVariable("t", "f4", DIMS)[:2] = 2
    with h5py.File(path, "r+") as file:
        file["a/loose"], file["b/loose"] = np.arange(4), np.arange(5)
    for group in (None, "a", "/b/"):
        expected = xr.load_dataset(path, engine="netcdf4", group=group)
        xr.testing.assert_identical(opened(path, group=group), expected)


def test_a_variable_with_the_name_of_a_dimension(path):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in {"x": 2, "y": 3}.items():
            file.createDimension(name, length)
        file.createVariable("x", "i4", ("x", "y"))[:] = 1
        file.createVariable("y", "i4", ("x",))[:] = 2
    assert_reads_as_netcdf4(path)


def test_marks_and_packing_as_text(path):
    with create(path) as file:
        t = file.createVariable("t", "i2", ("time",))
        t[:] = [-9, 1, 2, 3, 4, 5, 6]
        t.setncatts({"missing_value": "-9", "scale_factor": "0.5"})
    np.testing.assert_array_equal(opened(path).t, [np.nan, 0.5, 1, 1.5, 2, 2.5, 3])
    assert opened(path, mask_and_scale=False).t.attrs["scale_factor"] == "0.5"


@pytest.mark.parametrize("names", [["flag"], ["flag", "other"]])
def test_records_are_padded_unless_they_have_one_variable(path, names):
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("time", None)
        file.createDimension("x", 3)
        for name in names:
            file.createVariable(name, "i1", ("time", "x"))[:] = np.arange(15).reshape(5, 3)
    assert_reads_as_netcdf4(path)
    content = path.read_bytes()
    streamed = content[:4] + b"\xff" * 4 + content[8:]  # whose writer did not count them
    xr.testing.assert_identical(opened(streamed), opened(path))


@given(st.lists(st.integers(1, 10**5), max_size=4), st.sampled_from([1, 2, 8, 10**5]))
def test_a_stretch_is_small_and_in_one_piece(shape, itemsize):
    chunk = stretches(tuple(shape), itemsize)
    assert np.prod(chunk) * itemsize <= max(2**15, itemsize)
    first = next((axis for axis, n in enumerate(chunk) if n > 1), len(chunk))
    assert list(chunk[first + 1 :]) == shape[first + 1 :]


def test_any_way_of_passing_a_file(tmp_path):
    import zipfile

    import fsspec

    with create(path := tmp_path / "misnamed.zip") as file:
        file.createVariable("t", "f4", DIMS, compression="zlib")[:] = VALUES
    content = path.read_bytes()
    with zipfile.ZipFile(tmp_path / "both.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner", content)
    fsspec.filesystem("memory").pipe(in_memory := f"memory://{tmp_path.name}/file", content)
    with path.open("rb") as stream, fsspec.open(in_memory) as other:
        addresses = path.as_uri(), tmp_path / "both.zip" / "inner", in_memory
        for source in (
            *addresses,
            content,
            memoryview(content),
            io.BytesIO(content),
            stream,
            other,
        ):
            np.testing.assert_array_equal(opened(source).t, VALUES)
    assert not xr.backends.list_engines()["xr_backend"].guess_can_open(tmp_path / "file.nc")


@pytest.mark.parametrize("external_files", [False, True])
def test_a_user_block(path, external_files):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["plain"] = VALUES
        file.create_dataset("chunked", data=VALUES, chunks=CHUNKS)
    for variable in opened(path, external_files=external_files).values():
        np.testing.assert_array_equal(variable, VALUES)


def test_big_endian_lists_are_left_out_since_h5py_misreads_them(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("ragged", (1,), h5py.vlen_dtype(">i4"))[0] = [1, 2]
    with pytest.warns(UserWarning, match="'ragged'.*left out"):
        assert not opened(path).variables


def test_a_dataset_with_scales_is_not_given_anothers_labels(path):
    with h5py.File(path, "w") as file:
        file["x"], file["y"], file["axes/energy"] = np.arange(4), np.arange(3), np.arange(4) * 10
        file["a"], file["b"] = np.ones(4), np.ones((4, 3))
        for scale in ("x", "y", "axes/energy"):
            file[scale].make_scale()
        file["a"].dims[0].attach_scale(file["axes/energy"])
        file["b"].dims[0].attach_scale(file["x"])
    ds = opened(path)
    assert (list(ds.a.coords), list(ds.b.coords)) == ([], ["x"])


def test_holes_in_what_hdf5_reads(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("t", (6,), "f4", chunks=(2,), compression="lzf", fillvalue=5)[:3] = 1
    assert opened(path).t.values.tolist() == [1, 1, 1, 5, 5, 5]
    np.testing.assert_array_equal(
        opened(path, missing_chunks="nan").t, [1, 1, 1, 5, np.nan, np.nan]
    )
    assert [finding.key for finding in xb.verify(path).missing] == ["t/2"]


def test_short_records_are_read_many_to_a_chunk(path):
    steps = np.arange(50_001)
    variables = {
        "a": ("n", steps * 0.5),
        "b": (("n", "two"), steps.repeat(2).reshape(-1, 2).astype("i2")),
    }
    expected = xr.Dataset(variables | {"c": ("n", steps.astype("i1"))})
    expected.to_netcdf(path, engine="scipy", unlimited_dims=["n"])
    with xb.counters() as counted:
        xr.testing.assert_equal(opened(path).load(), expected)
    assert counted.chunks_decoded == 3 * 4
    xr.testing.assert_equal(opened(path).isel(n=[-1, 20_000]), expected.isel(n=[-1, 20_000]))
