import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from zarr.core.buffer import cpu, gpu

from xr_backend.errors import DeviceError
from xr_backend.memory.cuda_prototype import CuPyPrototype
from xr_backend.memory.prototype import NUMPY, Prototype, fetch_allocator
from xr_backend.memory.resolve import resolve_prototype
from xr_backend.runtime import tally


class Boxed:
    """An array type that is no ndarray."""

    def __init__(self, values, copies):
        self.values, self.copies = values, copies

    def __array__(self, dtype=None, copy=None):
        return self.values.copy() if self.copies else self.values

    def __setitem__(self, key, values):
        self.values[key] = values


class Boxes(Prototype):
    def __init__(self, copies):
        self.copies = copies

    def empty(self, shape, dtype, order="C"):
        return Boxed(np.zeros(shape, dtype, order), self.copies)


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


@pytest.mark.parametrize("copies", [False, True])
def test_a_host_prototype_need_only_define_empty(copies):
    prototype, values = Boxes(copies), np.arange(6).reshape(2, 3)
    block = prototype.from_host(values)
    assert isinstance(block, Boxed)
    np.testing.assert_array_equal(prototype.to_host(block), values)
    assert prototype.host_view(block) is (None if copies else block.values)
    buffer = fetch_allocator(prototype)(3)
    buffer[:] = b"abc"
    assert bytes(buffer) == b"abc"


def test_our_prototypes_leave_fetch_buffers_to_the_read():
    assert fetch_allocator(NUMPY) is fetch_allocator(CuPyPrototype()) is None


@pytest.mark.parametrize("choice", ["cupy", "cupy:0", "auto", gpu.buffer_prototype], ids=str)
@pytest.mark.parametrize(
    "values",
    [
        np.arange(6, dtype=">i4").reshape(2, 3).T,
        np.arange(9.0)[::-2],
        np.array(True),
        np.ones(2, ml_dtypes.bfloat16),
    ],
    ids=["big-endian", "strided", "0-d", "bfloat16"],
)
def test_each_copy_is_right_and_counted(cupy, choice, values):
    prototype, before = resolve_prototype(choice), tally.snapshot()[1]
    block = prototype.from_host(values)
    assert isinstance(block, cupy.ndarray)
    assert prototype.host_view(block) is None
    np.testing.assert_array_equal(prototype.to_host(block), values)
    after = tally.snapshot()[1]
    assert [after[name] - before[name] for name in ("uploads", "downloads")] == [1, 1]


def test_an_uploaded_block_is_ready_for_any_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        block = CuPyPrototype().from_host(np.arange(3))
    assert block.get().tolist() == [0, 1, 2]


@pytest.mark.gpu(devices=2)
def test_a_prototype_uses_the_current_device_unless_it_names_one(cupy):
    with cupy.cuda.Device(1):
        blocks = [resolve_prototype(name).from_host(np.ones(2)) for name in ("cupy", "cupy:0")]
    assert [block.device.id for block in blocks] == [1, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("choice", ["numpy", "cupy", "cupy:0", cpu.buffer_prototype], ids=str)
def test_prototypes_pickle_and_compare_by_value(choice):
    prototype = resolve_prototype(choice)
    assert {pickle.loads(pickle.dumps(prototype)), resolve_prototype(choice)} == {prototype}
    assert prototype != CuPyPrototype(1)


@pytest.mark.parametrize("choice", ["gpu", "cupy:", "cupy:-1", "CuPy", np, Boxes, 0])
def test_unknown_prototypes_are_refused(choice):
    with pytest.raises(ValueError, match="prototype must be 'numpy', 'cupy'"):
        resolve_prototype(choice)


ASK_FOR_CUPY = """
from xr_backend.memory.resolve import resolve_prototype
print(resolve_prototype("auto"))
try:
    resolve_prototype("cupy")
except RuntimeError as error:
    print(type(error).__name__, error)
"""


def test_without_cupy_a_prototype_unpickles_and_the_error_says_what_to_install():
    pickled = pickle.dumps(CuPyPrototype(1))
    hide = f"import pickle, sys; sys.modules['cupy'] = None; print(pickle.loads({pickled!r}))"
    unpickled, auto, error = run(hide + ASK_FOR_CUPY).stdout.split("\n", 2)
    assert (unpickled, auto) == ("CuPyPrototype(device=1)", "NumPyPrototype()")
    assert error.startswith("DeviceError")
    assert 'pip install "cupy-cuda13x[ctk]" cupy-xarray\n' in error


def test_without_a_device_the_error_shows_how_to_use_a_cluster(cupy):
    hide = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''"
    auto, error = run(hide + ASK_FOR_CUPY).stdout.splitlines()
    assert auto == "NumPyPrototype()"
    assert "client.submit" in error


def test_what_a_device_cannot_do_is_said(cupy):
    with pytest.raises(DeviceError, match=r"no GPU 99: this process sees \[0"):
        resolve_prototype("cupy:99")
    with pytest.raises(DeviceError, match=r"datetime64\[s\].*prototype='numpy'"):
        CuPyPrototype().from_host(np.zeros(1, "datetime64[s]"))
    with pytest.raises(DeviceError, match=r"block of 8.00 TiB.*smaller chunks="):
        CuPyPrototype().empty((2**20, 2**20), np.dtype("float64"))
