"""What the emulator promises. The tests double as examples of its use."""

import gc
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import cupy
import cupy_xarray  # noqa: F401  (registers the .cupy accessor)
import cupyx
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from cupy.cuda.runtime import CUDARuntimeError
from distributed import Client

from tests import emulated_gpu
from tests.emulated_gpu.nvrtc_check import compile_cubin

pytestmark = pytest.mark.usefixtures("emulator")

UNSHUFFLE = """
extern "C" __global__
void unshuffle(const unsigned char* in, unsigned char* out, int count, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count * width) out[i] = in[(i % width) * count + i / width];
}
"""
REVERSE = """
template <class T> __global__ void reverse(T* data) {
    extern __shared__ unsigned char raw[];
    T* tile = reinterpret_cast<T*>(raw);
    T* block = data + blockIdx.x * blockDim.x;
    tile[threadIdx.x] = block[threadIdx.x];
    __syncthreads();
    block[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}
"""
INCREMENT = 'extern "C" __global__ void increment(int* value) { *value += 1; }'

OPERATIONS: dict[str, Callable[[ModuleType, np.ndarray], np.ndarray]] = {
    "arithmetic": lambda xp, a: xp.sqrt(a) * 2 + 1,
    "astype": lambda xp, a: (a * 100).astype("int16"),
    "float16": lambda xp, a: a.astype("float16"),
    "where": lambda xp, a: xp.where(a > 0.5, a, -1),
    "slice": lambda xp, a: a[1::2, ::-3].T.copy(),
    "take": lambda xp, a: a[xp.asarray([5, 0, 5])],
    "mask": lambda xp, a: a[a > 0.5],
    "concatenate": lambda xp, a: xp.concatenate([a, a[:3]]),
    "sum": lambda xp, a: a.sum(),
    "mean": lambda xp, a: a.mean(axis=0),
    "nanmean": lambda xp, a: xp.nanmean(xp.where(a > 0.5, a, xp.nan), axis=1),
    "max": lambda xp, a: a.max(axis=1),
    "cumsum": lambda xp, a: a.cumsum(),
}


@pytest.fixture
def host() -> np.ndarray:
    return np.random.default_rng(0).random((40, 60), dtype="float32")


