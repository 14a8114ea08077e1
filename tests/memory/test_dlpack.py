import gc
import importlib.util
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest

from xr_backend.errors import UnsupportedError
from xr_backend.memory.dlpack import as_dlpack

INTEGERS = [f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", ml_dtypes.bfloat16]
VERSIONS = pytest.mark.parametrize("version", [None, (1, 0)], ids=["legacy", "versioned"])


def sample(dtype):
    return np.arange(12).reshape(3, 4).astype(dtype)


class Forced:
    """Asks a producer for one kind of capsule, whatever the consumer would have asked for."""

    def __init__(self, tensor, **request):
        self.tensor, self.request = tensor, request

    def __dlpack_device__(self):
        return self.request.get("dl_device") or self.tensor.__dlpack_device__()

    def __dlpack__(self, stream=None, **_):
        return self.tensor.__dlpack__(stream=stream, **self.request)


def read_with_jax():
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    for dtype in DTYPES:
        for values in (sample(dtype), sample(dtype).T[::-1]):
            read = jax.dlpack.from_dlpack(as_dlpack(values))
            np.testing.assert_array_equal(np.asarray(read), values, strict=True)


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_jax_reads_every_dtype(pytestconfig):
    """In a process of its own, because one that has started JAX must not fork."""
    code = f"import {__name__} as tests; tests.read_with_jax()"
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)


@VERSIONS
@pytest.mark.parametrize("dtype", DTYPES)
def test_cupy_shares_every_dtype(cupy, dtype, version):
    block = cupy.asarray(sample(dtype))
    read = cupy.from_dlpack(Forced(as_dlpack(block), max_version=version))
    assert read.data.ptr == block.data.ptr
    np.testing.assert_array_equal(read.get(), sample(dtype), strict=True)


def test_a_device_block_crosses_to_the_host_only_when_asked(cupy):
    tensor = as_dlpack(cupy.asarray(sample("f4")).T)
    np.testing.assert_array_equal(np.from_dlpack(tensor, device="cpu"), sample("f4").T)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(tensor, device="cpu", copy=False)


@VERSIONS
def test_memory_is_shared_and_lives_as_long_as_its_consumer(version):
    values = np.arange(5.0)
    alive = weakref.ref(values)
    read = np.from_dlpack(Forced(as_dlpack(values), max_version=version))
    assert np.shares_memory(read, values)
    del values
    gc.collect()
    assert alive() is not None
    del read
    assert alive() is None


def test_a_capsule_that_nobody_takes_lets_go():
    values = np.ones(5, ml_dtypes.bfloat16)
    alive, capsule = weakref.ref(values), as_dlpack(values).__dlpack__()
    del values
    assert alive() is not None
    del capsule
    assert alive() is None


@pytest.mark.parametrize(
    "values",
    [sample("f4").T, sample("f4")[::-1, ::2], sample(">i4"), np.broadcast_to(1.0, (2, 2))],
    ids=["transposed", "strided", "big-endian", "broadcast"],
)
def test_other_layouts_are_copied_to_row_major(values):
    read = np.from_dlpack(as_dlpack(values))
    assert read.flags.c_contiguous
    np.testing.assert_array_equal(read, values)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(as_dlpack(values), copy=False)


def test_device_views_are_copied_to_row_major(cupy):
    read = cupy.from_dlpack(as_dlpack(cupy.asarray(sample("f4")).T))
    assert read.flags.c_contiguous
    np.testing.assert_array_equal(read.get(), sample("f4").T)


def test_read_only_memory_is_shared_only_if_the_capsule_can_say_so():
    values = np.frombuffer(bytes(8), "uint8")
    assert np.shares_memory(np.from_dlpack(as_dlpack(values)), values)
    assert not np.shares_memory(np.from_dlpack(Forced(as_dlpack(values))), values)


def test_a_copy_on_request_and_a_scalar():
    values = sample("i2")
    assert not np.shares_memory(np.from_dlpack(as_dlpack(values), copy=True), values)
    assert np.from_dlpack(as_dlpack(np.float32(2.5))) == np.array(2.5, "float32")


def test_a_consumer_on_another_stream_waits_for_the_producer(cupy):
    block = cupy.asarray(np.zeros(4, "float32"))
    producer, consumer = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with producer:
        block += 1
        capsule = as_dlpack(block).__dlpack__(stream=consumer.ptr)
    with consumer:
        assert block.get().tolist() == [1, 1, 1, 1]
    del capsule


@pytest.mark.parametrize("dtype", ["complex64", "datetime64[s]", "<U3", "object", "float8_e5m2"])
def test_other_dtypes_are_refused_by_name(dtype):
    with pytest.raises(UnsupportedError) as refusal:
        as_dlpack(np.zeros(2, dtype))
    assert dtype in str(refusal.value)
