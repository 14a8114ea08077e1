"""Whatever is done to one of our arrays gives what it gives for a plain Dask array."""

import copy
import operator
import pickle
import re
import warnings
import zlib

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.lib.stride_tricks import sliding_window_view

import xr_backend as xb
from xr_backend.graph.recipes.stored import layer_of

SHAPE = (6, 4)


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    """A whole array, a selection and a join, all of one shape, each with its values."""
    rng = np.random.default_rng(0)

    def stored(values, chunks):
        path = tmp_path_factory.mktemp("like_dask")
        zarr.create_array(path, data=values, chunks=chunks)
        return xb.open_array(path).to_dask()

    floats, cube = rng.normal(size=SHAPE), rng.integers(0, 4, (2, 4, 9), dtype="i2")
    floats[4, 1] = np.nan
    whole, rows = stored(floats, (4, 2)), [5, 0, 1, 3, 3, 2]
    return [
        (whole, floats),
        (stored(cube, (2, 3, 4))[1, ::-1, 2:8].T, cube[1, ::-1, 2:8].T),
        (np.concatenate([whole[3:], whole[:3]])[rows], np.roll(floats, 3, 0)[rows]),
    ]


def written(x, key, value):
    x[key] = value
    return x


def into(x, function, *operands):
    function(*operands, out=x)
    return x


def of_unknown_rows(x):
    x._chunks = ((np.nan,) * x.numblocks[0], x.chunks[1])
    return x


def plain(x):
    return da.arange(x.size, chunks=12).reshape(x.shape)


def labelled(x):
    return xr.DataArray(x, dims=("t", "x"))


