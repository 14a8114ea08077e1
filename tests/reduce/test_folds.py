"""C, CUDA and NumPy give the same totals, which are those of a value-by-value oracle."""

import math

import numpy as np
import pytest

from tests.cases import choose
from xr_backend.kernels import native
from xr_backend.read.host.transform import unpack
from xr_backend.read.transform import Transform
from xr_backend.reduce import plain
from xr_backend.reduce.blocks import add
from xr_backend.reduce.fold import Fold, Job, Kind, Terms

F4, F8 = np.dtype("f4"), np.dtype("f8")
WAYS = ["compiled", "numpy", pytest.param("device", marks=pytest.mark.gpu)]


def random_values(rng, shape):
    """Packed values, their transform, and how to lay them out anew wherever they are."""
    dtype = np.dtype(
        choose(rng, ["?", "i1", "u2", "i2", ">i2", "i4", "u8", "f4", "f4", "f8", "f8"])
    )
    values = rng.integers(0, 2 if dtype.kind == "b" else 40, shape).astype(dtype)
    if dtype.kind == "f":
        values += rng.random(shape)
        values[rng.random(shape) < choose(rng, [0, 0.01, 0.5, 1])] = np.nan
        values[rng.random(shape) < choose(rng, [0, 0, 0.003])] = choose(rng, [np.inf, -np.inf])
    native_type = dtype.newbyteorder("=")
    if dtype.kind == "b" or (dtype.isnative and rng.random() < 0.5):
        return values, Transform.identity(native_type)
    scale, offset = choose(rng, [None, 0.37, -2.0]), choose(rng, [None, 3.15])
    missing = choose(rng, [(), (7.0,), (1.0, 30.0)])
    types = choose(rng, [F4, F8]), choose(rng, [F4, F8])
    return values, Transform(native_type, *types, missing, scale, offset)


def random_fold(rng):
    kind = choose(rng, list(Kind))
    plain_ones = [Fold(kind), Fold(kind), Fold.of_all(kind), Fold(kind, masks=True)]
    return choose(rng, [*plain_ones, Fold(kind, 1.0, 20.5, outside=bool(rng.integers(2)))])


def run(way, job, layout=lambda values: values):
    """The totals after the job, whose values are first put through `layout`."""
    if way != "device":
        if way == "compiled" and not native.is_built():
            pytest.skip("the kernels were not built")
        add(job._replace(values=layout(job.values)), compiled=way == "compiled")
        return job.totals
    import cupy

    values = job.values.astype(job.values.dtype.newbyteorder("="))
    totals, weights = (x if x is None else cupy.asarray(x) for x in (job.totals, job.weights))
    job = job._replace(values=layout(cupy.asarray(values)), totals=totals, weights=weights)
    add(job, compiled=True)
    return totals.get()


def expected(fold, values, weights):
    """The tally and the result of one total."""
    pairs = [
        (value, weight)
        for value, weight in zip(values.tolist(), weights.tolist(), strict=True)
        if (fold.low <= value <= fold.high) != fold.outside and (weight or not fold.masks)
    ]
    counted = np.array([value for value, _ in pairs], np.longdouble)
    with np.errstate(invalid="ignore"):
        if fold.kind == Kind.SUM:
            return sum(weight for _, weight in pairs), (counted * [w for _, w in pairs]).sum()
        if fold.kind == Kind.MOMENTS:
            return len(pairs), counted.var() * len(pairs) if pairs else 0
        if fold.kind == Kind.MIN:
            return len(pairs), counted.min(initial=math.inf)
        return len(pairs), counted.max(initial=-math.inf)


def assert_total(fold, found, values, weights):
    wanted = np.array(expected(fold, values.ravel(), weights.ravel()), float)
    np.testing.assert_allclose(found[[0, -1]], wanted, rtol=1e-12, atol=1e-11)


def read(values, transform):
    return unpack(values, transform).astype(transform.dtype).astype(float)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(60))
