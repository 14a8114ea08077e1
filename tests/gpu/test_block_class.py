"""Blocks against NumPy, with any of the operands on the host."""

import operator
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import xr_backend as xb

pytestmark = pytest.mark.usefixtures("cupy", "fresh_warnings")

# The emulator compiles a kernel for each operation, type and number of axes, so these are few.
FLOATS = st.sampled_from([0.0, 1.0, -1.0, 0.1, 2.5, -7.0, 300.0, 1e10, np.nan, np.inf, -np.inf])
ELEMENTS = {"f8": FLOATS, "f4": FLOATS.map(np.float32), "i2": st.integers(-70, 70), "?": None}
SHAPES = arrays.array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=4)
examples = settings(max_examples=12)


def values(dtypes=("f8",), shape=SHAPES):
    return st.one_of([arrays.arrays(each, shape, elements=ELEMENTS[each]) for each in dtypes])


def outcome(function, operands):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".* ran on the host")
        try:
            return function(*operands)
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            return error


def assert_like_numpy(function, *operands, on_device=(0,)):
    """The result, the error and what happens to the operands are NumPy's, and on the device."""
    ours, theirs = ([x.copy() if isinstance(x, np.ndarray) else x for x in operands] for _ in "ab")
    for n in on_device:
        ours[n] = xb.to_device(ours[n])
    result, expected = outcome(function, ours), outcome(function, theirs)
    if isinstance(expected, Exception):
        assert isinstance(result, type(expected)) or isinstance(expected, type(result)), result
        return
    if not isinstance(expected, list | tuple):
        result, expected = [result], [expected]
    for block, array in zip(result, expected, strict=True):
        if array is not None:
            assert type(block) is type(ours[on_device[0]]), block
            assert [block is x for x in ours] == [array is x for x in theirs] or not array.ndim
            assert_close(block.get(), np.asarray(array), operands[0])
    for n in on_device:
        assert_close(ours[n].get(), theirs[n], operands[0])


def assert_close(actual, expected, operand):
    tolerance = 1e-5 if "f4" in (expected.dtype, np.asarray(operand).dtype) else 1e-12
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=1e-12, strict=True)


@st.composite
def operand_pairs(draw, dtypes):
    """An array, and what goes with it: an array that broadcasts to it, a list or a scalar."""
    a = draw(values(dtypes[:1]))
    b = draw(values(dtypes, st.sampled_from([a.shape, a.shape[1:], (a.shape[0], 1), ()])))
    forms = [b, b.tolist(), b[()], b.astype(b.dtype.newbyteorder()), np.broadcast_to(b, a.shape)]
    return a, draw(st.sampled_from(forms))


ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
BITWISE = ("and", "or", "xor", "lshift", "rshift")


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, "eq", "ne", "lt", "le", "gt", "ge"])
@examples
@given(data=st.data())
def test_operators_plain_reflected_and_in_place(name, data):
    a, b = data.draw(operand_pairs(("i2",) if name in BITWISE else ("f8",)))
    assert_like_numpy(getattr(operator, f"__{name}__"), a, b)
    assert_like_numpy(getattr(operator, f"__{name}__"), b, a, on_device=[1])
    if in_place := getattr(operator, f"__i{name}__", None):
        assert_like_numpy(in_place, a, b)


@settings(max_examples=40)
@given(st.sampled_from([("f4", "i2"), ("i2", "f8"), ("?", "i2")]).flatmap(operand_pairs))
def test_types_are_promoted_as_numpy_promotes_them(pair):
    for function in (operator.mul, operator.imul, divmod, lambda a, b: np.where(a > 0, a, b)):
        assert_like_numpy(function, *pair)


@examples
@given(values(("i2",)))
def test_unary_operators(a):
    for function in (operator.neg, operator.pos, abs, operator.invert, lambda x: x**-1):
        assert_like_numpy(function, a)


WITH_AN_OPERAND = {
    "ufunc": np.fmax,
    "ufunc-out": lambda a, b: np.hypot(a, b, out=a),
    "ufunc-where": lambda a, b: np.add(a, 1, out=a, where=np.greater(b, 0)),
    "ufunc-two-results": lambda a, b: np.divmod(b, a, out=(a, a.copy())),
    "ufunc-dtype": lambda a, b: np.add(a, b, dtype="f4"),
    "outer": np.subtract.outer,
    "clip": lambda a, b: np.clip(a, b, 2.0),
    "clip-method": lambda a, b: a.clip(max=b),
    "where": lambda a, b: np.where(np.greater(b, 0), b, a),
    "concatenate": lambda a, b: np.concatenate([np.broadcast_to(b, a.shape), a], axis=-1),
    "stack": lambda a, b: np.stack((a, np.ones(a.shape))),
    "isin": np.isin,
    "isclose": np.isclose,
    "broadcast": lambda a, b: [x + 0 for x in np.broadcast_arrays(a, b)],
    "histogram": lambda a, b: (
        np.histogram(a, 3, (0, 6)) + np.histogram(a, [-1, 1, 9], weights=np.full_like(a, 2))[:1]
    ),
    "digitize": lambda a, b: np.digitize(a, [0, 1, 9]),
    "interp": lambda a, b: np.interp(a, [0, 1, 9], [5, 3, 4]),
    "real": lambda a, b: setattr(a, "real", b),
    "copyto": np.copyto,
    "assign": lambda a, b: operator.setitem(a, ..., b),
    "like": lambda a, b: np.array(b, "f8", like=a),
    "full": lambda a, b: np.full(a.shape, b, "f8", like=a),
    "full-like": np.full_like,
}