NAMES = {each.__name__: each for each in (copy, operator, pickle, sliding_window_view)}
ROWS, COLUMNS = np.array([5, 0, 2]), np.array([-1, 0, 0])
WORKING = """
x[0]; x[-1, -1]; x[::-2, 1:]; x[9:]; x[4:1]; x[-99:99:5]; x[None, ..., None]; x[()]; x[[]]; x[ROWS]
x[:, [3, 3, 0]]; x[1, [2, 0]]; x[None][:, ROWS]; x[np.arange(6) > 2]; x[np.zeros(6, bool)]; x[True]
x[np.ones(SHAPE, bool)]; x[x > 1]; x[x[:, 0] > 0]; x[da.arange(2)]; x[x.argmax(0)[0]]; x[1.0]
x[1.0:3.0]; x[np.uint8(2)]; x[ROWS.astype("u8")]; x[ROWS][:0][:, 1]; x[0, 0][None]; x[0, 0][...]
x[[1, 2]][[True, False]]; x[:0][[]]; x[:0].T[2]; x[:0, [1, 2]]; x[da.arange(4)[1]:]; list(x)[2]
x.vindex[ROWS, COLUMNS]; x.vindex[:, COLUMNS]; x.vindex[ROWS[:, None], COLUMNS]; x.vindex[1, [2]]
x.vindex[[], []]; x.vindex[:]; x.vindex[1, 2]; x.vindex[..., [0]]; x.vindex[::-2, [[0, 1]]]
x.vindex[:0, [1]]; x.blocks[-1]; x.blocks[::-1, [0]]; x.partitions[0, 0]; x.T; x.transpose(0, 1)
x.transpose([-1, 0]); x.transpose(()); x[0].transpose(0); x[0, 0].T; np.transpose(x, (1, 0))
np.transpose(a=x, axes=[]); np.swapaxes(x, 0, 1); np.moveaxis(x[None], 0, -1); np.rollaxis(x, 1)
np.squeeze(x[:1]); np.expand_dims(x, (0, 2)); np.atleast_3d(x); np.flip(x); np.rot90(x)
np.roll(x, (2, -1), (0, 1)); x.rechunk(); x.rechunk(-1); x.rechunk(3); x.rechunk((None, 1))
x.rechunk([2, 3]); x.rechunk((2, 2, 1)); x.rechunk({-1: 3}); x.rechunk({0: None, 1: -1})
x.rechunk(((1, 0, 5), (0, 4, 0))); x.rechunk("16B"); x.rechunk("auto", block_size_limit=32)
x.rechunk(4, balance=True); x.rechunk(1, method="tasks"); x.rechunk(2.0); x[0].rechunk((1, 3))
x[0].rechunk(((1, 3),)); x[0, 0].rechunk(1); x[:0].rechunk(1); da.rechunk(x, 3)
x.rechunk(np.int8(3)); x.rechunk(((1, 0, 5), (0, 4, 0)))[1:, ::-1]
x.rechunk(((1, 0, 5), (0, 4, 0)))[ROWS].T; np.concatenate([x, x]); np.concatenate((x, x[:, :1]), -1)
np.concatenate([x, x], None); np.concatenate([x]); np.concatenate([x[:0], x])
np.concatenate([x[:0], x[:0]]); np.concatenate([x[:, :0], x[:, :0]]); np.concatenate(x)
np.concatenate([x, plain(x)]); np.concatenate([np.ones((1, 4), "f4"), x])
np.concatenate([x.rechunk(3), x.rechunk(2)], axis=1)
np.concatenate([x.rechunk((3, (2, 0, 2))), x.rechunk(3)])
np.concatenate([x, x], 1).vindex[ROWS[:, None], [[7, 0], [1, 5], [4, 4]]]; np.block([[x, x]])
np.stack([x, x[::-1]], -1); np.stack([x[0, 0], x[1, 1]]); np.stack([x[:0], x[:0]]); np.stack(x, 1)
np.stack([plain(x), x]); np.hstack([x, x]); np.vstack([x, x[0]]); np.dstack([x, x])
np.append(x, x, 0); np.tile(x, 2); np.broadcast_to(x, (2, 6, 4)); np.broadcast_to(x[:1], (3, 4))
np.broadcast_to(x, [1, 6, 4]); np.broadcast_to(x[:1], (0, 4)); np.broadcast_to(x[0, 0], ())
np.broadcast_to(x, (0, 6, 4)); np.broadcast_to(x[0], (3, 4))[1:, [2, 0]]
np.broadcast_arrays(x[0], x)[0]; np.nanmean(x); np.nanmean(x, 0)
np.nanmean(x, (-1, 0), keepdims=True); np.nanmean(x, ()); np.nanmean(x, dtype="f4")
np.nanmean(x[:0], 0); np.nanmean(x[:0], 1); np.nanmean(x[0, 0]); np.nanmean(x, 0, out=x[0])
np.nanmean(x.rechunk(((0, 1, 5), (4, 0))), 0); np.nanmean(written(x, (0, 0), np.ma.masked))
np.nanmean(written(x, 0, np.ma.masked), 1); np.nanmean(da.ma.masked_less(x, 1), 0)
da.ma.filled(written(x, 1, np.ma.masked)[:3].T, 7)
np.concatenate([x.copy(), written(x, 1, np.ma.masked)]); da.ma.masked_array(x, x > 1).sum(0)
sliding_window_view(x, 2, 0); sliding_window_view(x, (3, 2)); sliding_window_view(x[0], 1)
x.map_overlap(np.cumsum, (1, 0), "reflect", axis=0); da.overlap.overlap(x, {0: 3}, "periodic")
labelled(x).rolling(t=1).construct("w").data; labelled(x).rolling(t=3, x=2).max().data
labelled(x).coarsen(t=2).mean().data; labelled(x).shift(x=1).data; labelled(x).stack(p=[...]).data
written(x, 0, -1)[:2]; written(x, x > 1, 9).T; written(x, (ROWS, 1), x[:3, 0]).rechunk(1)
written(x, ..., x[::-1]).vindex[ROWS, COLUMNS]; (written(x[:], 0, 5), x); (written(x.T, 0, 5), x)
(x.copy(), written(x, 0, 5)); (x[1:], written(x, 1, 5)); (written(copy.copy(x), 0, 5), x)
(written(x.transpose(0, 1), 0, 5), x); (written(np.transpose(x, (0, 1)), 0, 5), x)
(written(np.broadcast_to(x, x.shape), 0, 5), x); written(x[0, 0], (), 5); of_unknown_rows(x).T
(written(copy.deepcopy(x), 0, 5), x); (written(x[:9], 0, 5), x); (written(x[0:6, 0:4], 0, 5), x)
into(x, np.negative, x)[1]; into(x, np.add, plain(x), plain(x)).T; into(x[0], da.sum, x, 0)[::-1]
into(plain(x), np.negative, x); np.add(x, 1, where=plain(x) > 5, out=x); operator.iadd(x, 1)[0]
x.compute_chunk_sizes()[1:]; x[x[:, 0] > 0].compute_chunk_sizes()[0]; x.persist()[1:]
dask.persist(x, x[1:])[1]; dask.optimize(x, x.T)[1][0]; x.to_delayed()[0, 0]; dask.delayed(x)[1]
pickle.loads(pickle.dumps(x))[1]; pickle.loads(pickle.dumps(written(x, 1, 5)))[1]
x.map_blocks(lambda b, block_id: b + block_id[0], dtype=x.dtype); x.store(np.empty(SHAPE))
x.store(np.empty(SHAPE), return_stored=True, compute=False); x.shuffle([[5, 0], [1, 2, 3, 4]], 0)
x.view("u1"); x.astype("f4"); x.astype(x.dtype); x.real; x.conj(); x.reshape(3, 2, 4); x.ravel()
x.repeat(2, 0); x.clip(0, 1); x.round(1); x.cumsum(0); x.topk(2); x.argtopk(2, 0); x.dot(x.T)
np.asarray(x); float(x[0, 0]); bool(x[0, 0]); len(x); x.nbytes; np.shape(x); np.result_type(x, "f4")
plain(x) - x; x - plain(x); plain(x) < x; plain(x) @ x.T; divmod(plain(x), x + 9); np.ones(4) / x
np.where(plain(x) > 5, x, plain(x)); np.einsum("ij,kj", plain(x), x)
np.add.outer(plain(x)[0], x[0]); np.take(x, [3, 0], 1); np.compress([1, 0, 1], x, 0)
np.delete(x, [1], 0); np.insert(x, 1, 7, 0); np.pad(x, 2, "reflect"); np.pad(x, 1, "wrap")
np.pad(x, 1, "edge"); np.diff(x, 2, 0, x[:1]); np.gradient(x.rechunk(3), axis=0); np.diagonal(x, 1)
np.diag(x[0]); np.tril(x); np.trace(x); np.median(x, 0); np.nanquantile(x, 0.3, 0)
np.average(x, 0, plain(x) + 1); np.cov(x); np.ptp(x, 0); np.unique(x); np.nonzero(x)
np.isin(x, x[0]); np.digitize(x, [0, 1]); np.histogram(x, 3, (0, 3))[0]; np.zeros_like(x)
np.ones(2, like=x); np.asarray([1], like=x); np.apply_along_axis(np.sort, 0, x)
np.fft.fft(x.rechunk({1: -1})); np.linalg.norm(x); da.coarsen(np.sum, x, {0: 2}); da.asarray(x)
np.sum(x, 0); np.std(x, 1); np.nanmax(x); np.nanargmin(x, 0); np.nancumsum(x, 1); np.any(x, 0)
"""
REFUSED = """
x[ROWS, COLUMNS]; x[[[0, 1]]]; x[[True] * 5]; x[6]; x[[6]]; x[0, 0, 0]; x[1.5]; x[::0]; x["a"]
x.vindex[1:]; x.vindex[None, [0]]; x.vindex[[0, 1], [0, 1, 2]]; x.vindex[[9], [0]]
x.vindex[da.arange(2)]; x.transpose(0); x.transpose(0, 2); x.squeeze(0); x.rechunk((2,))
x.rechunk({2: 1}); x.rechunk(((1, 1), 4)); x.rechunk(0); x.rechunk(((np.nan, np.nan), 4))
x.rechunk(None); np.concatenate([x, x.T]); np.concatenate([x, x[0]]); np.concatenate([x, x], 2)
np.concatenate([x[0, 0], x[0, 0]]); np.concatenate([x, x], dtype="f4"); np.stack([x, x[1:]])
np.stack([x], 3); np.stack([x[:0], x]); np.broadcast_to(x, (6, 1)); np.broadcast_to(x[0, 0], 3)
np.broadcast_to(x, (4,)); np.nanmean(x, 2)
"""


