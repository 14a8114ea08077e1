import itertools

import numpy as np
import pytest

from tests.cases import choose
from xr_backend.read.cuda.launch import kernel_source
from xr_backend.read.cuda.place import Box, Rule, Walk, _divisor, place, rule_of
from xr_backend.read.host.transform import unpack
from xr_backend.read.transform import Transform

F4, F8 = np.dtype("f4"), np.dtype("f8")
PACKED = ["i1", "u1", "i2", ">i2", "u2", "i4", ">u4", "i8", ">i8", "u8", "f2", "f4", ">f4", "f8"]
ARITHMETIC = [
    (None, None),
    (0.0018501293483403683, 268.73),
    (0.1, None),
    (None, -0.0),
    (1e-42, 1e-44),  # float32 denormals
    (3e37, -1e38),  # overflow
    (np.float64(0.1), np.float64(1 / 3)),  # NumPy computes with these in float64
]


def bit_patterns(dtype, count=4096):
    """Random bits, which as floats include denormals and NaNs with payloads, and the extremes."""
    dtype = np.dtype(dtype)
    values = np.frombuffer(np.random.default_rng(0).bytes(count * dtype.itemsize), dtype).copy()
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        values[:8] = 0, -0.0, np.inf, -np.inf, np.nan, tiny, -tiny, 7
        if dtype.itemsize == 8:
            values[8:1000] = np.geomspace(1e-47, 1e-37, 992)
    elif dtype.kind in "iu":
        values[:4] = 0, 7, np.iinfo(dtype).min, np.iinfo(dtype).max
    return values


def converted(cupy, values, dtype, rule):
    source = cupy.asarray(values.view(np.uint8))
    target = cupy.empty(len(values), dtype)
    box = Box(source.data.ptr, [Walk(range(len(values)), values.itemsize)])
    place([(box, Box.of(target))], rule)
    return target.get()


@pytest.mark.parametrize("packed", PACKED)
def test_unpacking_gives_the_bits_of_the_host(cupy, packed):
    raw = bit_patterns(packed)
    if raw.dtype == "f2":  # whether NumPy keeps a float16 NaN signalling depends on the processor
        raw.view("u2")[np.isnan(raw)] |= 0x200
    for work, dtype, (scale, offset) in itertools.product((F4, F8), (F4, F8), ARITHMETIC):
        with np.errstate(all="ignore"):
            missing = 7.0, float(raw[3].astype(work))
            how = Transform(raw.dtype.newbyteorder("="), dtype, work, missing, scale, offset)
            expected = unpack(raw, how).astype(dtype)
        actual = converted(cupy, raw, dtype, rule_of(how, raw.dtype))
        bits = f"u{dtype.itemsize}"
        np.testing.assert_array_equal(actual.view(bits), expected.view(bits), err_msg=str(how))


@pytest.mark.parametrize(
    ("scale", "offset", "missing"),
    [(np.nan, 0.0, ()), (0.0, 1.0, ()), (1.0, np.inf, ()), (1e300, 0.0, ()), (1.0, 0.0, range(9))],
)
def test_what_the_kernel_cannot_promise_is_declined(scale, offset, missing):
    assert rule_of(Transform(F4, F4, F4, tuple(missing), scale, offset), F4) is None


@pytest.mark.parametrize("dtype", ["u1", ">f2", "f4", ">f4", ">f8", "c8", ">c8", "c16", ">c16"])
def test_copying_keeps_every_bit_and_swaps_bytes(cupy, dtype):
    values = bit_patterns(dtype)
    actual = converted(cupy, values, values.dtype.newbyteorder("="), Rule.copying(values.dtype))
    assert actual.tobytes() == (values if values.dtype.isnative else values.byteswap()).tobytes()


@pytest.mark.parametrize("rank", [0, 3, 10])
def test_any_rank_and_any_walk(cupy, rank):
    values = np.arange(3**rank, dtype="i4").reshape((3,) * rank)
    index = [[range(2, -1, -2), np.array([1, 0]), range(2)][axis % 3] for axis in range(rank)]
    source, target = cupy.asarray(values), cupy.empty((2,) * rank, "i4", order="F")
    place([(Box.of(source, index), Box.of(target))], Rule.copying(values.dtype))
    np.testing.assert_array_equal(target.get(order="F"), values[np.ix_(*index)])


def random_positions(rng, length):
    first, step = int(rng.integers(length)), choose(rng, [1, 1, -1, 2, -3, 7])
    even = range(length)[first::step][: rng.integers(1, length + 1)]
    return choose(rng, [even, even, rng.permutation(length)[: len(even)]])


@pytest.mark.parametrize("seed", range(12))
def test_many_moves_through_chunks(cupy, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    if seed % 2:  # as with boxes and positions past 2**31
        monkeypatch.setattr("xr_backend.read.cuda.place._MOST_ITEMS", 20)
    values = rng.integers(1, 2**31, (30, 20), "i4")
    source = cupy.asarray(values.reshape(6, 5, 5, 4).transpose(0, 2, 1, 3).copy())
    expected = np.zeros((choose(rng, [1, 5, 60]), 30, 20), "i4")
    target, moves = cupy.asarray(expected), []
    for n in range(len(expected)):
        rows, columns = (random_positions(rng, length) for length in values.shape)
        to = [choose(rng, [range(len(p)), rng.permutation(len(p))]) for p in (rows, columns)]
        walks = [Walk(rows, 16, 5, 400), Walk(columns, 4, 4, 80)]
        moves.append((Box(source.data.ptr, walks), Box.of(target[n], to)))
        expected[n][np.ix_(*to)] = values[np.ix_(rows, columns)]
    place(moves, Rule.copying(values.dtype))
    np.testing.assert_array_equal(target.get(), expected)


def test_a_multiplication_divides_exactly():
    top, rng = 2**31 - 1, np.random.default_rng(0)
    near_powers = [2**n + off for n in range(1, 31) for off in (-1, 0, 1)]
    for by in [top, *near_powers, *rng.integers(1, top, 200).tolist()]:
        factor, shift = _divisor(by)
        assert factor < 2**32
        for number in (0, by - 1, by, top // by * by - 1, top // by * by, top):
            assert number * factor >> shift == number // by


def test_the_real_compiler_neither_fuses_nor_divides_nor_does_float32_arithmetic(cupy):
    """The emulator would hide these: it computes as the host does."""
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(kernel_source("read/cuda/place.cu"), "place.cu", [], [])
    nvrtc.compileProgram(program, ["-arch=compute_80", "-ftz=true"])
    ptx = nvrtc.getPTX(program).decode()
    nvrtc.destroyProgram(program)
    instructions = {line.split()[0] for line in ptx.splitlines() if line.strip()}
    assert {"mul.rn.f64", "add.rn.f64"} <= instructions
    assert not [name for name in instructions if name.startswith(("fma", "add.f64", "sub.f64"))]
    assert not [name for name in instructions if name.startswith(("div", "rem"))]
    assert all(name.startswith(("cvt", "mov")) for name in instructions if "f32" in name)
    assert ".local" not in ptx  # arguments are read where they were passed, not copied for a thread