def run_python(code: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=Path(emulated_gpu.__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )


def device_blocks(host: np.ndarray) -> da.Array:
    blocks = da.from_array(host, chunks=(10, 30))
    return blocks.map_blocks(cupy.asarray, meta=cupy.empty((0, 0), host.dtype))


# Results


def test_round_trip(host: np.ndarray) -> None:
    np.testing.assert_array_equal(cupy.asarray(host).get(), host)


@pytest.mark.parametrize("name", OPERATIONS)
def test_result_equals_numpy(name: str, host: np.ndarray) -> None:
    actual: cupy.ndarray = OPERATIONS[name](cupy, cupy.asarray(host))
    expected = OPERATIONS[name](np, host)
    np.testing.assert_allclose(actual.get(), expected, rtol=1e-5, strict=True)
    assert emulated_gpu.counters().kernel_launches > 0


def test_raw_kernel(host: np.ndarray) -> None:
    shuffled = cupy.asarray(host.view("uint8").reshape(-1, 4).T.copy())
    out = cupy.empty(host.shape, host.dtype)
    arguments = (shuffled, out, np.int32(host.size), np.int32(4))
    cupy.RawKernel(UNSHUFFLE, "unshuffle")((host.nbytes // 256 + 1,), (256,), arguments)
    np.testing.assert_array_equal(out.get(), host)


def test_template_kernel_with_shared_memory(host: np.ndarray) -> None:
    module = cupy.RawModule(code=REVERSE, name_expressions=["reverse<float>"])
    data = cupy.asarray(host)
    module.get_function("reverse<float>")((40,), (60,), (data,), shared_mem=240)
    np.testing.assert_array_equal(data.get(), host[:, ::-1])


# Host and device stay apart


def test_implicit_conversion_raises() -> None:
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(cupy.ones(3))


def test_host_read_of_device_memory_faults() -> None:
    result = run_python(
        "import ctypes, resource, tests.device, cupy\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "array = cupy.zeros(4)\n"
        "print(array.get(), flush=True)\n"
        "ctypes.string_at(array.data.ptr, 8)"
    )
    assert result.stdout == "[0. 0. 0. 0.]\n"
    assert result.returncode == -signal.SIGSEGV


def test_new_memory_is_not_zero() -> None:
    with cupy.cuda.using_allocator(None):
        assert (cupy.empty(4, "float32").get() > 1e30).all()


def test_transfer_counters(host: np.ndarray) -> None:
    (cupy.asarray(host) + 1)[0].get()
    counters = emulated_gpu.counters()
    assert counters.host_to_device_copies == 1
    assert counters.host_to_device_bytes == host.nbytes
    assert counters.device_to_host_copies == 1
    assert counters.device_to_host_bytes == host[0].nbytes
    assert counters.kernel_launches == 1
    assert counters.peak_device_bytes[0] >= 2 * host.nbytes


def test_dlpack(host: np.ndarray) -> None:
    device = cupy.asarray(host)
    assert cupy.from_dlpack(device).data.ptr == device.data.ptr
    np.testing.assert_array_equal(np.from_dlpack(device, device="cpu"), host)
    # The type of the error depends on NumPy's version.
    with pytest.raises((BufferError, RuntimeError), match="Unsupported device"):
        np.from_dlpack(device)
    with pytest.raises(TypeError, match="CPU arrays"):
        cupy.from_dlpack(host)


# Several devices


@pytest.mark.gpu(devices=2)
def test_two_devices(host: np.ndarray) -> None:
    first = cupy.asarray(host)
    with cupy.cuda.Device(1):
        second = cupy.asarray(first) + 1
    assert (first.device.id, second.device.id) == (0, 1)
    np.testing.assert_array_equal(second.get(), host + 1)
    with pytest.raises(ValueError, match="different from the current device"):
        first + second


def test_unknown_device_raises() -> None:
    with pytest.raises(CUDARuntimeError, match="cudaErrorInvalidDevice"):
        cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount()).use()


# Streams


def test_missing_synchronize_is_caught() -> None:
    data = cupy.zeros(4)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        data += 1
    assert data.get().tolist() == [0] * 4
    stream.synchronize()
    assert data.get().tolist() == [1] * 4


def test_default_stream_waits_for_a_blocking_stream() -> None:
    data = cupy.zeros(4)
    with cupy.cuda.Stream():
        data += 1
    assert data.get().tolist() == [1] * 4


def test_event_orders_only_the_work_before_it() -> None:
    data = cupy.zeros(4)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        data += 1
        event = stream.record()
        data += 1
    assert not event.done
    cupy.cuda.Stream.null.wait_event(event)
    assert data.get().tolist() == [1] * 4


def test_early_reuse_of_a_pinned_buffer_is_caught() -> None:
    staging = cupyx.zeros_pinned(4)
    data = cupy.empty(4)
    stream = cupy.cuda.Stream(non_blocking=True)
    data.set(staging, stream=stream)
    staging[:] = 9
    stream.synchronize()
    assert data.get().tolist() == [9] * 4


# Failures


def test_out_of_memory() -> None:
    gc.collect()
    emulated_gpu.reset_counters()
    in_use = emulated_gpu.counters().peak_device_bytes[0]  # by other tests' leftovers
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), emulated_gpu.memory_limit(in_use + 2**20):
        held = cupy.empty(600_000, "uint8")
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(700_000, "uint8")
        del held
        assert cupy.empty(700_000, "uint8").size == 700_000


@pytest.mark.gpu(devices=2)
def test_kernel_faults_raise() -> None:
    increment = cupy.RawKernel(INCREMENT, "increment")
    local = cupy.zeros(8, "uint8")
    with cupy.cuda.Device(1):
        remote = cupy.zeros(8, "uint8")
    with pytest.raises(CUDARuntimeError, match="cudaErrorMisalignedAddress"):
        increment((1,), (1,), (local[1:],))
    with pytest.raises(CUDARuntimeError, match="cudaErrorIllegalAddress"):
        increment((1,), (1,), (np.uint64(remote.data.ptr),))
    with pytest.raises(CUDARuntimeError, match="cudaErrorInvalidValue"):
        increment((1,), (2048,), (local,))


def test_bad_kernel_source_raises() -> None:
    with pytest.raises(cupy.cuda.compiler.CompileException, match="missing"):
        cupy.RawKernel(INCREMENT.replace("1", "missing"), "increment").compile()


def test_install_after_cupy_raises() -> None:
    result = run_python("import cupy, tests.device")
    assert "must run before cupy is imported" in result.stderr


# Dask and xarray


def test_dask_threads(host: np.ndarray) -> None:
    mean = device_blocks(host).mean().compute(scheduler="threads", num_workers=4)
    counters = emulated_gpu.counters()
    assert isinstance(mean, cupy.ndarray)
    assert counters.host_to_device_bytes == host.nbytes
    assert counters.device_to_host_bytes == 0
    assert mean.item() == pytest.approx(host.mean(), rel=1e-5)


def test_dask_worker_processes(client: Client, host: np.ndarray) -> None:
    def mean_on_device() -> tuple[float, int]:
        emulated_gpu.reset_counters()
        return cupy.asarray(host).mean().item(), emulated_gpu.counters().host_to_device_bytes

    results = list(client.run(mean_on_device).values())
    assert results == [(pytest.approx(host.mean(), rel=1e-5), host.nbytes)] * 2


def test_xarray_accessor(host: np.ndarray) -> None:
    dataset = xr.Dataset({"t": (("time", "x"), device_blocks(host))})
    anomaly = dataset - dataset.mean("time")
    assert anomaly.cupy.is_cupy
    result = anomaly.cupy.as_numpy().compute()
    assert not result.cupy.is_cupy
    np.testing.assert_allclose(result["t"].values, host - host.mean(0), atol=1e-6)


# The real compiler


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_builds_a_cubin(architecture: str) -> None:
    cubin = compile_cubin(UNSHUFFLE, architecture)
    assert cubin.startswith(b"\x7fELF")
    assert b"unshuffle" in cubin
    assert architecture.encode() in cubin


def test_nvrtc_rejects_bad_source() -> None:
    with pytest.raises(cupy.cuda.nvrtc.NVRTCError, match='"missing" is undefined'):
        compile_cubin(INCREMENT.replace("1", "missing"), "sm_80")