def calls(table):
    return [call for line in table.strip().splitlines() for call in line.split("; ")]


def outcome(call, x):
    """The chunks and declared dtype of each result, and the values."""
    with warnings.catch_warnings(action="ignore"), dask.config.set(scheduler="synchronous"):
        results = eval(call, {**globals(), **NAMES, "x": x})
        results = results if isinstance(results, tuple) else (results,)
        notes = [(each.chunks, each.dtype) for each in results if isinstance(each, da.Array)]
        return repr(notes), dask.compute(*results)


def pair(arrays, call):
    """One of our arrays, chosen by the call's text, and a plain one like it."""
    ours, values = arrays[zlib.crc32(call.encode()) % len(arrays)]
    assert layer_of(ours) is not None
    return ours.copy(), da.from_array(values, ours.chunks)


@pytest.mark.parametrize("call", calls(WORKING))
def test_same_results(arrays, call):
    found, expected = (outcome(call, x) for x in pair(arrays, call))
    assert found[0] == expected[0]
    for a, b in zip(found[1], expected[1], strict=True):
        assert type(a) is type(b)
        np.testing.assert_array_equal(np.ma.getmask(a), np.ma.getmask(b))
        a, b = np.ma.filled(a, 0), np.ma.filled(b, 0)
        if a.dtype.kind == "f" and re.search("mean|sum|std|var|dot", call):
            np.testing.assert_allclose(a, b, 50 * np.finfo(a.dtype).eps, 1e-15, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("call", calls(REFUSED))
def test_same_errors(arrays, call):
    ours, theirs = pair(arrays, call)
    kinds = ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError
    with pytest.raises(kinds) as expected:
        outcome(call, theirs)
    with pytest.raises(expected.type):
        outcome(call, ours)


@pytest.mark.parametrize(
    "key",
    [np.s_[-99::-1], (None, ROWS), (ROWS, None), np.array(2), range(1, 3), np.s_[(1, 2), :]],
    ids=str,
)
def test_keys_that_dask_mistakes_are_taken_as_numpy_takes_them(arrays, key):
    for ours, values in arrays:
        np.testing.assert_array_equal(ours[key].compute(), values[key], strict=True)


def test_graphs_pass_dasks_own_checks(arrays):
    for ours, values in arrays:
        for key in np.s_[:, 1:, :0, 2, (2, 3)]:
            da.assert_eq(ours[key], values[key])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_nanmean_leaves_out_what_was_masked_in_place(arrays, axis):
    ours, values = arrays[0]
    found = np.nanmean(written(ours.copy(), (0, 0), np.ma.masked), axis).compute()
    np.testing.assert_allclose(found, np.nanmean(written(values.copy(), (0, 0), np.nan), axis))