@pytest.mark.parametrize("name", WITH_AN_OPERAND)
@examples
@given(operand_pairs(("f8",)))
def test_functions_take_host_operands(name, pair):
    assert_like_numpy(WITH_AN_OPERAND[name], *pair)


ALONG_AN_AXIS = {
    **{
        name: getattr(np, name)
        for stem in ("sum", "mean", "var", "max", "argmin", "cumsum", "median")
        for name in (stem, f"nan{stem}")
    },
    "method": lambda a, axis: a.min(axis, keepdims=True),
    "nanstd-ddof": lambda a, axis: np.nanstd(a, axis, ddof=2),
    "sort": np.sort,
    "sort-in-place": lambda a, axis: a.sort(axis),
    "diff": lambda a, axis: np.diff(a, axis=axis, prepend=0),
    "moveaxis": lambda a, axis: np.moveaxis(a, np.array([axis]), [0]) + 0,
    "pad": lambda a, axis: np.pad(a, [(1, 0), (axis % 2, 2)], constant_values=np.nan),
    "unstack": lambda a, axis: np.unstack(a, axis=axis),
    "add.reduce": np.add.reduce,
    "fmin.reduce": np.fmin.reduce,
    "logical_xor.reduce": np.logical_xor.reduce,
    "maximum.accumulate": np.maximum.accumulate,
    "add.accumulate": np.add.accumulate,
}


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
@examples
@given(values(shape=arrays.array_shapes(min_dims=2, max_dims=2)), st.integers(-1, 2))
def test_functions_along_an_axis(name, a, axis):
    assert_like_numpy(ALONG_AN_AXIS[name], np.where(a == 1e10, 3, a), axis)


@pytest.mark.parametrize("function", [np.quantile, np.nanquantile, np.nanpercentile])
@settings(max_examples=25)
@given(
    values(("f8", "f4", "i2"), arrays.array_shapes(min_dims=2, max_dims=2)),
    st.sampled_from([0.5, 0.3, [0, 0.25, 1], [[0.9]], 101]),
    st.sampled_from([None, 0, -1, (0, 1)]),
    st.sampled_from(["linear", "lower", "higher", "nearest", "midpoint"]),
    st.booleans(),
)
def test_quantiles(function, a, q, axis, method, keepdims):
    a = np.where(abs(a) > 1000, a.dtype.type(3), a)
    assert_like_numpy(lambda x: function(x, q, axis, method=method, keepdims=keepdims), a)


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.fmin, np.logical_or])
@examples
@given(values(shape=(6, 3)), st.lists(st.integers(0, 6), min_size=1), st.integers(0, 1))
def test_reduceat(ufunc, a, starts, axis):
    assert_like_numpy(ufunc.reduceat, np.where(a == 1e10, 3, a), starts, axis)


def test_the_first_of_several_gaps_and_too_few_values():
    a = np.array([[0, np.nan, np.nan, np.nan], [1, 2, np.nan, np.nan]]).T
    assert_like_numpy(lambda x: (x.argmin(0), np.argmax(x), np.nanstd(x, 0, ddof=2)), a)


def test_long_runs_of_float32_keep_their_digits():
    a = np.random.default_rng(0).normal(280, 1, 70_000).astype("f4")
    sums = np.add.reduceat(xb.to_device(a), [0, 69_000, 69_999]).get()
    assert sums.dtype == "f4"
    np.testing.assert_allclose(sums, np.add.reduceat(a, [0, 69_000, 69_999], dtype="f8"), 1e-7)


PRODUCTS = {
    "matmul": operator.matmul,
    "matmul-vector": lambda a, b: (a[0, 0] @ b, a @ b[:, 0]),
    "matmul-in-place": lambda a, b: operator.imatmul(a + 0, b @ b.T),
    "dot": np.dot,
    "tensordot": lambda a, b: np.tensordot(a, b, ([2, 1], [0, 1])),
    "einsum": lambda a, b: np.einsum("...ij,ji->...", a, b, optimize=True),
    "einsum-implicit": lambda a, b: np.einsum("tij,jk", a, b),
    "einsum-three": lambda a, b: np.einsum("tij,ji,i->jt", a, b, b[0], dtype="f8"),
    "einsum-one": lambda a, b: np.einsum("tij->j", a),
    "einsum-no-sum": lambda a, b: np.einsum("tij,ji->ijt", a, b),
    "mismatch": lambda a, b: a @ b[:1],
}


@pytest.mark.parametrize("name", PRODUCTS)
@settings(max_examples=6)
@given(values(("f8", "?"), (2, 3, 4)), values(("i2", "?"), (4, 3)))
def test_sums_of_products(name, a, b):
    assert_like_numpy(PRODUCTS[name], np.where(a == 1e10, a.dtype.type(3), a), b)