def test_over_any_axes_in_any_layout(seed, way, monkeypatch):
    monkeypatch.setattr(plain, "_PIECE_ITEMS", 700)
    rng = np.random.default_rng(seed)
    shape = [choose(rng, [1, 2, 3, 7]) for _ in range(rng.integers(3))]
    shape.insert(rng.integers(len(shape) + 1), choose(rng, [1, 20, 130, 1100]))
    stored, transform = random_values(rng, shape)
    order = rng.permutation(len(shape)).tolist()
    key = tuple(slice(None, None, choose(rng, [1, 1, 1, -1, 2])) for _ in shape)

    def layout(values):
        return values[key].transpose(order)

    values, fold = read(layout(stored), transform), random_fold(rng)
    kept = [choose(rng, [1, length]) for length in values.shape]
    weights = None
    if fold.masks or rng.random() < 0.3:
        weights = rng.integers(-1, 3, [choose(rng, [1, n]) for n in values.shape]) * 0.7
    totals = fold.start(tuple(kept), values)
    for _ in range(2):
        totals = run(way, Job(fold, totals, stored, transform, weights), layout)

    twice = np.stack([values] * 2, -1)
    spread = np.broadcast_to(1.0 if weights is None else weights[..., None], twice.shape)
    for index in list(np.ndindex(*kept))[:: 1 + math.prod(kept) // 60]:
        some = tuple(slice(None) if n == 1 else at for at, n in zip(index, kept, strict=True))
        assert_total(fold, totals[:, *index], twice[some], spread[some])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(30))
def test_by_terms(seed, way):
    rng = np.random.default_rng(seed)
    frames, patches, cells, slots = choose(rng, [1, 3, 40]), 3, choose(rng, [5, 600]), 4
    stored, transform = random_values(rng, (frames, patches, cells))
    if seed % 3 == 0:
        stored = np.asfortranarray(stored)
    fold, values = random_fold(rng), read(stored, transform)
    edges = np.cumsum([0, *rng.integers(0, cells + 1, 6)])
    table = np.array(
        [rng.integers(0, patches, 6) + 2, rng.integers(0, slots, 6), edges[:-1], edges[1:]]
    )
    picks = rng.integers(0, cells, edges[-1]) if seed % 2 else None
    weights = rng.integers(0, 3, (1, edges[-1])) * 1.5
    terms = Terms(table, picks, int(np.diff(edges).max()), first_patch=2)
    job = Job(fold, fold.start((frames, slots), values), stored, transform, weights, terms)
    totals = run(way, job)

    owners = np.repeat(np.arange(6), np.diff(edges))
    picks = np.arange(edges[-1]) - edges[owners] if picks is None else picks
    for frame, slot in np.ndindex(min(frames, 5), slots):
        mine = table[1, owners] == slot
        taken = values[frame, table[0, owners[mine]] - 2, picks[mine]]
        assert_total(fold, totals[:, frame, slot], taken, weights[0, mine])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kept", [(1, 1), (1, 20), (5000, 1)])
def test_a_variance_keeps_its_digits_far_from_zero_and_after_an_outlier(way, kept):
    fold, rng = Fold(Kind.MOMENTS), np.random.default_rng(0)
    values = rng.normal(1e12, 1, (5000, 20))
    values[0, ::2] += 1e6
    totals = run(way, Job(fold, fold.start(kept, values), values, Transform.identity(F8)))
    axes = tuple(axis for axis, length in enumerate(kept) if length == 1)
    exact = (values - 1e12).astype(np.longdouble).var(axes, keepdims=True)
    np.testing.assert_allclose(totals[3] / totals[0], exact.astype(float), rtol=1e-12)


@pytest.mark.parametrize(
    "table", [[3, 0, 0, 1], [-1, 0, 0, 1], [0, 2, 0, 1], [0, 0, 0, 6], [0, 0, 2, 1], [0, 0, -1, 1]]
)
@pytest.mark.parametrize("cells", [None, np.arange(5), np.array([5, 0, 0, 0, 0, 0, 0])])
def test_the_kernel_refuses_a_term_that_leads_out_of_an_array(table, cells):
    fold, values = Fold(Kind.SUM), np.ones((3, 5))
    terms = Terms(np.array(table)[:, None], cells, 5)
    job = Job(fold, fold.start((2,), values), values, Transform.identity(F8), None, terms)
    with pytest.raises(ValueError, match="leads out"):
        run("compiled", job)