@st.composite
def keys(draw, shape):
    """Indexes of every kind, some of them out of bounds."""
    count = draw(st.integers(0, 3))

    def along(length):
        places = st.lists(st.integers(-length - 1, length), min_size=count, max_size=count)
        masks = arrays.arrays(bool, st.sampled_from([length, length, length + 1]))
        simple = st.integers(-length, length - 1) | st.slices(length)
        return simple | simple.map(np.asarray) | places | places.map(np.array) | masks

    key = [draw(along(length)) for length in shape[: draw(st.integers(1, len(shape)))]]
    key = [item.item() if getattr(item, "dtype", None) == "O" else item for item in key]
    key.insert(draw(st.integers(0, len(key))), draw(st.sampled_from([None, ...])))
    return draw(st.just(tuple(key)) | arrays.arrays(bool, shape[:2]))


@settings(max_examples=150)
@given(keys((3, 4, 2)))
def test_indexing_and_assignment(key):
    a = np.arange(24.0).reshape(3, 4, 2)
    assert_like_numpy(lambda x: x[key] + 0, a)
    if not isinstance(picked := outcome(a.__getitem__, [key]), Exception):
        assert_like_numpy(operator.setitem, a, key, -picked)


BY_POSITION = {
    "take": lambda a, n: np.take(a, n, axis=1),
    "take-flat": lambda a, n: a.take(n),
    "take-along": lambda a, n: np.take_along_axis(a, np.array([n, n]), 1),
    "put": lambda a, n: np.put(a, n, 5),
    "put-along": lambda a, n: np.put_along_axis(a, np.array([n, n]), 5, 1),
    "add.at": lambda a, n: np.add.at(a, (0, n), np.arange(len(n))),
}


@pytest.mark.parametrize("name", BY_POSITION)
@examples
@given(st.lists(st.integers(-4, 7), min_size=1, max_size=3))
def test_positions_out_of_bounds_raise_and_do_not_wrap(name, positions):
    assert_like_numpy(BY_POSITION[name], np.arange(6.0).reshape(2, 3), positions)


MEMBERS = {
    "reshape": lambda a: a.T.reshape(-1),
    "flatten": lambda a: a.flatten(),
    "copy": lambda a: a.copy(),
    "parts": lambda a: (a.imag, (a * 1j).imag, (a * 1j).conj()),
    "astype": lambda a: (a.astype("i2", casting="unsafe"), a.astype("f8", copy=False)),
    "astype-refused": lambda a: a.astype("i2", casting="safe"),
    "rows": list,
    "nonzero": lambda a: a.nonzero(),
    "repeat": lambda a: a.repeat(np.array([2, 1]), 0),
    "searchsorted": lambda a: a[0].searchsorted(1.5),
    "by-own-mask": lambda a: a[a > 2],
    "by-own-places": lambda a: a[:, a.argmax(0)],
    "overlapping-assignment": lambda a: operator.setitem(a[0], [1, 2, 0], a[0]),
    "overlapping-put": lambda a: a.put([1, 2, 3], a[0]),
    "overlapping-at": lambda a: np.add.at(a[1], [1, 2, 0], a[1]),
    "put-wrapping": lambda a: np.put(a, [7], [1], mode="wrap"),
    "zeros": lambda a: np.zeros((2, 3), like=a),
    "arange": lambda a: np.arange(3, like=a),
    "same": lambda a: np.asarray(a, like=a),
}


@pytest.mark.parametrize("name", MEMBERS)
def test_results_are_of_the_same_class(name):
    assert_like_numpy(MEMBERS[name], np.arange(6.0).reshape(2, 3))


ON_THE_HOST = {
    "numpy.insert": lambda a: np.insert(a, 1, 5, axis=1),
    "numpy.spacing": np.spacing,
    "numpy.subtract.accumulate": np.subtract.accumulate,
    "numpy.subtract.at": lambda a: np.subtract.at(a, ([0, 0],), 1) or a,
    "numpy.sum": lambda a: np.sum(a, 0, where=a > 1),
    "numpy.convolve": lambda a: np.convolve(a[0], [1, np.nan]),
    "numpy.add": lambda a: operator.iadd(np.ones(a.shape), a),
    "numpy.multiply": lambda a: a * np.ma.masked_equal([1, 2, 3], 2),
    "numpy.equal": lambda a: a == "text",
    "numpy.ndarray.astype": lambda a: a.astype(">f4"),
}


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_what_cupy_cannot_do_is_right_on_the_host_and_warns_once(name):
    a = np.arange(6.0).reshape(2, 3)
    with pytest.warns(RuntimeWarning, match=f"^{name} ran on the host") as caught:
        results = [ON_THE_HOST[name](xb.to_device(a)) for _ in range(2)]
    assert len(caught) == 1
    result, expected = xb.to_host(results[1]), ON_THE_HOST[name](a)
    assert type(result) is type(expected)
    np.testing.assert_array_equal(result, expected, strict=True)
